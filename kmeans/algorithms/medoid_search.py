"""Refinement of medoids: poses a problem as a cost matrix for the swap search."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import ceil
from time import perf_counter

import numpy as np

from kmeans.algorithms import defaults
from kmeans.algorithms.constrained.sites import Sites
from kmeans.algorithms.constrained.swap_search import (
    DEEP_BUDGET,
    QUICK_BUDGET,
    CapacitatedSwapSearch,
)
from kmeans.algorithms.coreset import draw_coreset
from kmeans.algorithms.medoids import Effort, ExpensiveTable, Reductions, Sample, search_medoids
from kmeans.algorithms.medoids.reductions import create_compiled_reductions
from kmeans.algorithms.problem import Problem, RunResult, StopReason
from kmeans.algorithms.search import Search
from kmeans.arithmetic.blocks import split_range
from kmeans.arithmetic.trimming import find_outliers
from kmeans.backends import Backend, Centers, Handle, Iteration, Snapshot
from kmeans.protocols import Floats, Ints

_CAPACITATED_BYTES_PER_ENTRY = 40  # For each item and center, in the capacitated swap search.
_CHEAP_SAMPLES_PER_TASK = 4  # More reduce the overhead of tasks, fewer use more workers.
_MIN_CAPACITATED_BYTES = 1 << 24  # That search may use this much under any memory budget.
_CACHE_BYTES_PER_CALL = 64  # With this much memory, the cache keeps every column that is evaluated.
_MIN_TRIMMED_SEEDING_ITEMS = 128  # A pass's spare calls then cover the trials of the first seed.
# One step of a refit, for each item and medoid: about a twentieth of the calls of a fit.
_REFIT_CALLS_PER_ENTRY = 1.5
_MIN_REFIT_GAIN = 0.004  # A converged fit's medoids gain less than this fraction in one step.


def uses_swaps_only(problem: Problem) -> bool:
    """Whether swaps alone should find the medoids, because Lloyd's passes would cost more."""
    objective = problem.backend.objective
    return (
        objective.picks_least_cost
        and (objective.is_expensive or objective.is_jitted or objective.is_stored)
        and problem.backend.is_local
        and problem.size_limits is None
        and problem.candidates is None
    )


def get_max_search_memory(backend: Backend) -> int:
    """The budget above which more memory does not change the result of a fit on these items."""
    return 64 * len(backend) ** 2 if backend.objective.picks_least_cost else 0


def is_seeding_a_pass(problem: Problem, k: int) -> bool:
    """Whether k-means++ fits in the calls of one pass, and leaves that pass in the cache."""
    item_count = len(problem.backend)
    is_sampled = item_count > defaults.CORESET_MIN_REDUCTION * defaults.get_search_size(k)
    is_affordable = not problem.trim or item_count >= _MIN_TRIMMED_SEEDING_ITEMS
    return is_affordable and not is_sampled and not _get_labeling_calls(problem, k)


def _get_labeling_calls(problem: Problem, k: int) -> int:
    """The distance calls to label all items, once the columns of k medoids have been evaluated."""
    backend = problem.backend
    resources = backend.resources
    if (
        uses_swaps_only(problem)
        and backend.has_cache
        and problem.fixed is None
        and resources.budget.limit * _CACHE_BYTES_PER_CALL <= resources.memory
    ):  # The cache holds those columns, but for the items of weight 0.
        return k * int(np.count_nonzero(problem.get_host_weights() == 0))
    return backend.get_max_pass_calls(k)


def refine_medoids(search: Search, is_deep: bool, spent_calls: int, is_refit: bool = False) -> None:
    """Improve ``search.best`` by swaps. The ``spent_calls`` count against their budget."""
    problem = search.problem
    backend = problem.backend
    budget = backend.resources.budget
    reduced, start = _reduce_problem(problem, search.best.snapshot, search.rng)
    sites = reduced.sites
    is_final = uses_swaps_only(problem)
    # The rounds are passes of the result only if each is a valid clustering of all the items.
    is_reported = backend.is_local and problem.size_limits is None
    reporter = _RoundReporter(search, sites.get_centers, start, is_final)
    if not is_reported:
        spent_calls = 0
    item_count = len(backend if backend.is_local else reduced.backend)
    allowed_calls = _get_call_budget(reduced, start, item_count, is_deep, spent_calls)

    with budget.reserve_calls(_get_labeling_calls(problem, len(start))):
        calls = int(min(allowed_calls, budget.remaining))
        report = reporter.report_round if is_reported else lambda *_: False
        is_call_limited = calls < min(allowed_calls, len(sites) * item_count)
        final_calls = budget.calls + calls
        swap = partial(_swap_medoids, search, reduced, is_deep=is_deep, report=report)
        if is_refit and backend.has_cache:
            medoids = _swap_while_improving(swap, reduced, start, calls, reporter)
        else:
            medoids = swap(start, calls)
        # A search counts the cached pairs that it requests too, so it leaves some calls over.
        while is_call_limited and is_final and backend.has_cache and not reporter.stop_reason:
            if budget.is_exhausted or final_calls - budget.calls > calls - len(reduced.backend):
                break
            calls = final_calls - budget.calls
            medoids = swap(medoids, calls)
        is_call_limited |= budget.is_exhausted
    if problem.size_limits is not None:
        medoids = _swap_within_limits(search, sites, start, medoids, calls, is_deep)
    if is_final and not reporter.round_count:
        reporter.report_round(medoids, 0)
    stop_reason = reporter.stop_reason or ("max_calls" if is_call_limited else None)
    if is_final or (stop_reason and is_reported):
        search.partition.set_centers(sites.get_centers(medoids))
        search.best = RunResult(search.partition.take_snapshot(), stop_reason or "converged")
    else:
        search.try_centers(sites.get_centers(medoids))


def _reduce_problem(
    problem: Problem, snapshot: Snapshot, rng: np.random.Generator
) -> tuple[Problem, Ints]:
    """The problem to search, on a coreset or without duplicates, and its current medoids' sites."""
    backend = problem.backend
    if problem.is_constrained:
        return problem, problem.sites.match_centers(snapshot.centers)
    medoids = backend.select_nearest(replace(snapshot, weights=problem.weights))
    duplicates = None if problem.trim else backend.find_duplicates()
    if not backend.is_local:
        sampled, sample_weights = draw_coreset(
            problem, snapshot, defaults.get_search_size(len(medoids)), rng
        )
        indices = np.union1d(sampled, medoids)
        weights = problem.get_host_weights()[indices]
        weights[indices.searchsorted(sampled)] = sample_weights
        problem = problem.take_rows(indices, weights)
        problem = replace(problem, backend=problem.backend.with_cache())
        medoids = indices.searchsorted(medoids)
    elif duplicates is not None:
        item_weights = problem.get_host_weights()
        order = np.argsort(item_weights == 0, kind="stable")  # Such an item cannot be a medoid.
        distinct, firsts = np.unique(duplicates[order], return_index=True)
        inverse = distinct.searchsorted(duplicates)
        problem = problem.take_rows(order[firsts], np.bincount(inverse, item_weights).astype(float))
        medoids = inverse[medoids]
    return problem, problem.sites.find_nearest(medoids, medoids[:0])


def _get_call_budget(
    problem: Problem, start: Ints, item_count: int, is_deep: bool, spent_calls: int
) -> int:
    """The distance calls that a search may make, by what one call costs."""
    objective = problem.backend.objective
    factor = defaults.DEEP_CALL_FACTOR if is_deep else 1
    entry_count = factor * item_count * len(start)
    if objective.is_expensive:
        uncached_count = np.count_nonzero(~np.isin(start, problem.sites.find_cached()))
        min_calls = len(problem.backend) * (1 + int(uncached_count))
        if problem.candidates is not None:
            min_calls = defaults.MAX_PLAIN_CANDIDATE_ENTRIES
        return max(defaults.PLAIN_CALLS_PER_ENTRY * entry_count - spent_calls, min_calls)
    if objective.is_jitted and not is_deep:
        return defaults.COMPILED_CALLS_PER_ENTRY * entry_count
    return max(factor * defaults.MIN_CHEAP_CALLS, defaults.CHEAP_CALLS_PER_ENTRY * entry_count)


def _swap_while_improving(
    swap: Callable[[Ints, int], Ints],
    problem: Problem,
    medoids: Ints,
    calls: int,
    reporter: "_RoundReporter",
) -> Ints:
    """Make short searches, for as long as each one shows that the medoids were far from optimal."""
    weights = problem.get_host_weights()
    step_calls = len(weights) * max(ceil(_REFIT_CALLS_PER_ENTRY * len(medoids)), 3)

    def compute_cost(sites: Ints) -> float:
        costs = problem.sites.compute_costs(None, sites).min(axis=1)
        if problem.trim:
            costs[find_outliers(costs, weights, problem.trim)] = 0
        return float((weights * costs).sum())

    cost = compute_cost(medoids)
    while calls > 0 and not reporter.stop_reason:
        medoids = swap(
            medoids, int(min(step_calls, calls, problem.backend.resources.budget.remaining))
        )
        calls -= step_calls
        max_cost = cost * (1 - _MIN_REFIT_GAIN)
        cost = compute_cost(medoids)
        if cost >= max_cost:
            break
        step_calls *= 2
    return medoids


def _swap_medoids(
    search: Search,
    problem: Problem,
    start: Ints,
    calls: int,
    is_deep: bool,
    report: Callable[[Ints, int], bool],
) -> Ints:
    """Sites that cost no more than ``start``, disregarding any size limits."""
    backend = problem.backend
    objective = backend.objective
    sites = problem.sites
    rows = np.arange(len(backend))
    weights = problem.get_host_weights()
    expensive = None
    if sites.are_items:
        rows, weights = sites.get_site_items()
        if objective.is_expensive:
            expensive = ExpensiveTable(sites.find_cached(), objective.is_symmetric)
    else:  # The search counts the columns of its start, and any other pairs that are cached.
        calls = max(
            calls + backend.has_cache * backend.resources.budget.calls, len(rows) * len(start)
        )
    effort: Effort = "minimal" if objective.is_stored and not problem.is_constrained else "quick"
    return search_medoids(
        lambda items, columns: sites.compute_costs(rows[items], columns),
        weights,
        start,
        search.rng,
        max_calls=calls,
        # The other half is for the cache, or for the matrix of the candidates.
        memory=backend.resources.memory // (2 if expensive or not sites.are_items else 1),
        effort="deep" if is_deep and problem.size_limits is None else effort,
        expensive=expensive,
        matrix=sites.borrow_matrix(len(start)) if objective.is_stored else None,
        # The cache of an expensive distance already shares both orders, and needs whole columns.
        is_symmetric=objective.is_symmetric and not (expensive or problem.restricts_centers),
        site_count=None if sites.are_items else len(sites),
        fixed_count=problem.fixed_count,
        trim=problem.trim,
        reductions=select_reductions(problem, rows),
        report_progress=search.observer.advance,
        on_improvement=report,
    )


def select_reductions(problem: Problem, rows: Ints) -> Reductions:
    """Compiled and parallel reductions, unless the fit has no other use for numba."""
    backend = problem.backend
    objective = backend.objective
    if objective.is_expensive or len(backend) < defaults.MIN_COMPILED_SWAP_ITEMS:
        return Reductions()
    reductions = create_compiled_reductions(backend.resources.map_threads)
    if problem.restricts_centers or objective.is_stored:
        return reductions
    # A sample of a built-in distance takes less time than a task's overhead.
    batch_size = _CHEAP_SAMPLES_PER_TASK if objective.fold or objective.is_cheap else 1

    def score_samples(samples: Sequence[Sample]) -> list[Floats]:
        jobs = [job._replace(rows=rows[job.rows], sites=rows[job.sites]) for job in samples]
        batches = [jobs[block] for block in split_range(len(jobs), batch_size)]
        groups = [backend.from_numpy(batch[0].rows) for batch in batches]
        releases_gil = objective.distance_releases_gil
        return backend.run_subproblems(_score_samples, groups, batches, releases_gil=releases_gil)

    return reductions._replace(score_samples=score_samples)


def _score_samples(backend: Backend, _: Handle, samples: Sequence[Sample]) -> Floats:
    return np.concatenate([each.compute_scores(backend.compute_pairwise_costs) for each in samples])


def _swap_within_limits(
    search: Search, sites: Sites, start: Ints, unlimited: Ints, calls: int, is_deep: bool
) -> Ints:
    """Search under the size limits, from the current medoids and from the ``unlimited`` ones."""
    assignment = search.partition.assignment
    assert assignment is not None
    backend = search.problem.backend
    item_count = len(backend)
    memory = backend.resources.memory // 2
    required_bytes = _CAPACITATED_BYTES_PER_ENTRY * item_count * len(start)
    if required_bytes > max(memory, _MIN_CAPACITATED_BYTES):
        return unlimited
    calls = int(min(calls, 0.8 * backend.resources.budget.remaining))
    drawn = search.rng.permutation(len(sites))[: calls // item_count]
    others = np.append(sites.find_cached(), drawn)[: memory // 16 // item_count]
    pool = np.unique(np.concatenate([start, unlimited, others]))
    swaps = CapacitatedSwapSearch(
        sites, pool, assignment.assigner, search.rng, search.observer.advance
    )
    starts = [pool.searchsorted(start), pool.searchsorted(unlimited)]
    best = swaps.find_best_sites(
        starts, assignment.solution, DEEP_BUDGET if is_deep else QUICK_BUDGET
    )
    assignment.resume(best.solution)
    return pool[best.sites]


class _RoundReporter:
    """Reports each round of swaps to the observer as a pass, and records why the search stops."""

    def __init__(
        self, search: Search, get_centers: Callable[[Ints], Centers], medoids: Ints, is_final: bool
    ) -> None:
        self.round_count = 0
        self.stop_reason: StopReason | None = None
        self._observer = search.observer
        self._get_centers = get_centers
        self._medoids = medoids
        self._max_rounds = search.stopping.max_passes if is_final else np.inf
        self._start_time = perf_counter()

    def report_round(self, medoids: Ints, reassigned_count: int) -> bool:
        """Record improved medoids, and return whether to stop."""
        moved_count = int((medoids != self._medoids).sum())
        seconds = perf_counter() - self._start_time
        iteration = Iteration(self._get_centers(medoids), reassigned_count, moved_count, seconds)
        self._medoids = medoids
        self.round_count += 1
        if self._observer.record_pass(iteration):
            self.stop_reason = "on_pass"
        elif self.round_count >= self._max_rounds:
            self.stop_reason = "max_passes"
        self._start_time = perf_counter()
        return self.stop_reason is not None
