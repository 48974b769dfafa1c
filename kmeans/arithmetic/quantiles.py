"""Weighted quantiles."""

import numpy as np

from kmeans.kernels import TIE_TOLERANCE
from kmeans.protocols import Floats, Ints


def find_quantile_bounds(values: Floats, weights: Floats, fraction: float) -> tuple[Floats, Floats]:
    """The lower and upper weighted quantile along the last axis, for 0 < ``fraction`` < 1.

    They differ only where the cumulative weight equals ``fraction`` of the total between two
    values. Values must be finite or NaN. NaN is skipped, and is the result if there is no other.
    """
    is_missing = np.isnan(values)
    if is_missing.any():
        # Infinity sorts last too, and unlike NaN it keeps NumPy's sort vectorised.
        order = np.where(is_missing, np.inf, values).argsort(axis=-1)
        sorted_weights = np.take_along_axis(weights * ~is_missing, order, axis=-1)
    else:
        order = values.argsort(axis=-1)
        sorted_weights = weights.take(order)
    cumulative = sorted_weights.cumsum(axis=-1)
    target = fraction * cumulative[..., -1:]

    def take_ranks(ranks: Ints) -> Floats:
        indices = np.take_along_axis(order, ranks[..., None], axis=-1)
        return np.take_along_axis(values, indices, axis=-1)[..., 0]

    lower = take_ranks((cumulative >= target * (1 - TIE_TOLERANCE)).argmax(axis=-1))
    upper = take_ranks((cumulative > target * (1 + TIE_TOLERANCE)).argmax(axis=-1))
    return lower, upper


def compute_midpoint(lower: Floats, upper: Floats) -> Floats:
    """The median, from its two bounds. They are divided first, so that the sum cannot overflow."""
    return lower / 2 + upper / 2
