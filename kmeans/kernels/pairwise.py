"""Brute-force kernels: pairwise distances, paired distances and nearest centers."""

import numpy as np

from kmeans.kernels.columns import count_non_missing
from kmeans.kernels.formula import Formula
from kmeans.kernels.jit import kernel, signed, unsigned
from kmeans.kernels.narrow import NarrowFlag, allocate_columns, get_narrow_flag, scan_narrow
from kmeans.kernels.scan import LABEL, PADDING, ROOT, SECOND_ROOT, scan_panels
from kmeans.kernels.simd.lanes import TILE_ROWS, get_lane_count, load, store
from kmeans.kernels.simd.reduced import compute_pair, compute_tile
from kmeans.kernels.team import ByRow, map_rows
from kmeans.protocols import Floats, Ints

_BLOCK_ENTRIES = 1 << 16  # A block of items stays in the cache across all panels.
_PANEL_ROW_SECONDS = 3e-10


@kernel
def fill_pairwise(formula: Formula, items: Floats, panels: Floats, matrix: Floats) -> None:
    """Set ``matrix[i, j]`` to the reduced distance between item i and center j."""
    row_count, k = matrix.shape
    lane_count = get_lane_count(items)
    block_size = min(max(_BLOCK_ENTRIES // (items.shape[1] + k), 4 * TILE_ROWS), 1024)
    rows = np.empty(block_size + TILE_ROWS, np.int64)
    tile = np.empty(TILE_ROWS * lane_count, items.dtype)
    for start in range(0, row_count, block_size):
        count = min(block_size, row_count - start)
        for index in range(count + TILE_ROWS):
            rows[index] = start + min(index, count - 1)
        # Reverse order overwrites what the last panel's unused lanes write to the next row.
        for p in range(len(panels) - 1, -1, -1):
            for index in range(0, count, TILE_ROWS):
                store(tile, 0, compute_tile(formula, items, rows, index, panels, p))
                for row in range(min(TILE_ROWS, count - index)):
                    i = start + index + row
                    if i * k + (p + 1) * lane_count <= row_count * k:
                        store(matrix, i * k + p * lane_count, load(tile, row * lane_count))
                    else:
                        for lane in range(min(lane_count, k - p * lane_count)):
                            matrix[i, p * lane_count + lane] = tile[row * lane_count + lane]


@kernel
def fill_paired(
    formula: Formula, items: Floats, centers: Floats, labels: Ints, out: Floats
) -> None:
    """Set ``out[i]`` to the reduced distance between item i and center ``labels[i]``."""
    for i in range(len(items)):
        out[i] = compute_pair(formula, items, i, centers, signed(labels[i]))


def estimate_scan_seconds(row_count: int, panels: Floats) -> float:
    """The approximate time to compare rows with all panels. It only sizes jobs."""
    panel_height: int = panels.shape[1]
    return row_count * (len(panels) + 1) * (panel_height + 4) * _PANEL_ROW_SECONDS


def find_nearest(formula: Formula, items: Floats, panels: Floats) -> tuple[Ints, Floats, Floats]:
    """Return each item's nearest center, and the roots of its two smallest reduced distances."""
    feature_count = items.shape[1]
    if formula.unscaled is None or np.isnan(panels).any():
        labels = np.empty(len(items), np.int32)
        first = np.empty(len(items), items.dtype)
        second = np.empty(len(items), items.dtype)
        narrow = None if formula.unscaled else get_narrow_flag(feature_count)
        inputs = formula, ByRow(items), panels, narrow
        outputs = ByRow(labels), ByRow(first), ByRow(second)
        seconds = estimate_scan_seconds(len(items), panels)
        map_rows(fill_nearest, *inputs, *outputs, row_count=len(items), seconds=seconds)
        return labels, first, second
    # With complete centers, an item's sums share one scale factor. Applying it last creates no
    # ties by rounding, so the labels match those of the assignment kernels.
    labels, first, second = find_nearest(formula.unscaled, items, panels)
    factors = (feature_count / np.maximum(count_non_missing(items), 1, dtype=items.dtype)) ** (
        1 / formula.root
    )
    return labels, first * factors, second * factors


@kernel
def fill_nearest(
    formula: Formula,
    items: Floats,
    panels: Floats,
    narrow: NarrowFlag,
    labels: Ints,
    first: Floats,
    second: Floats,
) -> None:
    """Write the results of `find_nearest` to the last three arguments."""
    row_count = len(items)
    dtype = items.dtype
    zero = signed(0)
    block_size = signed(256)
    rows = np.empty(block_size + TILE_ROWS, np.int64)
    top_two = np.empty((4, block_size + PADDING), dtype)
    columns = first[:0] if narrow is None else allocate_columns(items, block_size + PADDING)
    for start in range(0, row_count, block_size):
        count = min(block_size, row_count - start)
        for index in range(count):
            rows[index] = start + index
        if narrow is None:
            scan_panels(
                formula, items, rows, zero, count, panels, zero, len(panels), top_two, first[:0]
            )
        else:
            scan_narrow(formula, items, rows, count, panels, top_two, columns)
        for index in range(count):
            i = unsigned(start + index)
            labels[i] = top_two[LABEL, index]
            first[i] = top_two[ROOT, index]
            second[i] = top_two[SECOND_ROOT, index]
