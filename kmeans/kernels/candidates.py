"""Scoring of candidate centers for greedy k-means++ (Arthur and Vassilvitskii 2007)."""

import numpy as np

from kmeans.kernels.formula import Formula
from kmeans.kernels.jit import job_kernel, signed, unsigned
from kmeans.kernels.rows import get_block_size, pad_rows
from kmeans.kernels.simd.lanes import (
    TILE_ROWS,
    count_trailing_zeros,
    get_lane_count,
    load,
    mask_less_equal,
    store,
)
from kmeans.kernels.simd.reduced import compute_tile
from kmeans.protocols import Floats, Ints


@job_kernel
def score_candidates(
    formula: Formula,
    items: Floats,
    panels: Floats,
    labels: Ints,
    reduced: Floats,
    thresholds: Floats,
    first_row: int,
    boundaries: Ints,
    captured_rows: Ints,
    captured_reduced: Floats,
) -> None:
    """For each candidate in ``panels``, find the items i within ``reduced[i]`` of it.

    The last three arguments receive the fields of `Captures`. Panel p is skipped for item i if
    ``reduced[i] < thresholds[p, labels[i]]``. If the matches are too many for those arrays, only
    the last boundary is valid, and equals their number.
    """
    capacity = len(captured_rows)
    row_count = len(items)
    lane_count = get_lane_count(items)
    block_size = get_block_size(items.shape[1])
    rows = np.empty(block_size + TILE_ROWS, np.int64)
    tile = np.empty(TILE_ROWS * lane_count, items.dtype)
    keys = np.empty(capacity + 1, np.int64)
    values = np.empty(capacity + 1, items.dtype)
    match_count = signed(0)
    for start in range(0, row_count, block_size):
        for p in range(len(panels)):
            count = signed(0)
            for i in range(unsigned(start), unsigned(min(start + block_size, row_count))):
                rows[unsigned(count)] = i
                count += reduced[i] >= thresholds[p, unsigned(labels[i])]
            pad_rows(rows, count)
            for index in range(count):
                item = rows[index]
                row = index % TILE_ROWS
                if row == 0:
                    store(tile, 0, compute_tile(formula, items, rows, index, panels, p))
                bits = mask_less_equal(load(tile, row * lane_count), reduced[unsigned(item)])
                while bits:
                    lane = count_trailing_zeros(bits)
                    bits &= bits - 1
                    target = unsigned(min(match_count, capacity))
                    keys[target] = (p * lane_count + lane) << 32 | item
                    values[target] = tile[unsigned(row * lane_count + lane)]
                    match_count += 1

    # Counting sort. A key has the candidate in its high 32 bits, and the item in its low 32 bits.
    stored_count = min(match_count, capacity)
    for j in range(boundaries.shape[1]):
        boundaries[0, j] = 0
    for index in range(stored_count):
        boundaries[0, unsigned((keys[index] >> 32) + 2)] += 1
    for j in range(2, boundaries.shape[1]):
        boundaries[0, j] += boundaries[0, j - 1]
    for index in range(stored_count):
        bucket = unsigned((keys[index] >> 32) + 1)
        target = unsigned(boundaries[0, bucket])
        captured_rows[target] = first_row + (keys[index] & 0xFFFFFFFF)
        captured_reduced[target] = values[index]
        boundaries[0, bucket] += 1
    boundaries[0, -1] = match_count


@job_kernel
def add_seeds(
    boundaries: Ints,
    captured_rows: Ints,
    captured_reduced: Floats,
    captured_costs: Floats,
    indices: Ints,
    thresholds: Floats,
    trial_count: int,
    weights: Floats,
    max_cost: Floats,
    first_label: int,
    labels: Ints,
    reduced: Floats,
    costs: Floats,
    winners: Ints,
) -> None:
    """The compiled form of `SeedingState.add_centers`. It fills ``winners`` from the start.

    Empty ``weights`` means unit weights. No item's cost counts for more than ``max_cost[0]``.
    """
    winner_count = 0
    contender_count = 0
    best = 0
    best_gain = -1.0
    for candidate in range(len(indices)):
        cost = costs[indices[candidate]]
        if winner_count == len(winners) or not (cost >= thresholds[candidate] and cost > 0):
            continue
        gain = 0.0
        for part in range(len(boundaries)):
            for entry in range(boundaries[part, candidate], boundaries[part, candidate + 1]):
                row = unsigned(captured_rows[unsigned(entry)])
                saving = min(costs[row], max_cost[0]) - captured_costs[unsigned(entry)]
                gain += max(saving, 0.0) * (weights[row] if len(weights) else 1.0)
        if gain > best_gain:
            best = candidate
            best_gain = gain
        contender_count += 1
        if contender_count < trial_count:
            continue
        for part in range(len(boundaries)):
            for entry in range(boundaries[part, best], boundaries[part, best + 1]):
                row = captured_rows[entry]
                if captured_reduced[entry] < reduced[row]:
                    labels[row] = first_label + winner_count
                    reduced[row] = captured_reduced[entry]
                    costs[row] = captured_costs[entry]
        winners[winner_count] = best
        winner_count += 1
        contender_count = 0
        best_gain = -1.0
