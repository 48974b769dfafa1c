"""The assignment step under size constraints, with its labels and duals from pass to pass."""

import numpy as np
from numpy.typing import NDArray

from kmeans.algorithms.constrained.assigner import AssignmentSolution, CapacitatedAssigner
from kmeans.algorithms.constrained.costs import CostMatrix, LazyCosts, StoredCosts, should_use_numba
from kmeans.algorithms.constrained.duplicates import group_duplicates
from kmeans.arithmetic.blocks import find_changed_rows
from kmeans.backends import Backend, Centers
from kmeans.protocols import Floats, Ints

# The excess load that a relaxed pass may leave, as a fraction of the load that the last pass moved.
# More makes each pass faster, but takes more passes.
_EXCESS_FRACTION = 0.25
_EXCESS_DECAY = 0.7  # Applied when the moves stop decreasing. Less makes passes exact sooner.
_MIN_RELAXED_MOVES = 2  # Per cluster. Below it, passes with unequal loads are exact, but slower.


class CapacitatedAssignment:
    """An `AssignmentStrategy` with bounds, which a relaxed pass may violate.

    A second assignment to the same centers makes the labels feasible.
    """

    outliers: NDArray[np.bool_]
    _costs: CostMatrix

    def __init__(
        self, backend: Backend, assigner: CapacitatedAssigner, duals: Floats | None
    ) -> None:
        """With nearly optimal ``duals``, as from a sample, only the first pass leaves an excess."""
        self._backend = backend
        self.assigner = assigner
        if assigner.has_equal_loads and assigner.has_relaxation:
            rows = assigner.loaded_rows
            assigner.duplicates = group_duplicates(backend, rows, assigner.row_factors)
        # Under ``max_calls``, a pass must evaluate no pair twice.
        has_budget = backend.resources.budget.is_limited
        fits_memory = 16 * len(backend) * assigner.k <= backend.resources.memory
        is_stored = has_budget or (backend.objective.fold is None and fits_memory)
        self._matrix: Floats | None = np.empty((len(backend), assigner.k)) if is_stored else None
        self._centers: Centers | None = None
        self._is_warm_start = duals is not None
        duals = np.zeros(len(assigner.bounds.upper)) if duals is None else duals
        self.solution = AssignmentSolution(np.full(len(backend), -1), duals)
        self.incumbent: Ints | None = None
        """The last labels that satisfied the bounds."""
        self.is_feasible = False
        self.reset_relaxation()

    def reset_relaxation(self) -> None:
        """Make the next passes relaxed, as the centers are about to move far."""
        self._move_count = len(self._backend) // 10 + 1
        """The items that the last relaxed pass moved; 0 once passes must be feasible."""
        self._max_excess_items = _EXCESS_FRACTION * self._move_count

    def require_rounding(self, duals: Floats) -> None:
        """End `CapacitatedAssigner.defers_rounding`: every further pass satisfies the bounds."""
        self.assigner.defers_rounding = False
        self.solution = self.solution._replace(duals=duals)
        self.incumbent = None
        self.is_feasible = False
        self._move_count = 0

    def resume(self, solution: AssignmentSolution) -> None:
        """Start the next assignment from these duals. It will cost no more than these labels."""
        self.solution = solution
        self.incumbent = solution.labels

    def assign_labels(self, centers: Centers) -> Ints:
        """Return the labels for ``centers``. An outlier has the label of its nearest center."""
        assigner = self.assigner
        is_repeated = centers is self._centers and not self.is_feasible
        self.is_feasible = False
        self._update_costs(centers)
        if assigner.has_relaxation and self._move_count and not is_repeated:
            self._run_relaxed_pass()
            if self._move_count > (
                0 if assigner.has_equal_loads else _MIN_RELAXED_MOVES * assigner.k
            ):
                return self._publish_labels()
            self._move_count = 0
        if not self.is_feasible:
            duals = self.solution.duals
            self.resume(assigner.solve_assignment(self._costs, duals, self.incumbent))
            self.is_feasible = True
        return self._publish_labels()

    def _run_relaxed_pass(self) -> None:
        """Solve the relaxation approximately, and set the tolerance of the next pass."""
        assigner = self.assigner
        previous_labels, duals = self.solution
        max_excess = int(self._max_excess_items) * assigner.loads.sum() / len(assigner.loaded_rows)
        self.solution = assigner.solve_relaxation(self._costs, duals, max_excess)
        if assigner.has_equal_loads and not max_excess:
            self.incumbent = self.solution.labels
            self.is_feasible = True
        move_count = int(np.count_nonzero(self.solution.labels != previous_labels))
        # The excess itself causes moves, so it decays if they do not.
        decayed = self._max_excess_items * (1 if move_count < self._move_count else _EXCESS_DECAY)
        self._max_excess_items = min(
            0 if self._is_warm_start else decayed, _EXCESS_FRACTION * move_count
        )
        self._move_count = move_count

    def _update_costs(self, centers: Centers) -> None:
        """Set the costs for new centers. A stored matrix is updated only in changed columns."""
        backend = self._backend
        factors = self.assigner.row_factors
        if self._matrix is None:
            self._costs = LazyCosts(backend, centers, factors)
        else:
            previous = self._centers
            changed = (
                np.ones(len(centers), bool)
                if previous is None
                else find_changed_rows(previous, centers)
            )
            if changed.any():
                columns = backend.compute_cost_matrix(
                    np.arange(len(backend)), centers[changed], factors
                )
                self._matrix[:, slice(None) if changed.all() else changed] = columns
            self._costs = StoredCosts(self._matrix, should_use_numba(backend, len(centers)))
        self._centers = centers

    def _publish_labels(self) -> Ints:
        """Set `outliers` from the solution, and return the labels."""
        k = self.assigner.k
        labels = self.solution.labels.astype(np.int32)
        self.outliers = labels == k
        rows = np.flatnonzero(self.outliers)
        if len(rows):
            labels[rows] = self._costs.find_nearest(rows, np.zeros(k)).labels
        return labels
