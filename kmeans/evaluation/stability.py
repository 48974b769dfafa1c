"""Cluster-wise stability under resampling (Hennig 2007).

A resample is a random half. Its estimates vary as much as a bootstrap sample's do, and it is fitted
in half the time.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from kmeans.algorithms import defaults
from kmeans.algorithms.driver import get_min_calls, solve_problem
from kmeans.algorithms.medoid_search import get_max_search_memory
from kmeans.algorithms.partition import evaluate_centers
from kmeans.algorithms.problem import Problem, RunConfig
from kmeans.arithmetic.blocks import take_optional
from kmeans.backends import Backend, Handle
from kmeans.backends.small_runs import SmallProblem
from kmeans.data.weights import drop_unit_weights
from kmeans.evaluation.budget import divide_calls
from kmeans.fitting.session import FitSession
from kmeans.fitting.small import get_small_matrix
from kmeans.protocols import Floats, Ints, T
from kmeans.results.clustering import Clustering, export_snapshot
from kmeans.results.stability import Stability

DEFAULT_RESAMPLE_COUNT = 20
CONSTRAINED_STABILITY_MESSAGE = (
    "Size limits, fixed centers and candidates hold the clusters in place whatever the items, so "
    "their stability would say little of the items."
)

_RESAMPLE_FRACTION = 0.5
_MAX_REFITS = 100_000  # Resamples × restarts. Far fewer estimate a mean similarity to 0.01.
_MAX_FETCHED_ROWS = 1 << 18  # Of items that are on a Dask cluster or on disk, for one resample.
_MAX_QUEUED_ROWS = 1 << 22  # Of the resamples that wait for a worker.
_MAX_QUEUED_VALUES = 1 << 24  # The same for copies of the rows of a small problem.
_MAX_REPEAT_COUNT = 1 << 53  # Every larger float is whole, so such a weight need not be a count.


class _Refit(NamedTuple):
    """A resample's weights and original labels, and a run to make of it for each restart."""

    weights: Floats | None
    labels: Ints
    k: int
    trim: float
    runs: list[tuple[RunConfig, np.random.Generator]]


def evaluate_stability(session: FitSession[T], k: int, resamples: int) -> Stability[T]:
    """Implement `ParallelKMeans.stability`."""
    if session.problem.backend.objective.kind == "sites":
        raise ValueError(
            "stability needs distances between items, but the distance measures items against "
            "sites. Give a square matrix."
        )
    reserved_calls = compute_reserved_calls(session, [k], session.get_min_calls(k), resamples)
    with session.problem.backend.resources.budget.reserve_calls(reserved_calls):
        run = session.run_restarts(k)
    return _compute_stability(session, k, session.create_result(run, k), resamples)


def compute_mean_stabilities(
    session: FitSession[T], results: dict[int, Clustering[T]]
) -> list[float]:
    """The stability of each k, as a score of `choose_k`. One cluster has none."""
    budget = session.problem.backend.resources.budget
    shares = divide_calls(budget, [session.get_min_calls(k) for k in results])
    means = []
    for (k, result), share in zip(results.items(), shares, strict=True):
        if k == 1:
            means.append(np.nan)
            continue
        with share:
            means.append(_compute_stability(session, k, result, DEFAULT_RESAMPLE_COUNT).mean)
    return means


def compute_reserved_calls(
    session: FitSession[T],
    ks: Sequence[int],
    other_calls: int,
    resamples: int = DEFAULT_RESAMPLE_COUNT,
) -> int:
    """The part of ``max_calls`` to reserve for refits, if other work needs ``other_calls``.

    It raises if there are too few calls for both.
    """
    if resamples * session.settings.restarts > _MAX_REFITS:
        raise ValueError(
            f"resamples={resamples} with restarts={session.settings.restarts} needs more than "
            f"{_MAX_REFITS:,} fits. Decrease one of them."
        )
    needed = (resamples + (session.variant is not None)) * sum(map(session.get_min_calls, ks))
    session.check_calls(needed + other_calls)
    return session.problem.backend.resources.budget.get_fraction(needed, needed + other_calls)


def _compute_stability(
    session: FitSession[T], k: int, result: Clustering[T], resamples: int
) -> Stability[T]:
    problem = session.variant or session.problem
    labels = result._labels
    backend = problem.backend
    if session.variant is not None:
        # Refits label by the variant, so the reference labels must too.
        snapshot = evaluate_centers(problem, backend.prepare_centers(result._to_host().centers))
        labels, _ = export_snapshot(backend, snapshot)
    refits = (_create_refit(session, labels, k, index) for index in range(resamples))
    stage = f"resampling for k={k}"
    similarity_rows: list[Floats] = []
    matrix = get_small_matrix(
        problem, k, session.settings, resamples * session.settings.restarts, _RESAMPLE_FRACTION
    )
    if matrix is not None:
        session.progress.begin_stage(stage, resamples)
        batch_size = max(1, _MAX_QUEUED_VALUES // matrix.size)
        while batch := list(islice(refits, batch_size)):
            similarity_rows += _refit_small(session, matrix, batch)
            for _ in batch:
                session.progress.advance()
    elif _are_refits_concurrent(backend, k):
        batch_size = _MAX_QUEUED_ROWS // len(backend)
        session.progress.begin_stage(stage, resamples if batch_size < resamples else None)
        while batch := list(islice(refits, batch_size)):
            row_sets, jobs = zip(*batch, strict=True)
            similarity_rows += backend.run_subproblems(
                _compute_similarities,
                row_sets,
                jobs,
                releases_gil=backend.objective.distance_releases_gil,
                min_memory=get_max_search_memory(backend),
            )
            for _ in batch:
                session.progress.advance()
    else:
        session.progress.begin_stage(stage, resamples)
        for share in divide_calls(backend.resources.budget, [1] * resamples):
            with share:
                similarity_rows.append(_compute_similarities(backend, *next(refits)))
            session.progress.advance()
    similarities = np.array(similarity_rows)[:, : len(result.sizes)]
    similarities.flags.writeable = False
    return Stability(result, similarities)


def _are_refits_concurrent(backend: Backend, k: int) -> bool:
    """Whether each refit should be one task, instead of being divided among the workers."""
    if (
        not backend.is_local
        or len(backend) >= defaults.MAX_CONCURRENT_REFIT_ITEMS
        or backend.resources.budget.is_limited
        or backend.has_cache  # The refits share it, and the workers compute what it lacks.
    ):
        return False
    if not (backend.objective.distance_releases_gil and backend.resources.workers.has_threads):
        return True
    seconds = backend.estimate_pass_seconds(k)
    if seconds is not None:
        return seconds >= defaults.MIN_THREAD_REFIT_SECONDS
    return not backend.objective.is_cheap or len(backend) * k >= defaults.MIN_THREAD_REFIT_PAIRS


def _create_refit(
    session: FitSession[T], labels: Ints, k: int, index: int
) -> tuple[Handle, _Refit]:
    problem = session.problem
    rng = np.random.default_rng([session.seed, index, k, 1])
    row_count = len(labels)
    fraction = _RESAMPLE_FRACTION
    if not problem.backend.is_local:
        fraction = min(fraction, _MAX_FETCHED_ROWS / row_count)
    rows, weights = _draw_rows(drop_unit_weights(session.weights), row_count, k, fraction, rng)
    if callable(session.settings.init):
        session = replace(session, items=session.items.take_rows(rows))
    runs = [
        (session.create_config(k, restart_rng), restart_rng)
        for restart_rng in rng.spawn(session.settings.restarts)
    ]
    return problem.backend.from_numpy(rows), _Refit(
        drop_unit_weights(weights), labels[rows], k, problem.trim, runs
    )


def _draw_rows(
    weights: Floats | None, row_count: int, k: int, fraction: float, rng: np.random.Generator
) -> tuple[Ints, Floats | None]:
    """About ``fraction`` of the rows, but at least k, and their weights."""
    if weights is not None and weights.max() < _MAX_REPEAT_COUNT and not (weights % 1).any():
        drawn = rng.binomial(weights.astype(np.int64), fraction)  # Repeats are drawn one by one.
        is_drawn = drawn > 0
        weights = np.where(drawn > 0, drawn, weights)
    else:
        is_drawn = rng.random(row_count) < fraction
    has_weight = np.True_ if weights is None else weights > 0
    shortfall = k - np.count_nonzero(is_drawn & has_weight)
    if shortfall > 0:
        is_drawn[rng.permutation(np.flatnonzero(~is_drawn & has_weight))[:shortfall]] = True
    rows = np.flatnonzero(is_drawn & has_weight)
    return rows, take_optional(weights, rows)


def _refit_small(
    session: FitSession[T], matrix: Floats, refits: list[tuple[Handle, _Refit]]
) -> list[Floats]:
    """`_compute_similarities` for each refit, by compiled runs where those succeed."""
    from kmeans.algorithms.small import solve_small_problems

    backend = session.problem.backend
    first = refits[0][1]
    config, rng = first.runs[0]
    # The runs share their random numbers, so each gets its rows in another order.
    orders = [rng.permutation(len(rows)) for rows, _ in refits]
    problems = [
        SmallProblem(matrix[backend.to_numpy(rows)[order]], take_optional(job.weights, order))
        for (rows, job), order in zip(refits, orders, strict=True)
    ]
    runs = solve_small_problems(
        backend.objective, problems, first.k, config, len(first.runs), rng, backend.resources
    )
    backend.resources.budget.calls += sum(run.distance_calls for run in runs if run)
    similarities = []
    for (rows, job), order, run in zip(refits, orders, runs, strict=True):
        if run is None:
            similarities.append(_compute_similarities(backend, rows, job))
            continue
        labels = np.empty_like(run.labels)
        labels[order] = run.labels
        similarities.append(_match_clusters(job, labels))
    return similarities


def _compute_similarities(backend: Backend, rows: Handle, job: _Refit) -> Floats:
    """Fit the rows, and return `_match_clusters` for the cheapest run."""
    problem = Problem.create(backend.take_rows(rows), job.weights, job.trim)
    k = job.k
    budget = backend.resources.budget
    best = None
    for config, rng in job.runs:
        snapshot = solve_problem(problem, min(k, len(rows)), config, rng).result.snapshot
        if best is None or snapshot.cost < best.cost:
            best = snapshot
        if budget.is_exhausted or budget.remaining < get_min_calls(problem, k):
            break
    assert best is not None
    refit_labels, _ = export_snapshot(problem.backend, best)
    return _match_clusters(job, refit_labels)


def _match_clusters(job: _Refit, refit_labels: Ints) -> Floats:
    """Each original cluster's highest Jaccard similarity to a cluster of the refit."""
    k = job.k
    pair_codes = (job.labels.astype(np.intp) + 1) * (k + 1) + (refit_labels + 1)
    contingency = np.bincount(pair_codes, job.weights, (k + 1) ** 2).reshape(k + 1, k + 1)
    # Row and column 0 are the outliers, which add to a cluster's size but are no cluster.
    original_sizes = contingency.sum(axis=1)[1:]
    refit_sizes = contingency.sum(axis=0)[1:]
    intersections = contingency[1:, 1:]
    unions = np.where(intersections > 0, original_sizes[:, None] + refit_sizes - intersections, 1)
    return np.where(original_sizes > 0, np.minimum((intersections / unions).max(axis=1), 1), np.nan)
