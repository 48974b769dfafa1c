"""Lloyd's algorithm (Lloyd 1982): the one loop that every fit and every refinement runs."""

import numpy as np

from kmeans.algorithms.partition import Partition
from kmeans.algorithms.problem import Observer, RunResult, StoppingCriteria, StopReason
from kmeans.backends import BudgetExhaustedError, Centers, Iteration, Snapshot

# The back end may return after any number of iterations. Acting only at these passes, or on an
# event that it must return for, keeps the result independent of timing.
_CHECKPOINT_INTERVAL = 16
_COST_TOLERANCE = 1e-6


def run_lloyd(partition: Partition, stopping: StoppingCriteria, observer: Observer) -> RunResult:
    """Update and assign until no cluster changes, or there is another reason to stop."""
    monitor = ConvergenceMonitor(partition)
    try:
        snapshot, stop_reason = _run_passes(partition, stopping, observer, monitor)
    except BudgetExhaustedError:
        if monitor.fallback is None:
            raise
        return RunResult(monitor.fallback, "max_calls")
    return RunResult(snapshot, stop_reason, partition.duals)


def _run_passes(
    partition: Partition,
    stopping: StoppingCriteria,
    observer: Observer,
    monitor: "ConvergenceMonitor",
) -> tuple[Snapshot, StopReason]:
    trim = partition.problem.trim
    partition.update_outliers()
    partition.fill_empty_clusters()
    monitor.record_start()
    pass_count = 0
    while pass_count < stopping.max_passes:
        if observer.can_stop or monitor.needs_every_pass or partition.has_dropped_centers:
            checkpoint = pass_count + 1
        else:
            checkpoint = (pass_count // _CHECKPOINT_INTERVAL + 1) * _CHECKPOINT_INTERVAL
        checkpoint = min(checkpoint, stopping.max_passes)
        iterations = partition.run_iterations(checkpoint - pass_count, stopping.tol)
        pass_count += len(iterations)
        updated_centers = partition.centers
        refilled_count = partition.fill_empty_clusters()
        # Finding outliers needs every distance, so it is done only before a stop.
        if trim and partition.state.reassigned_fraction <= stopping.tol:
            partition.update_outliers()
            refilled_count += partition.fill_empty_clusters()
        if trim or partition.centers is not updated_centers:
            iterations[-1] = iterations[-1]._replace(
                centers=partition.centers,
                reassigned_count=iterations[-1].reassigned_count + refilled_count,
                fingerprint=partition.state.fingerprint,
            )
        monitor.record_passes(iterations, updated_centers)
        if any(map(observer.record_pass, iterations)):
            return monitor.take_final_snapshot(), "on_pass"
        if partition.is_converged:
            return monitor.select_result("converged")
        if stopping.tol and partition.state.reassigned_fraction <= stopping.tol:
            return monitor.select_result("tol")
        if monitor.has_cycled and pass_count == checkpoint:
            return monitor.select_result("cycle")
    return monitor.select_result("max_passes")


class ConvergenceMonitor:
    """Detects cycles and a rising cost, which show that the centroid does not suit the distance.

    Such a centroid may allow only certain centers, so no seed or refilled center is returned.
    """

    def __init__(self, partition: Partition) -> None:
        backend = partition.backend
        self._partition = partition
        self._backend = backend
        self._budget = backend.resources.budget
        self._transitions: set[tuple[bytes, bytes]] = set()
        self._fingerprint = b""
        self._start: Snapshot | None = None
        self._updates: list[Centers] = []
        self.has_cycled = False
        self.needs_every_pass = (
            self._budget.is_limited
            or not backend.objective.is_monotonic
            or partition.problem.is_constrained
        )
        self.fallback = partition.take_snapshot() if self._budget.is_limited else None
        """The last complete state, to return if ``max_calls`` runs out during a pass."""

    def record_start(self) -> None:
        """Record the state before the first update, if the cost may rise from it."""
        if not self._backend.objective.is_monotonic:
            self._start = self._partition.take_snapshot()

    def record_passes(self, iterations: list[Iteration], updated_centers: Centers) -> None:
        """Record some passes, and the centers that the centroid returned in the last."""
        for iteration in iterations:
            # One fingerprint may repeat by chance, so two consecutive ones must.
            transition = self._fingerprint, iteration.fingerprint
            self.has_cycled |= transition in self._transitions
            self._transitions.add(transition)
            self._fingerprint = iteration.fingerprint
        if self._start is not None:
            self._updates.append(updated_centers)
        if self._budget.is_limited:
            pass_calls = self._backend.get_max_pass_calls(len(updated_centers))
            # A medoid update takes an unbounded number of calls.
            if self._backend.objective.picks_least_cost or self._budget.remaining < 3 * pass_calls:
                self.fallback = self._partition.take_snapshot()

    def take_final_snapshot(self) -> Snapshot:
        """The current state, after one more update if an empty cluster was just refilled."""
        partition = self._partition
        is_refilled = bool(self._updates) and partition.centers is not self._updates[-1]
        if is_refilled and not partition.is_converged:
            partition.run_iterations(1, 0)
            partition.drop_empty_clusters()
        return partition.take_snapshot()

    def select_result(self, stop_reason: StopReason) -> tuple[Snapshot, StopReason]:
        """The last state; or the best of all updates, after a cycle or a rise in the cost."""
        best = self.take_final_snapshot()
        start = self._start
        if start is None:  # The cost cannot rise, so only ties and rounding cause a cycle.
            return best, "converged" if stop_reason == "cycle" else stop_reason
        if stop_reason != "cycle":
            if not self._is_worse(best, start):
                return best, stop_reason
            # Given centers may beat any items, and seeds any centers that the centroid can return.
            if self._has_items_as_centers(best) and not self._has_items_as_centers(start):
                return best, stop_reason
            baseline = self._evaluate(self._apply_centroid(start.centers))
            if baseline.cost == 0:  # That is optimal, and a mean of equal items may round away.
                return baseline, "converged"
            if not self._is_worse(best, baseline):
                return best, stop_reason
            stop_reason = "cost_rose"
        for centers in reversed(self._updates):
            best = min(best, self._evaluate(centers), key=lambda snapshot: snapshot.cost)
        return best, stop_reason

    def _evaluate(self, centers: Centers) -> Snapshot:
        self._partition.set_centers(centers)
        self._partition.drop_empty_clusters()
        return self._partition.take_snapshot()

    def _apply_centroid(self, centers: Centers) -> Centers:
        """The centroid of each center alone."""
        backend = self._backend.load_centers(centers)
        return backend.compute_centers(centers, backend.from_numpy(np.arange(len(centers))), None)

    def _has_items_as_centers(self, snapshot: Snapshot) -> bool:
        nearest = self._backend.select_nearest(snapshot)
        distances = self._backend.to_numpy(snapshot.distances, nearest)
        return len(nearest) == len(snapshot.centers) and not distances.any()

    def _is_worse(self, end: Snapshot, start: Snapshot) -> bool:
        """A plain function declares no power, so the mean cost must rise under both 1 and 2."""

        def compute_mean_cost(snapshot: Snapshot, power: int) -> float:
            cost = self._backend.compute_cost(snapshot.distances, snapshot.weights, power)
            return cost / float(snapshot.cluster_weights.sum())

        return end.cost > start.cost * (1 + _COST_TOLERANCE) and all(
            compute_mean_cost(end, power) > compute_mean_cost(start, power) for power in (1, 2)
        )
