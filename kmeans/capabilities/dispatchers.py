"""Calling ``numba.njit`` functions whose explicit signatures reject read-only arrays."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from kmeans.errors import get_name

Result = TypeVar("Result")


def is_jitted(value: object) -> bool:
    """Whether this is a function that ``numba.njit`` returned."""
    return type(value).__module__.startswith("numba.") and hasattr(value, "py_func")


def adapt_dispatcher(function: Callable[..., Result]) -> Callable[..., Result]:
    """Wrap a numba dispatcher so that it accepts read-only rows; return other functions as is."""
    return _CopyingCall(function) if is_jitted(function) else function


class _CopyingCall(Generic[Result]):
    """Passes writable copies of read-only arrays, so the caller's data stays protected."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher
        self.__name__ = get_name(dispatcher)
        signatures = dispatcher.signatures
        self._stacks_lists = bool(signatures) and all(
            hasattr(parameter, "ndim") for parameters in signatures for parameter in parameters
        )

    def __call__(self, *arguments: object) -> Result:
        result: Result = self._dispatcher(*map(self._convert_argument, arguments))
        return result

    def __repr__(self) -> str:
        return repr(self._dispatcher)

    def _convert_argument(self, value: object) -> object:
        if isinstance(value, np.ndarray):
            return np.require(value, requirements=["C", "W"])
        if isinstance(value, list):
            return np.array(value) if self._stacks_lists else [*map(self._convert_argument, value)]
        return value
