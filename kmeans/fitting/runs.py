"""A finished run: its comparison with other runs, and the warnings about it."""

from typing import NamedTuple

import numpy as np

from kmeans.algorithms.problem import RunResult, StopReason
from kmeans.backends import Backend, Centers, Snapshot
from kmeans.errors import FewerClustersWarning, get_name, warn
from kmeans.results.history import Pass

_MISMATCH_SYMPTOMS = {"cycle": "The passes went round in a cycle", "cost_rose": "The cost rose"}


class Run(NamedTuple):
    """A finished run."""

    result: RunResult
    initial_centers: Centers
    history: list[Pass]
    cost: float
    """The cost under the distance that chose the centers, by which runs are compared."""

    @property
    def was_stopped(self) -> bool:
        """Whether ``on_pass`` ended it, so that no other run may follow."""
        return self.result.stop_reason == "on_pass"

    def with_stop_reason(self, stop_reason: StopReason) -> "Run":
        """The same run, as the result of a fit that ended for ``stop_reason``."""
        return self._replace(result=self.result._replace(stop_reason=stop_reason))


def select_cheaper_run(best: Run | None, run: Run) -> Run:
    """The cheaper run, or on a tie ``best``. It counts as stopped if ``run`` was."""
    if best is None or run.cost < best.cost:
        return run
    return best.with_stop_reason("on_pass") if run.was_stopped else best


def warn_about_run(backend: Backend, run: Run, k: int, prefix: str) -> None:
    """Warn if the run lost centers, or shows that the centroid does not suit the distance."""
    warn_if_fewer(backend, run.result.snapshot, k, prefix)
    if symptom := _MISMATCH_SYMPTOMS.get(run.result.stop_reason):
        warn(UserWarning(f"{prefix}{symptom}: {_describe_mismatch(backend)}"))


def warn_if_fewer(backend: Backend, snapshot: Snapshot, k: int, prefix: str = "") -> None:
    """Warn if the snapshot has fewer than k centers, and name the cause."""
    if len(snapshot.centers) >= k:
        return
    cause = (
        "Too few distinct items count, or they differ only in what the distance skips, such as "
        "missing values. Ask for fewer."
    )
    if (
        snapshot.cost > 0
        and not backend.objective.is_monotonic
        and _has_spare_item(backend, snapshot)
    ):
        cause = f"There are more distinct items, but {_describe_mismatch(backend)}"
    warn(
        FewerClustersWarning(
            f"{prefix}k is {k}, but only {len(snapshot.centers)} of the centers kept any items. "
            f"{cause}"
        )
    )


def _has_spare_item(backend: Backend, snapshot: Snapshot) -> bool:
    """Whether some cluster has items at clearly different distances from its center."""
    farthest = backend.select_farthest(snapshot.distances, snapshot.weights, 1)
    nearest = backend.select_nearest(snapshot)
    labels = backend.to_numpy(snapshot.labels, nearest)
    peers = nearest[labels == backend.to_numpy(snapshot.labels, farthest)]
    distances = backend.to_numpy(snapshot.distances, np.append(farthest, peers))
    return bool(np.ptp(distances) > 0)


def _describe_mismatch(backend: Backend) -> str:
    objective = backend.objective
    return (
        f"the centroid {get_name(objective.centroid)} does not suit the distance "
        f"{get_name(objective.distance)}. This is the best result seen. Give a centroid that has "
        "the least sum of distances, such as Medoid."
    )
