"""NumPy operations on large arrays, in blocks of rows on the current threads."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kmeans.parallel import Workers
from kmeans.parallel.scope import map_blocks
from kmeans.protocols import Ints, R

_BLOCK_VALUES = 1 << 16  # A block and its temporaries stay in the CPU cache.
_VALUE_SECONDS = 1e-9


def map_row_blocks(
    task: Callable[[slice], R], row_count: int, column_count: int = 1, sweep_count: int = 1
) -> list[R]:
    """``task`` of each block of rows of a matrix. The blocks depend only on its shape.

    The task reads each value about ``sweep_count`` times.
    """
    block_size = max(1, _BLOCK_VALUES // max(column_count, 1))
    seconds = row_count * column_count * sweep_count * _VALUE_SECONDS
    return map_blocks(task, row_count, block_size, seconds)


def find_maximum(matrix: NDArray[Any]) -> Any:
    """The maximum of a matrix of integers, on threads of its own, for use outside a fit."""
    rows = matrix.T if matrix.flags.f_contiguous else matrix
    with Workers(None):
        return max(map_row_blocks(lambda block: rows[block].max(), *rows.shape))


def transform_rows(
    function: Callable[[NDArray[Any]], NDArray[Any]], array: NDArray[Any]
) -> NDArray[Any]:
    """``function(array)``, for a function that treats each row alone."""
    if array.size <= 4 * _BLOCK_VALUES:
        return function(array)
    probe = array[:1].copy()
    first = function(probe)
    if np.may_share_memory(first, probe):  # It makes no copy, so there is no work to divide.
        return function(array)
    out = np.empty((len(array), *first.shape[1:]), first.dtype)

    def transform_block(rows: slice) -> None:
        out[rows] = function(array[rows])

    map_row_blocks(transform_block, len(out), first.size, sweep_count=3)
    return out


def copy_array(array: NDArray[Any], dtype: DTypeLike | None = None) -> NDArray[Any]:
    """``array.astype(dtype)`` in C order. Most of its time goes to page faults."""
    return copy_rows(array, np.empty(array.shape, dtype or array.dtype))


def copy_rows(array: NDArray[Any], out: NDArray[Any]) -> NDArray[Any]:
    """``out[:] = array``. Returns ``out``."""
    map_row_blocks(lambda rows: np.copyto(out[rows], array[rows]), len(out), out[:1].size)
    return out


def take_rows(array: NDArray[Any], rows: Ints) -> NDArray[Any]:
    """``array[rows]``, for a C-contiguous array and valid indices."""
    out = np.empty((len(rows), *array.shape[1:]), array.dtype)
    # In its default mode, `take` writes to a buffer first. A random access counts as four values.
    map_row_blocks(
        lambda block: array.take(rows[block], 0, out[block], "wrap"), len(out), 4 + out[:1].size
    )
    return out
