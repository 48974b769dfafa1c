import gc

import pytest

from kmeans import ParallelKMeans
from kmeans.errors import WorkerError
from kmeans.parallel import Workers
from kmeans.parallel.serving import Partitioned
from tests.parallel import tasks
from tests.parallel.contract import RemoteContract

JOBS = [(partition,) for partition in range(4)]


@pytest.fixture
def runner(client):
    with Workers(None, client) as workers:
        client.wait_for_workers(2)
        yield workers.get_runner(False)


@pytest.fixture
def partitions(client):
    """Four partitions, which count their visits."""
    futures = client.map(list, [range(2), range(2, 4), range(4, 5), range(5, 8)], pure=False)
    return Partitioned(futures, lambda number, values: {"values": values, "visits": 0})


def count_visit(partition, job):
    partition["visits"] += 1
    return partition["visits"]


def sum_partition(partition, job, scale=1):
    return job[0] + scale * sum(partition["values"])


class TestDask(RemoteContract):
    pass


def test_partitions_are_pinned_and_graph_does_not_grow(client, runner, partitions):
    gc.collect()  # The tracebacks of earlier tests hold futures.
    assert runner.map(sum_partition, partitions, JOBS, 2) == [2, 11, 10, 39]
    for visits in range(1, 5):
        assert runner.map(count_visit, partitions, JOBS) == [visits] * 4
    pids = [pid for pid, _ in runner.map(tasks.get_worker_id, partitions, JOBS)]
    assert [pids.count(pid) for pid in set(pids)] == [2, 2]
    tasks.wait_until(lambda: len(client.cluster.scheduler.tasks) == 4)


def test_partition_error_is_raised(client, runner):
    with pytest.raises(ZeroDivisionError):
        runner.map(sum_partition, Partitioned([client.submit(divmod, 1, 0)], max), JOBS[:1])


def test_a_large_shared_object_reaches_every_worker(runner):
    assert runner.map(lambda shared, job: len(shared) + job, bytes(1 << 21), [0, 1]) == [
        1 << 21,
        (1 << 21) + 1,
    ]


def test_close_frees_worker_caches(client, partitions):
    before = client.run(tasks.count_worker_caches)
    with Workers(None, client) as workers:
        workers.get_runner(True).map(count_visit, partitions, JOBS)
        assert client.run(tasks.count_worker_caches) != before
    tasks.wait_until(lambda: client.run(tasks.count_worker_caches) == before)


def test_worker_killed_during_task_preserves_results(runner, tmp_path):
    results = runner.map(tasks.square_or_die_once, tmp_path / "died", range(6))
    assert results == [0, 1, 4, 9, 16, 25]
    assert (tmp_path / "died").exists()


def test_partitions_lost_during_reply_are_rebuilt_and_rebalanced(
    client, runner, partitions, tmp_path
):
    def die_replying(partition, job):
        dies = job == (1,) and tasks.create_marker(tmp_path / "died")
        return tasks.DiesWhenPickled() if dies else sum_partition(partition, job)

    assert runner.map(die_replying, partitions, JOBS) == [1, 6, 6, 21]
    assert (tmp_path / "died").exists()
    client.wait_for_workers(2)
    assert len(set(runner.map(tasks.get_worker_id, partitions, JOBS))) == 2


def test_partition_that_kills_every_worker_raises(runner, partitions):
    with pytest.raises(WorkerError, match="died repeatedly"):
        runner.map(lambda partition, job: job == (2,) and tasks.kill_self(), partitions, JOBS)


SURCHARGES = {}


def add_surcharge(a, b):
    return abs(a - b) + SURCHARGES.get((a, b), 0)


@pytest.mark.parametrize("is_collection", [False, True])
def test_module_state_reaches_dask_workers(client, monkeypatch, is_collection):
    monkeypatch.setitem(SURCHARGES, (37.0, 0.0), 1000)
    items = [float(index) for index in range(100)]
    if is_collection:
        items = pytest.importorskip("dask.bag").from_sequence(items, npartitions=2)
    model = ParallelKMeans(add_surcharge, min, executor=client)
    assert model.assign([0.0], items).cost == sum(range(100)) + 1000
