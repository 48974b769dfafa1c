"""A default fit of medoids on a distance's own matrix, which needs no `Partition`."""

from time import perf_counter

import numpy as np

from kmeans.algorithms.medoid_search import select_reductions
from kmeans.algorithms.medoids import search_medoids
from kmeans.algorithms.partition import create_snapshot
from kmeans.algorithms.problem import Observer, Problem, RunResult, StopReason
from kmeans.backends import Centers, Iteration
from kmeans.protocols import Ints


def fit_stored_medoids(
    problem: Problem, k: int, rng: np.random.Generator, observer: Observer
) -> tuple[RunResult, Centers] | None:
    """The result of a swap search from random items, as one pass, and those items.

    It is `None` if the matrix cannot be searched in place, or if a cluster is empty.
    """
    backend = problem.backend
    resources = backend.resources
    item_count = len(backend)
    if not backend.objective.is_stored or problem.is_constrained or problem.trim:
        return None
    if resources.budget.is_limited or k >= item_count:
        return None
    matrix = problem.sites.borrow_matrix(k)
    if matrix is None:
        return None
    observer.begin_stage("refining")
    start_time = perf_counter()
    start = backend.sample_rows(problem.weights, k, rng, replace=False)
    reassigned_counts: list[int] = []

    def record_round(_: Ints, reassigned_count: int) -> bool:
        reassigned_counts.append(reassigned_count)
        return False

    medoids = search_medoids(
        problem.sites.compute_costs,
        problem.get_host_weights(),
        start,
        rng,
        max_calls=0,
        memory=resources.memory,
        effort="minimal",
        matrix=matrix,
        reductions=select_reductions(problem, np.arange(item_count)),
        report_progress=observer.advance,
        on_improvement=record_round,
    )
    labels = matrix[:, medoids].argmin(axis=1)
    distances = matrix[np.arange(item_count), medoids[labels]].astype(float)
    snapshot = create_snapshot(problem, backend.get_items(medoids), labels, distances)
    if not snapshot.sizes.all():
        return None
    moved_count = int(np.count_nonzero(medoids != start))
    seconds = perf_counter() - start_time
    iteration = Iteration(snapshot.centers, sum(reassigned_counts), moved_count, seconds)
    stop_reason: StopReason = "on_pass" if observer.record_pass(iteration) else "converged"
    return RunResult(snapshot, stop_reason), backend.get_items(start)
