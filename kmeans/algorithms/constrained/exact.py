"""The optimal partition of a few items under size limits, by dynamic programming over subsets."""

import numpy as np

from kmeans.algorithms.constrained.assigner import CapacitatedAssigner
from kmeans.algorithms.constrained.subsets import partition_items, sum_subsets
from kmeans.algorithms.problem import Problem
from kmeans.backends import Centers
from kmeans.protocols import Floats, Ints


def solve_exactly(
    problem: Problem, assigner: CapacitatedAssigner, centers: Centers
) -> tuple[Centers, Ints]:
    """The centers and labels of least cost, for a feasible problem without ``trim``.

    A subset is the bit mask of its items. A cluster without weight keeps its entry of ``centers``.
    """
    k = len(centers)
    fixed_count = problem.fixed_count
    weights = sum_subsets(np.diag(problem.get_host_weights()))
    loads = sum_subsets(assigner.loads[:, None].repeat(k, axis=1))
    is_feasible = assigner.bounds.compute_violations(loads) == 0
    costs = np.zeros(loads.shape)
    if problem.fixed is not None:
        fixed_costs = problem.backend.compute_pairwise_costs(None, problem.fixed)
        costs[:, :fixed_count] = np.einsum("si,ij->sj", weights, fixed_costs)
    subsets = np.flatnonzero(is_feasible[:, fixed_count:].any(axis=1) & weights.any(axis=1))
    if len(subsets):
        subset_centers, subset_costs = _fit_subsets(problem, weights[subsets])
        costs[subsets, fixed_count:] = subset_costs[:, None]

    labels = partition_items(np.where(is_feasible, costs, np.inf))
    assert labels is not None
    centers = centers.copy()
    for cluster in range(fixed_count, k):
        subset = (1 << np.flatnonzero(labels == cluster)).sum()
        if subset in subsets:
            centers[cluster] = subset_centers[subsets.searchsorted(subset)]
    return centers, labels


def _fit_subsets(problem: Problem, weights: Floats) -> tuple[Centers, Floats]:
    """The center and the cost of each subset, given as a row of item weights."""
    if problem.backend.objective.picks_least_cost:
        free_sites = np.arange(problem.fixed_count, len(problem.sites))
        costs = np.einsum("si,ij->sj", weights, problem.sites.compute_costs(None, free_sites))
        return problem.sites.get_centers(free_sites[costs.argmin(axis=1)]), costs.min(axis=1)
    subsets, rows = np.nonzero(weights)
    backend = problem.backend.take_rows(rows)
    labels = backend.from_numpy(subsets)
    row_weights = None if problem.weights is None else backend.from_numpy(weights[subsets, rows])
    first_members = problem.backend.get_items((weights > 0).argmax(axis=1))
    centers = backend.compute_centers(first_members, labels, row_weights)
    item_costs = backend.compute_item_costs(backend.compute_paired(centers, labels), row_weights)
    return centers, backend.sum_by_cluster(item_costs, labels, len(weights))
