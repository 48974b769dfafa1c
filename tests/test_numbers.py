"""Floating-point precision, and functions that are not valid distances."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from kmeans import Fold, FunctionError, KMeansFactory, ParallelKMeans, Predictor
from kmeans.backends.dense import rows as float_rows
from kmeans.centroids import Mean, Medoid, NearestToMean
from kmeans.distances import Euclidean, assume_metric
from tests.textbook import make_blobs

TIMESTAMP = 1_700_000_000_123.0


def make_corner_clusters(point_count):
    rng = np.random.default_rng(0)
    labels = np.arange(point_count) % 4
    return np.column_stack(divmod(labels, 2)) + rng.normal(0, 0.05, (point_count, 2)), labels


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("step", [0, 1e11], ids=["constant", "constant in each cluster"])
def test_large_constant_column_adds_no_cost(container, step):
    points, labels = make_corner_clusters(100_000)
    timestamped = container(np.column_stack([points, TIMESTAMP + step * labels]))
    result = KMeansFactory.euclidean(seed=0).fit(4, timestamped)
    assert result.cost == pytest.approx(KMeansFactory.euclidean(seed=0).fit(4, points).cost)


def test_large_constant_column_is_exact_in_streams_and_direct_centroid_calls():
    points, _ = make_corner_clusters(100_000)
    timestamped = np.column_stack([points, np.full(len(points), TIMESTAMP)])
    predictor = KMeansFactory.euclidean(seed=0).fit_stream(4, np.array_split(timestamped, 7))
    assert [center[2] for center in predictor.centers] == [TIMESTAMP] * 4
    assert Mean()(timestamped)[2] == TIMESTAMP
    assert_array_equal(NearestToMean()(timestamped)[:2], NearestToMean()(points))


@settings(max_examples=25)
@given(
    st.integers(0, 99),
    st.floats(-1e18, 1e18).filter(lambda value: not 0 < abs(value) < 1e-100),
    st.sampled_from([Euclidean(), math.dist]),
    st.sampled_from([1, 3]),
    st.booleans(),
)
def test_labels_are_independent_of_constant_column_and_workers(
    seed, value, distance, workers, is_weighted
):
    rng = np.random.default_rng(seed)
    points = make_blobs(200) + rng.random((200, 1))
    weights = rng.random(200) if is_weighted else None
    padded = np.insert(points, seed % 3, value, axis=1)
    workers = workers if isinstance(distance, Euclidean) else 1
    expected, actual = (
        ParallelKMeans(distance, Mean(), power=2, seed=seed, workers=worker_count).fit(
            5, rows, weights=weights
        )
        for rows, worker_count in ((points, 1), (padded, workers))
    )
    assert_array_equal(actual.labels, expected.labels)
    assert actual.cost == pytest.approx(expected.cost)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_float64_centers_are_not_rounded_for_float32_items(container):
    centers = np.array([[1.7e9 + 60], [1.7e9 + 10]])
    items = container(np.float32([[1.7e9]]))
    predictor = Predictor(centers, Euclidean())
    assert predictor.transform(items).tolist() == [[60, 10]]
    assert predictor.predict(items).tolist() == [1]
    assigned = KMeansFactory.euclidean().assign(centers, items)
    assert_array_equal(assigned.centers, centers)
    assert assigned.cost == assigned.assign(items).cost == 100


@pytest.mark.parametrize(
    "sampling_threshold", [float_rows.MAX_COPIED_VALUES, 1000], ids=["default", "sampled"]
)
@pytest.mark.parametrize("seed", range(4))
def test_small_distant_cluster_is_found_in_large_input(monkeypatch, sampling_threshold, seed):
    monkeypatch.setattr(float_rows, "MAX_COPIED_VALUES", sampling_threshold)
    rng = np.random.default_rng(seed)
    points = (
        rng.standard_normal((600_000, 2), "f4") + np.float32(np.arange(600_000) % 3 * 9)[:, None]
    )
    points[rng.integers(len(points), size=5)] += 1e5
    assert KMeansFactory.euclidean(seed=seed).fit(4, points).sizes.min() == 5


@dataclass(frozen=True)
class Canberra:
    is_metric: bool
    fold = Fold(lambda x, c: abs(x - c) / (abs(x) + abs(c)))

    def __call__(self, item, center):
        return float(self.fold.between(item, center))


@pytest.mark.parametrize("is_metric", [False, True])
def test_nan_fold_term_error_names_the_item(is_metric):
    points = np.random.default_rng(0).random((100, 8)) + 1
    points[[5, 57], 3] = 0
    predictor = Predictor(points[[1, 5]], Canberra(is_metric))
    model = ParallelKMeans(Canberra(is_metric), Medoid(), init=predictor.centers)
    for call in (predictor.predict, predictor.transform, lambda items: model.fit(2, items)):
        with pytest.raises(FunctionError, match=r"term nan in column 3 for the item items\[47\]"):
            call(points[10:])
    assert_allclose(predictor.transform(points[:2])[1, 0], 0)


@pytest.mark.parametrize("wrap", [lambda f: f, assume_metric])
@pytest.mark.parametrize("centroid", [Medoid(), Mean()])
def test_similarity_function_is_rejected(wrap, centroid):
    model = ParallelKMeans(wrap(lambda a, b: 1 / (1 + abs(a - b))), centroid)
    with pytest.raises(FunctionError, match=r"farther from themselves.*similarity"):
        model.fit(3, range(50))


def test_nonzero_self_distance_is_allowed():
    model = KMeansFactory.medoids(lambda a, b: 5 + abs(a - b), seed=0)
    assert sorted(model.run(2, [0, 1, 2, 20, 21, 22])) == [1, 21]
