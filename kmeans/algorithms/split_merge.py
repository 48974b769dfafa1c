"""Estimates for each cluster: the cost of removing its center, and the gain from splitting it."""

from typing import NamedTuple

import numpy as np

from kmeans.algorithms.coreset import draw_coreset
from kmeans.algorithms.defaults import MIN_SPLIT_ITEMS, SPLIT_ITEMS_PER_CLUSTER
from kmeans.algorithms.problem import Problem
from kmeans.arithmetic.blocks import count_rows, split_rows
from kmeans.arithmetic.sampling import draw_from_each_group
from kmeans.arithmetic.threaded import copy_rows
from kmeans.backends import Backend, Centers, Snapshot
from kmeans.backends.base import CenterLayout
from kmeans.protocols import Floats, Ints

_MAX_BLOCK_VALUES = 1 << 20  # Bounds the memory for the wide centers of sparse rows.


class SplitMergeCosts(NamedTuple):
    """One entry for each cluster, and two in ``split_centers``."""

    removal_costs: Floats
    neighbors: Ints
    """The nearest other center, which would capture most of the cluster's items."""
    split_gains: Floats
    split_centers: Centers

    def get_split(self, cluster: int) -> Centers:
        """The two centers that would replace that of ``cluster``."""
        return self.split_centers[2 * cluster : 2 * cluster + 2]


def draw_split_sample(problem: Problem, snapshot: Snapshot, rng: np.random.Generator) -> Problem:
    """The items to estimate from: all of them if they are few, and otherwise a coreset."""
    backend = problem.backend
    size = max(SPLIT_ITEMS_PER_CLUSTER * len(snapshot.centers), MIN_SPLIT_ITEMS)
    if len(backend) <= 2 * size and backend.is_local:
        return problem
    indices, weights = draw_coreset(problem, snapshot, size, rng)
    return Problem(backend.take_rows(indices), backend.from_numpy(weights))


def estimate_split_merge_costs(
    problem: Problem, snapshot: Snapshot, rng: np.random.Generator, sample: Problem | None = None
) -> SplitMergeCosts:
    """Estimate from a result of `draw_split_sample`, by default a new one."""
    backend = problem.backend
    k = len(snapshot.centers)
    # An item that is, or would become, an outlier costs as much as the farthest inlier.
    max_cost = np.inf
    if snapshot.outliers is not None:
        farthest = backend.select_farthest(snapshot.distances, snapshot.weights, 1)
        distances = backend.to_numpy(snapshot.distances, farthest)
        max_cost = float(backend.objective.compute_costs(distances).max(initial=0))
    sample = sample or draw_split_sample(problem, snapshot, rng)
    backend = sample.backend
    weights = sample.get_host_weights()

    layout = backend.layout_centers(snapshot.centers)
    labels, first, second = map(backend.to_numpy, backend.find_nearest(layout))
    neighbors = _find_neighbors(backend, snapshot.centers, layout)
    del layout  # It is large for sparse rows.
    costs = np.fmin(backend.objective.compute_costs(first), max_cost)
    removal_costs = np.full(k, np.inf)
    if k > 1:
        second_costs = np.fmin(backend.objective.compute_costs(second), max_cost)
        removal_costs[:] = np.bincount(labels, weights * (second_costs - costs), k)

    blocks = split_rows(k, snapshot.centers[:1].size, _MAX_BLOCK_VALUES)
    split_centers = np.empty((2 * k, *snapshot.centers.shape[1:]), snapshot.centers.dtype)
    split_costs = costs.copy()
    for block in blocks:
        rows = np.flatnonzero((block.start <= labels) & (labels < block.stop))
        if len(rows):
            members = backend if len(blocks) == 1 else backend.take_rows(rows)
            splitter = _Splitter(members, labels[rows] - block.start, count_rows(block), max_cost)
            halves, split_costs[rows] = splitter.split_clusters(weights[rows], costs[rows], rng)
        else:
            halves = np.repeat(snapshot.centers[block], 2, axis=0)
        copy_rows(halves, split_centers[2 * block.start : 2 * block.stop])
    split_gains = np.bincount(labels, weights * (costs - split_costs), k).astype(np.float64)
    return SplitMergeCosts(removal_costs, neighbors, split_gains, split_centers)


def _find_neighbors(backend: Backend, centers: Centers, layout: CenterLayout) -> Ints:
    neighbors = np.empty(len(centers), np.intp)
    for block in split_rows(len(centers), len(centers), _MAX_BLOCK_VALUES):
        distances = backend.compute_pairwise(centers[block], layout)
        np.fill_diagonal(distances[:, block], np.inf)
        neighbors[block] = distances.argmin(axis=1)
    return neighbors


class _Splitter:
    """A short run of 2-means in every cluster at once. Cluster j has the centers 2j and 2j + 1."""

    def __init__(self, backend: Backend, labels: Ints, k: int, max_cost: float) -> None:
        self._backend = backend
        self._labels = labels
        self._k = k
        self._max_cost = max_cost

    def split_clusters(
        self, weights: Floats, costs: Floats, rng: np.random.Generator
    ) -> tuple[Centers, Floats]:
        """Return the 2k centers, and each item's cost at the nearer of its two."""
        backend = self._backend
        labels = self._labels
        weights = weights * (costs < self._max_cost)
        first_seeds = draw_from_each_group(weights * costs, labels, self._k, rng)
        first_costs = self._compute_costs(backend.get_items(first_seeds), labels)
        # Normalized, because a product of costs may overflow.
        separation = first_costs * (first_costs < self._max_cost) / (first_costs.max() or 1)
        second_seeds = draw_from_each_group(weights * separation * costs, labels, self._k, rng)
        second_costs = self._compute_costs(backend.get_items(second_seeds), labels)
        centers = backend.get_items(np.column_stack([first_seeds, second_seeds]).ravel())

        # A centroid that takes no weights is only told which items count.
        update_weights = backend.from_numpy(
            weights if backend.objective.takes_weights else np.sign(weights)
        )
        for _ in range(2 if backend.objective.terms else 1):  # Only sums make an update cheap.
            sides = backend.from_numpy(2 * labels + (second_costs < first_costs))
            centers = backend.compute_centers(centers, sides, update_weights)
            layout = backend.layout_centers(centers)
            first_costs = self._compute_costs(layout, 2 * labels)
            second_costs = self._compute_costs(layout, 2 * labels + 1)
        return centers, np.minimum(first_costs, second_costs)

    def _compute_costs(self, centers: Centers | CenterLayout, labels: Ints) -> Floats:
        backend = self._backend
        distances = backend.to_numpy(backend.compute_paired(centers, backend.from_numpy(labels)))
        return np.fmin(backend.objective.compute_costs(distances), self._max_cost)
