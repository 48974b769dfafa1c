"""The moves of quick refinement for a small problem; see `kmeans.algorithms.local_search`."""

from typing import NamedTuple

import numpy as np

from kmeans.kernels.formula import Formula
from kmeans.kernels.jit import helper, signed, unsigned
from kmeans.kernels.simd.reduced import compute_pair
from kmeans.kernels.small_lloyd import (
    FIRST,
    LABEL,
    NORM,
    PREVIOUS_LABEL,
    SCORE,
    SECOND,
    WEIGHT,
    Workspace,
    add_item,
    clear_sums,
    copy_row,
    update_centers,
)
from kmeans.protocols import Floats

_SPLIT_PASSES = 2
_MAX_REMOVAL_FACTOR = 1e3  # An item with nearly all of its cluster's weight stays.
_GAIN, _REMOVAL_COST, _TARGET = range(3)


class MoveThresholds(NamedTuple):
    """The constants of `kmeans.algorithms.local_search`, which describes them."""

    removal_cost_factor: float
    min_move_gain: float
    min_single_move_gain: float
    min_round_gain: float


class Splits(NamedTuple):
    """The buffers for a run of 2-means in every cluster. Cluster j has the halves 2j and 2j + 1."""

    centers: Floats
    sums: Floats
    estimates: Floats
    """3 × k: the gain from a split, the cost of a removal, and the target of a random draw."""


@helper
def estimate_moves(
    formula: Formula,
    items: Floats,
    weights: Floats,
    state: Floats,
    origin: Floats,
    uniforms: Floats,
    is_spherical: int,
    splits: Splits,
) -> None:
    """Split each cluster in two, and fill ``splits.estimates``."""
    halves, sums, estimates = splits
    k = estimates.shape[1]
    targets = estimates[_TARGET]
    removal_costs = estimates[_REMOVAL_COST]
    for side in range(2):  # Draw by cost, and then by cost × the distance from the first draw.
        for j in range(k):
            targets[j] = 0
            removal_costs[j] = 0
        for i in range(len(items)):
            label = signed(state[LABEL, i])
            separation = compute_pair(formula, items, i, halves, 2 * label) if side else 1
            state[SCORE, i] = separation
            state[PREVIOUS_LABEL, i] = -1
            targets[unsigned(label)] += weights[i] * state[FIRST, i] * separation
            removal_costs[unsigned(label)] += weights[i] * (state[SECOND, i] - state[FIRST, i])
        for j in range(k):
            targets[j] *= uniforms[2 * j + side]
        for i in range(len(items)):
            label = signed(state[LABEL, i])
            target = targets[unsigned(label)]
            remainder = target - weights[i] * state[FIRST, i] * state[SCORE, i]
            targets[unsigned(label)] = remainder if remainder > 0 else np.inf
            if remainder <= 0:
                copy_row(items, i, halves, 2 * label + side)
    clear_sums(sums)
    for step in range(_SPLIT_PASSES):
        for i in range(len(items)):
            half = 2 * signed(state[LABEL, i])
            left = compute_pair(formula, items, i, halves, half) if step else state[SCORE, i]
            half += compute_pair(formula, items, i, halves, half + 1) < left
            previous = signed(state[PREVIOUS_LABEL, i])
            if half != previous:
                state[PREVIOUS_LABEL, i] = half
                add_item(items, i, weights[i], origin, sums, half)
                add_item(items, i, -weights[i], origin, sums, previous)
        update_centers(sums, origin, halves, is_spherical)
    for j in range(k):  # The gain is the variance between the two halves.
        first_weight = sums[2 * j, 0, WEIGHT]
        second_weight = sums[2 * j + 1, 0, WEIGHT]
        product = first_weight * second_weight
        reduced = compute_pair(formula, halves, 2 * j, halves, 2 * j + 1)
        gain = product / (first_weight + second_weight) * reduced
        if is_spherical:  # A cluster costs twice its weight, less twice the norm of its sum.
            norm_sum = sums[2 * j, 0, NORM] + sums[2 * j + 1, 0, NORM]
            deficit = sums[2 * j, 0, NORM] * sums[2 * j + 1, 0, NORM] * reduced
            gain = 2 * deficit / (norm_sum + np.sqrt(abs(norm_sum * norm_sum - deficit)))
        estimates[_GAIN, j] = gain if product > 0 and gain > 0 else 0.0


@helper
def apply_moves(
    formula: Formula,
    previous: Floats,
    centers: Floats,
    cost: float,
    max_moves: int,
    removal_cost_factor: float,
    splits: Splits,
    thresholds: MoveThresholds,
) -> int:
    """Pair the cheapest removals with the best splits, in ``centers``, a copy of ``previous``.

    Returns the number of moves; 0 if they do not promise enough, whatever ``centers`` then holds.
    """
    k = len(centers)
    gains = splits.estimates[_GAIN]
    removal_costs = splits.estimates[_REMOVAL_COST]
    move_count = 0
    total_gain = 0.0
    is_promising = False
    while move_count < max_moves:
        target = signed(0)
        for j in range(k):
            target = j if gains[j] > gains[target] else target
        removal_costs[target] = np.inf
        source = signed(0)
        for j in range(k):
            source = j if removal_costs[j] < removal_costs[source] else source
        gain = (gains[target] - removal_cost_factor * removal_costs[source]) / cost
        if not gain > thresholds.min_move_gain / k:
            break
        move_count += 1
        total_gain += gain
        is_promising |= gain > thresholds.min_single_move_gain / k
        copy_row(splits.centers, 2 * target, centers, source)
        copy_row(splits.centers, 2 * target + 1, centers, target)
        neighbor = source
        min_reduced = np.inf
        for j in range(k):
            reduced = compute_pair(formula, previous, source, previous, j)
            if j != source and reduced < min_reduced:
                neighbor = j
                min_reduced = reduced
        for j in range(k):
            if j == target or j == source or j == neighbor:  # noqa: SIM109
                removal_costs[j] = np.inf
                gains[j] = -np.inf
    return move_count if is_promising or total_gain >= thresholds.min_round_gain else 0


@helper
def move_single_items(
    formula: Formula, items: Floats, weights: Floats, centers: Floats, workspace: Workspace
) -> tuple[int, int]:
    """One sweep of Hartigan's method (1975), which counts the shift of both centers in a move.

    Returns the numbers of moves and of distances. Stale distances only filter the items to try.
    """
    state = workspace.state
    sums = workspace.sums
    moved_count = 0
    distance_count = 0
    min_weight = np.inf
    for j in range(len(centers)):
        min_weight = sums[j, 0, WEIGHT] if sums[j, 0, WEIGHT] < min_weight else min_weight
    for i in range(len(items)):
        weight = weights[i]
        source = signed(state[LABEL, i])
        factor = sums[source, 0, WEIGHT] / (sums[source, 0, WEIGHT] - weight)
        min_cost = state[SECOND, i] * min_weight / (min_weight + weight)
        if min_cost >= factor * state[FIRST, i] or not 0 < factor < _MAX_REMOVAL_FACTOR:
            continue
        distance_count += len(centers)
        target = source
        best_cost = np.inf
        for j in range(len(centers)):
            total = sums[j, 0, WEIGHT]
            ratio = factor if j == source else total / (total + weight)
            cost = ratio * compute_pair(formula, items, i, centers, j)
            if cost < best_cost:
                target = j
                best_cost = cost
        if target != source:
            state[LABEL, i] = target
            add_item(items, i, weight, workspace.origin, sums, target)
            add_item(items, i, -weight, workspace.origin, sums, source)
            update_centers(sums, workspace.origin, centers, signed(0))
            moved_count += 1
    return moved_count, distance_count
