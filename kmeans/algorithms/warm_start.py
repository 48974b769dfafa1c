"""From the result for one k to a start for a larger k, and to the cost of a single center."""

import numpy as np

from kmeans.algorithms.medoid_search import uses_swaps_only
from kmeans.algorithms.problem import Problem, Start
from kmeans.algorithms.split_merge import SplitMergeCosts, estimate_split_merge_costs
from kmeans.backends import Snapshot
from kmeans.protocols import Floats


def grow_centers(
    problem: Problem, snapshot: Snapshot, k: int, rng: np.random.Generator, matrix: Floats | None
) -> Start:
    """k centers from fewer, by splitting the clusters that gain most.

    ``matrix`` holds the items, if they are a small problem.
    """
    backend = problem.backend
    added_count = k - len(snapshot.centers)
    if uses_swaps_only(problem):  # The swap search will move them, so draws by cost suffice.
        costs = backend.compute_item_costs(snapshot.distances, snapshot.weights)
        indices = np.resize(
            backend.sample_rows(costs, added_count, rng, replace=False), added_count
        )
        return Start(np.concatenate([snapshot.centers, backend.get_items(indices)]))
    estimates = None
    if matrix is not None and not backend.objective.encode:
        estimates = _estimate_compiled(problem, matrix, snapshot, rng)
    estimates = estimates or estimate_split_merge_costs(problem, snapshot, rng)
    clusters = np.argsort(-estimates.split_gains, kind="stable")[:added_count]
    centers = np.concatenate([snapshot.centers, estimates.split_centers[2 * clusters + 1]])
    centers[clusters] = estimates.split_centers[2 * clusters]
    return Start(centers)


def _estimate_compiled(
    problem: Problem, matrix: Floats, snapshot: Snapshot, rng: np.random.Generator
) -> SplitMergeCosts | None:
    from kmeans.backends.dense.cells import run_cell

    run = run_cell(matrix, problem.get_host_weights(), snapshot.centers, 0, True, rng)
    if run is None or run.estimates is None:
        return None
    problem.backend.resources.budget.calls += run.distance_calls
    return SplitMergeCosts(*run.estimates)


def compute_single_center_cost(problem: Problem, snapshot: Snapshot) -> float:
    """The cost of the snapshot's inliers around one center."""
    backend = problem.backend
    columns = backend.find_cached_columns()
    if uses_swaps_only(problem) and len(columns):
        # The best of the cached columns: a search for the medoid would take as long as a fit.
        candidates = (backend.get_items(column) for column in columns[:, None])
        return min(
            backend.compute_cost(backend.find_nearest(center).distances, snapshot.weights)
            for center in candidates
        )
    state = backend.create_state(snapshot.centers[:1], snapshot.weights)
    state.run_iterations(1, 0)
    return state.take_snapshot().cost
