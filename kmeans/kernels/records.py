"""Kernels for encoded records, which are matrices of fields × items."""

import numpy as np
from numpy.typing import NDArray

from kmeans.kernels import TIE_TOLERANCE
from kmeans.kernels.centroids import GOLDEN_RATIO, sum_weights_up_to
from kmeans.kernels.jit import helper, kernel, unsigned
from kmeans.protocols import Floats, Ints

Codes = NDArray[np.unsignedinteger]

_BLOCK_ITEMS = 256  # Items compared at a time: more fill the SIMD lanes, fewer stay in the cache.
_PIVOT_COUNT = 24  # Of these, about seven are between the bounds and are ranked.


@helper
def _select_median(values: Floats, weights: Floats, count: int, target: float) -> float:
    """The lowest value whose cumulative weight reaches ``target``. Overwrites both arrays.

    Ranking a pivot is a SIMD pass, so several narrow the bounds before the values are filtered.
    """
    lower = -np.inf
    upper = np.inf
    fraction = 0.5
    while count:
        lower_weight = 0.0
        for _ in range(_PIVOT_COUNT):
            fraction += GOLDEN_RATIO  # So that no order of the values is slow.
            fraction -= fraction >= 1
            pivot = values[int(fraction * count)]
            if lower < pivot < upper:
                weight = sum_weights_up_to(values[:count], weights, pivot)
                if weight >= target:
                    upper = pivot
                else:
                    lower = pivot
                    lower_weight = weight
        target -= lower_weight
        kept_count = 0
        for i in range(unsigned(count)):
            value = values[i]
            values[unsigned(kept_count)] = value
            weights[unsigned(kept_count)] = weights[i]
            kept_count += (lower < value) & (value < upper)
        count = kept_count
    return upper if upper < np.inf else lower


@kernel
def fill_median_rows(
    numbers: Floats, rows: Ints, weights: Floats, boundaries: Ints, jobs: Ints, out: Ints
) -> None:
    """For job ``group * field_count + field``, the first row with the lower weighted median.

    A group is a span of ``rows`` and ``weights``. NaN is skipped.
    """
    for index in range(len(jobs)):
        column = numbers[jobs[index] % len(numbers)]
        start = boundaries[jobs[index] // len(numbers)]
        stop = boundaries[jobs[index] // len(numbers) + 1]
        values = np.empty(stop - start)
        value_weights = np.empty(stop - start)
        count = 0
        total = 0.0
        for i in range(unsigned(start), unsigned(stop)):
            value = column[unsigned(rows[i])]
            values[unsigned(count)] = value
            value_weights[unsigned(count)] = weights[i]
            total += weights[i] * (value == value)
            count += value == value
        median = _select_median(values, value_weights, count, total / 2 * (1 - TIE_TOLERANCE))
        while count and column[rows[start]] != median:
            start += 1
        out[index] = rows[start]


@kernel
def fill_mode_rows(
    codes: Codes,
    code_count: int,
    skipped_code: int,
    rows: Ints,
    weights: Floats,
    boundaries: Ints,
    jobs: Ints,
    out: Ints,
) -> None:
    """As `fill_median_rows`, the first row with a code of maximum total weight."""
    histogram = np.empty(code_count)
    for index in range(len(jobs)):
        column = codes[jobs[index] % len(codes)]
        start = boundaries[jobs[index] // len(codes)]
        stop = boundaries[jobs[index] // len(codes) + 1]
        for code in range(code_count):
            histogram[code] = 0.0
        for i in range(unsigned(start), unsigned(stop)):
            histogram[column[unsigned(rows[i])]] += weights[i]
        if skipped_code >= 0:
            histogram[skipped_code] = 0.0
        maximum = 0.0
        for code in range(code_count):
            maximum = max(maximum, histogram[code])
        while histogram[column[rows[start]]] < maximum * (1 - TIE_TOLERANCE):
            start += 1
        out[index] = rows[start]


@kernel
def fill_nearest_by_mismatches(
    codes: Codes, center_codes: Codes, rows: Ints, labels: Ints, smallest: Floats, second: Floats
) -> None:
    """Write each row's nearest center and two smallest mismatch counts, for up to 255 fields."""
    block = np.empty((len(codes), _BLOCK_ITEMS), codes.dtype)
    counts = np.empty(_BLOCK_ITEMS, np.uint8)
    for start in range(0, len(rows), _BLOCK_ITEMS):
        offset = unsigned(start)
        item_count = unsigned(min(_BLOCK_ITEMS, len(rows) - start))
        for field in range(len(codes)):
            for i in range(item_count):
                block[field, i] = codes[field, unsigned(rows[offset + i])]
        for i in range(item_count):
            smallest[offset + i] = np.inf
            second[offset + i] = np.inf
            labels[offset + i] = 0
        for center in range(center_codes.shape[1]):
            for i in range(_BLOCK_ITEMS):
                counts[i] = 0
            for field in range(len(codes)):
                code = center_codes[field, center]
                for i in range(item_count):
                    counts[i] += block[field, i] != code
            for i in range(item_count):
                count = np.float64(counts[i])
                best = smallest[offset + i]
                label = labels[offset + i]
                larger = best if count < best else count
                runner_up = second[offset + i]
                labels[offset + i] = center if count < best else label
                smallest[offset + i] = count if count < best else best
                second[offset + i] = larger if larger < runner_up else runner_up
