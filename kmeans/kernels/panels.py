"""Packing of centers into panels for the SIMD kernels.

A panel holds one center per register lane, transposed: row ``c`` is coordinate ``c`` of each. Two
more rows follow: the initial value of each reduced distance, and the center indices. The initial
value of an unused lane is infinity, so it is never the nearest.
"""

import numpy as np

from kmeans.kernels.jit import kernel, unsigned
from kmeans.kernels.program import Split
from kmeans.kernels.simd.lanes import get_lane_count
from kmeans.kernels.simd.processor import REGISTER_BYTES
from kmeans.kernels.team import get_current_team, should_divide
from kmeans.protocols import Floats, Ints

_ALL_MOVED = np.empty(0)
_VALUE_SECONDS = 5e-10


def get_panel_size(dtype: np.dtype[np.floating]) -> int:
    """Return the number of centers per panel."""
    return REGISTER_BYTES // dtype.itemsize


def allocate_aligned(count: int, dtype: np.dtype[np.floating]) -> Floats:
    """Allocate ``count`` register-aligned zeros, so that no load spans two cache lines."""
    padded = np.zeros(count + get_panel_size(dtype), dtype)
    start = -padded.__array_interface__["data"][0] % REGISTER_BYTES // dtype.itemsize
    return padded[start : start + count]


def make_panels(centers: Floats, order: Ints | None = None) -> Floats:
    """Pack ``centers[order]`` into panels. An index of -1 leaves a lane unused."""
    order = np.arange(len(centers)) if order is None else order
    panel_size = get_panel_size(centers.dtype)
    panel_height = centers.shape[1] + 2
    panels = allocate_aligned(
        -(-len(order) // panel_size) * panel_height * panel_size, centers.dtype
    )
    panels = panels.reshape(-1, panel_height, panel_size)
    if len(panels) < 2 or not should_divide(panels.size * _VALUE_SECONDS):
        fill_panels(centers, order, panels, _ALL_MOVED)
    else:
        call = fill_panels, centers, Split(order, panel_size), Split(panels, 1), _ALL_MOVED
        get_current_team().run_phase(len(panels), call)
    return panels


@kernel
def fill_panels(centers: Floats, order: Ints, panels: Floats, distances: Floats) -> None:
    """Write the centers to ``panels``; with ``distances`` from `move_centers`, those that moved."""
    feature_count = centers.shape[1]
    panel_size = get_lane_count(centers)
    for slot in range(len(panels) * panel_size):
        p, lane = divmod(slot, panel_size)
        j = order[slot] if slot < len(order) else -1
        if j >= 0 and len(distances) and distances[j] < 0:
            continue
        for c in range(feature_count if j >= 0 else 0):
            panels[p, c, lane] = centers[unsigned(j), c]
        panels[p, feature_count, lane] = np.inf if j < 0 else 0
        panels[p, feature_count + 1, lane] = j
