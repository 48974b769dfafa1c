"""Counts, sums and scales of a matrix in which NaN marks a missing value."""

import numpy as np

from kmeans.kernels.jit import kernel
from kmeans.protocols import Floats, Ints


@kernel
def count_non_missing(matrix: Floats) -> Ints:
    """How many values of each row are not NaN."""
    counts = np.empty(len(matrix), np.int32)
    for row in range(len(matrix)):
        count = 0
        for column in range(matrix.shape[1]):
            count += not np.isnan(matrix[row, column])
        counts[row] = count
    return counts


@kernel
def add_moments(matrix: Floats, weights: Floats | None, origins: Floats, moments: Floats) -> None:
    """Add each column's weight, sum and sum of squares to the rows of ``moments``.

    Only finite values count, and each is shifted by its column's origin, so that no digits cancel.
    An origin that is still NaN becomes the column's first finite value.
    """
    counts = moments[0]
    sums = moments[1]
    squares = moments[2]
    for column in range(matrix.shape[1]):
        for row in range(len(matrix)):
            if np.isfinite(origins[column]):
                break
            origins[column] = matrix[row, column]
    for row in range(len(matrix)):
        weight = 1.0 if weights is None else weights[row]
        for column in range(matrix.shape[1]):
            offset = matrix[row, column] - origins[column]
            is_finite = abs(offset) < np.inf
            offset = offset if is_finite else 0.0
            counts[column] += weight if is_finite else 0.0
            sums[column] += weight * offset
            squares[column] += weight * offset * offset


@kernel
def scale_columns(matrix: Floats, factors: Floats, out: Floats) -> None:
    """Multiply each column by its factor. NumPy is slow at that for narrow or small matrices."""
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            out[row, column] = matrix[row, column] * factors[column]


@kernel
def split_missing(matrix: Floats) -> Floats:
    """Each row with 0 for NaN, followed by indicators: 1 for a value, and 0 for NaN."""
    row_count, feature_count = matrix.shape
    out = np.empty((row_count, 2 * feature_count), matrix.dtype)
    for row in range(row_count):
        values = out[row, :feature_count]
        indicators = out[row, feature_count:]
        for column in range(feature_count):
            is_missing = np.isnan(matrix[row, column])
            values[column] = 0.0 if is_missing else matrix[row, column]
            indicators[column] = not is_missing
    return out
