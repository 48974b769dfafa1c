"""The mean of points on Earth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from kmeans.capabilities.traits import DistanceTraits
from kmeans.centroids.averaging import compute_weighted_mean, make_unit_weights
from kmeans.centroids.compatibility import check_distance_kind
from kmeans.distances.haversine import Coordinates, Haversine, to_coordinates
from kmeans.protocols import Distance, Floats, Vector


@dataclass(frozen=True)
class GeographicMean:
    """The (latitude, longitude) above the center of mass of points, with longitude in ±180.

    It is correct at the poles and across the antimeridian. It has the minimum sum of squared
    chords, which within a region approximates the minimum sum of squared `Haversine` distances.
    """

    takes_arrays: ClassVar[bool] = True

    def __call__(self, items: Sequence[Coordinates], /) -> Vector:
        return self.weighted(items, make_unit_weights(items))

    def weighted(self, items: Sequence[Coordinates], weights: Floats, /) -> Vector:
        """The center, with frequency weights."""
        return self.finish(compute_weighted_mean(self.terms(items), weights))

    def terms(self, items: Sequence[Coordinates], /) -> Floats:
        """The points as unit vectors from the center of the Earth."""
        return Haversine().encode(items)

    def finish(self, means: Floats, /) -> Floats:
        """The coordinates of the mean vectors."""
        return to_coordinates(means)

    def bind(self, distance: Distance[Any], power: float, /) -> Self:
        """Reject a distance that is not geographic."""
        check_distance_kind(self, distance, ("places",))
        return self

    def power_for(self, distance: Distance[Any], /) -> float | None:
        """2 for a geographic distance."""
        return 2.0 if DistanceTraits(distance).kind == "places" else None
