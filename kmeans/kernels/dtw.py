"""Dynamic time warping. A series is a channels × steps array, and costs are summed squares.

Entry (i, j) of the cost matrix is the minimum cost of aligning the item up to step i with the
center up to step j. The matrix is filled by anti-diagonals, ``d = i + j``: their entries do not
depend on each other, so the loop over one compiles to vector instructions.
"""

import numpy as np

from kmeans.kernels.jit import inlined, kernel, signed
from kmeans.protocols import Floats, Ints

_LIMIT_CHECK_INTERVAL = 16  # Anti-diagonals between two tests against the limit.
# Masks on a row index: a ring buffer of four rows, or the whole matrix.
_FOUR_ROWS_MASK = 3
_ALL_ROWS_MASK = -1
# A bound adds its terms in another order than the matrix does, so it can round higher.
_BOUND_MARGIN = 1 - 1e-9
_MAX_STORED_ENTRIES = 1 << 20  # For backtracking. A larger matrix is filled a block at a time.
_SEGMENT_COUNT = 16  # Per level of checkpoints. More take more memory, and fewer more time.


@inlined
def _get_band(n: int, m: int, radius: int) -> tuple[int, int]:
    """How far j may be behind and ahead of i: the radius, widened to reach the last entry."""
    return min(radius + max(n - m, 0), n), min(radius + max(m - n, 0), m)


@inlined
def _get_diagonal(d: int, n: int, m: int, max_lag: int, max_lead: int) -> tuple[int, int]:
    """The first i on an anti-diagonal, and the number of its entries."""
    first = max(0, d - m + 1, (d - max_lead + 1) >> 1)
    return first, min(n - 1, d, (d + max_lag) >> 1) - first + 1


@inlined
def _get_row_width(n: int, m: int, radius: int) -> int:
    """The length of the longest anti-diagonal, plus an infinite entry at either end."""
    max_lag, max_lead = _get_band(n, m, radius)
    return min(n, m, (max_lag + max_lead) // 2 + 1) + 2


@kernel
def _fill_diagonals(
    values: Floats,
    start: int,
    n: int,
    reversed_center: Floats,
    radius: int,
    begin: int,
    end: int,
    matrix: Floats,
    row_mask: int,
    suffix_bounds: Floats,
    limit: float,
) -> float:
    """The cost of aligning ``values[:, start : start + n]`` with a center given last step first.

    That is, if ``end`` is ``n + m - 1``: only anti-diagonals ``begin`` to ``end - 1`` are filled.
    Each is stored in row ``(d - begin + 2) & row_mask`` of the flat ``matrix``, whose first two
    rows must hold those before ``begin``, if there are any. ``suffix_bounds[i]`` bounds the cost of
    the item's steps from i on. Once the cost must exceed ``limit``, a lower bound that is above
    the limit is returned.
    """
    channels, m = reversed_center.shape
    max_lag, max_lead = _get_band(n, m, radius)
    width = _get_row_width(n, m, radius)
    if begin == 0:
        matrix[0] = 0.0
        matrix[width] = np.inf
        matrix[width + 1] = np.inf
    one = np.uint64(1)  # Unsigned indices need no wraparound test, which would stop vectorization.
    # A suffix counts anti-diagonals back from this one.
    first_1, count_1 = _get_diagonal(begin - 1, n, m, max_lag, max_lead)
    first_2 = _get_diagonal(begin - 2, n, m, max_lag, max_lead)[0]
    for d in range(begin, end):
        first, count = _get_diagonal(d, n, m, max_lag, max_lead)
        row = ((d - begin + 2) & row_mask) * width
        row_1 = ((d - begin + 1) & row_mask) * width
        # For an entry (i, j), side is (i - 1, j), then (i, j - 1); corner is (i - 1, j - 1).
        current = np.uint64(row + 1)
        side = np.uint64(row_1 + first - first_1)
        corner = np.uint64(((d - begin) & row_mask) * width + first - first_2)
        x = np.uint64(start + first)
        y = np.uint64(m - 1 - d + first)
        for step in range(count):
            offset = np.uint64(step)
            difference = values[0, x + offset] - reversed_center[0, y + offset]
            best = min(matrix[corner + offset], matrix[side + offset], matrix[side + offset + one])
            matrix[current + offset] = best + difference * difference
        for channel in range(1, channels):
            for step in range(count):
                offset = np.uint64(step)
                difference = values[channel, x + offset] - reversed_center[channel, y + offset]
                matrix[current + offset] += difference * difference
        matrix[row] = np.inf
        matrix[row + count + 1] = np.inf
        if d % _LIMIT_CHECK_INTERVAL == _LIMIT_CHECK_INTERVAL - 1 and limit < np.inf:
            # Every path has an entry on one of two neighboring anti-diagonals.
            bound = np.inf
            for step in range(count):
                bound = min(bound, matrix[row + 1 + step] + suffix_bounds[first + step + 1])
            for step in range(count_1):
                bound = min(bound, matrix[row_1 + 1 + step] + suffix_bounds[first_1 + step + 1])
            if bound * _BOUND_MARGIN > limit:
                return bound * _BOUND_MARGIN
        first_2 = first_1
        first_1 = first
        count_1 = count
    return float(matrix[((end - begin + 1) & row_mask) * width + 1])


@inlined
def _reverse_steps(values: Floats, start: int, stop: int) -> Floats:
    reversed_center = np.empty((len(values), stop - start))
    for channel in range(len(values)):
        for step in range(stop - start):
            reversed_center[channel, step] = values[channel, stop - 1 - step]
    return reversed_center


@inlined
def _compute_envelope(
    reversed_center: Floats, n: int, radius: int, sign: float, out: Floats
) -> None:
    """For each of n item steps, the largest ``sign * value`` of the center within its band."""
    channels, m = reversed_center.shape
    max_lag, max_lead = _get_band(n, m, radius)
    # Steps in the band, by decreasing value.
    queue = np.empty(m, np.intp)
    maxima = np.empty(m)
    for channel in range(channels):
        head = end = j = 0
        for i in range(n):
            while j < m and j <= i + max_lead:
                value = sign * reversed_center[channel, m - 1 - j]
                while end > head and maxima[end - 1] <= value:
                    end -= 1
                queue[end] = j
                maxima[end] = value
                end = end + 1
                j = j + 1
            while queue[head] < i - max_lag:
                head += 1
            out[channel, i] = maxima[head]


@kernel
def compute_pair_costs(
    values: Floats,
    starts: Ints,
    centers: Floats,
    center_starts: Ints,
    rows: Ints,
    columns: Ints,
    limits: Floats,
    radius: int,
    max_length: int,
) -> Floats:
    """The cost of each (row, column) pair, or a lower bound of it that is above its limit.

    The bound is the item's distance from the center's envelope (Keogh and Ratanamahatana 2005).
    Neighboring pairs with one center and one item length share that envelope. No item has more
    than ``max_length`` steps.
    """
    costs = np.empty(len(rows))
    matrix = np.empty(4 * (max_length + 2))
    suffix_bounds = np.zeros(max_length + 1)
    upper = np.empty((len(values), max_length))
    negated_lower = np.empty((len(values), max_length))
    reversed_center = _reverse_steps(centers, 0, 0)
    column = -1
    envelope_length = -1
    for pair in range(len(rows)):
        start = starts[rows[pair]]
        n = starts[rows[pair] + 1] - start
        if columns[pair] != column:
            column = columns[pair]
            envelope_length = -1
            reversed_center = _reverse_steps(
                centers, center_starts[column], center_starts[column + 1]
            )
        if limits[pair] < np.inf:
            if envelope_length != n:
                _compute_envelope(reversed_center, n, radius, 1.0, upper)
                _compute_envelope(reversed_center, n, radius, -1.0, negated_lower)
                envelope_length = n
            bound = 0.0
            suffix_bounds[n] = bound
            for i in range(n - 1, -1, -1):
                for channel in range(len(values)):
                    value = values[channel, start + i]
                    difference = max(
                        value - upper[channel, i], -value - negated_lower[channel, i], 0.0
                    )
                    bound += difference * difference
                suffix_bounds[i] = bound
            if bound * _BOUND_MARGIN > limits[pair]:
                costs[pair] = bound * _BOUND_MARGIN
                continue
        begin = signed(0)
        end = n + reversed_center.shape[1] - 1
        row_mask = signed(_FOUR_ROWS_MASK)
        costs[pair] = _fill_diagonals(
            values,
            start,
            n,
            reversed_center,
            radius,
            begin,
            end,
            matrix,
            row_mask,
            suffix_bounds,
            limits[pair],
        )
    return costs


@inlined
def _copy_row(source: Floats, row: int, target: Floats, target_row: int, width: int) -> None:
    for offset in range(width):
        target[target_row * width + offset] = source[row * width + offset]


@inlined
def _count_checkpoints(diagonals: int, block: int) -> int:
    """How many `align_to_center` holds at once: one split at each depth, and the initial one."""
    count = 1
    while diagonals > block:
        count = count + _SEGMENT_COUNT
        diagonals = -(-diagonals // _SEGMENT_COUNT)
    return count


@kernel
def align_to_center(
    values: Floats, starts: Ints, weights: Floats, center: Floats, radius: int
) -> tuple[float, Floats, Floats]:
    """Align all items with a center.

    Returns their weighted cost, and for each step of the center the weighted sum and the total
    weight of the item steps that are aligned with it.

    Backtracking processes one block of anti-diagonals at a time. The block is filled from a
    *checkpoint*, the two anti-diagonals before it. Checkpoints split the matrix into segments, and
    the last segment again, until that is one block. So memory is not quadratic in the length.
    """
    channels, m = center.shape
    reversed_center = _reverse_steps(center, 0, m)
    sums = np.zeros((channels, m))
    total_weights = np.zeros(m)
    matrix = np.empty(0)
    cost = 0.0
    no_bounds = np.empty(0)
    checkpoints = np.empty(0)
    begins = np.empty(0, np.intp)
    for item in range(len(weights)):
        start = starts[item]
        n = starts[item + 1] - starts[item]
        weight = weights[item]
        pair = values, start, n, reversed_center, radius
        max_lag, max_lead = _get_band(n, m, radius)
        width = _get_row_width(n, m, radius)
        block = min(n + m - 1, max(_MAX_STORED_ENTRIES // width, _SEGMENT_COUNT))
        capacity = _count_checkpoints(n + m - 1, block)
        if (
            len(matrix) < (block + 2) * width
            or len(checkpoints) < 2 * capacity * width
            or len(begins) < capacity
        ):
            matrix = np.empty((block + 2) * width)
            checkpoints = np.empty(2 * capacity * width)
            begins = np.empty(capacity, np.intp)
        i = n - 1
        j = m - 1
        top = signed(0)
        stride = signed(0)
        begins[top] = 0
        while i >= 0:
            while begins[top] > i + j:
                top = top - 1
                stride = 0
            begin = begins[top]
            end = i + j + 1
            for row in range(2 if begin else 0):
                _copy_row(checkpoints, 2 * top + row, matrix, row, width)
            if end - begin > block:
                if not 0 < stride < end - begin:
                    stride = max(block, -((begin - end) // _SEGMENT_COUNT))
                _fill_diagonals(
                    *pair, begin, begin + stride, matrix, signed(_FOUR_ROWS_MASK), no_bounds, np.inf
                )
                top += 1
                begins[top] = begin + stride
                for row in range(2):
                    _copy_row(
                        matrix, (stride + row) & _FOUR_ROWS_MASK, checkpoints, 2 * top + row, width
                    )
                continue
            last = _fill_diagonals(
                *pair, begin, end, matrix, signed(_ALL_ROWS_MASK), no_bounds, np.inf
            )
            if end == n + m - 1:
                cost += weight * last
            while i + j >= begin:
                total_weights[j] += weight
                for channel in range(channels):
                    sums[channel, j] += weight * values[channel, start + i]
                i, j = _step_back(matrix, begin, width, i, j, n, m, max_lag, max_lead)
    return cost, sums, total_weights


@inlined
def _step_back(
    matrix: Floats,
    begin: int,
    width: int,
    i: int,
    j: int,
    n: int,
    m: int,
    max_lag: int,
    max_lead: int,
) -> tuple[int, int]:
    """The entry before (i, j) on the cheapest path; before the first entry, (-1, 0)."""
    if i == 0 or j == 0:
        return (i, j - 1) if j else (i - 1, j)
    d = i + j
    side = (d - begin + 1) * width + i - _get_diagonal(d - 1, n, m, max_lag, max_lead)[0]
    corner = matrix[(d - begin) * width + i - _get_diagonal(d - 2, n, m, max_lag, max_lead)[0]]
    if corner <= min(matrix[side], matrix[side + 1]):
        return i - 1, j - 1
    return (i - 1, j) if matrix[side] <= matrix[side + 1] else (i, j - 1)
