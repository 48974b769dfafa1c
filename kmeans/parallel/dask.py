"""The runner for a Dask cluster."""

from __future__ import annotations

import math
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias, cast

from distributed import Client, KilledWorker, Worker

from kmeans.errors import WorkerError
from kmeans.parallel.cache import drop_cache
from kmeans.parallel.remote import Auditor, Batch, RemoteRunner, SharedEntry
from kmeans.parallel.replies import Reply, WorkerLost
from kmeans.parallel.runner import POLL_SECONDS, make_executor_error
from kmeans.parallel.serving import Partitioned, Request, serve_request

Slot: TypeAlias = tuple[str, int]
"""One thread of one worker: its address and a number."""

_NO_WORKERS_TIMEOUT = 60
_CLOSE_TIMEOUT = 1
# A larger argument would load the scheduler, which stores a task's arguments.
_MAX_INLINE_BYTES = 1 << 20


class DaskRunner(RemoteRunner):
    """Pins each job to the worker that ran it in the last map, and so has its `SharedArrays` rows.

    A pinned task waits indefinitely for a worker that has died or paused, so every wait also polls
    the status of the workers.
    """

    def __init__(self, client: Client, auditor: Auditor) -> None:
        self._client = cast("Any", client)  # Most of its methods have no types.
        if self._client.asynchronous:
            raise ValueError("The Dask Client is asynchronous. Pass one with asynchronous=False.")
        super().__init__(self._client.get_executor(pure=False), auditor)
        self._slots: list[Slot] = []
        self._assignments: dict[Hashable, Slot] = {}
        self._keys: Sequence[Any] = ()  # The key in _assignments of each job of this map.
        self._partition_indices: Sequence[int] = ()  # Empty unless the object is partitioned.
        self._addresses: dict[Future[Reply], str] = {}
        self._payloads: dict[str, object] = {}

    @property
    def worker_count(self) -> int:
        return len(self._slots or self._find_slots())

    def choose_job_count(self, seconds: float, grain: float) -> int:
        """Return the same count in every map, so that each job keeps its rows."""
        return self.worker_count

    def gather(self, futures: Sequence[object]) -> list[Any]:
        """Return the results of Dask futures."""
        self._find_slots()
        try:
            return list(self._client.gather(futures))
        except (KilledWorker, CancelledError) as error:
            raise _make_data_lost_error(error) from error

    def close(self) -> None:
        """Try for `_CLOSE_TIMEOUT` seconds to free the workers' caches. The rest expire."""
        with suppress(Exception):
            free_caches = partial(self._client.run, _free_cache, self._owner, on_error="ignore")
            self._client.sync(free_caches, callback_timeout=_CLOSE_TIMEOUT)

    def _make_batches(
        self, task: object, shared: object, jobs: Sequence[Any]
    ) -> list[Sequence[int]]:
        """Make one batch per slot, because each Dask task has milliseconds of overhead."""
        self._payloads.clear()
        if isinstance(shared, Partitioned):
            self._keys = [shared.futures[job[0]].key for job in jobs]
            self._partition_indices = [job[0] for job in jobs]
        else:
            self._keys = [(index, len(jobs)) for index in range(len(jobs))]
            self._partition_indices = []
        self._assign_slots()
        batches = defaultdict(list)
        for index, key in enumerate(self._keys):
            batches[self._assignments[key]].append(index)
        return list(batches.values())

    def _submit(self, request: Request, shared: SharedEntry, batch: Batch) -> Future[Reply]:
        address, _ = self._assignments[self._keys[batch.indices[0]]]
        values = []
        if isinstance(shared.value, Partitioned):
            indices = [self._partition_indices[index] for index in batch.indices]
            request = replace(request, partition_indices=indices)
            values = [shared.value.futures[index] for index in indices]
        payload: object = shared.message.data
        if len(shared.message.data) > _MAX_INLINE_BYTES:
            payload = self._scatter(address, shared.message.data) if batch.had_cache_miss else None
        elif not batch.had_cache_miss and shared.send_count >= self.worker_count:
            payload = None
        shared.send_count += 1
        # Workers that are threads of one process must have separate caches.
        call = partial(serve_request, replace(request, owner=request.owner + address))
        executor = self._client.get_executor(workers=[address], pure=False)
        future: Future[Reply] = executor.submit(call, payload, *values)
        self._addresses[future] = address
        return future

    def _scatter(self, address: str, data: bytes) -> object:
        """Return a Dask future of ``data`` on that worker, or `None` if the worker has left."""
        with suppress(OSError, TimeoutError, KeyError):
            if address not in self._payloads:
                # Wrapped in a list and not hashed, so that Dask neither splits nor deduplicates it.
                (self._payloads[address],) = self._client.scatter([data], [address], hash=False)
        return self._payloads.get(address)

    def _receive_reply(self, futures: list[Future[Reply]]) -> tuple[Future[Reply], Reply]:
        future, reply = super()._receive_reply(futures)
        del self._addresses[future]
        if isinstance(reply, WorkerLost):
            self._payloads.clear()
            self._assign_slots()
        return future, reply

    def _handle_executor_error(self, future: Future[Reply], error: Exception) -> WorkerLost:
        if not isinstance(error, KilledWorker | CancelledError):
            raise error  # Raised while computing a partition.
        if isinstance(error, CancelledError) and self._partition_indices:
            raise _make_data_lost_error(error) from error
        return WorkerLost(repr(error))

    def _find_lost_request(
        self, futures: list[Future[Reply]]
    ) -> tuple[Future[Reply], WorkerLost] | None:
        workers = self._get_workers()
        for future in futures:
            address = self._addresses[future]
            status = workers.get(address, {}).get("status")
            if status != "running":
                future.cancel()
                return future, WorkerLost(f"{address} left the cluster", has_died=status is None)
        return None

    def _cancel_requests(self, futures: list[Future[Reply]]) -> None:
        for future in futures:
            future.cancel()

    def _assign_slots(self) -> None:
        """Assign the jobs evenly to running slots, keeping previous assignments if possible."""
        load = Counter(dict.fromkeys(self._find_slots(), 0))
        keys = dict.fromkeys(self._keys)
        max_load = math.ceil(len(keys) / len(load))
        unassigned = []
        for key in keys:
            slot = self._assignments.get(key, ("", 0))
            if slot in load and load[slot] < max_load:
                load[slot] += 1
            else:
                unassigned.append(key)
        locations = {}
        if unassigned and self._partition_indices:
            locations = self._client.sync(self._client.scheduler.who_has, keys=unassigned)
        for key in unassigned:
            addresses = locations.get(key, ())
            slot = min(
                load,
                key=lambda slot: (load[slot] >= max_load, slot[0] not in addresses, load[slot]),
            )
            self._assignments[key] = slot
            load[slot] += 1

    def _find_slots(self) -> list[Slot]:
        """Return the slots of the running workers, interleaved. Blocks until there is one."""
        deadline = time.monotonic() + _NO_WORKERS_TIMEOUT
        placeholder_task = None
        while True:
            workers = self._get_workers()
            slots = [
                (address, thread)
                for address, worker in workers.items()
                for thread in range(worker["nthreads"] if worker["status"] == "running" else 0)
            ]
            if slots:
                self._slots = sorted(slots, key=lambda slot: slot[::-1])
                return self._slots
            # An adaptive cluster starts workers only for a task, and may have to queue for them.
            placeholder_task = placeholder_task or self._client.submit(int, pure=False)
            is_adaptive = getattr(self._client.cluster, "_adaptive", None) is not None
            if time.monotonic() > deadline and not is_adaptive:
                raise WorkerError(
                    f"The Dask cluster has had no running workers for {_NO_WORKERS_TIMEOUT} "
                    "seconds. Start some, and call client.wait_for_workers(1)."
                )
            time.sleep(POLL_SECONDS)

    def _get_workers(self) -> dict[str, dict[str, Any]]:
        if self._client.status in ("closing", "closed"):
            raise make_executor_error(ConnectionError(f"the Dask Client is {self._client.status}"))
        try:
            return dict(self._client.sync(self._client.scheduler.identity)["workers"])
        except (OSError, RuntimeError) as error:
            raise make_executor_error(error) from error


def _make_data_lost_error(error: Exception) -> WorkerError:
    if isinstance(error, KilledWorker):
        return WorkerLost("while Dask computed it").make_error("a partition")
    return WorkerError(
        "Dask cancelled a partition, perhaps because scattered data that it needs was lost with "
        "a worker. Build the collection again."
    )


def _free_cache(owner: str, dask_worker: Worker) -> None:
    drop_cache(owner + dask_worker.address)
