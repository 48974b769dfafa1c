"""`Team`: the threads that run a `Program`, and the division of work among them."""

from __future__ import annotations

import _thread
import os
import threading
from collections.abc import Callable
from functools import cache
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeans.kernels.deferral import try_fast_path
from kmeans.kernels.program import Call, Phase, Program, Split
from kmeans.kernels.scheduler import (
    HAS_FAILED,
    IS_CLOSED,
    IS_PAUSED,
    SLOT_WORDS,
    THREAD_COUNT,
    run_thread,
)
from kmeans.parallel.cores import get_core_count
from kmeans.parallel.scope import get_current_runner
from kmeans.parallel.threads import ThreadRunner

_THREAD_START_SECONDS = 300e-6  # Each thread needs this much work, several times its own cost.
_MIN_JOB_SECONDS = 8e-6  # A shorter job does not repay moving its data to another core.
_MAX_JOB_SECONDS = 500e-6  # A longer job keeps the other threads waiting, and delays Ctrl-C.
_MIN_PHASE_SECONDS = 60e-6  # Several times the cost of encoding a program.
_MAX_CALL_SECONDS = 0.05  # A longer call would delay Ctrl-C.


class ByRow(NamedTuple):
    """An argument of `map_rows` that is divided among the jobs."""

    array: NDArray[Any]


class Team:
    """Up to ``size`` threads, including the calling one. They start once there is enough work."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._memory = np.zeros(SLOT_WORDS * (size + 2), np.int64)
        address = self._memory.ctypes.data
        padding = -address % (8 * SLOT_WORDS)
        self._state = self._memory[padding // 8 :]
        self._state[THREAD_COUNT] = 1
        self._address = address + padding
        self._threads: list[threading.Lock] = []
        """For each worker, a lock that it releases when it ends."""
        self._process_id = os.getpid()
        self._seconds = 0.0
        self._lock = threading.Lock()

    def would_use_threads(self, seconds: float) -> bool:
        """Whether other threads would take part in a program of this duration."""
        return self.size > 1 and self._seconds + seconds > _THREAD_START_SECONDS

    def count_jobs(self, seconds: float, jobs_per_thread: int = 8) -> int:
        """The number of jobs for work that would take one thread ``seconds``."""
        max_count = jobs_per_thread * self.size if self.size > 1 else 1
        return max(1, min(int(seconds / _MIN_JOB_SECONDS), max_count))

    def get_job_size(self, count: int, seconds: float, multiple: int = 1) -> int:
        """The step that divides ``count`` entries, which take ``seconds`` in total, into jobs."""
        job_count = max(self.count_jobs(seconds), int(seconds / _MAX_JOB_SECONDS))
        return max(1, -(-count // (job_count * multiple))) * multiple

    def run(self, program: Program, seconds: float = 0.0) -> None:
        """Run a program, which would take one thread about ``seconds``."""
        if not self._lock.acquire(blocking=False):  # A team has only one leader.
            Team(1).run(program)
            return
        try:
            self._start_threads(self._seconds + seconds)
            start_time = perf_counter()
            program.cursor[:] = 0
            self._state[IS_PAUSED] = 0
            while not run_thread(self._address, 0, *program.arguments):
                pass
            self._seconds += (perf_counter() - start_time) * (len(self._threads) + 1)
            if self._state[HAS_FAILED]:
                self._state[HAS_FAILED] = 0
                raise MemoryError("A kernel could not allocate its buffers.")
        finally:
            self._lock.release()

    def run_phase(self, job_count: int, *calls: Call, seconds: float = 0.0) -> None:
        """Run a program of one phase."""
        self.run(Program([Phase(job_count, calls)]), seconds)

    def pause(self) -> None:
        """Make the workers sleep until the next program, so that other threads get their cores."""
        self._state[IS_PAUSED] = 1

    def close(self) -> None:
        """Stop the threads."""
        self._state[IS_CLOSED] = 1
        self.size = 1
        if self._state[THREAD_COUNT] > 1:
            program = Program([Phase(self._state.item(THREAD_COUNT), [])])  # Wakes every thread.
            while not run_thread(self._address, 0, *program.arguments):
                pass
        while self._threads and os.getpid() == self._process_id:  # A fork has no workers.
            self._threads.pop().acquire()

    def _start_threads(self, seconds: float) -> None:
        while len(self._threads) + 1 < min(self.size, seconds / _THREAD_START_SECONDS):
            # An empty program compiles the scheduler in this thread, where Ctrl-C is handled.
            run_thread(self._address, 0, *_EMPTY_PROGRAM.arguments)
            index = len(self._threads) + 1
            self._state[THREAD_COUNT] = index + 1
            lock = threading.Lock()
            lock.acquire()
            try:
                # Unlike `threading.Thread.start`, this does not wait until the thread is scheduled.
                _thread.start_new_thread(self._serve_jobs, (index, threading.get_native_id(), lock))
            except RuntimeError:  # The system's thread limit. Fewer threads give the same result.
                self.size = index
                return
            self._threads.append(lock)

    def _serve_jobs(self, index: int, leader_id: int, lock: threading.Lock) -> None:
        try:
            if threading.get_native_id() != leader_id:  # A green thread would block the leader.
                run_thread(self._address, index, 0, 0, 0, 0)
        finally:
            lock.release()


class _SerialTeams(threading.local):
    def __init__(self) -> None:
        self.team = Team(1)


def get_serial_team() -> Team:
    """The team that consists of the calling thread."""
    return _serial_teams.team


def get_current_team() -> Team:
    """The team of the call in progress: see `kmeans.parallel.scope`."""
    runner = get_current_runner()
    if not isinstance(runner, ThreadRunner):
        return get_serial_team()
    if not isinstance(runner.team, Team):
        # Kernels never block, so more threads than cores would only preempt each other.
        runner.team = Team(min(runner.thread_count, get_core_count()))
    return runner.team


def should_divide(seconds: float) -> bool:
    """Whether work of this duration needs a program. A direct call compiles no scheduler."""
    if seconds < _MIN_PHASE_SECONDS:
        return False
    if seconds > _MAX_CALL_SECONDS:
        return True
    if not get_current_team().would_use_threads(seconds):
        return False
    return bool(try_fast_path("scheduler", seconds / 2, load_scheduler))


@cache
def load_scheduler() -> bool:
    """Compile or load the scheduler. Returns `True`, as a result for `try_fast_path`."""
    Team(1).run(Program([]))
    return True


def map_rows(
    kernel: Callable[..., None], *arguments: object, row_count: int, seconds: float
) -> None:
    """Call a kernel that takes one thread ``seconds``, on parts of its `ByRow` in parallel."""
    if not should_divide(seconds):
        kernel(*[value.array if type(value) is ByRow else value for value in arguments])
        return
    team = get_current_team()
    step = team.get_job_size(row_count, seconds, 16 if row_count > 4096 else 1)
    parts = [Split(value.array, step) if type(value) is ByRow else value for value in arguments]
    team.run_phase(-(-row_count // step), (kernel, *parts), seconds=seconds)


_EMPTY_PROGRAM = Program([])
_serial_teams = _SerialTeams()
