"""The compiled forms of the routines in `kmeans.algorithms.medoids.reductions`."""

import numpy as np

from kmeans.kernels.jit import helper, kernel, unsigned
from kmeans.protocols import Floats, Ints

_BATCH_SIZE = 4  # Rows that share one update of the sums, and whose cache misses overlap.


@helper
def _add_batch(
    matrix: Floats, offset: int, rows: Ints, terms: Floats, label: int, sums: Floats
) -> None:
    """Add the `_BATCH_SIZE` rows of one cluster. Their terms are read first, into registers."""
    a = rows[label, 0], terms[label, 0, 0], terms[label, 0, 1], terms[label, 0, 2]
    b = rows[label, 1], terms[label, 1, 0], terms[label, 1, 1], terms[label, 1, 2]
    c = rows[label, 2], terms[label, 2, 0], terms[label, 2, 1], terms[label, 2, 2]
    d = rows[label, 3], terms[label, 3, 0], terms[label, 3, 1], terms[label, 3, 2]
    k = len(sums) - 1
    for j in range(unsigned(sums.shape[1])):
        gain_a, loss_a = _compare_entry(matrix[a[0], offset + j], a[1], a[2], a[3])
        gain_b, loss_b = _compare_entry(matrix[b[0], offset + j], b[1], b[2], b[3])
        gain_c, loss_c = _compare_entry(matrix[c[0], offset + j], c[1], c[2], c[3])
        gain_d, loss_d = _compare_entry(matrix[d[0], offset + j], d[1], d[2], d[3])
        sums[k, j] += (gain_a + gain_b) + (gain_c + gain_d)
        sums[label, j] += (loss_a + loss_b) + (loss_c + loss_d)


@helper
def _compare_entry(entry: float, weight: float, first: float, second: float) -> tuple[float, float]:
    """An item's gain if the site is added, and its loss if its medoid is then removed."""
    low = entry if entry < first else first
    high = entry if entry < second else second
    return weight * (first - low), weight * (high - low)


@kernel
def update_swap_gains(
    matrix: Floats,
    start: int,
    weights: Floats,
    labels: Ints,
    caps: Floats,
    previous_labels: Ints,
    previous_caps: Floats,
    sums: Floats,
    fixed_count: int,
    gains: Floats,
    clusters: Ints,
) -> None:
    """Read only the rows whose label or caps changed (Resende and Werneck 2003).

    Each column is summed in row order, so the result does not depend on the blocks of columns.
    """
    k = len(sums) - 1
    width = unsigned(sums.shape[1])
    offset = unsigned(start)
    is_update = len(previous_labels) > 0
    # For each cluster, the rows that wait for a complete batch, with their weight and caps.
    counts = np.empty(k, np.int64)
    rows = np.empty((k, _BATCH_SIZE), np.int64)
    terms = np.empty((k, _BATCH_SIZE, 3))
    for cluster in range(k):
        counts[cluster] = 0
    for cluster in range(0 if is_update else k + 1):
        for j in range(width):
            sums[cluster, j] = 0.0
    for i in range(len(matrix)):
        is_unchanged = (
            is_update
            and labels[i] == previous_labels[i]
            and caps[0, i] == previous_caps[0, i]
            and caps[1, i] == previous_caps[1, i]
        )
        if is_unchanged or weights[i] == 0:
            continue
        for is_removal in range(1 + is_update):
            label = previous_labels[i] if is_removal else labels[i]
            slot = counts[label]
            rows[label, slot] = i
            terms[label, slot, 0] = -weights[i] if is_removal else weights[i]
            terms[label, slot, 1] = previous_caps[0, i] if is_removal else caps[0, i]
            terms[label, slot, 2] = previous_caps[1, i] if is_removal else caps[1, i]
            counts[label] = (slot + 1) % _BATCH_SIZE
            if not counts[label]:
                _add_batch(matrix, offset, rows, terms, label, sums)
    for label in range(k):
        if counts[label]:
            for slot in range(counts[label], _BATCH_SIZE):
                rows[label, slot] = rows[label, 0]
                terms[label, slot, 0] = terms[label, slot, 1] = terms[label, slot, 2] = 0.0
            _add_batch(matrix, offset, rows, terms, label, sums)

    for j in range(width):
        gains[offset + j] = np.inf
        clusters[offset + j] = fixed_count
    for cluster in range(fixed_count, k):
        for j in range(width):
            loss = sums[cluster, j]
            min_loss = gains[offset + j]
            best = clusters[offset + j]
            clusters[offset + j] = cluster if loss < min_loss else best
            gains[offset + j] = loss if loss < min_loss else min_loss
    for j in range(width):
        gains[offset + j] = sums[k, j] - gains[offset + j]


@kernel
def update_nearest(
    matrix: Floats,
    start: int,
    stop: int,
    columns: Ints,
    swapped: Ints,
    nearest: Ints,
    costs: Floats,
) -> None:
    """Compare a row with all medoids only if it lost one of its two nearest."""
    k = len(columns)
    is_swapped = np.empty(k, np.int64)
    for cluster in range(k):
        is_swapped[cluster] = 0
    for index in range(len(swapped)):
        is_swapped[swapped[index]] = 1
    for i in range(unsigned(start), unsigned(stop)):
        first_index = nearest[0, i]
        second_index = nearest[1, i]
        first = costs[0, i]
        second = costs[1, i]
        needs_search = is_swapped[first_index] + is_swapped[second_index] > 0
        if needs_search:
            first = second = np.inf
        for index in range(k if needs_search else len(swapped)):
            cluster = index if needs_search else swapped[index]
            entry = matrix[i, unsigned(columns[unsigned(cluster)])]
            if entry < second:
                is_nearest = entry < first
                second_index = first_index if is_nearest else cluster
                second = first if is_nearest else entry
                first_index = cluster if is_nearest else first_index
                first = entry if is_nearest else first
        nearest[0, i] = first_index
        nearest[1, i] = second_index
        costs[0, i] = first
        costs[1, i] = second
