"""The SQLite file of a `cached` distance."""

import os
import sqlite3
import struct
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from weakref import WeakSet

from kmeans.errors import CacheError

_APPLICATION_ID = int.from_bytes(b"kmd1")
_TIMEOUT_SECONDS = 60
_SCHEMA = """CREATE TABLE IF NOT EXISTS answers (
    function BLOB, pair BLOB, distance REAL, checksum INTEGER, PRIMARY KEY (function, pair)
) WITHOUT ROWID"""

_lock = threading.RLock()
_stores: WeakSet["Store"] = WeakSet()


class Store:
    """Distances under the digests of a function and a pair. It connects on demand."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None
        with _lock:
            _stores.add(self)

    def check_integrity(self) -> None:
        """Raise `CacheError` unless the file is new, or a cache whose pages are all intact."""
        with closing(self), self._connect() as connection:
            [problem] = connection.execute("PRAGMA quick_check(1)").fetchone()
            if problem != "ok":
                raise sqlite3.DatabaseError(problem)

    def has_only_others(self, function: bytes) -> bool:
        """Whether there are answers, but none of this function."""
        query = (
            "SELECT EXISTS (SELECT 1 FROM answers) "
            "AND NOT EXISTS (SELECT 1 FROM answers WHERE function = ?)"
        )
        with self._connect() as connection:
            return bool(connection.execute(query, [function]).fetchone()[0])

    def get_distance(self, function: bytes, pair: bytes) -> float | None:
        """The stored answer, if any."""
        query = "SELECT distance, checksum FROM answers WHERE function = ? AND pair = ?"
        with self._connect() as connection:
            for distance, checksum in connection.execute(query, [function, pair]).fetchall():
                if type(distance) is float and checksum == _compute_checksum(pair, distance):
                    return distance
                raise sqlite3.DatabaseError("an answer does not match its checksum")
        return None

    def put_distances(self, function: bytes, answers: list[tuple[bytes, float]]) -> None:
        """Commit some answers. Another process may have stored the same pairs meanwhile."""
        rows = [(function, *answer, _compute_checksum(*answer)) for answer in answers]
        with self._connect() as connection, connection:
            if len(rows) > 1:  # A single statement commits itself, with fewer releases of the GIL.
                connection.execute("BEGIN IMMEDIATE")
            connection.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?)", rows)

    def disable_sync(self) -> None:
        """Until the next `close`, do not wait for the disk, which would dominate a single call."""
        with self._connect() as connection:
            connection.execute("PRAGMA synchronous = OFF")

    def close(self) -> None:
        """Disconnect. The last connection moves the write-ahead log into the file."""
        with _lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        with _lock:
            try:
                if self._connection is None:
                    self._connection = _open_file(self._path)
                yield self._connection
            except sqlite3.DatabaseError as error:
                is_corrupt = type(error) is sqlite3.DatabaseError or "no such" in str(error)
                if not is_corrupt:
                    raise OSError(f"The cache {self._path} cannot be used: {error}.") from error
                raise CacheError(
                    f"The file {self._path} is corrupt, or is not a cache of distances: {error}. "
                    "It was not overwritten. Restore it, delete it, or give cached another path."
                ) from error

    __del__ = close


def _open_file(path: Path) -> sqlite3.Connection:
    has_content = path.is_file() and path.stat().st_size > 0
    connection = sqlite3.connect(
        path, timeout=_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
    )
    try:
        if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            if has_content:
                raise sqlite3.DatabaseError("its header lacks the application ID")
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                connection.execute(_SCHEMA)
                connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        _enable_wal(connection)
    except BaseException:
        connection.close()
        raise
    return connection


def _enable_wal(connection: sqlite3.Connection) -> None:
    """With a write-ahead log, a commit survives a kill without waiting for the disk."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while True:
        try:
            connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        except sqlite3.OperationalError as error:  # SQLite does not wait for this lock itself.
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return


def _compute_checksum(pair: bytes, distance: float) -> int:
    return zlib.crc32(pair + struct.pack("<d", distance + 0.0))  # SQLite drops the sign of -0.0.


def _close_stores() -> None:
    """A connection that crosses a fork corrupts the file."""
    _lock.acquire()
    for store in list(_stores):
        store.close()


def _replace_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_stores, after_in_parent=lambda: _lock.release(), after_in_child=_replace_lock
    )
