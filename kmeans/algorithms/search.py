"""The incumbent of a refinement, and trial runs that replace it only if they cost less."""

from typing import NamedTuple

import numpy as np

from kmeans.algorithms.lloyd import run_lloyd
from kmeans.algorithms.partition import Partition
from kmeans.algorithms.problem import (
    Observer,
    RunResult,
    StoppingCriteria,
    StopReason,
    TrialObserver,
)
from kmeans.backends import BudgetExhaustedError, Centers, Iteration

MIN_RELATIVE_GAIN = 1e-9
"""A smaller relative decrease of the cost may be rounding error."""


class Trial(NamedTuple):
    """The result of a trial run, and the passes that led to it."""

    result: RunResult
    iterations: list[Iteration]

    @property
    def cost(self) -> float:
        """The cost of the result."""
        return self.result.snapshot.cost


class Search:
    """A refinement in progress. All trials share one `Partition`, and so one set of bounds.

    The observer is given only the passes of the trials that are accepted.
    """

    def __init__(
        self,
        partition: Partition,
        best: RunResult,
        stopping: StoppingCriteria,
        rng: np.random.Generator,
        observer: Observer,
    ) -> None:
        self.partition = partition
        self.problem = partition.problem
        self.best = best
        self.stopping = stopping
        self.rng = rng
        self.observer = observer
        self.trial_count = 0

    @property
    def k(self) -> int:
        """The number of centers of the best result."""
        return len(self.best.snapshot.centers)

    @property
    def is_finished(self) -> bool:
        """Whether the search was stopped, or the cost is 0."""
        return self.best.stop_reason in ("on_pass", "max_calls") or self.best.snapshot.cost == 0

    def run_trial(self, centers: Centers, max_passes: int | None = None) -> Trial:
        """Run Lloyd's algorithm from ``centers``."""
        stopping = self.stopping
        if max_passes is not None and max_passes < stopping.max_passes:
            stopping = stopping._replace(max_passes=max_passes)
        observer = TrialObserver(self.observer, keeps_passes=True)
        self.trial_count += 1
        self.partition.set_centers(centers)
        trial = Trial(run_lloyd(self.partition, stopping, observer), observer.iterations)
        if trial.result.stop_reason == "max_calls":
            self.accept_if_better(trial)
            raise BudgetExhaustedError
        return trial

    def accept_if_better(self, trial: Trial) -> bool:
        """Make the trial the best result if it costs less, and return whether it did."""
        result = trial.result
        if (
            self.is_finished
            or len(result.snapshot.centers) < self.k
            or result.stop_reason == "cost_rose"
            or trial.cost >= self.best.snapshot.cost * (1 - MIN_RELATIVE_GAIN)
        ):
            return False
        is_stopped = any(map(self.observer.record_pass, trial.iterations))
        self.best = result._replace(stop_reason="on_pass") if is_stopped else result
        return True

    def try_centers(self, centers: Centers, max_passes: int | None = None) -> bool:
        """`run_trial`, then `accept_if_better`."""
        return self.accept_if_better(self.run_trial(centers, max_passes))

    def resume_best(self, stop_reason: StopReason) -> None:
        """Continue the best run under the current criteria, if it ended for ``stop_reason``."""
        if self.best.stop_reason == stop_reason and not self.is_finished:
            trial = self.run_trial(self.best.snapshot.centers)
            if not self.accept_if_better(trial) and trial.cost <= self.best.snapshot.cost:
                self.best = trial.result
