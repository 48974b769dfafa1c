"""PAM's swap phase (Kaufman and Rousseeuw 1990), with several swaps for each scan."""

import numpy as np

from kmeans.algorithms.medoids.solution import (
    RELATIVE_TOLERANCE,
    STEP_OPERATIONS,
    Solution,
    SwapObjective,
    evaluate_stored_medoids,
)
from kmeans.algorithms.medoids.store import ColumnStore
from kmeans.arithmetic.blocks import argsort_stable, split_range
from kmeans.protocols import Floats, Ints

# A prime, to visit columns in scattered order: sorted items would cause many swaps of little gain.
_STRIDE = 2_654_435_761
# The measured cost of a listed entry in a pass, in operations.
_ENTRY_OPERATIONS = 8
# Entries that a task scores, and tasks in a sweep: each task also reads every item once.
_TASK_ENTRIES = 1 << 16
_MAX_TASKS = 16
# Columns for each that a sweep visits serially, and such passes: more visits save parallel scans.
_TOP_COLUMN_DIVISOR = 10
_MAX_TOP_COLUMN_PASSES = 4
# A raised limit over the second cost: more lists rows again less often, less lists fewer entries.
_LIMIT_MARGIN = 1.02
# Second costs above this multiple of the first need dense scans: more ignores larger gains.
_MAX_SECOND_RATIO = 1e3


def run_descent(solution: Solution, store: ColumnStore, max_scans: float = np.inf) -> Solution:
    """Swap medoids for stored sites until no swap lowers the cost, or for ``max_scans`` scans.

    One scan finds every site's best swap. Swaps in different clusters seldom interact, so they are
    applied as a batch, which is halved until the true cost falls.
    """
    objective = solution.objective
    site_items = objective.site_items[store.sites]
    k = len(solution.medoids)
    scan_count = 0
    while solution.cost > 0 and scan_count < max_scans:
        scan_count += 1
        objective.report_progress()
        gains, clusters = solution.compute_swap_gains(store)
        # Rounding may give a medoid a gain.
        if store.has_medoids:
            gains[store.find_columns(solution.medoids)] = 0
        else:
            gains[np.isin(store.sites, solution.medoids)] = 0
        min_gain = RELATIVE_TOLERANCE * solution.cost
        batch = _select_disjoint(gains, clusters, solution.labels[site_items], min_gain, k)
        while len(batch):
            trial = solution.apply_swaps(clusters[batch], store, batch)
            if trial.is_better_than(solution):
                solution = trial
                break
            batch = batch[: len(batch) // 2]
        else:
            break
    return solution


def _select_disjoint(gains: Floats, clusters: Ints, labels: Ints, min_gain: float, k: int) -> Ints:
    """Return columns, greedily by gain, of which no two share a label or a replaced cluster."""
    columns = (gains > min_gain).nonzero()[0]
    columns = columns[(-gains[columns]).argsort(kind="stable")]
    swaps = zip(columns.tolist(), labels[columns].tolist(), clusters[columns].tolist(), strict=True)
    used_clusters: set[int] = set()
    batch = []
    for column, label, replaced in swaps:
        if label not in used_clusters and replaced not in used_clusters:
            used_clusters.update((label, replaced))
            batch.append(column)
            if len(used_clusters) == k:
                break
    return np.array(batch, np.int64)


class EagerSearch:
    """Passes over ``store.neighbors`` that apply each improving swap at once.

    Attributes:
        gains: For each column, a lower bound on the gain of its best swap at its last visit.
    """

    def __init__(self, objective: SwapObjective, medoids: Ints, store: ColumnStore) -> None:
        assert store.neighbors is not None
        self._objective = objective
        self._store = store
        self._lists = store.neighbors
        self._columns = store.find_columns(medoids)
        self._nearest = np.full((2, len(store.buffer)), -1)
        self._costs = np.empty(self._nearest.shape)
        self.gains = np.zeros(len(store.sites))
        self.order = np.arange(len(store.sites)) * _STRIDE % len(store.sites)

    def run_pass(self, columns: Ints, min_gain: float = 0, settled_count: int = 0) -> int:
        """Visit ``columns``, and return how many were visited since the last swap.

        A swap must gain about ``min_gain`` times a cluster's cost. The pass ends once the count,
        which starts at ``settled_count``, is that of all columns.
        """
        self._count_pass_operations(len(columns))
        return self._visit_columns(columns, min_gain, settled_count)

    def run_sweep(self, min_gain: float = 0, settled_count: int = 0) -> int:
        """`run_pass` on all columns. Many entries are instead scored in parallel, without swaps.

        Passes on the columns of highest gain then follow.
        """
        order = self.order
        block_count = min(len(self._lists.by_column.rows) // _TASK_ENTRIES, _MAX_TASKS)
        if block_count < 2:
            return self.run_pass(order, min_gain, settled_count)
        self.run_pass(order[:0])  # Searches the pending rows, so that the tasks only read them.
        self._count_pass_operations(len(order))
        self._objective.reductions.run_blocks(
            lambda block: self._visit_columns(np.arange(block.start, block.stop), np.inf, 0),
            split_range(len(order), len(order) // block_count + 1),
        )
        ranked = argsort_stable(-self.gains)
        top_columns = ranked[: len(self._columns) + len(order) // _TOP_COLUMN_DIVISOR]
        for pass_index in range(1 if min_gain else _MAX_TOP_COLUMN_PASSES):
            if self.run_pass(top_columns, min_gain) == len(top_columns):
                return 0 if pass_index else len(order)
        return 0

    def _count_pass_operations(self, column_count: int) -> None:
        self._objective.report_progress()
        entry_count = len(self._lists.by_column.rows) * column_count // len(self.order)
        self._objective.operation_count += STEP_OPERATIONS + _ENTRY_OPERATIONS * entry_count

    def _visit_columns(self, columns: Ints, min_gain: float, settled_count: int) -> int:
        from kmeans.kernels.neighbors import run_eager_pass

        objective = self._objective
        lists = self._lists
        return run_eager_pass(
            lists.matrix,
            *lists.by_row,
            *lists.by_column,
            objective.weights,
            objective.fixed_count,
            max(min_gain / len(self._columns), RELATIVE_TOLERANCE),
            columns,
            settled_count,
            self._columns,
            self._nearest,
            self._costs,
            self.gains,
        )

    def get_solution(self) -> Solution:
        """Return the current medoids. Its costs are upper bounds, which the next pass modifies."""
        medoids = self._store.sites[self._columns]
        return Solution(self._objective, medoids, self._nearest, self._costs)

    def run_descent(self) -> Solution:
        """Return a local optimum, for which it lists every entry that matters."""
        objective = self._objective
        lists = self._lists
        second_costs = self._costs[1]
        previous_cost = np.inf
        settled_count = 0
        while True:
            settled_count = self.run_sweep(0, settled_count)
            solution = self.get_solution()
            if settled_count < len(self.order):
                if solution.cost >= previous_cost:  # Rounding errors caused the swaps.
                    break
            # The minimum gain is relative to the second costs, so it may hide a swap.
            elif (objective.weights * second_costs).sum() > _MAX_SECOND_RATIO * solution.cost > 0:
                break
            else:
                is_incomplete = second_costs > lists.limits
                if not is_incomplete.any():
                    return solution
                if not lists.raise_limits(second_costs * np.where(is_incomplete, _LIMIT_MARGIN, 1)):
                    break
                self._nearest[0, is_incomplete] = -1
                settled_count = 0
            previous_cost = solution.cost
        store = self._store
        return run_descent(evaluate_stored_medoids(objective, solution.medoids, store), store)
