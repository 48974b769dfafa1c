"""The arithmetic mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from kmeans.arithmetic.means import keep_means
from kmeans.capabilities.traits import DistanceTraits
from kmeans.centroids.averaging import average_non_missing, cast_like_items, make_unit_weights
from kmeans.centroids.compatibility import check_distance_kind, is_power_sum, skips_missing
from kmeans.data.vectors import as_matrix
from kmeans.distances.norms import Point
from kmeans.protocols import Distance, Floats, Vector

# Sums are updated incrementally, so this fraction of a cluster's weight may be rounding error.
_MIN_WEIGHT_FRACTION = 1e-10


@dataclass(frozen=True)
class Mean:
    """The average of vectors or of plain numbers: the minimum sum of squared `Euclidean` distances.

    It is summed in float64, whatever the type of the items. Under a distance with
    ``missing="skip"``, each coordinate is the average of the values that are not NaN, if any are.
    """

    takes_arrays: ClassVar[bool] = True
    _is_immutable: ClassVar[bool] = True
    _is_separable: ClassVar[bool] = True
    # A plain function must get centers shaped like its items, but sums cannot tell numbers from
    # vectors of one coordinate. For such a distance, a last column of the terms says which.
    _has_scalar_indicator: bool = field(default=False, kw_only=True, repr=False)
    # With missing values, the terms' second half holds indicators, whose sums count the values.
    _skips_missing: bool = field(default=False, kw_only=True, repr=False)

    def __call__(self, items: Sequence[Point], /) -> Vector:
        return self.weighted(items, make_unit_weights(items))

    def weighted(self, items: Sequence[Point], weights: Floats, /) -> Vector:
        """The center, where a weight counts as that many repeats."""
        return cast_like_items(average_non_missing(as_matrix(items), weights), items)

    def terms(self, items: Sequence[Point], /) -> Floats:
        """The items as a matrix, which is not copied if they are one."""
        matrix = as_matrix(items)
        if self._skips_missing:
            from kmeans.kernels.columns import split_missing

            return split_missing(matrix)
        if self._has_scalar_indicator:
            return np.column_stack([matrix, np.full(len(matrix), np.ndim(items[0]) == 0)])
        return matrix

    @property
    def finish(self) -> Callable[[Floats], Floats]:
        """Converts the means of the terms to centers. Back ends recognize `keep_means`."""
        if self._skips_missing:
            return _divide_by_fractions
        return _remove_scalar_indicator if self._has_scalar_indicator else keep_means

    def bind(self, distance: Distance[Any], power: float, /) -> Self:
        """Reject a distance that is not between vectors."""
        check_distance_kind(self, distance, ("vectors", "directions"))
        is_plain = DistanceTraits(distance).fold is None
        return replace(self, _has_scalar_indicator=is_plain, _skips_missing=skips_missing(distance))

    def power_for(self, distance: Distance[Any], /) -> float | None:
        """2 for the root of a sum of squares."""
        return 2.0 if is_power_sum(distance, 2) else None


def _divide_by_fractions(means: Floats, /) -> Floats:
    feature_count = means.shape[1] // 2
    sums = means[:, :feature_count]
    fractions = means[:, feature_count:]
    return sums / np.where(fractions > _MIN_WEIGHT_FRACTION, fractions, np.nan)


def _remove_scalar_indicator(means: Floats, /) -> Floats:
    return means[:, 0] if means[:, -1].any() else means[:, :-1]
