"""The driver of every fit: initialization, Lloyd's algorithm and refinement."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kmeans.algorithms import defaults
from kmeans.algorithms.constrained.search import (
    finish_deferred_rounding,
    order_by_limits,
    refine_with_limits,
    should_defer_rounding,
)
from kmeans.algorithms.coreset import draw_training_sample
from kmeans.algorithms.global_search import run_random_swap
from kmeans.algorithms.hierarchical import bisect_items, refine_cells
from kmeans.algorithms.initialization import initialize_centers
from kmeans.algorithms.lloyd import run_lloyd
from kmeans.algorithms.local_search import relocate_centers
from kmeans.algorithms.medoid_search import is_seeding_a_pass, refine_medoids, uses_swaps_only
from kmeans.algorithms.partition import Partition, evaluate_centers, pad_centers
from kmeans.algorithms.problem import (
    Observer,
    Problem,
    RunConfig,
    RunResult,
    Start,
    StoppingCriteria,
    TrialObserver,
)
from kmeans.algorithms.search import Search
from kmeans.algorithms.stored_medoids import fit_stored_medoids
from kmeans.algorithms.univariate import can_solve_exactly, find_optimal_start
from kmeans.backends import BudgetExhaustedError, Centers

COARSE_TOL = 0.02  # Before quick refinement, which moves the centers anyway.


class Fit(NamedTuple):
    """The result of a run, and the centers that its first pass began with."""

    result: RunResult
    initial_centers: Centers


def solve_problem(
    problem: Problem,
    k: int,
    config: RunConfig,
    rng: np.random.Generator,
    observer: Observer | None = None,
) -> Fit:
    """Find k centers. This depends only on its arguments, so it can run as a task on a worker.

    The budget must allow `get_min_calls`. A given start must begin with the fixed centers.
    """
    observer = observer or Observer()
    backend = problem.backend
    if config.train_size is not None and len(backend) > config.train_size:
        with backend.resources.budget.reserve_calls(backend.get_max_pass_calls(k)):
            sample = draw_training_sample(problem, config.train_size, k, rng)
            result, initial_centers = solve_problem(sample, k, config, rng, observer)
        centers = result.snapshot.centers
        is_complete = len(centers) == k or result.stop_reason in ("on_pass", "max_calls")
        if is_complete or backend.resources.budget.remaining < get_min_calls(problem, k):
            snapshot = evaluate_centers(problem, centers)
            return Fit(RunResult(snapshot, result.stop_reason), initial_centers)
        # The sample has fewer than k distinct items, so it does not represent the others.
        config = replace(config, init=Start(pad_centers(centers, k)))
        return Fit(_run_on_all_items(problem, k, config, rng, observer).result, initial_centers)
    if config.init is None and config.stopping.max_passes:
        config = _pretrain_centers(problem, k, config, rng, observer)
    return _run_on_all_items(problem, k, config, rng, observer)


def get_min_calls(problem: Problem, k: int, item_count: int | None = None) -> int:
    """The distance calls that guarantee a result on ``item_count`` items, by default all."""
    pass_calls = problem.backend.get_max_pass_calls(k, item_count)
    if problem.is_constrained:
        return 3 * pass_calls + (0 if problem.candidates is None else k * len(problem.candidates))
    # Only if the centroid suits the distance are seeds a valid result without an update.
    return pass_calls if problem.backend.objective.is_monotonic else 2 * pass_calls


def _pretrain_centers(
    problem: Problem, k: int, config: RunConfig, rng: np.random.Generator, observer: Observer
) -> RunConfig:
    """For one column or a large input, a configuration that starts from trained centers."""
    if can_solve_exactly(problem, k, config.refine):
        observer.begin_stage("seeding")
        if optimum := find_optimal_start(problem, k):
            return RunConfig(optimum, config.stopping, "none")
    backend = problem.backend
    objective = backend.objective
    item_count = len(backend)
    has_limits = problem.size_limits is not None
    is_suitable = has_limits or (objective.takes_weights and not objective.picks_least_cost)
    if not is_suitable or backend.resources.budget.is_limited:
        return config
    rule = _select_sample_rule(problem, k)
    work = item_count * k * (backend.feature_count + 8 if objective.fold else 64)
    if item_count >= max(rule.min_items, rule.min_items_per_center * k):
        observer.begin_stage("seeding")
        start = _train_on_sample(problem, k, config, rule, rng, observer)
        default_tol = rule.final_tol
    elif (
        k >= defaults.HIERARCHICAL_MIN_CENTERS
        and work >= defaults.HIERARCHICAL_MIN_WORK
        and objective.terms
        and not (problem.trim or problem.is_constrained)
    ):
        observer.begin_stage("seeding")
        cells = bisect_items(problem, k, rng, observer, is_coarse=True)
        start = Start(refine_cells(backend, cells, config.refine != "none", rng, observer))
        default_tol = defaults.HIERARCHICAL_TOL
    else:
        return config
    stopping = config.stopping
    if stopping.is_default_tol:
        stopping = stopping._replace(tol=default_tol)
    # Refinement on all items takes most of the time, for a few percent of the cost.
    is_thorough = config.refine == "deep" or stopping.tol < default_tol
    return RunConfig(start, stopping, config.refine if is_thorough else "none")


def _select_sample_rule(problem: Problem, k: int) -> defaults.SampleStart:
    backend = problem.backend
    if problem.size_limits is not None:
        return defaults.CAPACITATED_SAMPLE_START
    has_vectors = backend.objective.terms or backend.objective.kind == "bits"
    is_wide = has_vectors and backend.feature_count >= defaults.MIN_WIDE_FEATURES
    if is_wide and k < defaults.HIERARCHICAL_MIN_CENTERS:
        return defaults.WIDE_SAMPLE_START
    return defaults.SAMPLE_START


def _train_on_sample(
    problem: Problem,
    k: int,
    config: RunConfig,
    rule: defaults.SampleStart,
    rng: np.random.Generator,
    observer: Observer,
) -> Start:
    backend = problem.backend
    size = min(len(backend) * defaults.SAMPLE_FRACTION, rule.max_sample_size_per_center * k)
    max_size = max(defaults.MAX_SAMPLE_VALUES / backend.feature_count, defaults.get_search_size(k))
    size = min(max(size, rule.min_sample_size), max_size)
    sample = draw_training_sample(problem, int(size), k, rng)
    stopping = config.stopping._replace(tol=max(config.stopping.tol, rule.sample_tol))
    refine = "quick" if config.refine == "deep" else config.refine  # That runs once, on all items.
    sample_config = RunConfig(None, stopping, refine)
    if (
        config.fit_sample
        and (centers := config.fit_sample(sample, k, sample_config, rng)) is not None
    ):
        return Start(centers)
    sample_observer = TrialObserver(observer, keeps_passes=False)
    result = solve_problem(sample, k, sample_config, rng, sample_observer).result
    return Start(pad_centers(result.snapshot.centers, k), duals=result.duals)


def _run_on_all_items(
    problem: Problem, k: int, config: RunConfig, rng: np.random.Generator, observer: Observer
) -> Fit:
    """Initialize, iterate and refine, with every item in every pass."""
    budget = problem.backend.resources.budget
    initial_calls = budget.calls - config.spent_calls
    is_default = config.init is None and config.refine == "quick" and config.stopping.max_passes > 1
    is_swaps_only = _is_swaps_only(problem, config)
    if is_default and is_swaps_only and (fit := fit_stored_medoids(problem, k, rng, observer)):
        return Fit(*fit)
    start = _create_start(problem, k, config, rng, observer)

    observer.begin_stage("passes")
    stopping = config.stopping
    if _is_coarse(problem, config) and stopping.is_default_tol:
        stopping = stopping._replace(tol=max(stopping.tol, COARSE_TOL))
    defers_rounding = should_defer_rounding(problem, k, config)
    partition = Partition(problem, start, defers_rounding=defers_rounding)
    first = run_lloyd(partition, StoppingCriteria(0, 0) if is_swaps_only else stopping, observer)
    remaining_passes = stopping.max_passes - partition.pass_count
    search = Search(partition, first, stopping, rng, observer)
    try:
        if not is_swaps_only:
            _refine_result(search, config)
        elif first.stop_reason != "max_calls":
            observer.begin_stage("refining")
            spent_calls = budget.calls - initial_calls
            refine_medoids(search, config.refine == "deep", spent_calls, config.is_refit)
    except BudgetExhaustedError:
        search.best = search.best._replace(stop_reason="max_calls")
    finish_deferred_rounding(search, remaining_passes)
    return Fit(search.best, start.centers)


def _is_swaps_only(problem: Problem, config: RunConfig) -> bool:
    """Whether a swap search takes the place of Lloyd's algorithm."""
    return uses_swaps_only(problem) and config.refine != "none" and config.stopping.max_passes > 0


def _is_coarse(problem: Problem, config: RunConfig) -> bool:
    """Whether the first run may be imprecise, because cheap relocation of centers follows."""
    has_sums = problem.backend.objective.terms is not None
    return config.refine == "quick" and has_sums and problem.size_limits is None


def _refine_result(search: Search, config: RunConfig) -> None:
    """Improve ``search.best`` as ``config.refine`` asks, and finish it under the caller's tol."""
    problem = search.problem
    is_deep = config.refine == "deep"
    # Only deep refinement continues a run that ended before convergence.
    is_unconverged = search.best.stop_reason in ("max_passes", "cost_rose") and not is_deep
    if config.refine == "none" or is_unconverged or search.is_finished:
        return
    search.observer.begin_stage("refining")
    first_pass_count = search.partition.pass_count
    if problem.backend.objective.picks_least_cost:
        refine_medoids(search, is_deep, 0)
    elif search.k > max(problem.fixed_count, 1):
        relocate_centers(search)
        if is_deep and problem.size_limits is None:
            run_random_swap(search)
    if problem.size_limits is not None:
        refine_with_limits(search, is_deep, first_pass_count)
    if search.stopping != config.stopping:
        search.stopping = config.stopping
        search.resume_best("tol")


def _create_start(
    problem: Problem, k: int, config: RunConfig, rng: np.random.Generator, observer: Observer
) -> Start:
    """The start that ``config.init`` gives or names, within the problem's constraints."""
    if isinstance(config.init, Start):
        return _snap_to_candidates(problem, config.init)
    observer.begin_stage("seeding", None if config.init == "bisecting" else k)
    if config.init is None:
        start = _initialize_by_default(problem, k, config, rng, observer)
    else:
        start = _initialize_by_name(problem, k, config.init, rng, observer)
    start = _snap_to_candidates(problem, start)
    return start if problem.size_limits is None else Start(order_by_limits(problem, start.centers))


def _initialize_by_default(
    problem: Problem, k: int, config: RunConfig, rng: np.random.Generator, observer: Observer
) -> Start:
    """k-means++; or random items, if they suffice or if ``max_calls`` allows no more."""
    backend = problem.backend
    is_random_enough = _is_swaps_only(problem, config) and backend.objective.is_stored
    method = "random" if is_random_enough else "k-means++"
    is_coarse = _is_coarse(problem, config)
    reserved_calls = 0 if is_seeding_a_pass(problem, k) else get_min_calls(problem, k)
    try:
        with backend.resources.budget.reserve_calls(reserved_calls):
            return initialize_centers(problem, k, method, rng, observer, is_coarse=is_coarse)
    except BudgetExhaustedError:
        return initialize_centers(replace(problem, trim=0), k, "random", rng, observer)


def _initialize_by_name(
    problem: Problem, k: int, method: str, rng: np.random.Generator, observer: Observer
) -> Start:
    """The caller's method, or an error if it leaves too few of ``max_calls`` for a result."""
    budget = problem.backend.resources.budget
    min_calls = get_min_calls(problem, k)
    # A start with a hint has compared each item with each center, so the first pass need not.
    hint_calls = 0 if problem.is_constrained else len(problem.backend) * k
    try:
        with budget.reserve_calls(min_calls - hint_calls):
            if method == "bisecting":
                start = Start(bisect_items(problem, k, rng, observer).centers)
            else:
                start = initialize_centers(problem, k, method, rng, observer)
        if start.hint is None:
            budget.require_calls(min_calls)
    except BudgetExhaustedError:
        raise ValueError(
            f"init={method!r} needs more distance calls than max_calls allows for k={k}. "
            "Increase max_calls, or omit init."
        ) from None
    return start


def _snap_to_candidates(problem: Problem, start: Start) -> Start:
    if problem.candidates is None:
        return start
    sites = problem.sites
    return Start(sites.get_centers(sites.match_centers(start.centers)), duals=start.duals)
