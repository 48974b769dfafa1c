"""The number of CPU cores that this process may use."""

import functools
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def get_usable_core_count() -> int:
    """Return `get_core_count`, within any thread limit."""
    return min([get_core_count(), *_get_thread_limits()])


def get_core_count() -> int:
    """Return the core count within the CPU affinity and the cgroup quotas."""
    limits = [os.cpu_count() or 1]
    if sys.platform == "linux":
        limits += [len(os.sched_getaffinity(0)), *read_cgroup_limits("/")]
    return min(limits)


def _get_thread_limits() -> Iterator[int]:
    """Yield the limits set by the user, or by a parallel library around this call."""
    for name in ("PYTHON_CPU_COUNT", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        outermost = os.environ.get(name, "").partition(",")[0].strip()
        if outermost.isdecimal() and int(outermost):
            yield int(outermost)
    # A library that has not been imported has set no limit.
    if getattr(sys.modules.get("numba.np.ufunc.parallel"), "_is_initialized", False):
        yield sys.modules["numba"].get_num_threads()
    joblib = sys.modules.get("joblib.parallel")
    if joblib and "OMP_NUM_THREADS" not in os.environ:
        backend, _ = joblib.get_active_backend()
        if backend.nesting_level:
            yield 1
    if "threadpoolctl" in sys.modules and (getters := _find_thread_count_getters(len(sys.modules))):
        yield max(get_thread_count() for get_thread_count in getters)


@functools.lru_cache(maxsize=1)
def _find_thread_count_getters(_module_count: int) -> list[Callable[[], int]]:
    """Return a getter for each native thread pool. The search takes milliseconds."""
    pools = sys.modules["threadpoolctl"].ThreadpoolController().lib_controllers
    # A limit on one BLAS library alone is meant to leave the cores to other code.
    return [
        pool.get_num_threads
        for pool in pools
        if f"{pool.internal_api.upper()}_NUM_THREADS" not in os.environ
    ]


@functools.cache
def read_cgroup_limits(root: str) -> tuple[int, ...]:
    """Return the CPU quotas, in cores, of this process's cgroups and of all their ancestors.

    Neither ``os.process_cpu_count`` nor ``loky.cpu_count`` reads the quota of a nested cgroup.
    """
    groups = {PurePosixPath()}
    with suppress(OSError):
        for line in Path(root, "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = PurePosixPath(path.lstrip("/"))
                groups.update([group, *group.parents])
    mount = Path(root, "sys/fs/cgroup")
    limits = []
    for group in groups:
        version_1_files = [
            mount / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")
        ]
        for files in ([mount / group / "cpu.max"], version_1_files):
            with suppress(OSError, ValueError):  # The file is absent, or the quota is "max".
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    limits.append(math.ceil(quota / period))
    return tuple(limits)
