"""Quick refinement: move the least useful centers to the clusters that gain most from a split.

This follows breathing k-means (Fritzke 2020), but estimates each move first. A solution with no
promising move therefore costs one estimate and no pass.
"""

from itertools import filterfalse
from typing import NamedTuple

import numpy as np

from kmeans.algorithms.search import Search
from kmeans.algorithms.split_merge import (
    SplitMergeCosts,
    draw_split_sample,
    estimate_split_merge_costs,
)
from kmeans.backends import Centers

# The neighbors of a removed center move toward its items, so only this much of its cost remains.
REMOVAL_COST_FACTOR = 0.4
# Smaller expected gains seldom repay a trial. They are relative to the mean cost of a cluster.
MIN_MOVE_GAIN = 0.02
MIN_SINGLE_MOVE_GAIN = 0.1
MIN_ROUND_GAIN = 0.005  # Relative to the total cost.
TRIAL_PASSES = 4
MAX_FAILURES = 1


class Move(NamedTuple):
    """Remove the center of ``source``, and split the cluster ``target`` in two."""

    source: int
    target: int
    expected_gain: float = 0.0


def relocate_centers(search: Search) -> None:
    """Make promising moves, many at a time, while they lower the cost."""
    k = search.k
    failure_count = 0
    max_moves = k
    sample = None
    for _ in range(get_max_round_count(k)):
        if search.is_finished or failure_count > MAX_FAILURES:
            break
        snapshot = search.best.snapshot
        # A coreset is unbiased for any centers, so it is kept until its estimates mislead.
        sample = sample or draw_split_sample(search.problem, snapshot, search.rng)
        estimates = estimate_split_merge_costs(search.problem, snapshot, search.rng, sample)
        moves = select_moves(estimates, snapshot.cost, search.problem.fixed_count)[:max_moves]
        gains = np.array([move.expected_gain for move in moves]) / snapshot.cost
        if gains.sum() < MIN_ROUND_GAIN and not (gains > MIN_SINGLE_MOVE_GAIN / k).any():
            break
        centers = apply_moves(search, snapshot.centers, estimates, moves)
        del estimates  # It holds 2k centers, which are large for sparse rows.
        if not search.try_centers(centers, TRIAL_PASSES):
            failure_count += 1
            sample = None
            max_moves = max(1, len(moves) // 2)
        del centers
    search.resume_best("max_passes")


def get_max_round_count(k: int) -> int:
    """The maximum number of trials."""
    return 4 + k.bit_length()


def apply_moves(
    search: Search, centers: Centers, estimates: SplitMergeCosts, moves: list[Move]
) -> Centers:
    """A copy of ``centers`` after the moves."""
    centers = centers.copy()
    for source, target, _ in moves:
        split = estimates.get_split(target)
        if target < search.problem.fixed_count:  # It stays, so the source takes the farther half.
            distances = search.problem.backend.compute_pairwise(split, centers[[target]])
            centers[[source]] = split[[distances.argmax()]]
        else:
            centers[[source, target]] = split
    return centers


def select_moves(estimates: SplitMergeCosts, cost: float, fixed_count: int = 0) -> list[Move]:
    """Pair the cheapest removals with the best splits, in order of expected gain."""
    moves: list[Move] = []
    min_gain = MIN_MOVE_GAIN * cost / len(estimates.split_gains)
    used: set[int] = set()
    by_gain = np.argsort(-estimates.split_gains, kind="stable").tolist()
    by_cost = fixed_count + np.argsort(estimates.removal_costs[fixed_count:], kind="stable")
    sources = filterfalse(used.__contains__, by_cost.tolist())
    for target in filterfalse(used.__contains__, by_gain):
        used.add(target)
        source = next(sources, None)
        if source is None:
            break
        removal_cost = REMOVAL_COST_FACTOR * estimates.removal_costs.item(source)
        gain = estimates.split_gains.item(target) - removal_cost
        if not gain > min_gain:
            break
        moves.append(Move(source, target, gain))
        # Of two centers that share a true cluster, each looks redundant, but only one is.
        used.update((source, estimates.neighbors.item(source)))
    return moves
