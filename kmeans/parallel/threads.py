"""Runners whose tasks share the caller's memory: internal threads, or the caller's thread pool."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Executor, wait
from functools import cached_property
from queue import SimpleQueue
from time import perf_counter
from typing import Generic, Protocol

from kmeans.parallel.cores import get_usable_core_count
from kmeans.parallel.runner import (
    POLL_SECONDS,
    S,
    Ts,
    choose_job_count,
    get_worker_count,
    make_executor_error,
)
from kmeans.parallel.scope import scope
from kmeans.protocols import J, R

# Less work than this finishes before a sleeping thread wakes.
_WAKE_SECONDS = 120e-6
# Several times the cost of starting and joining a thread.
_THREAD_START_SECONDS = 500e-6


class KernelThreads(Protocol):
    """The threads for native phases: a `kmeans.kernels.team.Team`."""

    def pause(self) -> None:
        """Stop spinning until the next phase."""

    def close(self) -> None:
        """Stop the threads."""


class _JobQueue(Generic[R]):
    """The jobs of one map, which any number of threads take in order."""

    def __init__(self, run_job: Callable[[int], R], job_count: int) -> None:
        self._run_job = run_job
        self._pending = deque(range(job_count))
        self._results: dict[int, R] = {}
        self._errors: dict[int, BaseException] = {}
        self._worker_locks: list[threading.Lock] = []

    def run_jobs(self, caught: type[BaseException] = Exception) -> int:
        """Run jobs until none is pending, and return how many ran in this thread."""
        job_count = 0
        while True:
            try:
                index = self._pending.popleft()
            except IndexError:
                return job_count
            try:
                self._results[index] = self._run_job(index)
            except caught as error:
                # Every earlier job has started, so the first error in job order is still found.
                self._errors[index] = error
                self.cancel()
            job_count += 1

    def run_worker(self) -> None:
        """Call `run_jobs` from a thread other than the caller's."""
        lock = threading.Lock()
        with lock:
            self._worker_locks.append(lock)
            self.run_jobs(BaseException)

    def cancel(self) -> None:
        """Discard the pending jobs."""
        self._pending.clear()

    def collect_results(self) -> list[R]:
        """Wait for the running jobs, but not for threads yet to wake. No job may be pending."""
        for lock in self._worker_locks:
            while not lock.acquire(timeout=POLL_SECONDS):
                pass
        if self._errors:
            raise self._errors[min(self._errors)]
        return [self._results[index] for index in range(len(self._results))]


class ThreadRunner:
    """A `Runner` on ``thread_count`` threads, including the calling thread.

    With ``thread_count=None`` it uses the usable cores, and only where that is faster.
    """

    in_process = True

    def __init__(self, thread_count: int | None) -> None:
        self._requested_count = thread_count
        self._threads: list[threading.Thread] = []
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._job_seconds: dict[object, float] = {}
        self._serial_seconds = 0.0
        self.team: KernelThreads | None = None
        """Set on first use. They stop with this runner."""

    def choose_job_count(self, seconds: float, grain: float) -> int:
        if seconds < 2 * grain:
            return 1
        if seconds > _THREAD_START_SECONDS:  # Tasks with no timing then run in parallel too.
            self._start_threads(1)
        return choose_job_count(seconds, grain, self.thread_count)

    def map(
        self, task: Callable[[S, J, *Ts], R], shared: S, jobs: Sequence[J], *common: *Ts
    ) -> list[R]:
        if len(jobs) == 1:
            return [task(shared, jobs[0], *common)]
        results: list[R] = []
        for job in jobs:
            remaining = len(jobs) - len(results)
            if remaining > 1 and self._should_parallelize(task, remaining):
                break
            start = perf_counter()
            results.append(task(shared, job, *common))
            self._job_seconds[task] = perf_counter() - start
            self._serial_seconds += self._job_seconds[task]
        else:
            return results

        if self.team is not None:
            self.team.pause()
        offset = len(results)
        queue = _JobQueue(lambda index: task(shared, jobs[offset + index], *common), remaining)
        outer_scope = scope.get_runner
        try:
            scope.get_runner = None
            self._start_threads(remaining - 1)
            for _ in self._threads[: remaining - 1]:
                self._calls.put(queue.run_worker)
            start = perf_counter()
            if job_count := queue.run_jobs():
                self._job_seconds[task] = (perf_counter() - start) / job_count
        finally:
            scope.get_runner = outer_scope
            queue.cancel()
        return results + queue.collect_results()

    def close(self) -> None:
        """Stop the threads after their current jobs."""
        if self.team is not None:
            self.team.close()
        for _ in self._threads:
            self._calls.put(None)
        while self._threads:
            self._threads.pop().join()

    @cached_property
    def thread_count(self) -> int:
        """The maximum number of threads."""
        return self._requested_count or get_usable_core_count()

    def _should_parallelize(self, task: object, job_count: int) -> bool:
        if self._requested_count is not None:
            return True
        if task not in self._job_seconds:
            return bool(self._threads)
        seconds = self._job_seconds[task] * job_count
        return seconds > _WAKE_SECONDS and (
            bool(self._threads) or seconds + self._serial_seconds > _THREAD_START_SECONDS
        )

    def _start_threads(self, count: int) -> None:
        while len(self._threads) < min(count, self.thread_count - 1):
            thread = threading.Thread(target=self._serve_calls, name="kmeans-worker", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # The system's thread limit. Fewer threads give the same result.
                return
            self._threads.append(thread)

    def _serve_calls(self) -> None:
        while call := self._calls.get():
            call()
            del call  # An idle thread must not keep the data of the last map alive.


class ThreadExecutorRunner:
    """A `Runner` that runs every job on the caller's thread pool."""

    in_process = True

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def choose_job_count(self, seconds: float, grain: float) -> int:
        return choose_job_count(seconds, grain, get_worker_count(self._executor))

    def map(
        self, task: Callable[[S, J, *Ts], R], shared: S, jobs: Sequence[J], *common: *Ts
    ) -> list[R]:
        queue = _JobQueue(lambda index: task(shared, jobs[index], *common), len(jobs))
        worker_count = min(len(jobs), get_worker_count(self._executor))
        try:
            futures = [self._executor.submit(queue.run_worker) for _ in range(worker_count)]
            for future in futures:
                while not future.done():
                    wait([future], POLL_SECONDS)
                future.result()
        except (RuntimeError, CancelledError) as error:  # The queue holds the task's own errors.
            raise make_executor_error(error) from error
        finally:
            queue.cancel()
        return queue.collect_results()
