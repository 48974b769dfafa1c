"""Records a run's history, and reports its passes to the progress bar and to ``on_pass``."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from kmeans.algorithms.problem import Observer, Stage
from kmeans.backends import Iteration
from kmeans.fitting.progress import Progress, logger
from kmeans.results.history import Pass

_MAX_HISTORY_BYTES = 32 << 20  # Later passes of a run are recorded without their centers.


class Recorder(Observer):
    """The observer of one run."""

    def __init__(self, progress: Progress, on_pass: Callable[[Pass], object] | None) -> None:
        self.history: list[Pass] = []
        self.can_stop = on_pass is not None
        self._progress = progress
        self._on_pass = on_pass
        self._byte_count = 0
        self._stage: Literal["lloyd", "refine"] = "lloyd"

    def begin_stage(self, name: Stage, step_count: int | None = None) -> None:
        self._progress.begin_stage(name, step_count)
        self._stage = "refine" if name == "refining" else "lloyd"

    def advance(self) -> None:
        self._progress.advance()

    def record_pass(self, iteration: Iteration) -> bool:
        centers, reassigned_count, moved_count, seconds, _ = iteration
        number = len(self.history) + 1
        record: Pass = Pass(number, self._stage, reassigned_count, moved_count, seconds, centers)
        self._byte_count += centers.nbytes
        is_full = self._byte_count > _MAX_HISTORY_BYTES
        self.history.append(replace(record, _centers=np.empty(0)) if is_full else record)
        self._progress.advance()
        logger.debug("%s", record)
        answer = self._on_pass and self._on_pass(record)
        return answer is True or answer is np.True_
