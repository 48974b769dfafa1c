"""Columns in unlike units are scaled as scikit-learn's scalers would, and the scales are kept."""

import pickle
from operator import itemgetter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import RobustScaler, StandardScaler

from kmeans import ParallelKMeans, Predictor
from kmeans.centroids import DBA, GeometricMedian, Mean, Median, Medoid, NearestToMean, Prototype
from kmeans.distances import DTW, Euclidean, Gower, Manhattan, SciPy, assume_symmetric, by
from kmeans.sklearn import KMeans
from tests.textbook import make_blobs

ITEMS = make_blobs(300, 4) * [1, 1e3, 1e-3, 50] + [0, 1e5, 1, 0]
FRAME = pd.DataFrame(ITEMS, columns=list("abcd"))


@pytest.mark.parametrize(("scale", "scaler"), [("std", StandardScaler), ("robust", RobustScaler)])
@pytest.mark.parametrize(
    ("norm", "centroid"),
    [
        (Euclidean, Mean()),
        (Euclidean, GeometricMedian()),
        (Euclidean, NearestToMean()),
        (Euclidean, Medoid()),
        (Manhattan, Median()),
    ],
)
def test_fit_matches_fit_on_scaled_array(norm, centroid, scale, scaler):
    weights = np.arange(300) % 3 + 1
    scaler = scaler().fit(ITEMS.repeat(weights, axis=0))
    scaled = scaler.transform(ITEMS)
    actual, expected = (
        ParallelKMeans(distance, centroid, init=items[:4], tol=0).fit(4, items, weights=weights)
        for distance, items in ((norm(scale=scale), ITEMS), (norm(), scaled))
    )
    assert_array_equal(actual.labels, expected.labels)
    assert actual.cost == pytest.approx(expected.cost)
    assert_allclose(scaler.transform(actual.centers), expected.centers, atol=1e-6)
    restored = pickle.loads(pickle.dumps(actual.predictor))
    assert_allclose(restored.distance.scale, scaler.scale_)
    assert_allclose(
        restored.transform(ITEMS[:9]), expected.predictor.transform(scaled[:9]), atol=1e-6
    )


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 18])
def test_quartiles_of_few_items(count):
    actual = Euclidean(scale="robust").prepare(ITEMS[:count]).scale
    assert_allclose(actual, RobustScaler().fit(ITEMS[:count]).scale_)


def test_constant_empty_and_rare_value_columns():
    rare = np.arange(100) == 0
    noise = np.where(np.arange(100) % 2, 0.1 + 0.2, 0.3)
    items = np.column_stack([np.full(100, 1e12 + 0.1), noise, np.full(100, np.nan), rare])
    for scale in ("std", "robust"):
        actual = Euclidean(scale=scale, missing="skip").prepare(items).scale
        assert_allclose(actual, [1, 1, np.inf, rare.std()])


def test_every_form_of_input_gives_one_result():
    def fit(items, scale="std", key=None):
        distance = Euclidean(scale=scale)
        model = ParallelKMeans(by(key, distance) if key else distance, NearestToMean(), seed=0)
        return model.fit(3, items).distances

    expected = fit(ITEMS)
    deviations = FRAME.std(ddof=0)
    for actual in (
        fit(FRAME, deviations[::-1]),
        fit(FRAME, dict(deviations)),
        fit(list(FRAME.itertuples(index=False)), dict(deviations)),
        fit(ITEMS.tolist(), ITEMS.std(axis=0)),
        fit([{"at": row} for row in ITEMS], key=itemgetter("at")),
    ):
        assert_allclose(actual, expected)


def test_float32_stays_float32_unless_it_would_overflow():
    model = ParallelKMeans(Euclidean(scale="std"), Mean(), seed=0)
    assert model.fit(3, make_blobs(99, 4).astype("f4")).centers[0].dtype == np.float32
    items = np.array([[0], [1], [1e20]], "f4")
    actual = Predictor(items[:1], Euclidean(scale=[1e-30])).transform(items)
    assert_allclose(actual[:, 0], [0, 1e30, 1e50], rtol=1e-6)


def test_sparse_rows_are_scaled_like_dense_ones():
    items = ITEMS * (np.random.default_rng(0).random(ITEMS.shape) < 0.6)
    model = ParallelKMeans(Euclidean(scale="std"), Mean(), init=items[:3], tol=0)
    assert_allclose(model.run(3, sparse.csr_array(items)), model.run(3, items))
    with pytest.raises(ValueError, match="needs dense rows"):
        ParallelKMeans(Euclidean(scale="robust"), Mean()).fit(3, sparse.csr_array(items))


def test_a_stream_and_the_estimator_keep_the_scales():
    distance = Euclidean(scale="std")
    stream = ParallelKMeans(distance, Mean(), seed=0).fit_stream(3, [ITEMS[:200], ITEMS[200:]])
    assert_allclose(stream.distance.scale, ITEMS[:200].std(axis=0))
    estimator = KMeans(3, distance=distance, random_state=0).fit(FRAME)
    assert estimator.power_ == 2
    assert estimator.score(FRAME) == pytest.approx(-estimator.inertia_)
    assert_array_equal(estimator.predict(FRAME[:5]), estimator.labels_[:5])


@pytest.mark.parametrize(
    ("scale", "message"),
    [
        ("minmax", 'Give "std", "robust"'),
        (2.0, "a number for each column"),
        ([1, 0, 1, 1], r"scale\[1\] is 0"),
        ([1, 2], "for 2 columns, but the items have 4"),
        ({"e": 2}, "names the column 'e'"),
    ],
)
def test_invalid_scale_raises(scale, message):
    with pytest.raises(ValueError, match=message):
        ParallelKMeans(Euclidean(scale=scale), Mean()).fit(2, FRAME)


def test_unprepared_scale_raises():
    distance = Euclidean(scale="std")
    for call in (lambda: distance([0], [1]), lambda: Predictor(ITEMS, distance).predict(ITEMS)):
        with pytest.raises(ValueError, match="has not learned"):
            call()
    assert (repr(distance), repr(Euclidean())) == ("Euclidean(scale='std')", "Euclidean()")


@pytest.mark.parametrize("zeros", [0, 300])
def test_robust_gower_clips_outliers(zeros):
    rng = np.random.default_rng(0)
    incomes = [*[0.0] * zeros, *rng.normal(20, 1, 30), *rng.normal(60, 1, 30), 1e7]
    items = [{"income": income, "age": rng.random()} for income in incomes]
    distance = pickle.loads(pickle.dumps(Gower(scale="robust").prepare(items)))
    poor, rich, huge = ({"income": income, "age": 0} for income in (20, 60, 1e9))
    assert Gower().prepare(items)(poor, rich) < 1e-5
    assert 0.1 < distance(poor, rich) < distance(poor, huge) <= 0.5
    result = ParallelKMeans(Gower(scale="robust"), Prototype(), seed=0).fit(3, items)
    table = [[distance(item, center) for center in result.centers] for item in items[-20:]]
    assert_allclose(result.distances[-20:], np.min(table, axis=1))


def test_robust_gower_equals_default_without_outliers():
    items = np.random.default_rng(0).random((50, 3))
    usual, robust = (Gower(scale=scale).prepare(items) for scale in ("range", "robust"))
    assert usual(*items[:2]) == robust(*items[:2])


def test_normalized_dtw_is_invariant_to_offset_and_scale():
    rng = np.random.default_rng(0)
    distance = DTW(3, normalize=True)
    a = rng.normal(size=(20, 2))
    b = rng.normal(size=(25, 2))
    expected = DTW(3)(*((series - series.mean(axis=0)) / series.std(axis=0) for series in (a, b)))
    assert distance(a * [5, 1e-200] + [1e3, 0], b) == pytest.approx(expected)
    assert distance([0.3, 0.1 + 0.2, 0.3], [7.0]) == 0


def test_normalized_dtw_fit_is_invariant_to_offset_and_scale():
    rng = np.random.default_rng(0)
    steps = np.linspace(0, 6, 30)
    shapes = np.array([np.sin(steps), steps] * 10) + rng.normal(0, 0.1, (20, 30))
    moved = shapes * rng.uniform(0.1, 100, (20, 1)) + rng.normal(0, 1e3, (20, 1))
    model = ParallelKMeans(DTW(normalize=True), DBA(), seed=0)
    plain = model.fit(2, shapes)
    result = model.fit(2, moved)
    assert result.cost == pytest.approx(plain.cost)
    assert_array_equal(result.labels == result.labels[0], np.arange(20) % 2 == 0)
    assert_allclose(np.std(result.centers, axis=1), 1)
    assert result.cost < model.assign(moved[:2], moved).cost


@pytest.mark.parametrize(
    ("distance", "form"),
    [
        (Euclidean(scale="std"), np.array),
        (Euclidean(scale="std"), sparse.csr_array),
        (Manhattan(scale="robust", missing="skip"), lambda x: np.where(x % 1 < 0.1, np.nan, x)),
        (by(itemgetter(0, 1), Euclidean(scale="robust")), np.array),
        (assume_symmetric(Gower()), pd.DataFrame),
        (Gower(scale="robust"), lambda x: pd.DataFrame(np.maximum(x - ITEMS[:40].mean(0), 0) ** 4)),
        (SciPy("seuclidean"), np.array),
        (SciPy("mahalanobis"), np.array),
    ],
)
def test_learned_statistics_use_frequency_weights(distance, form):
    items = ITEMS[:40].copy()
    repeats = np.arange(40) ** 2 % 7
    items[0] *= 1e12  # It has no weight.
    model = ParallelKMeans(distance, Medoid())
    probes = form(ITEMS[40:50])

    def compute_distances(rows, weights=None):
        return model.assign(form(ITEMS[50:52]), form(rows), weights=weights).transform(probes)

    expected = compute_distances(items.repeat(repeats, axis=0))
    assert_allclose(compute_distances(items, iter(repeats)), expected, rtol=1e-9)
    assert_allclose(compute_distances(items, repeats / 1000), expected, rtol=1e-9)
