"""Vectors with missing values, against brute force."""

import pickle
from operator import itemgetter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics.pairwise import nan_euclidean_distances

from kmeans import ParallelKMeans, Predictor
from kmeans.centroids import GeometricMedian, Mean, Median, Medoid, NearestToMean, SphericalMean
from kmeans.distances import Euclidean, Manhattan, by
from kmeans.sklearn import KMeans
from tests.textbook import make_blobs

SKIP = Euclidean(missing="skip")
nan = np.nan


def make_blobs_with_nan(count, width, missing_fraction=0.25, seed=0):
    """No two rows lack a shared column, and none is empty."""
    items = make_blobs(count, width, seed=seed)
    items[:, 1:][np.random.default_rng(seed).random((count, width - 1)) < missing_fraction] = nan
    return items


def compute_expected_distances(items, centers, power):
    terms = np.abs(items[:, None] - np.array(centers)) ** power
    return (np.nanmean(terms, axis=2) * items.shape[1]) ** (1 / power)


@pytest.mark.parametrize(("width", "k"), [(3, 4), (19, 9), (19, 150), (100, 20)])
@pytest.mark.filterwarnings("ignore:.*slice")
def test_iterations_match_reference_implementation(width, k):
    items = make_blobs_with_nan(3000, width)
    model = ParallelKMeans(SKIP, Mean(), init=items[:k], tol=0, max_passes=8)
    result = model.fit(k, items)
    centers = items[:k]
    for _ in range(result.passes):
        labels = nan_euclidean_distances(items, centers).argmin(axis=1)
        centers = np.array([np.nanmean(items[labels == j], axis=0) for j in range(k)])
    expected = nan_euclidean_distances(items, centers)
    assert_allclose(result.centers, centers)
    assert_array_equal(result.labels, expected.argmin(axis=1))
    assert_array_equal(result.predict(items), result.labels)
    assert_allclose(result.distances, expected.min(axis=1), atol=1e-6)
    assert_allclose(result.predictor.transform(items), expected, atol=1e-6)


def test_center_distances_do_not_prune_with_missing_values():
    rng = np.random.default_rng(0)
    items = rng.normal(size=(20_000, 3)) + np.outer(rng.integers(3, size=20_000), [0.5, 50, 0])
    items[::2, 1] = nan
    result = ParallelKMeans(SKIP, Mean(), seed=0).fit(3, items)
    assert_array_equal(
        result.labels, compute_expected_distances(items, result.centers, 2).argmin(axis=1)
    )


@pytest.mark.parametrize(
    ("norm", "centroid", "summary"),
    [(Euclidean, Mean(), np.nanmean), (Manhattan, Median(), np.nanmedian)],
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_centers_skip_missing_values_and_are_unscaled(norm, centroid, summary, is_weighted):
    items = make_blobs_with_nan(400, 3) * [1, 100, 0.01]
    repeats = np.arange(400) % 4 if is_weighted else np.ones(400, int)
    model = ParallelKMeans(norm(scale="std", missing="skip"), centroid, seed=0, tol=0)
    result = model.fit(4, items, weights=repeats / 10)
    scales = np.nanstd(items.repeat(repeats, axis=0), axis=0)
    for label, center in enumerate(result.centers):
        members = items.repeat(repeats * (result.labels == label), axis=0)
        assert_allclose([center, centroid(members)], [summary(members, axis=0)] * 2)
    expected = compute_expected_distances(items / scales, result.centers / scales, result.power)
    assert_allclose(result.distances, expected.min(axis=1))
    assert_allclose(pickle.loads(pickle.dumps(result.predictor)).transform(items), expected)
    assert result.predictor.distance(items[7], result.centers[1]) == pytest.approx(expected[7, 1])


@pytest.mark.parametrize("centroid", [Mean(), Median()])
def test_center_is_nan_where_its_cluster_has_no_value(centroid):
    items = np.array([[0, nan, nan], [1, nan, nan], [6, 5, nan], [10, 5, nan], [11, 7, nan]])
    model = ParallelKMeans(SKIP, centroid, init=[[5, 5, 0], [15, 5, 0]], tol=0)
    centers = model.fit(2, items, weights=[0.7, 0.7, 0.1, 0.3, 0.3]).centers
    assert_allclose(centers[0], [0.5, nan, nan])


def test_vectors_without_shared_columns_have_the_typical_distance():
    items = np.array([[0, nan], [2, nan], [nan, 0], [nan, 4]])
    distance = SKIP.prepare(items)
    assert distance(items[0], items[2]) == pytest.approx((2 * 1 + 2 * 4) ** 0.5)
    actual = Predictor(items[:1], distance).transform(items)[:, 0]
    assert_allclose(actual, [0, 8**0.5, 10**0.5, 10**0.5])


@pytest.mark.parametrize("centroid", [Medoid(), NearestToMean()])
def test_missing_values_do_not_favor_a_center(centroid):
    items = np.random.default_rng(0).normal(size=(60, 3)) * [0.01, 1, 1]
    items[30:, 0] += 20
    items[::5, 1:] = nan
    result = ParallelKMeans(SKIP, centroid, seed=0).fit(2, items)
    assert np.isfinite(result.centers).all()
    assert_allclose(
        result.distances, compute_expected_distances(items, result.centers, 2).min(axis=1)
    )


@pytest.mark.parametrize("centroid", [Medoid(), NearestToMean()])
def test_keys_may_have_missing_values(centroid):
    items = make_blobs_with_nan(90, 3)
    distance = Euclidean(scale="std", missing="skip")
    keyed = ParallelKMeans(by(itemgetter("at"), distance), centroid, seed=0)
    expected = ParallelKMeans(distance, centroid, seed=0).fit(3, items).distances
    assert_allclose(keyed.fit(3, [{"at": row} for row in items]).distances, expected)


def test_missing_value_representations_are_equivalent():
    items = make_blobs_with_nan(100, 3)
    model = ParallelKMeans(SKIP, Mean(), seed=0)
    frame = pd.DataFrame(items).astype("Float64")
    expected = model.run(3, items)
    nones = np.where(np.isnan(items), None, items).tolist()
    for given in (frame, frame.astype(object).to_numpy(), nones, np.ma.masked_invalid(items)):
        assert_array_equal(model.run(3, given), expected)


def test_stream_and_estimator_skip_missing_values():
    items = make_blobs_with_nan(900, 3)
    stream = ParallelKMeans(SKIP, Mean(), seed=0).fit_stream(1, np.array_split(items, 3))
    assert_allclose(stream.centers[0], np.nanmean(items, axis=0))
    estimator = KMeans(3, distance=SKIP, random_state=0).fit(items)
    assert estimator.score(items) == pytest.approx(-estimator.inertia_)


@pytest.mark.parametrize(
    ("distance", "centroid", "items", "message"),
    [
        (Euclidean(), Mean(), [[0, 1], [2, nan]], r'items\[1\] has NaN.*missing="skip"'),
        (Euclidean(scale="std"), Mean(), [[0, 1], [2, nan]], 'missing="skip"'),
        (SKIP, Mean(), [[nan, nan]], "skips every item"),
        (SKIP, Mean(), [[nan, 1], [0, np.inf]], r"items\[1\] has inf in column 1"),
        (SKIP, Mean(), sparse.eye_array(2), "zero, not missing"),
        (SKIP, GeometricMedian(), np.eye(2), "needs every coordinate"),
        (SKIP, SphericalMean(), np.eye(2), "needs every coordinate"),
    ],
)
def test_unsupported_missing_values_raise(distance, centroid, items, message):
    with pytest.raises(ValueError, match=message):
        ParallelKMeans(distance, centroid).fit(1, items)


def test_unchanged_center_with_nan_is_not_counted_as_moved():
    items = [[0, np.nan], [2, np.nan], [10, 1], [12, 3]]
    model = ParallelKMeans(Euclidean(missing="skip"), Mean(), init=[[1, np.nan], [10, 1]])
    assert model.fit(2, items).history[0].moved == 1


@pytest.mark.parametrize("centroid", [Mean(), Median(), Medoid(), NearestToMean()])
def test_row_without_values_gets_label_minus_one(centroid):
    items = make_blobs_with_nan(200, 3)
    is_empty = np.arange(200) % 7 == 0
    items[is_empty] = nan
    model = ParallelKMeans(Euclidean(scale="std", missing="skip"), centroid, init=items[1:4], tol=0)
    result = model.fit(3, items)
    assert_array_equal(result.labels < 0, is_empty)
    assert result.cost == pytest.approx(model.fit(3, items[~is_empty]).cost)
    for _ in range(2):  # The second call uses cached centers.
        assert_array_equal(result.predict(items), result.labels)
        assert result.nearest(items[:1], 2)[0].tolist() == [[-1, -1]]


def test_stream_skips_rows_without_values():
    items = make_blobs_with_nan(90, 3)
    items[0] = nan
    stream = ParallelKMeans(SKIP, Mean(), seed=0).fit_stream(1, [items[:9], items[:1], items[9:]])
    assert_allclose(stream.centers[0], np.nanmean(items, axis=0))
