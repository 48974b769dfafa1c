"""Scalar quantization of Euclidean vectors to int16, for faster scans in less memory.

A quantized row is a sequence of 32-bit words, each with two coordinates. The words are typed as
float32, so that panels and kernels treat them as coordinates. Items and centers are laid out
so that their dot product, the formula `QUANTIZED`, is half their squared distance, rounded up::

    item     x  ...   high  low   BASE  1       where high * BASE + low = |x|² / 2
    center  -c  ...   BASE  1     high  low     where high * BASE + low = |c|² / 2

The product is exact, so the only error is the quantization error of the two vectors. If that
could change the nearest center, the item is labelled `AMBIGUOUS`, and `resolve_near_ties`
computes its distances from the original vectors.

Rows with missing values hold only their coordinates, with `MISSING` for NaN. Their formula,
`QUANTIZED_PARTIAL`, sums the squared differences of the others, which is exact too.
"""

import numpy as np

from kmeans.kernels.formula import MISSING, Formula
from kmeans.kernels.hamerly import AMBIGUOUS_COUNT, CENTER_ERROR, MOVED_COUNT, RELATIVE_ERROR
from kmeans.kernels.jit import helper, inlined_reduction, job_kernel, kernel, signed, unsigned
from kmeans.kernels.rows import pad_rows, prefetch_row
from kmeans.kernels.scan import AMBIGUOUS
from kmeans.kernels.simd.lanes import (
    TILE_ROWS,
    count_trailing_zeros,
    get_lane_count,
    load,
    mask_less_equal,
    store,
)
from kmeans.kernels.simd.reduced import compute_pair, compute_tile, is_nearer
from kmeans.protocols import Floats, Ints

MAX_NORM = 32_000
"""The maximum norm of a quantized vector.

A panel's unused lanes start from infinity, whose bits as an integer exceed any product of two.
"""
MAX_PARTIAL_NORM = MAX_NORM // 2
"""The maximum norm of rows with missing values, whose differences must fit 16 bits."""
ROOT_RTOL = 1e-6
"""The relative error of taking a reduced distance's root in float32."""

_BASE = 32_767
_BLOCK_SIZE = 64
_SQRT_HALF = 0.5**0.5


def count_words(feature_count: int, skips_missing: bool = False) -> int:
    """Return the number of 32-bit words in a quantized row."""
    return (feature_count + 1) // 2 + (0 if skips_missing else 2)


@kernel
def quantize(vectors: Floats, out: Ints, errors: Floats, origin: Floats, scale: Floats) -> None:
    """Fill the int16 matrix ``out`` with items, or with centers if ``scale[0]`` is negative.

    ``errors[0]`` receives the maximum error of a root, and the number of vectors whose norm exceeds
    `MAX_NORM`. Such an item has one reduced distance to every center, so it is always `AMBIGUOUS`.
    """
    end = out.shape[1] - 4
    float_type = vectors.dtype.type
    norm_column = end if scale[0] > 0 else end + 2
    base_column = end + 2 if scale[0] > 0 else end
    max_error = float_type(0)
    overflow_count = 0
    for i in range(len(vectors)):
        out[i, end - 1] = 0
        squared_norm, squared_error = _round_vector(
            vectors[i], origin, float_type(scale[0]), out[i]
        )
        if squared_norm <= MAX_NORM * MAX_NORM:
            integer_norm = np.int32(1)
            for c in range(end):
                integer_norm = np.int32(integer_norm + np.int32(out[i, c]) * np.int32(out[i, c]))
            out[i, norm_column], out[i, norm_column + 1] = divmod(
                np.uint32(integer_norm) >> 1, np.uint32(_BASE)
            )
            out[i, base_column] = _BASE
            out[i, base_column + 1] = 1
            max_error = max(max_error, squared_error)
        else:  # Zero except for ``high``, which is multiplied by a center's BASE.
            for c in range(end + 4):
                out[i, c] = _BASE * (c == norm_column)
            overflow_count += 1
    # The margin covers float rounding. Rounding up the halved squares adds at most 1 to a root:
    # 0.5 for either side.
    errors[0, 0] = 1.01 * (np.sqrt(max_error) + 0.01) * _SQRT_HALF + 0.5
    errors[0, 1] = overflow_count


@kernel
def quantize_partial(
    vectors: Floats, out: Ints, errors: Floats, origin: Floats, scale: Floats
) -> None:
    """`quantize` for items with missing values, and for their centers, which are complete."""
    float_type = vectors.dtype.type
    factor = float_type(abs(scale[0]))
    overflow_count = 0
    max_error = float_type(0)
    for i in range(len(vectors)):
        out[i, -1] = 0
        squared_norm, squared_error = _round_partial(vectors[i], origin, factor, out[i])
        if squared_norm <= MAX_PARTIAL_NORM * MAX_PARTIAL_NORM:
            max_error = max(max_error, squared_error)
        else:
            for c in range(out.shape[1]):
                out[i, c] = MISSING
            overflow_count += 1
    errors[0, 0] = 1.01 * (np.sqrt(max_error) + 0.01)
    errors[0, 1] = overflow_count


@inlined_reduction
def _round_partial(
    vector: Floats, origin: Floats, scale: np.floating, out: Ints
) -> tuple[np.floating, np.floating]:
    """`_round_vector`, with `MISSING` for NaN."""
    squared_norm = squared_error = zero = vector.dtype.type(0)
    for c in range(len(vector)):
        is_missing = np.isnan(vector[c])
        scaled = zero if is_missing else (vector[c] - origin[c]) * scale
        rounded = np.rint(scaled)
        out[c] = MISSING if is_missing else np.int32(rounded)
        squared_norm = squared_norm + rounded * rounded
        squared_error = squared_error + (scaled - rounded) * (scaled - rounded)
    return squared_norm, squared_error


@inlined_reduction
def _round_vector(
    vector: Floats, origin: Floats, scale: np.floating, out: Ints
) -> tuple[np.floating, np.floating]:
    """Shift, scale and round ``vector``. Returns its squared norm and squared rounding error."""
    squared_norm = squared_error = vector.dtype.type(0)
    for c in range(len(vector)):
        scaled = (vector[c] - origin[c]) * scale
        rounded = np.rint(scaled)
        out[c] = np.int32(rounded)
        squared_norm = squared_norm + rounded * rounded
        squared_error = squared_error + (scaled - rounded) * (scaled - rounded)
    return squared_norm, squared_error


@job_kernel
def resolve_near_ties(
    formula: Formula,
    items: Floats,
    centers: Floats,
    quantized_formula: Formula,
    quantized: Floats,
    panels: Floats,
    errors: Floats,
    item_error: Floats,
    labels: Ints,
    upper: Floats,
    moved: Ints,
    sources: Ints,
    counts: Ints,
) -> None:
    """Label the `AMBIGUOUS` rows exactly, and remove from ``moved`` those that keep their label.

    ``upper`` bounds an item's quantized distance to its nearest center. `kmeans.kernels.hamerly`
    describes the other arguments.
    """
    rtol = errors[RELATIVE_ERROR] - ROOT_RTOL
    atol = errors[CENTER_ERROR] + item_error[0]
    candidate_count = counts[0, MOVED_COUNT]
    rows = np.empty(candidate_count + TILE_ROWS, np.int64)
    count = signed(0)
    for index in range(candidate_count):
        rows[unsigned(count)] = moved[index]
        count += labels[unsigned(moved[index])] == AMBIGUOUS
    pad_rows(rows, count)

    # A second quantized scan selects the candidates for exact distances.
    lane_count = get_lane_count(panels)
    center_indices = panels[:, -1]
    tile = np.empty(TILE_ROWS * lane_count, panels.dtype)
    best_reduced = np.empty(count, items.dtype)
    for start in range(0, count, _BLOCK_SIZE):
        for p in range(len(panels)):
            for index in range(start, min(start + _BLOCK_SIZE, count)):
                i = rows[index]
                row = index % TILE_ROWS
                if p == 0:
                    prefetch_row(items, rows[min(index + TILE_ROWS, count - 1)])
                if row == 0:
                    store(
                        tile, 0, compute_tile(quantized_formula, quantized, rows, index, panels, p)
                    )
                radius = (upper[unsigned(i)] + atol) * (1 + 4 * (rtol + ROOT_RTOL))
                bits = mask_less_equal(load(tile, row * lane_count), radius * radius)
                while bits:
                    j = signed(center_indices[p, count_trailing_zeros(bits)])
                    bits &= bits - 1
                    if j >= 0:
                        _update_label(
                            formula, items, i, centers, j, rtol, labels, best_reduced, index
                        )

    move_count = 0
    for index in range(candidate_count):
        moved[unsigned(move_count)] = moved[index]
        sources[unsigned(move_count)] = sources[index]
        move_count += labels[unsigned(moved[index])] != sources[index]
    counts[0, MOVED_COUNT] = move_count
    counts[0, AMBIGUOUS_COUNT] = count


@helper
def _update_label(
    formula: Formula,
    items: Floats,
    i: int,
    centers: Floats,
    j: int,
    rtol: float,
    labels: Ints,
    best_reduced: Floats,
    index: int,
) -> None:
    """Assign item i to center j if that is nearer than ``best_reduced[index]``."""
    reduced = compute_pair(formula, items, i, centers, j)
    label = signed(labels[i])
    if label == AMBIGUOUS or is_nearer(
        formula, items, i, centers, j, reduced, label, best_reduced[index], rtol
    ):
        labels[i] = j
        best_reduced[index] = reduced
