"""The distance between points on Earth."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from kmeans.data.coordinates import SwappedColumns, to_coordinate_pairs
from kmeans.data.vectors import check_finite
from kmeans.distances.norms import Euclidean, as_float64_matrix
from kmeans.errors import BadItemError, format_value
from kmeans.protocols import Floats, Fold, Vector

Coordinates: TypeAlias = Vector | Sequence[float]
"""Latitude and longitude, in degrees."""

_MEAN_RADIUS_KM = 6371.0088


def _chord_to_arc(chord: Floats) -> Floats:
    # Rounding can put the chord between antipodes just above the diameter.
    return 2 * _MEAN_RADIUS_KM * np.arcsin(np.minimum(chord / 2, 1.0))


@dataclass(frozen=True)
class Haversine:
    """Kilometres along a great circle between two (latitude, longitude) pairs in degrees.

    The Earth is taken as a sphere of radius 6371.0088 km. Longitudes wrap, so 190 is −170.
    The two columns of a table, or fields of a key, may be in either order if their names identify
    them. After a fit on a table with longitude first, rows without names are ambiguous, and raise.
    Its centroids are `GeographicMean` and `GeometricMedian`.
    """

    _requires_names: bool = field(default=False, kw_only=True, repr=False, compare=False)

    kind: ClassVar[str] = "places"
    names_columns: ClassVar[bool] = True
    is_metric: ClassVar[bool] = True
    fold: ClassVar[Fold] = Fold(
        Euclidean.fold.term, root=2, finish=_chord_to_arc, root_is_metric=True
    )

    def __call__(self, item: Coordinates, center: Coordinates, /) -> float:
        return float(self.fold.between(*self.encode([item, center])))

    def prepare(self, items: Sequence[Any], /) -> Self:
        """A copy that requires named coordinates, if the items are a table with longitude first."""
        is_swapped = isinstance(getattr(items, "names", None), SwappedColumns)
        if is_swapped == self._requires_names:
            return self
        return replace(self, _requires_names=is_swapped)

    def encode(self, items: Sequence[Coordinates], /) -> Floats:
        """The points as float64 unit vectors from the center of the Earth."""
        degrees = as_float64_matrix(to_coordinate_pairs(items))
        _check_coordinates(degrees)
        latitude, longitude = np.radians(degrees).T
        units = np.empty((len(degrees), 3))
        axis_distance = np.cos(latitude)
        units[:, 0] = axis_distance * np.cos(longitude)
        units[:, 1] = axis_distance * np.sin(longitude)
        units[:, 2] = np.sin(latitude)
        return units


def to_coordinates(vectors: Floats) -> Floats:
    """The coordinates of 3-D vectors of any length: the inverse of `Haversine.encode`."""
    x, y, z = vectors.T
    radians: Floats = np.stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)], axis=-1)
    return np.degrees(radians)


def _check_coordinates(degrees: Floats) -> None:
    if degrees.shape[1] != 2:
        raise BadItemError(
            0, f"is {format_value(degrees[0].tolist())}. Give a point as (latitude, longitude)."
        )
    check_finite(degrees, ("latitude", "longitude"))
    is_out_of_range = np.abs(degrees[:, 0]) > 90
    if is_out_of_range.any():
        row = int(is_out_of_range.argmax())
        raise BadItemError(
            row,
            f"has latitude {degrees[row, 0]:g}, which is outside -90 to 90. "
            "Points are (latitude, longitude): if yours are the other way round, swap the columns.",
        )
