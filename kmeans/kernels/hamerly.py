"""Hamerly's algorithm: nearest-center assignment that prunes by the triangle inequality.

Hamerly (2010), "Making k-means even faster". Each item has an upper bound on the distance to its
center, and one lower bound on the distances to the others; `kmeans.kernels.yinyang` has several. A
lower bound is stored plus the cumulative drift of its centers, so a pass that prunes them writes
nothing. Bounds apply to the root of the reduced distance.

`assign_hamerly` and `kmeans.kernels.yinyang.assign_yinyang` take these arguments:

- ``drift[label + 1]``: the distance that the center moved since the previous pass.
- ``safe_radii[label + 1]``: an item within this radius of its center has no nearer center.
- ``total_drift``: per lower bound, its centers' maximum drift summed over passes. One register
  of negative infinity follows, which masks loads past the end of a row.
- ``errors``: the relative rounding error of a bound, and the centers' absolute error, from
  underflow or quantization (`kmeans.kernels.quantized`). ``item_error[0]`` is that of the items.
- ``labels``: -1 for an unassigned item, whose upper bound is infinite.
- ``lower``: the flattened matrix of lower bounds, a row per item, then one register of padding.
- ``moved``, ``sources``: these receive the reassigned rows, and their previous labels.
- ``counts[0]``: receives the number of those rows, and of the distances computed.
"""

import numpy as np

from kmeans.kernels.formula import Formula
from kmeans.kernels.jit import helper, job_kernel, signed, unsigned
from kmeans.kernels.narrow import NarrowFlag, allocate_columns, scan_narrow
from kmeans.kernels.rows import get_block_size, prefetch_row
from kmeans.kernels.scan import AMBIGUOUS, LABEL, PADDING, ROOT, SECOND_ROOT, scan_panels
from kmeans.kernels.scheduler import STOP
from kmeans.kernels.simd.lanes import (
    TILE_ROWS,
    add,
    append_set_bits,
    gather,
    get_eps,
    get_lane_count,
    load,
    mask_less_equal,
    maximum,
    multiply,
    store,
    subtract,
    where_less,
)
from kmeans.kernels.simd.reduced import compute_pair, compute_root, is_quantized
from kmeans.protocols import Floats, Ints

MOVED_COUNT, CALL_COUNT, AMBIGUOUS_COUNT = range(3)
"""The columns of ``counts``."""
RELATIVE_ERROR, CENTER_ERROR, UNDERFLOW, SCALE = range(4)
"""The entries of ``errors``. Distances in the panels' encoding are `SCALE` times the true ones."""


@job_kernel
def move_centers(formula: Formula, new: Floats, centers: Floats, distances: Floats) -> None:
    """Copy ``new`` to ``centers``. ``distances`` receives how far each moved, or else -1."""
    for j in range(len(new)):
        distance = compute_root(formula, compute_pair(formula, centers, j, new, j))
        changed_count = 0
        for c in range(new.shape[1]):
            changed_count += centers[j, c] != new[j, c]
            centers[j, c] = new[j, c]
        distances[j] = abs(distance) if changed_count else -1


@job_kernel
def update_drift(
    distances: Floats,
    separations: Floats,
    quantization_errors: Floats,
    bound_indices: Ints,
    errors: Floats,
    drift: Floats,
    safe_radii: Floats,
    total_drift: Floats,
    previous_total_drift: Floats,
    cursor: Ints,
) -> None:
    """Derive the arguments of the next pass from the results of `move_centers`.

    ``separations`` is empty, or has each center's distance to its nearest neighbor.
    ``quantization_errors`` is empty, or has the results of `quantize` for parts of the centers.
    If one of those is out of range, the program stops.
    """
    rtol = errors[RELATIVE_ERROR]
    for bound in range(len(total_drift)):
        previous_total_drift[bound] = total_drift[bound]
    for j in range(len(distances)):
        is_moved = not distances[j] < 0
        drift[j + 1] = (distances[j] * is_moved + errors[UNDERFLOW]) * errors[SCALE] * (1 + rtol)
        bound = bound_indices[j]
        total = (previous_total_drift[bound] + drift[j + 1]) * (1 + 2 * get_eps(drift))
        if is_moved and total > total_drift[bound]:
            total_drift[bound] = total
        if len(separations):
            # An item within half the distance to its center's nearest neighbor keeps its label.
            radius = separations[j] * (0.5 - rtol) - 2 * errors[UNDERFLOW]
            safe_radii[j + 1] = radius * errors[SCALE]
    for part in range(len(quantization_errors)):
        if quantization_errors[part, 1]:
            errors[CENTER_ERROR] = np.inf
            cursor[STOP] = 1
            return
        if part == 0 or quantization_errors[part, 0] > errors[CENTER_ERROR]:
            errors[CENTER_ERROR] = quantization_errors[part, 0]


@helper
def filter_by_bounds(
    start: int,
    stop: int,
    drift: Floats,
    safe_radii: Floats,
    labels: Ints,
    upper: Floats,
    lower: Floats,
    offset: np.floating,
    rows: Ints,
) -> int:
    """Add each center's drift to its items' upper bounds, and return the number of unpruned items.

    ``rows`` receives the items whose bounds allow a nearer center. ``lower`` is empty, or has one
    bound per item, stored plus ``offset``.
    """
    lane_count = get_lane_count(upper)
    count = 0
    round_up = 1 + 2 * get_eps(upper)
    vector_stop = stop - (stop - start) % lane_count
    for i in range(start, vector_stop, lane_count):
        upper_bound = multiply(add(load(upper, i), gather(drift, labels, i)), round_up)
        store(upper, i, upper_bound)
        lower_bound = gather(safe_radii, labels, i)
        if len(lower):
            lower_bound = maximum(lower_bound, subtract(load(lower, i), offset))
        bits = mask_less_equal(lower_bound, upper_bound)
        for lane in range(0, lane_count, 8):
            count = append_set_bits(rows, count, i + lane, bits >> lane & 255)
    for i in range(vector_stop, stop):  # Remainder rows are never pruned.
        rows[count] = i
        upper[i] = np.inf
        count += 1
    return count


@job_kernel
def assign_hamerly(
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
    should_prefetch: int,
    narrow: NarrowFlag,
) -> None:
    """Assign with one lower bound per item: an unpruned item is scanned against all panels.

    If ``should_prefetch``, unpruned rows are prefetched, so that their cache misses overlap.
    """
    row_count = len(items)
    block_size = get_block_size(items.shape[1])
    zero = signed(0)
    scale_up = 1 + errors[RELATIVE_ERROR]
    scale_down = 1 - errors[RELATIVE_ERROR]
    atol = errors[CENTER_ERROR] + item_error[0]
    offset = total_drift[0]
    rows = np.empty(block_size + TILE_ROWS, np.int64)
    top_two = np.empty((4, block_size + PADDING), items.dtype)
    columns = upper[:0] if narrow is None else allocate_columns(items, block_size + PADDING)
    move_count = distance_count = 0
    for start in range(0, row_count, block_size):
        stop = min(start + block_size, row_count)
        count = filter_by_bounds(start, stop, drift, safe_radii, labels, upper, lower, offset, rows)
        for index in range(count if should_prefetch else 0):
            prefetch_row(items, rows[index])
        if narrow is None:
            scan_panels(
                formula, items, rows, zero, count, panels, zero, len(panels), top_two, upper[:0]
            )
        else:
            scan_narrow(formula, items, rows, count, panels, top_two, columns)
        distance_count += count * len(centers)
        # Convert the top two to bounds and labels, one register at a time.
        nearest = top_two[ROOT]
        second_nearest = top_two[SECOND_ROOT]
        new_labels = top_two[LABEL]
        for index in range(0, count, get_lane_count(items)):
            first = load(nearest, index)
            second = load(second_nearest, index)
            upper_bound = add(multiply(first, scale_up), atol)
            if is_quantized(formula):
                lower_bound = subtract(multiply(second, scale_down), atol)
                store(
                    new_labels,
                    index,
                    where_less(upper_bound, lower_bound, load(new_labels, index), AMBIGUOUS),
                )
                second = where_less(upper_bound, lower_bound, second, first)
            store(nearest, index, upper_bound)
            store(second_nearest, index, subtract(multiply(add(second, offset), scale_down), atol))
        for index in range(count):
            i = unsigned(rows[index])
            label = np.int32(new_labels[index])
            source = labels[i]
            labels[i] = label
            upper[i] = nearest[index]
            lower[i] = second_nearest[index]
            moved[unsigned(move_count)] = i
            sources[unsigned(move_count)] = source
            move_count += label != source
    counts[0, MOVED_COUNT] = move_count
    counts[0, CALL_COUNT] = distance_count
