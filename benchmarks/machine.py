"""Hardware description, and the environment variables with which each library runs fastest."""

import contextlib
import functools
import os
import platform
from importlib import metadata
from math import inf
from pathlib import Path

import numpy as np

from benchmarks import vectors
from benchmarks.datasets import CACHE
from benchmarks.records import peer
from benchmarks.worker import Worker, WorkerError

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()

_PACKAGES = (
    "parallel-kmeans numpy numba scikit-learn scikit-learn-intelex faiss-cpu superkmeans bkmeans "
    "kmedoids rapidfuzz tslearn kmodes biopython pyclustering nltk dask dask-ml"
)
_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
}
_CORE_TYPES = {"Haswell": "avx2", "SkylakeX": "avx512f"}
_BUNDLED_OPENBLAS = {
    "faiss": ("faiss-cpu", vectors.setup_faiss),
    "SuperKMeans": ("superkmeans", vectors.setup_superkmeans),
}


def describe(avx2):
    """The hardware and versions, as a paragraph."""
    versions = ", ".join(f"{name} {_get_version(name)}" for name in _PACKAGES.split())
    restriction = (
        " Restricted to AVX2, except the native kernels of intelex and SuperKMeans." if avx2 else ""
    )
    cpu = _read_cpu_field("model name")
    return f"{cpu}, {CORES} CPUs.{restriction} Python {platform.python_version()}, {versions}."


def build_environment(process, avx2):
    """Return the environment variables for a worker process."""
    if avx2:
        return _build_openblas_environment("Haswell") | _AVX2
    package_and_job = _BUNDLED_OPENBLAS.get(process, ("scipy", vectors.setup_sklearn))
    return _build_openblas_environment(_find_fastest_core_type(*package_and_job))


def has_cpu_flag(flag):
    """Whether the processor has an instruction set."""
    return flag in _read_cpu_field("flags").split()


def _build_openblas_environment(core_type):
    variables = {name: value for name, value in os.environ.items() if name != "OPENBLAS_CORETYPE"}
    # Without cached bytecode, imports are several times slower, which would skew the times.
    variables |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(CACHE / "bytecode")}
    return variables | ({} if core_type == "auto" else {"OPENBLAS_CORETYPE": core_type})


@functools.cache
def _find_fastest_core_type(package, job):
    """Try each family of OpenBLAS kernels, once for a machine and version.

    An OpenBLAS that is older than the processor falls back to very slow kernels by default.
    """
    cpu = f"{_read_cpu_field('model name')} {_read_cpu_field('cpu family')}"
    key = f"{package} {_get_version(package)} {cpu}"
    cache_path = CACHE / f"openblas-{''.join(c if c.isalnum() else '-' for c in key)}.txt"
    if not cache_path.exists():
        core_types = ["auto", *(name for name, flag in _CORE_TYPES.items() if has_cpu_flag(flag))]
        matrix = np.random.default_rng(0).random((8000, 256), dtype=np.float32)
        probe = peer("probe", job, matrix, 256, passes=3)
        CACHE.mkdir(parents=True, exist_ok=True)
        cache_path.write_text(min(core_types, key=lambda name: _time_core_type(probe, name)))
    return cache_path.read_text()


def _time_core_type(variant, core_type):
    with contextlib.closing(Worker(_build_openblas_environment(core_type))) as worker:
        try:
            return min(worker.measure(variant, range(5), threads=1).times)
        except WorkerError:
            return inf


def _read_cpu_field(field):
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            name, _, value = line.partition(":")
            if name.strip() == field:
                return value.strip()
    return platform.machine()


def _get_version(package):
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "missing"
