"""The steps of initialization and refinement that only size limits need."""

import numpy as np

from kmeans.algorithms.constrained.assigner import AssignmentSolution, CapacitatedAssigner
from kmeans.algorithms.constrained.exact import solve_exactly
from kmeans.algorithms.constrained.subsets import MAX_EXACT_ITEMS
from kmeans.algorithms.lloyd import run_lloyd
from kmeans.algorithms.local_search import Move, apply_moves
from kmeans.algorithms.problem import Problem, RunConfig, RunResult
from kmeans.algorithms.search import Search, Trial
from kmeans.algorithms.split_merge import estimate_split_merge_costs
from kmeans.backends import Centers
from kmeans.protocols import Floats

_TRIAL_PASSES = 6
_QUICK_PASS_FACTOR = 1.7  # All passes of a quick search, as a multiple of the first run's.
# All passes of a deep search; fewer if they would cover more item-center pairs than these.
_DEEP_PASSES = 2000
_DEEP_WORK = 2e9
_DEEP_PLAIN_WORK = 2e7
# A trial runs to its end only if its first passes come within this fraction of the best cost.
_QUICK_MAX_EXCESS = 0.002
_DEEP_MAX_EXCESS = 0.03
# Per cluster. With fewer items, rounding changes the cost too much to be left to the end.
_MIN_DEFERRED_ITEMS = 20


def order_by_limits(problem: Problem, centers: Centers) -> Centers:
    """Reorder the free centers, so that those that attract more load get the larger limits."""
    limits = problem.size_limits
    if limits is None or not (limits.lower.ndim or limits.upper.ndim):
        return centers
    backend = problem.backend
    k = len(centers)
    free = np.arange(problem.fixed_count, k)
    labels = backend.find_nearest(centers).labels
    loads = backend.sum_by_cluster(backend.from_numpy(limits.loads), labels, k)[free]
    lower, upper = (np.broadcast_to(limit, k)[free] for limit in (limits.lower, limits.upper))
    order = np.arange(k)
    order[free[np.lexsort((lower, upper))]] = free[np.argsort(loads, kind="stable")]
    return centers[order]


def should_defer_rounding(problem: Problem, k: int, config: RunConfig) -> bool:
    """Whether a run may split items of unequal loads, and round only its result."""
    limits = problem.size_limits
    backend = problem.backend
    if limits is None or config.refine == "deep" or not config.stopping.max_passes:
        return False
    if backend.objective.picks_least_cost or backend.resources.budget.is_limited:
        return False
    loads = limits.loads[limits.loads > 0]
    return len(loads) >= _MIN_DEFERRED_ITEMS * k and bool(np.ptp(loads))


def finish_deferred_rounding(search: Search, remaining_passes: int) -> None:
    """Make ``search.best`` satisfy the bounds. If it had converged, iterate until it does again."""
    partition = search.partition
    assignment = partition.assignment
    snapshot, stop_reason, duals = search.best
    if assignment is None or duals is None or not assignment.assigner.defers_rounding:
        return
    assignment.require_rounding(duals)
    partition.state.set_centers(snapshot.centers)
    if stop_reason == "converged":
        stopping = search.stopping._replace(max_passes=remaining_passes)
        search.best = run_lloyd(partition, stopping, search.observer)
    else:
        search.best = RunResult(partition.take_snapshot(), stop_reason, partition.duals)


def refine_with_limits(search: Search, is_deep: bool, first_pass_count: int) -> None:
    """Improve ``search.best`` in the ways that the size limits suggest."""
    problem = search.problem
    backend = problem.backend
    assignment = search.partition.assignment
    duals = search.best.duals
    k = search.k
    if assignment is None or duals is None or k == 1 or search.is_finished:
        return
    assigner = assignment.assigner
    if len(backend) <= MAX_EXACT_ITEMS and not problem.trim:
        centers, labels = solve_exactly(problem, assigner, search.best.snapshot.centers)
        if backend.objective.picks_least_cost:
            centers = problem.sites.get_centers(problem.sites.match_centers(centers))
        assignment.resume(AssignmentSolution(labels, duals))
        search.try_centers(centers)
    elif backend.objective.picks_least_cost or k == problem.fixed_count:
        return
    elif is_deep:
        work = _DEEP_PLAIN_WORK if backend.objective.is_expensive else _DEEP_WORK
        pass_count = max(min(_DEEP_PASSES, int(work / len(backend) / k)), 4 * first_pass_count)
        _relocate_by_duals(search, assigner, pass_count, _DEEP_MAX_EXCESS)
    elif np.ptp(duals[:k]) and not _is_symmetric(problem, assigner):  # Else no limit binds.
        pass_count = int(first_pass_count * _QUICK_PASS_FACTOR)
        _relocate_by_duals(search, assigner, pass_count, _QUICK_MAX_EXCESS)


def _is_symmetric(problem: Problem, assigner: CapacitatedAssigner) -> bool:
    """Whether all loads and limits are equal, and no center is fixed. Moves then gain little."""
    bounds = np.array(assigner.bounds)[:, : assigner.k]
    return assigner.has_equal_loads and not problem.fixed_count and not np.ptp(bounds, axis=1).any()


def _relocate_by_duals(
    search: Search, assigner: CapacitatedAssigner, pass_count: int, max_excess: float
) -> None:
    """Move centers from clusters with spare capacity to full ones, until ``pass_count`` passes."""
    while search.partition.pass_count < pass_count and not search.is_finished:
        assert search.best.duals is not None
        trial = search.run_trial(_draw_move(search, assigner, search.best.duals), _TRIAL_PASSES)
        is_truncated = (
            trial.result.stop_reason == "max_passes"
            and len(trial.iterations) < search.stopping.max_passes
        )
        if is_truncated and trial.cost < search.best.snapshot.cost * (1 + max_excess):
            rest = search.run_trial(trial.result.snapshot.centers)
            trial = Trial(rest.result, trial.iterations + rest.iterations)
        search.accept_if_better(trial)


def _draw_move(search: Search, assigner: CapacitatedAssigner, duals: Floats) -> Centers:
    snapshot = search.best.snapshot
    fixed_count = search.problem.fixed_count
    rng = search.rng
    duals = duals[: search.k]
    noise = rng.gumbel(size=(2, search.k)) * (duals.std() or 1) / 2
    source = fixed_count + int((noise[0] - duals)[fixed_count:].argmax())
    target_scores = noise[1] + duals
    target_scores[source] = -np.inf
    target = int(target_scores.argmax())
    have_different_limits = any(bound[source] != bound[target] for bound in assigner.bounds)
    if have_different_limits and target >= fixed_count and rng.random() < 0.5:
        centers = snapshot.centers.copy()
        centers[[source, target]] = centers[[target, source]]
        return centers
    estimates = estimate_split_merge_costs(search.problem, snapshot, rng)
    return apply_moves(search, snapshot.centers, estimates, [Move(source, target)])
