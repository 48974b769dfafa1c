"""Weighted averages and type conversion for the centroids of vectors."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from kmeans.data.vectors import get_float_dtype, is_sparse
from kmeans.distances.norms import Point
from kmeans.protocols import Floats, Vector

# A column is shifted before it is summed if its magnitude exceeds its range by this ratio.
_MIN_SHIFT_RATIO = 1 << 20


def make_unit_weights(items: Sequence[object]) -> Floats:
    """A weight of 1 for each item. A sparse matrix has a shape, but no length."""
    return np.ones(items.shape[0] if hasattr(items, "shape") else len(items))


def compute_weighted_mean(rows: Floats, weights: Floats) -> Vector:
    """The weighted mean of the rows, summed in float64."""
    weights = np.asarray(weights, dtype=np.float64)
    if is_sparse(rows):
        return cast("Vector", weights @ rows / float(weights.sum()))
    # Shifted by the row of maximum weight, so that a large common offset loses no digits.
    origin: Vector = rows[weights.argmax()].astype(np.float64)
    origin *= np.abs(origin) > _MIN_SHIFT_RATIO * np.ptp(rows[:: 1 + len(rows) // 16], axis=0)
    # einsum, not BLAS, whose sums depend on its thread count.
    total: Vector = np.einsum("i,ij->j", weights, rows - origin if origin.any() else rows)
    return origin + total / float(weights.sum())


def average_non_missing(rows: Floats, weights: Floats) -> Vector:
    """The weighted mean of each column's values that are not NaN; NaN if there are none."""
    mean = compute_weighted_mean(rows, weights)
    for column in np.flatnonzero(np.isnan(mean)):
        present = ~np.isnan(rows[:, column])
        if present.any():
            mean[column] = compute_weighted_mean(
                rows[present, column, None], np.asarray(weights)[present]
            )[0]
    return mean


def cast_like_items(center: Vector, items: Sequence[Point]) -> Vector:
    """The center in the precision of the items, and as a number if they are numbers."""
    if not is_sparse(items) and np.ndim(items[0]) == 0:
        return cast("Vector", center[0])
    dtype = getattr(items if is_sparse(items) else items[0], "dtype", center.dtype)
    return center.astype(get_float_dtype(dtype), copy=False)
