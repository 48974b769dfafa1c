"""Range search among short vectors under any metric, by a k-d tree on pivot distances.

An item's distances to a few *pivots* are its coordinates. By the triangle inequality, a center
within the radius differs by at most the radius in each. The rows are split as in a k-d tree
(Bentley 1975), and each leaf is compared only with the centers near its bounding box.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from kmeans.algorithms.radius.cover import ScannedCover, scan_tiles
from kmeans.backends import Backend, Handle
from kmeans.protocols import Floats, Ints

MAX_FEATURES = 8
"""Bounding boxes of longer vectors exclude few centers."""
_EXTRA_PIVOTS = 2  # Beyond the column count. More exclude more centers, in slower splits.
_MIN_CENTERS = 1024  # A scan of fewer takes no longer than the splits.
_MIN_LEAF_ROWS = 256  # Fewer would spend more time on copying the centers than on the scan.
_MAX_LEAF_PAIRS = 1 << 19  # Their scan takes about as long as a split and the setup of a leaf.
_SAMPLE_SIZE = 256
_MAX_NEAR_FRACTION = 0.02  # Of sampled pairs that no pivot excludes. With more, boxes gain nothing.
_RELATIVE_ERROR = 1e-5  # Of a distance, which may have been computed in float32.


class BoxCover(ScannedCover):
    """Skips the centers that are beyond the radius of a whole box of rows."""

    _absolute_error = 0.0

    def _scan_centers(self, rows: Ints, first: int) -> None:
        count = self.center_count - first
        is_small = len(rows) < 4 * _MIN_LEAF_ROWS or count < _MIN_CENTERS
        if is_small or self._coordinates is None:
            super()._scan_centers(rows, first)
            return
        backend = self.backend
        center_rows = self.center_rows[first:]
        leaves = list(
            self._split_rows(
                rows,
                self._coordinates.take(rows, axis=1),
                np.arange(count),
                self._coordinates.take(center_rows, axis=1),
            )
        )
        results = backend.run_subproblems(
            _scan_leaf,
            [backend.from_numpy(group) for group, _ in leaves],
            [center_rows[candidates] for _, candidates in leaves],
            releases_gil=True,
        )
        for (group, candidates), tiles in zip(leaves, results, strict=True):
            for positions, distances in tiles:
                self._update_labels(group, first + candidates[positions], distances)

    def _split_rows(
        self, rows: Ints, coordinates: Floats, candidates: Ints, candidate_coordinates: Floats
    ) -> Iterator[tuple[Ints, Ints]]:
        """Yield each leaf's rows, and the candidates that may be within the radius of one."""
        lower = coordinates.min(axis=1, keepdims=True)
        upper = coordinates.max(axis=1, keepdims=True)
        margins = self._get_margins(upper)
        is_near = candidate_coordinates >= lower - margins
        is_near &= candidate_coordinates <= upper + margins
        near = np.flatnonzero(is_near.all(axis=0))
        if len(rows) < 2 * _MIN_LEAF_ROWS or len(rows) * len(near) <= _MAX_LEAF_PAIRS:
            if len(near):
                yield rows, candidates[near]
            return
        candidate_coordinates = candidate_coordinates.take(near, axis=1)
        middle = len(rows) // 2
        is_low = np.zeros(len(rows), bool)
        is_low[coordinates[(upper - lower).argmax()].argpartition(middle)[:middle]] = True
        for half in np.flatnonzero(is_low), np.flatnonzero(~is_low):
            yield from self._split_rows(
                rows[half], coordinates.take(half, axis=1), candidates[near], candidate_coordinates
            )

    def _get_margins(self, coordinates: Floats) -> Floats:
        """The radius plus the rounding error of distances up to ``coordinates``."""
        return self.radius + _RELATIVE_ERROR * (coordinates + self.radius) + self._absolute_error

    @cached_property
    def _coordinates(self) -> Floats | None:
        """The pivots × items distances; `None` if they are unreliable, or too large to store."""
        from kmeans.backends.projection import get_dense_shard

        backend = self.backend
        objective = backend.objective
        shard = get_dense_shard(backend)
        pivot_count = int(backend.feature_count) + _EXTRA_PIVOTS
        fits_memory = 2 * pivot_count * self.distances.nbytes <= backend.resources.memory
        if shard is None or objective.skips or not (objective.allows_pruning and fits_memory):
            return None
        # Three distances of a triangle may each have the error.
        error = np.array([3 * shard.absolute_error])
        self._absolute_error = objective.roots_to_distances(error).item()
        pivots = self._select_pivots(pivot_count)
        if pivots is None:
            return None
        coordinates = np.empty((pivot_count, len(backend)), self.distances.dtype)
        for distances, pivot in zip(coordinates, pivots, strict=True):
            distances[:] = backend.compute_pairwise(np.arange(len(backend)), pivot[None])[:, 0]
        return coordinates if np.isfinite(coordinates.max()) else None

    def _select_pivots(self, count: int) -> Ints | None:
        """Items by farthest-first traversal of some centers; `None` if they exclude few pairs."""
        sample = self.center_rows[np.arange(_SAMPLE_SIZE) * self.center_count // _SAMPLE_SIZE]
        matrix = self.backend.compute_pairwise(sample, sample)
        pivots = [int(matrix[0].argmax())]
        while len(pivots) < count:
            pivots.append(int(matrix[pivots].min(axis=0).argmax()))
        coordinates = matrix[pivots][:, None]
        is_near = (coordinates.mT <= coordinates + self._get_margins(coordinates)).all(axis=0)
        return sample[pivots] if (is_near & is_near.T).mean() <= _MAX_NEAR_FRACTION else None


def _scan_leaf(backend: Backend, indices: Handle, center_rows: Ints) -> list[tuple[Ints, Floats]]:
    return scan_tiles(backend, backend.to_numpy(indices), center_rows)
