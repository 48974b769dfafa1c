"""The event loop on which ``async def`` distances run.

A client, such as one of aiohttp or httpx, is bound to the loop that first used it. So a process
has one loop for all calls, and a thread drives it only while calls are in flight.
"""

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import Awaitable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from traceback import walk_stack

from kmeans.capabilities.interrupts import defer_interrupts

_creation_lock = threading.Lock()
_POLL_SECONDS = 0.1  # On some platforms, Ctrl-C cannot interrupt a wait.
_MAX_EXECUTOR_THREADS = 1024  # They start on demand, so `workers` is the effective limit.
_BLOCKED_LOOP_NOTE = (
    "This call blocked a running event loop, so the distance was awaited on another. If it uses a "
    "client that is bound to your loop, write: await asyncio.to_thread(model.fit, k, items)"
)


class _SharedLoop:
    """An event loop that runs in a thread while any caller is inside this context manager."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._lock = threading.Lock()
        self._user_count = 0

    def __enter__(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if not self._user_count:
                self._executor = ThreadPoolExecutor(_MAX_EXECUTOR_THREADS, "kmeans-async")
                self.loop.set_default_executor(self._executor)
                self._thread = threading.Thread(
                    target=self.loop.run_forever, name="kmeans-async", daemon=True
                )
                self._thread.start()
            self._user_count += 1
        return self.loop

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                self.loop.call_soon_threadsafe(self.loop.stop)
                self._thread.join()
                self._executor.shutdown()


class _Batch:
    """Calls that a fixed number of tasks take in order, until the first failure."""

    def __init__(self, calls: Iterator[Awaitable[object]]) -> None:
        self.results: list[object] = []
        self.error: BaseException | None = None
        self._calls = calls
        self._tasks: list[asyncio.Task[None]] = []

    async def run_tasks(self, task_count: int) -> None:
        self._tasks = [asyncio.create_task(self._await_calls()) for _ in range(task_count)]
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def cancel_tasks(self) -> None:
        self.abort(asyncio.CancelledError(), 0)
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def abort(self, error: BaseException, index: int) -> None:
        if self.error is None:
            self.error = error
            self.results = self.results[:index]
            for task in self._tasks:
                task.cancel()

    async def _await_calls(self) -> None:
        results = self.results
        while self.error is None:
            index = len(results)
            try:
                call = next(self._calls, None)
                if call is None:
                    return
                results.append(None)
                results[index] = await call
            except BaseException as error:  # SystemExit would otherwise stop the loop.
                self.abort(error, index)


def run_calls(
    calls: Iterator[Awaitable[object]], concurrency: int
) -> tuple[list[object], BaseException | None]:
    """Block until the calls end. Returns the results before the first failure, and that failure."""
    blocked_task = asyncio.current_task() if asyncio._get_running_loop() else None
    batch = _Batch(calls)
    # A first Ctrl-C cannot skip the cleanup, but a second one can abort it.
    with defer_interrupts(1) as interrupts, _select_loop() as loop:
        try:
            future = asyncio.run_coroutine_threadsafe(batch.run_tasks(concurrency), loop)
            while not future.done():
                wait([future], _POLL_SECONDS)
                # Under asyncio.run, Ctrl-C only requests the cancellation of the main task.
                if interrupts or future.cancelled() or (blocked_task and blocked_task.cancelling()):
                    raise asyncio.CancelledError
        except BaseException:
            asyncio.run_coroutine_threadsafe(batch.cancel_tasks(), loop).result()
            raise
    if blocked_task and isinstance(batch.error, RuntimeError):
        batch.error.add_note(_BLOCKED_LOOP_NOTE)
    return batch.results, batch.error


def _select_loop() -> AbstractContextManager[asyncio.AbstractEventLoop]:
    """The loop whose `asyncio.to_thread` started this thread, or else the shared loop."""
    thread = threading.current_thread()
    if thread.name.startswith("asyncio_"):
        # asyncio has no public way from an executor's thread to its loop.
        for top_frame in sys._current_frames().values():
            for frame, _ in walk_stack(top_frame):
                if frame.f_code is asyncio.BaseEventLoop.run_forever.__code__:
                    loop = frame.f_locals["self"]
                    queue = getattr(loop._default_executor, "_work_queue", loop)
                    if queue in getattr(thread, "_args", ()):
                        return nullcontext(loop)
    with _creation_lock:
        shared = _get_shared_loop(os.getpid())
    if shared.loop is asyncio._get_running_loop():
        raise RuntimeError(
            "An async def distance cannot block on another. Call that one with asyncio.to_thread."
        )
    return shared


@cache
def _get_shared_loop(_process_id: int) -> _SharedLoop:
    shared = _SharedLoop()
    atexit.register(lambda: shared.loop.is_running() or shared.loop.close())
    return shared
