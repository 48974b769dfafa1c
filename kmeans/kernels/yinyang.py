"""Yinyang and Elkan assignment, with several lower bounds per item.

A bound covers a group of panels (Ding et al. 2015, "Yinyang k-means") or one center (Elkan 2003,
"Using the triangle inequality to accelerate k-means"). Items are queued per unpruned group, so that
every scanned tile is full. `kmeans.kernels.hamerly` describes the arguments.
"""

import numpy as np

from kmeans.kernels.formula import Formula
from kmeans.kernels.hamerly import (
    CALL_COUNT,
    CENTER_ERROR,
    MOVED_COUNT,
    RELATIVE_ERROR,
    filter_by_bounds,
)
from kmeans.kernels.jit import helper, job_kernel, signed, unsigned
from kmeans.kernels.rows import get_block_size, prefetch_row
from kmeans.kernels.scan import AMBIGUOUS, LABEL, REDUCED, ROOT, SECOND_ROOT, scan_panels
from kmeans.kernels.simd.lanes import (
    TILE_ROWS,
    add,
    count_trailing_zeros,
    get_lane_count,
    load,
    mask_less_equal,
    minimum,
    multiply,
    store,
    subtract,
)
from kmeans.kernels.simd.reduced import compute_pair, compute_root, is_quantized
from kmeans.protocols import Floats, Ints

_OTHER_ROOT = 4  # Follows the top-two fields in ``nearest``: the other groups' minimum root.


@helper
def _apply_global_filter(
    rows: Ints, row_count: int, upper: Floats, lower: Floats, total_drift: Floats
) -> int:
    """Keep the rows with a lower bound at most their upper bound, and return their count."""
    lane_count = get_lane_count(lower)
    count = 0
    bound_count = len(total_drift) - lane_count
    for index in range(row_count):
        item = rows[unsigned(count)] = rows[index]
        min_bound = subtract(load(lower, item * bound_count), load(total_drift, 0))
        for b in range(lane_count, bound_count, lane_count):
            min_bound = minimum(
                min_bound, subtract(load(lower, item * bound_count + b), load(total_drift, b))
            )
        count += mask_less_equal(min_bound, upper[unsigned(item)]) != 0
    return count


@helper
def _tighten_upper_bounds(
    formula: Formula,
    items: Floats,
    centers: Floats,
    rows: Ints,
    count: int,
    labels: Ints,
    upper: Floats,
    scale_up: np.floating,
    atol: np.floating,
) -> None:
    """Set the upper bounds of ``rows[:count]`` to the distances to their assigned centers."""
    prefetch_distance = 2 + 256 // items.shape[1]
    for index in range(count):
        prefetch_row(items, rows[unsigned(min(index + prefetch_distance, count - 1))])
        i = unsigned(rows[index])
        if labels[i] >= 0:
            reduced = compute_pair(formula, items, rows[index], centers, signed(labels[i]))
            upper[i] = compute_root(formula, reduced) * scale_up + atol


@helper
def _apply_group_filter(
    rows: Ints,
    count: int,
    upper: Floats,
    lower: Floats,
    total_drift: Floats,
    queues: Ints,
    ends: Ints,
) -> None:
    """Append each row to the queue of every group that its bounds do not prune."""
    lane_count = get_lane_count(lower)
    bound_count = len(total_drift) - lane_count
    for index in range(count):
        item = rows[index]
        for b in range(0, bound_count, lane_count):
            lower_bounds = subtract(load(lower, item * bound_count + b), load(total_drift, b))
            bits = mask_less_equal(lower_bounds, upper[unsigned(item)])
            if bound_count > len(ends):
                group = unsigned(b // lane_count)
                queues[unsigned(ends[group])] = item
                ends[group] += bits != 0
                continue
            bits &= (1 << min(bound_count - b, lane_count)) - 1
            while bits:
                group = unsigned(b + count_trailing_zeros(bits))
                bits &= bits - 1
                queues[unsigned(ends[group])] = item
                ends[group] += 1


@helper
def _store_lower_bounds(
    formula: Formula,
    queue: Ints,
    group: int,
    top_two: Floats,
    lane_minima: Floats,
    total_drift: Floats,
    scale_down: np.floating,
    atol: np.floating,
    lower: Floats,
) -> None:
    """Store scan results as lower bounds: per center, or per group if ``lane_minima`` is empty."""
    lane_count = get_lane_count(lower)
    bound_count = len(total_drift) - lane_count
    for index in range(len(queue)):
        if len(lane_minima):
            roots = add(
                compute_root(formula, load(lane_minima, index * lane_count)),
                load(total_drift, group * lane_count),
            )
            store(
                lower,
                queue[index] * bound_count + group * lane_count,
                subtract(multiply(roots, scale_down), atol),
            )
        else:
            stored = (top_two[ROOT, index] + total_drift[group]) * scale_down - atol
            lower[unsigned(queue[index] * bound_count + group)] = stored


@helper
def _update_nearest(queue: Ints, start: int, top_two: Floats, nearest: Floats) -> None:
    """Merge the scan of one group into ``nearest``, each item's nearest center so far."""
    for index in range(len(queue)):
        local = unsigned(queue[index] - start)
        reduced = top_two[REDUCED, index]
        best = nearest[local, REDUCED]
        is_better = (reduced < best) | (
            (reduced == best) & (top_two[LABEL, index] < nearest[local, LABEL])
        )
        farther_root = max(top_two[ROOT, index], nearest[local, ROOT])
        nearest[local, _OTHER_ROOT] = min(nearest[local, _OTHER_ROOT], farther_root)
        for field in range(4):
            new = top_two[field, index]
            old = nearest[local, field]
            nearest[local, field] = new if is_better else old


@job_kernel
def assign_yinyang(
    formula: Formula,
    items: Floats,
    centers: Floats,
    panels: Floats,
    drift: Floats,
    safe_radii: Floats,
    total_drift: Floats,
    errors: Floats,
    item_error: Floats,
    labels: Ints,
    upper: Floats,
    lower: Floats,
    moved: Ints,
    sources: Ints,
    counts: Ints,
    group_count: int,
    bound_indices: Ints,
) -> None:
    """Assign with several lower bounds per item: only unpruned groups are scanned.

    ``bound_indices[j]`` is the index of the lower bound that covers center j.
    """
    row_count = len(items)
    float_type = items.dtype.type
    lane_count = get_lane_count(items)
    group_size = len(panels) // group_count
    bound_count = len(total_drift) - lane_count
    is_elkan = bound_count > group_count
    block_size = get_block_size(items.shape[1])
    scale_up = float_type(1 + errors[RELATIVE_ERROR])
    scale_down = float_type(1 - errors[RELATIVE_ERROR])
    typed_atol = float_type(errors[CENTER_ERROR] + item_error[0])
    infinity = float_type(np.inf)
    capacity = block_size + TILE_ROWS
    rows = np.empty(capacity, np.int64)
    top_two = np.empty((4, capacity), items.dtype)
    queues = np.empty(group_count * capacity, np.int64)
    ends = np.empty(group_count, np.int64)
    lane_minima = np.empty(capacity * lane_count if is_elkan else 0, items.dtype)
    nearest = np.empty((block_size, 5), items.dtype)
    move_count = distance_count = 0

    for start in range(0, row_count, block_size):
        # 1. Filter the items, before and after tightening their upper bounds.
        stop = min(start + block_size, row_count)
        count = filter_by_bounds(
            start, stop, drift, safe_radii, labels, upper, lower[:0], infinity, rows
        )
        count = _apply_global_filter(rows, count, upper, lower, total_drift)
        _tighten_upper_bounds(
            formula, items, centers, rows, count, labels, upper, scale_up, typed_atol
        )
        distance_count += count
        count = _apply_global_filter(rows, count, upper, lower, total_drift)

        # 2. Queue each item for its unpruned groups, and for the group of its center.
        for item in rows[:count]:
            label = labels[unsigned(item)]
            if label >= 0:
                lower[unsigned(item * bound_count + bound_indices[unsigned(label)])] = 0
            local = unsigned(item - start)
            nearest[local, REDUCED] = nearest[local, ROOT] = nearest[local, _OTHER_ROOT] = infinity
        for group in range(group_count):
            ends[group] = group * capacity
        _apply_group_filter(rows, count, upper, lower, total_drift, queues, ends)

        # 3. Scan the queues, and track each item's nearest center.
        for group in range(group_count):
            first = group * capacity
            end = ends[group]
            scan_panels(
                formula,
                items,
                queues,
                first,
                end,
                panels,
                group * group_size,
                group_size,
                top_two,
                lane_minima,
            )
            distance_count += (end - first) * len(centers) // group_count
            queue = queues[first:end]
            _store_lower_bounds(
                formula,
                queue,
                group,
                top_two,
                lane_minima,
                total_drift,
                scale_down,
                typed_atol,
                lower,
            )
            _update_nearest(queue, start, top_two, nearest)

        # 4. Assign the nearest center, and exclude it from its group's lower bound.
        for item in rows[:count]:
            i = unsigned(item)
            local = unsigned(item - start)
            new_label = np.int32(nearest[local, LABEL])
            second = nearest[local, SECOND_ROOT]
            upper[i] = nearest[local, ROOT] * scale_up + typed_atol
            lower_bound = min(second, nearest[local, _OTHER_ROOT]) * scale_down - typed_atol
            if is_quantized(formula) and lower_bound <= upper[i]:
                new_label = np.int32(AMBIGUOUS)
            else:
                bound = bound_indices[unsigned(new_label)]
                others = infinity if is_elkan else second
                stored = (others + total_drift[unsigned(bound)]) * scale_down - typed_atol
                lower[unsigned(item * bound_count + bound)] = stored
            moved[unsigned(move_count)] = i
            sources[unsigned(move_count)] = labels[i]
            move_count += new_label != labels[i]
            labels[i] = new_label
    counts[0, MOVED_COUNT] = move_count
    counts[0, CALL_COUNT] = distance_count
