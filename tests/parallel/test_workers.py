import concurrent.futures
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kmeans import KMeansFactory
from kmeans.parallel import SERIAL, Workers, validate_worker_options
from kmeans.parallel.cores import get_usable_core_count, read_cgroup_limits
from tests.parallel.tasks import get_worker_id


@pytest.mark.parametrize(
    ("workers", "executor", "error", "message"),
    [
        (0, None, ValueError, "at least 1, not 0"),
        (-1, None, ValueError, "Use None"),
        (2.0, None, TypeError, "integer"),
        (True, None, TypeError, "integer"),
        (None, ThreadPoolExecutor, TypeError, "executor must be"),
        (2, ThreadPoolExecutor(), ValueError, "only one"),
    ],
)
def test_invalid_options_are_rejected(workers, executor, error, message):
    for check in (validate_worker_options, Workers):
        with pytest.raises(error, match=message):
            check(workers, executor)


def test_one_worker_runs_serially():
    with Workers(np.int64(1), None) as workers:
        assert workers.get_runner(True) is workers.get_runner(False) is SERIAL
        assert workers.client is None


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/host/path", {"cpu.max": "100000 100000"}, 1),
        ("0::/a/b", {"a/b/cpu.max": "300000 100000", "c/cpu.max": "100000 100000"}, 3),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "400000 100000"}, 4),
        ("", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        (
            "5:memory:/other\n4:cpu,cpuacct:/job",
            {"cpu/job/cpu.cfs_quota_us": "300000", "cpu/job/cpu.cfs_period_us": "100000"},
            3,
        ),
    ],
)
def test_cgroup_quota_limits_core_count(tmp_path, membership, files, expected):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {**contents, "proc/self/cgroup": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert min(read_cgroup_limits(str(tmp_path)), default=None) == expected


def test_interpreter_pool_is_rejected():
    # Before Python 3.14, a class with the same name and base stands in.
    substitute = type("InterpreterPoolExecutor", (ThreadPoolExecutor,), {})
    executor_class = getattr(concurrent.futures, "InterpreterPoolExecutor", substitute)
    with executor_class(1) as executor, pytest.raises(TypeError, match="subinterpreter"):
        KMeansFactory.euclidean(executor=executor).fit(1, [[0.0], [1.0]])


def test_keyboard_interrupt_is_unwrapped_from_system_error():
    with pytest.raises(KeyboardInterrupt), Workers(1, None):
        raise SystemError("returned a result with an exception set") from KeyboardInterrupt()
    with pytest.raises(SystemError), Workers(1, None):
        raise SystemError("something else")


@pytest.mark.parametrize("name", ["PYTHON_CPU_COUNT", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
def test_environment_limit_applies_unless_workers_is_set(monkeypatch, name):
    monkeypatch.setenv(name, "1")
    for count, threads in (None, 1), (2, 2):
        with Workers(count, None) as workers:
            assert (
                len(set(workers.get_runner(True).map(get_worker_id, None, range(8), 0.01)))
                == threads
            )


def test_threadpoolctl_limit_applies(monkeypatch):
    threadpoolctl = pytest.importorskip("threadpoolctl")
    if not threadpoolctl.threadpool_info() or "OPENBLAS_NUM_THREADS" in os.environ:
        pytest.skip("no native library shows the limit")
    before = get_usable_core_count()
    with threadpoolctl.threadpool_limits(1):
        assert get_usable_core_count() == 1
    assert get_usable_core_count() == before


def test_a_joblib_worker_gets_one_core():
    joblib = pytest.importorskip("joblib")
    calls = [joblib.delayed(get_usable_core_count)()] * 2
    assert joblib.Parallel(2, backend="threading")(calls) == [1, 1]
