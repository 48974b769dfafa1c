"""Squared Euclidean distances from CSR rows, in time proportional to the number of nonzeros.

Each is ``|x|² + |c|² - 2 x·c`` in float64, summed in column order, so every kernel here gives the
same bits for a pair. On cancellation, the squared differences are summed instead.
Indices in the inner loops are unsigned, which avoids numba's negative-index check.
"""

from typing import NamedTuple

import numpy as np

from kmeans.kernels.jit import inlined, job_kernel, kernel
from kmeans.protocols import Floats, Ints

# A reduced distance below this fraction of |x|² + |c|² has lost too many digits.
_CANCELLATION_THRESHOLD = 1e-4


class Csr(NamedTuple):
    """A CSR matrix in canonical format: sorted column indices, without duplicates."""

    starts: Ints
    columns: Ints
    values: Floats


@inlined
def _add_compensated(high: float, low: float, term: float) -> tuple[float, float]:
    """Add ``term`` to the compensated sum ``high + low`` (Knuth's two-sum)."""
    rounded = high + term
    part = rounded - high
    return rounded, low + ((high - (rounded - part)) + (term - part))


@inlined
def _compute_squared_norm(x: Csr, row: int) -> float:
    """Return the squared norm of a row."""
    squared_norm = 0.0
    for index in range(x.starts[row], x.starts[row + 1]):
        squared_norm += np.float64(x.values[index]) ** 2
    return squared_norm


@kernel
def fill_squared_norms(centers: Floats, highs: Floats, lows: Floats) -> None:
    """Write each center's squared norm to ``highs``, and the rounding error of that to ``lows``."""
    for center in range(len(centers)):
        high = low = 0.0
        for column in range(centers.shape[1]):
            high, low = _add_compensated(high, low, np.float64(centers[center, column]) ** 2)
        highs[center] = high
        lows[center] = low


@kernel
def transpose_centers(centers: Floats, start: int, panel: Floats) -> None:
    """Fill ``panel`` with the transposed centers, from coordinate ``start``.

    Each nonzero is then multiplied with one contiguous row of ``panel``.
    """
    for first in range(0, len(panel), 64):
        for center in range(len(centers)):
            for column in range(first, min(first + 64, len(panel))):
                panel[np.uint64(column), center] = centers[center, np.uint64(start + column)]


@kernel
def _sum_squared_differences(x: Csr, row: int, center: Floats, high: float, low: float) -> float:
    """Sum the squared differences at the row's nonzeros, plus the center's other squares."""
    reduced = shared_high = shared_low = 0.0
    for index in range(x.starts[row], x.starts[row + 1]):
        value = np.float64(center[x.columns[index]])
        reduced += (x.values[index] - value) ** 2
        shared_high, shared_low = _add_compensated(shared_high, shared_low, value**2)
    return reduced + max((high - shared_high) + (low - shared_low), 0.0)


@inlined
def _fill_distances(x: Csr, row: int, panel: Floats, norms: Floats, dots: Floats) -> None:
    """Fill ``dots`` with the reduced distances from a row to the centers in ``panel``."""
    k = panel.shape[1]
    one = np.uint64(1)
    index = np.uint64(x.starts[row])
    end = np.uint64(x.starts[row + 1])
    dots[:] = 0
    while index + np.uint64(4) <= end:  # Unrolled, so that four cache misses overlap.
        p = np.uint64(x.columns[index])
        a = np.float64(x.values[index])
        index += one
        q = np.uint64(x.columns[index])
        b = np.float64(x.values[index])
        index += one
        r = np.uint64(x.columns[index])
        c = np.float64(x.values[index])
        index += one
        s = np.uint64(x.columns[index])
        d = np.float64(x.values[index])
        index += one
        for j in range(k):
            dot = dots[j] + a * panel[p, j] + b * panel[q, j]
            dots[j] = dot + c * panel[r, j] + d * panel[s, j]
    while index < end:
        p = np.uint64(x.columns[index])
        a = np.float64(x.values[index])
        index += one
        for j in range(k):
            dots[j] += a * panel[p, j]
    # Cancellations are recomputed in a second loop, so that this one has no branch.
    squared_norm = _compute_squared_norm(x, row)
    cancellation_count = 0
    for j in range(k):
        dots[j] = (squared_norm + norms[0, j]) - 2 * dots[j]
        cancellation_count += dots[j] < _CANCELLATION_THRESHOLD * (squared_norm + norms[0, j])
    for j in range(k if cancellation_count else 0):
        if dots[j] < _CANCELLATION_THRESHOLD * (squared_norm + norms[0, j]):
            dots[j] = _sum_squared_differences(x, row, panel[:, j], norms[0, j], norms[1, j])


@kernel
def fill_pairwise(
    starts: Ints,
    columns: Ints,
    values: Floats,
    rows: Ints,
    panel: Floats,
    norms: Floats,
    out: Floats,
) -> None:
    """Fill ``out`` with the reduced distances from ``rows`` to the centers in ``panel``."""
    for position in range(len(rows)):
        _fill_distances(Csr(starts, columns, values), rows[position], panel, norms, out[position])


@kernel
def fill_nearest(
    starts: Ints,
    columns: Ints,
    values: Floats,
    rows: Ints,
    panel: Floats,
    norms: Floats,
    labels: Ints,
    first: Floats,
    second: Floats,
) -> None:
    """Write each row's nearest center, the lowest of ties, and its two least reduced distances."""
    reduced = np.empty(panel.shape[1])
    for position in range(len(rows)):
        _fill_distances(Csr(starts, columns, values), rows[position], panel, norms, reduced)
        label = 0
        smallest = next_smallest = np.inf
        for j in range(len(reduced)):
            label = j if reduced[j] < smallest else label
            next_smallest = min(next_smallest, max(smallest, reduced[j]))
            smallest = min(smallest, reduced[j])
        labels[position] = label
        first[position] = smallest
        second[position] = next_smallest


@kernel
def fill_paired(
    starts: Ints,
    columns: Ints,
    values: Floats,
    rows: Ints,
    centers: Floats,
    norms: Floats,
    labels: Ints,
    positions: Ints,
    reduced: Floats,
) -> None:
    """At ``positions``, write the reduced distance from each row to its center in ``labels``."""
    x = Csr(starts, columns, values)
    for position in positions:
        row = rows[position]
        j = labels[position]
        dot = 0.0
        for index in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            dot += np.float64(values[index]) * centers[j, np.uint64(columns[index])]
        norm_sum = _compute_squared_norm(x, row) + norms[0, j]
        reduced[position] = norm_sum - 2 * dot
        if reduced[position] < _CANCELLATION_THRESHOLD * norm_sum:
            reduced[position] = _sum_squared_differences(
                x, row, centers[j], norms[0, j], norms[1, j]
            )


@kernel
def fill_dense(starts: Ints, columns: Ints, values: Floats, rows: Ints, out: Floats) -> None:
    """Write ``rows`` to ``out``, with their zeros."""
    for position in range(len(rows)):
        for column in range(out.shape[1]):
            out[position, column] = 0
        for index in range(starts[rows[position]], starts[rows[position] + 1]):
            out[position, columns[index]] = values[index]


@kernel
def compute_sparse_pairwise(x: Csr, rows: Ints, candidates: Csr, transposed: Csr) -> Floats:
    """Return the reduced distances from ``rows`` to ``candidates``, also given ``transposed``."""
    k = len(candidates.starts) - 1
    matrix = np.zeros((len(rows), k))
    candidate_norms = np.empty(k)
    for j in range(k):
        candidate_norms[j] = _compute_squared_norm(candidates, j)
    for position in range(len(rows)):
        row = rows[position]
        dots = matrix[position]
        for index in range(x.starts[row], x.starts[row + 1]):
            column = x.columns[index]
            value = np.float64(x.values[index])
            for entry in range(
                np.uint64(transposed.starts[column]), np.uint64(transposed.starts[column + 1])
            ):
                dots[np.uint64(transposed.columns[entry])] += value * transposed.values[entry]
        squared_norm = _compute_squared_norm(x, row)
        for j in range(k):
            dots[j] = (squared_norm + candidate_norms[j]) - 2 * dots[j]
            if dots[j] < _CANCELLATION_THRESHOLD * (squared_norm + candidate_norms[j]):
                dots[j] = _sum_sparse_differences(x, row, candidates, j)
    return matrix


@kernel
def _sum_sparse_differences(x: Csr, row: int, y: Csr, other: int) -> float:
    """`_sum_squared_differences` for a sparse center, row ``other`` of ``y``."""
    reduced = high = low = shared_high = shared_low = 0.0
    y_index = y.starts[other]
    end = y.starts[other + 1]
    for index in range(y_index, end):
        high, low = _add_compensated(high, low, np.float64(y.values[index]) ** 2)
    for index in range(x.starts[row], x.starts[row + 1]):
        while y_index < end and y.columns[y_index] < x.columns[index]:
            y_index += 1
        is_shared = y_index < end and y.columns[y_index] == x.columns[index]
        value = np.float64(y.values[y_index] if is_shared else 0)
        reduced += (x.values[index] - value) ** 2
        shared_high, shared_low = _add_compensated(shared_high, shared_low, value**2)
    return reduced + max((high - shared_high) + (low - shared_low), 0.0)


@job_kernel
def move_rows(
    starts: Ints,
    columns: Ints,
    values: Floats,
    rows: Ints,
    items: Ints,
    sources: Ints,
    targets: Ints,
    weights: Floats,
    sums: Floats,
    first: int,
) -> None:
    """Move weighted ``rows``, the terms of ``items``, from their sources' sums to their targets'.

    `kmeans.backends.sums` names the columns of ``sums``, which has a row for each cluster from
    ``first``; other clusters are skipped. Rows are added in order, so the result does not depend on
    how rows or clusters are partitioned into calls.
    """
    for move in range(len(rows)):
        for side in range(2):
            cluster = np.uint64((sources[move] if side else targets[move]) - first)
            if cluster >= np.uint64(len(sums)) or weights[move] == 0:
                continue
            sign = 1.0 - 2 * side
            factor = sign * weights[move]
            item = items[move]
            sums[cluster, 0] += factor
            sums[cluster, 1] += sign
            sums[cluster, 2] += sign * ((item * item * 2654435761 + item) >> 20 & 0xFFFFF)
            sums[cluster, 3] += weights[move]
            for index in range(np.uint64(starts[rows[move]]), np.uint64(starts[rows[move] + 1])):
                sums[cluster, np.uint64(4 + columns[index])] += factor * values[index]
