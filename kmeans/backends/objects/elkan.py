"""Elkan's algorithm (Elkan 2003) for objects.

If a lower bound for each center exceeds the memory budget, only their minimum is stored.
"""

import numpy as np

from kmeans.arithmetic.blocks import split_rows
from kmeans.backends.assigner import Assigner, Bounds, ChunkResult, PairedFunction
from kmeans.backends.objects.bounds import RELATIVE_ERROR, CenterUpdate, ElkanBounds, resolve_rows
from kmeans.backends.objects.shard import ObjectShard
from kmeans.backends.sums import find_moves
from kmeans.protocols import Floats, Ints

_BYTES_PER_ENTRY = 9
_BLOCK_ENTRIES = 1 << 16  # Fit in the CPU cache.


class ElkanAssigner(Assigner):
    """Minimizes the distance calls, at the cost of more bookkeeping."""

    min_job_seconds = 1e-3

    def __init__(self, item_count: int, k: int, is_metric: bool, memory: int) -> None:
        self._is_collapsed = item_count * k * _BYTES_PER_ENTRY > memory
        shape = (1 if self._is_collapsed else k,)
        self.fields = ((), np.float64), (shape, np.float64), (shape, np.bool_)
        # Distances between centers save calls only if there are many more items than centers.
        self._center_distances = np.zeros((k, k)) if is_metric and 4 * k <= item_count else None

    def set_centers(self, centers: ObjectShard, compute_paired: PairedFunction) -> bool:
        is_metric = centers.objective.is_metric
        is_moved, drift = self._replace_centers(centers, compute_paired if is_metric else None)
        if self._center_distances is not None:
            rows, columns = np.nonzero(np.triu(is_moved | is_moved[:, None], 1))
            distances = compute_paired(centers, rows, centers, columns) * (1 - 2 * RELATIVE_ERROR)
            self._center_distances[rows, columns] = distances
            self._center_distances[columns, rows] = distances
        self._update = CenterUpdate(centers, is_moved, drift, self._center_distances)
        return False

    def reset_bounds(self, bounds: Bounds, distances: Floats | None) -> None:
        stored = ElkanBounds(bounds.labels, *bounds.arrays)
        stored.upper[:] = np.inf
        stored.lower[:] = 0
        stored.is_exact[:] = False
        if distances is not None:
            self._store_distances(stored, np.arange(len(distances)), distances)

    def assign_rows(self, shard: ObjectShard, rows: slice, bounds: Bounds) -> ChunkResult:
        stored = ElkanBounds(bounds.labels, *bounds.arrays)
        old_labels = bounds.labels.copy()
        k = len(self.centers)
        if self._is_collapsed:
            calls = 0
            for block in split_rows(len(old_labels), k, _BLOCK_ENTRIES):
                expanded = stored.take_rows(block).expand_columns(k)
                calls += self._update_bounds(shard, rows.start + block.start, expanded)
                stored.put_rows(block, expanded.collapse_columns())
        else:
            calls = self._update_bounds(shard, rows.start, stored)
        return ChunkResult(find_moves(old_labels, bounds.labels), calls)

    def compute_distances(
        self, shard: ObjectShard, rows: slice, bounds: Bounds
    ) -> tuple[Floats, int]:
        stored = ElkanBounds(bounds.labels, *bounds.arrays)
        loose = np.flatnonzero(~stored.is_exact[stored.get_assigned()])
        distances = shard.compute_paired(loose + rows.start, self.centers, stored.labels[loose])
        self._store_distances(stored, loose, distances)
        return stored.upper.copy(), len(loose)

    def _update_bounds(self, shard: ObjectShard, start: int, bounds: ElkanBounds) -> int:
        """Loosen all bounds first, so that the few active rows are resolved together."""
        k = len(self.centers)
        blocks = split_rows(len(bounds.labels), k, _BLOCK_ENTRIES)
        active = np.concatenate(
            [bounds.take_rows(block).apply_drift(self._update) + block.start for block in blocks]
        )
        calls = 0
        for block in split_rows(len(active), k, _BLOCK_ENTRIES):
            subset = bounds.take_rows(active[block])
            calls += resolve_rows(shard, active[block] + start, subset, self._update)
            bounds.put_rows(active[block], subset)
        return calls

    def _store_distances(self, bounds: ElkanBounds, rows: Ints, distances: Floats) -> None:
        assigned = rows, bounds.get_assigned()[1][rows]
        bounds.upper[rows] = distances
        bounds.is_exact[assigned] = True
        if not self._is_collapsed:
            bounds.lower[assigned] = distances
