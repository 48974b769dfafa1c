"""The update step under constraints."""

import numpy as np

from kmeans.algorithms.problem import Problem
from kmeans.arithmetic.medoid import find_medoid
from kmeans.backends import Backend, Centers
from kmeans.backends.state import ClusterState
from kmeans.protocols import Floats, Ints

_SHORTLIST_SIZE = 96  # More members would give better medoids, for proportionally more calls.


def compute_restricted_centers(problem: Problem, state: ClusterState) -> Centers:
    """New centers for the clusters that changed, within the problem's constraints."""
    backend = problem.backend
    clusters = state.changed_clusters[state.changed_clusters >= problem.fixed_count]
    if not len(clusters):
        return state.centers
    if problem.candidates is not None:
        return _choose_candidates(problem, state, clusters)
    if problem.size_limits is None or not backend.objective.picks_least_cost:
        return state.compute_centers(clusters)[0]
    # Size limits take many passes, so under a plain function only a shortlist competes.
    if backend.objective.is_expensive and backend.is_local:
        centers = _choose_from_shortlists(backend, state, clusters)
    else:
        centers, _ = state.compute_centers(clusters)
    # A full cluster may exclude its own medoid. Its best member may then be worse than that medoid,
    # which must not become the center of the other cluster too.
    is_kept = _compute_cluster_costs(backend, state, centers) >= _compute_cluster_costs(
        backend, state, state.centers
    )
    is_kept |= (backend.compute_pairwise(centers, state.centers) == 0).any(axis=1)
    centers[is_kept] = state.centers[is_kept]
    return centers


def _compute_cluster_costs(backend: Backend, state: ClusterState, centers: Centers) -> Floats:
    labels = state.get_labels()
    costs = backend.compute_item_costs(backend.compute_paired(centers, labels), state.weights)
    return backend.sum_by_cluster(costs, labels, len(centers))


def _get_members(backend: Backend, state: ClusterState) -> list[tuple[Ints, Floats]]:
    """Each cluster's items of positive weight, and their weights."""
    weights = state.weights
    members = []
    for group in backend.group_by_cluster(
        state.get_labels(), weights, np.arange(len(state.centers))
    ):
        rows = backend.to_numpy(group)
        members.append(
            (rows, np.ones(len(rows)) if weights is None else backend.to_numpy(weights, rows))
        )
    return members


def _choose_candidates(problem: Problem, state: ClusterState, clusters: Ints) -> Centers:
    """Give each cluster its best candidate, of those that no other cluster has."""
    sites = problem.sites
    chosen = sites.match_centers(state.centers)
    members = _get_members(problem.backend, state)
    for cluster in clusters:
        costs = sites.compute_cluster_costs(*members[cluster])
        current_cost = costs[chosen[cluster]]
        costs[chosen] = np.inf
        if costs.min() < current_cost:
            chosen[cluster] = costs.argmin()
    return sites.get_centers(chosen)


def _choose_from_shortlists(backend: Backend, state: ClusterState, clusters: Ints) -> Centers:
    distances = backend.to_numpy(state.compute_distances())
    members = _get_members(backend, state)
    medoids = [_choose_from_shortlist(backend, distances, *members[index]) for index in clusters]
    centers = state.centers.copy()
    centers[clusters] = backend.get_items(np.array(medoids))
    return centers


def _choose_from_shortlist(backend: Backend, distances: Floats, rows: Ints, weights: Floats) -> int:
    """The best medoid among the members nearest to the center, and ever fewer of the others."""
    order = np.argsort(distances[rows], kind="stable")
    ranks = np.geomspace(1, len(rows), _SHORTLIST_SIZE).astype(np.intp)
    shortlist = np.union1d(order[: _SHORTLIST_SIZE // 2], order[ranks - 1])

    def compute_costs(members: Ints, candidates: Ints) -> Floats:
        return backend.compute_pairwise_costs(rows[members], rows[candidates])

    return int(rows[find_medoid(compute_costs, weights, lambda: order[0], shortlist)])
