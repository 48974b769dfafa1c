"""The optimal k-means or k-medians of numbers, in a time that hardly depends on k.

Optimal clusters are ranges of the sorted values. A *sweep* finds the best partition in which each
boundary moves at most to the next one, all in one direction. Because costs are a Monge array, a
partition that no sweep improves is a global optimum: for a shortest suboptimal run of clusters,
clipping its optimum to those limits also lowers the cost. Few sweeps are needed from the solution
for a coarser copy of the values.
"""

import numpy as np

from kmeans.kernels.univariate import optimize_boundaries
from kmeans.protocols import Floats, Ints

_COARSENING_FACTOR = 16
_MIN_GROUPS_PER_CLUSTER = 4
_MIN_GROUPS = 256
_CLIPPING_ROUNDS = 8
_SHORT_SWEEP_DIVISOR = 32  # Short sweeps come first, so that full ones seldom need repeating.
_MIN_RELATIVE_GAIN = 1e-14  # Rounding error must not prolong a search among tied partitions.


def solve_univariate(
    values: Floats, weights: Floats | None, k: int, power: float, max_count: int
) -> Floats | None:
    """`Backend.find_optimal_centers` for a flat array, and a power of 1 or 2."""
    values, weights = _merge_duplicates(values, weights)
    if len(values) <= k:
        return values
    if len(values) > max_count:
        return None
    boundaries = _find_boundaries(values, weights, k, power)
    if power == 2:
        return _compute_means(values, weights, boundaries)[0]
    # Each cluster's weights are scaled to a sum of 1, so that a light one keeps its digits.
    totals = np.add.reduceat(weights, boundaries[:-1])
    cumulative = np.cumsum(weights / totals.repeat(np.diff(boundaries)))
    return values[cumulative.searchsorted(np.arange(k) + 0.5)]


def _merge_duplicates(values: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    """The sorted distinct values of positive weight, and their relative weights, in float64."""
    if weights is None:
        values = np.sort(values)
    else:
        weights = weights / np.float64(weights.max())
        rows = np.flatnonzero(weights)
        rows = rows[values[rows].argsort()]
        values = values[rows]
        weights = weights[rows]
    edges = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1], [True]]))
    totals = np.diff(edges) if weights is None else np.add.reduceat(weights, edges[:-1])
    return values[edges[:-1]].astype(np.float64, copy=False), totals.astype(np.float64, copy=False)


def _find_boundaries(values: Floats, weights: Floats, k: int, power: float) -> Ints:
    """The k + 1 boundaries of an optimal partition of more than k distinct values."""
    group_count = max(len(values) // _COARSENING_FACTOR, _MIN_GROUPS_PER_CLUSTER * k, _MIN_GROUPS)
    is_coarsened = k > 2 and 2 * group_count < len(values)
    boundaries = _divide_by_density(values, weights, group_count if is_coarsened else k, power)
    if is_coarsened:
        coarse = _compute_means(values, weights, boundaries)
        boundaries = boundaries[_find_boundaries(*coarse, k, power)]
    costs = np.empty(len(values) + k + 1)
    workspaces = np.empty((3, len(values) + 1)), costs, np.empty(len(costs), np.int32)

    def run_sweep(boundaries: Ints, direction: int, divisor: int) -> tuple[Ints, float]:
        steps = -(-np.diff(boundaries) // divisor)
        limits = boundaries.copy()
        limits[1:-1] += steps[1:] if direction == 1 else -steps[:-1]
        lower, upper = (boundaries, limits)[::direction]
        moved = np.empty_like(boundaries)
        cost = optimize_boundaries(values, weights, power == 2, lower, upper, *workspaces, moved)
        return moved, max(cost, 0)  # A cost that rounds below 0 would pass every test for a gain.

    best_cost = np.inf
    for direction in (1, -1) if is_coarsened else ():
        boundaries, best_cost = run_sweep(boundaries, direction, _SHORT_SWEEP_DIVISOR)
    # After the best move to the right, some optimum lies to the left, so one round suffices.
    for direction in 1, -1:
        while True:
            moved, cost = run_sweep(boundaries, direction, 1)
            if cost >= best_cost * (1 - _MIN_RELATIVE_GAIN):
                break
            boundaries = moved
            best_cost = cost
    return boundaries


def _divide_by_density(values: Floats, weights: Floats, count: int, power: float) -> Ints:
    """The boundaries of ``count`` non-empty ranges that are optimal in the limit of smooth data."""
    # Panter and Dite 1951: the density of centers follows that of the weight ** (1 / (1 + power)).
    densities = np.diff(values)
    densities **= power
    densities *= weights[1:]
    (np.cbrt if power == 2 else np.sqrt)(densities, out=densities)
    # An interval between two values holds one boundary at most, however long it is.
    for _ in range(_CLIPPING_ROUNDS):
        np.minimum(densities, densities.sum() / count, out=densities)
    cumulative = np.cumsum(densities, out=densities)
    ranks = np.arange(1, count)
    inner = cumulative.searchsorted(ranks * (cumulative[-1] / count)) + 1
    inner = np.minimum(np.maximum.accumulate(inner - ranks), len(values) - count) + ranks
    return np.concatenate([[0], inner, [len(values)]])


def _compute_means(values: Floats, weights: Floats, boundaries: Ints) -> tuple[Floats, Floats]:
    """The weighted mean and the total weight of each range."""
    starts = boundaries[:-1]
    offsets = values - values[starts].repeat(np.diff(boundaries))
    offsets *= weights
    totals = np.add.reduceat(weights, starts)
    return values[starts] + np.add.reduceat(offsets, starts) / totals, totals
