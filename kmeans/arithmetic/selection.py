"""Selecting the smallest entries of each matrix row, and grouping rows by label."""

from itertools import pairwise

import numpy as np

from kmeans.arithmetic.blocks import split_rows
from kmeans.protocols import Floats, Ints

# Entries that NumPy copies at a time: more reduce call overhead, fewer stay in the CPU cache.
_BLOCK_ENTRIES = 1 << 16


def find_two_smallest(
    matrix: Floats,
    offsets: Floats | None = None,
    compiled: bool = False,
    columns: Ints | None = None,
) -> tuple[Ints, Floats]:
    """Return the indices and float64 values of each row's two smallest entries, both 2 × rows.

    Ties go to the lowest index. An infinite value has index 0; so has the second value of a
    single column, which is infinite.

    Args:
        matrix: Has no NaN, and is never modified.
        offsets: One for each searched column, added to its entries.
        compiled: Whether to use the numba kernel, which gives the same result.
        columns: The columns to search, by default all. The indices then refer to this array.
    """
    row_count = len(matrix)
    column_count = matrix.shape[1] if columns is None else len(columns)
    indices = np.empty((2, row_count), np.int64)
    values = np.empty((2, row_count))
    if compiled:
        from kmeans.kernels.tables import fill_two_smallest

        columns = np.arange(column_count) if columns is None else columns
        offsets = np.zeros(column_count) if offsets is None else offsets
        fill_two_smallest(matrix, columns, offsets, indices, values)
        return indices, values
    for rows in split_rows(row_count, column_count, _BLOCK_ENTRIES):
        block = matrix[rows] if columns is None else matrix[rows].take(columns, axis=1)
        block = np.add(block, 0 if offsets is None else offsets, dtype=np.float64, order="C")
        entries = block.ravel()
        row_starts = np.arange(0, block.size, column_count)
        for rank in range(2):
            indices[rank, rows] = block.argmin(axis=1)
            flat_indices = row_starts + indices[rank, rows]
            values[rank, rows] = entries[flat_indices]
            entries[flat_indices] = np.inf
    return indices, values


def group_by_label(labels: Ints, k: int, first_row: int = 0) -> list[Ints]:
    """Return the row indices of each of ``k`` labels, in input order. Label -1 is in no group."""
    keys = labels + 1
    # Up to 16 bits, NumPy's stable sort is a radix sort, with a pass for each byte.
    order = keys.astype(np.min_scalar_type(k)).argsort(kind="stable")
    order += first_row
    boundaries = np.bincount(keys, minlength=k + 1).cumsum().tolist()
    return [order[start:stop] for start, stop in pairwise(boundaries)]
