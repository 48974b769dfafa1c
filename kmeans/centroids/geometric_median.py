"""The point with the minimum sum of Euclidean or great-circle distances."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from kmeans.capabilities.traits import DistanceTraits, unwrap_distance
from kmeans.centroids.averaging import cast_like_items, compute_weighted_mean, make_unit_weights
from kmeans.centroids.compatibility import check_distance_kind, is_power_sum, reject_missing
from kmeans.distances.cosine import Cosine
from kmeans.distances.haversine import Haversine, to_coordinates
from kmeans.distances.norms import Point, as_float64_matrix
from kmeans.folds.expression import compute_column_factors
from kmeans.protocols import Distance, Floats, Vector, as_sequence


@dataclass(frozen=True)
class GeometricMedian:
    """The point with the minimum sum of `Euclidean` or `Haversine` distances. It resists outliers.

    It is found by Weiszfeld's iteration, in a form that returns an item exactly where that is
    the minimum. For points that are spread over much of the globe, the minimum may be a local one.

    Attributes:
        places: Whether the items are (latitude, longitude). A model with `Haversine` sets it.
    """

    places: bool = field(default=False, kw_only=True)
    _factors: tuple[float, ...] | None = field(default=None, kw_only=True, repr=False)
    """What the distance multiplies each column by."""
    takes_arrays: ClassVar[bool] = True
    releases_gil: ClassVar[bool] = True

    def __call__(self, items: Sequence[Point], /) -> Vector:
        return self.weighted(items, make_unit_weights(items))

    def weighted(self, items: Sequence[Point], weights: Floats, /) -> Vector:
        """The center, where a weight counts as that many repeats."""
        rows = as_float64_matrix(items)
        fractions = np.divide(weights, np.sum(weights, dtype=np.float64), dtype=np.float64)
        if self.places:
            return _find_spherical_median(rows, fractions)
        return cast_like_items(
            _find_euclidean_median(rows, fractions, np.array(self._factors or 1.0)), items
        )

    def bind(self, distance: Distance[Any], power: float, /) -> Self:
        """Adopt the distance's geometry and column weights, or reject its kind of item."""
        check_distance_kind(self, distance, ("places",) if self.places else ("vectors", "places"))
        reject_missing(self, distance)
        traits = DistanceTraits(unwrap_distance(distance))
        factors = compute_column_factors(traits.fold) if traits.fold and not traits.encode else None
        if factors is not None:
            return replace(self, _factors=tuple(factors.tolist()))
        return replace(self, places=True) if traits.kind == "places" else self

    def power_for(self, distance: Distance[Any], /) -> float | None:
        """1 for Euclidean and great-circle distances."""
        is_minimizer = is_power_sum(distance, 2) or DistanceTraits(distance).kind == "places"
        return 1.0 if is_minimizer else None


def _find_euclidean_median(rows: Floats, fractions: Floats, factors: Floats) -> Vector:
    from kmeans.kernels.weiszfeld import run_weiszfeld

    # Centered and scaled to 1, neither squares nor small steps are lost to rounding.
    mean = compute_weighted_mean(rows, fractions)
    points = np.subtract(rows.T, mean[:, None], order="C")
    points *= factors.reshape(-1, 1)
    scale = max(points.max(), -points.min()) or 1.0
    points /= scale
    center = np.zeros(len(mean))
    item_index = run_weiszfeld(points, fractions, False, center)
    if item_index >= 0:
        return np.array(rows[item_index])
    median: Vector = mean + scale * center / np.where(factors > 0, factors, 1)
    return median


def _find_spherical_median(degrees: Floats, fractions: Floats) -> Vector:
    from kmeans.kernels.weiszfeld import run_weiszfeld

    points = Haversine().encode(as_sequence(degrees))
    mean = compute_weighted_mean(points, fractions)
    center = np.array(Cosine().encode([mean])[0] if mean.any() else points[0])
    item_index = run_weiszfeld(np.ascontiguousarray(points.T), fractions, True, center)
    return to_coordinates(center) if item_index < 0 else degrees[item_index].copy()
