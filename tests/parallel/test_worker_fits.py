"""A seed gives a bitwise identical result for any workers or executor."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

from kmeans import KMeansFactory, ParallelKMeans
from kmeans.centroids import DBA, Mean, Medoid
from kmeans.distances import DTW, assume_metric
from tests import textbook
from tests.textbook import (
    BatchedMinkowski,
    euclidean,
    get_result_signature,
    make_blobs,
    mean,
    to_tuples,
)


@pytest.fixture(scope="module")
def worker_options():
    spawn = multiprocessing.get_context("spawn")
    with ThreadPoolExecutor(3) as threads, ProcessPoolExecutor(2, spawn) as processes:
        yield [{"workers": None}, {"executor": threads}, {"executor": processes}]


@pytest.mark.parametrize(
    ("distance", "centroid", "options"),
    [
        (euclidean, mean, {"trim": 0.05}),
        (assume_metric(euclidean), Mean(), {"memory": 0}),
        (BatchedMinkowski(), Medoid(), {}),
    ],
    ids=["plain", "metric", "medoids"],
)
def test_object_fit_is_independent_of_workers(worker_options, distance, centroid, options):
    items = to_tuples(make_blobs(300))
    first, *others = (
        ParallelKMeans(distance, centroid, seed=5, **options, **worker_option).fit(6, items)
        for worker_option in [{"workers": 1}, *worker_options]
    )
    for other in others:
        assert (get_result_signature(other), other.distance_calls) == (
            get_result_signature(first),
            first.distance_calls,
        )


def test_chunked_vector_fit_is_independent_of_workers(worker_options):
    matrix = make_blobs(30_000, 56)
    weights = np.random.default_rng(0).random(len(matrix))
    first, *others = (
        KMeansFactory.euclidean(seed=5, **worker_option).fit(7, matrix, weights=weights)
        for worker_option in [{"workers": 1}, {"workers": 2}, {"workers": 5}, *worker_options]
    )
    assert all(get_result_signature(other) == get_result_signature(first) for other in others)


def test_chunked_fit_matches_reference_implementation():
    matrix = make_blobs(160_000)
    labels, centers, _ = textbook.run_lloyd(matrix, matrix[:5], passes=4)
    result = KMeansFactory.euclidean(init=matrix[:5], max_passes=4, workers=3).fit(5, matrix)
    assert np.array_equal(result.labels, labels)
    np.testing.assert_allclose(result.centers, centers)


def test_tied_restarts_are_independent_of_workers():
    corners = [(0, 0), (0, 1), (1, 0), (1, 1)]
    first, *others = (
        KMeansFactory.euclidean(seed=2, restarts=8, workers=workers).fit(2, corners)
        for workers in (1, 2, 5)
    )
    assert first.cost == pytest.approx(1)
    assert all(get_result_signature(other) == get_result_signature(first) for other in others)


def test_parallel_restarts_match_sequential_restarts(worker_options):
    matrix = make_blobs(2000)
    options = {"seed": 3, "restarts": 6, "refine": "none", "init": "random"}
    sequential = KMeansFactory.euclidean(on_pass=lambda _: None, **options).fit(9, matrix)
    for worker_option in worker_options:
        actual = KMeansFactory.euclidean(**options, **worker_option).fit(9, matrix)
        assert (get_result_signature(actual), actual.passes) == (
            get_result_signature(sequential),
            sequential.passes,
        )


def test_dba_fit_is_independent_of_workers(worker_options):
    series = np.random.default_rng(0).normal(size=(60, 150)).cumsum(axis=1)
    first, *others = (
        ParallelKMeans(DTW(), DBA(), seed=0, max_passes=2, refine="none", **worker_option).fit(
            2, series
        )
        for worker_option in [{"workers": 1}, *worker_options]
    )
    assert all(get_result_signature(other) == get_result_signature(first) for other in others)
