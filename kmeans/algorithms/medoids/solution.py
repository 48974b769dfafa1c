"""Medoids with their cost, and the gain of each swap (Schubert and Rousseeuw 2021, FastPAM)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kmeans.algorithms.medoids.budget import MAX_TABLE_ENTRIES
from kmeans.algorithms.medoids.reductions import Reductions
from kmeans.algorithms.medoids.store import ColumnStore, SwapSums
from kmeans.arithmetic.blocks import argsort_stable, split_range, split_rows
from kmeans.arithmetic.medoid import CostFunction
from kmeans.arithmetic.selection import find_two_smallest
from kmeans.arithmetic.trimming import find_outliers
from kmeans.protocols import Floats, Ints

RELATIVE_TOLERANCE = 1e-12
"""A relative gain below this counts as rounding error: smaller risks cycles, larger loses swaps."""
STEP_OPERATIONS = 100_000
"""The overhead of a few dozen NumPy calls, in operations: more shortens small searches."""

# Entries that one task reads: more reduce scheduling overhead, fewer use more threads.
_TASK_ENTRIES = 1 << 20
# Columns in a task: more read memory faster, fewer keep their sums in the CPU cache.
_MAX_BLOCK_COLUMNS = 1024
# Tasks in a scan of a wide matrix: more use more threads, fewer read longer runs of memory.
_BLOCK_COUNT = 8
# Sums are rebuilt once they have held this multiple of the cost: more risks rounding errors.
_MAX_MAGNITUDE_RATIO = 1e4


@dataclass
class SwapObjective:
    """The cost function, which all solutions of a search share.

    Attributes:
        table: Evaluates the costs of medoids whose columns are not stored.
        site_items: For each site, an item that is near it.
        fixed_count: The number of leading medoids that are never swapped.
        operation_count: A deterministic measure of time, in reads of one stored entry.
    """

    table: CostFunction
    weights: Floats
    site_items: Ints
    trim: float
    fixed_count: int
    reductions: Reductions
    report_progress: Callable[[], None]
    operation_count: int = 0

    def compute_cost(self, costs: Floats) -> tuple[float, Floats | float]:
        """Return the weighted sum of ``costs`` after trimming, and the outlier thresholds."""
        if not self.trim:
            return float((self.weights * costs).sum()), np.inf
        is_outlier = find_outliers(costs, self.weights, self.trim)
        inlier_weights = np.where(is_outlier, 0, self.weights)
        total = float((inlier_weights * costs).sum())
        min_outlier_cost = costs.min(where=is_outlier & (self.weights > 0), initial=np.inf)
        if min_outlier_cost == np.inf:
            return total, np.inf
        # An item that is too heavy to be trimmed counts in full, whatever its cost.
        is_too_heavy = (costs > min_outlier_cost) & ~is_outlier
        threshold = costs.max(where=(inlier_weights > 0) & ~is_too_heavy, initial=0)
        return total, np.where(is_too_heavy, np.inf, threshold)

    def find_nearest(self, table: CostFunction, items: Ints, medoids: Ints) -> tuple[Ints, Floats]:
        """Return `Solution.nearest` and `Solution.costs` for ``items``, from ``table``."""
        nearest = np.empty((2, len(items)), np.int64)
        costs = np.empty((2, len(items)))
        for block in split_rows(len(items), len(medoids), MAX_TABLE_ENTRIES):
            matrix = table(items[block], medoids)
            nearest[:, block], costs[:, block] = find_two_smallest(matrix)
        return nearest, costs


class Solution:
    """Medoids, with the two nearest of each item.

    Attributes:
        nearest: 2 × items: the cluster indices of the nearest and the second nearest medoid.
        costs: 2 × items: the item's cost for each of those.
        cost: The total cost after trimming.
        thresholds: The cost above which an item is an outlier.
        capped_costs: ``costs`` limited to ``thresholds``, so that outliers attract no medoid.
    """

    def __init__(
        self, objective: SwapObjective, medoids: Ints, nearest: Ints, costs: Floats
    ) -> None:
        self.objective = objective
        self.medoids = medoids
        self.nearest = nearest
        self.costs = costs
        self.labels: Ints = nearest[0]
        self.cost, self.thresholds = objective.compute_cost(costs[0])
        self.capped_costs: Floats = np.minimum(costs, self.thresholds) if objective.trim else costs

    def is_better_than(self, other: "Solution") -> bool:
        """Return whether the cost is lower by more than rounding error."""
        return self.cost < other.cost * (1 - RELATIVE_TOLERANCE)

    def get_site_labels(self, sites: Ints) -> Ints:
        """Return the cluster index of each site."""
        return self.labels[self.objective.site_items[sites]]

    def rank_within_clusters(self, sites: Ints, scores: Floats) -> Ints:
        """Return, for each site, the number of ``sites`` in its cluster with a higher score."""
        labels = self.get_site_labels(sites)
        order = argsort_stable(-scores)
        order = order[argsort_stable(labels[order])]
        ranks = np.empty(len(sites), np.intp)
        ranks[order] = np.arange(len(sites)) - labels[order].searchsorted(labels[order])
        return ranks

    def apply_swaps(self, clusters: Ints, store: ColumnStore, columns: Ints) -> "Solution":
        """Return the solution with the sites in ``columns`` as the medoids of ``clusters``."""
        medoids = self.medoids.copy()
        medoids[clusters] = store.sites[columns]
        nearest = self.nearest.copy()
        costs = self.costs.copy()
        objective = self.objective
        if store.has_medoids:
            return _update_solution(objective, medoids, store, clusters, nearest, costs)
        # Only items that lose or gain one of their two nearest medoids need calls.
        is_affected = np.isin(self.nearest, clusters).any(axis=0)
        for column in columns:
            is_affected |= store.buffer[:, column] < self.costs[1]
        items = np.flatnonzero(is_affected)
        nearest[:, items], costs[:, items] = objective.find_nearest(objective.table, items, medoids)
        return Solution(objective, medoids, nearest, costs)

    def compute_swap_gains(
        self, store: ColumnStore, sample: tuple[Ints, Floats] | None = None
    ) -> tuple[Floats, Ints]:
        """Return, for each stored site, the gain of its best swap and the cluster that it replaces.

        The cluster index is valid only where the gain is positive.

        Args:
            store: The candidate columns.
            sample: The items and weights of the rows of ``store``, if it does not hold all items.
        """
        objective = self.objective
        reductions = objective.reductions
        k = len(self.medoids)
        column_count = len(store.sites)
        objective.operation_count += (
            2 * STEP_OPERATIONS + (len(store.buffer) + 8 * k) * column_count
        )
        items, weights = sample or (slice(None), objective.weights)
        labels = self.labels[items]
        caps = np.ascontiguousarray(self.capped_costs[:, items])
        if store.sums is None:
            store.sums = SwapSums(_allocate_blocks(store, k, reductions), labels[:0], caps)
        sums = store.sums
        magnitude = float((weights * caps[1 if k > 1 else 0]).sum())
        sums.magnitude = max(sums.magnitude, magnitude)
        if sums.magnitude > _MAX_MAGNITUDE_RATIO * self.cost:
            sums.labels = labels[:0]
            sums.magnitude = magnitude
        gains = np.empty(column_count)
        clusters = np.empty(column_count, np.int64)
        matrix = store.matrix
        states = weights, labels, caps, sums.labels, sums.caps

        def scan_block(block: tuple[int, Floats]) -> None:
            start, block_sums = block
            reductions.update_swap_gains(
                matrix, start, *states, block_sums, objective.fixed_count, gains, clusters
            )

        reductions.run_blocks(scan_block, sums.blocks)
        sums.labels = labels
        sums.caps = caps
        return gains, clusters


def _allocate_blocks(
    store: ColumnStore, k: int, reductions: Reductions
) -> list[tuple[int, Floats]]:
    column_count = len(store.sites)
    width = min(column_count // _BLOCK_COUNT + 1, _MAX_BLOCK_COLUMNS)
    width = max(width, reductions.min_block_columns, _TASK_ENTRIES // len(store.buffer))
    blocks = split_range(column_count, width + -width % 8)  # Whole SIMD registers.
    return [(block.start, np.empty((k + 1, block.stop - block.start))) for block in blocks]


def evaluate_stored_medoids(
    objective: SwapObjective, medoids: Ints, store: ColumnStore
) -> Solution:
    """Return the solution for ``medoids``, whose columns must be in ``store``."""
    shape = 2, len(store.buffer)
    clusters = np.arange(len(medoids))
    return _update_solution(
        objective, medoids, store, clusters, np.zeros(shape, np.int64), np.empty(shape)
    )


def _update_solution(
    objective: SwapObjective,
    medoids: Ints,
    store: ColumnStore,
    swapped: Ints,
    nearest: Ints,
    costs: Floats,
) -> Solution:
    """Update ``nearest`` and ``costs`` in place for the new medoids of the ``swapped`` clusters."""
    reductions = objective.reductions
    matrix = store.matrix
    columns = store.find_columns(medoids)
    objective.operation_count += STEP_OPERATIONS + 4 * len(matrix) * len(medoids)

    def search_block(rows: slice) -> None:
        reductions.update_nearest(matrix, rows.start, rows.stop, columns, swapped, nearest, costs)

    reductions.run_blocks(search_block, split_rows(len(matrix), len(medoids), _TASK_ENTRIES // 16))
    return Solution(objective, medoids, nearest, costs)
