"""Kernels for `kmeans.algorithms.medoids.neighbors`: the swap search on a sparse cost matrix."""

import numpy as np
from numpy.typing import NDArray

from kmeans.kernels.jit import helper, kernel, signed, unsigned
from kmeans.kernels.simd.lanes import count_trailing_zeros
from kmeans.protocols import Floats, Ints

Indices = NDArray[np.int32]

_MAX_KEY = (1 << 63) - 1


@kernel
def extract_rows(
    matrix: Floats,
    column_count: int,
    rows: Ints,
    group_count: int,
    floors: Floats,
    limits: Floats,
    lengths: Ints,
) -> tuple[Indices, Floats]:
    """Return the columns and costs of ``rows`` in [``floors``, ``limits``), and set ``lengths``.

    With a ``group_count``, each limit is first set to the mean of the minima of so many groups of
    columns. That needs no sort, and selects 0.5 to 0.8 entries for each group.
    """
    minima = np.empty(group_count)
    masks = np.empty((len(rows), (column_count + 63) // 64), np.uint64)
    entry_count = 0
    for index, i in enumerate(rows):
        if group_count:
            for j in range(group_count):
                minima[j] = np.inf
            for start in range(0, column_count, group_count):
                for j in range(unsigned(min(group_count, column_count - start))):
                    entry = matrix[i, unsigned(start) + j]
                    minimum = minima[j]
                    minima[j] = entry if entry < minimum else minimum
            total = 0.0
            for j in range(group_count):
                total += minima[j]
            limits[i] = total / group_count
        floor = floors[i]
        limit = limits[i]
        length = 0
        for word in range(masks.shape[1]):
            mask = unsigned(0)
            for bit in range(unsigned(min(64, column_count - 64 * word))):
                entry = matrix[i, unsigned(64 * word) + bit]
                is_listed = (entry < limit) & (entry >= floor)
                mask |= unsigned(is_listed) << bit
                length += is_listed
            masks[index, word] = mask
        lengths[i] = length
        entry_count += length
    columns = np.empty(entry_count, np.int32)
    costs = np.empty(entry_count)
    cursor = 0
    for index, i in enumerate(rows):
        for word in range(masks.shape[1]):
            mask = masks[index, word]
            while mask:
                j = unsigned(64 * word) + unsigned(count_trailing_zeros(mask))
                columns[unsigned(cursor)] = j
                costs[unsigned(cursor)] = matrix[i, j]
                cursor += 1
                mask &= mask - unsigned(1)
    return columns, costs


@kernel
def transpose_entries(
    rows: Ints, lengths: Ints, columns: Indices, costs: Floats, column_count: int
) -> tuple[Ints, Indices, Floats]:
    """Return the result of `extract_rows` in CSC form."""
    starts = np.empty(column_count + 2, np.int64)
    for j in range(column_count + 2):
        starts[j] = 0
    for column in columns:
        starts[unsigned(column + 2)] += 1
    for j in range(column_count):
        starts[j + 2] += starts[j + 1]
    entry_rows = np.empty(len(columns), np.int32)
    entry_costs = np.empty(len(columns))
    start = 0
    for i in rows:
        for index in range(unsigned(start), unsigned(start + lengths[i])):
            slot = unsigned(columns[index] + 1)
            cursor = starts[slot]
            entry_rows[unsigned(cursor)] = i
            entry_costs[unsigned(cursor)] = costs[index]
            starts[slot] = cursor + 1
        start += lengths[i]
    return starts[: column_count + 1], entry_rows, entry_costs


@helper
def _search_row(
    matrix: Floats,
    row: int,
    row_starts: Ints,
    columns: Indices,
    row_costs: Floats,
    column_clusters: Ints,
    medoids: Ints,
    nearest: Ints,
    costs: Floats,
) -> None:
    """Find the two nearest medoids: in the row's list or, if that has fewer, in ``matrix``."""
    first = second = np.inf
    first_cluster = second_cluster = 0
    for index in range(unsigned(row_starts[row]), unsigned(row_starts[row + 1])):
        cluster = column_clusters[unsigned(columns[index])]
        if cluster >= 0:
            entry = row_costs[index]
            second_cluster = cluster if entry < second else second_cluster
            second_cluster = first_cluster if entry < first else second_cluster
            first_cluster = cluster if entry < first else first_cluster
            second = min(second, max(first, entry))
            first = min(first, entry)
    is_incomplete = second == np.inf
    first = np.inf if is_incomplete else first
    for cluster in range(len(medoids) if is_incomplete else 0):
        entry = matrix[row, unsigned(medoids[cluster])]
        second_cluster = cluster if entry < second else second_cluster
        second_cluster = first_cluster if entry < first else second_cluster
        first_cluster = cluster if entry < first else first_cluster
        second = min(second, max(first, entry))
        first = min(first, entry)
    nearest[0, row] = first_cluster
    nearest[1, row] = second_cluster
    costs[0, row] = first
    costs[1, row] = second


@kernel
def run_eager_pass(
    matrix: Floats,
    row_starts: Ints,
    columns: Indices,
    row_costs: Floats,
    starts: Ints,
    rows: Indices,
    column_costs: Floats,
    weights: Floats,
    fixed_count: int,
    tolerance: float,
    order: Ints,
    settled_count: int,
    medoids: Ints,
    nearest: Ints,
    costs: Floats,
    gains: Floats,
) -> int:
    """Apply each improving swap at once (Schubert and Rousseeuw 2021, FasterPAM).

    An entry that is not listed counts as infinite, so ``gains`` are lower bounds, and ``costs`` are
    upper bounds. A row whose ``nearest`` is -1 is searched first. ``settled_count`` is the number
    of columns that were visited since the last swap; the pass ends when that is all of them, and
    returns the new number.
    """
    k = len(medoids)
    column_count = len(gains)
    column_clusters = np.empty(column_count, np.int64)
    needs_search = np.empty(len(weights), np.bool_)
    losses = np.empty(k)
    savings = np.empty(k)
    relevant = np.empty(len(weights) + 1, np.uint64)
    for j in range(column_count):
        column_clusters[j] = -1
    for cluster in range(k):
        column_clusters[medoids[cluster]] = cluster
        losses[cluster] = 0.0
    min_gain = 0.0
    for i in range(len(weights)):
        if nearest[0, i] < 0:
            _search_row(
                matrix, i, row_starts, columns, row_costs, column_clusters, medoids, nearest, costs
            )
        min_gain += tolerance * weights[i] * costs[1, i]
        losses[unsigned(nearest[0, i])] += weights[i] * (costs[1, i] - costs[0, i])
    cluster_mask = 1
    while cluster_mask < k:
        cluster_mask += cluster_mask + 1

    for column in order:
        if settled_count == column_count:
            break
        settled_count += 1
        gains[column] = 0.0
        if column_clusters[column] >= 0:
            continue
        count = 0
        for index in range(unsigned(starts[column]), unsigned(starts[column + 1])):
            relevant[unsigned(count)] = index  # Without a branch, which would be mispredicted.
            count += column_costs[index] <= costs[1, unsigned(rows[index])]
        for cluster in range(k):
            savings[cluster] = 0.0
        gain = 0.0
        for position in range(count):
            row = unsigned(rows[relevant[position]])
            entry = column_costs[relevant[position]]
            first = costs[0, row]
            high = entry if entry > first else first
            gain += weights[row] * (high - entry)
            savings[unsigned(nearest[0, row])] += weights[row] * (costs[1, row] - high)
        # Integer keys, with the cluster in their low bits, let the search be vectorized.
        min_key = _MAX_KEY
        for offset in range(unsigned(fixed_count), unsigned(k)):
            bits = signed(np.float64(losses[offset] - savings[offset]).view(np.int64))
            key = bits & ~cluster_mask | signed(offset)
            min_key = key if key < min_key else min_key
        replaced = min_key & cluster_mask
        gain -= losses[replaced] - savings[replaced]
        gains[column] = gain
        if not gain > min_gain:  # An infinite tolerance may have made that NaN.
            continue

        column_clusters[medoids[replaced]] = -1
        column_clusters[column] = replaced
        medoids[replaced] = column
        settled_count = 0
        for i in range(len(weights)):
            needs_search[i] = (nearest[0, i] == replaced) | (nearest[1, i] == replaced)
        for position in range(count):
            row = unsigned(rows[relevant[position]])
            entry = column_costs[relevant[position]]
            needs_search[row] = False
            losses[nearest[0, row]] -= weights[row] * (costs[1, row] - costs[0, row])
            kept = 1 if nearest[0, row] == replaced else 0
            rank = 0 if entry < costs[kept, row] else 1
            nearest[1 - rank, row] = nearest[kept, row]
            costs[1 - rank, row] = costs[kept, row]
            nearest[rank, row] = replaced
            costs[rank, row] = entry
            losses[nearest[0, row]] += weights[row] * (costs[1, row] - costs[0, row])
        for i in range(len(weights)):
            if not needs_search[i]:
                continue
            losses[nearest[0, i]] -= weights[i] * (costs[1, i] - costs[0, i])
            _search_row(
                matrix, i, row_starts, columns, row_costs, column_clusters, medoids, nearest, costs
            )
            losses[nearest[0, i]] += weights[i] * (costs[1, i] - costs[0, i])
    return settled_count
