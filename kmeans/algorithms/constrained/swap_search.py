"""Iterated swap search (Teitz and Bart 1968) for the capacitated p-median problem.

Sets of sites are compared by the cost of the transportation relaxation, which is a lower bound.
Whole items are assigned only for the sets whose bound is below the best cost.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from kmeans.algorithms.constrained.assigner import AssignmentSolution, CapacitatedAssigner
from kmeans.algorithms.constrained.bounds import RELATIVE_TOLERANCE
from kmeans.algorithms.constrained.costs import StoredCosts, should_use_numba
from kmeans.algorithms.constrained.sites import Sites
from kmeans.protocols import Floats, Ints

# Items × sites that a step samples, and items × swaps that it estimates. More trades time for cost.
_MAX_SAMPLED_ENTRIES = 1 << 20
_MAX_ESTIMATED_ENTRIES = 1 << 16
_SWAPS_PER_STEP = 8  # A descent ends if none improves. More leaves fewer descents in the budget.
_CLUSTER_OVERHEAD = 1000  # An assignment's fixed time per cluster, in entries; it caps a large k.
_WORK_FACTOR = 8  # A search solves about this many times the transport problems of a Lloyd run.


class SearchBudget(NamedTuple):
    """The limits of one search."""

    matrix_entries: float
    relaxations_per_center: int
    assignments_per_center: int


QUICK_BUDGET = SearchBudget(2e7, 30, 2)
DEEP_BUDGET = SearchBudget(3e8, 400, 25)


@dataclass
class SiteSelection:
    """A site for each cluster. The labels are empty and the cost is infinite until assigned."""

    sites: Ints
    solution: AssignmentSolution
    lower_bound: float
    cost: float = np.inf


class CapacitatedSwapSearch:
    """One search, which caches every selection that it evaluates."""

    def __init__(
        self,
        sites: Sites,
        pool: Ints,
        assigner: CapacitatedAssigner,
        rng: np.random.Generator,
        report_progress: Callable[[], None],
    ) -> None:
        """Search a ``pool`` of the sites. A selection holds indices into the pool."""
        self._k = k = assigner.k
        self._site_costs = np.ascontiguousarray(sites.compute_costs(None, pool).T)
        if assigner.row_factors is not None:
            self._site_costs *= assigner.row_factors
        self._fixed_count = sites.fixed_count
        self._use_numba = should_use_numba(sites.backend, _WORK_FACTOR * k)
        self._assigner = assigner
        self._rng = rng
        self._report_progress = report_progress
        lower, upper = assigner.bounds
        self._cluster_bounds = list(zip(lower[:k].tolist(), upper[:k].tolist(), strict=True))
        self._cache: dict[frozenset[tuple[int, object]], SiteSelection] = {}
        self._relaxation_count = 0

    def find_best_sites(
        self, starts: list[Ints], solution: AssignmentSolution, budget: SearchBudget
    ) -> SiteSelection:
        """Return the best selection found. ``solution`` must be feasible for the first start."""
        free_count = self._k - self._fixed_count
        solve_entries = self._k * (self._site_costs.shape[1] + _CLUSTER_OVERHEAD)
        max_solves = int(budget.matrix_entries / solve_entries)
        max_relaxations = min(budget.relaxations_per_center * free_count, max_solves)
        max_assignments = min(budget.assignments_per_center * free_count, max_solves // 16 + 1)
        best = self._evaluate_sites(starts[0], solution.duals)
        self._assign_items(best, solution.labels)
        for sites in starts:
            self._run_descent(self._evaluate_sites(sites, solution.duals), max_relaxations)
        # Unequal loads leave 30% of the budget for the assignments.
        while self._relaxation_count < max_relaxations * (
            1 if self._assigner.has_equal_loads else 0.7
        ):
            lowest = min(self._cache.values(), key=lambda selection: selection.lower_bound)
            self._run_descent(self._perturb_sites(lowest), max_relaxations)
        unassigned = [selection for selection in self._cache.values() if selection is not best]
        unassigned.sort(key=lambda selection: selection.lower_bound)
        for selection in unassigned[:max_assignments]:
            if selection.lower_bound < best.cost * (1 - RELATIVE_TOLERANCE):
                self._assign_items(selection, best.solution.labels)
                best = selection if selection.cost < best.cost else best
        return best

    def _get_costs(self, sites: Ints) -> StoredCosts:
        return StoredCosts(np.ascontiguousarray(self._site_costs[sites].T), self._use_numba)

    def _evaluate_sites(self, sites: Ints, duals: Floats) -> SiteSelection:
        self._relaxation_count += 1
        key = frozenset(zip(sites.tolist(), self._cluster_bounds, strict=True))
        if key not in self._cache:
            self._report_progress()
            bound, duals = self._assigner.compute_lower_bound(self._get_costs(sites), duals)
            self._cache[key] = SiteSelection(sites, AssignmentSolution(sites[:0], duals), bound)
        return self._cache[key]

    def _assign_items(self, selection: SiteSelection, incumbent: Ints) -> None:
        self._report_progress()
        costs = self._get_costs(selection.sites)
        duals = selection.solution.duals
        selection.solution = self._assigner.solve_assignment(costs, duals, incumbent)
        selection.cost = self._assigner.compute_cost(costs, selection.solution.labels)

    def _run_descent(self, selection: SiteSelection, max_relaxations: int) -> None:
        """Run a first-improvement descent on the lower bound."""
        while self._relaxation_count < max_relaxations:
            for sites in self._find_neighbors(selection):
                neighbor = self._evaluate_sites(sites, selection.solution.duals)
                if neighbor.lower_bound < selection.lower_bound * (1 - RELATIVE_TOLERANCE):
                    selection = neighbor
                    break
            else:
                return

    def _perturb_sites(self, selection: SiteSelection) -> SiteSelection:
        """Apply one to three random swaps."""
        sites = selection.sites.copy()
        rng = self._rng
        for site in rng.integers(self._fixed_count, len(self._site_costs), size=rng.integers(1, 4)):
            cluster = rng.integers(self._fixed_count, self._k)
            sites[sites == site] = sites[cluster]
            sites[cluster] = site
        return self._evaluate_sites(sites, selection.solution.duals)

    def _find_neighbors(self, selection: SiteSelection) -> list[Ints]:
        """Return the most promising swaps, and random exchanges of two clusters' unequal bounds."""
        neighbors = []
        candidates, changes = self._estimate_swaps(selection)
        for index in np.argsort(changes, axis=None, kind="stable")[:_SWAPS_PER_STEP]:
            if changes.flat[index] < 0:
                sites = selection.sites.copy()
                sites[self._fixed_count + index // changes.shape[1]] = candidates.flat[index]
                neighbors.append(sites)
        pairs = [
            [first, second]
            for first, second in combinations(range(self._fixed_count, self._k), 2)
            if self._cluster_bounds[first] != self._cluster_bounds[second]
        ]
        for index in self._rng.permutation(len(pairs))[:_SWAPS_PER_STEP]:
            sites = selection.sites.copy()
            sites[pairs[index]] = sites[pairs[index][::-1]]
            neighbors.append(sites)
        return neighbors

    def _estimate_swaps(self, selection: SiteSelection) -> tuple[Ints, Floats]:
        """Return sites for each free cluster, and each swap's minimum change of the lower bound.

        The other clusters keep their duals, and the new site solves a fractional knapsack problem.
        """
        assigner = self._assigner
        duals = selection.solution.duals
        site_count, item_count = self._site_costs.shape
        free_clusters = range(self._fixed_count, self._k)
        pool = np.arange(self._fixed_count, site_count)
        pool = self._rng.permutation(np.setdiff1d(pool, selection.sites, assume_unique=True))
        pool = pool[: max(_MAX_SAMPLED_ENTRIES // item_count, 2 * self._k)]
        pool_costs = self._site_costs[pool]
        lagrangian = assigner.add_duals(self._get_costs(selection.sites), duals)
        labels = lagrangian.argmin(axis=1)
        best_costs = lagrangian.min(axis=1)
        lagrangian[np.arange(item_count), labels] = np.inf
        second_costs = lagrangian.min(axis=1)
        second_costs[second_costs == np.inf] = pool_costs.max(initial=0)  # For a single cluster.
        candidate_count = max(_MAX_ESTIMATED_ENTRIES // (item_count * len(free_clusters)), 4)
        candidates = []
        changes = []
        for cluster in free_clusters:
            is_member = labels == cluster
            totals = np.einsum("ij,j->i", pool_costs[:, is_member], assigner.multipliers[is_member])
            indices = totals.argsort()[:candidate_count]
            remaining_costs = np.where(is_member, second_costs, best_costs)
            removal_cost = ((remaining_costs - best_costs) * assigner.multipliers).sum()
            lower, upper = self._cluster_bounds[cluster]
            removal_cost += duals[cluster] * (upper if duals[cluster] > 0 else lower)
            gains = _solve_knapsacks(
                remaining_costs - pool_costs[indices], assigner.loads, lower, upper
            )
            candidates.append(pool[indices])
            changes.append(removal_cost - gains)
        return np.array(candidates), np.array(changes)


def _solve_knapsacks(gains: Floats, loads: Floats, lower: float, upper: float) -> Floats:
    """Return the maximum gain within the load bounds, for each row of gains per unit of load."""
    order = np.argsort(-gains, axis=1)
    gains = np.take_along_axis(gains, order, axis=1)
    loads = loads[order]
    total_loads = np.clip((loads * (gains > 0)).sum(axis=1, keepdims=True), lower, upper)
    amounts = np.clip(total_loads - loads.cumsum(axis=1) + loads, 0, loads)
    return np.asarray((gains * np.where(loads > 0, amounts, gains > 0)).sum(axis=1))
