"""The quartiles of a column, and whether its variation is only rounding error."""

import math

import numpy as np

from kmeans.protocols import Floats

# The relative spread of sums of up to about 1,000 terms that are equal in exact arithmetic.
FLOAT32_TOLERANCE = 32 * 2.0**-23
_FLOAT64_TOLERANCE = 32 * 2.0**-52


def is_rounding_error(low: float, high: float, values: Floats) -> bool:
    """Whether ``low`` and ``high``, two quantiles of ``values``, differ only by rounding.

    The precision is inferred from the values near them, because a float32 column is widened when
    it is read with other columns. Multiples of 0.25, such as counts and timestamps, are exact.
    """
    magnitude = max(abs(low), abs(high))
    tolerance = FLOAT32_TOLERANCE * magnitude
    if not 0 < high - low <= tolerance:
        return low == high
    nearby = values[np.abs(values - low) <= tolerance]
    if magnitude < 2**53 and not (nearby % 0.25).any():
        return False
    with np.errstate(over="ignore"):
        is_float32 = bool((nearby.astype(np.float32) == nearby).all())
    return is_float32 or high - low <= _FLOAT64_TOLERANCE * magnitude


def compute_quartiles(values: Floats, weights: Floats | None = None) -> tuple[float, float]:
    """The first and third quartile of the finite values; NaN if there are none.

    Reorders ``values``. Interpolates as ``numpy.quantile`` does, which is several times slower.
    """
    is_finite = np.isfinite(values)
    if weights is not None:
        is_counted = is_finite & (weights > 0)
        return _compute_weighted_quartiles(values[is_counted], weights[is_counted])
    values = values if is_finite.all() else values[is_finite]
    if not len(values):
        return math.nan, math.nan
    quartiles = []
    for position in (0.75 * (len(values) - 1), 0.25 * (len(values) - 1)):
        index = math.ceil(position)
        values.partition(index)
        above = float(values[index])
        below = float(values[: max(index, 1)].max())
        quartiles.append(above - (index - position) * (above - below))
        values = values[: index + 1]
    return quartiles[1], quartiles[0]


def _compute_weighted_quartiles(values: Floats, weights: Floats) -> tuple[float, float]:
    """Quartiles with frequency weights. A minimum weight below 1 counts as one observation."""
    if not len(values):
        return math.nan, math.nan
    order = values.argsort()
    unit_weight = min(1, weights.min())
    cumulative = weights[order].cumsum()
    positions = np.array([0.25, 0.75]) * (cumulative[-1] - unit_weight)
    indices = cumulative.searchsorted(positions, "right")
    below, above = values[order.take([indices, indices + 1], mode="clip")].astype(np.float64)
    fractions = np.maximum(positions - cumulative[indices] + unit_weight, 0) / unit_weight
    low, high = below + fractions * (above - below)
    return float(low), float(high)
