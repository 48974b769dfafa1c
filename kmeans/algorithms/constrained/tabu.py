"""Tabu search for the generalized assignment problem (after Yagiura, Ibaraki and Glover 2004).

A step shifts one item, or applies an ejection chain of two shifts. Violations of the bounds are
allowed, at a penalty that increases while they last.
"""

import numpy as np
from numpy.typing import NDArray

from kmeans.algorithms.constrained.bounds import RELATIVE_TOLERANCE, CapacityBounds
from kmeans.protocols import Floats, Ints

_SHIFTS_PER_CLUSTER = 10  # More finds cheaper labels, in time that grows with its square.
_TENURE_RANGE = 2, 7  # Steps until an item may return. Longer avoids cycles, but blocks good moves.
# Penalty factors after an infeasible and a feasible step. Nearer to 1 is slower, but searches more.
_PENALTY_GROWTH = 1.3
_PENALTY_DECAY = 0.75
_MAX_PENALTY_RATIO = 1e9  # To the initial penalty. More would lose the costs to rounding.
# Moves that one search may evaluate, in total and per cluster. They bound the time for large k.
_MAX_EVALUATIONS = 40_000_000
_MAX_EVALUATIONS_PER_CLUSTER = 100_000


def run_tabu_search(
    reduced_costs: Floats,
    loads: Floats,
    bounds: CapacityBounds,
    duals: Floats,
    labels: Ints,
    max_stalled_steps: int,
) -> Ints:
    """Return the cheapest feasible labels that a search visits, or else the least violating.

    ``reduced_costs`` are each item's Lagrangian costs minus their minimum.
    """
    item_count, k = reduced_costs.shape
    # Shift i moves items[i] to targets[i].
    targets, items = np.nonzero(_select_shifts(reduced_costs, labels).T)
    shift_loads = loads[items]
    costs = reduced_costs - loads[:, None] * duals
    shift_costs = costs[items, targets]
    unit_cost = reduced_costs[items, targets].mean() / shift_loads.mean()
    initial_penalty = np.abs(duals).mean() + unit_cost / 2 or 1.0
    penalties = np.full(k, initial_penalty)
    midpoints = (bounds.upper + bounds.lower) / 2
    half_widths = (bounds.upper - bounds.lower) / 2
    tabu_until = np.zeros((item_count, k), int)
    rng = np.random.default_rng(0)
    labels = labels.copy()
    best_labels = labels.copy()
    min_cost = min_violation = np.inf
    step = last_improvement = 0
    evaluations_left = _MAX_EVALUATIONS + _MAX_EVALUATIONS_PER_CLUSTER * k

    def compute_penalty(clusters: Ints | slice, load_changes: Floats | float) -> Floats:
        outside = np.abs(deviations[clusters] + load_changes) - half_widths[clusters]
        return np.asarray(np.maximum(outside, 0) * penalties[clusters])

    while step < last_improvement + max_stalled_steps and evaluations_left > 0:
        step += 1
        cluster_loads = bounds.sum_loads(labels, loads)
        violations = bounds.compute_violations(cluster_loads)
        item_costs = costs[np.arange(item_count), labels]
        if violations.any():
            is_growing = (violations > 0) & (penalties < _MAX_PENALTY_RATIO * initial_penalty)
            penalties[is_growing] *= _PENALTY_GROWTH
            if min_cost == np.inf and violations.sum() < 0.99 * min_violation:
                best_labels = labels.copy()
                min_violation = violations.sum()
                last_improvement = step
        else:
            penalties *= _PENALTY_DECAY
            cost = item_costs.sum()
            if cost < min_cost - RELATIVE_TOLERANCE * abs(cost):
                best_labels = labels.copy()
                min_cost = cost
                last_improvement = step
        deviations = cluster_loads - midpoints
        current = compute_penalty(slice(None), 0.0)
        sources = labels[items]
        is_allowed = (sources != targets) & (tabu_until[items, targets] < step)
        cost_changes = np.where(is_allowed, shift_costs - item_costs[items], np.inf)
        source_changes = compute_penalty(sources, -shift_loads) - current[sources]
        target_changes = compute_penalty(targets, shift_loads) - current[targets]
        singles = np.flatnonzero(is_allowed)
        single_changes = (cost_changes + source_changes + target_changes)[singles]
        outgoing, incoming = _select_chains(
            sources[singles],
            targets[singles],
            (cost_changes + target_changes - current[sources])[singles],
            (cost_changes + source_changes)[singles],
            max(single_changes.min(initial=np.inf), 0),
            k,
        )
        outgoing = singles[outgoing]
        incoming = singles[incoming]
        origins = sources[incoming]
        middles = sources[outgoing]
        net_loads = shift_loads[incoming] - shift_loads[outgoing]
        chain_changes = cost_changes[incoming] + cost_changes[outgoing]
        chain_changes += compute_penalty(middles, net_loads) - current[middles]
        chain_changes += np.where(
            origins == targets[outgoing],
            compute_penalty(origins, -net_loads) - current[origins],
            source_changes[incoming] + target_changes[outgoing],
        )
        changes = np.append(single_changes, chain_changes)
        evaluations_left -= len(changes)
        # The best move is applied, and so are other improving moves between untouched clusters.
        improving_count = int(np.count_nonzero(changes < 0))
        moves = _find_smallest(changes, min(improving_count or 1, 4 * k))
        shifts = np.column_stack(
            [np.append(singles, incoming)[moves], np.append(singles, outgoing)[moves]]
        )
        shifts = shifts[_select_disjoint(np.hstack([sources[shifts], targets[shifts]]))]
        tenures = rng.integers(*_TENURE_RANGE, (len(shifts), 1))
        tabu_until[items[shifts], sources[shifts]] = step + tenures
        labels[items[shifts]] = targets[shifts]
    return best_labels


def _select_chains(
    sources: Ints,
    targets: Ints,
    outgoing_bounds: Floats,
    incoming_bounds: Floats,
    max_change: float,
    k: int,
) -> tuple[Ints, Ints]:
    """Return pairs of a shift out of a cluster and a shift into it.

    These are all swaps, and the other chains that may change the objective by less than
    ``max_change``. Such a chain changes it by at least the sum of the two shifts' bounds.
    """
    min_outgoing = np.full(k, np.inf)
    min_incoming = np.full(k, np.inf)
    np.minimum.at(min_outgoing, sources, outgoing_bounds)
    np.minimum.at(min_incoming, targets, incoming_bounds)
    outgoing = np.flatnonzero(outgoing_bounds + min_incoming[sources] < max_change)
    incoming = np.flatnonzero(incoming_bounds + min_outgoing[targets] < max_change)
    left, right = _join_keys(sources[outgoing], targets[incoming])
    outgoing = outgoing[left]
    incoming = incoming[right]
    is_kept = outgoing_bounds[outgoing] + incoming_bounds[incoming] < max_change
    is_kept &= sources[incoming] != targets[outgoing]
    ascending = np.flatnonzero(sources < targets)
    left, right = _join_keys((sources * k + targets)[ascending], targets * k + sources)
    return np.append(outgoing[is_kept], ascending[left]), np.append(incoming[is_kept], right)


def _join_keys(left_keys: Ints, right_keys: Ints) -> tuple[Ints, Ints]:
    """Return the left and right indices of all pairs of equal keys."""
    order = np.argsort(right_keys, kind="stable")
    sorted_keys = right_keys[order]
    starts = sorted_keys.searchsorted(left_keys)
    counts = sorted_keys.searchsorted(left_keys, "right") - starts
    left = np.arange(len(left_keys)).repeat(counts)
    return left, order[np.arange(len(left)) + (starts - counts.cumsum() + counts).repeat(counts)]


def _select_disjoint(move_clusters: Ints) -> list[int]:
    """Return the indices of the rows that share no cluster with an earlier selected row."""
    touched: set[int] = set()
    selected = []
    for index, clusters in enumerate(move_clusters.tolist()):
        if touched.isdisjoint(clusters):
            touched.update(clusters)
            selected.append(index)
    return selected


def _select_shifts(reduced_costs: Floats, labels: Ints) -> NDArray[np.bool_]:
    """Mask the cheapest shifts into and out of each cluster, and the shifts that undo them."""
    item_count, k = reduced_costs.shape
    current = np.arange(item_count), labels
    alternatives = reduced_costs.copy()
    alternatives[current] = np.inf
    mask = np.zeros((item_count, k), bool)
    for cluster in range(k):
        mask[_find_smallest(alternatives[:, cluster], _SHIFTS_PER_CLUSTER), cluster] = True
        members = np.flatnonzero(labels == cluster)
        entries = _find_smallest(alternatives[members].ravel(), _SHIFTS_PER_CLUSTER)
        mask[members[entries // k], entries % k] = True
    mask[current] = False
    mask[current] = mask.any(axis=1) | (k == 1)
    return mask


def _find_smallest(values: Floats, count: int) -> Ints:
    """Return the indices of the ``count`` smallest values, in stable ascending order."""
    threshold = np.partition(values, count)[count] if count < len(values) else np.inf
    indices = np.flatnonzero(values <= threshold)
    return indices[np.argsort(values[indices], kind="stable")[:count]]
