"""Creates the runners for the ``workers`` and ``executor`` options, and closes them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Self, TypeVar

from kmeans.errors import format_value
from kmeans.parallel.adaptive import AdaptiveRunner
from kmeans.parallel.cores import get_usable_core_count
from kmeans.parallel.runner import SERIAL, Runner, get_worker_count
from kmeans.parallel.scope import scope
from kmeans.parallel.threads import ThreadExecutorRunner, ThreadRunner

if TYPE_CHECKING:
    from distributed import Client

    from kmeans.parallel.dask import DaskRunner
    from kmeans.parallel.remote import Auditor, RemoteRunner

ClosableRunner = TypeVar("ClosableRunner", bound="ThreadRunner | AdaptiveRunner | RemoteRunner")


def validate_worker_options(workers: object, executor: object) -> None:
    """Raise `TypeError` or `ValueError` unless the two options are valid together."""
    if workers is not None:
        if isinstance(workers, bool) or not isinstance(workers, Integral):
            raise TypeError(f"workers must be an integer or None, not {format_value(workers)}.")
        if int(workers) < 1:
            raise ValueError(
                f"workers must be at least 1, not {workers}. Use None for all the usable cores."
            )
    if executor is None:
        return
    if not isinstance(executor, Executor) and _as_client(executor) is None:
        raise TypeError(
            "executor must be a concurrent.futures.Executor or a Dask Client, "
            f"not {format_value(executor)}."
        )
    if any(cls.__name__ == "InterpreterPoolExecutor" for cls in type(executor).__mro__):
        raise TypeError(
            "executor cannot be an InterpreterPoolExecutor, because NumPy cannot be imported in a "
            "subinterpreter. Use workers=n, a ProcessPoolExecutor or a ThreadPoolExecutor."
        )
    if workers is not None:
        raise ValueError(
            f"workers={workers} was given with an executor, which has its own. Give only one."
        )


def _as_client(executor: object) -> Client | None:
    # A Client can exist only if its module has been imported.
    if executor is None or "distributed" not in sys.modules:
        return None
    from distributed import Client

    return executor if isinstance(executor, Client) else None


class Workers:
    """The workers of one fit, as a context manager for use by one thread.

    Pools start when first needed and stop at exit. A caller's executor runs every task and is
    never shut down. ``client`` is that executor if it is a Dask ``Client``, else ``None``.
    """

    def __init__(self, workers: int | None, executor: Executor | Client | None = None) -> None:
        validate_worker_options(workers, executor)
        self.client = _as_client(executor)
        self._worker_count = None if workers is None else int(workers)
        self._executor = executor
        self._runners: dict[bool, Runner] = {}
        self._is_entered = False
        self._contexts: set[object] = set()
        self._close_callbacks: list[Callable[[], None]] = []
        self.auditor: Auditor | None = None
        """Verifies the results of other processes before they run a task."""

    def __enter__(self) -> Self:
        self._outer_scope = scope.get_runner
        self._is_entered = True
        scope.get_runner = self._get_own_threads
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        scope.get_runner = self._outer_scope
        self._is_entered = False
        self.close()
        # A KeyboardInterrupt while compiled code returns an array is wrapped in SystemErrors.
        while isinstance(error, SystemError):
            error = error.__cause__
            if isinstance(error, KeyboardInterrupt):
                raise KeyboardInterrupt from None

    @cached_property
    def count(self) -> int:
        """The maximum number of tasks that run at once on one machine."""
        if isinstance(self._executor, Executor):
            return get_worker_count(self._executor)
        return self._worker_count or get_usable_core_count()

    @property
    def has_threads(self) -> bool:
        """Whether tasks that release the GIL share this process's memory."""
        return self._executor is None or isinstance(self._executor, ThreadPoolExecutor)

    @property
    def requested_count(self) -> int | None:
        """`count`, if ``workers`` or an `Executor` sets it."""
        return self.count if isinstance(self._executor, Executor) else self._worker_count

    def disable_parallelism(self) -> None:
        """Run all later tasks in the calling thread."""
        self._runners = {False: SERIAL, True: SERIAL}

    def enter_once(
        self, create: Callable[..., AbstractContextManager[object]], *arguments: object
    ) -> None:
        """Enter ``create(*arguments)`` until the exit. Outside a ``with`` block, do nothing."""
        if self._is_entered and create not in self._contexts:
            stack = ExitStack()
            stack.enter_context(create(*arguments))
            self._close_callbacks.append(stack.close)
            self._contexts.add(create)

    def get_runner(self, releases_gil: bool) -> Runner:
        """Return the runner for tasks that release the GIL, or for tasks that hold it."""
        uses_threads = releases_gil and self._executor is None
        if uses_threads not in self._runners:
            self._runners[uses_threads] = self._create_runner(uses_threads)
        return self._runners[uses_threads]

    def close(self) -> None:
        """Close every runner, which also frees the caches in the caller's executor."""
        self._runners.clear()
        self.auditor = None
        if self._close_callbacks:
            try:
                self._close_callbacks.pop()()
            finally:
                self.close()

    def create_dask_runner(self, client: Client) -> DaskRunner:
        """Create a runner for the partitions of a Dask collection."""
        from kmeans.parallel.dask import DaskRunner
        from kmeans.parallel.pickling import ByValue

        runner = self._close_at_exit(DaskRunner(client, self._run_auditor))
        runner.by_value = ByValue.FUNCTIONS  # Dask pickles the items' classes by name.
        return runner

    def _get_own_threads(self) -> Runner:
        # Interleaved generators may restore the scope of a call that has ended.
        return self.get_runner(True) if self._is_entered and self._executor is None else SERIAL

    def _create_runner(self, uses_threads: bool) -> Runner:
        if self._worker_count == 1:
            return SERIAL
        if isinstance(self._executor, ThreadPoolExecutor):
            return ThreadExecutorRunner(self._executor)
        if uses_threads:
            return self._close_at_exit(ThreadRunner(self._worker_count))
        # The other runners are imported on use, because most fits need none of them.
        if self.client is not None:
            from kmeans.parallel.dask import DaskRunner

            return self._close_at_exit(DaskRunner(self.client, self._run_auditor))
        if isinstance(self._executor, Executor):
            from kmeans.parallel.remote import RemoteRunner

            return self._close_at_exit(RemoteRunner(self._executor, self._run_auditor))
        if getattr(sys, "frozen", False):  # A new process would run the whole app again.
            return SERIAL
        if self._worker_count is None:
            return self._close_at_exit(AdaptiveRunner(self._run_auditor))
        from kmeans.parallel.pool import PoolRunner

        return self._close_at_exit(PoolRunner(self._worker_count, self._run_auditor))

    def _run_auditor(self, runner: RemoteRunner) -> None:
        if self.auditor is not None:
            self.auditor(runner)

    def _close_at_exit(self, runner: ClosableRunner) -> ClosableRunner:
        self._close_callbacks.append(runner.close)
        return runner
