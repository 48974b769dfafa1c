"""Reading the caller's weights."""

from collections.abc import Iterable, Iterator, Mapping, Set, Sized
from copy import copy
from itertools import islice, tee
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from kmeans.data.alignment import align_by_index
from kmeans.data.tables import to_numpy
from kmeans.data.tensors import to_host
from kmeans.errors import BadItemError, format_value
from kmeans.protocols import Floats

Weights: TypeAlias = ArrayLike | Iterable[float] | None


def drop_unit_weights(weights: Floats | None) -> Floats | None:
    """The weights to compute with: `None` if all are 1, so that the result is unweighted."""
    return None if weights is None or (weights == 1).all() else weights


class _BufferedIterable:
    """An iterator that can be read repeatedly. It buffers only the values that were read."""

    def __init__(self, values: Iterator[float]) -> None:
        (self._start,) = tee(values, 1)

    def __iter__(self) -> Iterator[float]:
        return copy(self._start)


def buffer_weights(weights: Weights) -> Weights:
    """The weights in a form that is not exhausted by reading."""
    return _BufferedIterable(weights) if isinstance(weights, Iterator) else weights


def read_weights(
    weights: Weights, count: int, index: object = None, name: str = "weights"
) -> Floats | None:
    """One finite, non-negative float for each item, not all zero. A Series follows ``index``."""
    if weights is None:
        return None
    weights = align_by_index(to_host(weights), index, name)
    assert weights is not None
    if np.ma.is_masked(weights):
        row = int(np.ma.getmaskarray(np.ma.asarray(weights)).argmax())
        raise BadItemError(row, "is masked. Give it a number; 0 ignores the item.", name)
    if isinstance(weights, str | bytes | Mapping | Set):
        raise TypeError(
            f"{name} must be numbers, in the order of the items, but is the "
            f"{type(weights).__name__} {format_value(weights)}. Pass a list or an array."
        )
    try:
        if isinstance(weights, Iterable) and not hasattr(weights, "__array__"):
            # One extra value detects an iterator that is too long, or infinite.
            limit = None if isinstance(weights, Sized) else count + 1
            array = np.array(list(islice(weights, limit)))
        else:
            array = to_numpy(weights)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"these are of type {array.dtype}.")
        array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be numbers, one for each item: {error}") from None
    if array.ndim == 1 and len(array) > count and not isinstance(weights, Sized):
        raise ValueError(f"{name} has more values than the {count} items. Give one for each.")
    if array.shape != (count,):
        raise ValueError(
            f"{name} has shape {array.shape}, but there are {count} items. Give one for each."
        )
    is_invalid = ~(np.isfinite(array) & (array >= 0))
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise BadItemError(
            row, f"is {array[row]}. {name.title()} must be finite and 0 or more.", name
        )
    if not array.any():
        raise ValueError(f"All {name} are zero. Give at least one item a positive {name[:-1]}.")
    if array.max() > 1e300 / count:
        raise ValueError(
            f"{name.title()} of {array.max():.3g} would overflow. Rescale them, nearer to 1."
        )
    return array
