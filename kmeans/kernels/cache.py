"""A disk cache of compiled kernels that replaces numba's own. It uses numba's private API.

An entry is one file, named by a hash of everything that determines its code. There is no index, so
processes need no lock. An entry that is missing, corrupt or cannot be written is compiled again.
"""

import logging
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any
from uuid import uuid4

import llvmlite
import numba
import numpy as np
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.runtime.nrt import rtsys
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from kmeans.kernels import compiling
from kmeans.kernels.deferral import begin_compilation
from kmeans.kernels.diagnostics import report_uncached
from kmeans.kernels.simd.processor import TARGET

# All the code that emits instructions.
_PACKAGES = "kmeans.kernels", "kmeans.kernels.simd", "kmeans.folds"
_MAX_BYTES = 128 << 20  # Per directory: several hundred kernels.
# Any numba setting is assumed to affect the code, unless its name contains one of these words.
_IRRELEVANT_SETTINGS = "CACHE", "CUDA", "GDB", "THREAD"
_CHECKSUM_BYTES = sha256().digest_size

_logger = logging.getLogger("kmeans")


def _hash_packages() -> str | None:
    """A hash of the packages' source files, or `None` if they cannot be read."""
    with suppress(OSError):
        paths = [path for package in _PACKAGES for path in files(package).iterdir()]
        sources = sorted((p.name, p.read_bytes()) for p in paths if p.name.endswith(".py"))
        return sha256(b"".join(sha256(source).digest() for _, source in sources)).hexdigest()
    return None


# Hashed on import, because an upgrade may replace the files under a running program.
_SOURCE_HASH = _hash_packages()


class KernelCache(NullCache):
    """The entries of one kernel, with the two methods that numba's dispatcher calls."""

    def __init__(self, kernel: Dispatcher) -> None:
        self._kernel = kernel
        self._name = kernel.py_func.__name__
        self._keys: dict[object, bytes] = {}

    def load_overload(self, sig: object, target_context: BaseContext) -> CompileResult | None:
        """The kernel for these argument types, if a valid entry exists."""
        try:
            rtsys.initialize(target_context)  # A refresh would also import all of numba.
            key = self._keys[sig] = self._compute_key(sig)
            for directory in _list_directories():
                with suppress(OSError, ValueError):
                    parts = pickle.loads(_read_entry(self._get_path(directory, key), key))
                    loaded: CompileResult = CompileResult._rebuild(target_context, *parts)
                    return loaded
        except Exception as error:  # A frozen program has no source, or numba's API has changed.
            report_uncached(repr(error))
        begin_compilation()
        compiling.set()
        _logger.info("compiling the kernel %s, which is cached for later runs", self._name)
        return None

    def save_overload(self, sig: object, cres: Any) -> None:
        """Store a newly compiled kernel in the first writable directory."""
        key = self._keys.get(sig)
        is_upgraded = _SOURCE_HASH is None or _hash_packages() != _SOURCE_HASH
        try:
            if key is None or is_upgraded or cres.library.has_dynamic_globals:
                return
            payload = dumps(cres._reduce())
        except Exception as error:
            report_uncached(repr(error))
            return
        for directory in _list_directories():
            try:
                _write_entry(self._get_path(directory, key), key, payload)
            except OSError as error:
                _logger.debug("cannot cache the kernel %s in %s: %r", self._name, directory, error)
            else:
                _evict_entries(directory)
                return

    def _compute_key(self, sig: object) -> bytes:
        settings = [
            (name, value)
            for name, value in sorted(vars(numba.config).items())
            if name.isupper() and not any(word in name for word in _IRRELEVANT_SETTINGS)
        ]
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        definition = list(_describe_definition(self._kernel, set()))
        return sha256(
            repr((_SOURCE_HASH, definition, sig, versions, TARGET, settings)).encode()
        ).digest()

    def _get_path(self, directory: Path, key: bytes) -> Path:
        return directory / f"{self._name}-{key[:16].hex()}.kernel"


def _describe_definition(compiled: Dispatcher, visited: set[Dispatcher]) -> Iterator[object]:
    """A function's file and options, the constants that numba freezes into it, and its helpers'."""
    visited.add(compiled)
    function = compiled.py_func
    code = function.__code__
    scope = function.__globals__
    yield function.__module__, function.__qualname__, code.co_code, code.co_names
    yield [value for value in code.co_consts if not isinstance(value, CodeType)]
    yield sha256(scope["__loader__"].get_data(scope["__file__"])).digest()
    for option, value in sorted(compiled.targetoptions.items()):
        yield option, sorted(value) if isinstance(value, set) else value
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    for value in [*cells, *(scope[name] for name in code.co_names if name in scope)]:
        if isinstance(value, Dispatcher):
            yield from () if value in visited else _describe_definition(value, visited)
        elif not (callable(value) or isinstance(value, ModuleType)):
            yield dumps(value) if isinstance(value, np.ndarray) else value


def _list_directories() -> list[Path]:
    """The cache directories in order: beside this file, and then the user's cache directory."""
    if configured := vars(numba.config)["CACHE_DIR"]:
        return [Path(configured, "kmeans")]
    directories = Path(__file__).parent / "__pycache__", Path(user_cache_dir("kmeans", False))
    # The path is relative for a user without a home directory.
    return [directory for directory in directories if directory.is_absolute()]


def _read_entry(path: Path, key: bytes) -> bytes:
    content = path.read_bytes()
    payload = content[_CHECKSUM_BYTES:]
    if content[:_CHECKSUM_BYTES] != sha256(key + payload).digest():
        raise ValueError(f"{path} is corrupt, or belongs to another kernel.")
    with suppress(OSError):
        os.utime(path)  # For `_evict_entries`.
    return payload


def _write_entry(path: Path, key: bytes, payload: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_stem(uuid4().hex)
    try:
        temporary.write_bytes(sha256(key + payload).digest() + payload)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _evict_entries(directory: Path) -> None:
    """Delete the least recently used entries, until the total size is at most `_MAX_BYTES`."""
    with suppress(OSError):  # Another process is doing the same.
        entries = [(path.stat(), path) for path in directory.glob("*.kernel")]
        total_bytes = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            total_bytes += status.st_size
            if total_bytes > _MAX_BYTES:
                path.unlink()
