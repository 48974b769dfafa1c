"""Nearest-center scan for low-dimensional items, vectorized over items instead of centers.

Kernels that can use it take an argument ``narrow``, from `get_narrow_flag`. Where that is
`None`, numba prunes the branch, which shortens compilation.
"""

from typing import Literal, TypeAlias

import numpy as np

from kmeans.kernels.formula import Formula
from kmeans.kernels.jit import helper, inlined, signed, unsigned
from kmeans.kernels.scan import LABEL, ROOT, SECOND_ROOT
from kmeans.kernels.simd.lanes import (
    STRIP_REGISTERS,
    full_like,
    get_lane_count,
    load_strip,
    maximum,
    minimum,
    store,
    where_less,
)
from kmeans.kernels.simd.processor import REGISTER_BYTES
from kmeans.kernels.simd.reduced import accumulate, compute_root, finalize
from kmeans.protocols import Floats, Ints

NarrowFlag: TypeAlias = Literal[1] | None

_MAX_FEATURES = 6  # Up to here, transposing items costs less than reducing across lanes.


def get_narrow_flag(feature_count: int) -> NarrowFlag:
    """Return 1 if `scan_narrow` is the faster scan for ``feature_count``, else `None`."""
    return 1 if feature_count <= _MAX_FEATURES else None


@inlined
def allocate_columns(items: Floats, capacity: int) -> Floats:
    """Allocate the register-aligned buffer into which `scan_narrow` transposes items."""
    columns = np.empty(items.shape[1] * capacity + get_lane_count(items), items.dtype)
    for index in range(len(columns)):
        columns[index] = 0  # Uninitialized memory could hold denormals, which are slow.
    return columns[-signed(columns.ctypes.data) % REGISTER_BYTES // columns.itemsize :]


@helper
def scan_narrow(
    formula: Formula,
    items: Floats,
    rows: Ints,
    count: int,
    panels: Floats,
    top_two: Floats,
    columns: Floats,
) -> None:
    """Scan ``rows[:count]`` against all panels. Fills ``top_two``, except its `REDUCED` row."""
    feature_count = items.shape[1]
    capacity = top_two.shape[1]
    lane_count = get_lane_count(items)
    for c in range(feature_count):
        column = columns[c * capacity :]
        for index in range(count):
            column[index] = items[unsigned(rows[index]), c]
    for index in range(0, count, STRIP_REGISTERS * lane_count):
        zeros = label = full_like(load_strip(columns, index), 0.0)
        best = second = full_like(zeros, np.inf)
        for slot in range(len(panels) * lane_count):
            p, lane = divmod(unsigned(slot), unsigned(lane_count))
            center_index = panels[p, unsigned(feature_count + 1), lane]
            if center_index < 0:
                continue
            reduced = zeros
            for c in range(feature_count):
                x = load_strip(columns, c * capacity + index)
                reduced = accumulate(formula, c, reduced, x, panels[p, unsigned(c), lane])
            reduced = finalize(formula, reduced)
            second = minimum(second, maximum(best, reduced))
            label = where_less(reduced, best, center_index, label)
            best = minimum(best, reduced)
        store(top_two, ROOT * capacity + index, compute_root(formula, best))
        store(top_two, SECOND_ROOT * capacity + index, compute_root(formula, second))
        store(top_two, LABEL * capacity + index, label)
