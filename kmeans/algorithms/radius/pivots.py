"""Nearest-center search under a metric, with few distance calls: AESA (Vidal 1986).

Each center that an item is measured against is a *pivot*, which bounds the item's distance to every
other center by the triangle inequality. The center of the least lower bound is measured next.
AESA stores all distances between centers. Here most are only bounded, as by Shasha and Wang (1990),
so that the calls are few even where most items are centers.
"""

import numpy as np

from kmeans.algorithms.radius.cover import Cover
from kmeans.arithmetic.blocks import split_rows
from kmeans.backends import Backend
from kmeans.protocols import Floats, Ints

_RELATIVE_ERROR = 1e-6  # Of a distance, which may have been computed in float32.
_MAX_PIVOTS = 32  # Stored for each item.
_BLOCK_ENTRIES = 1 << 17
_MIN_BLOCK_SIZE = 32
# A new center is measured against this many others, times the mean size of a cluster.
_CENTER_CALLS_PER_ITEM = 8
# The first rounds measure one center for each item. That number then doubles at an interval, which
# limits the rounds where bounds prune little.
_SINGLE_ROUNDS = 32
_DOUBLING_ROUNDS = 4
_MIN_BOUND_ROWS = 16


class PrunedCover(Cover):
    """Keeps bounds on the distances from the first centers, as many as fit, to all centers."""

    def __init__(self, backend: Backend, radius: float) -> None:
        super().__init__(backend, radius)
        self._lower = np.zeros((0, 0))
        self._upper = np.zeros((0, 0))
        slot_count = int(np.clip(backend.resources.memory // (96 * len(backend)), 2, _MAX_PIVOTS))
        self._pivots = np.zeros((len(backend), slot_count), np.int32)
        """A ring buffer of each item's latest pivots."""
        self._pivot_distances = np.full((len(backend), slot_count), np.nan)
        self._pivot_counts = np.zeros(len(backend), np.intp)
        self._searched_count = 0
        self._centers = backend.get_items(np.arange(0))

    def get_block_size(self) -> int:
        # Within a block, new centers are measured in input order, which prunes less.
        max_size = _BLOCK_ENTRIES // (self.center_count + 1)
        return max(_MIN_BLOCK_SIZE, min(self._searched_count // 16, max_size))

    def add_centers(self, rows: Ints) -> None:
        (row,) = rows.tolist()
        label = self.center_count
        self._reserve_bounds(label + 1)
        is_usable = ~np.isnan(self._pivot_distances[row]) & (self._pivots[row] < len(self._lower))
        pivots = self._pivots[row, is_usable]
        distances = self._pivot_distances[row, is_usable]
        first_count = min(_CENTER_CALLS_PER_ITEM * row // max(label, 1), label, len(self._lower))
        others = np.setdiff1d(np.arange(first_count), pivots)
        if len(others):
            measured = self.backend.compute_pairwise(rows, self.center_rows[others])[0]
            pivots = np.append(pivots, others)
            distances = np.append(distances, measured)
        columns = slice(0, label)
        lower = self._compute_lower_bounds(pivots, distances, columns).max(
            axis=0, initial=self.radius
        )
        path_lengths = self._upper[pivots, columns] + distances[:, None] * (1 + _RELATIVE_ERROR)
        upper = path_lengths.min(axis=0, initial=np.inf)
        for bounds, values in (self._lower, lower), (self._upper, upper):
            bounds[:label, label] = values[: len(bounds)]
            bounds[label : label + 1, columns] = values
        super().add_centers(rows)
        self._centers = np.concatenate([self._centers, self.backend.get_items(rows)])

    def _search_centers(self, rows: Ints, first_centers: Ints) -> None:
        # Row i of ``lower`` is for rows[i], and is infinite for the centers that are finished.
        self._searched_count = max(self._searched_count, int(rows[-1]))
        first = int(first_centers.min())
        columns = slice(first, self.center_count)
        lower = np.where(np.arange(first, columns.stop) < first_centers[:, None], np.inf, 0)
        pivots = self._pivots[rows].T
        distances = self._pivot_distances[rows].T
        slot_count = min(int(self._pivot_counts[rows].max()), len(pivots))
        for slots in split_rows(slot_count, lower.size, _BLOCK_ENTRIES):
            bounds = self._compute_lower_bounds(pivots[slots], distances[slots], columns)
            np.fmax(lower, np.fmax.reduce(bounds), out=lower)
        round_index = 0
        while True:
            limits = np.minimum(self.distances[rows], self.radius)
            is_active = lower.min(axis=1) <= limits
            if not is_active.any():
                return
            if not is_active.all():
                rows = rows[is_active]
                lower = lower[is_active]
                limits = limits[is_active]
            candidates = self._select_candidates(lower, limits, first, round_index)
            self._measure_candidates(rows, lower, candidates, limits, columns)
            round_index += 1

    def _select_candidates(
        self, lower: Floats, limits: Floats, first: int, round_index: int
    ) -> Ints:
        """For each row of bounds, the ascending columns to measure in this round."""
        count = min(1 << max(round_index - _SINGLE_ROUNDS, 0) // _DOUBLING_ROUNDS, lower.shape[1])
        if count > 1:
            return np.sort(np.argpartition(lower, count - 1, axis=1)[:, :count], axis=1)
        candidates = lower.argmin(axis=1)
        if first < len(self._lower) < self.center_count:  # Prefer a center that can be a pivot.
            pivots = lower[:, : len(self._lower) - first]
            candidates = np.where(pivots.min(axis=1) <= limits, pivots.argmin(axis=1), candidates)
        return np.asarray(candidates[:, None])

    def _measure_candidates(
        self, rows: Ints, lower: Floats, candidates: Ints, limits: Floats, columns: slice
    ) -> None:
        """Measure the candidates within ``limits``, and make each row's nearest one a pivot."""
        indices, slots = np.nonzero(np.take_along_axis(lower, candidates, 1) <= limits[:, None])
        lower[indices, candidates[indices, slots]] = np.inf
        labels = candidates + columns.start
        matrix = np.full(labels.shape, np.inf)
        matrix[indices, slots] = self._compute_pairs(rows[indices], labels[indices, slots])
        nearest = labels[np.arange(len(rows)), matrix.argmin(axis=1)]
        distances = matrix.min(axis=1)
        self._update_labels(rows, nearest, distances)
        np.fmax(lower, self._compute_lower_bounds(nearest, distances, columns), out=lower)
        has_bounds = nearest < len(self._lower)
        rows = rows[has_bounds]
        slots = self._pivot_counts[rows] % self._pivots.shape[1]
        self._pivots[rows, slots] = nearest[has_bounds]
        self._pivot_distances[rows, slots] = distances[has_bounds]
        self._pivot_counts[rows] += 1

    def _compute_pairs(self, rows: Ints, labels: Ints) -> Floats:
        used, positions = np.unique(labels, return_inverse=True)
        block = self.backend.take_rows(rows)
        distances = block.compute_paired(self._centers[used], block.from_numpy(positions))
        return block.to_numpy(distances)

    def _compute_lower_bounds(self, pivots: Ints, distances: Floats, columns: slice) -> Floats:
        """For points at ``distances`` from ``pivots``, lower bounds to the centers ``columns``.

        They are NaN for a pivot that has no row of bounds, and for a distance of NaN.
        """
        distances = np.where(pivots < len(self._lower), distances, np.nan)[..., None]
        pivots = np.minimum(pivots, len(self._lower) - 1)
        center_farther = self._lower[pivots, columns]
        center_farther -= distances * (1 + _RELATIVE_ERROR)
        center_nearer = self._upper[pivots, columns]
        np.subtract(distances * (1 - _RELATIVE_ERROR), center_nearer, out=center_nearer)
        return np.maximum(center_farther, center_nearer, out=center_farther)

    def _reserve_bounds(self, center_count: int) -> None:
        """Add columns, and drop rows if the two matrices would exceed a third of the memory."""
        if center_count <= self._lower.shape[1]:
            return
        column_count = center_count * 5 // 4 + 16
        max_rows = max(self.backend.resources.memory // (48 * column_count), _MIN_BOUND_ROWS)
        row_count = min(max_rows, column_count)
        lower, upper = np.zeros((2, row_count, column_count))
        for new, old in (lower, self._lower), (upper, self._upper):
            new[: len(old), : old.shape[1]] = old[:row_count]
        self._lower = lower
        self._upper = upper
