"""Which fits `kmeans.algorithms.small` solves, and its runs in the driver's terms."""

from typing import Any

import numpy as np

from kmeans.algorithms import defaults
from kmeans.algorithms.partition import create_snapshot, evaluate_centers
from kmeans.algorithms.problem import Observer, Problem, RunConfig, RunResult
from kmeans.backends import Centers, Iteration
from kmeans.backends.chunked.backend import ChunkedBackend
from kmeans.backends.small_runs import SmallProblem, SmallRun
from kmeans.capabilities.objective import Objective
from kmeans.data.vectors import is_sparse
from kmeans.fitting.options import Settings
from kmeans.folds.expression import is_difference_power_sum
from kmeans.protocols import Floats

_MAX_CENTER_VALUES = 1 << 13  # So that the whole history has at most 16 MiB.
_MAX_SCAN_COUNT = 1 << 12  # Over all centers, in one compiled run.


def supports_settings(objective: Objective, settings: Settings[Any]) -> bool:
    """Whether a small problem without constraints needs nothing but a compiled run."""
    init = settings.init
    has_default_seeding = init is None or (isinstance(init, str) and init == "k-means++")
    if settings.refine == "deep" or settings.trim:
        return False
    if objective.normalizes_rows and objective.normalizes_means:
        return has_default_seeding and objective.power == 1 and not objective.skips
    return _is_sum_of_squares(objective) and (has_default_seeding or settings.has_initial_centers)


def _is_sum_of_squares(objective: Objective) -> bool:
    """Whether this is plain k-means: arithmetic means, under the unscaled Euclidean distance."""
    fold = objective.fold
    if not (objective.is_separable and objective.power == 2 and objective.kind == "vectors"):
        return False
    if objective.prepare or objective.skips or fold is None or fold.weights is not None:
        return False
    return is_difference_power_sum(fold, 2)


def is_small(
    shape: tuple[int, ...], itemsize: int, k: int, settings: Settings[Any], run_count: int = 1
) -> bool:
    """Whether that many runs of a matrix should be compiled. The driver solves one column."""
    if settings.has_initial_centers:
        limit = defaults.SMALL_FIT_FROM_CENTERS
    elif run_count < defaults.MIN_CONCURRENT_RESTARTS:
        limit = defaults.SMALL_FIT
    else:
        limit = defaults.SMALL_CONCURRENT_FITS
    is_sampled = settings.train_size is not None and shape[0] > settings.train_size
    return not is_sampled and _is_within(limit, shape, itemsize, k)


def _is_within(limit: defaults.SmallFit, shape: tuple[int, ...], itemsize: int, k: int) -> bool:
    row_count, feature_count = shape
    return (
        k <= row_count <= limit.max_items
        and feature_count > 1
        and k * feature_count <= _MAX_CENTER_VALUES
        and row_count * (k + 8) * (feature_count + 4) * itemsize <= limit.max_pass_bytes
    )


def fit_small_sample(
    sample: Problem, k: int, config: RunConfig, rng: np.random.Generator
) -> Centers | None:
    """A `RunConfig.fit_sample` for one of many concurrent runs: it does not hold the GIL."""
    backend = sample.backend
    row = backend.get_items(np.arange(1))
    if not _is_within(defaults.SMALL_CONCURRENT_FITS, (len(backend), row.size), row.itemsize, k):
        return None
    from kmeans.algorithms.small import solve_small_problems

    problem = SmallProblem(backend.get_items(np.arange(len(backend))), sample.get_host_weights())
    [run] = solve_small_problems(backend.objective, [problem], k, config, 1, rng, backend.resources)
    if run is None:
        return None
    backend.resources.budget.calls += run.distance_calls
    return run.centers


def get_small_matrix(
    problem: Problem, k: int, settings: Settings[Any], run_count: int, fraction: float = 1
) -> Floats | None:
    """The items as a matrix, if ``run_count`` runs on a ``fraction`` of them should be compiled.

    Sparse rows are included, so that they get the same clusters as the equal dense rows.
    """
    backend = problem.backend
    if not (isinstance(backend, ChunkedBackend) and supports_settings(backend.objective, settings)):
        return None
    if problem.is_constrained or not backend.is_local:
        return None
    if len(backend) > (settings.train_size or len(backend)):
        return None
    # A compiled run cannot stop for max_calls, so that must allow the worst case.
    max_calls = max(run_count, settings.restarts) * _MAX_SCAN_COUNT * len(backend) * k
    if backend.resources.budget.remaining < max_calls:
        return None
    first_row = backend.get_items(np.arange(1))
    shape = int(fraction * len(backend)), first_row.size
    if not is_small(shape, first_row.itemsize, k, settings, run_count):
        return None
    return backend.get_items(np.arange(len(backend)))


def replay_run(problem: Problem, run: SmallRun, observer: Observer) -> RunResult:
    """Report the passes of a compiled run, and return its result, or that of an observer's stop."""
    observer.begin_stage("passes")
    for index, (reassigned_count, moved_count) in enumerate(run.changes.tolist()):
        if index == run.first_pass_count:
            observer.begin_stage("refining")
        centers = run.history[index + 1]
        if observer.record_pass(
            Iteration(centers, reassigned_count, moved_count, run.pass_seconds)
        ):
            return RunResult(evaluate_centers(problem, centers), "on_pass")
    backend = problem.backend
    if isinstance(backend, ChunkedBackend) and is_sparse(backend.shard.items):
        # Their own kernels round differently, and the labels must be those of ``predict``.
        return RunResult(evaluate_centers(problem, run.centers), run.stop_reason)
    snapshot = create_snapshot(problem, run.centers, run.labels, run.distances, run.cost)
    return RunResult(snapshot, run.stop_reason)
