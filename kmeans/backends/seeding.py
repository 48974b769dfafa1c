"""The `SeedingState` of a `HostBackend`, except for the scoring of candidates."""

from itertools import accumulate

import numpy as np

from kmeans.arithmetic.blocks import concatenate_parts
from kmeans.arithmetic.sampling import draw_with_replacement
from kmeans.arithmetic.trimming import find_outliers
from kmeans.backends.host import HostBackend, are_indices
from kmeans.backends.shard import Captures
from kmeans.backends.state import Centers, Hint, SeedingState
from kmeans.protocols import Floats, Ints


class HostSeeding(SeedingState):
    """Keeps each item's nearest seed, and its reduced distance to it.

    A subclass's `score_candidates` passes its results to `_set_captures`.
    """

    def __init__(
        self, backend: HostBackend, seeds: Ints | Centers, weights: Floats | None, trim: float
    ) -> None:
        self._backend = backend
        self._objective = backend.objective
        self._weights = weights
        self._trim = trim
        self._seed_count = 1
        self._labels = np.zeros(len(backend), np.int32)
        first = backend.get_items(seeds[:1]) if are_indices(seeds) else seeds[:1]
        self._reduced = backend.compute_reduced_paired(first, self._labels)
        self._costs = self._objective.reduced_to_costs(self._reduced)
        self._max_cost = np.inf
        """The cost of the farthest inlier. No outlier counts for more."""
        self._chunks: list[Captures] = []
        self._captures: list[tuple[Captures, list[int]]] = []
        """For each range of items, the captures and their boundaries as a list, once needed."""
        for index in range(1, len(seeds)):
            self.score_candidates(seeds[index : index + 1])
            self.add_center([0])

    def sample_rows(self, count: int, rng: np.random.Generator) -> Ints:
        return draw_with_replacement(self._compute_scores(), count, rng)

    def select_farthest(self) -> Ints:
        scores = self._compute_scores()
        return self._backend.select_farthest(self._reduced, scores, 1)

    def get_costs(self, indices: Ints) -> Floats:
        return self._costs.take(indices)

    def add_center(self, contenders: list[int]) -> int:
        self._captures = self._captures or [
            (chunk, boundaries)
            for chunk in self._chunks
            for boundaries in np.atleast_2d(chunk.boundaries).tolist()
        ]
        spans = [
            (chunk, boundaries[contender], boundaries[contender + 1])
            for contender in contenders
            for chunk, boundaries in self._captures
        ]
        rows = concatenate_parts([chunk.rows[start:stop] for chunk, start, stop in spans])
        reduced = concatenate_parts([chunk.reduced[start:stop] for chunk, start, stop in spans])
        ends = [0, *accumulate([stop - start for _, start, stop in spans])]
        boundaries = ends[:: len(self._captures)]
        best = self._find_best_span(rows, reduced, boundaries) if len(contenders) > 1 else 0
        rows = rows[boundaries[best] : boundaries[best + 1]]
        reduced = reduced[boundaries[best] : boundaries[best + 1]]

        closer = (reduced < self._reduced.take(rows)).nonzero()[0]
        rows = rows.take(closer)
        reduced = reduced.take(closer)
        self._labels[rows] = self._seed_count
        self._reduced[rows] = reduced
        if self._costs is not self._reduced:
            self._costs[rows] = self._objective.reduced_to_costs(reduced)
        self._seed_count += 1
        return contenders[best]

    def get_hint(self) -> Hint:
        return Hint(self._labels, self._objective.reduced_to_distances(self._reduced))

    def _set_captures(self, chunks: list[Captures]) -> None:
        self._chunks = chunks
        self._captures = []

    def _compute_scores(self) -> Floats:
        """The weighted costs, with 0 for the current outliers."""
        scores = self._costs if self._weights is None else self._costs * self._weights
        if not self._trim:
            return scores
        outliers = find_outliers(self._costs, self._weights, self._trim)
        self._max_cost = float(self._costs[~outliers].max()) or np.inf
        return scores if self._max_cost == np.inf else np.where(outliers, 0, scores)

    def _find_best_span(self, rows: Ints, reduced: Floats, boundaries: list[int]) -> int:
        """The index of the span of captures that lowers the cost most."""
        savings = self._costs.take(rows)
        if self._max_cost < np.inf:
            np.minimum(savings, self._max_cost, out=savings)
        savings -= self._objective.reduced_to_costs(reduced)
        if self._weights is not None:
            savings = savings * self._weights.take(rows)
        np.maximum(savings, 0, out=savings)
        spans = [i for i in range(len(boundaries) - 1) if boundaries[i] < boundaries[i + 1]]
        gains = np.add.reduceat(savings, [boundaries[span] for span in spans])
        return spans[gains.argmax()] if spans else 0
