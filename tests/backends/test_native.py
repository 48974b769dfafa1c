"""Native phases give the results of the chunked path, on any number of threads."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kmeans import KMeansFactory, ParallelKMeans
from kmeans.centroids import SphericalMean
from kmeans.distances import Cosine
from kmeans.kernels.jit import job_kernel
from kmeans.kernels.program import Phase, Program, Split
from kmeans.kernels.team import Team

pytestmark = pytest.mark.usefixtures("driver_only")


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    """Kernels run on at most as many threads as there are cores."""
    monkeypatch.setattr("kmeans.kernels.team.get_core_count", lambda: 64)


def make_points(row_count, feature_count):
    rng = np.random.default_rng(0)
    means = rng.normal(scale=2, size=(40, feature_count))
    return means[rng.integers(40, size=row_count)] + rng.normal(size=(row_count, feature_count))


def describe_fit(points, k, weights=None, **options):
    result = KMeansFactory.euclidean(seed=0, **options).fit(k, points, weights=weights)
    history = [
        (each.reassigned, each.moved, np.array(each.centers).tobytes()) for each in result.history
    ]
    return result.labels.tobytes(), result.cost, history


@pytest.mark.parametrize(
    ("shape", "k", "is_weighted", "options"),
    [
        ((40_000, 2), 30, True, {}),
        ((20_000, 2), 9, False, {"trim": 0.01, "scale": "std"}),
        ((6000, 60), 90, False, {}),
    ],
)
def test_results_are_bit_identical_on_any_threads(shape, k, is_weighted, options):
    points = make_points(*shape)
    weights = np.random.default_rng(1).integers(3, size=len(points)) * 0.7 if is_weighted else None
    with ThreadPoolExecutor(2) as executor:
        expected = describe_fit(points, k, weights, executor=executor, **options)
    for workers in 1, 3, 7, 16:
        assert describe_fit(points, k, weights, workers=workers, **options) == expected


def test_sparse_results_are_bit_identical_on_any_threads():
    sparse = pytest.importorskip("scipy.sparse")
    rng = np.random.default_rng(0)
    columns = rng.integers(40, size=(7000, 1)) * 300 + rng.integers(900, size=(7000, 50))
    entries = rng.random(columns.size), (np.arange(7000).repeat(50), columns.ravel())
    matrix = sparse.csr_array(entries)
    results = [
        ParallelKMeans(
            Cosine(), SphericalMean(), seed=0, refine="none", max_passes=3, workers=workers
        ).fit(24, matrix)
        for workers in (1, 7)
    ]
    assert len({(each.cost, np.array(each.centers).tobytes()) for each in results}) == 1
    units = matrix / np.sqrt((matrix * matrix).sum(axis=1))[:, None]
    similarities = units @ np.array(results[0].centers).T
    assert results[0].cost == pytest.approx((1 - similarities.max(axis=1)).sum())


def test_on_pass_can_stop_a_fit():
    points = make_points(40_000, 2)
    options = {"init": points[:30], "workers": 7}
    stopped = describe_fit(points, 30, on_pass=lambda each: each.number == 5, **options)
    assert stopped == describe_fit(points, 30, max_passes=5, **options)


def compute_cost(_):
    return describe_fit(make_points(40_000, 2), 30, workers=3)[1]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_a_forked_process_can_fit():
    expected = compute_cost(None)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map_async(compute_cost, [None]).get(60) == [expected]


@job_kernel
def add_job_index(job, values, buffer_size):
    buffer = np.empty(buffer_size, np.int64)
    for index in range(len(values)):
        buffer[index] = values[index] + job
        values[index] = buffer[index]


@pytest.mark.parametrize("job_count", [1, 5, 9001])
@pytest.mark.parametrize("are_threads_absent", [False, True])
def test_each_job_runs_once(job_count, are_threads_absent, monkeypatch):
    if are_threads_absent:
        monkeypatch.setattr(threading, "get_native_id", lambda: 0)  # As for green threads.
    values = np.zeros(3 * job_count - 1, np.int64)
    call = add_job_index, Split(0, 1), Split(values, 3), 3
    team = Team(7)
    team.run(Program([Phase(job_count, [call])] * 50), seconds=1)
    team.close()
    assert np.array_equal(values, 50 * (np.arange(len(values)) // 3))


def test_a_failed_allocation_raises():
    call = add_job_index, 0, np.zeros(3, np.int64), 1 << 58
    with pytest.raises(MemoryError):
        Team(1).run_phase(1, call)
