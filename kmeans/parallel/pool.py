"""The default pool: a `concurrent.futures.Executor` that replaces workers that die.

A `ProcessPoolExecutor` breaks permanently when one worker dies, and hangs if that happens during
a reply. So each worker has its own executor, which is replaced with it.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.context import BaseContext
from typing import Any, ParamSpec

from kmeans.parallel.pickling import UnsendableError
from kmeans.parallel.remote import MAX_ATTEMPTS, Auditor, RemoteRunner
from kmeans.parallel.replies import Reply, WorkerLost
from kmeans.parallel.runner import POLL_SECONDS
from kmeans.parallel.shared_arrays import remove_temporary_files
from kmeans.protocols import R

P = ParamSpec("P")


def _get_loky_context() -> BaseContext:
    """Return loky's multiprocessing context, which needs no ``__main__`` guard."""
    # Importing loky overrides the start method "loky", which joblib's own copy may be using.
    registered = vars(multiprocessing.context)["_concrete_contexts"]
    previous = dict(registered)
    from loky.backend.context import LokyContext

    registered.update(previous)
    context: BaseContext = LokyContext()
    return context


class _WorkerProcess(ProcessPoolExecutor):
    """An executor with one worker process."""

    def __init__(self) -> None:
        if multiprocessing.current_process().daemon:
            raise _make_start_error("this process is daemonic")
        try:
            super().__init__(1, _get_loky_context(), _initialize_worker, (os.getpid(),))
            with _block_interrupts():
                self.startup_future: Future[Any] = self.submit(int)
        except (OSError, RuntimeError) as error:
            raise _make_start_error(repr(error)) from error
        self.latest_future = self.startup_future
        (self._process,) = self._processes.values()
        # If only the worker holds these pipe ends, its death terminates a partial message.
        vars(self)["_result_queue"]._writer.close()
        vars(self)["_call_queue"]._reader.close()

    @property
    def has_failed_to_start(self) -> bool:
        return self.startup_future.done() and self.startup_future.exception() is not None

    @property
    def is_idle(self) -> bool:
        future = self.latest_future
        return future is self.startup_future or (future.done() and not future.exception())

    def kill(self) -> int | None:
        """Kill the worker, and return its exit code."""
        if self._process.pid is not None and self._process.exitcode is None:
            with suppress(ProcessLookupError, PermissionError):  # It is already exiting.
                os.kill(self._process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        self.shutdown()
        return self._process.exitcode


class ProcessPool(Executor):
    """``size`` processes that start on first use and are replaced on death. Not thread-safe."""

    def __init__(self, size: int) -> None:
        self._max_workers = size
        self._workers: list[_WorkerProcess] = []
        self._failed_start_count = 0

    def submit(self, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        """Submit to an idle worker, if there is one. The future fails if that worker dies."""
        while True:
            self._start_workers(self._max_workers)
            # The most recently used worker is the most likely to have the data cached.
            worker = min(reversed(self._workers), key=lambda worker: not worker.is_idle)
            try:
                worker.latest_future = worker.submit(fn, *args, **kwargs)
            except BrokenExecutor:
                self._remove_worker(worker)
            else:
                self._workers.sort(key=lambda other: other is worker)
                return worker.latest_future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Kill every worker."""
        while self._workers:
            self._workers.pop().kill()

    def warm_up(self) -> bool:
        """Start workers without blocking, and return whether all have started."""
        for worker in list(self._workers):
            if worker.has_failed_to_start:
                self._remove_worker(worker)
        ready_count = sum(worker.startup_future.done() for worker in self._workers)
        # The caller occupies one core meanwhile, so on two cores the workers start sequentially.
        self._start_workers(1 if self._max_workers == 2 and not ready_count else self._max_workers)
        return ready_count == self._max_workers

    def kill(self, future: Future[Any]) -> int | None:
        """Kill the worker whose latest call is ``future``, and return its exit code."""
        workers = [worker for worker in self._workers if worker.latest_future is future]
        return self._remove_worker(workers[0]) if workers else None

    def _start_workers(self, count: int) -> None:
        while len(self._workers) < count:
            self._workers.insert(0, _WorkerProcess())

    def _remove_worker(self, worker: _WorkerProcess) -> int | None:
        failed_to_start = worker.has_failed_to_start  # Read first: a kill fails the future too.
        self._workers.remove(worker)
        code = worker.kill()
        self._failed_start_count += failed_to_start
        if failed_to_start and self._failed_start_count >= MAX_ATTEMPTS:
            raise _make_start_error(f"exit code {code}")
        return code


class PoolRunner(RemoteRunner):
    """Runs on its own `ProcessPool`, and cancels a running task by killing its worker."""

    executor: ProcessPool

    def __init__(self, size: int, auditor: Auditor) -> None:
        super().__init__(ProcessPool(size), auditor)

    def close(self) -> None:
        """Stop the pool."""
        self.executor.shutdown()

    def _handle_executor_error(self, future: Future[Reply], error: Exception) -> WorkerLost:
        return WorkerLost(f"exit code {self.executor.kill(future)}")

    def _cancel_requests(self, futures: list[Future[Reply]]) -> None:
        for future in futures:
            self.executor.kill(future)


def _make_start_error(reason: str) -> UnsendableError:
    return UnsendableError(
        f"Worker processes cannot start ({reason}). Use workers=1, or leave workers unset."
    )


@contextmanager
def _block_interrupts() -> Iterator[None]:
    """Block SIGINT. A child inherits the mask, which protects it until it sets its handler."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # Starting it would unblock the signal.
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _initialize_worker(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The caller handles Ctrl-C.
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    if sys.platform == "win32":  # There, getppid does not change when the process dies.
        import _winapi

        with suppress(OSError):
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent_pid)
            _winapi.WaitForSingleObject(handle, _winapi.INFINITE)
    else:
        while os.getppid() == parent_pid:
            time.sleep(2 * POLL_SECONDS)
        remove_temporary_files(parent_pid)
    os._exit(1)
