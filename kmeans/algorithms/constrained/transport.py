"""The transportation problem: the optimal assignment within bounds, if items may be split.

At the optimal dual variables, each item is in the cluster that minimizes cost plus dual variable.
They are computed from an active set of items near the cluster boundaries, which grows until no
other item violates that condition (as in the sifting method of Bixby et al. 1992). So the result
is exact without the whole cost matrix.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeans.algorithms.constrained.bounds import RELATIVE_TOLERANCE, CapacityBounds
from kmeans.algorithms.constrained.costs import StoredCosts
from kmeans.algorithms.constrained.duals import (
    DualIterate,
    TransportProblem,
    evaluate_duals,
    optimize_duals,
)
from kmeans.kernels import flow_network
from kmeans.protocols import Floats, Ints

_MAX_CACHED_ENTRIES = 1 << 17  # A matrix up to this size is computed once: memory for time.
_MAX_ACTIVE_ENTRIES = 1 << 20  # Newton steps scan all rows until the active set would be smaller.
# A cluster's active set: a number of items, plus multiples of its own and of the mean excess.
# Larger sets take longer to solve, and smaller ones take more rounds.
_ACTIVE_ITEMS = 12
_OWN_EXCESS_FACTOR = 2
_MEAN_EXCESS_FACTOR = 6
_EXTRA_FRACTION = 0.04  # Of many rows, added to the active set: memory for fewer scans of all rows.
_NEIGHBOR_GROUPS = 8  # Per cluster. More covers each boundary, with fewer rows for each.
_SAMPLE_STRIDE = 7  # Of the sample that initializes the duals. More is faster, but less accurate.
_MAX_FLOW_ITEMS = 6  # Per cluster. Min-cost flow moves so few items faster than Newton steps do.
_UNEQUAL_STALL_ITEMS = 4  # Per cluster, of the mean load. Large items stall Newton steps sooner.
_MAX_WARM_START_FRACTION = 0.05  # With more violating rows, the last duals are a poor start.
_BIN_COUNT = 256  # Of the margin histogram. Fewer would merge the smallest margins.


class TransportPlan(NamedTuple):
    """An optimal solution of a `TransportProblem`."""

    labels: Ints
    """The cluster with the largest part of each row's load."""
    duals: Floats
    split_indices: Ints
    """The rows that are in several clusters. There are none for unit loads and integer bounds."""
    margins: Floats
    """A lower bound on how much each row's cost plus dual is higher in its second-best cluster."""
    split_flows: Floats = np.empty((0, 0))
    """For each of ``split_indices``, its load in each cluster."""


def solve_transport(
    problem: TransportProblem, duals: Floats, max_excess: float = 0
) -> TransportPlan:
    """Solve from initial ``duals``, until at most about ``max_excess`` load violates the bounds."""
    costs, rows, loads, bounds = problem
    k = len(duals)
    if len(rows) <= 2 * _ACTIVE_ITEMS * k:
        return _solve_dense(costs.take_rows(rows, k), loads, bounds, duals, max_excess)
    if len(rows) * k <= _MAX_CACHED_ENTRIES and not isinstance(costs, StoredCosts):
        problem = TransportProblem(costs.take_rows(rows, k), np.arange(len(rows)), loads, bounds)
    iterate = evaluate_duals(problem, duals)
    sampling_error = loads.sum() * sqrt(4 * _SAMPLE_STRIDE * k / len(rows))
    if len(rows) > 8 * _SAMPLE_STRIDE * k and iterate.excess > sampling_error:
        iterate = evaluate_duals(problem, _solve_sample(problem, iterate.duals))
    if len(rows) * k > _MAX_ACTIVE_ENTRIES:
        iterate = optimize_duals(problem, iterate, _get_newton_target(loads, k, max_excess))
    if iterate.excess <= max(max_excess, RELATIVE_TOLERANCE * loads.sum() / k):
        nearest = iterate.nearest
        return TransportPlan(nearest.labels, iterate.duals, rows[:0], nearest.margins)
    return _solve_active_set(problem, iterate, max_excess)


def select_boundary_rows(
    labels: Ints, margins: Floats, loads: Floats, quotas: Floats
) -> NDArray[np.bool_]:
    """Mask each cluster's rows of smallest margin, until their load exceeds its quota."""
    # The leading bits of a float order it to within 20%, which avoids a sort.
    bins = np.maximum(margins, 0).view(np.int64) >> 50
    bins = np.maximum(bins - (bins.max() - _BIN_COUNT + 1), 0)
    histogram = np.bincount(labels * _BIN_COUNT + bins, loads, len(quotas) * _BIN_COUNT)
    last_bins = (histogram.reshape(-1, _BIN_COUNT).cumsum(axis=1) < quotas[:, None]).sum(axis=1)
    return np.asarray(bins <= last_bins[labels])


def _get_newton_target(loads: Floats, k: int, max_excess: float) -> float:
    """Return the excess at which Newton steps on all rows give way to the active set."""
    # Newton's method quickly gets within one item per cluster, and is slow beyond that.
    stall_count = k * (_UNEQUAL_STALL_ITEMS if np.ptp(loads) else 1)
    if max_excess >= stall_count * loads.mean():
        return max_excess
    item_count = _MAX_ACTIVE_ENTRIES / k / (_OWN_EXCESS_FACTOR + _MEAN_EXCESS_FACTOR)
    return float(max(item_count, stall_count) * loads.mean())


def _solve_sample(problem: TransportProblem, duals: Floats) -> Floats:
    """Return the duals of a strided sample under scaled bounds, to within its sampling error."""
    costs, rows, loads, (lower, upper) = problem
    sample_loads = loads[::_SAMPLE_STRIDE]
    unit = sample_loads.min()
    scale = sample_loads.sum() / loads.sum() / unit
    bounds = CapacityBounds(np.floor(lower * scale) * unit, np.ceil(upper * scale) * unit)
    sample = TransportProblem(costs, rows[::_SAMPLE_STRIDE], sample_loads, bounds)
    max_excess = sample_loads.sum() * sqrt(len(duals) / len(sample_loads)) / 4
    return solve_transport(sample, duals, max_excess).duals


def _solve_active_set(
    problem: TransportProblem, iterate: DualIterate, max_excess: float
) -> TransportPlan:
    """Solve for the boundary rows, and add violating rows until the others are optimal too."""
    costs, rows, loads, bounds = problem
    labels, second_labels, _, margins = iterate.nearest
    duals = initial_duals = iterate.duals
    excess = (
        np.abs(iterate.cluster_loads - bounds.compute_targets(iterate.cluster_loads, duals)) / 2
    )
    quotas = _OWN_EXCESS_FACTOR * excess + _MEAN_EXCESS_FACTOR * excess.mean()
    is_active = select_boundary_rows(labels, margins, loads, quotas + _ACTIVE_ITEMS * loads.mean())
    if len(rows) * len(duals) > _MAX_ACTIVE_ENTRIES:
        # One neighbor can exhaust a cluster's quota, so each group of neighbors gets its own.
        extra_count = min(_EXTRA_FRACTION * len(rows), 4 * _MAX_ACTIVE_ENTRIES / len(duals))
        group_count = len(duals) * _NEIGHBOR_GROUPS
        groups = labels * _NEIGHBOR_GROUPS + second_labels % _NEIGHBOR_GROUPS
        quotas = np.full(group_count, extra_count * loads.mean() / group_count)
        is_active |= select_boundary_rows(groups, margins, loads, quotas)
    while True:
        active = np.flatnonzero(is_active)
        residual_bounds = bounds.subtract_items(labels, loads * ~is_active)
        active_costs = costs.take_rows(rows[active], len(duals))
        plan = _solve_dense(active_costs, loads[active], residual_bounds, initial_duals, max_excess)
        increases = plan.duals - duals
        duals = plan.duals
        labels[active] = plan.labels
        margins -= (increases - increases.min())[labels]  # They remain lower bounds.
        margins[active] = 0
        uncertain = np.flatnonzero(margins < 0)
        if len(uncertain):
            margins[uncertain] = costs.find_nearest(
                rows[uncertain], duals, labels[uncertain]
            ).margins
        violating = uncertain[margins[uncertain] < -RELATIVE_TOLERANCE * np.ptp(duals)]
        if loads[violating].sum() <= max_excess:
            split_indices = active[plan.split_indices]
            return TransportPlan(labels, duals, split_indices, margins, plan.split_flows)
        if len(violating) < _MAX_WARM_START_FRACTION * len(active):
            initial_duals = duals
        is_active[violating[np.argsort(margins[violating], kind="stable")[: len(active)]]] = True


def _solve_dense(
    costs: StoredCosts, loads: Floats, bounds: CapacityBounds, duals: Floats, max_excess: float
) -> TransportPlan:
    """Solve for all rows of a matrix, by Newton's method and then min-cost flow."""
    problem = TransportProblem(costs, np.arange(len(loads)), loads, bounds)
    flow_load = _MAX_FLOW_ITEMS * (len(duals) + 6) * loads.mean()
    iterate = optimize_duals(problem, evaluate_duals(problem, duals), max(flow_load, max_excess))
    duals, (labels, *_), cluster_loads, excess, _ = iterate
    if excess <= max_excess:
        return TransportPlan(labels, duals, labels[:0], np.zeros(len(loads)))
    targets = bounds.compute_targets(cluster_loads, duals)
    target_slack = np.stack([bounds.upper - targets, targets - bounds.lower])
    network = flow_network.create_network(
        costs.matrix, loads, labels, duals, cluster_loads - targets, target_slack
    )
    if costs.use_numba:
        from kmeans.kernels.min_cost_flow import solve_min_cost_flow
    else:
        solve_min_cost_flow = flow_network.solve_min_cost_flow
        network = flow_network.FlowNetwork(*(np.asarray(field).tolist() for field in network))
    solve_min_cost_flow(network, float(max_excess), RELATIVE_TOLERANCE * cluster_loads.mean() / 8)
    split_indices = np.flatnonzero(np.asarray(network.cluster_counts) > 1)
    duals = np.subtract(network.duals[:-1], network.duals[-1])
    split_flows = _get_flows(network, split_indices)
    margins = np.zeros(len(loads))
    return TransportPlan(np.asarray(network.labels), duals, split_indices, margins, split_flows)


def _get_flows(network: flow_network.FlowNetwork, items: Ints) -> Floats:
    """Return the load of each of ``items`` in each cluster."""
    flows = np.zeros((len(items), len(network.member_counts)))
    item_rows = np.full(len(network.loads), -1)
    item_rows[items] = np.arange(len(items))
    for cluster, count in enumerate(network.member_counts if len(items) else ()):
        rows = item_rows[network.members[cluster][:count]]
        flows[rows[rows >= 0], cluster] = np.asarray(network.flows[cluster][:count])[rows >= 0]
    return flows
