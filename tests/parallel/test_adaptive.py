import os
import threading
import time

import pytest

from kmeans.parallel import Workers, adaptive, pool
from kmeans.parallel.pickling import UnsendableError
from tests.parallel.contract import RunnerContract
from tests.parallel.tasks import (
    FailsToUnpickle,
    get_worker_id,
    list_worker_processes,
    run_script,
    wait_until,
)


@pytest.fixture
def runner(monkeypatch):
    monkeypatch.setattr(adaptive, "get_usable_core_count", lambda: 2)
    with Workers(None, None) as workers:
        yield workers.get_runner(False)


@pytest.fixture
def low_threshold_runner(runner, monkeypatch):
    """Starts its pool almost immediately, but does not wait for it."""
    monkeypatch.setattr(adaptive, "_POOL_START_SECONDS", 60)
    runner._threshold = 0
    return runner


@pytest.fixture
def zero_threshold_runner(low_threshold_runner, monkeypatch):
    """Also waits for the pool to start."""
    monkeypatch.setattr(adaptive, "_POOL_START_SECONDS", 0)
    return low_threshold_runner


class TestAdaptive(RunnerContract):
    pass


class SlowToPickle:
    def __reduce__(self):
        time.sleep(0.1)
        return SlowToPickle, ()


def ran_locally(worker_ids):
    return [pid == os.getpid() for pid, *_ in worker_ids]


def test_short_map_runs_locally(runner):
    assert all(ran_locally(runner.map(get_worker_id, None, range(10))))


def test_long_map_switches_to_pool_midway(zero_threshold_runner):
    worker_ids = ran_locally(zero_threshold_runner.map(get_worker_id, None, range(20), 0.01))
    assert worker_ids[0] and not worker_ids[-1]
    assert not any(ran_locally(zero_threshold_runner.map(get_worker_id, None, range(20), 0.01)))


def test_jobs_run_locally_during_pool_startup(low_threshold_runner):
    def count_children(shared, job):
        return *get_worker_id(shared, job, 0.01), len(list_worker_processes())

    before = len(list_worker_processes())
    worker_ids = low_threshold_runner.map(count_children, None, range(8))
    assert any(pid == os.getpid() and children > before for pid, _, children in worker_ids)
    wait_until(
        lambda: not any(ran_locally(low_threshold_runner.map(get_worker_id, None, range(4), 0.01)))
    )


def test_close_during_pool_startup_leaves_no_process(tmp_path):
    source = """
        import os
        from kmeans.parallel import Workers, adaptive
        from tests.parallel.tasks import get_worker_id, list_worker_processes

        adaptive.get_usable_core_count = lambda: 2
        with Workers(None, None) as workers:
            workers.get_runner(False)._threshold = 0
            worker_ids = workers.get_runner(False).map(get_worker_id, None, range(4), 0.02)
            assert {pid for pid, _ in worker_ids} == {os.getpid()} and list_worker_processes()
        assert list_worker_processes() == []
    """
    run_script(tmp_path, source)


def test_jobs_run_locally_if_workers_fail_to_start(low_threshold_runner, monkeypatch):
    attempts = []

    def make_start_error(reason):
        attempts.append(reason)
        return UnsendableError(reason)

    monkeypatch.setattr(pool, "_initialize_worker", os._exit)
    monkeypatch.setattr(pool, "_make_start_error", make_start_error)
    monkeypatch.setattr(pool, "MAX_ATTEMPTS", 1)
    wait_until(
        lambda: (
            all(ran_locally(low_threshold_runner.map(get_worker_id, None, range(4), 0.01)))
            and attempts
        )
    )
    assert len(attempts) == 1


@pytest.mark.parametrize("shared", [threading.Lock(), FailsToUnpickle(), SlowToPickle()])
def test_unpicklable_or_slow_shared_object_runs_locally(zero_threshold_runner, shared):
    assert (
        ran_locally(zero_threshold_runner.map(get_worker_id, shared, range(8), 0.005)) == [True] * 8
    )


@pytest.mark.parametrize("make_result", [threading.Lock, SlowToPickle])
def test_unpicklable_or_slow_results_run_locally(zero_threshold_runner, make_result):
    def task(shared, job):
        return *get_worker_id(shared, job, 0.005), make_result()

    assert ran_locally(zero_threshold_runner.map(task, None, range(8))) == [True] * 8
