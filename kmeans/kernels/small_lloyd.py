"""k-means++ and Lloyd's algorithm for a problem that fits in the CPU cache, without bounds.

The items are packed into panels, and the centers are the rows of a tile, so no reduction crosses
lanes. The formula must be symmetric. Its terms are then summed as in `kmeans.kernels.scan`, so the
labels are those of ``predict``.
"""

from typing import NamedTuple

import numpy as np

from kmeans.kernels.formula import Formula
from kmeans.kernels.jit import helper, signed, unsigned
from kmeans.kernels.simd.lanes import (
    TILE_ROWS,
    add,
    count_trailing_zeros,
    full_like,
    get_lane_count,
    load,
    load_float64,
    mask_less_equal,
    maximum,
    minimum,
    multiply,
    store,
    subtract,
    where_less,
)
from kmeans.kernels.simd.reduced import compute_tile
from kmeans.protocols import Floats, Ints

FIRST, SECOND, LABEL, PREVIOUS_LABEL, SCORE = range(5)
"""The rows of `Workspace.state`: each item's two smallest reduced distances, and so on."""

COUNT, EXCHANGED, WEIGHT, NORM = range(4)
"""The columns of a cluster's sums. ``EXCHANGED`` is the weight that left or joined in this pass.

``NORM`` is that of the items' sum, as of the last spherical update.
"""
TERMS = 8
"""The first column of the sums of the items, which start at a whole register."""


class Workspace(NamedTuple):
    """The buffers of one thread. ``sums`` and ``origin`` are float64."""

    panels: Floats
    """The items, each followed by 0. Unused lanes repeat the last one."""
    state: Floats
    tiles: Floats
    """A tile for each panel, and one more."""
    sums: Floats
    """k × 2 × columns: each cluster's sums, and their rounding errors, in whole registers."""
    origin: Floats
    """What is subtracted from each column before it is summed."""
    rows: Ints
    """The rows of the tiles: k and one tile of padding."""


@helper
def seed_centers(
    formula: Formula,
    items: Floats,
    weights: Floats,
    centers: Floats,
    uniforms: Floats,
    trial_count: int,
    workspace: Workspace,
) -> None:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007), with at most a tile of trials per seed."""
    panels, state, tiles, _sums, _origin, rows = workspace
    lane_count = get_lane_count(items)
    tile_size = TILE_ROWS * lane_count
    panel_count = -(-len(items) // lane_count)
    lane_weights = state[SCORE]
    # Row t of a panel's tile has the weighted costs with trial t as a seed. The last tile has
    # their sums by lane. The first seed is drawn by weight.
    totals = panel_count * tile_size
    store(tiles, totals, full_like(load(tiles, 0), 0.0))
    total_weight = 0.0
    for i in range(len(items)):
        total_weight += weights[i]
    for i in range(panel_count * lane_count):
        lane_weights[i] = weights[i] / total_weight if i < len(items) else 0
        tiles[i // lane_count * tile_size + i % lane_count] = lane_weights[i]
        tiles[totals + i % lane_count] += lane_weights[i]
    best = signed(0)
    best_cost = 0.0
    for lane in range(lane_count):
        best_cost += tiles[totals + lane]
    for j in range(len(centers)):
        offset = best * lane_count
        for trial in range(TILE_ROWS):
            if trial >= (trial_count if j else 1):
                rows[trial] = rows[0]
                continue
            target = uniforms[j * trial_count + trial] * best_cost
            lane, target = _search_cumulative(tiles, totals + offset, signed(1), lane_count, target)
            p, target = _search_cumulative(tiles, offset + lane, tile_size, panel_count, target)
            rows[trial] = p * lane_count + lane
        penalty = 0.0 if j else np.inf
        sums = full_like(compute_tile(formula, items, rows, 0, panels, 0), 0.0)
        for p in range(panel_count):
            reduced = compute_tile(formula, items, rows, 0, panels, p)
            previous = add(load(tiles, p * tile_size + offset), penalty)
            costs = minimum(multiply(reduced, load(lane_weights, p * lane_count)), previous)
            store(tiles, p * tile_size, costs)
            sums = add(sums, costs)
        store(tiles, totals, sums)
        best_cost = np.inf
        for trial in range(trial_count):
            cost = 0.0
            for lane in range(lane_count):
                cost += tiles[unsigned(totals + trial * lane_count + lane)]
            if cost < best_cost:
                best = trial
                best_cost = cost
        copy_row(items, rows[best], centers, j)


@helper
def _search_cumulative(
    values: Floats, start: int, stride: int, count: int, target: float
) -> tuple[int, float]:
    """The index at which the sum of ``values[start::stride]`` exceeds ``target``, and the rest.

    If rounding prevents that, it is the index of the last positive value.
    """
    found = 0
    for index in range(count):
        value = values[unsigned(start + index * stride)]
        if value > target:
            return index, target
        if value > 0:
            found = index
        target -= value
    return found, 0.0


@helper
def assign_items(
    formula: Formula, items: Floats, weights: Floats, centers: Floats, workspace: Workspace
) -> int:
    """Find each item's nearest two centers, and update the sums. Returns how many items moved."""
    panels, state, tile, sums, origin, rows = workspace
    k = len(centers)
    lane_count = get_lane_count(items)
    capacity = state.shape[1]
    for j in range(len(rows)):
        rows[j] = j if j < k else 0
    reassigned_count = 0
    for p in range(-(-len(items) // lane_count)):
        start = p * lane_count
        previous = load(state, LABEL * capacity + start)
        label = full_like(previous, 0.0)
        index = label
        best = full_like(previous, np.inf)
        second = best
        for j in range(0, k, TILE_ROWS):
            store(tile, 0, compute_tile(formula, centers, rows, j, panels, p))
            for row in range(TILE_ROWS):
                if j + row < k:
                    reduced = load(tile, row * lane_count)
                    second = minimum(second, maximum(best, reduced))
                    label = where_less(reduced, best, index, label)
                    best = minimum(best, reduced)
                    index = add(index, 1.0)
        store(state, FIRST * capacity + start, best)
        store(state, SECOND * capacity + start, second)
        store(state, LABEL * capacity + start, label)
        store(state, PREVIOUS_LABEL * capacity + start, previous)
        is_equal = mask_less_equal(label, previous) & mask_less_equal(previous, label)
        bits = is_equal ^ ((1 << lane_count) - 1)
        while bits:
            i = start + count_trailing_zeros(bits)
            bits &= bits - 1
            if i < len(items):
                reassigned_count += 1
                add_item(items, i, weights[i], origin, sums, signed(state[LABEL, i]))
                add_item(items, i, -weights[i], origin, sums, signed(state[PREVIOUS_LABEL, i]))
    return reassigned_count


@helper
def add_item(
    items: Floats, i: int, weight: float, origin: Floats, sums: Floats, cluster: int
) -> None:
    """Add an item to a cluster's sums, or remove it if ``weight`` is negative. -1 is no cluster.

    The sums are compensated (Knuth's TwoSum), so a large item that leaves costs no digits.
    """
    if cluster < 0 or weight == 0:
        return
    feature_count = items.shape[1]
    lane_count = get_lane_count(sums)
    width = sums.shape[2]
    sums[unsigned(cluster), 0, COUNT] += 1 if weight > 0 else -1
    sums[unsigned(cluster), 0, EXCHANGED] += abs(weight)
    previous = sums[unsigned(cluster), 0, WEIGHT]
    total = previous + weight
    rounded = total - previous
    sums[unsigned(cluster), 1, WEIGHT] += (previous - (total - rounded)) + (weight - rounded)
    sums[unsigned(cluster), 0, WEIGHT] = total
    for c in range(0, feature_count, lane_count):
        values = load_float64(items, i * feature_count + c, feature_count - c)
        terms = multiply(subtract(values, load(origin, c)), weight)
        offset = 2 * cluster * width + TERMS + c
        old = load(sums, offset)
        new = add(old, terms)
        added = subtract(new, old)
        errors = add(subtract(old, subtract(new, added)), subtract(terms, added))
        store(sums, offset, new)
        store(sums, offset + width, add(load(sums, offset + width), errors))


@helper
def update_centers(sums: Floats, origin: Floats, centers: Floats, is_spherical: int) -> int:
    """Move the center of each non-empty cluster to its mean. Returns how many moved.

    If ``is_spherical``, the mean is normalized. Where it is zero, the first axis is used.
    """
    moved_count = 0
    for j in range(len(centers)):
        totals = sums[j, 0]
        errors = sums[j, 1]
        center = centers[j]
        weight = totals[WEIGHT] + errors[WEIGHT]
        totals[EXCHANGED] = 0
        squared_norm = 0.0 if is_spherical else 1.0
        for c in range(len(center) if is_spherical else 0):
            mean = origin[c] + (totals[TERMS + c] + errors[TERMS + c]) / weight
            squared_norm += mean * mean
        scale = 1 / np.sqrt(squared_norm)
        totals[NORM] = weight / scale
        changed_count = 0
        for c in range(len(center) if totals[COUNT] else 0):
            previous = center[c]
            total = totals[unsigned(TERMS + c)] + errors[unsigned(TERMS + c)]
            center[c] = (origin[c] + total / weight) * scale if squared_norm else c == 0
            changed_count += center[c] != previous
        moved_count += changed_count > 0
    return moved_count


@helper
def refill_clusters(items: Floats, weights: Floats, centers: Floats, workspace: Workspace) -> int:
    """Move the centers of empty clusters to the farthest items. Returns how many are empty."""
    state = workspace.state
    empty_count = 0
    for j in range(len(centers)):
        if workspace.sums[j, 0, COUNT]:
            continue
        empty_count += 1
        farthest = -1
        for i in range(len(items)):
            if weights[i] > 0 and (farthest < 0 or state[FIRST, i] > state[FIRST, farthest]):
                farthest = i
        state[FIRST, farthest] = 0
        copy_row(items, signed(farthest), centers, j)
    return empty_count


@helper
def copy_row(source: Floats, source_row: int, target: Floats, target_row: int) -> None:
    """``target[target_row] = source[source_row]``, which is slow to compile in that form."""
    for c in range(source.shape[1]):
        target[unsigned(target_row), c] = source[unsigned(source_row), c]


@helper
def clear_sums(sums: Floats) -> None:
    """Make every cluster empty."""
    zeros = full_like(load(sums, 0), 0.0)
    for offset in range(0, 2 * len(sums) * sums.shape[2], get_lane_count(sums)):
        store(sums, offset, zeros)
