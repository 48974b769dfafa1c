"""Decorators that compile kernels with numba."""

import gc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, ParamSpec, SupportsInt, TypeVar, cast

import numba
import numpy as np
from numba.extending import is_jitted
from numpy.typing import NDArray

from kmeans.capabilities.interrupts import defer_interrupts
from kmeans.kernels import compiling
from kmeans.kernels.diagnostics import report_uncached

P = ParamSpec("P")
R = TypeVar("R")

# An unsigned index avoids numba's test for a negative one, which matters in the inner loops.
unsigned = cast("Callable[[SupportsInt], int]", np.uint64)
# numba compiles a helper again for each literal that it is called with, unless it is cast.
signed = cast("Callable[[SupportsInt], int]", np.int64)


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first use, without the GIL, and cache the code on disk where possible."""
    return _install_cache(_compile(function, nogil=True))


def short_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """A `kernel` too brief to release the GIL for, whose floats may be added in any order."""
    return _install_cache(_compile(function, fastmath={"reassoc"}))


def job_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """A `kernel` that only a `Program` calls. With no Python wrapper, it compiles faster."""
    return _install_cache(_compile(function, no_cpython_wrapper=True))


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that only kernels call. It counts no references, so cannot allocate."""
    return _compile(function, is_helper=True, _nrt=False)


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function into each kernel that calls it."""
    return _compile(function, is_helper=True, forceinline=True)


def inlined_reduction(function: Callable[P, R]) -> Callable[P, R]:
    """An `inlined` helper whose floats may be added in any order, so that it is vectorized."""
    return _compile(function, is_helper=True, fastmath={"reassoc"}, forceinline=True, _nrt=False)


def get_read_only(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view. numba compiles a kernel again for an array that differs in that flag."""
    view = array.view()
    view.setflags(write=False)
    return view


def _compile(function: Callable[P, R], is_helper: bool = False, **options: Any) -> Callable[P, R]:
    options |= {"no_cpython_wrapper": True} if is_helper else {}
    options |= {"error_model": "numpy", "no_cfunc_wrapper": True}
    with suppress(ImportError, AttributeError):  # Another numba only compiles more slowly.
        from kmeans.kernels.pipeline import HelperCompiler, KernelCompiler

        options["pipeline_class"] = HelperCompiler if is_helper else KernelCompiler
    return cast("Callable[P, R]", numba.njit(**options)(function))


def _install_cache(compiled: Callable[P, R]) -> Callable[P, R]:
    """Install the disk cache, unless the installed numba lacks the private API for it."""
    if not is_jitted(compiled):  # Under NUMBA_DISABLE_JIT, it is the function itself.
        return compiled
    dispatcher: Any = compiled
    try:
        from numba.core.compiler_lock import global_compiler_lock

        from kmeans.kernels.cache import KernelCache

        compile_locked = _pause_collector(global_compiler_lock)(dispatcher.compile)
        if not hasattr(dispatcher._cache, "load_overload"):
            raise AttributeError("The dispatcher's cache has no load_overload.")
        dispatcher._cache = KernelCache(dispatcher)
        # Python would discard an exception that is raised in a callback from LLVM.
        dispatcher.compile = defer_interrupts()(compile_locked)
    except Exception as error:
        report_uncached(repr(error))
    return compiled


@contextmanager
def _pause_collector(lock: AbstractContextManager[object]) -> Iterator[None]:
    """Pause the garbage collector, which would take a tenth of the compile time."""
    with lock:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            compiling.clear()
            if was_enabled:
                gc.enable()
