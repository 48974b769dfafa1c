"""Allocates the buffers of `kmeans.kernels.cells`, and unpacks its results."""

from math import log
from typing import NamedTuple

import numpy as np

from kmeans.backends.dense.small import FORMULA, allocate_buffers
from kmeans.kernels.cells import fit_cell
from kmeans.kernels.jit import get_read_only
from kmeans.kernels.simd.lanes import TILE_ROWS
from kmeans.kernels.small_fits import SPLIT_CALLS_PER_ITEM
from kmeans.kernels.small_lloyd import FIRST, LABEL
from kmeans.protocols import Floats, Ints

# float32 resolves a mean cost down to about this fraction of a center's squared offset.
_MIN_RELATIVE_COST = 1e-10


class CellRun(NamedTuple):
    """Means, labels and the sum of squares; and the fields of `SplitMergeCosts`, if estimated."""

    means: Floats
    labels: Ints
    cost: float
    estimates: tuple[Floats, Ints, Floats, Floats] | None
    distance_calls: int


def run_cell(
    rows: Floats,
    weights: Floats,
    start: int | Floats,
    pass_count: int,
    estimates_moves: bool,
    rng: np.random.Generator,
) -> CellRun | None:
    """Euclidean k-means from the centers ``start``, or from that many k-means++ seeds.

    It computes in float32, which is twice as fast and suffices for a start. The result is `None`
    if that is too coarse, if the rows are all equal, or if rows or weights have extreme magnitudes.
    """
    is_rounded = rows.dtype != np.float32
    origin = rows[0] * is_rounded
    rows = get_read_only(
        _subtract_origin(rows, origin) if is_rounded else np.ascontiguousarray(rows)
    )
    weights = weights.astype(np.float64)
    row_count, feature_count = rows.shape
    if isinstance(start, int):
        centers = np.empty((start, feature_count), np.float32)
        trial_count = min(int(2 + log(start)), TILE_ROWS)
    else:
        centers = _subtract_origin(start, origin)
        trial_count = 0
    k = len(centers)
    uniforms = rng.random(k * (trial_count + 2))
    neighbors = np.arange(k if estimates_moves else 0)
    workspace, splits = allocate_buffers(rows, k, row_count)
    schedule = uniforms, trial_count, pass_count
    scan_count = fit_cell(FORMULA, rows, weights, *schedule, centers, neighbors, workspace, splits)
    if not scan_count:
        return None

    state = workspace.state[:, :row_count]
    cost = float((weights * state[FIRST]).sum())
    if is_rounded and cost < _MIN_RELATIVE_COST * weights.sum() * float(abs(centers).max()) ** 2:
        return None
    calls = row_count * k * (trial_count + scan_count)
    estimates = None
    if estimates_moves:
        gains, removal_costs, _ = splits.estimates
        estimates = removal_costs, neighbors, gains, splits.centers + origin
        calls += row_count * SPLIT_CALLS_PER_ITEM + k * k
    return CellRun(centers + origin, state[LABEL].astype(np.int32), cost, estimates, calls)


def _subtract_origin(rows: Floats, origin: Floats) -> Floats:
    offsets = np.empty(rows.shape, np.float32)
    with np.errstate(over="ignore"):  # The kernel rejects infinite rows.
        np.subtract(rows, origin, out=offsets)
    return offsets
