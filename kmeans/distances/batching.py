"""The user's own function as a distance that computes a whole matrix in one call."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, ClassVar, Generic, TypeAlias, cast, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kmeans.capabilities.awaiting import await_if, is_async_function, run_unless
from kmeans.capabilities.dispatchers import adapt_dispatcher
from kmeans.distances.functions import FunctionWrapper
from kmeans.errors import FunctionError, format_value
from kmeans.protocols import Distance, Floats, T, Vector

_Matrix: TypeAlias = ArrayLike | Awaitable[ArrayLike]


class BatchedFunction(FunctionWrapper[Callable[[Any, Any], _Matrix]], Generic[T]):
    """What `batched` returns."""

    _is_expensive: ClassVar[bool] = True

    def __call__(self, item: T, center: T, /) -> float:
        return cast("float", run_unless(self._is_async, self._compute_entry(item, center)))

    def pairwise(self, items: Sequence[T], centers: Sequence[T], /) -> Floats:
        """The function's matrix; an awaitable of it, for an ``async def`` function."""
        return cast("Floats", run_unless(self._is_async, self._compute_matrix(items, centers)))

    @property
    def _is_async(self) -> bool:
        return is_async_function(self.function)

    async def _compute_entry(self, item: T, center: T) -> float:
        return float((await self._compute_matrix([item], [center]))[0, 0])

    async def _compute_matrix(self, items: Sequence[T], centers: Sequence[T]) -> Floats:
        """Call the function, and validate the type and shape of its result."""
        shape = len(items), len(centers)
        arguments_text = f"{shape[0]} items and {shape[1]} centers"
        try:
            result = adapt_dispatcher(self.function)(_stack_rows(items), _stack_rows(centers))
            result = await await_if(self._is_async, result)
        except Exception as error:
            raise FunctionError(
                f"The distance {self} raised {format_value(error)} for {arguments_text}, "
                f"of which the first are {format_value(items[0])} and {format_value(centers[0])}."
            ) from error
        try:
            matrix = np.asarray(result)
            # A copy, since the function may fill the same array again.
            matrix = matrix.astype(
                np.float64, casting="unsafe" if matrix.dtype == object else "same_kind"
            )
        except (TypeError, ValueError):
            problem = format_value(result)
        else:
            if matrix.shape == shape:
                return matrix
            problem = f"the shape {matrix.shape}" if matrix.ndim else format_value(result)
        raise FunctionError(
            f"The distance {self} returned {problem} for {arguments_text}. It must return a "
            "matrix of numbers with a row for each item and a column for each center: "
            f"the shape {shape}."
        )

    def _get_factory(self) -> Callable[..., object]:
        return batched


@overload
def batched(function: Callable[[list[T], list[T]], _Matrix], /) -> Distance[T]: ...
@overload
def batched(function: Callable[[NDArray[Any], NDArray[Any]], _Matrix], /) -> Distance[Vector]: ...
def batched(function: Callable[[Any, Any], _Matrix], /) -> Distance[Any]:
    """A distance from ``function(items, centers)``, which returns their items × centers matrix.

    It gets two lists, or two 2-D arrays where the items are 1-D arrays of one length.
    """
    return BatchedFunction(function)


def _stack_rows(items: Sequence[Any]) -> Any:
    """Rows as one array, whether they come as the items' matrix or as a list of centers."""
    if isinstance(items, np.ndarray):
        return items
    are_rows = all(isinstance(row, np.ndarray) and row.shape == (items[0].size,) for row in items)
    return np.array(items) if are_rows else items
