"""The kernels are correct on other CPUs, and need no writable directory."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numpy._core._multiarray_umath import __cpu_features__

ROOT = Path(__file__).parents[2]
PROGRAM = """
import sys
import kmeans
from kmeans.algorithms import defaults
from tests import textbook

defaults.SMALL_FIT = defaults.SmallFit(300, 1 << 30)  # Only the first case is one compiled call.
cases = (300, 11, 9), (4500, 2, 17), (600, 7, 70), (1500, 40, 50), (400, 131, 35)
for row_count, feature_count, k in cases:
    matrix = textbook.make_blobs(row_count, feature_count).astype(sys.argv[1])
    result = kmeans.KMeansFactory.euclidean(seed=0, tol=0, refine="none").fit(k, matrix)
    labels, _, passes = textbook.run_lloyd(matrix, result.start)
    assert result.labels.tolist() == labels.tolist() == result.predict(matrix).tolist()
    assert result.passes == passes
print(kmeans.__file__)
"""


def run_program(dtype, working_directory, **variables):
    inherited = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    process = subprocess.run(
        [sys.executable, "-W", "error", "-c", PROGRAM, dtype],
        cwd=working_directory,
        env={**inherited, "PYTHONPATH": path, **variables},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return Path(process.stdout.strip())


@pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64") or not __cpu_features__.get("AVX2"),
    reason="needs a processor with AVX2",
)
@pytest.mark.slow
def test_avx2():
    run_program("float32", ROOT, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx,+avx2,+fma")


@pytest.mark.slow
def test_generic_cpu_with_read_only_install(tmp_path):
    """Both conditions share one process, because each requires a full compilation."""
    package = tmp_path / "kmeans"
    shutil.copytree(ROOT / "kmeans", package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file at the directory's path blocks writes even for root, unlike permissions.
    blocked = package / "kernels" / "__pycache__"
    blocked.touch()
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(blocked))
    imported_path = run_program(
        "float64", tmp_path, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="", **homes
    )
    assert imported_path.parent.samefile(package)
    assert not list(tmp_path.rglob("*.kernel"))
