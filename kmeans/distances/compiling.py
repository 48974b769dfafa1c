"""The user's own function as a distance that runs at compiled speed."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Generic, Self, SupportsFloat

from kmeans.capabilities.dispatchers import is_jitted
from kmeans.capabilities.traits import DistanceTraits, is_wrapper, prepare_distance
from kmeans.distances.compiler.program import Codes, call_function, compute_distances, find_nearest
from kmeans.distances.functions import FunctionWrapper
from kmeans.protocols import Distance, Floats, Ints, T

_SAMPLE_SIZE = 64  # The number of items from which `_is_cheap` is estimated.


class CompiledFunction(FunctionWrapper[Distance[T]], Generic[T]):
    """What `compiled` returns. Called on one pair, it is the Python function."""

    releases_gil: ClassVar[bool] = True
    _is_jitted: ClassVar[bool] = True
    _is_cheap = False
    must_compile = True

    def __call__(self, item: T, center: T, /) -> float:
        return float(call_function(self.function, item, center))

    @property
    def is_metric(self) -> bool:
        """Whether the function itself declares that it is one."""
        return DistanceTraits(self.function).is_metric

    @property
    def kind(self) -> str | None:
        """The kind that the function itself declares, if any."""
        return DistanceTraits(self.function).kind

    def prepare(self, items: Sequence[T], /, weights: Floats | None = None) -> Self:
        """A copy with the function prepared, which `_is_cheap` if no item has a long sequence."""
        prepared = copy(self)
        prepare = DistanceTraits(self.function).prepare
        prepared.function = prepare_distance(prepare, items, weights) if prepare else self.function
        sample = items[:: 1 + len(items) // _SAMPLE_SIZE]
        prepared._is_cheap = not prepared.encode(sample).source.packed.has_vectors
        return prepared

    def encode(self, items: Sequence[T], /) -> Codes:
        """The fields that the function may read, packed for compiled code."""
        return Codes.encode(self.function, items)

    def pairwise(self, items: Codes, centers: Codes, /) -> Floats:
        """The items × centers matrix of distances."""
        distances = compute_distances(items, centers, False, self.must_compile)
        return distances.reshape(len(items), len(centers))

    def pairs(
        self, items: Codes, centers: Codes, rows: Ints, columns: Ints, limits: Floats, /
    ) -> Floats:
        """The exact distances of the chosen pairs."""
        return compute_distances(items[rows], centers[columns], True, self.must_compile)

    def _find_nearest(
        self, items: Codes, rows: Ints, centers: Codes, /
    ) -> tuple[Ints, Floats, Floats] | None:
        return find_nearest(items[rows], centers)

    def _get_factory(self) -> Callable[..., object]:
        return compiled


def compiled(function: Callable[[T, T], SupportsFloat], /) -> Distance[T]:
    """Compile a distance to machine code, as it is written, and run it on threads.

    Items may be numbers, arrays, tuples, lists, dicts, dataclasses or other plain objects, nested
    as deeply as you like. The results are Python's: only operations with a rule for their operand
    types are compiled, and the function itself computes any pair that reaches another operation,
    overflows an integer or raises. A function that cannot be compiled at all gives a
    `FunctionError` or a `RuntimeWarning` that shows the line.
    """
    if is_wrapper(function):
        return _replace_inner(function, compiled)
    traits = DistanceTraits(function)
    return function if traits.fold or traits.pairwise else CompiledFunction(function)


def wrap_jitted(distance: Distance[T]) -> Distance[T]:
    """The distance as a fit uses it: a ``numba.njit`` function, even a wrapped one, is `compiled`.

    The caller did not ask for that, so where compiling fails, the function is called pair by pair.
    """
    if is_wrapper(distance):
        return _replace_inner(distance, wrap_jitted)
    if not is_jitted(distance):
        return distance
    wrapper: CompiledFunction[T] = CompiledFunction(distance)
    wrapper.must_compile = False
    return wrapper


def _replace_inner(
    wrapper: Any, transform: Callable[[Distance[Any]], Distance[Any]]
) -> Distance[Any]:
    """The wrapper around ``transform(its distance)``; the same object, if that is unchanged."""
    inner = transform(wrapper.distance)
    result: Distance[Any] = (
        wrapper if inner is wrapper.distance else replace(wrapper, distance=inner)
    )
    return result
