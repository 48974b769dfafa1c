"""Leaving a local optimum by restarts from the Lagrangian relaxation (Beasley 1993).

Nothing here calls the cost table, so the store must hold the medoids.
"""

from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Literal, TypeAlias

import numpy as np

from kmeans.algorithms.medoids.budget import MAX_TABLE_ENTRIES
from kmeans.algorithms.medoids.candidates import sample_items
from kmeans.algorithms.medoids.descent import EagerSearch, run_descent
from kmeans.algorithms.medoids.neighbors import ENTRY_BYTES, NeighborLists
from kmeans.algorithms.medoids.relaxation import LagrangianDual
from kmeans.algorithms.medoids.solution import (
    RELATIVE_TOLERANCE,
    Solution,
    SwapObjective,
    evaluate_stored_medoids,
)
from kmeans.algorithms.medoids.store import ColumnStore
from kmeans.arithmetic.blocks import argsort_stable, split_rows
from kmeans.protocols import Floats, Ints

Effort: TypeAlias = Literal["minimal", "quick", "deep"]
"""How long to search stored columns: one restart, about a tenth of a second, or seconds."""

# Operations for each effort: more reach the optimum more often, fewer save time.
_MAX_OPERATIONS = {"minimal": 0, "quick": 1.5e8, "deep": 3e9}
# A deep search may take this multiple of its first restart: more suits large tables, at more time.
_DEEP_FACTOR = 12
# Scans before a single restart: more give better initial multipliers, fewer save time.
_INITIAL_SCANS = 3
# Columns in a shortlist, for each medoid and in addition: more save scans, fewer save copying.
_SHORTLIST_PER_MEDOID = 2
_SHORTLIST_EXTRA = 24
# Rows and columns of a sample, for each medoid and in addition: more save scans of all entries.
_SAMPLE_PER_MEDOID = 10
_SAMPLE_EXTRA = 100
# The rows for each sampled one, from which a single restart uses a sample: with fewer, the descent
# on all entries takes longer than a restart on a sparse copy.
_MIN_SAMPLING_RATIO = 4
# Two eager passes before a restart: the columns of the first for each medoid, and the minimum
# gains relative to a cluster's cost. Higher gains save swaps.
_FIRST_PASS_COLUMNS = 8
_FIRST_PASS_GAIN = 0.03
_SECOND_PASS_GAIN = 0.003
# With fewer medoids, too many entries matter for a sparse copy to be faster.
_MIN_SPARSE_MEDOIDS = 16
# Groups that set a row's limit, for each column per medoid and in addition: more list a row again
# less often, fewer make a pass faster.
_GROUP_FACTOR = 2
_EXTRA_GROUPS = 16
# Step sizes of a single restart: more steps give a better start, fewer save time.
_RESTART_STEP_SIZES = np.geomspace(0.3, 0.01, 32)
# The same below _MIN_SPARSE_MEDOIDS, where each step reads more entries, and few steps suffice.
_DENSE_RESTART_STEP_SIZES = np.geomspace(0.3, 0.02, 16)
# The fraction by which a multiplier may rise in a single restart, and in one stage of a longer
# search: more tightens the bound sooner, less keeps fewer entries active.
_RESTART_RISE = 0.45
_STAGE_RISE = 0.15
# Subgradient steps in a stage: more tighten the bound, fewer restart more often.
_STAGE_STEPS = 30
# Stages end below this step scale: a lower one proves more optima, a higher one saves time.
_MIN_STEP_SCALE = 0.004
# A relative duality gap that counts as optimal: a larger one ends sooner, with a weaker guarantee.
_GAP_TOLERANCE = 1e-6


def restart_from_relaxation(
    solution: Solution, store: ColumnStore, rng: np.random.Generator, memory: int
) -> Solution:
    """Return the better of two local optima: from ``solution``, and from the relaxation."""
    count = _get_shortlist_size(solution, store, memory)
    if store.neighbors is not None:
        return _restart_on_neighbors(solution, store, count, rng, memory)
    shortlist = store
    if count:
        random_columns = rng.integers(len(store.sites), size=count)
        sample = store.copy_columns(_add_medoid_columns(solution, store, random_columns))
        solution = run_descent(solution, sample, _INITIAL_SCANS)
        gains, _ = solution.compute_swap_gains(store)
        shortlist = store.copy_columns(_select_shortlist(solution, store, gains, count, rng))
    solution = run_descent(solution, shortlist, _INITIAL_SCANS)
    columns = _relax_once(solution, shortlist, np.arange(len(shortlist.sites)), memory)
    if columns is not None:
        solution = _try_restart(solution, shortlist, columns)
    return _descend_on_shortlists(solution, store, memory)


def _restart_on_sample(
    start: Solution, store: ColumnStore, size: int, rng: np.random.Generator, memory: int
) -> Solution:
    """`restart_from_relaxation` on ``size`` rows and columns, and then a descent on all."""
    objective = start.objective
    rows, weights = sample_items(objective.weights, size, rng)
    columns = _add_medoid_columns(start, store, rng.permutation(len(store.sites))[:size])
    costs = store.buffer[rows[:, None], columns]
    sample = ColumnStore(np.arange(len(columns)), costs, store.parallel_map)
    sample_objective = replace(objective, weights=weights, site_items=costs.argmin(axis=0))
    medoids = columns.searchsorted(store.find_columns(start.medoids))
    solution = evaluate_stored_medoids(sample_objective, medoids, sample)
    _list_neighbors(solution, sample, memory)
    medoids = restart_from_relaxation(solution, sample, rng, memory).medoids
    solution = evaluate_stored_medoids(objective, store.sites[columns[medoids]], store)
    return _descend_on_shortlists(min(start, solution, key=attrgetter("cost")), store, memory)


def _get_shortlist_size(solution: Solution, store: ColumnStore, memory: int) -> int:
    """The number of leading columns in a shortlist; 0 if a copy of them would not be faster."""
    count = _SHORTLIST_PER_MEDOID * len(solution.medoids) + _SHORTLIST_EXTRA
    is_wide = 4 * count <= len(store.sites) and 16 * count * len(store.buffer) <= memory
    return count if is_wide else 0


def _descend_on_shortlists(solution: Solution, store: ColumnStore, memory: int) -> Solution:
    """`run_descent`, in which a scan of a wide ``store`` only selects the next shortlist."""
    count = _get_shortlist_size(solution, store, memory)
    while count:
        gains, _ = solution.compute_swap_gains(store)
        if gains.max() <= RELATIVE_TOLERANCE * solution.cost:
            return solution
        columns = _add_medoid_columns(
            solution, store, _select_leaders(solution, store, gains, count)
        )
        improved = run_descent(solution, store.copy_columns(columns))
        if improved is solution:
            break
        solution = improved
    return run_descent(solution, store)


def _restart_on_neighbors(
    solution: Solution, store: ColumnStore, count: int, rng: np.random.Generator, memory: int
) -> Solution:
    """The same on a sparse copy, with a shortlist of ``count`` columns unless that is 0."""
    objective = solution.objective
    search = EagerSearch(objective, solution.medoids, store)
    sample = search.order[-_FIRST_PASS_COLUMNS * len(solution.medoids) :]
    search.run_pass(sample, _FIRST_PASS_GAIN)
    search.run_sweep(_SECOND_PASS_GAIN)
    solution = search.get_solution()
    shortlist = np.arange(len(store.sites))
    if count:
        shortlist = _select_shortlist(solution, store, search.gains, count, rng)
    columns = _relax_once(solution, store, shortlist, memory)
    if columns is not None:
        restart = EagerSearch(objective, store.sites[columns], store)
        if count:
            restart.run_pass(shortlist)
        restart.run_sweep(_SECOND_PASS_GAIN)
        if restart.get_solution().is_better_than(solution):
            search = restart
    return search.run_descent()


def _relax_once(solution: Solution, store: ColumnStore, columns: Ints, memory: int) -> Ints | None:
    """Return the k of ``columns`` that a short run of subgradient steps selects."""
    if solution.cost == 0:
        return None
    dual = LagrangianDual(solution)
    dual.raise_limits(_RESTART_RISE, solution.thresholds)
    is_dense = len(solution.medoids) < _MIN_SPARSE_MEDOIDS
    step_sizes = _DENSE_RESTART_STEP_SIZES if is_dense else _RESTART_STEP_SIZES
    relaxed = dual.run_steps(solution, store, columns, step_sizes, memory)
    return None if relaxed is None else relaxed.frequent


def _select_shortlist(
    solution: Solution, store: ColumnStore, gains: Floats, count: int, rng: np.random.Generator
) -> Ints:
    """Return the ``count`` columns that lead their clusters in gain, and as many random ones."""
    leaders = _select_leaders(solution, store, gains, count)
    random_columns = rng.integers(len(store.sites), size=count)
    return _add_medoid_columns(solution, store, np.concatenate([leaders, random_columns]))


def _select_leaders(solution: Solution, store: ColumnStore, gains: Floats, count: int) -> Ints:
    ranks = solution.rank_within_clusters(store.sites, gains)
    ranks[store.find_columns(solution.medoids)] = -1
    return argsort_stable(ranks)[:count]


def _add_medoid_columns(solution: Solution, store: ColumnStore, columns: Ints) -> Ints:
    is_selected = np.zeros(len(store.sites), bool)
    is_selected[columns] = True
    is_selected[store.find_columns(solution.medoids)] = True
    return is_selected.nonzero()[0]


def _list_neighbors(solution: Solution, store: ColumnStore, memory: int) -> None:
    """Give ``store`` a sparse copy, if there are enough medoids for that to be faster."""
    objective = solution.objective
    k = len(solution.medoids)
    if k < _MIN_SPARSE_MEDOIDS or objective.trim or not objective.reductions.is_compiled:
        return
    column_count = len(store.sites)
    group_count = min(column_count, _EXTRA_GROUPS + _GROUP_FACTOR * column_count // k)
    max_count = memory // ENTRY_BYTES
    lists = NeighborLists(store.matrix, column_count, store.parallel_map, max_count)
    if group_count * len(store.buffer) <= 2 * max_count and lists.list_lowest(group_count):
        store.neighbors = lists


def search_stored_columns(
    best: Solution, store: ColumnStore, rng: np.random.Generator, memory: int, effort: Effort
) -> Iterator[Solution]:
    """Yield the best solution after each restart, until it is proven optimal or effort runs out."""
    objective = best.objective
    objective.operation_count = 0
    size = _SAMPLE_PER_MEDOID * len(best.medoids) + _SAMPLE_EXTRA
    is_large = min(store.costs.shape) >= _MIN_SAMPLING_RATIO * size
    if effort == "minimal" and is_large and 16 * size**2 <= memory:
        yield _restart_on_sample(best, store, size, rng, memory // 2)
        return
    _list_neighbors(best, store, memory)
    best = restart_from_relaxation(best, store, rng, memory)
    yield best
    max_operations = _MAX_OPERATIONS[effort]
    if effort == "deep":
        max_operations = max(max_operations, _DEEP_FACTOR * objective.operation_count)
    if best.cost == 0 or objective.operation_count >= max_operations:
        return
    dual = LagrangianDual(best)
    resolution = float(_has_integer_costs(objective, store))
    for _ in range(len(store.sites)):
        dual.raise_limits(_STAGE_RISE, best.thresholds)
        relaxed = dual.run_steps(best, store, np.arange(len(store.sites)), _STAGE_STEPS, memory)
        if not relaxed:
            return
        tolerance = _GAP_TOLERANCE * best.cost
        optimal_cost = relaxed.lower_bound + max(tolerance, resolution - tolerance)
        if best.cost > optimal_cost:
            best = _try_restart(best, store, relaxed.frequent)
            yield best
        is_exhausted = objective.operation_count > max_operations
        if best.cost <= optimal_cost or is_exhausted or dual.step_scale < _MIN_STEP_SCALE:
            return
        # A site whose deficit exceeds the duality gap is in no better solution.
        is_viable = relaxed.deficits <= best.cost - optimal_cost
        is_viable |= np.isin(store.sites, best.medoids)
        if is_viable.mean() <= 0.5 and is_viable.mean() * store.costs.nbytes <= memory:
            store = store.copy_columns(np.flatnonzero(is_viable))
            memory -= store.costs.nbytes


def _try_restart(best: Solution, store: ColumnStore, columns: Ints) -> Solution:
    """Descend from the medoids in ``columns``, and return the result if it improves on ``best``."""
    trial = _descend_from(best.objective, store.sites[columns], store)
    return trial if trial.is_better_than(best) else best


def _descend_from(objective: SwapObjective, medoids: Ints, store: ColumnStore) -> Solution:
    if store.neighbors is not None:
        return EagerSearch(objective, medoids, store).run_descent()
    return run_descent(evaluate_stored_medoids(objective, medoids, store), store)


def _has_integer_costs(objective: SwapObjective, store: ColumnStore) -> bool:
    """Return whether every solution's cost is an integer, so that a gap below 1 is closed."""
    slices = split_rows(len(store.costs), len(store.sites), MAX_TABLE_ENTRIES // 32)
    blocks = (store.costs[rows] for rows in slices)
    is_unweighted = not objective.trim and (objective.weights == 1).all()
    return bool(is_unweighted and all((block == np.rint(block)).all() for block in blocks))
