"""The data that a worker process keeps between tasks, for each caller."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")

_MAX_ENTRIES = 4
_IDLE_TIMEOUT = 600.0


@dataclass
class WorkerCache:
    """One caller's data. Any entry may be evicted: the caller then resends or recomputes it."""

    shared: dict[int, Any] = field(default_factory=dict)
    arrays: dict[str, Any] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)
    is_dropped: threading.Event = field(default_factory=threading.Event)
    expiry_time: float = math.inf


caches: dict[str, WorkerCache] = {}
current_cache: ContextVar[WorkerCache] = ContextVar("current_cache")
if hasattr(os, "register_at_fork"):  # A forked process does not inherit the expiry threads.
    os.register_at_fork(after_in_child=caches.clear)


def insert_lru(entries: dict[K, V], key: K, value: V) -> None:
    """Make ``key`` the most recently used entry, and evict the oldest beyond `_MAX_ENTRIES`."""
    entries.pop(key, None)
    entries[key] = value
    if len(entries) > _MAX_ENTRIES:
        del entries[next(iter(entries))]


@contextmanager
def open_cache(owner: str, idle_timeout: float = _IDLE_TIMEOUT) -> Iterator[WorkerCache]:
    """Set `current_cache` to the owner's. It expires when idle, in case the owner has died."""
    new_cache = WorkerCache()
    cache = caches.setdefault(owner, new_cache)
    cache.expiry_time = math.inf

    def drop_when_expired() -> None:
        while not cache.is_dropped.wait(idle_timeout / 4):
            if monotonic() > cache.expiry_time:
                drop_cache(owner)

    if cache is new_cache:
        threading.Thread(target=drop_when_expired, name="kmeans-expiry", daemon=True).start()
    token = current_cache.set(cache)
    try:
        yield cache
    finally:
        current_cache.reset(token)
        cache.expiry_time = monotonic() + idle_timeout


def drop_cache(owner: str) -> None:
    """Free the owner's cache in this process."""
    if cache := caches.pop(owner, None):
        cache.is_dropped.set()
