"""Fits through the public interface, with unpicklable functions and killed workers."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import numpy as np
import pytest

from kmeans import KMeansFactory, ParallelKMeans
from kmeans.errors import WorkerError
from kmeans.parallel import adaptive
from tests.parallel import tasks

ITEMS = [float(base + n % 5) for base in (0, 100, 200) for n in range(200)]
CENTERS = [2.0, 102.0, 202.0]


def compute_difference(item, center):
    return abs(item - center)


def test_unpicklable_distance_runs_locally_or_raises(monkeypatch):
    monkeypatch.setattr(adaptive, "_POOL_START_SECONDS", 0)
    monkeypatch.setattr(adaptive, "_ROUND_TRIP_SECONDS", 0)
    lock = threading.Lock()

    def locked_distance(item, center):
        with lock:
            return compute_difference(item, center)

    assert sorted(ParallelKMeans(locked_distance, fmean, seed=0).run(3, ITEMS)) == CENTERS
    with pytest.raises(WorkerError, match=r"_thread\.lock.*workers=1"):
        ParallelKMeans(locked_distance, fmean, seed=0, workers=2).run(3, ITEMS)


def test_an_unguarded_script_gets_its_own_classes_back(tmp_path):
    source = """
        from tests.parallel.tasks import list_worker_processes
        from dataclasses import dataclass
        from kmeans import ParallelKMeans

        @dataclass(slots=True)
        class Order:
            price: float

        model = ParallelKMeans(
            lambda a, b: abs(a.price - b.price),
            lambda cluster: Order(sum(order.price for order in cluster) / len(cluster)),
            seed=0,
            workers=2,
        )
        centers = model.run(2, [Order(price) for price in (1, 3, 50, 52) * 100])
        assert sorted(centers, key=lambda order: order.price) == [Order(2), Order(51)]
        assert all(type(center) is Order for center in centers)
        assert list_worker_processes() == []
    """
    tasks.run_script(tmp_path, source)


def test_killed_workers_preserve_result(tmp_path):
    caller = os.getpid()

    def die_once(name):
        if os.getpid() != caller and tasks.create_marker(tmp_path / name):
            tasks.kill_self()

    def distance(item, center):
        if item == 103:
            die_once("distance")
        return compute_difference(item, center)

    def centroid(cluster):
        die_once("centroid")
        return fmean(cluster)

    expected, actual = (
        ParallelKMeans(distance, centroid, seed=0, workers=n).fit(3, ITEMS) for n in (1, 2)
    )
    assert {path.name for path in tmp_path.iterdir()} == {"distance", "centroid"}
    assert sorted(actual.centers) == CENTERS
    assert (actual.labels.tolist(), actual.cost) == (expected.labels.tolist(), expected.cost)


def test_item_that_kills_every_worker_raises():
    caller = os.getpid()

    def distance(item, center):
        if item == 103 and os.getpid() != caller:
            tasks.kill_self()
        return compute_difference(item, center)

    with pytest.raises(WorkerError, match="died repeatedly"):
        ParallelKMeans(distance, fmean, seed=0, workers=2).fit(3, ITEMS)


OBJECTS = """
    def distance(a, b, caller=os.getpid()):
        if os.getpid() != caller:
            os.write(1, b"busy\\n")
            time.sleep(600)
        return abs(a - b)

    fit = lambda: ParallelKMeans(distance, min, workers=2).fit(3, range(1000))
"""
VECTORS = """
    def report_pass(record, passes=itertools.count()):
        if next(passes) == 3:
            print("busy")

    model = KMeansFactory.euclidean(seed=0, workers=2, restarts=10_000, on_pass=report_pass)
    fit = lambda: model.fit(50, numpy.random.default_rng(0).random((50_000, 8)))
"""


@pytest.mark.parametrize("setup", [OBJECTS, VECTORS], ids=["objects", "compiled"])
def test_ctrl_c_stops_fit_and_workers(tmp_path, setup):
    source = f"""
    import itertools, os, threading, time, numpy
    from tests.parallel.tasks import expect_ctrl_c, list_worker_processes
    from kmeans import KMeansFactory, ParallelKMeans
    {setup}
    expect_ctrl_c()
    try:
        fit()
    except KeyboardInterrupt:
        print("left:", list_worker_processes(), threading.active_count())
    """
    with tasks.start_script(tmp_path, source) as process:
        assert process.stdout.readline() == "busy\n"
        tasks.press_ctrl_c(process, tmp_path)
        output, errors = process.communicate(timeout=20)
    assert errors == ""
    assert output.endswith("left: [] 1\n")


def test_one_model_fits_concurrently():
    items = np.random.default_rng(0).random((20_000, 4))
    expected = KMeansFactory.euclidean(seed=0, workers=1).fit(5, items)
    model = KMeansFactory.euclidean(seed=0, workers=2)
    with ThreadPoolExecutor(3) as threads:
        for result in threads.map(model.fit, [5] * 3, [items] * 3):
            assert np.array_equal(result.labels, expected.labels)
