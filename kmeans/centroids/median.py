"""The median of each coordinate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from kmeans.arithmetic.quantiles import compute_midpoint, find_quantile_bounds
from kmeans.centroids.averaging import cast_like_items
from kmeans.centroids.compatibility import check_distance_kind, is_power_sum
from kmeans.data.vectors import as_matrix
from kmeans.distances.norms import Point
from kmeans.protocols import Distance, Floats, Vector


@dataclass(frozen=True)
class Median:
    """The median of each coordinate, or of plain numbers: the minimum sum of `Manhattan` distances.

    If there are two middle values, it is their midpoint. NaN is skipped; a coordinate
    that no item has is NaN.
    """

    takes_arrays: ClassVar[bool] = True
    releases_gil: ClassVar[bool] = True
    _is_separable: ClassVar[bool] = True

    def __call__(self, items: Sequence[Point], /) -> Vector:
        columns = as_matrix(items).T.copy()
        row_count = columns.shape[1]
        if np.isnan(columns.max()):
            columns.sort(axis=1)  # NaN goes last.
            value_counts = row_count - np.isnan(columns).sum(axis=1)
            indices = np.arange(len(columns))
            lower = columns[indices, (value_counts - 1) // 2]
            upper = columns[indices, value_counts // 2]
            return cast_like_items(compute_midpoint(lower, upper), items)
        # One pivot and a maximum: NumPy vectorises a partition only if it has a single pivot.
        columns.partition(row_count // 2, axis=1)
        upper = columns[:, row_count // 2]
        lower = upper if row_count % 2 else columns[:, : row_count // 2].max(axis=1)
        return cast_like_items(compute_midpoint(lower, upper), items)

    def weighted(self, items: Sequence[Point], weights: Floats, /) -> Vector:
        """The center, where a weight counts as that many repeats."""
        weights = np.asarray(weights, dtype=np.float64)
        if weights.min() == weights.max():
            return self(items)
        columns = np.ascontiguousarray(as_matrix(items).T)
        lower, upper = find_quantile_bounds(columns, weights, 0.5)
        return cast_like_items(compute_midpoint(lower, upper), items)

    def bind(self, distance: Distance[Any], power: float, /) -> Self:
        """Reject a distance that is not between vectors."""
        check_distance_kind(self, distance, ("vectors",))
        return self

    def power_for(self, distance: Distance[Any], /) -> float | None:
        """1 for a sum of absolute differences."""
        return 1.0 if is_power_sum(distance, 1) else None
