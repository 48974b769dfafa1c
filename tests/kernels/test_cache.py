"""The cache returns the requested code, and a cache failure never changes a result."""

import errno
import importlib.util
import logging
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import event

from kmeans.distances import Chebyshev, Manhattan
from kmeans.kernels import cache
from kmeans.kernels.formula import build_formula
from kmeans.kernels.jit import kernel
from kmeans.kernels.pairwise import fill_paired

PACKAGE = Path(__file__).parents[2] / "kmeans"
PROGRAM = """
import logging, numpy as np
from kmeans.distances import Manhattan
from kmeans.kernels.formula import build_formula
from kmeans.kernels.pairwise import fill_paired

logging.basicConfig()
logging.getLogger("kmeans").setLevel("DEBUG")
out, item = np.empty(1), np.array([[3.0, 4.0]])
fill_paired(build_formula(Manhattan.fold), item, np.zeros((1, 2)), np.zeros(1, int), out)
print(out[0])
"""


@pytest.fixture
def list_entries(tmp_path, monkeypatch):
    """Starts an empty cache, and lists its files."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    numba.config.reload_config()
    yield lambda: sorted((tmp_path / "kmeans").glob("*"))
    monkeypatch.undo()
    numba.config.reload_config()


@pytest.fixture
def count_compilations(caplog):
    """Counts the kernels that have been compiled."""
    caplog.set_level(logging.DEBUG, "kmeans")
    return lambda: sum("compiling the kernel" in message for message in caplog.messages)


def double(x):
    return 2 * x


def compute_distance(distance):
    out, item = np.empty(1), np.array([[3.0, 4.0]])
    fresh = kernel(fill_paired.py_func)  # As a new process has it: with nothing in memory.
    fresh(build_formula(distance.fold), item, np.zeros((1, 2)), np.zeros(1, int), out)
    return out[0]


def import_source(path, source, **names):
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    vars(module).update(names)
    exec(compile(source, path, "exec"), vars(module))
    return module


def run_python(program, path, **variables):
    inherited = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    paths = os.pathsep.join([str(path), os.environ.get("PYTHONPATH", "")])
    variables = {**inherited, "PYTHONPATH": paths, "PYTHONSAFEPATH": "1", **variables}
    completed = subprocess.run(
        [sys.executable, "-W", "error", "-c", program],
        env=variables,
        capture_output=True,
        text=True,
    )
    return completed.stdout.strip(), completed.stderr


def test_each_signature_is_compiled_once(list_entries, count_compilations):
    assert [repr(kernel(double)(x)) for x in (1, 1.5, 2, 2.5)] == ["2", "3.0", "4", "5.0"]
    assert count_compilations() == len(list_entries()) == 2


def test_an_entry_under_another_formulas_name_is_not_served(list_entries, count_compilations):
    assert (compute_distance(Manhattan()), compute_distance(Chebyshev())) == (7, 4)
    first, second = list_entries()
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1])
    second.write_bytes(contents[0])
    assert [
        compute_distance(Manhattan()),
        compute_distance(Chebyshev()),
        compute_distance(Manhattan()),
        compute_distance(Chebyshev()),
    ] == [7, 4, 7, 4]
    assert count_compilations() == 4


@pytest.mark.slow
def test_concurrent_processes_write_separate_entries(list_entries, count_compilations, tmp_path):
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", PROGRAM.replace("Manhattan", name)], cwd=PACKAGE.parent
        )
        for name in ("Manhattan", "Chebyshev")
    ]
    assert [process.wait() for process in processes] == [0, 0]
    assert (compute_distance(Manhattan()), compute_distance(Chebyshev()), count_compilations()) == (
        7,
        4,
        0,
    )


@pytest.mark.parametrize(
    "corrupt",
    [lambda _: b"", lambda old: old[:-99], lambda old: old[:999] + b"?" * 9 + old[1008:]],
    ids=["empty", "truncated", "altered"],
)
def test_a_corrupt_entry_is_replaced(list_entries, count_compilations, corrupt):
    kernel(double)(1)
    (entry,) = list_entries()
    entry.write_bytes(corrupt(entry.read_bytes()))
    assert (kernel(double)(2), kernel(double)(3), count_compilations()) == (4, 6, 2)


def test_full_disk_leaves_no_temporary_file(list_entries, monkeypatch):
    def write_bytes(path, _content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    assert (kernel(double)(2), list_entries()) == (4, [])


def test_key_depends_on_source_helpers_and_constants(list_entries, count_compilations, tmp_path):
    def run_kernel(own, helper, constant):
        source = f"from kmeans.kernels.jit import helper\n@helper\ndef g(): return {helper} + C"
        g = import_source(tmp_path / "cached_helper.py", source, C=constant).g
        module = import_source(tmp_path / "cached_kernel.py", f"def f(): return {own} + g()", g=g)
        return kernel(module.f)()

    versions = (100, 10, 1), (200, 10, 1), (200, 20, 1), (200, 20, 2), (100, 10, 1)
    assert [run_kernel(*version) for version in versions] == [111, 211, 221, 222, 111]
    assert count_compilations() == 4


def test_numbas_settings_are_part_of_the_key(list_entries, count_compilations, monkeypatch):
    kernel(double)(1)
    monkeypatch.setattr(numba.config, "NUMBA_DEFAULT_NUM_THREADS", 99)
    assert (kernel(double)(1), count_compilations()) == (2, 1)
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    assert (kernel(double)(1), count_compilations()) == (2, 2)


def test_least_recently_used_entries_are_evicted(list_entries, count_compilations, monkeypatch):
    kernel(double)(1)
    kernel(double)(1.0)
    monkeypatch.setattr(cache, "_MAX_BYTES", 2.5 * list_entries()[0].stat().st_size)
    for entry in list_entries():
        os.utime(entry, (0, 0))
    for x in (1, np.float32(1), 1):
        kernel(double)(x)
    assert (count_compilations(), len(list_entries())) == (3, 2)


def test_ctrl_c_while_llvm_calls_back_is_not_lost(list_entries):
    class SignalOnDelete:
        def __del__(self):  # Python ignores what is raised here, as it does in a callback from C.
            signal.raise_signal(signal.SIGINT)

    class Interrupter(event.Listener):
        def on_start(self, _event):
            SignalOnDelete()

        on_end = on_start

    compiled, before = kernel(double), signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), event.install_listener("numba:compile", Interrupter()):
        compiled(1)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert compiled(2) == 4


@pytest.mark.slow
def test_an_upgrade_of_one_file_takes_effect_even_in_a_zip_with_no_home(tmp_path):
    site = tmp_path / "site"
    shutil.copytree(PACKAGE, site / "kmeans", ignore=shutil.ignore_patterns("__pycache__"))
    assert run_python(PROGRAM, site)[0] == "7.0"
    assert list(site.rglob("fill_paired-*.kernel"))
    emit = site / "kmeans/kernels/simd/emit.py"
    emit.write_text(emit.read_text().replace('"add": "fadd"', '"add": "fsub" '))
    assert run_python(PROGRAM, site)[0] == "-7.0"
    archive = shutil.make_archive(tmp_path / "library", "zip", site)
    assert run_python(PROGRAM, archive, HOME=archive, XDG_CACHE_HOME=archive)[0] == "-7.0"


def test_disabled_jit_runs_series_and_rejects_vectors():
    program = """
from kmeans import KMeansFactory, ParallelKMeans, centroids, distances
series = [[0, 4, 0, 0], [0, 0, 6, 0]]
print(ParallelKMeans(distances.DTW(), centroids.DBA()).fit(1, series).cost)
KMeansFactory.euclidean().fit(2, series)
"""
    output, errors = run_python(program, PACKAGE.parent, NUMBA_DISABLE_JIT="1")
    assert output == "2.0", errors
    assert errors.splitlines()[-1].startswith("RuntimeError: NUMBA_DISABLE_JIT is set")


def test_without_avx_no_instruction_needs_it(tmp_path):
    program = (
        PROGRAM
        + "from kmeans.kernels.simd import processor as p; print(p.PAIR_PRODUCTS, p.PERMUTE)"
    )
    settings = {"NUMBA_ENABLE_AVX": "0", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert run_python(program, PACKAGE.parent, **settings)[0] == "7.0\nNone {}"


@pytest.mark.parametrize(
    "removal",
    [
        "del numba.core.caching.NullCache",
        "del numba.core.compiler.CompileResult._reduce",
        "sys.modules['numba.misc.appdirs'] = None",
    ],
)
def test_missing_private_api_disables_only_the_cache(removal, tmp_path):
    program = f"""
import sys, numba
numba.njit(lambda: 0)()
{removal}
from kmeans.kernels.jit import kernel
print(kernel(lambda x: 2 * x)(21))
"""
    script = tmp_path / "script.py"
    script.write_text(program)
    launcher = f"import sys; sys.path.append({str(tmp_path)!r}); import script"
    output, errors = run_python(launcher, PACKAGE.parent, NUMBA_CACHE_DIR=str(tmp_path))
    assert output == "42", errors
    assert errors.count("The kernel cache is unavailable with numba") == 1
