"""The runner for any `concurrent.futures.Executor` whose workers have their own memory."""

import math
import os
import time
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count, pairwise
from typing import NamedTuple, TypeAlias

from kmeans.errors import WorkerError
from kmeans.parallel.cache import drop_cache, insert_lru
from kmeans.parallel.pickling import (
    ByValue,
    Memos,
    Message,
    SerializationError,
    UnsendableError,
    deserialize,
    serialize,
)
from kmeans.parallel.replies import CacheMiss, Failure, Reply, Success, WorkerLost
from kmeans.parallel.runner import (
    POLL_SECONDS,
    S,
    Ts,
    choose_job_count,
    get_worker_count,
    make_executor_error,
)
from kmeans.parallel.serving import Request, serve_request
from kmeans.protocols import J, R

Auditor: TypeAlias = Callable[["RemoteRunner"], None]
"""Called before each map. Raises `MismatchError` if the workers compute other results."""

MAX_ATTEMPTS = 3
"""How many workers may die on the same job before it is reported as the cause."""

_MIN_REQUEST_SECONDS = 2e-3  # Several round trips.
_CLOSE_TIMEOUT = 0.3


class MismatchError(UnsendableError):
    """The workers' copies of the items and functions give other results than the originals."""


@dataclass
class SharedEntry:
    """A shared object and its pickle."""

    value: object  # Referenced so that its id is not reused.
    token: int
    message: Message
    send_count: int = 0


class Batch(NamedTuple):
    """The indices of the jobs in one request."""

    indices: Sequence[int]
    had_cache_miss: bool = False
    death_count: int = 0


class RemoteRunner:
    """A `Runner` that keeps one request in flight per worker, and retries those of lost workers."""

    in_process = False
    is_optional = False
    """Whether an `UnsendableError` makes the task run in the calling process."""
    by_value = ByValue.ALL

    def __init__(self, executor: Executor, auditor: Auditor) -> None:
        self.executor = executor
        self.job_seconds: dict[object, float] = {}
        self._auditor = auditor
        self._owner = uuid.uuid4().hex
        self._tokens = count()
        self._shared: dict[int, SharedEntry] = {}
        self._worker_pids: set[int] = set()

    @property
    def worker_count(self) -> int:
        """The maximum number of requests in flight."""
        return get_worker_count(self.executor)

    def choose_job_count(self, seconds: float, grain: float) -> int:
        return choose_job_count(seconds, max(grain, _MIN_REQUEST_SECONDS), self.worker_count)

    def serialize_shared(self, shared: object, timeout: float = math.inf) -> SharedEntry:
        """Pickle ``shared`` within ``timeout`` seconds, or return its cached pickle."""
        entry = self._shared.get(id(shared))
        if entry is None:
            message = serialize(shared, (), self.by_value, timeout=timeout)
            entry = SharedEntry(shared, next(self._tokens), message)
        insert_lru(self._shared, id(shared), entry)
        return entry

    def map(
        self, task: Callable[[S, J, *Ts], R], shared: S, jobs: Sequence[J], *common: *Ts
    ) -> list[R]:
        def audit_and_run() -> list[R]:
            self._auditor(self)
            return self.run_jobs(task, shared, jobs, common)

        return self.call_with_fallback(audit_and_run) if len(jobs) else []

    def call_with_fallback(self, function: Callable[[], R]) -> R:
        """Call ``function``, and pickle less of the user's code by value each time that it fails.

        Some code can be imported but not copied, such as a class that has a lock as an attribute.
        """
        while True:
            try:
                return function()
            except (SerializationError, MismatchError):
                if self.by_value is ByValue.NONE:
                    raise
                self.by_value = ByValue(self.by_value.value + 1)
                self._shared.clear()

    def run_jobs(
        self,
        task: Callable[[S, J, *Ts], R],
        shared: S,
        jobs: Sequence[J],
        common: tuple[*Ts],
        on_submitted: Callable[[], None] | None = None,
    ) -> list[R]:
        """`map` without the audit. Calls ``on_submitted`` once, while the first requests run."""
        pending = deque(map(Batch, self._make_batches(task, shared, jobs)))
        entry = self.serialize_shared(shared)
        call = serialize((task, common), entry.message.memos, self.by_value)
        in_flight: dict[Future[Reply], tuple[Batch, Memos]] = {}
        results: dict[int, R] = {}
        error: BaseException | None = None
        error_index = len(jobs)  # Jobs after the first known error are not needed.
        seconds = 0.0
        try:
            while True:
                while pending and len(in_flight) < self.worker_count:
                    batch = pending.popleft()
                    if batch.indices[0] < error_index:
                        message = serialize(
                            [jobs[index] for index in batch.indices], call.memos, self.by_value
                        )
                        request = Request(self._owner, entry.token, call.data, message.data)
                        in_flight[self._submit(request, entry, batch)] = batch, message.memos
                if on_submitted is not None:
                    on_submitted()
                    on_submitted = None
                unfinished = chain(pending, (batch for batch, _ in in_flight.values()))
                if all(batch.indices[0] >= error_index for batch in unfinished):
                    break
                future, reply = self._receive_reply(list(in_flight))
                batch, memos = in_flight.pop(future)
                match reply:
                    case Success():
                        values, _ = deserialize(reply.data, memos)
                        results.update(zip(batch.indices, values, strict=True))
                        seconds += reply.seconds
                        self._worker_pids.add(reply.pid)
                    case CacheMiss():
                        pending.appendleft(batch._replace(had_cache_miss=True))
                    case Failure():
                        index = batch.indices[min(reply.job_index, len(batch.indices) - 1)]
                        if index < error_index:
                            error = reply.make_error(memos)
                            error_index = index
                    case WorkerLost() if batch.death_count + reply.has_died < MAX_ATTEMPTS:
                        # Retry the jobs singly, to identify the one that kills its worker.
                        for index in reversed(batch.indices):
                            pending.appendleft(
                                Batch([index], False, batch.death_count + reply.has_died)
                            )
                    case WorkerLost() if batch.indices[0] < error_index:
                        error_index = batch.indices[0]
                        error = reply.make_error(f"job {error_index}")
        finally:
            self._cancel_requests(list(in_flight))
        if error is not None:
            raise error
        self.job_seconds[task] = seconds / len(jobs)
        return [results[index] for index in range(len(jobs))]

    def close(self) -> None:
        """Try for `_CLOSE_TIMEOUT` seconds to free the workers' caches. The rest expire."""
        deadline = time.monotonic() + _CLOSE_TIMEOUT
        delay = 0.0
        with suppress(Exception):  # A broken executor has no caches.
            while self._worker_pids and time.monotonic() < deadline:
                futures = [
                    self.executor.submit(_free_cache, self._owner, delay)
                    for _ in range(self.worker_count)
                ]
                for future in futures:
                    self._worker_pids.discard(future.result(deadline - time.monotonic()))
                delay += 0.005

    def _make_batches(
        self, task: object, shared: object, jobs: Sequence[object]
    ) -> list[Sequence[int]]:
        """Group short jobs into one request, once their task has been timed."""
        batch_count = len(jobs)
        if task in self.job_seconds:
            split_count = self.choose_job_count(self.job_seconds[task] * len(jobs), 0)
            batch_count = min(batch_count, max(self.worker_count, split_count))
        bounds = (len(jobs) * index // batch_count for index in range(batch_count + 1))
        return [range(start, stop) for start, stop in pairwise(bounds)]

    def _submit(self, request: Request, shared: SharedEntry, batch: Batch) -> Future[Reply]:
        needs_payload = batch.had_cache_miss or shared.send_count < self.worker_count
        shared.send_count += needs_payload
        payload = shared.message.data if needs_payload else None
        try:
            return self.executor.submit(serve_request, request, payload)
        except WorkerError:
            raise
        except (RuntimeError, OSError) as error:
            raise make_executor_error(error) from error

    def _receive_reply(self, futures: list[Future[Reply]]) -> tuple[Future[Reply], Reply]:
        while not (done := [future for future in futures if future.done()]):
            has_timed_out = not wait(futures, POLL_SECONDS, FIRST_COMPLETED).done
            if has_timed_out and (lost := self._find_lost_request(futures)):
                return lost
        try:
            return done[0], done[0].result()
        except Exception as error:  # The task's own errors arrive as replies.
            return done[0], self._handle_executor_error(done[0], error)

    def _handle_executor_error(self, future: Future[Reply], error: Exception) -> WorkerLost:
        """Return the reply for a failed request. A broken executor rejects the retry."""
        if not isinstance(error, BrokenExecutor):
            raise make_executor_error(error) from error
        return WorkerLost(repr(error))

    def _find_lost_request(
        self, futures: list[Future[Reply]]
    ) -> tuple[Future[Reply], WorkerLost] | None:
        """Return a request that will never complete, if there is one."""
        # A ProcessPoolExecutor does not detect a worker that is killed during a reply.
        processes = getattr(self.executor, "_processes", None)
        for process in list(processes.values()) if isinstance(processes, dict) else ():
            if code := getattr(process, "exitcode", None):
                raise make_executor_error(ChildProcessError(f"a worker exited with code {code}"))
        return None

    def _cancel_requests(self, futures: list[Future[Reply]]) -> None:
        """A no-op here, because cancelling a future can crash a pool that is breaking."""


def _free_cache(owner: str, delay: float) -> int:
    drop_cache(owner)
    time.sleep(delay)  # So that other workers take the other calls.
    return os.getpid()
