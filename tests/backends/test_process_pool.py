"""Bounds stay with the workers, and losing them changes no result."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from kmeans import ParallelKMeans
from kmeans.centroids import Mean, Median
from kmeans.distances import Euclidean, assume_metric
from kmeans.parallel import remote, shared_arrays
from tests.textbook import euclidean, get_result_signature, make_blobs, to_tuples


class CountingExecutor(ProcessPoolExecutor):
    """Counts the bytes of requests and replies, without the items that a late worker is sent."""

    traffic = 0

    def submit(self, function, /, *arguments):
        self._count(arguments[0])
        future = super().submit(function, *arguments)
        future.add_done_callback(lambda done: self._count(done.result()))
        return future

    def _count(self, value):
        self.traffic += len(pickle.dumps(value))


@pytest.fixture(scope="module")
def pool():
    with CountingExecutor(2, multiprocessing.get_context("spawn")) as executor:
        yield executor


@pytest.mark.parametrize("distance", [euclidean, assume_metric(euclidean)], ids=["plain", "metric"])
def test_a_pass_transfers_only_centers_and_partial_sums(pool, monkeypatch, distance):
    # Each job gets the centers, and the number of jobs would follow the machine's load.
    monkeypatch.setattr(remote, "choose_job_count", lambda *_: 2)
    items = to_tuples(make_blobs(6000))
    totals = []
    options = {
        "init": items[:40],
        "max_passes": 4,
        "on_pass": lambda _: totals.append(pool.traffic),
    }
    ParallelKMeans(distance, Mean(), executor=pool, **options).fit(40, items)
    assert 0 < np.median(np.diff(totals)) < len(items) * 40 / 2


@pytest.mark.parametrize("centroid", [Mean(), Median()])
@pytest.mark.parametrize("distance", [euclidean, assume_metric(euclidean), Euclidean()])
def test_workers_that_cannot_share_memory_restore_lost_bounds(
    pool, monkeypatch, distance, centroid
):
    monkeypatch.setattr(shared_arrays.SharedArrays, "_move_to_shared_memory", lambda _: None)
    items = make_blobs(400)
    weights = np.random.default_rng(0).random(400)
    serial, parallel = (
        ParallelKMeans(distance, centroid, seed=0, trim=0.05, **options).fit(
            6, items, weights=weights
        )
        for options in ({"workers": 1}, {"executor": pool})
    )
    assert get_result_signature(parallel) == get_result_signature(serial)
