import multiprocessing
import sys
from concurrent.futures import Executor, Future, ProcessPoolExecutor

import pytest

from kmeans.errors import WorkerError
from kmeans.parallel import Workers, cache
from tests.parallel import tasks
from tests.parallel.contract import RemoteContract, posix_only

FASTEST_START_METHOD = "fork" if sys.platform == "linux" else "spawn"


class InlineExecutor(Executor):
    submitted = 0

    def submit(self, function, /, *arguments):
        self.submitted += 1
        future = Future()
        future.set_result(function(*arguments))
        return future


def make_process_pool(method):
    return ProcessPoolExecutor(2, multiprocessing.get_context(method))


@pytest.fixture(scope="module", params=[pytest.param("fork", marks=posix_only), "spawn", "custom"])
def executor(request):
    with (
        InlineExecutor()
        if request.param == "custom"
        else make_process_pool(request.param) as executor
    ):
        yield executor


class TestCallerExecutor(RemoteContract):
    @pytest.fixture
    def runner(self, executor):
        with Workers(None, executor) as workers:
            yield workers.get_runner(True)


def test_executor_stays_open_with_empty_caches():
    with make_process_pool(FASTEST_START_METHOD) as executor:
        with Workers(None, executor) as workers:
            assert (
                workers.get_runner(False).map(tasks.count_worker_caches, None, range(4)) == [1] * 4
            )
        assert list(executor.map(tasks.count_worker_caches, range(20))) == [0] * 20


def test_broken_pool_raises_worker_error(tmp_path):
    with make_process_pool(FASTEST_START_METHOD) as executor, Workers(None, executor) as workers:
        for _ in ("as it breaks", "once broken"):
            with pytest.raises(WorkerError, match=r"broken.*Pass a new one"):
                workers.get_runner(False).map(tasks.square_or_die_once, tmp_path / "died", range(6))


@posix_only
def test_worker_killed_during_reply_raises_worker_error(tmp_path):
    source = """
        import os, pathlib, pytest
        from kmeans.errors import WorkerError
        from kmeans.parallel import Workers
        from tests.parallel.tasks import square_or_die_replying
        from tests.parallel.test_executors import make_process_pool

        executor = make_process_pool("fork")
        with Workers(None, executor) as workers, pytest.raises(WorkerError, match="broken"):
            workers.get_runner(False).map(square_or_die_replying, pathlib.Path("died"), range(6))
        for process in executor._processes.values():
            process.kill()
        os._exit(0)  # Such a pool would never shut down.
    """
    tasks.run_script(tmp_path, source)


def test_short_jobs_are_batched_after_timing():
    executor = InlineExecutor()
    with Workers(None, executor) as workers:
        for _ in range(2):
            executor.submitted = 0
            assert workers.get_runner(False).map(tasks.call_function, abs, range(300)) == list(
                range(300)
            )
        assert executor.submitted < 100


def test_shared_object_is_resent_after_cache_miss():
    with Workers(None, InlineExecutor()) as workers:
        for _ in range(3):
            assert workers.get_runner(False).map(tasks.call_function, abs, [-1, -2, -3]) == [
                1,
                2,
                3,
            ]
            cache.drop_cache(workers.get_runner(False)._owner)
