"""Dynamic programming over the boundaries of clusters of sorted numbers.

The cost of a range of sorted values is a Monge array (Grønlund et al. 2017), so the best start of a
cluster never decreases with its end. A boundary is the index of a cluster's first value.
"""

import numpy as np

from kmeans.kernels.jit import helper, kernel, unsigned
from kmeans.protocols import Floats, Ints


@kernel
def optimize_boundaries(
    values: Floats,
    weights: Floats,
    is_squared: bool,
    lower: Ints,
    upper: Ints,
    sums: Floats,
    costs: Floats,
    starts: Ints,
    boundaries: Ints,
) -> float:
    """Fill the k + 1 ``boundaries`` of minimum cost from ``lower`` to ``upper``; return the cost.

    No ``upper[j]`` may exceed ``lower[j + 1]``. The workspaces are ``sums``, 3 × (n + 1), and
    ``costs`` and ``starts``, in which boundary j at index i has entry i + j.
    """
    k = len(boundaries) - 1
    costs[0] = 0
    for cluster in range(k):
        min_start = lower[cluster]
        min_end = lower[cluster + 1]
        # The ranges of two boundaries may share an index. It is handled alone, as a cluster that
        # ends there must start earlier.
        while min_end <= upper[cluster + 1]:
            max_start = min(upper[cluster], min_end - 1)
            max_end = upper[cluster + 1] if max_start == upper[cluster] else min_end
            if max_start < min_start:
                costs[min_end + cluster + 1] = np.inf
            else:
                limits = min_start, max_start, min_end, max_end
                _fill_sums(values, weights, limits, sums)
                _find_best_starts(values, sums, is_squared, limits, cluster, costs, starts)
            min_end = max_end + 1
    boundaries[k] = len(values)
    for cluster in range(k, 0, -1):
        boundaries[cluster - 1] = starts[boundaries[cluster] + cluster]
    return float(costs[len(values) + k])


@helper
def _fill_sums(
    values: Floats, weights: Floats, limits: tuple[int, int, int, int], sums: Floats
) -> None:
    """Prefix sums of weight × offset ** (0, 1, 2), accumulated outward from ``max_start``.

    That value is in every cluster within the limits, and is the origin of the offsets. A cluster's
    sums thus include no value outside it, whose magnitude could cancel their digits.
    """
    min_start, max_start, _, max_end = limits
    origin = values[max_start]
    for step, stop in (-1, min_start), (1, max_end):
        weight_sum = 0.0
        offset_sum = 0.0
        square_sum = 0.0
        for index in range(max_start, stop + step, step):
            sums[0, unsigned(index)] = weight_sum
            sums[1, unsigned(index)] = offset_sum
            sums[2, unsigned(index)] = square_sum
            if index != stop:
                row = unsigned(min(index, index + step))
                offset = values[row] - origin
                weight = step * weights[row]
                weight_sum += weight
                offset_sum += weight * offset
                square_sum += weight * offset * offset


@helper
def _find_best_starts(
    values: Floats,
    sums: Floats,
    is_squared: bool,
    limits: tuple[int, int, int, int],
    cluster: int,
    costs: Floats,
    starts: Ints,
) -> None:
    """For each end of ``cluster``, its best start and the cost of all values before that end.

    Each round halves the stride, and searches only between the starts of the neighboring ends.
    """
    min_start, max_start, min_end, max_end = limits
    origin = values[max_start]
    stride = 1
    while 2 * stride <= max_end - min_end + 1:
        stride *= 2
    while stride:
        median = min_start
        for end in range(min_end + stride - 1, max_end + 1, 2 * stride):
            entry = end + cluster + 1
            first = starts[unsigned(entry - stride)] if end - stride >= min_end else min_start
            last = starts[unsigned(entry + stride)] if end + stride <= max_end else max_start
            end_weight = sums[0, unsigned(end)]
            end_offset = sums[1, unsigned(end)]
            end_square = sums[2, unsigned(end)]
            best_cost = np.inf
            best_start = last
            for start in range(first, last + 1):
                start_weight = sums[0, unsigned(start)]
                start_offset = sums[1, unsigned(start)]
                if is_squared:
                    offset = end_offset - start_offset
                    cost = end_square - sums[2, unsigned(start)]
                    cost -= offset * (offset / (end_weight - start_weight))
                else:
                    middle = start_weight + end_weight
                    while 2 * sums[0, unsigned(median + 1)] < middle:
                        median += 1
                    imbalance = middle - 2 * sums[0, unsigned(median)]
                    cost = start_offset + end_offset - 2 * sums[1, unsigned(median)]
                    cost -= imbalance * (values[unsigned(median)] - origin)
                cost += costs[unsigned(start + cluster)]
                best_start = start if cost < best_cost else best_start
                best_cost = cost if cost < best_cost else best_cost
            costs[unsigned(entry)] = best_cost
            starts[unsigned(entry)] = best_start
        stride //= 2
