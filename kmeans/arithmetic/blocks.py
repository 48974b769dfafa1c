"""Slicing rows into blocks, and joining the results."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.threaded import map_row_blocks
from kmeans.protocols import Floats, Ints, R

Rows: TypeAlias = slice | Ints
"""Row indices. A slice has a start and a stop, and no step."""

_MIN_UNSTABLE_SORT_SIZE = 1 << 11
_MIN_SHORT_CIRCUIT_SIZE = 1 << 14
_FIRST_COLUMN_COUNT = 256  # A wide center that changed nearly always differs in these.


class SelectedItems(Sequence[Any]):
    """``items[rows]``, without the copy, which for objects holds the GIL."""

    def __init__(self, items: NDArray[Any], rows: Ints) -> None:
        self._items = items
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int | slice) -> Any:
        return self._items[self._rows[index]]


def split_range(count: int, size: int) -> list[slice]:
    """Consecutive slices of ``size`` rows that cover ``count`` rows. The last may be shorter."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def slice_if_consecutive(indices: Ints) -> Ints | slice:
    """The indices as a slice, which copies nothing, if they are consecutive."""
    is_consecutive = len(indices) > 1 and (np.diff(indices) == 1).all()
    return slice(indices[0], indices[-1] + 1) if is_consecutive else indices


def split_rows(row_count: int, column_count: int, entry_count: int) -> list[slice]:
    """Slice the rows of a matrix into blocks of about ``entry_count`` entries."""
    return split_range(row_count, max(1, entry_count // column_count))


def to_indices(rows: Rows) -> Ints:
    """The row indices as an array."""
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


def count_rows(rows: Rows) -> int:
    """The number of rows."""
    return rows.stop - rows.start if isinstance(rows, slice) else len(rows)


def take_optional(weights: Floats | None, rows: Rows) -> Floats | None:
    """``weights[rows]``, or `None` if there are no weights."""
    return None if weights is None else weights[rows]


def concatenate_parts(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """`np.concatenate`, without a copy if there is only one part."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def argsort_stable(values: NDArray[Any]) -> Ints:
    """A stable argsort of values without NaN, built on NumPy's much faster unstable sort."""
    count = len(values)
    if count < _MIN_UNSTABLE_SORT_SIZE:
        return values.argsort(kind="stable")
    order = values.argsort()
    ordered = values[order]
    rank_offsets = np.append(0, (ordered[1:] != ordered[:-1]).cumsum()) * count
    return np.asarray(np.sort(rank_offsets + order) - rank_offsets)


def find_changed_rows(old: NDArray[Any], new: NDArray[Any]) -> NDArray[np.bool_]:
    """The mask of the centers that changed. NaN equals NaN, and objects compare by identity."""
    if old.ndim != 2:
        return np.array([a is not b for a, b in zip(old, new, strict=True)])
    is_changed = _compare_rows(old[:, :_FIRST_COLUMN_COUNT], new[:, :_FIRST_COLUMN_COUNT])
    if old.shape[1] > _FIRST_COLUMN_COUNT:
        rows = np.flatnonzero(~is_changed)

        def compare_block(block: slice) -> None:
            is_changed[rows[block]] = _compare_rows(old[rows[block]], new[rows[block]])

        map_row_blocks(compare_block, len(rows), old.shape[1], sweep_count=2)
    return is_changed


def _compare_rows(old: NDArray[Any], new: NDArray[Any]) -> NDArray[np.bool_]:
    unequal = old != new
    if old.size > _MIN_SHORT_CIRCUIT_SIZE:  # Each row's first difference decides, unless it is NaN.
        first = np.arange(len(old)), unequal.argmax(axis=1)
        if (old[first] == old[first]).all():
            return np.asarray(unequal[first])
    return np.asarray((unequal & ((old == old) | (new == new))).any(axis=1))


def map_sequentially(task: Callable[[Any], R], blocks: Sequence[Any], /) -> list[R]:
    """The sequential `ParallelMap`."""
    return list(map(task, blocks))
