"""Assignment with a stored distance matrix, for objects whose distances cannot be pruned."""

import numpy as np

from kmeans.backends.assigner import Assigner, Bounds, ChunkResult, PairedFunction
from kmeans.backends.shard import Shard
from kmeans.backends.sums import find_moves
from kmeans.protocols import Floats

BYTES_PER_ENTRY = 8


class MatrixAssigner(Assigner):
    """Stores the items × k matrix, and recomputes only the columns of moved centers."""

    def __init__(self, k: int) -> None:
        self.fields = ((k,), np.float64), ((), np.bool_)

    def set_centers(self, centers: Shard, compute_paired: PairedFunction) -> bool:
        self._moved = np.flatnonzero(self._replace_centers(centers, None)[0])
        self._moved_centers = centers.take_rows(self._moved) if len(self._moved) else None
        return False

    def reset_bounds(self, bounds: Bounds, distances: Floats | None) -> None:
        matrix, is_filled = bounds.arrays
        is_filled[:] = False
        if distances is not None:
            matrix[np.arange(len(matrix)), bounds.labels] = distances

    def assign_rows(self, shard: Shard, rows: slice, bounds: Bounds) -> ChunkResult:
        matrix, is_filled = bounds.arrays
        old_labels = bounds.labels.copy()
        calls = len(matrix) * len(self._moved)
        if len(self._moved) == len(self.centers) or not is_filled.all():
            matrix[:] = shard.compute_pairwise(rows, self.centers)
            is_filled[:] = True
            calls = matrix.size
        elif self._moved_centers is not None:
            matrix[:, self._moved] = shard.compute_pairwise(rows, self._moved_centers)
        bounds.labels[:] = matrix.argmin(axis=1)
        return ChunkResult(find_moves(old_labels, bounds.labels), calls)

    def compute_distances(self, shard: Shard, rows: slice, bounds: Bounds) -> tuple[Floats, int]:
        return bounds.arrays[0][np.arange(len(bounds.labels)), bounds.labels], 0
