"""Rounding a transport plan to whole items: diving (Berthold 2006), then local search."""

import numpy as np

from kmeans.algorithms.constrained.bin_packing import pack_by_bin_completion
from kmeans.algorithms.constrained.duals import TransportProblem
from kmeans.algorithms.constrained.exchange import repair_capacity_violations
from kmeans.algorithms.constrained.tabu import run_tabu_search
from kmeans.algorithms.constrained.transport import (
    TransportPlan,
    select_boundary_rows,
    solve_transport,
)
from kmeans.protocols import Ints

_SEARCHED_ITEMS = 60  # Per cluster, nearest to a boundary. More takes time and memory.
_LARGE_LOAD_RATIO = 3  # To the median. Diving fixes such items; less would fix items needlessly.
_MAX_STALLED_STEPS = 12  # Tabu steps after the last improvement. More trades time for cost.
_MAX_RETRY_STEPS = 120  # The same in a retry. More avoids costly labels, but is slower.
_MAX_DIVES = 8  # Each solves a transportation problem; fewer leave large loads to the local search.


def round_plan(problem: TransportProblem, plan: TransportPlan, is_required: bool) -> Ints | None:
    """Return feasible labels near the plan, or `None`. If ``is_required``, accept any cost."""
    _, rows, loads, bounds = problem
    k = len(plan.duals)
    if not len(plan.split_indices) and bounds.is_feasible(plan.labels, loads):
        return plan.labels
    active = np.arange(len(rows))
    if len(rows) > _SEARCHED_ITEMS * k:
        plan = _fix_large_items(problem, plan)
        plan.margins[plan.split_indices] = 0
        quotas = np.full(k, _SEARCHED_ITEMS)
        active = active[select_boundary_rows(plan.labels, plan.margins, np.ones(len(rows)), quotas)]
    rng = np.random.default_rng(0)  # Shared, so that a retry takes other random steps.
    labels = _search_labels(problem, plan, active, _MAX_STALLED_STEPS, rng)
    if labels is not None or not is_required:
        return labels
    active = np.arange(len(rows))
    labels = _search_labels(problem, plan, active, _MAX_RETRY_STEPS, rng)
    if labels is not None:
        return labels
    labels = pack_by_bin_completion(loads, bounds)
    if labels is None:
        return None
    plan = plan._replace(labels=labels)
    return _search_labels(problem, plan, active, _MAX_RETRY_STEPS, rng)


def _search_labels(
    problem: TransportProblem,
    plan: TransportPlan,
    active: Ints,
    max_stalled_steps: int,
    rng: np.random.Generator,
) -> Ints | None:
    """Return feasible labels that differ from the plan only at ``active`` indices, or `None`."""
    costs, rows, loads, bounds = problem
    lagrangian = costs.take_rows(rows[active], len(plan.duals)).matrix + plan.duals
    reduced_costs = (lagrangian - lagrangian.min(axis=1, keepdims=True)) * loads[active, None]
    residual_bounds = bounds.subtract_items(
        np.delete(plan.labels, active), np.delete(loads, active)
    )
    subproblem = reduced_costs, loads[active], residual_bounds
    labels = plan.labels.copy()
    labels[active] = run_tabu_search(*subproblem, plan.duals, labels[active], max_stalled_steps)
    if bounds.is_feasible(labels, loads):
        return labels
    # The search leaves few violations, but they may be harder to repair than those of the plan.
    for start in labels[active], plan.labels[active]:
        repaired = repair_capacity_violations(*subproblem, start, rng)
        if repaired is not None:
            labels[active] = repaired
            return labels if bounds.is_feasible(labels, loads) else None
    return None


def _fix_large_items(problem: TransportProblem, plan: TransportPlan) -> TransportPlan:
    """Repeatedly fix the split items of large load in one cluster, and solve for the others."""
    costs, rows, loads, bounds = problem
    labels, duals, split_indices, margins, _ = plan
    is_large = loads > _LARGE_LOAD_RATIO * np.median(loads)
    is_free = np.ones(len(rows), bool)
    for _ in range(_MAX_DIVES):
        large = split_indices[is_large[split_indices]]
        new_labels = labels.copy()
        for item in large[np.argsort(-loads[large], kind="stable")]:
            if loads[item] > bounds.upper[new_labels[item]]:
                lagrangian = costs.take_rows(rows[item, None], len(duals)).matrix[0] + duals
                new_labels[item] = np.where(
                    bounds.upper >= loads[item], lagrangian, np.inf
                ).argmin()
            bounds = bounds.subtract_items(new_labels[item, None], loads[item, None])
            is_free[item] = False
        free = np.flatnonzero(is_free)
        if not (len(large) and len(free) and bounds.can_hold(loads[free])):
            break
        plan = solve_transport(TransportProblem(costs, rows[free], loads[free], bounds), duals)
        labels = new_labels
        labels[free] = plan.labels
        margins[free] = plan.margins
        margins[large] = 0
        duals = plan.duals
        split_indices = free[plan.split_indices]
    return TransportPlan(labels, duals, split_indices, margins)
