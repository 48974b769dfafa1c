"""The update step for large inputs, where NumPy on threads would contend for the GIL."""

import math

import numpy as np

from kmeans.kernels import TIE_TOLERANCE
from kmeans.kernels.jit import inlined_reduction, job_kernel, kernel, unsigned
from kmeans.protocols import Floats, Ints

MEDIAN_COLUMNS = 16
"""The columns in a job of `fill_medians`: a cache line of each row."""
_TILE_ROWS = 128  # Their cache lines are kept from one column to the next.
GOLDEN_RATIO = 0.618034
_MIN_SQUARED_NORM = 1e-200  # The squares in a smaller sum may have underflowed.


@inlined_reduction
def _sum_squares(sums: Floats, cluster: int) -> float:
    total = 0.0
    for column in range(sums.shape[1] - 4):
        total += sums[cluster, unsigned(4 + column)] ** 2
    return total


@kernel
def fill_means(
    sums: Floats, centers: Floats, normalizes: int, limit: Floats, moved: Floats, updated: Floats
) -> None:
    """Copy ``centers`` to ``updated``, but write the mean of each cluster that ``moved`` marks.

    `kmeans.backends.sums` names the columns of ``sums``. If it ``normalizes``, each mean gets unit
    length. ``moved`` receives 1 if the center moved, and NaN if a value is not below ``limit[0]``.
    """
    for cluster in range(len(sums)):
        if not moved[cluster]:
            for column in range(centers.shape[1]):
                updated[cluster, column] = centers[cluster, column]
            continue
        divisor = sums[cluster, 0]
        if normalizes:
            squared_norm = _sum_squares(sums, cluster)
            divisor = np.sqrt(squared_norm) if _MIN_SQUARED_NORM < squared_norm < np.inf else np.nan
        changed_count = 0
        invalid_count = 0
        for column in range(centers.shape[1]):
            value = centers.dtype.type(sums[cluster, unsigned(4 + column)] / divisor)
            changed_count += value != centers[cluster, column]
            invalid_count += not abs(value) < limit[0]
            updated[cluster, column] = value
        moved[cluster] = np.nan if invalid_count else changed_count > 0


@inlined_reduction
def sum_weights_up_to(values: Floats, weights: Floats | None, limit: float | np.floating) -> float:
    """The total weight of the values that are at most ``limit``."""
    if weights is None:
        count = np.int32(0)
        for index in range(len(values)):
            count = np.int32(count + (values[index] <= limit))
        return float(count)
    total = 0.0
    for index in range(len(values)):
        total += weights[index] * (values[index] <= limit)
    return total


@job_kernel
def fill_medians(
    job: int, matrix: Floats, rows: Ints, starts: Ints, weights: Floats | None, out: Floats
) -> None:
    """Write the lower and upper medians of some columns of one cluster to ``out[:, cluster]``.

    Cluster j has the ``rows`` and ``weights`` from ``starts[j]``. NaN is skipped.

    This is quickselect without partitions: each value between the current bounds is ranked by a
    SIMD pass over the column, and becomes a bound. About 2 ln(n) of n values are.
    """
    infinity = matrix.dtype.type(np.inf)
    block_count = (matrix.shape[1] + MEDIAN_COLUMNS - 1) // MEDIAN_COLUMNS
    cluster = job // block_count
    first = job % block_count * MEDIAN_COLUMNS
    start = starts[cluster]
    size = starts[cluster + 1] - start
    own_rows = np.empty(size, np.uint64)
    own_weights = None if weights is None else np.empty(size)
    # The rows are shuffled, as a sorted column would take quadratic time.
    stride = int(size * GOLDEN_RATIO)
    while math.gcd(stride, size) > 1:
        stride += 1
    position = 0
    for index in range(size):
        position += stride
        position -= size if position >= size else 0
        own_rows[index] = rows[start + position]
        if weights is not None and own_weights is not None:
            own_weights[index] = weights[start + position]
    columns = np.empty((min(MEDIAN_COLUMNS, matrix.shape[1] - first), size), matrix.dtype)
    for tile in range(0, size, _TILE_ROWS):
        for column in range(len(columns)):
            for index in range(unsigned(tile), unsigned(min(tile + _TILE_ROWS, size))):
                columns[column, index] = matrix[own_rows[index], unsigned(first + column)]
    for column in range(len(columns)):
        values = columns[column]
        half = sum_weights_up_to(values, own_weights, infinity) / 2
        lower = -infinity
        upper = infinity
        lower_weight = 0.0
        for value in values:
            if min(value - lower, upper - value) > 0:  # One branch, which is rarely taken.
                weight = sum_weights_up_to(values, own_weights, value)
                if weight > half * (1 + TIE_TOLERANCE):
                    upper = value
                else:
                    lower = value
                    lower_weight = weight
        out[0, cluster, first + column] = (
            lower if lower_weight >= half * (1 - TIE_TOLERANCE) else upper
        )
        out[1, cluster, first + column] = upper if half else np.nan
