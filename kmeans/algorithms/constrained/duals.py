"""Damped Newton ascent on the dual of the transportation problem.

This is the method of semi-discrete optimal transport (Kitagawa, Mérigot and Thibert 2019). The
Hessian is estimated from the items that are near a boundary between two clusters.
"""

from typing import NamedTuple

import numpy as np

from kmeans.algorithms.constrained.bounds import CapacityBounds
from kmeans.algorithms.constrained.costs import Choices, CostMatrix
from kmeans.protocols import Floats, Ints

_MAX_STEPS = 30  # Each scans all rows; fewer would leave more load to the min-cost flow.
_MIN_STEP_SIZE = 0.01  # Ends the line search. Less would spend scans on negligible steps.
_DAMPING = 0.01  # Bounds the step of a cluster without neighbors. More would slow convergence.


class TransportProblem(NamedTuple):
    """Some ``rows`` of a cost matrix, their positive ``loads``, and bounds that can hold them."""

    costs: CostMatrix
    rows: Ints
    loads: Floats
    bounds: CapacityBounds


class DualIterate(NamedTuple):
    """Dual variables, and the assignment that minimizes cost plus dual variable."""

    duals: Floats
    nearest: Choices
    cluster_loads: Floats
    excess: float
    """An estimate of the load that must still move."""
    objective: float
    """A lower bound on the cost of any feasible assignment."""


def evaluate_duals(problem: TransportProblem, duals: Floats) -> DualIterate:
    """Normalize the dual variables, and assign each row by them."""
    costs, rows, loads, bounds = problem
    duals = bounds.normalize_duals(duals, loads.sum())
    nearest = costs.find_nearest(rows, duals)
    cluster_loads = bounds.sum_loads(nearest.labels, loads)
    excess = np.abs(cluster_loads - bounds.compute_targets(cluster_loads, duals)).sum() / 2
    objective = np.einsum("i,i->", nearest.adjusted_costs, loads) - bounds.compute_dual_offset(
        duals
    )
    return DualIterate(duals, nearest, cluster_loads, float(excess), float(objective))


def optimize_duals(
    problem: TransportProblem, iterate: DualIterate, max_excess: float
) -> DualIterate:
    """Take Newton steps until at most ``max_excess`` remains, or the line search fails."""
    step_size = 1.0
    step = None
    for _ in range(_MAX_STEPS):
        if iterate.excess <= max_excess or step_size < _MIN_STEP_SIZE:
            break
        if step is None:
            step = _compute_newton_step(iterate, problem.loads, problem.bounds)
        trial = evaluate_duals(problem, iterate.duals + step_size * step)
        if trial.objective > iterate.objective:
            iterate = trial
            step_size = min(2 * step_size, 1)
            step = None
        else:
            step_size /= 4
    return iterate


def _compute_newton_step(iterate: DualIterate, loads: Floats, bounds: CapacityBounds) -> Floats:
    duals, (labels, second_labels, _, margins), cluster_loads, excess, _ = iterate
    k = len(duals)
    # The bandwidth covers four times the items that must move, and at least eight per cluster.
    rank = min(int(max(4 * len(loads) * excess / cluster_loads.sum(), 8 * k)), len(loads) * 3 // 4)
    bandwidth = np.partition(margins, rank)[rank]
    if not bandwidth > 0:
        return np.zeros(k)
    near = np.flatnonzero(margins <= bandwidth)
    flows = np.bincount(labels[near] * k + second_labels[near], loads[near], k * k).reshape(k, k)
    flows = (flows + flows.T) / 2  # For a difference of `bandwidth` between two dual variables.
    diagonal = flows.sum(axis=1)
    diagonal += _DAMPING * diagonal.mean() + loads.mean() * (diagonal == 0)
    # A cluster that would be within its bounds at a dual variable of 0 is inactive, and gets 0.
    loads_at_zero = cluster_loads + diagonal * (duals / bandwidth)
    targets = np.clip(loads_at_zero, bounds.lower, bounds.upper)
    is_active = (targets != loads_at_zero) | (bounds.lower == bounds.upper)
    step = np.where(is_active, 0, -duals / bandwidth)
    residual = (cluster_loads - targets + np.einsum("ij,j->i", flows, step)) * is_active
    hessian = np.diag(diagonal) - flows * is_active * is_active[:, None]
    return np.asarray((step + _solve_conjugate_gradient(hessian, residual)) * bandwidth)


def _solve_conjugate_gradient(matrix: Floats, residual: Floats) -> Floats:
    """Solve a linear system to two digits. LAPACK's result would depend on its thread count."""
    preconditioner = 1 / matrix.diagonal()
    solution = np.zeros(len(residual))
    direction = residual * preconditioner
    error = initial_error = (residual * direction).sum()
    for _ in range(len(residual)):
        if error <= 1e-4 * initial_error:
            break
        product = np.einsum("ij,j->i", matrix, direction)
        step_size = error / (direction * product).sum()
        solution += step_size * direction
        residual = residual - step_size * product
        previous_error = error
        error = (residual * residual * preconditioner).sum()
        direction = residual * preconditioner + error / previous_error * direction
    return solution
