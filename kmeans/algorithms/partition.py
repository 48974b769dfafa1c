"""A back end's `ClusterState`, with the policies for empty clusters, outliers and constraints."""

from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter

import numpy as np

from kmeans.algorithms.constrained.assigner import CapacitatedAssigner
from kmeans.algorithms.constrained.assignment import CapacitatedAssignment
from kmeans.algorithms.constrained.update import compute_restricted_centers
from kmeans.algorithms.problem import Problem, Start
from kmeans.arithmetic.blocks import find_changed_rows
from kmeans.backends import Centers, Iteration, Snapshot
from kmeans.protocols import Floats, Ints


class Partition:
    """Centers and their clusters.

    Size limits replace the assignment step, and hold exactly in every snapshot. Fixed centers and
    candidates restrict the update step.
    """

    def __init__(
        self,
        problem: Problem,
        start: Start,
        *,
        keeps_bounds: bool = True,
        defers_rounding: bool = False,
    ) -> None:
        self.problem = problem
        self.backend = backend = problem.backend
        self.assignment = None
        """The capacitated assignment, if there are size limits."""
        if problem.size_limits is not None:
            k = len(start.centers)
            weights = None if problem.weights is None else problem.get_host_weights()
            assigner = CapacitatedAssigner(problem.size_limits, k, weights, problem.trim)
            assigner.defers_rounding = defers_rounding and assigner.has_relaxation
            self.assignment = CapacitatedAssignment(backend, assigner, start.duals)
        self.state = backend.create_state(
            start.centers,
            problem.weights,
            hint=start.hint,
            strategy=self.assignment,
            keeps_bounds=keeps_bounds,
        )
        self.pass_count = 0
        """The number of iterations so far, in all runs."""
        self._restored_counts = {len(start.centers)}
        self._trimmed_centers: Centers | None = None
        """The centers for which the state's outliers were selected."""

    @property
    def centers(self) -> Centers:
        """The current centers."""
        return self.state.centers

    @property
    def is_converged(self) -> bool:
        """Whether no cluster changed since the last update, so that no center can move."""
        return not len(self.state.changed_clusters)

    @property
    def duals(self) -> Floats | None:
        """The dual variables of the size limits, if there are any."""
        return None if self.assignment is None else self.assignment.solution.duals

    @property
    def has_dropped_centers(self) -> bool:
        """Whether `fill_empty_clusters` may yet restore some centers."""
        return len(self.centers) not in self._restored_counts

    def run_iterations(self, max_count: int, tol: float) -> list[Iteration]:
        """`ClusterState.run_iterations`; under constraints, a single iteration."""
        if not self.problem.is_constrained:
            iterations = self.state.run_iterations(max_count, tol)
            self.pass_count += len(iterations)
            return iterations
        self.pass_count += 1
        start_time = perf_counter()
        centers = compute_restricted_centers(self.problem, self.state)
        moved_count = int(np.count_nonzero(find_changed_rows(self.centers, centers)))
        reassigned_count = self._assign_items(centers, is_update=True)
        seconds = perf_counter() - start_time
        return [Iteration(centers, reassigned_count, moved_count, seconds, self.state.fingerprint)]

    def set_centers(self, centers: Centers) -> None:
        """Jump to other centers. The fixed ones stay, and the bounds survive as for any drift."""
        if self.problem.fixed is not None:
            centers = np.concatenate([self.problem.fixed, centers[self.problem.fixed_count :]])
        if self.assignment is not None:
            self.assignment.reset_relaxation()
        if len(centers) == len(self.centers):
            self._assign_items(centers)
        else:
            self._recreate_state(centers)

    def fill_empty_clusters(self) -> int:
        """Move each empty cluster's center to a far item, or drop it. Returns the items moved."""
        if self.has_dropped_centers:
            self._restore_centers()
        if not self.state.empty_count:
            return 0
        reassigned_count = 0
        fixed_count = self.problem.fixed_count
        for _ in range(2 * len(self.centers)):
            empty = fixed_count + np.flatnonzero(self.state.sizes[fixed_count:] == 0)
            if not len(empty):
                return reassigned_count
            distances = self.state.compute_distances()
            farthest = self.backend.select_farthest(distances, self.state.weights, len(empty))
            replacements = self._create_centers(farthest)
            if not len(replacements):
                break
            centers = self.centers.copy()
            centers[empty[: len(replacements)]] = replacements
            captured_count = self._assign_items(centers)
            if not captured_count:  # An item's distance to itself need not be zero.
                break
            reassigned_count += captured_count
        self.drop_empty_clusters()
        return reassigned_count

    def drop_empty_clusters(self) -> None:
        """Remove the centers without items, unless a constraint refers to them."""
        problem = self.problem
        if problem.size_limits is None and problem.candidates is None:
            is_kept = self.state.sizes > 0
            is_kept[: problem.fixed_count] = True
            if not is_kept.all():
                self._recreate_state(self.centers[is_kept])

    def update_outliers(self) -> None:
        """Decide again which items are outliers. Until the next call, they have weight 0."""
        problem = self.problem
        if not problem.trim:
            return
        if self.assignment is None:
            if self._trimmed_centers is self.centers:
                return
            distances = self.state.compute_distances()
            outliers = self.backend.find_outliers(distances, problem.weights, problem.trim)
        else:
            outliers = self.backend.from_numpy(self.assignment.outliers)
        self.state.set_outliers(outliers)
        self._trimmed_centers = self.centers

    def take_snapshot(self) -> Snapshot:
        """The current state, with its exact outliers and cost."""
        if self.assignment is not None and not self.assignment.is_feasible:
            self._assign_items(self.centers)
        self.update_outliers()
        return self.state.take_snapshot()

    def _assign_items(self, centers: Centers, is_update: bool = False) -> int:
        reassigned_count = self.state.set_centers(centers, is_update=is_update)
        if self.assignment is not None:  # It chooses the outliers along with the labels.
            self.update_outliers()
        return reassigned_count

    def _recreate_state(self, centers: Centers) -> None:
        self.state = self.backend.create_state(centers, self.problem.weights)
        self._trimmed_centers = None
        self.update_outliers()

    def _restore_centers(self) -> None:
        """Restore the centers that were dropped while all distances were 0, if some no longer is.

        An update can cause that where missing values are skipped. Rounding can cause it
        repeatedly, so each number of centers is restored from only once.
        """
        distances = self.state.compute_distances()
        if len(self.backend.select_farthest(distances, None, 1)):
            self._restored_counts.add(len(self.centers))
            self._recreate_state(pad_centers(self.centers, max(self._restored_counts)))

    def _create_centers(self, indices: Ints) -> Centers:
        """Centers for some items: the items themselves, or their nearest unused candidates."""
        if self.problem.candidates is None:
            return self.backend.get_items(indices)
        sites = self.problem.sites
        used = sites.match_centers(self.centers)
        for index in indices[: len(sites) - len(used)]:
            used = np.append(used, sites.find_nearest(index[None], used))
        return sites.get_centers(used[len(self.centers) :])


def evaluate_centers(problem: Problem, centers: Centers) -> Snapshot:
    """Assign and cost the items, in one pass that keeps no bounds."""
    if problem.size_limits is not None:  # That assignment reads some distances twice.
        problem = replace(problem, backend=problem.backend.with_cache())
        problem.backend.cache_sites(centers)
    return Partition(problem, Start(centers), keeps_bounds=False).take_snapshot()


def evaluate_center_sets(problem: Problem, center_sets: Sequence[Centers]) -> Floats:
    """The cost of each of some similar sets of centers; NaN for an empty one."""
    costs = np.full(len(center_sets), np.nan)
    partition = None
    for index, given in enumerate(center_sets):
        if not len(given):
            continue
        centers = problem.backend.prepare_centers(given)
        if partition is None or problem.size_limits:
            partition = Partition(problem, Start(centers))
        else:  # The bounds of the previous set save most of the calls.
            partition.set_centers(centers)
        costs[index] = partition.take_snapshot().cost
    return costs


def create_snapshot(
    problem: Problem, centers: Centers, labels: Ints, distances: Floats, cost: float | None = None
) -> Snapshot:
    """The snapshot of host arrays without outliers. A ``cost`` of `None` is computed."""
    backend = problem.backend
    weights = problem.get_host_weights()
    distance_handle = backend.from_numpy(distances)
    return Snapshot(
        centers=centers,
        labels=backend.from_numpy(labels.astype(np.int32, copy=False)),
        distances=distance_handle,
        outliers=None,
        weights=problem.weights,
        cost=backend.compute_cost(distance_handle, problem.weights) if cost is None else cost,
        sizes=np.bincount(labels, weights > 0, len(centers)).astype(np.float64),
        cluster_weights=np.bincount(labels, weights, len(centers)).astype(np.float64),
    )


def pad_centers(centers: Centers, k: int) -> Centers:
    """Repeat centers until there are k. A run refills or drops the empty clusters."""
    return centers[np.arange(k) % len(centers)]
