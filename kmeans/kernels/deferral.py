"""Deferred compilation of fast paths, which change no result. This module needs no numba.

A fast path runs at once if its kernels are in memory or on disk. Otherwise, they are compiled when
the process has lost about as much time without them as that takes. None justifies importing numba.
"""

import sys
from collections.abc import Callable, Hashable
from contextvars import ContextVar

from kmeans.protocols import R

_COMPILE_SECONDS = 0.5

_lost_seconds: dict[Hashable, float] = {}  # For each fast path that is not compiled.
_is_eager = False
_compilation_count = 0
_is_cache_only = ContextVar("is_cache_only", default=False)


class _CacheMissError(Exception):
    pass


def try_fast_path(key: Hashable, saving_seconds: float, function: Callable[[], R]) -> R | None:
    """Call ``function``, or return `None` if its kernels do not yet repay their compilation.

    Calls with equal ``key`` use the same kernels. ``function`` must be safe to interrupt.
    """
    if "numba" not in sys.modules:
        return None
    total_seconds = _lost_seconds.get(key, 0.0) + saving_seconds
    if _is_eager or total_seconds >= _COMPILE_SECONDS:
        _lost_seconds.pop(key, None)
        return function()
    if key not in _lost_seconds:
        token = _is_cache_only.set(True)
        try:
            return function()
        except _CacheMissError:
            pass
        finally:
            _is_cache_only.reset(token)
    _lost_seconds[key] = total_seconds
    return None


def begin_compilation() -> None:
    """Count a compilation, or interrupt the function of `try_fast_path` if it must not compile."""
    global _compilation_count
    if _is_cache_only.get():
        raise _CacheMissError
    _compilation_count += 1


def get_compilation_count() -> int:
    """The number of kernels that this process did not find in the cache."""
    return _compilation_count


def disable_deferral() -> None:
    """From now on, compile every fast path on its first use."""
    global _is_eager
    _is_eager = True
