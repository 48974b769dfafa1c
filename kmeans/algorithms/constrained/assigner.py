"""Capacitated assignment for any cost matrix: the generalized assignment problem, with outliers."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeans.algorithms.constrained.bounds import RELATIVE_TOLERANCE, CapacityBounds
from kmeans.algorithms.constrained.costs import CostMatrix, StoredCosts
from kmeans.algorithms.constrained.duals import TransportProblem
from kmeans.algorithms.constrained.duplicates import DuplicateGroups
from kmeans.algorithms.constrained.rounding import round_plan
from kmeans.algorithms.constrained.sizes import SizeConstraints
from kmeans.algorithms.constrained.subsets import MAX_EXACT_ITEMS, assign_exactly
from kmeans.algorithms.constrained.transport import solve_transport
from kmeans.arithmetic.trimming import find_outliers
from kmeans.errors import InfeasibleError
from kmeans.protocols import Floats, Ints

# A weight of 0 counts as this fraction of the minimum weight, so that it prefers a near center.
_ZERO_WEIGHT_FRACTION = 1e-12


class AssignmentSolution(NamedTuple):
    """Each item's cluster, which is k for an outlier, and each cluster's dual variable."""

    labels: Ints
    duals: Floats


class CapacitatedAssigner:
    """Assigns one set of items to k clusters, for many cost matrices.

    Outliers use no capacity. If loads are proportional to weights, the outliers are an extra
    cluster of cost 0. Otherwise they are selected before the other items are assigned.
    """

    def __init__(self, sizes: SizeConstraints, k: int, weights: Floats | None, trim: float) -> None:
        """Raise `ValueError` if a necessary condition for feasibility fails."""
        unit = sizes.find_unit()
        self.k = k
        self.loads = loads = sizes.loads if unit is None else np.rint(sizes.loads / unit)
        self.loaded_rows = np.flatnonzero(loads)
        self.has_equal_loads = unit is not None and loads.max() <= 1
        """Whether all positive loads are equal, so that the relaxation splits no item."""
        self.multipliers = np.where(loads > 0, loads, 1)
        """The factor from an entry of the `CostMatrix` to the cost of the whole item."""
        self.duplicates: DuplicateGroups | None = None
        """The groups of equal items among ``loaded_rows``. They need equal loads."""
        self.defers_rounding = False
        """Whether `solve_assignment` leaves the violations that split items cause."""
        self._unloaded_rows = np.flatnonzero(loads == 0)
        self._trim = trim
        self._weights = weights = np.ones(len(loads)) if weights is None else weights
        min_weight = weights[weights > 0].min() if weights.any() else 1
        self._positive_weights = np.maximum(weights, _ZERO_WEIGHT_FRACTION * min_weight)
        ratios = self._positive_weights / (weights.max() or 1) / self.multipliers
        is_proportional = (
            len(self.loaded_rows) > 0
            and np.ptp(ratios[self.loaded_rows]) <= RELATIVE_TOLERANCE * ratios[self.loaded_rows[0]]
            and not weights[self._unloaded_rows].any()
        )
        self.row_factors = None if is_proportional else ratios
        """Each item's weight per unit of load, up to a constant; `None` if all are equal."""
        self._selects_outliers = bool(trim) and not is_proportional
        self.has_relaxation = len(self.loaded_rows) > 0 and not self._selects_outliers
        """Whether the dual variables determine every label, including those of outliers."""
        outlier_capacity = trim * loads.sum() * (1 + RELATIVE_TOLERANCE) if is_proportional else 0.0
        outlier_capacity = outlier_capacity if unit is None else np.floor(outlier_capacity)
        outlier_load = outlier_capacity * (unit or 1)
        if self._selects_outliers:
            outlier_load = sizes.loads[self._max_load_outliers].sum()
        self.bounds = sizes.create_bounds(k, unit, outlier_load)
        if trim:
            lower, upper = self.bounds
            self.bounds = CapacityBounds(np.append(lower, 0), np.append(upper, outlier_capacity))

    def solve_relaxation(
        self, costs: CostMatrix, duals: Floats, max_excess: float
    ) -> AssignmentSolution:
        """Return labels that violate the bounds by ``max_excess`` and by the split items."""
        rows = self.loaded_rows
        if self.duplicates is not None:
            labels, duals = self.duplicates.solve_transport(costs, self.bounds, duals, max_excess)
            return AssignmentSolution(self._expand_labels(costs, rows, labels), duals)
        problem = TransportProblem(costs, rows, self.loads[rows], self.bounds)
        plan = solve_transport(problem, duals, max_excess)
        return AssignmentSolution(self._expand_labels(costs, rows, plan.labels), plan.duals)

    def solve_assignment(
        self, costs: CostMatrix, duals: Floats, incumbent: Ints | None = None
    ) -> AssignmentSolution:
        """Return feasible labels that cost no more than the feasible ``incumbent``.

        They are optimal for up to `MAX_EXACT_ITEMS` items, and for equal loads.
        """
        rows = np.arange(len(self.loads)) if self._selects_outliers else self.loaded_rows
        if len(rows) <= MAX_EXACT_ITEMS and (self._selects_outliers or not self.has_equal_loads):
            solution = self._solve_exactly(costs, rows, duals)
        elif self.duplicates is not None or self.defers_rounding:
            solution = self.solve_relaxation(costs, duals, 0)
        else:
            solution = self._solve_by_rounding(costs, duals, incumbent is None)
        if solution is not None:
            if incumbent is None or self._is_improvement(costs, solution.labels, incumbent):
                return solution
            duals = solution.duals
        if incumbent is None:
            raise InfeasibleError(
                f"No feasible assignment found for {len(self.loads)} items with k={self.k}, "
                "although their total load is within the bounds. Increase max_size, decrease "
                "min_size, or split the items with the largest loads."
            )
        return AssignmentSolution(incumbent, duals)

    def compute_cost(self, costs: StoredCosts, labels: Ints) -> float:
        """Return the cost of an assignment, up to a constant factor."""
        rows = np.flatnonzero(labels < self.k)
        return float((costs.matrix[rows, labels[rows]] * self.multipliers[rows]).sum())

    def compute_lower_bound(self, costs: StoredCosts, duals: Floats) -> tuple[float, Floats]:
        """Return the relaxation's cost and duals; an assignment's, if there is no relaxation."""
        if not self.has_relaxation:
            labels, duals = self.solve_assignment(costs, duals)
            return self.compute_cost(costs, labels), duals
        duals = self.solve_relaxation(costs, duals, 0).duals
        item_costs = self.add_duals(costs, duals).min(axis=1) * self.multipliers
        return float(item_costs.sum()) - self.bounds.compute_dual_offset(duals), duals

    def add_duals(self, costs: StoredCosts, duals: Floats) -> Floats:
        """Return the Lagrangian cost matrix: cost plus dual variable, for items with a load."""
        matrix = costs.take_rows(np.arange(len(self.loads)), len(duals)).matrix
        matrix += duals * (self.loads > 0)[:, None]
        if self._selects_outliers:
            scores = self._compute_outlier_scores(costs, duals)
            outliers = find_outliers(scores, self._weights, self._trim)
            matrix[:, self.k] = np.where(outliers, 0, np.inf)
        return matrix

    def _solve_exactly(
        self, costs: CostMatrix, rows: Ints, duals: Floats
    ) -> AssignmentSolution | None:
        matrix = costs.take_rows(rows, len(duals)).matrix * self.multipliers[rows, None]
        loads = np.repeat(self.loads[rows, None], len(duals), axis=1)
        lower, upper = self.bounds
        if self._selects_outliers:  # The bound of the outlier cluster is on weight, not on load.
            loads[:, -1] = self._weights
            upper = np.append(upper[:-1], self._trim * self._weights.sum())
            # An item of weight 0 is an outlier only if other items gain from its capacity.
            matrix[:, -1] = np.where(self._weights > 0, 0, 2 * matrix.max(axis=1))
        labels = assign_exactly(matrix, loads, CapacityBounds(lower, upper))
        if labels is None:
            return None
        if self._selects_outliers:
            return AssignmentSolution(labels, duals)
        duals = self.solve_relaxation(costs, duals, 0).duals
        return AssignmentSolution(self._expand_labels(costs, rows, labels), duals)

    def _solve_by_rounding(
        self, costs: CostMatrix, duals: Floats, is_required: bool
    ) -> AssignmentSolution | None:
        for outliers in self._generate_outlier_masks(costs, duals):
            rows = self.loaded_rows[~outliers[self.loaded_rows]]
            problem = TransportProblem(costs, rows, self.loads[rows], self.bounds)
            if not self.bounds.can_hold(problem.loads):
                continue
            labels: Ints | None = rows
            new_duals = duals
            if len(rows):
                plan = solve_transport(problem, duals)
                labels = round_plan(problem, plan, is_required)
                new_duals = plan.duals
            if labels is not None:
                labels = self._expand_labels(costs, rows, labels)
                labels[outliers] = self.k
                return AssignmentSolution(labels, new_duals)
        return None

    def _generate_outlier_masks(
        self, costs: CostMatrix, duals: Floats
    ) -> Iterator[NDArray[np.bool_]]:
        """Yield sets of outliers in order of preference. The last is empty."""
        if self._selects_outliers:
            scores = self._compute_outlier_scores(costs, duals)
            outliers = find_outliers(scores, self._weights, self._trim)
            yield outliers
            yield self._max_load_outliers
            # The lower bounds may need the load of some outliers, so halve the trimmed fraction.
            trim = self._trim / 2
            for _ in range(int(outliers.sum()).bit_length()):
                yield find_outliers(scores, self._weights, trim)
                trim /= 2
        yield np.zeros(len(self.loads), bool)

    def _expand_labels(self, costs: CostMatrix, rows: Ints, labels: Ints) -> Ints:
        """Return labels for all items, given those of ``rows``. Load 0 gets the nearest center."""
        if len(rows) == len(self.loads):
            return labels
        expanded = np.empty(len(self.loads), np.intp)
        expanded[rows] = labels
        if len(self._unloaded_rows):
            nearest = costs.find_nearest(self._unloaded_rows, np.zeros(self.k))
            expanded[self._unloaded_rows] = nearest.labels
        return expanded

    def _is_improvement(self, costs: CostMatrix, labels: Ints, incumbent: Ints) -> bool:
        """Return whether ``labels`` cost less, or move an item of load 0 to a nearer center."""
        rows = np.flatnonzero(labels != incumbent)
        if not len(rows):
            return False
        zeros = np.zeros(len(self.bounds.upper))
        old_costs = costs.find_nearest(rows, zeros, incumbent[rows]).adjusted_costs
        new_costs = costs.find_nearest(rows, zeros, labels[rows]).adjusted_costs
        gains = (old_costs - new_costs) * self.multipliers[rows]
        is_cheaper = gains.sum() > RELATIVE_TOLERANCE * np.abs(gains).sum()
        return bool(is_cheaper or (gains[self.loads[rows] == 0] > 0).any())

    @cached_property
    def _max_load_outliers(self) -> NDArray[np.bool_]:
        """The outliers with the highest load per unit of weight."""
        return find_outliers(self.loads / self._positive_weights, self._weights, self._trim)

    def _compute_outlier_scores(self, costs: CostMatrix, duals: Floats) -> Floats:
        """Return each item's minimum Lagrangian cost per unit of weight."""
        min_costs = np.empty(len(self.loads))
        for rows, factor in (self.loaded_rows, 1), (self._unloaded_rows, 0):
            if len(rows):
                offsets = np.append(factor * duals[:-1], 0)
                outlier_labels = np.full(len(rows), self.k)
                min_costs[rows] = costs.find_nearest(rows, offsets, outlier_labels).margins
        return min_costs * self.multipliers / self._positive_weights
