"""Choosing, from samples of the items, the sites whose complete columns are evaluated.

Samples only select candidates. Every swap is decided on all items, so a poor selection wastes calls
but never raises the cost. The halving follows Baharav and Tse 2019, correlated sequential halving.
"""

from math import ceil
from typing import NamedTuple

import numpy as np

from kmeans.algorithms.medoids.budget import MAX_TABLE_ENTRIES, BudgetedTable
from kmeans.algorithms.medoids.reductions import Sample
from kmeans.algorithms.medoids.solution import Solution
from kmeans.algorithms.medoids.store import ColumnStore
from kmeans.arithmetic.blocks import argsort_stable, split_rows
from kmeans.arithmetic.selection import group_by_label
from kmeans.protocols import Floats, Ints

# Entries in one scoring task: more reduce scheduling overhead, fewer use more workers.
_TASK_ENTRIES = 1 << 16
# Sampled items per medoid in the first halving stage: more rank better, fewer admit more sites.
_FIRST_STAGE_ITEMS = 16
# The sample's growth per stage: more saves stages, less discards fewer good sites.
_STAGE_GROWTH = 4
# Ranked sites for each site drawn by cost: more refine clusters, fewer relocate more medoids.
_RANKED_PER_DRAWN = 3


class CandidateStrategy(NamedTuple):
    """How a search divides its calls between samples and complete columns.

    Attributes:
        round_columns: Columns evaluated in a round: more save scans, fewer adapt to swaps sooner.
        max_columns: The largest useful capacity of the store.
        ranking_ratio: Calls for `_rank_by_cluster_samples`, relative to those for the columns.
        halving_ratio: The same for `_rank_by_halving`.
        min_sample_size: Items of a cluster that score a site: more rank better, but fewer sites.
        preselection_columns: Stored columns that preselect a cluster's sites: noise against time.
    """

    round_columns: int
    max_columns: int
    ranking_ratio: float
    halving_ratio: float
    min_sample_size: int
    preselection_columns: int

    def select_candidates(
        self,
        solution: Solution,
        sites: Ints,
        max_count: int,
        store: ColumnStore,
        budget: BudgetedTable,
        rng: np.random.Generator,
    ) -> Ints:
        """Return up to ``max_count`` of ``sites``, and leave enough calls for their columns."""
        item_count = len(solution.labels)
        calls_per_column = item_count * (1 + self.ranking_ratio + self.halving_ratio)
        count = min(self.round_columns, max_count, int(budget.remaining_calls / calls_per_column))
        # A small round is not worth its overhead, unless the calls are expensive.
        if count < 1 or (4 * count < min(self.round_columns, max_count) and not budget.is_strict):
            return sites[:0]
        sites = rng.permutation(sites)
        ranking_calls = int(self.ranking_ratio * count * item_count)
        ranked = _rank_by_cluster_samples(solution, sites, store, budget, ranking_calls, self, rng)
        sites = sites[_interleave(ranked, _draw_by_cost(solution, sites, rng), _RANKED_PER_DRAWN)]
        halving_calls = int(self.halving_ratio * count * item_count)
        return _rank_by_halving(solution, sites, budget, halving_calls, rng)[:count]


def choose_strategy(
    k: int, affordable_columns: int, cached_count: int, is_expensive: bool
) -> CandidateStrategy:
    """Return the strategy for a budget that would pay for ``affordable_columns`` columns."""
    if is_expensive:  # Samples take most calls, since a column must be worth n of them.
        return CandidateStrategy(
            round_columns=ceil(1.2 * k),
            max_columns=k + cached_count + affordable_columns,
            ranking_ratio=0.75,
            halving_ratio=0.75,
            min_sample_size=16,
            preselection_columns=16,
        )
    round_columns = max(1, affordable_columns // 9)  # Six rounds, each with its own columns.
    return CandidateStrategy(
        round_columns=round_columns,
        max_columns=k + round_columns,
        ranking_ratio=0.5,
        halving_ratio=0,
        min_sample_size=64,
        preselection_columns=0,
    )


def sample_items(
    weights: Floats, size: int, rng: np.random.Generator, order: Ints | None = None
) -> tuple[Ints, Floats]:
    """Return at most ``size`` indices, and weights that make their sums unbiased.

    This is systematic sampling in proportion to ``weights`` along ``order``, by default random.
    """
    if len(weights) <= size:
        return np.arange(len(weights)), weights
    order = rng.permutation(len(weights)) if order is None else order
    cumulative = weights[order].cumsum()
    step = cumulative[-1] / size
    positions = np.minimum((np.arange(size) + rng.random()) * step, cumulative[-1])
    items, counts = np.unique(order[cumulative.searchsorted(positions)], return_counts=True)
    return items, counts * step


def _draw_by_cost(solution: Solution, sites: Ints, rng: np.random.Generator) -> Ints:
    """Return the indices of ``sites``, drawn without replacement in proportion to their cost."""
    objective = solution.objective
    fractions = objective.weights * solution.capped_costs[0] / solution.cost
    return argsort_stable(
        -fractions[objective.site_items[sites]] / rng.exponential(size=len(sites))
    )


def _interleave(first: Ints, second: Ints, ratio: int) -> Ints:
    """Merge two permutations, taking ``ratio`` indices from ``first`` for each from ``second``."""
    priorities = np.empty(len(first), np.intp)
    priorities[first] = np.arange(len(first))
    priorities[second] = np.minimum(priorities[second], ratio * np.arange(1, len(second) + 1))
    return argsort_stable(priorities)


def _rank_by_cluster_samples(
    solution: Solution,
    sites: Ints,
    store: ColumnStore,
    budget: BudgetedTable,
    max_calls: int,
    strategy: CandidateStrategy,
    rng: np.random.Generator,
) -> Ints:
    """Return the indices of ``sites``, by their rank as the medoid of a sample of their cluster.

    If ``max_calls`` covers only some sites, it scores those nearest to the cluster's stored sites.
    That misleads under asymmetric costs, so half are taken in the given order, which is random.
    """
    objective = solution.objective
    k = len(solution.medoids)
    sample_size = max(strategy.min_sample_size, max_calls // len(sites))
    item_groups = group_by_label(solution.labels, k)
    site_groups = group_by_label(solution.get_site_labels(sites), k)
    column_groups = group_by_label(solution.get_site_labels(store.sites), k)
    ranks = np.empty(len(sites), np.intp)
    samples = []
    scored = []
    for members, group, columns in zip(item_groups, site_groups, column_groups, strict=True):
        indices = group
        if strategy.preselection_columns:
            site_rows = objective.site_items[sites[group], None]
            stored = store.buffer[site_rows, columns[-strategy.preselection_columns :]]
            indices = group[
                _interleave(argsort_stable(stored.sum(axis=1)), np.arange(len(group)), 1)
            ]
        ranks[indices] = np.arange(len(indices))
        drawn, weights = sample_items(objective.weights[members], sample_size, rng)
        rows = members[drawn]
        caps = solution.capped_costs[1, rows]
        row_count = max(len(rows), 1)
        affordable_count = min(len(group), max_calls * len(group) // (len(sites) * row_count))
        for block in split_rows(affordable_count, row_count, _TASK_ENTRIES):
            samples.append(Sample(rows, weights, caps, sites[indices[block]]))
            scored.append(indices[block])
    if samples:
        indices = np.concatenate(scored)
        scores = np.concatenate(budget.score_samples(samples, objective.reductions))
        ranks[indices] = solution.rank_within_clusters(sites[indices], -scores)
    return argsort_stable(ranks)


def _rank_by_halving(
    solution: Solution,
    sites: Ints,
    budget: BudgetedTable,
    max_calls: int,
    rng: np.random.Generator,
) -> Ints:
    """Reorder the leading ``sites`` by their swap gains on growing samples of all items.

    The stages share at most ``max_calls`` calls equally, so each takes fewer sites than the last.
    """
    objective = solution.objective
    k = len(solution.medoids)
    sizes = []
    size = _FIRST_STAGE_ITEMS * k
    while size * _STAGE_GROWTH <= len(objective.weights):
        sizes.append(size)
        size *= _STAGE_GROWTH
    sites = sites.copy()
    for size in sizes:
        finalists = sites[: min(max_calls // len(sizes), MAX_TABLE_ENTRIES) // size]
        if len(finalists) < 2:
            break
        # The sample favors costly items, and is stratified by the two nearest medoids.
        importance = solution.capped_costs[0] / solution.cost * objective.weights.sum() + 1
        order = argsort_stable(solution.labels * k + solution.nearest[1] + 1 / (1 + importance))
        rows, weights = sample_items(objective.weights * importance, size, rng, order)
        weights = weights / importance[rows]
        # A row represents other items too, whose cost a site does not save by being that row.
        is_own_row = rows[:, None] == objective.site_items[finalists]
        costs = budget.compute_costs(rows, finalists)
        costs = np.where(is_own_row, solution.costs[0, rows, None], costs)
        store = ColumnStore(finalists, costs, objective.reductions.parallel_map)
        gains, _ = solution.compute_swap_gains(store, (rows, weights))
        finalists[:] = finalists[
            np.lexsort((-gains, solution.rank_within_clusters(finalists, gains)))
        ]
    return sites
