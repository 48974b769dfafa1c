"""The default runner for tasks that hold the GIL: serial, until a process pool is faster."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from time import perf_counter
from typing import TYPE_CHECKING

from kmeans.errors import warn
from kmeans.parallel.cores import get_usable_core_count
from kmeans.parallel.runner import SERIAL, S, Ts, choose_job_count
from kmeans.protocols import J, R

if TYPE_CHECKING:
    from kmeans.parallel.pool import PoolRunner
    from kmeans.parallel.remote import Auditor

_POOL_START_SECONDS = 0.4
_ROUND_TRIP_SECONDS = 2e-3
# Serial work is split only so that a long map can switch to the pool midway.
_SERIAL_JOB_SECONDS = 0.015
# The time to pickle, transfer and unpickle a value, as a multiple of the time to pickle it.
_TRANSFER_FACTOR = 4


class AdaptiveRunner:
    """A `Runner` that times jobs in this process, and switches to a pool at one threshold.

    The pool starts once parallelism would have saved twice its startup time, counting the rest of
    the current map. Jobs continue here meanwhile, and stay here if they cannot be sent. Pickling
    and the pool are imported on use, because most fits need neither.
    """

    in_process = False

    def __init__(self, auditor: Auditor) -> None:
        self._auditor = auditor
        self._pool: PoolRunner | None = None
        self._is_parallel = False
        self._is_closed = False
        self._threshold = 2 * _POOL_START_SECONDS
        self._total_saving = 0.0
        # For each task: the mean time of a job, and the latest job with its result.
        self._job_seconds: dict[object, float] = {}
        self._samples: dict[object, tuple[object, object]] = {}
        self._transfer_seconds: dict[object, tuple[float, float]] = {}  # Per job, and per map.

    def choose_job_count(self, seconds: float, grain: float) -> int:
        if self._pool is not None and self._is_parallel:
            return self._pool.choose_job_count(seconds, grain)
        if seconds < 2 * _SERIAL_JOB_SECONDS:
            return 1
        return choose_job_count(seconds, _SERIAL_JOB_SECONDS, self._core_count)

    def map(
        self, task: Callable[[S, J, *Ts], R], shared: S, jobs: Sequence[J], *common: *Ts
    ) -> list[R]:
        if len(jobs) < 2 or self._is_closed or self._core_count == 1:
            return SERIAL.map(task, shared, jobs, *common)
        results: list[R] = []
        total_seconds = 0.0
        timed_count = 0
        for index, job in enumerate(jobs):
            remaining = len(jobs) - index
            saving = self._compute_saving(self._job_seconds.get(task, 0) * remaining, remaining)
            if saving > _ROUND_TRIP_SECONDS and self._total_saving + saving > self._threshold:
                pool_results = self._try_pool(saving, task, shared, jobs[index:], *common)
                if pool_results is not None:
                    return results + pool_results
            start = perf_counter()
            results.append(task(shared, job, *common))
            seconds = perf_counter() - start
            # The first job of a task may include imports, so it counts only if it is long.
            if task in self._samples or seconds > _POOL_START_SECONDS:
                total_seconds += seconds
                timed_count += 1
                self._job_seconds[task] = total_seconds / timed_count
                if self._job_seconds[task] * len(jobs) > 2 * _ROUND_TRIP_SECONDS:
                    self._total_saving += self._compute_saving(seconds, len(jobs))
            self._samples[task] = job, results[-1]
        return results

    def close(self) -> None:
        """Stop the pool, if one started. Later maps run serially."""
        self._is_parallel = False
        self._is_closed = True
        if self._pool is not None:
            self._pool.close()

    @cached_property
    def _core_count(self) -> int:
        return get_usable_core_count()

    def _compute_saving(self, seconds: float, job_count: int) -> float:
        """Return how much of ``seconds`` is saved by running ``job_count`` jobs in parallel."""
        return seconds * (1 - 1 / min(self._core_count, job_count))

    def _try_pool(
        self,
        saving: float,
        task: Callable[[S, J, *Ts], R],
        shared: S,
        jobs: Sequence[J],
        *common: *Ts,
    ) -> list[R] | None:
        """Map on the pool if it is ready and the transfer takes less than ``saving`` seconds."""
        from kmeans.parallel.pickling import PicklingTimeoutError, UnsendableError
        from kmeans.parallel.pool import PoolRunner
        from kmeans.parallel.remote import MismatchError

        if self._is_closed:
            return None
        try:
            if task not in self._transfer_seconds:
                sample_seconds = _estimate_transfer_seconds(self._samples[task])
                self._transfer_seconds[task] = sample_seconds, _estimate_transfer_seconds(common)
            per_job, per_map = self._transfer_seconds[task]
            if saving < _ROUND_TRIP_SECONDS + per_map + per_job * len(jobs):
                return None
            if self._pool is None:
                self._pool = PoolRunner(self._core_count, self._auditor)
                self._pool.is_optional = True
                self._pool.job_seconds = self._job_seconds
            pool = self._pool
            timeout = (self._total_saving + saving) / _TRANSFER_FACTOR
            pool.call_with_fallback(lambda: pool.serialize_shared(shared, timeout))
            if self._job_seconds[task] < _POOL_START_SECONDS and not pool.executor.warm_up():
                return None
            self._is_parallel = True
            self._total_saving += saving
            return pool.map(task, shared, jobs, *common)
        except PicklingTimeoutError:
            # Exponential backoff bounds the time spent on failed attempts.
            self._threshold = 2 * (self._total_saving + saving)
        except UnsendableError as error:
            self.close()
            if isinstance(error, MismatchError):
                warn(RuntimeWarning(f"The work stays in this process. {error}"))
        return None


def _estimate_transfer_seconds(value: object) -> float:
    from kmeans.parallel.pickling import serialize

    serialize(value)  # The first call may move a `SharedArrays` to its file.
    start = perf_counter()
    serialize(value)
    return (perf_counter() - start) * _TRANSFER_FACTOR
