"""Arrays that persist from one map to the next, and are never copied into a message.

Processes on the caller's machine map the same memory, so any idle worker can take over any rows.
Workers that cannot map it have private arrays, which lack the rows that other workers wrote.
Tasks must therefore record in the arrays which rows are current.

That memory is a temporary file, except on Windows, which shares memory by name.
"""

import mmap
import os
import socket
import sys
import tempfile
import uuid
import weakref
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kmeans.parallel.cache import current_cache, insert_lru
from kmeans.parallel.scope import map_blocks

ArraySpecs: TypeAlias = Sequence[tuple[tuple[int, ...], DTypeLike]]

# calloc clears these on one thread. It maps larger ones, whose pages are cleared on first use.
_CLEARED_SIZES = range(4 << 20, 32 << 20)
_CLEARED_BLOCK_BYTES = 1 << 20
_BYTE_SECONDS = 2e-10

# Each array starts on a multiple of this, and is followed by as many bytes of padding: kernels load
# whole registers.
_ALIGNMENT = 64
# Only Linux can open an unnamed file by path. Such a file is freed even if the caller is killed.
_USES_UNNAMED_FILES = sys.platform == "linux"


class _Address(NamedTuple):
    """The memory's path or name, and values that distinguish it from one on another machine."""

    path: str
    identity: tuple[object, ...]


class SharedArrays:
    """Zero-initialized arrays for each partition. ``is_mappable`` requires a single partition."""

    def __init__(self, shapes: Sequence[ArraySpecs], is_mappable: bool) -> None:
        self._shapes = shapes
        self._is_mappable = is_mappable
        self._arrays: dict[int, list[NDArray[Any]]] = {}
        self._address: _Address | None = None
        self._name = ""

    def __getitem__(self, partition: int) -> list[NDArray[Any]]:
        """Return a partition's arrays. Pickling may move them, so index anew in each task."""
        if partition not in self._arrays:
            shapes = self._shapes[partition]
            memory = _allocate_zeros(_compute_offsets(shapes)[-1] + _ALIGNMENT)
            start = -memory.__array_interface__["data"][0] % _ALIGNMENT
            self._arrays.setdefault(partition, _make_views(memory[start:], shapes))
        return self._arrays[partition]

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        self._name = self._name or uuid.uuid4().hex
        address = self._move_to_shared_memory() if self._is_mappable else None
        return _open_in_worker, (self._shapes, self._name, address)

    def _move_to_shared_memory(self) -> _Address:
        """Move the arrays to shared memory, once. The memory is freed with this object."""
        if self._address is None:
            if sys.platform == "win32":
                path = f"kmeans-{self._name}"
                arrays = _map_arrays(path, self._shapes[0])
                for shared, local in zip(arrays, self[0], strict=True):
                    shared[...] = local
            else:
                path = self._write_file()
                arrays = _map_arrays(path, self._shapes[0])
            self._arrays[0] = arrays
            self._address = _Address(path, _get_identity(path))
        return self._address

    def _write_file(self) -> str:
        """Write the arrays to a new temporary file, and return its path."""
        create_file = tempfile.TemporaryFile if _USES_UNNAMED_FILES else tempfile.NamedTemporaryFile
        file = create_file(prefix=_get_file_prefix(os.getpid()))
        weakref.finalize(self, file.close)
        for array, end in zip(self[0], _compute_offsets(self._shapes[0])[1:], strict=True):
            file.write(array.data)  # Not sparse, so that a full disk raises here.
            file.write(bytes(end - file.tell()))
        file.flush()
        return f"/proc/{os.getpid()}/fd/{file.fileno()}" if _USES_UNNAMED_FILES else file.name


def remove_temporary_files(pid: int) -> None:
    """Delete the named files that a killed process left."""
    with suppress(OSError):
        for path in Path(tempfile.gettempdir()).glob(f"{_get_file_prefix(pid)}*"):
            path.unlink(missing_ok=True)


def _get_file_prefix(pid: int) -> str:
    return f"kmeans-scratch-{pid}-"


def _open_in_worker(
    shapes: Sequence[ArraySpecs], name: str, address: _Address | None
) -> SharedArrays:
    """Map the caller's memory if possible, and otherwise use arrays in the worker's cache."""
    shared = SharedArrays(shapes, is_mappable=False)
    with suppress(OSError):
        if address is not None and _get_identity(address.path) == address.identity:
            shared._arrays[0] = _map_arrays(address.path, shapes[0])
            return shared
    cache = current_cache.get()
    with cache.lock:
        shared._arrays = cache.arrays.get(name, {})
        insert_lru(cache.arrays, name, shared._arrays)
    return shared


def _get_identity(path: str) -> tuple[object, ...]:
    if sys.platform == "win32":
        return (socket.gethostname(),)
    status = os.stat(path)
    return socket.gethostname(), status.st_dev, status.st_ino, status.st_size


def _allocate_zeros(size: int) -> NDArray[np.uint8]:
    if size not in _CLEARED_SIZES:
        return np.zeros(size, np.uint8)
    memory = np.empty(size, np.uint8)
    map_blocks(
        lambda block: memory[block].fill(0), size, _CLEARED_BLOCK_BYTES, size * _BYTE_SECONDS
    )
    return memory


def _compute_offsets(shapes: ArraySpecs) -> list[int]:
    """Return the byte offset of each array, followed by the total size."""
    offsets = [0]
    for shape, dtype in shapes:
        size = prod(shape) * np.dtype(dtype).itemsize
        offsets.append(offsets[-1] + size + -size % _ALIGNMENT + _ALIGNMENT)
    return offsets


def _make_views(memory: NDArray[np.uint8], shapes: ArraySpecs) -> list[NDArray[Any]]:
    layout = zip(shapes, _compute_offsets(shapes), strict=False)
    return [np.ndarray(shape, dtype, memory, offset) for (shape, dtype), offset in layout]


def _map_arrays(path: str, shapes: ArraySpecs) -> list[NDArray[Any]]:
    if sys.platform == "win32":
        memory = mmap.mmap(-1, _compute_offsets(shapes)[-1], tagname=path)
    else:
        with open(path, "r+b") as file:
            memory = mmap.mmap(file.fileno(), 0)
    return _make_views(np.frombuffer(memory, np.uint8), shapes)
