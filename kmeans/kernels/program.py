"""`Program`: kernel calls, encoded for `kmeans.kernels.scheduler`.

A *call* is a tuple of a kernel and its arguments: arrays, integers, formulas or `None`. It returns
its results in arrays. Each job of a `Phase` makes all its calls in order, with its own part of
every `Split` argument.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numba
import numpy as np
from numba.extending import is_jitted
from numpy.typing import NDArray

from kmeans.kernels.formula import Formula
from kmeans.kernels.simd.words import MAX_ARGUMENT_WORDS, allocate_words
from kmeans.protocols import Ints

Call: TypeAlias = tuple[Any, ...]

_addresses: dict[tuple[object, ...], int] = {}


class Split(NamedTuple):
    """Job j gets ``value[j * step : (j + 1) * step]``; or ``value + j * step`` for an integer."""

    value: NDArray[Any] | int
    step: int


class Phase(NamedTuple):
    """Independent jobs. All of them finish before the next phase begins."""

    job_count: int
    calls: Sequence[Call]


class Program:
    """Phases, encoded for the scheduler. It compiles their kernels, and retains their arguments.

    A program that ``repeats`` runs until a kernel sets the `STOP` word of ``cursor``.
    """

    def __init__(
        self, phases: Sequence[Phase], cursor: Ints | None = None, *, repeats: bool = False
    ) -> None:
        words: list[int] = []
        for job_count, calls in phases:
            encoded = [word for call in calls for word in _encode_call(*call)]
            words += 2 + len(encoded), job_count, *encoded
        self.code = np.array(words, np.int64)
        self.cursor = create_cursor() if cursor is None else cursor
        self.arguments = self.code.ctypes.data, len(words), self.cursor.ctypes.data, int(repeats)
        self._phases = phases
        self._replacement: NDArray[Any] | None = None

    def replace_array(self, old: NDArray[Any], new: NDArray[Any]) -> None:
        """Pass another array of the same type. Only one argument of a program may be replaced."""
        self.code[self.code == id(old)] = id(new)
        self._replacement = new


def create_cursor() -> Ints:
    """The array in which a program keeps its position."""
    return np.zeros(3, np.int64)


def _encode_call(kernel: Any, *arguments: Any) -> list[int]:
    words = [0, len(arguments)]
    key = [kernel]
    for argument in arguments:
        value, step = argument if type(argument) is Split else (argument, 0)
        if isinstance(value, np.ndarray):
            words += id(value), value.itemsize, step
            key += value.dtype, value.ndim, value.flags.num
        elif isinstance(value, Formula):
            words += value.address, 0, 0
            key.append(value._numba_type_)
        else:
            words += value or 0, 0, step
            key.append(type(value))
    words[0] = _addresses.get(tuple(key)) or _compile_call(kernel, arguments, tuple(key))
    return words


def _compile_call(kernel: Any, arguments: Sequence[Any], key: tuple[object, ...]) -> int:
    if not is_jitted(kernel):
        allocate_words()  # Raises the error for NUMBA_DISABLE_JIT.
    values = [argument.value if type(argument) is Split else argument for argument in arguments]
    assert not any(isinstance(value, bool | float) for value in values), "These are not words."
    assert sum(5 + 2 * np.ndim(value) if np.ndim(value) else 1 for value in values) <= (
        MAX_ARGUMENT_WORDS
    )
    signature = tuple(map(numba.typeof, values))
    kernel.compile(signature)
    compiled = kernel.overloads[signature]
    address: int = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    _addresses[key] = address
    return address
