"""Deep refinement: random swap (Fränti 2018) from several starts, for a bounded number of swaps.

Each swap is followed by passes, and by moves of single items (Hartigan and Wong 1979).
"""

import numpy as np

from kmeans.algorithms import defaults
from kmeans.algorithms.initialization import initialize_centers
from kmeans.algorithms.search import MIN_RELATIVE_GAIN, Search, Trial
from kmeans.arithmetic.blocks import split_rows
from kmeans.backends import Backend, Centers, Snapshot
from kmeans.protocols import Floats, Ints

_MAX_STARTS = 8
_SWAPS_PER_CENTER = 100
_MIN_SWAPS_PER_START = 40
_MAX_TRIALS_PER_SWAP = 8  # On average. On uniform data, single moves can take a hundred.
# Item-center pairs that all swaps may cover, for a compiled distance and for any other.
_MAX_COMPILED_WORK = 2e9
_MAX_INTERPRETED_WORK = 4e6
_MAX_RELATIVE_EXCESS = 0.02  # Single moves cannot make up a larger difference to the parent's cost.
_MAX_BLOCK_ENTRIES = 1 << 18


def run_random_swap(search: Search) -> None:
    """Try a number of swaps that depends only on the size of the input."""
    problem = search.problem
    rng = search.rng
    k = search.k
    work = _MAX_COMPILED_WORK if problem.backend.objective.fold else _MAX_INTERPRETED_WORK
    affordable_count = int(work / (len(problem.backend) * k))
    swap_count = min(_SWAPS_PER_CENTER * k, defaults.MAX_RANDOM_SWAPS, affordable_count)
    swap_count = max(swap_count, _MIN_SWAPS_PER_START)
    start_count = min(_MAX_STARTS, swap_count // _MIN_SWAPS_PER_START)

    solutions = [_run_descent(search, search.best.snapshot.centers, np.inf)]
    while len(solutions) < start_count and not search.is_finished:
        start = initialize_centers(problem, k, "k-means++", rng, search.observer)
        solutions.append(_run_descent(search, start.centers, np.inf))
    for swap_index in range(swap_count):
        if search.is_finished or search.trial_count > _MAX_TRIALS_PER_SWAP * swap_count:
            break
        index = swap_index % len(solutions)
        parent = solutions[index]
        if len(parent.centers) < k:
            continue
        child = _run_descent(search, _swap_center(search, parent), parent.cost)
        is_duplicate = any(_is_close(child.cost, solution.cost) for solution in solutions)
        if child.cost < parent.cost and not is_duplicate:
            solutions[index] = child
    search.resume_best("max_passes")


def _is_close(cost: float, other_cost: float) -> bool:
    return abs(cost - other_cost) <= MIN_RELATIVE_GAIN * cost


def _swap_center(search: Search, snapshot: Snapshot) -> Centers:
    """Move a random center to an item drawn by cost."""
    backend = search.problem.backend
    fixed_count = search.problem.fixed_count
    rng = search.rng
    k = len(snapshot.centers)
    costs = backend.compute_item_costs(snapshot.distances, snapshot.weights)
    indices = backend.sample_rows(costs, 1, rng, replace=True)
    centers = snapshot.centers.copy()
    centers[rng.integers(fixed_count, k, size=len(indices))] = backend.get_items(indices)
    return centers


def _run_descent(search: Search, centers: Centers, parent_cost: float) -> Snapshot:
    """Run passes, then single moves while they help, and keep the result if it is best."""
    trial = search.run_trial(centers)
    max_cost = parent_cost * (1 + _MAX_RELATIVE_EXCESS)
    while trial.cost < max_cost and not _is_close(trial.cost, parent_cost):
        moved_centers = _move_single_items(search.problem.backend, trial.result.snapshot)
        if moved_centers is None:
            break
        next_trial = search.run_trial(moved_centers)
        if next_trial.cost >= trial.cost * (1 - MIN_RELATIVE_GAIN):
            break
        trial = Trial(next_trial.result, trial.iterations + next_trial.iterations)
    search.accept_if_better(trial)
    return trial.result.snapshot


def _move_single_items(backend: Backend, snapshot: Snapshot) -> Centers | None:
    """The centers after moving the items that gain once both centers follow; `None` if none does.

    The gain is exact for means under squared distances, and an estimate for other mergeable
    centroids. It is inversely proportional to the cluster size, so large inputs are skipped.
    """
    k = len(snapshot.centers)
    is_small = len(backend) <= defaults.MAX_SINGLE_MOVE_SEARCH_SIZES * defaults.get_search_size(k)
    if backend.objective.terms is None or not (is_small and backend.is_local):
        return None
    labels = backend.to_numpy(snapshot.labels).copy()
    indices, targets, gains = _find_single_moves(backend, snapshot, labels)
    is_changed = np.zeros(k, bool)  # A gain holds only while both clusters are unchanged.
    for position in np.argsort(-gains)[: np.count_nonzero(gains > 0)]:
        clusters = [labels[indices[position]], targets[position]]
        if not is_changed[clusters].any():
            is_changed[clusters] = True
            labels[indices[position]] = targets[position]
    if not is_changed.any():
        return None
    return backend.compute_centers(snapshot.centers, backend.from_numpy(labels), snapshot.weights)


def _find_single_moves(
    backend: Backend, snapshot: Snapshot, labels: Ints
) -> tuple[Ints, Ints, Floats]:
    """The items that a bound does not rule out, with each one's best target and gain."""
    compute_costs = backend.objective.compute_costs
    _, first, second = map(backend.to_numpy, backend.find_nearest(snapshot.centers))
    weights = (
        np.ones(len(labels)) if snapshot.weights is None else backend.to_numpy(snapshot.weights)
    )
    totals = snapshot.cluster_weights
    remainders = totals[labels] - weights
    is_movable = (remainders > MIN_RELATIVE_GAIN * weights) & (weights > 0)
    savings = is_movable * compute_costs(first) * totals[labels]
    savings /= np.where(is_movable, remainders, 1)
    # No other center is nearer than the second, and none follows an item more than the lightest.
    min_factors = totals.min() / np.where(weights > 0, totals.min() + weights, 1)
    indices = np.flatnonzero(savings > compute_costs(second) * min_factors)

    targets = np.empty(len(indices), np.intp)
    gains = np.empty(len(indices))
    for block in split_rows(len(indices), len(totals), _MAX_BLOCK_ENTRIES):
        rows = indices[block]
        added_costs = compute_costs(backend.compute_pairwise(rows, snapshot.centers)) * totals
        added_costs /= totals + weights[rows, None]
        added_costs[np.arange(len(rows)), labels[rows]] = np.inf
        gains[block] = (savings[rows] - added_costs.min(axis=1)) * weights[rows]
        targets[block] = added_costs.argmin(axis=1)
    return indices, targets, gains
