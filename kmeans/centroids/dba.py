"""The centroid of time series."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from math import ceil
from operator import add
from typing import Any, ClassVar, Self

import numpy as np

from kmeans.arithmetic.blocks import concatenate_parts, map_sequentially, split_range
from kmeans.capabilities.traits import DistanceTraits
from kmeans.centroids.compatibility import check_distance_kind
from kmeans.data.arguments import check_choice, check_integer, check_real
from kmeans.distances.series import Series, to_band_radius
from kmeans.protocols import Distance, Floats, ParallelMap

# Cost matrix entries in one task, so that it takes at least a tenth of a millisecond.
_ENTRIES_PER_BLOCK = 1 << 17
_DIAGONAL_OVERHEAD = 16  # The fixed cost of an anti-diagonal, in entries.
_MAX_BLOCKS = 32
_TRIAL_TOL = 0.02  # Initial centers are compared once a step gains less than this fraction.


@dataclass(frozen=True, kw_only=True)
class DBA:
    """DTW barycenter averaging (Petitjean, Ketterlin and Gançarski 2011).

    Each step aligns the items with the center, and moves every point of the center to the mean
    of the points aligned with it. That finds a local minimum of the summed squares of `DTW`.
    The center is a float array, as long as the series that it started from.

    Attributes:
        window: As for `DTW`. A model whose distance is `DTW` supplies its own.
        normalize: As for `DTW`, which supplies this too. The center is then z-normalised as well.
        max_steps: The maximum number of steps in one descent.
        tol: Stop when a step lowers the cluster's cost by no more than this fraction.
    """

    window: int | None = None
    normalize: bool = False
    max_steps: int = 30
    tol: float = 1e-3
    _is_channels_first: bool = field(default=False, repr=False)

    releases_gil: ClassVar[bool] = True

    def __post_init__(self) -> None:
        to_band_radius(self.window)
        check_choice("normalize", self.normalize, (False, True))
        check_integer("max_steps", self.max_steps, 1)
        check_real("tol", self.tol, "at least 0 and below 1", lambda tol: 0 <= tol < 1)

    def __call__(self, items: list[Any], /) -> Any:
        return self.weighted(items, np.ones(len(items)))

    def weighted(self, items: list[Any], weights: Floats, /) -> Any:
        """The weighted average, started from the item that is nearest to the pointwise mean."""
        return self._compute_barycenter([], items, weights)

    def improve(self, center: Any, items: list[Any], weights: Floats, /) -> Any:
        """The same with ``center`` as another initial center, so the cost never exceeds its own."""
        return self._compute_barycenter([center], items, weights)

    def _improve_in_parallel(
        self, center: Any, items: list[Any], weights: Floats, parallel_map: ParallelMap, /
    ) -> Any:
        """`improve`, with blocks of the items aligned in parallel."""
        return self._compute_barycenter([center], items, weights, parallel_map)

    def bind(self, distance: Distance[Any], power: float, /) -> Self:
        """A copy that aligns and normalises as the distance does."""
        check_distance_kind(self, distance, ("series",))
        if DistanceTraits(distance).kind != "series":
            return self
        window = getattr(distance, "window", self.window)
        normalize = getattr(distance, "normalize", self.normalize)
        if self.normalize and not normalize:
            raise ValueError(
                "DBA has normalize=True, but the distance does not. Give it to the distance."
            )
        if self.window not in (None, window):
            raise ValueError(
                f"DBA has window={self.window}, but the distance has window={window}. "
                "Give the window to the distance only."
            )
        is_first = getattr(distance, "channels", None) == "first"
        return replace(self, window=window, normalize=normalize, _is_channels_first=is_first)

    def power_for(self, distance: Distance[Any], /) -> float | None:
        """2 for a distance between time series."""
        return 2.0 if DistanceTraits(distance).kind == "series" else None

    def _compute_barycenter(
        self,
        initial_centers: list[Any],
        items: list[Any],
        weights: Floats,
        parallel_map: ParallelMap = map_sequentially,
    ) -> Floats:
        """Minimise loosely from ``initial_centers`` and one item, then fully from the best."""
        batch = self._read_series(items)
        weights = np.array(weights, np.float64)
        steps = float(batch.lengths.mean())
        band_width = min(steps, 2 * to_band_radius(self.window) + _DIAGONAL_OVERHEAD)
        entry_count = len(batch) * steps * band_width
        block_count = int(np.clip(entry_count / _ENTRIES_PER_BLOCK, 1, _MAX_BLOCKS))
        blocks = [
            (batch[rows], weights[rows])
            for rows in split_range(len(batch), ceil(len(batch) / block_count))
        ]

        def minimize_from(center: Floats, tol: float) -> tuple[float, Floats]:
            return self._minimize_cost(center, blocks, tol, parallel_map)

        # A center keeps the timing of its seed however the cluster changes, so try an item too.
        mean = self._apply_normalization(_compute_pointwise_mean(batch, weights))
        distances = parallel_map(lambda block: block[0].compute_pairwise(mean, self.window), blocks)
        nearest = concatenate_parts(distances).argmin()
        starts = [self._read_series([start]) for start in (*initial_centers, items[nearest])]
        batch.check_channels(starts[0])
        trials = [minimize_from(start.values, max(self.tol, _TRIAL_TOL)) for start in starts]
        _, center = minimize_from(min(trials, key=lambda trial: trial[0])[1], self.tol)
        if np.ndim(items[0]) == 1:
            return np.ascontiguousarray(center[0])
        return np.ascontiguousarray(center if self._is_channels_first else center.T)

    def _minimize_cost(
        self,
        center: Floats,
        blocks: Sequence[tuple[Series, Floats]],
        tol: float,
        parallel_map: ParallelMap,
    ) -> tuple[float, Floats]:
        """Iterate from a channels × steps center. Return the minimum cost and its center."""
        from kmeans.kernels.dtw import align_to_center

        def align_block(block: tuple[Series, Floats]) -> tuple[float, Floats, Floats]:
            return align_to_center(block[0].values, block[0].starts, block[1], center, window)

        min_cost = np.inf
        best_center = center
        window = to_band_radius(self.window)
        for _ in range(self.max_steps + 1):
            block_results = parallel_map(align_block, blocks)
            cost, sums, total_weights = (
                reduce(add, values) for values in zip(*block_results, strict=True)
            )
            has_converged = cost >= min_cost * (1 - tol)
            if cost < min_cost:
                min_cost = cost
                best_center = center
            if has_converged:
                break
            mean = Series(sums / total_weights, np.array([0, len(total_weights)]))
            center = self._apply_normalization(mean).values
        return min_cost, best_center

    def _read_series(self, items: Sequence[Any]) -> Series:
        return self._apply_normalization(Series.from_items(items, self._is_channels_first))

    def _apply_normalization(self, series: Series) -> Series:
        return series.z_normalize() if self.normalize else series


def _compute_pointwise_mean(batch: Series, weights: Floats) -> Series:
    """The mean of the series, once each is resampled to their mean length."""
    length = round(np.average(batch.lengths, weights=weights) + 1e-9)
    steps = np.outer(batch.lengths - 1, np.linspace(0, 1, length)).round().astype(np.intp)
    mean = np.average(batch.values[:, batch.starts[:-1, None] + steps], axis=1, weights=weights)
    return Series(np.ascontiguousarray(mean), np.array([0, length]))
