"""The entry point, and the loop that alternates candidate selection with descent.

Like CLARANS (Ng and Han 2002), it considers only some of the sites if the table is too large.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np

from kmeans.algorithms.medoids.budget import MAX_TABLE_ENTRIES, BudgetedTable
from kmeans.algorithms.medoids.candidates import CandidateStrategy, choose_strategy, sample_items
from kmeans.algorithms.medoids.descent import run_descent
from kmeans.algorithms.medoids.reductions import SERIAL_NUMPY, Reductions
from kmeans.algorithms.medoids.restarts import (
    Effort,
    restart_from_relaxation,
    search_stored_columns,
)
from kmeans.algorithms.medoids.solution import Solution, SwapObjective, evaluate_stored_medoids
from kmeans.algorithms.medoids.store import ColumnStore
from kmeans.arithmetic.blocks import split_rows
from kmeans.arithmetic.medoid import CostFunction
from kmeans.backends import BudgetExhaustedError
from kmeans.protocols import Floats, Ints

ImprovementCallback: TypeAlias = Callable[[Ints, int], bool]
"""Receives better medoids and the number of reassigned items. Returns whether to stop."""

# Items per medoid that are searched for a site's nearest: more locate it better, at more calls.
_SITE_SAMPLE_ITEMS = 8
# Candidates per medoid without progress that end the rounds: more lower the cost, fewer the time.
_MAX_STALLED_CANDIDATES = {"minimal": 20, "quick": 20, "deep": 60}
# The relative gain that counts as progress: a smaller one lowers the cost, a larger one the time.
_MIN_RELATIVE_GAIN = 1e-4
# Columns to store under any memory budget: more give larger rounds, fewer save memory.
_MIN_CAPACITY = 4


class ExpensiveTable(NamedTuple):
    """Declares that calls cost far more than the search's own arithmetic.

    Attributes:
        cached_sites: The sites whose complete columns the table returns without a call.
        is_symmetric: Whether the table evaluates a pair once for both orders.
    """

    cached_sites: Ints
    is_symmetric: bool


def search_medoids(
    table: CostFunction,
    weights: Floats,
    medoids: Ints,
    rng: np.random.Generator,
    *,
    max_calls: int,
    memory: int,
    effort: Effort = "quick",
    expensive: ExpensiveTable | None = None,
    matrix: Floats | None = None,
    is_symmetric: bool = False,
    site_count: int | None = None,
    fixed_count: int = 0,
    trim: float = 0.0,
    reductions: Reductions = SERIAL_NUMPY,
    report_progress: Callable[[], None] = lambda: None,
    on_improvement: ImprovementCallback = lambda *_: False,
) -> Ints:
    """Return as many distinct columns of ``table`` as ``medoids``, with a cost that is no higher.

    Args:
        table: Finite, non-negative costs. One request has up to `MAX_TABLE_ENTRIES` entries.
        weights: Non-negative, and not all zero. No item of weight zero becomes a new medoid.
        medoids: Distinct columns to start from.
        rng: The only source of variation: effort is counted in operations, not in time.
        max_calls: Entries of ``table`` to request. For an ``expensive`` table this is a hard limit;
            otherwise the start and the last round may exceed it.
        memory: Bytes for stored costs. Working arrays take about 40 MB and 150 bytes per item more.
        effort: How long to search the stored columns.
        expensive: Selects the strategy that spends more arithmetic to save calls.
        matrix: The whole of ``table``, to search in place. Every weight must be positive.
        is_symmetric: Whether ``table`` equals its transpose, so that half of it suffices.
        site_count: The number of columns, if they are not the items. Excludes ``expensive``.
        fixed_count: The number of leading ``medoids`` that are never swapped.
        trim: The fraction of the weight, farthest first, that costs nothing.
        reductions: The routines that scan stored costs.
        report_progress: Called periodically, to show progress or to interrupt by raising.
        on_improvement: Called after each improvement.
    """
    item_rows = np.flatnonzero(weights)
    if site_count is None and len(item_rows) < len(weights):
        item_rows = np.union1d(item_rows, medoids)
    site_columns = item_rows if site_count is None else np.arange(site_count)
    item_count = len(item_rows)
    k = len(medoids)
    start = site_columns.searchsorted(medoids)
    sites = np.arange(len(site_columns))
    cached = sites[np.isin(site_columns, expensive.cached_sites)] if expensive else sites[:0]
    uncached_count = len(sites) - len(cached)
    table_calls = uncached_count * item_count
    if expensive and expensive.is_symmetric:
        table_calls = uncached_count * (uncached_count + 1) // 2
    # A column takes an entry for each item, and a sum for each medoid that it could replace.
    max_columns = memory // (8 * (item_count + k))
    stores_table = table_calls <= max_calls and len(sites) <= max_columns
    stores_table |= matrix is not None
    if not stores_table:
        max_calls -= item_count * len(np.setdiff1d(start, cached))
    if k in (len(sites), fixed_count) or (expensive and max_calls < 0):
        return medoids.copy()

    budget = BudgetedTable(
        table, item_rows, site_columns, max_calls, bool(expensive), report_progress
    )
    # Relative weights, so that their scale cannot overflow a sum.
    weights = weights[item_rows] / weights.max()
    objective = SwapObjective(
        budget.compute_costs, weights, sites, trim, fixed_count, reductions, report_progress
    )
    if stores_table:
        if matrix is None:
            store = _store_table(budget, reductions, is_symmetric)
            memory -= store.buffer.nbytes
        else:
            store = ColumnStore(sites, matrix, reductions.parallel_map)
        if site_count is not None:
            objective.site_items = store.costs.argmin(axis=0)
        best = evaluate_stored_medoids(objective, start, store)
        solutions = search_stored_columns(best, store, rng, memory, effort)
    else:
        if site_count is not None:
            objective.site_items = _find_site_items(budget, weights, k, rng)
        strategy = choose_strategy(k, max_calls // item_count, len(cached), bool(expensive))
        if effort == "deep":  # Restarts need the other half of the memory.
            max_columns //= 2
        capacity = max(_MIN_CAPACITY, min(max_columns, strategy.max_columns, k + len(sites)))
        buffer = np.empty((item_count, capacity))
        store = ColumnStore(
            sites[:0], buffer, reductions.parallel_map, has_medoids=max_columns >= 2 * k
        )
        best = _evaluate_start(objective, start, rng.permutation(cached), store, budget)
        memory -= buffer.nbytes
        solutions = _search_in_rounds(best, store, strategy, budget, rng, memory, effort)
    with suppress(BudgetExhaustedError):
        for solution in solutions:
            if solution.is_better_than(best):
                reassigned_count = int((solution.labels != best.labels).sum())
                best = solution
                if on_improvement(site_columns[best.medoids], reassigned_count):
                    break
    return site_columns[best.medoids]


def _store_table(budget: BudgetedTable, reductions: Reductions, is_symmetric: bool) -> ColumnStore:
    items = np.arange(len(budget.item_rows))
    sites = np.arange(len(budget.site_columns))
    if len(items) * len(sites) <= MAX_TABLE_ENTRIES:  # One request needs no copy.
        return ColumnStore(
            sites, budget.compute_prepaid_costs(items, sites), reductions.parallel_map
        )
    store = ColumnStore(sites[:0], np.empty((len(items), len(sites))), reductions.parallel_map)
    if is_symmetric:
        store.fill_symmetric(budget.compute_prepaid_costs)
    else:
        store.append_columns(budget.compute_prepaid_costs, sites)
    return store


def _find_site_items(
    budget: BudgetedTable, weights: Floats, k: int, rng: np.random.Generator
) -> Ints:
    """Return, for each site, the nearest item of a sample."""
    sites = np.arange(len(budget.site_columns))
    size = min(_SITE_SAMPLE_ITEMS * k, 1 + budget.remaining_calls // (8 * len(sites)))
    items, _ = sample_items(weights, size, rng)
    blocks = split_rows(len(sites), len(items), MAX_TABLE_ENTRIES)
    nearest = [budget.compute_costs(items, sites[block]).argmin(axis=0) for block in blocks]
    return items.take(np.concatenate(nearest))


def _evaluate_start(
    objective: SwapObjective, medoids: Ints, cached: Ints, store: ColumnStore, budget: BudgetedTable
) -> Solution:
    """Return the solution for ``medoids``. If they fit, store their columns and the cached ones."""
    table = budget.compute_prepaid_costs
    if not store.has_medoids:
        items = np.arange(len(objective.weights))
        return Solution(objective, medoids, *objective.find_nearest(table, items, medoids))
    sites = np.append(medoids, cached[~np.isin(cached, medoids)])
    store.append_columns(table, sites[: store.capacity])
    return evaluate_stored_medoids(objective, medoids, store)


def _search_in_rounds(
    solution: Solution,
    store: ColumnStore,
    strategy: CandidateStrategy,
    budget: BudgetedTable,
    rng: np.random.Generator,
    memory: int,
    effort: Effort,
) -> Iterator[Solution]:
    """Store one batch of candidates after another, descend on each, and yield the result."""
    k = len(solution.medoids)
    max_count = store.capacity - k if store.has_medoids else store.capacity
    is_untried = np.ones(len(budget.site_columns), bool)
    is_untried[store.sites] = False
    is_untried[solution.medoids] = False
    uses_restarts = store.has_medoids and effort == "deep"
    costs = [solution.cost]
    while solution.cost > 0 and is_untried.any():
        sites = np.flatnonzero(is_untried)
        sites = strategy.select_candidates(solution, sites, max_count, store, budget, rng)
        if not len(sites):
            break
        is_untried[sites] = False
        store.evict_columns(len(sites), solution.medoids)
        store.append_columns(budget.compute_costs, sites)
        if uses_restarts:
            solution = restart_from_relaxation(solution, store, rng, memory)
        else:
            solution = run_descent(solution, store)
        yield solution
        costs.append(solution.cost)
        window = max(2, _MAX_STALLED_CANDIDATES[effort] * k // len(sites))
        if len(costs) > window and costs[-1] > (1 - _MIN_RELATIVE_GAIN) * costs[-1 - window]:
            break
    if uses_restarts and budget.is_strict:  # The store of an expensive table has every round.
        yield from search_stored_columns(solution, store, rng, memory, effort)
