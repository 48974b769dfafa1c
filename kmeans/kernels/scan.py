"""Nearest-center scan, vectorized over the centers of a panel."""

import numpy as np

from kmeans.kernels.formula import Formula
from kmeans.kernels.jit import helper
from kmeans.kernels.rows import pad_rows
from kmeans.kernels.simd.lanes import (
    TILE_ROWS,
    full_like,
    get_lane_count,
    load,
    maximum,
    minimum,
    store,
    where_less,
)
from kmeans.kernels.simd.reduced import compute_tile, store_top_two
from kmeans.protocols import Floats, Ints

REDUCED, ROOT, SECOND_ROOT, LABEL = range(4)
"""The rows of a ``top_two`` array, which has a column for each item scanned.

They hold the smallest reduced distance, its root, the root of the second smallest, and the label.
"""

PADDING = 64
"""The number of extra columns in ``top_two``, because scans store full registers."""

AMBIGUOUS = -2.0
"""The label of an item whose two nearest centers are within the quantization error of a tie."""


@helper
def scan_panels(
    formula: Formula,
    items: Floats,
    rows: Ints,
    start: int,
    stop: int,
    panels: Floats,
    first_panel: int,
    panel_count: int,
    top_two: Floats,
    lane_minima: Floats,
) -> None:
    """Fill ``top_two`` for ``rows[start:stop]`` against ``panels[first_panel:][:panel_count]``.

    ``lane_minima``, unless empty, receives each item's smallest reduced distance per lane. Rows are
    processed in full tiles, so each array needs one tile of padding.
    """
    panel_height = panels.shape[1]
    lane_count = get_lane_count(items)
    pad_rows(rows, stop)
    for index in range(start, stop, TILE_ROWS):
        best = compute_tile(formula, items, rows, index, panels, first_panel)
        second = full_like(best, np.inf)
        label = full_like(best, load(panels, ((first_panel + 1) * panel_height - 1) * lane_count))
        for p in range(first_panel + 1, first_panel + panel_count):
            reduced = compute_tile(formula, items, rows, index, panels, p)
            second = minimum(second, maximum(best, reduced))
            label = where_less(
                reduced, best, load(panels, ((p + 1) * panel_height - 1) * lane_count), label
            )
            best = minimum(best, reduced)
        store_top_two(formula, top_two, index - start, best, second, label)
        if len(lane_minima):
            store(lane_minima, (index - start) * lane_count, best)
