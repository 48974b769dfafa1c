"""The worker's side of a map: load the shared object, run a batch of jobs, and reply."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Generic, TypeVar

from kmeans.parallel.cache import insert_lru, open_cache
from kmeans.parallel.pickling import Memos, deserialize, serialize
from kmeans.parallel.replies import CacheMiss, Failure, Reply, Success

S = TypeVar("S")


@dataclass(frozen=True)
class Request:
    """A batch of jobs of one map. ``owner`` and ``token`` identify its shared object."""

    owner: str
    token: int
    call: bytes
    jobs: bytes
    partition_indices: Sequence[int] = ()
    """The partition of each job, if the shared object is `Partitioned`."""


@dataclass
class Partitioned(Generic[S]):
    """A shared object in partitions on a Dask cluster. Each job starts with a partition index.

    A task receives ``build(index, value)`` of that partition, which the worker caches.
    """

    futures: Sequence[Any]
    build: Callable[[int, Any], S]
    built: dict[int, S] = field(default_factory=dict)

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        return Partitioned, ((), self.build)

    def get_partition(self, index: int, value: object) -> S:
        """Return the cached ``build(index, value)``."""
        if index not in self.built:
            self.built[index] = self.build(index, value)
        return self.built[index]


def serve_request(request: Request, payload: bytes | None, *partitions: object) -> Reply:
    """Run the jobs up to the first error. ``payload`` is the pickled shared object, if sent."""
    memos: Memos = ()
    results: list[object] = []
    with open_cache(request.owner) as cache:
        try:
            with cache.lock:
                entry = cache.shared.get(request.token)
                if entry is None:
                    if payload is None:
                        return CacheMiss()
                    entry = deserialize(payload)
                insert_lru(cache.shared, request.token, entry)
            shared, memos = entry
            (task, common), memos = deserialize(request.call, memos)
            jobs, memos = deserialize(request.jobs, memos)
            start = perf_counter()
            for index, job in enumerate(jobs):
                target = shared
                if isinstance(shared, Partitioned):
                    target = shared.get_partition(
                        request.partition_indices[index], partitions[index]
                    )
                results.append(task(target, job, *common))
            seconds = perf_counter() - start
            return Success(serialize(results, memos, is_reply=True).data, seconds, os.getpid())
        except BaseException as error:
            return Failure.capture(error, memos, len(results))
        finally:
            for stream in (sys.stdout, sys.stderr):  # The pool kills its workers at shutdown.
                with suppress(AttributeError, OSError, ValueError):
                    stream.flush()
