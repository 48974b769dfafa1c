"""A sparse copy of a cost matrix, with the low entries of each row. It needs numba.

Only the entries below an item's second nearest medoid affect a swap, and those are about 2/k of
the matrix. With many medoids, a search therefore reads the dense matrix about once.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.blocks import concatenate_parts, split_rows
from kmeans.protocols import Floats, Ints, ParallelMap

ENTRY_BYTES = 40
"""The peak memory of a listed entry: by row and by column, while the latter is being replaced."""

# Entries that one task reads twice: more reduce scheduling overhead, fewer stay in the CPU cache.
_TASK_ENTRIES = 1 << 19


class ColumnLists(NamedTuple):
    """Some entries of a matrix, in CSC form."""

    starts: Ints
    rows: NDArray[np.int32]
    costs: Floats

    def select_entries(self, limits: Floats, columns: Ints) -> "ColumnLists":
        """Return the entries of ``columns`` that are below their row's limit."""
        starts, rows, costs = self
        if len(columns) < len(starts) - 1:
            lengths = (starts[1:] - starts[:-1])[columns]
            stops = lengths.cumsum()
            indices = (starts[columns + 1] - stops).repeat(lengths) + np.arange(stops[-1])
            starts = np.append(0, stops)
            rows = rows.take(indices)
            costs = costs.take(indices)
        indices = (costs < limits.take(rows)).nonzero()[0]
        return ColumnLists(indices.searchsorted(starts), rows.take(indices), costs.take(indices))


class NeighborLists:
    """The entries of a matrix that are below their row's limit.

    Attributes:
        by_column: All of those entries.
        by_row: In CSR form, those that were below the initial limits.
    """

    by_column: ColumnLists
    by_row: tuple[Ints, NDArray[np.int32], Floats]

    def __init__(
        self, matrix: Floats, column_count: int, parallel_map: ParallelMap, max_count: int
    ) -> None:
        self.matrix = matrix
        self.limits: Floats = np.zeros(len(matrix))
        self._column_count = column_count
        self._parallel_map = parallel_map
        self._remaining_count = max_count

    def list_lowest(self, group_count: int) -> bool:
        """List 0.5 to 0.8 times ``group_count`` entries of each row. It must be called first."""
        return self._list_rows(np.arange(len(self.matrix)), group_count, self.limits.copy())

    def raise_limits(self, limits: Floats) -> bool:
        """List all entries below ``limits``; or return `False` if that exceeds ``max_count``."""
        rows = (limits > self.limits).nonzero()[0]
        return not len(rows) or self._list_rows(rows, 0, np.maximum(limits, self.limits))

    def _list_rows(self, rows: Ints, group_count: int, limits: Floats) -> bool:
        from kmeans.kernels.neighbors import extract_rows, transpose_entries

        column_count = self._column_count
        lengths = np.zeros(len(limits), np.int64)
        counts: list[int] = []

        def extract_block(block: slice) -> tuple[NDArray[np.int32], Floats]:
            selected = rows[block] if sum(counts) <= self._remaining_count else rows[:0]
            columns, costs = extract_rows(
                self.matrix, column_count, selected, group_count, self.limits, limits, lengths
            )
            counts.append(len(costs))
            return columns, costs

        blocks = split_rows(len(rows), column_count, _TASK_ENTRIES)
        parts = list((self._parallel_map if len(blocks) > 1 else map)(extract_block, blocks))
        if sum(counts) > self._remaining_count:
            return False
        columns, costs = map(concatenate_parts, zip(*parts, strict=True))
        del parts
        added = ColumnLists(*transpose_entries(rows, lengths, columns, costs, column_count))
        if group_count:
            self.by_row = np.append(0, lengths.cumsum()), columns, costs
            self.by_column = added
        else:
            self.by_column = _merge_lists(self.by_column, added)
        self.limits = limits
        self._remaining_count -= len(costs)
        return True


def _merge_lists(first: ColumnLists, second: ColumnLists) -> ColumnLists:
    indices = first.starts[1:].repeat(second.starts[1:] - second.starts[:-1])
    indices += np.arange(len(indices))
    is_first = np.ones(len(first.rows) + len(indices), bool)
    is_first[indices] = False
    merged = ColumnLists(
        first.starts + second.starts, np.empty(len(is_first), np.int32), np.empty(len(is_first))
    )
    for target, old, new in zip(merged[1:], first[1:], second[1:], strict=True):
        target[is_first] = old
        target[indices] = new
    return merged
