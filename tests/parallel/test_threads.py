import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kmeans.errors import WorkerError
from kmeans.parallel import Workers
from tests.parallel.contract import RunnerContract
from tests.parallel.tasks import call_function, get_worker_id


class TestOwnThreads(RunnerContract):
    @pytest.fixture(params=[1, 3, None])
    def runner(self, request):
        with Workers(request.param, None) as workers:
            yield workers.get_runner(True)


class TestCallerThreads(RunnerContract):
    @pytest.fixture
    def runner(self):
        with ThreadPoolExecutor(2) as executor, Workers(None, executor) as workers:
            yield workers.get_runner(False)


def test_threads_run_concurrently_and_are_joined_at_exit():
    before = set(threading.enumerate())
    barrier = threading.Barrier(3, timeout=20)
    with Workers(3, None) as workers:
        assert sorted(
            workers.get_runner(True).map(call_function, lambda _: barrier.wait(), "abc")
        ) == [
            0,
            1,
            2,
        ]
    assert set(threading.enumerate()) <= before


def test_by_default_threads_start_only_for_several_slow_jobs(monkeypatch):
    monkeypatch.setattr("kmeans.parallel.threads.get_usable_core_count", lambda: 2)
    before = set(threading.enumerate())
    with Workers(None, None) as workers:
        workers.get_runner(True).map(get_worker_id, None, [0], 0.01)
        assert set(threading.enumerate()) <= before
        assert len(set(workers.get_runner(True).map(get_worker_id, None, range(20), 0.01))) == 2


def test_thread_executor_runs_every_job_and_stays_open():
    with ThreadPoolExecutor(1) as executor:
        with Workers(None, executor) as workers:
            worker_ids = workers.get_runner(True).map(get_worker_id, None, [0])
        assert worker_ids == [executor.submit(get_worker_id, None, 0).result()]
    with Workers(None, executor) as workers, pytest.raises(WorkerError, match="shut down"):
        workers.get_runner(True).map(get_worker_id, None, [0])


def test_thread_executor_jobs_finish_before_error_is_raised():
    started = threading.Event()
    finished = []

    def task(_, job):
        if job == 0:
            started.wait(5)
            raise ValueError("first")
        started.set()
        time.sleep(0.1)
        finished.append(job)

    with ThreadPoolExecutor(2) as pool, Workers(None, pool) as workers:
        with pytest.raises(ValueError, match="first"):
            workers.get_runner(True).map(task, None, range(2))
        assert finished == [1]
