"""A growing set of centers, and the search for each item's nearest one within a radius."""

from typing import TYPE_CHECKING

import numpy as np

from kmeans.arithmetic.blocks import split_range
from kmeans.backends import Backend, Handle
from kmeans.protocols import Floats, Ints

if TYPE_CHECKING:
    from kmeans.backends.projection import ProjectionFilter

_MIN_BLOCK_SIZE = 256
_MAX_BLOCK_SIZE = 1 << 16
# A block of rows is copied several times: as items, as codes, and in the layout of a kernel.
_BLOCK_BYTES_PER_VALUE = 128
_MIN_FILTERED_CENTERS = 2048
_FILTER_GROWTH_FACTOR = 4  # The filter is refitted, as early centers may not represent later ones.
_MIN_FILTERED_WORK = 1 << 32  # Items × centers × columns. Less takes no longer than a projection.


class Cover:
    """Compares each item with each center once, which suits any distance.

    Attributes:
        labels: Each item's nearest center, of those that it was compared with.
        distances: The distance to that center. If it exceeds the radius, one may be nearer.
    """

    def __init__(self, backend: Backend, radius: float) -> None:
        first = np.arange(1)
        is_compiled = backend.objective.fold is not None
        dtype = (backend.compute_pairwise(first, first) if is_compiled else np.zeros(0)).dtype
        self.backend = backend
        # In the distances' precision, so that a distance and a radius that are equal round alike.
        self.radius = dtype.type(min(radius, float(np.finfo(dtype).max)))
        self.labels = np.zeros(len(backend), np.int32)
        self.distances = np.full(len(backend), np.inf, dtype)
        self.center_count = 0
        self._center_rows = np.empty(len(backend), np.intp)
        self._compared_counts = np.zeros(len(backend), np.int32)
        """For each item, the number of centers that it needs no further comparison with."""

    @property
    def center_rows(self) -> Ints:
        """The item index of each center."""
        return self._center_rows[: self.center_count]

    def get_block_size(self) -> int:
        """The number of items to search for at once."""
        return _get_max_rows(self.backend)

    def select_uncovered(self, rows: Ints) -> Ints:
        """Those of ``rows`` that are not known to be within the radius of a center."""
        return rows[self.distances[rows] > self.radius]

    def select_unfinished(self, rows: Ints) -> Ints:
        """Those of ``rows`` that have not been compared with every center."""
        return rows[self._compared_counts[rows] < self.center_count]

    def select_leaders(self, rows: Ints) -> Ints:
        """The positions of the first centers among uncovered ``rows``: at least one."""
        return np.arange(1)

    def add_centers(self, rows: Ints) -> None:
        """Make uncovered ``rows`` centers."""
        labels = np.arange(self.center_count, self.center_count + len(rows))
        self._center_rows[labels] = rows
        self.center_count += len(rows)
        if self.backend.objective.allows_pruning:  # Every other center is beyond the radius.
            self.labels[rows] = labels
            self.distances[rows] = 0
            self._compared_counts[rows] = len(self.backend)

    def update_nearest(self, rows: Ints) -> None:
        """Compare ``rows`` with the centers that were added since their last comparison."""
        rows = self.select_unfinished(rows)
        if len(rows):
            self._search_centers(rows, self._compared_counts[rows])
            self._compared_counts[rows] = self.center_count

    def _search_centers(self, rows: Ints, first_centers: Ints) -> None:
        for first in np.unique(first_centers).tolist():
            self._scan_centers(rows[first_centers == first], first)

    def _scan_centers(self, rows: Ints, first: int) -> None:
        for labels, distances in scan_tiles(self.backend, rows, self.center_rows[first:]):
            self._update_labels(rows, labels + first, distances)

    def _update_labels(self, rows: Ints, labels: Ints, distances: Floats) -> None:
        """Adopt the centers that are nearer, or as near with a lower index."""
        current = self.distances[rows]
        is_nearer = (distances < current) | ((distances == current) & (labels < self.labels[rows]))
        self.labels[rows[is_nearer]] = labels[is_nearer]
        self.distances[rows[is_nearer]] = distances[is_nearer]


class ScannedCover(Cover):
    """For a distance that takes nanoseconds: whole matrices, and a filter for long vectors."""

    _filter: "ProjectionFilter | None" = None
    _next_filter_count = _MIN_FILTERED_CENTERS

    def select_leaders(self, rows: Ints) -> Ints:
        rows = rows[: 16 + self.center_count]  # While centers are few, most rows will be covered.
        # Entry (i, j) is whether row i would cover the later row j.
        covers = np.triu((self.backend.compute_pairwise(rows, rows) <= self.radius).T, 1)
        is_covered = np.zeros(len(rows), bool)
        for index in np.flatnonzero(covers.any(axis=1)).tolist():
            if not is_covered[index]:
                is_covered |= covers[index]
        return np.flatnonzero(~is_covered)

    def add_centers(self, rows: Ints) -> None:
        super().add_centers(rows)
        backend = self.backend
        work = len(backend) * self.center_count * backend.feature_count
        is_due = self.center_count >= self._next_filter_count and work >= _MIN_FILTERED_WORK
        if is_due and backend.objective.fold:
            from kmeans.backends.projection import create_filter

            self._next_filter_count = _FILTER_GROWTH_FACTOR * self.center_count
            self._filter = None  # Frees its memory first.
            self._filter = create_filter(backend, self.center_rows, float(self.radius))
        elif self._filter is not None:
            self._filter.add_centers(rows)

    def _search_centers(self, rows: Ints, first_centers: Ints) -> None:
        first = int(first_centers.min())  # One scan is faster, although it repeats some pairs.
        if self._filter is None:
            self._scan_centers(rows, first)
            return
        backend = self.backend
        groups = [rows[span] for span in split_range(len(rows), self._filter.group_size)]
        job = self._filter, self.center_rows, first
        handles = [backend.from_numpy(group) for group in groups]
        results = backend.run_subproblems(
            _scan_candidates, handles, [job] * len(groups), releases_gil=True
        )
        for group, tiles in zip(groups, results, strict=True):
            for labels, distances in tiles:
                self._update_labels(group, labels, distances)


def _get_max_rows(backend: Backend) -> int:
    """The number of items that may be copied at once within the memory budget."""
    count = backend.resources.memory / (_BLOCK_BYTES_PER_VALUE * backend.feature_count)
    return int(np.clip(count, _MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE))


def scan_tiles(backend: Backend, rows: Ints, center_rows: Ints) -> list[tuple[Ints, Floats]]:
    """For each tile of ``center_rows``, the position of each row's nearest, and its distance."""
    block = backend.take_rows(rows)
    results = []
    for tile in split_range(len(center_rows), _get_max_rows(backend)):
        nearest = block.find_nearest(backend.layout_items(center_rows[tile]))
        labels = block.to_numpy(nearest.labels) + tile.start
        results.append((labels, block.to_numpy(nearest.distances)))
    return results


def _scan_candidates(
    backend: Backend, indices: Handle, job: tuple["ProjectionFilter", Ints, int]
) -> list[tuple[Ints, Floats]]:
    """`scan_tiles` for the centers that pass the filter. ``backend`` has all the items."""
    center_filter, center_rows, first = job
    rows = backend.to_numpy(indices)
    candidates = center_filter.select_candidates(rows, first)
    tiles = scan_tiles(backend, rows, center_rows[candidates])
    return [(candidates[positions], distances) for positions, distances in tiles]
