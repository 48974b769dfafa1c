"""Optimal assignment of a few items, by dynamic programming over subsets (Held and Karp 1962)."""

from functools import cache

import numpy as np

from kmeans.algorithms.constrained.bounds import CapacityBounds
from kmeans.protocols import Floats, Ints

MAX_EXACT_ITEMS = 12
"""Each further item triples the time, which is a few milliseconds per cluster at this count."""


def assign_exactly(costs: Floats, loads: Floats, bounds: CapacityBounds) -> Ints | None:
    """Return the feasible labels of minimum cost, or `None`. Ties go to the earlier clusters.

    Both ``costs`` and ``loads`` are items × clusters. A subset of the items is a bit mask.
    """
    subset_costs = sum_subsets(costs)
    subset_costs[bounds.compute_violations(sum_subsets(loads)) > 0] = np.inf
    return partition_items(subset_costs)


def partition_items(subset_costs: Floats) -> Ints | None:
    """Return the labels of minimum finite cost, given each subset's cost in each cluster."""
    item_count = len(subset_costs).bit_length() - 1
    k = subset_costs.shape[1]
    # min_costs[j][s] is the minimum cost of the subset s in the clusters 0 to j.
    min_costs = [subset_costs[:, 0]]
    for cluster in range(1, k - 1):
        firsts, seconds, starts = _enumerate_splits(item_count)
        totals = min_costs[-1].take(firsts) + subset_costs[:, cluster].take(seconds)
        min_costs.append(np.minimum.reduceat(totals, starts))
    labels = np.zeros(item_count, np.intp)
    masks = np.arange(1 << item_count)
    remaining = masks[-1]
    for cluster in range(k - 1, 0, -1):
        subsets = masks[masks & remaining == masks]
        totals = min_costs[cluster - 1][remaining ^ subsets] + subset_costs[subsets, cluster]
        if totals.min() == np.inf:
            return None
        best = subsets[totals.argmin()]
        labels[(best >> np.arange(item_count)) & 1 == 1] = cluster
        remaining ^= best
    return labels if subset_costs[remaining, 0] < np.inf else None


def sum_subsets(matrix: Floats) -> Floats:
    """Return the sum of each subset of the rows."""
    sums = np.zeros((1, matrix.shape[1]))
    for row in matrix:
        sums = np.concatenate([sums, sums + row])
    return sums


@cache
def _enumerate_splits(item_count: int) -> tuple[Ints, Ints, Ints]:
    """Return all pairs of disjoint subsets, sorted by union, and the index where each starts."""
    firsts = seconds = np.zeros(1, np.int16)
    for item in range(item_count):
        firsts = np.concatenate([firsts, firsts | 1 << item, firsts])
        seconds = np.concatenate([seconds, seconds, seconds | 1 << item])
    order = np.argsort(firsts | seconds, kind="stable")
    starts = (firsts | seconds)[order].searchsorted(np.arange(1 << item_count))
    return firsts[order], seconds[order], starts
