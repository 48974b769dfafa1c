"""The Lagrangian relaxation of "every item has exactly one medoid" (Beasley 1993).

Each item has a multiplier. A site's score is the weighted sum of ``max(multiplier - cost, 0)`` over
the items, and the k sites of highest score are selected. Subgradient steps raise the multiplier of
an item that contributes to no selected site, and lower it if it contributes to several.
"""

from typing import NamedTuple

import numpy as np

from kmeans.algorithms.medoids.neighbors import ENTRY_BYTES, ColumnLists
from kmeans.algorithms.medoids.solution import STEP_OPERATIONS, Solution
from kmeans.algorithms.medoids.store import ColumnStore
from kmeans.protocols import Floats, Ints

# The measured cost of an active entry (one below its item's limit) in a step.
_ENTRY_OPERATIONS = 15
# Bytes for active entries under any memory budget: more lets a small budget use the relaxation.
_MIN_MEMORY = 1 << 25
# A medoid's limit over its second cost: more lets it be replaced, less keeps entries inactive.
_MEDOID_LIMIT_FACTOR = 1.5
# The weight of the previous direction in a step: more damps oscillation, less reacts faster.
_MOMENTUM = 0.6
# The decay of selection frequencies per step: more averages out noise, less forgets early steps.
_FREQUENCY_DECAY = 0.93
# Steps without a higher bound before the step scale halves: more tighten it, fewer end sooner.
_MAX_STALLED_STEPS = 20


class RelaxedSolution(NamedTuple):
    """The result of some subgradient steps.

    Attributes:
        lower_bound: The highest lower bound on the cost.
        deficits: For each column, how much forcing it into the selection raises that bound.
        frequent: The k columns that recent steps selected most often. Unlike those of one step,
            they seldom include two that serve the same items (Barahona and Anbil 2000).
    """

    lower_bound: float
    deficits: Floats
    frequent: Ints


class LagrangianDual:
    """Each item's multiplier, initially a little above its cost in ``solution``."""

    def __init__(self, solution: Solution) -> None:
        first, second = solution.capped_costs
        self._mean_cost = float(solution.cost / solution.objective.weights.sum())
        self._multipliers = first + np.minimum(second - first, 2 * self._mean_cost) / 4
        self._limits = np.zeros(len(first))
        # A medoid's own cost, usually 0, says nothing about its cost in another solution.
        medoid_items = solution.objective.site_items[solution.medoids]
        self._min_limits = np.zeros(len(first))
        self._min_limits[medoid_items] = _MEDOID_LIMIT_FACTOR * second[medoid_items]
        self._direction = np.zeros(len(first))
        self._best_bound = -np.inf
        self._stalled_steps = 0
        self.step_scale = 1.0

    def raise_limits(self, fraction: float, thresholds: Floats | float) -> None:
        """Let each multiplier rise by ``fraction``. Low limits keep most entries inactive."""
        limits = self._multipliers + fraction * (self._multipliers + self._mean_cost)
        self._limits = np.minimum(np.maximum(limits, self._min_limits), thresholds)
        self._multipliers = np.minimum(self._multipliers, self._limits)

    def run_steps(
        self,
        best: Solution,
        store: ColumnStore,
        columns: Ints,
        step_sizes: Floats | int,
        memory: int,
    ) -> RelaxedSolution | None:
        """Take subgradient steps, or return `None` if the active entries exceed ``memory``.

        Only ``columns``, which are sorted and include those of the medoids, may be selected.
        ``step_sizes`` are relative to the typical multiplier; a number selects so many of Polyak's.
        """
        objective = best.objective
        weights = objective.weights
        k = len(best.medoids)
        column_count = len(columns)
        entries = self._collect_entries(store, columns, isinstance(step_sizes, int), memory)
        if entries is None:
            return None
        starts, rows, costs = entries
        costs = costs * weights.take(rows)
        scales = (self._multipliers + self._mean_cost) / 2
        if isinstance(step_sizes, int):
            step_sizes = np.full(step_sizes, self.step_scale)
            scales = scales[:0]
        medoid_columns = columns.searchsorted(store.find_columns(best.medoids))
        is_other = np.ones(column_count, bool)
        is_other[medoid_columns] = False
        order = np.concatenate([medoid_columns, is_other.nonzero()[0]])
        # Capping the costs adds a constant: the trimmed weight times the outlier threshold.
        capped_cost = float((weights * best.capped_costs[0]).sum())
        deficits = np.empty(column_count)
        bounds = np.empty(len(step_sizes))
        step_count = objective.reductions.run_subgradient_steps(
            starts,
            rows,
            costs,
            weights,
            self._limits,
            self._multipliers,
            self._direction,
            step_sizes,
            scales,
            capped_cost,
            _MOMENTUM,
            _FREQUENCY_DECAY,
            order,
            objective.fixed_count,
            k,
            deficits,
            bounds,
        )
        objective.operation_count += 3 * len(weights) * column_count
        objective.operation_count += step_count * (STEP_OPERATIONS + _ENTRY_OPERATIONS * len(rows))
        lower_bounds = (bounds[:step_count] - (capped_cost - best.cost)).tolist()
        if not len(scales):
            self._adapt_step_scale(lower_bounds)
        return RelaxedSolution(max(lower_bounds), deficits, columns[order[:k]])

    def _collect_entries(
        self, store: ColumnStore, columns: Ints, needs_bound: bool, memory: int
    ) -> ColumnLists | None:
        """Return the active entries of ``columns``, if they fit in ``memory``.

        Unless it ``needs_bound``, it omits those that a sparse copy of ``store`` does not list.
        """
        max_count = max(memory, _MIN_MEMORY) // ENTRY_BYTES
        if store.neighbors is not None:
            if not needs_bound or store.neighbors.raise_limits(self._limits):
                return store.neighbors.by_column.select_entries(self._limits, columns)
            return None
        if len(columns) < len(store.sites):
            store = store.copy_columns(columns)
        is_active = store.costs < self._limits[:, None]
        if np.count_nonzero(is_active) > max_count:
            return None
        entries = np.flatnonzero(is_active.T)
        starts = entries.searchsorted(np.arange(len(columns) + 1) * len(is_active))
        entry_columns = np.arange(len(columns)).repeat(np.diff(starts))
        rows = entries - entry_columns * len(is_active)
        costs = store.buffer.take(rows * store.capacity + entry_columns)
        return ColumnLists(starts, rows.astype(np.int32), costs)

    def _adapt_step_scale(self, lower_bounds: list[float]) -> None:
        for bound in lower_bounds:
            self._stalled_steps = 0 if bound > self._best_bound else self._stalled_steps + 1
            self._best_bound = max(self._best_bound, bound)
            if self._stalled_steps == _MAX_STALLED_STEPS:
                self.step_scale /= 2
                self._stalled_steps = 0
