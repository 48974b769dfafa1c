import multiprocessing
import os
import sys
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor

import pytest

from kmeans.errors import WorkerError
from kmeans.parallel import SERIAL, Workers, adaptive
from kmeans.parallel.pool import ProcessPool
from tests.parallel import tasks
from tests.parallel.contract import RemoteContract, posix_only

SQUARES = [n * n for n in range(12)]


@pytest.fixture(scope="module")
def runner():
    with Workers(2, None) as workers:
        yield workers.get_runner(False)


class TestPool(RemoteContract):
    pass


@pytest.mark.parametrize(
    "task",
    [tasks.square_or_die_once, pytest.param(tasks.square_or_die_replying, marks=posix_only)],
)
def test_worker_killed_during_task_or_reply_preserves_results(runner, tmp_path, task):
    assert runner.map(task, tmp_path / "died", range(12)) == SQUARES
    assert (tmp_path / "died").exists()


def test_a_worker_killed_while_idle_is_replaced(runner):
    [(pid, _)] = runner.map(tasks.get_worker_id, None, [0])
    tasks.kill_process(pid)
    assert runner.map(tasks.call_function, abs, [-1, -2]) == [1, 2]
    pids = {pid for pid, _ in runner.map(tasks.get_worker_id, None, range(6), 0.05)}
    assert len(pids - {pid, os.getpid()}) == 2


def test_error_names_job_that_kills_every_worker(runner):
    with pytest.raises(WorkerError, match=r"job 7 \(exit code -?\d+\)"):
        runner.map(tasks.call_function, lambda job: job == 7 and tasks.kill_self(), range(12))


def test_system_exit_in_task_is_propagated(runner):
    with pytest.raises(SystemExit):
        runner.map(tasks.call_function, sys.exit, [3])


def test_pools_run_concurrently():
    def compute_powers(power):
        with Workers(2, None) as workers:
            return workers.get_runner(False).map(tasks.call_function, lambda n: n**power, range(12))

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(compute_powers, [1, 2])) == [list(range(12)), SQUARES]


@pytest.mark.slow
def test_no_process_thread_or_file_is_leaked(tmp_path):
    source = """
        import sys, threading
        from kmeans.parallel import Workers
        from tests.parallel.tasks import count_open_files, list_worker_processes

        files = []
        for count in (None, 2, 2, 2):
            with Workers(count, None) as workers:
                assert workers.get_runner(False).map(pow, 2, [1, 2]) == [2, 4]
            assert ("loky" in sys.modules) == bool(count)
            assert list_worker_processes() == []
            assert threading.active_count() == 1
            files.append(count_open_files())
        assert len(set(files[1:])) == 1, files
    """
    tasks.run_script(tmp_path, source)


@pytest.mark.parametrize(("releases_gil", "delay"), [(False, 600), (True, 0.01)])
def test_ctrl_c_does_not_wait_for_the_jobs(tmp_path, releases_gil, delay):
    source = f"""
        import os, threading, time
        from tests.parallel.tasks import expect_ctrl_c, list_worker_processes
        from kmeans.parallel import Workers

        def task(shared, job):
            if job == 1:
                os.write(1, b"busy\\n")
            time.sleep({delay})

        expect_ctrl_c()
        try:
            with Workers(2, None) as workers:
                workers.get_runner({releases_gil}).map(task, None, range(100_000))
        except KeyboardInterrupt:
            print(list_worker_processes(), threading.active_count())
    """
    with tasks.start_script(tmp_path, source) as parent:
        assert parent.stdout.readline() == "busy\n"
        tasks.press_ctrl_c(parent, tmp_path)
        assert parent.communicate(timeout=20) == ("[] 1\n", "")


def run_in_daemon():
    adaptive._POOL_START_SECONDS = 0
    adaptive.get_usable_core_count = lambda: 2
    with Workers(None, None) as workers:
        worker_ids = workers.get_runner(False).map(tasks.get_worker_id, None, range(8), 0.01)
    assert {pid for pid, _ in worker_ids} == {os.getpid()}
    with Workers(2, None) as workers, pytest.raises(WorkerError, match=r"daemonic.*=1"):
        workers.get_runner(False).map(tasks.get_worker_id, None, [0])


def test_daemonic_process_runs_locally_or_raises():
    daemon = multiprocessing.get_context("spawn").Process(target=run_in_daemon, daemon=True)
    daemon.start()
    daemon.join()
    assert daemon.exitcode == 0


def test_workers_can_be_stopped_as_they_start_or_exit():
    with ProcessPool(1) as pool:
        unread = pool.submit(len, bytes(1 << 22))  # More than a pipe holds.
    assert unread.done()
    with ProcessPool(1) as pool:
        exited = pool.submit(os._exit, 3)
        assert isinstance(exited.exception(), BrokenExecutor)
        assert pool.kill(exited) is not None


def test_the_pool_is_an_executor():
    with ProcessPool(2) as pool:
        assert isinstance(pool, Executor)
        assert list(pool.map(abs, range(-6, 0))) == [6, 5, 4, 3, 2, 1]


@pytest.mark.slow
def test_joblib_keeps_its_own_loky_and_its_resource_tracker(tmp_path):
    pytest.importorskip("joblib")
    source = """
        import joblib, multiprocessing
        from kmeans.parallel import Workers

        before = multiprocessing.get_context("loky")
        for _ in range(2):
            with Workers(2, None) as workers:
                assert workers.get_runner(False).map(pow, 2, [1, 2]) == [2, 4]
            assert multiprocessing.get_context("loky") is before
            assert joblib.Parallel(2)(joblib.delayed(abs)(n) for n in (-1, -2)) == [1, 2]
    """
    tasks.run_script(tmp_path, source)


@pytest.mark.parametrize("count", [None, 2])
def test_frozen_app_runs_serially(monkeypatch, count):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    with Workers(count, None) as workers:
        assert workers.get_runner(False) is SERIAL
