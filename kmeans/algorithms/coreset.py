"""Weighted samples that stand in for all the items."""

import numpy as np

from kmeans.algorithms.defaults import CORESET_MIN_ITEMS_PER_CENTER
from kmeans.algorithms.partition import evaluate_centers
from kmeans.algorithms.problem import Problem
from kmeans.arithmetic.sampling import draw_priority_sample
from kmeans.backends import Centers, Snapshot
from kmeans.protocols import Floats, Ints

# A coreset is drawn from a uniform sample of this many times its size, plus the items that deserve
# at least twice the probability that this sample gives them.
_POOL_FACTOR = 4
_PILOT_CENTER_COUNT = 16  # Random centers that reveal the items far from all others.
_MIN_POOLED_FEATURES = 16  # Shorter rows are compared with all of them almost as fast as with one.
_MIN_POOL_REDUCTION = 4  # A larger pool takes too long to copy.
_MAX_POOL_VALUES = 1 << 23  # Bounds the memory of that copy.
_SIZE_SAMPLE_COUNT = 2048  # Enough to tell which of the pilot centers' clusters are small.


def draw_training_sample(problem: Problem, size: int, k: int, rng: np.random.Generator) -> Problem:
    """At most ``size`` items to find k centers on: a coreset if possible, else a uniform sample."""
    backend = problem.backend
    if (
        backend.objective.takes_weights
        and size >= CORESET_MIN_ITEMS_PER_CENTER * k
        and problem.size_limits is None
        and problem.candidates is None
        and not backend.resources.budget.is_limited
    ):
        pilot_count = min(k, _PILOT_CENTER_COUNT)
        pilots = backend.get_items(
            backend.sample_rows(problem.weights, pilot_count, rng, replace=False)
        )
        is_pooled = _should_pool_first(problem, size)
        if is_pooled:
            problem = _take_pool(problem, pilots, size, rng)
        snapshot = _evaluate_pilot_centers(problem, pilots, rng)
        return problem.take_rows(*draw_coreset(problem, snapshot, size, rng, is_pooled))
    if problem.weights is None:
        return problem.take_rows(np.sort(backend.sample_rows(None, size, rng, replace=False)), None)
    # An item of weight 0 still has a load, which the limits of the sample must reflect.
    mask = problem.weights if problem.size_limits is None else None
    zero = np.zeros(1, np.int32)
    labels = backend.scatter([(backend.from_numpy(zero), backend.from_numpy(zero), 0)], fill=0)
    [eligible] = backend.group_by_cluster(labels, mask, zero)
    indices = np.sort(backend.to_numpy(eligible, rng.permutation(len(eligible))[:size]))
    if not backend.to_numpy(problem.weights, indices).any():
        indices = np.union1d(indices[1:], backend.select_farthest(problem.weights, None, 1))
    return problem.take_rows(indices, backend.to_numpy(problem.weights, indices))


def draw_coreset(
    problem: Problem, snapshot: Snapshot, size: int, rng: np.random.Generator, is_pool: bool = False
) -> tuple[Ints, Floats]:
    """At most ``size`` ascending item indices, and weights that make their costs unbiased.

    Half are drawn by cost and half evenly over the clusters (Bachem, Lucic and Krause 2017), so
    that neither a small cluster nor a small group of items far from every center is missed.
    """
    backend = problem.backend
    indices, weights = _draw_pool(
        problem, snapshot, len(backend) if is_pool else _POOL_FACTOR * size, rng
    )
    if problem.weights is not None:
        weights *= backend.to_numpy(problem.weights, indices)
    labels = backend.to_numpy(snapshot.labels, indices)
    distances = backend.to_numpy(snapshot.distances, indices)
    costs = backend.objective.compute_costs(distances.astype(np.float64))
    if snapshot.outliers is not None:
        is_inlier = ~backend.to_numpy(snapshot.outliers, indices)
        costs = np.minimum(costs, costs[is_inlier].max(initial=0))
    cluster_weights = np.bincount(labels, weights)
    cluster_scores = 1 / np.where(cluster_weights > 0, cluster_weights, 1) / len(cluster_weights)
    scores = cluster_scores.take(labels)
    scores += costs / (float((costs * weights).sum()) or 1)
    drawn, probabilities = draw_priority_sample(scores * weights, size, rng)
    return indices[drawn], weights[drawn] / probabilities


def _should_pool_first(problem: Problem, size: int) -> bool:
    """Whether comparing every item with all pilot centers would take much of a fit's time."""
    backend = problem.backend
    pool_size = _POOL_FACTOR * size
    return (
        backend.objective.fold is not None
        and backend.is_local
        and not problem.trim
        and _MIN_POOLED_FEATURES <= backend.feature_count <= _MAX_POOL_VALUES / pool_size
        and len(backend) >= _MIN_POOL_REDUCTION * pool_size
    )


def _take_pool(problem: Problem, pilots: Centers, size: int, rng: np.random.Generator) -> Problem:
    """A uniform sample, plus the items that are far from the most central pilot center."""
    backend = problem.backend
    central = backend.compute_pairwise(pilots, pilots).sum(axis=0).argmin()
    snapshot = _evaluate_pilot_centers(problem, pilots[[central]], rng)
    indices, weights = _draw_pool(problem, snapshot, _POOL_FACTOR * size, rng)
    if problem.weights is not None:
        weights *= backend.to_numpy(problem.weights, indices)
    return problem.take_rows(indices, weights)


def _evaluate_pilot_centers(
    problem: Problem, pilots: Centers, rng: np.random.Generator
) -> Snapshot:
    """`evaluate_centers` with estimated sizes, for which it reads vectors only once."""
    backend = problem.backend
    weights = problem.weights
    if problem.trim or not (backend.objective.fold or backend.objective.is_cheap):
        return evaluate_centers(problem, pilots)
    k = len(pilots)
    if k == 1:
        labels = backend.from_numpy(np.zeros(len(backend), np.int32))
        distances = backend.compute_paired(pilots, labels)
    else:
        labels, distances, _ = backend.find_nearest(pilots)
    rows = backend.sample_rows(None, _SIZE_SAMPLE_COUNT, rng, replace=True)
    sizes = np.bincount(backend.to_numpy(labels, rows), minlength=k) * (len(backend) / len(rows))
    totals = sizes if weights is None else backend.sum_by_cluster(weights, labels, k)
    cost = backend.compute_cost(distances, weights)
    return Snapshot(pilots, labels, distances, None, weights, cost, sizes, totals)


def _draw_pool(
    problem: Problem, snapshot: Snapshot, size: int, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """A stratified uniform sample with every unusual item added, and the inverse probabilities."""
    item_count = len(problem.backend)
    stride = -(-item_count // size)
    uniform = np.arange(0, item_count, stride)
    if stride == 1:
        return uniform, np.ones(item_count)
    factor = 2 * _POOL_FACTOR
    unusual = problem.backend.select_exceeding(
        snapshot,
        max_cost=factor * snapshot.cost / item_count,
        max_weight=factor * float(snapshot.cluster_weights.sum()) / item_count,
        clusters=factor * snapshot.sizes < snapshot.sizes.mean(),
    )
    uniform = np.minimum(uniform + rng.integers(stride, size=len(uniform)), item_count - 1)
    # Each stratum has one entry in `uniform`, so an unusual item is compared with that one only.
    strata = unusual // stride
    uniform = np.delete(uniform, strata[uniform[strata] == unusual])
    positions = uniform.searchsorted(unusual)
    inverse_probabilities = np.insert(np.full(len(uniform), float(stride)), positions, 1)
    return np.insert(uniform, positions, unusual), inverse_probabilities
