"""Top-k search: filter all centers by approximate distance, then rerank by exact distance."""

import numpy as np

from kmeans.kernels.formula import Formula
from kmeans.kernels.jit import helper, kernel, signed, unsigned
from kmeans.kernels.pairwise import fill_pairwise
from kmeans.kernels.rows import prefetch_row
from kmeans.kernels.simd.lanes import (
    count_trailing_zeros,
    get_lane_count,
    get_tiny,
    load,
    mask_less_equal,
    minimum,
    store,
)
from kmeans.kernels.simd.reduced import accumulate, compute_pair, finalize, is_nearer
from kmeans.protocols import Floats, Ints

_BLOCK_ENTRIES = 1 << 17
_MAX_UNTILED_ROWS = 2  # So few rows would leave most of a tile empty.


@kernel
def find_top_k(
    formula: Formula,
    items: Floats,
    centers: Floats,
    rtol: float,
    filter_formula: Formula,
    filter_items: Floats,
    panels: Floats,
    atol: float,
    neighbor_count: int,
) -> tuple[Ints, Floats]:
    """Return each item's ``neighbor_count`` nearest centers, in order, and their reduced distances.

    ``filter_items`` and ``panels`` may be quantized: ``atol`` bounds the absolute error of the
    square root of ``filter_formula``. ``rtol`` bounds the relative error of any distance.
    """
    labels = np.empty((len(items), neighbor_count), np.int32)
    top_k = np.empty((len(items), neighbor_count), items.dtype)
    lane_count = get_lane_count(panels)
    slot_count = len(panels) * lane_count
    block_size = max(_BLOCK_ENTRIES // slot_count // 16, 1) * 16
    matrix = np.empty((min(block_size, len(items)), slot_count), panels.dtype)
    minima = np.empty(
        min(2 * neighbor_count // lane_count + 1, len(panels)) * lane_count, panels.dtype
    )
    candidates = np.empty(slot_count, np.int64)
    reduced = np.empty(slot_count, items.dtype)
    for start in range(0, len(items), block_size):
        count = min(block_size, len(items) - start)
        if count > _MAX_UNTILED_ROWS:
            fill_pairwise(
                filter_formula, filter_items[start : start + count], panels, matrix[:count]
            )
        for i in range(start, start + count):
            row = matrix[i - start]
            if count <= _MAX_UNTILED_ROWS:
                _fill_row(filter_formula, filter_items[i], panels, row)
            radius = (np.sqrt(_compute_threshold(row, minima, neighbor_count)) + 2 * atol) * (
                1 + 8 * rtol
            )
            limit = row.dtype.type(radius * radius + get_tiny(row))
            candidate_count = 0
            for index in range(0, slot_count, lane_count):
                bits = mask_less_equal(load(row, index), limit)
                while bits:
                    j = index + count_trailing_zeros(bits)
                    bits &= bits - 1
                    if j < len(centers):
                        prefetch_row(centers, j)
                        candidates[candidate_count] = j
                        candidate_count = candidate_count + 1
            for index in range(candidate_count):
                reduced[index] = compute_pair(formula, items, i, centers, candidates[index])
            _insert_top_k(
                formula,
                items,
                i,
                centers,
                candidates[:candidate_count],
                reduced,
                rtol,
                labels[i],
                top_k[i],
            )
    return labels, top_k


@helper
def _fill_row(formula: Formula, item: Floats, panels: Floats, row: Floats) -> None:
    """`fill_pairwise` for one item."""
    lane_count = get_lane_count(panels)
    length = panels.shape[1]
    for p in range(len(panels)):
        sums = load(panels, (p * length + len(item)) * lane_count)
        for c in range(len(item)):
            sums = accumulate(
                formula, c, sums, item[c], load(panels, (p * length + c) * lane_count)
            )
        store(row, p * lane_count, finalize(formula, sums))


@helper
def _compute_threshold(row: Floats, minima: Floats, neighbor_count: int) -> float:
    """Bound the ``neighbor_count``-th smallest of ``row`` from above, by strided minima."""
    lane_count = get_lane_count(row)
    for first in range(0, len(minima), lane_count):
        best = load(row, first)
        for index in range(first + len(minima), len(row), len(minima)):
            best = minimum(best, load(row, index))
        store(minima, first, best)
    bound = np.inf
    for value in minima:
        rank = 0
        for index in range(len(minima)):
            rank += minima[unsigned(index)] <= value
        bound = min(bound, value if rank >= neighbor_count else np.inf)
    return bound


@helper
def _insert_top_k(
    formula: Formula,
    items: Floats,
    i: int,
    centers: Floats,
    candidates: Ints,
    reduced: Floats,
    rtol: float,
    labels: Ints,
    top_k: Floats,
) -> None:
    """Insertion-sort the nearest ``candidates`` into ``labels`` and ``top_k``."""
    for index, j in enumerate(candidates):
        for rank in range(min(index, len(labels)), -1, -1):
            other = signed(labels[rank - 1])
            other_reduced = top_k[rank - 1]
            is_better = rank > 0 and is_nearer(
                formula, items, i, centers, j, reduced[index], other, other_reduced, rtol
            )
            if rank < len(labels):
                entry = (other, other_reduced) if is_better else (j, reduced[index])
                labels[rank], top_k[rank] = entry
            if not is_better:
                break
    for rank in range(1, len(labels)):  # Near ties were ordered by sums with other rounding.
        top_k[rank] = max(top_k[rank], top_k[rank - 1])
