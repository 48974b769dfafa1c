import pickle
import subprocess
import sys
import tracemalloc
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

from kmeans import FewerClustersWarning, KMeansFactory, ParallelKMeans
from kmeans.centroids import DBA, GeographicMean, Medoid, Mode, Prototype
from kmeans.distances import (
    DTW,
    Chebyshev,
    Cosine,
    Euclidean,
    Gower,
    Hamming,
    Haversine,
    Levenshtein,
    Manhattan,
    by,
)
from kmeans.sklearn import KMeans

X, Y = make_blobs(150, 4, centers=3, random_state=0)
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, len(X))


def expected_failures(_):
    reason = "Seeding draws differently from weights and from shuffled repeats, as scikit-learn's."
    return {f"check_sample_weight_equivalence_on_{f}_data": reason for f in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore::kmeans.FewerClustersWarning")
@parametrize_with_checks([KMeans()], expected_failed_checks=expected_failures)
def test_the_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, pd.DataFrame, sparse.csc_matrix])
def test_same_init_matches_scikit_learn(form):
    actual, reference = (
        cls(5, init=X[:5], n_init=1, tol=0).fit(form(X), sample_weight=WEIGHTS)
        for cls in (KMeans, cluster.KMeans)
    )
    np.testing.assert_array_equal(actual.labels_, reference.labels_)
    np.testing.assert_allclose(actual.cluster_centers_, reference.cluster_centers_)
    assert actual.n_iter_ == reference.n_iter_
    assert actual.inertia_ == pytest.approx(reference.inertia_)
    new = form(X + 0.5)
    np.testing.assert_array_equal(actual.predict(new), reference.predict(new))
    np.testing.assert_allclose(actual.transform(new), reference.transform(new))
    for weights in (None, 2, WEIGHTS):
        assert actual.score(new, None, weights) == pytest.approx(
            reference.score(new, None, weights)
        )


def test_all_scikit_learn_parameters_are_accepted():
    assert KMeans(**cluster.KMeans().get_params()).fit(X).cluster_centers_.shape == (8, 4)


@pytest.mark.parametrize("jobs", [None, -1, -2, 1, 2])
def test_a_random_state_is_the_models_seed(jobs):
    expected = KMeansFactory.euclidean(seed=3).fit(7, X).labels
    np.testing.assert_array_equal(KMeans(7, random_state=3, n_jobs=jobs).fit_predict(X), expected)


def test_a_seeding_function_is_called_as_scikit_learn_calls_it():
    starts = []

    def init(items, n_clusters, random_state):
        starts.append(random_state.randint(100))
        return items[starts[-1] :][:n_clusters]

    KMeans(3, init=init, random_state=np.random.RandomState(0)).fit(X)
    assert len(starts) == 10 and len(set(starts)) > 1


def test_n_iter_does_not_exceed_max_iter():
    assert KMeans(20, max_iter=1, random_state=0).fit(X).n_iter_ == 1


def test_it_works_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0)).set_output(
        transform="pandas"
    )
    grid = {"kmeans__n_clusters": [2, 3, 6], "kmeans__distance": [None, Manhattan()]}
    search = GridSearchCV(pipeline, grid, scoring="adjusted_rand_score", cv=2, error_score="raise")
    assert search.fit(X, Y).best_params_["kmeans__n_clusters"] == 3
    assert list(search.transform(X).columns) == ["kmeans0", "kmeans1", "kmeans2"]


def test_the_centroid_follows_the_distance():
    medians = KMeans(1, distance=Manhattan()).fit(X)
    np.testing.assert_allclose(medians.cluster_centers_[0], np.median(X, axis=0))
    assert medians.score(X) == pytest.approx(-abs(X - np.median(X, axis=0)).sum())
    direction = (X / np.linalg.norm(X, axis=1, keepdims=True)).sum(axis=0)
    spherical = KMeans(1, distance=Cosine()).fit(X)
    np.testing.assert_allclose(spherical.cluster_centers_[0], direction / np.linalg.norm(direction))
    medoids = KMeans(1, distance=lambda a, b: abs(a - b).max(), n_jobs=1).fit(X[:20].tolist())
    best = cdist(X[:20], X[:20], "chebyshev").sum(axis=1).argmin()
    np.testing.assert_array_equal(medoids.cluster_centers_, X[[best]])


@pytest.mark.parametrize(
    ("distance", "centroid", "items"),
    [
        (Hamming(), Mode(), [("a", "x", "q"), ("a", "y", "p"), ("b", "x", "p")]),
        (Gower(), Prototype(), [{"a": 1, "b": 5}, {"a": 2, "b": 9}, {"a": 9, "b": 6}]),
        (DTW(), DBA(), [[0, 4, 0, 0], [0, 0, 6, 0, 0]]),
        (Haversine(), GeographicMean(), X[:9, :2]),
        (Chebyshev(), Medoid(), X[:9]),
        (by(abs, Euclidean()), Medoid(), [-1, 2, 9]),
    ],
)
def test_a_built_in_distance_gets_the_centroid_of_the_manual(distance, centroid, items):
    fitted = KMeans(1, distance=distance, random_state=0).fit(items)
    expected = ParallelKMeans(distance, centroid, seed=0).fit(1, items).cost
    assert fitted.inertia_ == pytest.approx(expected) == -fitted.score(items)


def test_converged_init_takes_one_iteration():
    assert KMeans(2, init=[[1], [8]]).fit([[0], [2], [7], [9]]).n_iter_ == 1


@pytest.mark.parametrize("distance", [None, lambda a, b: abs(a - b).sum()])
def test_a_frames_init_and_weights_are_matched_by_label(distance):
    frame = pd.DataFrame(X[:40], columns=list("abcd"))
    init = frame.iloc[:3, ::-1]
    weights = pd.Series(WEIGHTS[:40])[::-1]
    named = KMeans(3, init=init, distance=distance, n_jobs=1).fit(frame, sample_weight=weights)
    plain = KMeans(3, init=X[:3], distance=distance, n_jobs=1).fit(X[:40], None, WEIGHTS[:40])
    np.testing.assert_array_equal(named.cluster_centers_, plain.cluster_centers_)
    assert named.score(frame, sample_weight=weights) == pytest.approx(-plain.inertia_)


def test_longitude_may_come_first():
    frame = pd.DataFrame({"longitude": [10, 20], "latitude": [60, 60]})
    fitted = KMeans(2, distance=Haversine()).fit(frame)
    assert fitted.transform(frame).max() == pytest.approx(555.4, abs=0.1)
    assert fitted.score(frame) == pytest.approx(0)


def test_items_need_not_be_vectors():
    words = KMeans(2, distance=Levenshtein(), random_state=0)
    words.fit(iter(["cat", "cot", "cats", "horse", "house", "horses"]))
    assert words.cluster_centers_[words.predict(["cart", "hoarse"])].tolist() == ["cat", "horse"]
    assert (words.inertia_, words.score(["cart"])) == (4, -1)
    Order = namedtuple("Order", "number price")
    orders = KMeans(1, distance=lambda a, b: abs(a.price - b.price))
    assert orders.fit([Order(1, 5), Order(2, 6), Order(3, 9)]).cluster_centers_[0].price == 6


def test_a_prepared_distance_keeps_the_scales_of_the_fit():
    frame = pd.DataFrame({"age": [0, 10, 100], "town": ["a", "a", "b"]})
    fitted = KMeans(1, distance=Gower(), centroid=Prototype()).fit(frame)
    assert fitted.feature_names_in_.tolist() == ["age", "town"]
    assert fitted.score(frame[:2]) == pytest.approx(-0.05)


def test_replaced_centers_are_used():
    fitted = KMeans(3, random_state=0).fit(X)
    fitted.cluster_centers_ = fitted.cluster_centers_[::-1]
    np.testing.assert_array_equal(fitted.predict(X), 2 - fitted.labels_)


def test_too_few_distinct_items_still_give_every_column():
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)") as caught:
        fitted = KMeans(3).fit([[4], [4], [9], [9]])
    assert [isinstance(warning.message, FewerClustersWarning) for warning in caught] == [True]
    assert fitted.transform([[5]]).shape == (1, 3)
    np.testing.assert_array_equal(fitted.predict([[4], [4], [9], [9]]), fitted.labels_)


def test_the_items_are_neither_copied_nor_kept():
    items = np.random.default_rng(0).normal(size=(4000, 256))
    estimator = KMeans(2, init=items[:2].copy(), max_iter=2).fit(items)
    tracemalloc.start()
    try:
        estimator.fit(items)
        assert tracemalloc.get_traced_memory()[1] < items.nbytes / 2
    finally:
        tracemalloc.stop()
    stored = pickle.dumps(estimator)
    assert len(stored) < items.nbytes / 100
    np.testing.assert_array_equal(pickle.loads(stored).predict(items), estimator.labels_)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_clusters", 0),
        ("n_clusters", 151),
        ("n_init", "many"),
        ("max_iter", 0),
        ("tol", -1),
        ("init", "best"),
        ("random_state", -1),
        ("algorithm", "fast"),
        ("n_jobs", 0),
        ("distance", "cosine"),
    ],
)
def test_an_error_names_the_parameter_as_the_user_wrote_it(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        KMeans(**{name: value}).fit(X)


def test_a_missing_extra_names_the_install_command():
    code = "import sys; sys.modules['sklearn'] = None; import kmeans.sklearn"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[sklearn]"' in run.stderr


def test_trim_excludes_outliers():
    X = np.array([[0.0], [2], [10], [12], [900]])
    fitted = KMeans(2, init=[[0], [10]], trim=0.2).fit(X)
    assert fitted.labels_.tolist() == [0, 0, 1, 1, -1]
    assert fitted.predict(X).tolist() == [0, 0, 1, 1, 1]
    assert fitted.inertia_ == -fitted.score(X) == 4


def test_predictor_cache_is_invalidated_by_changes():
    items = np.random.default_rng(0).normal(size=(60, 4))
    estimator = KMeans(4, random_state=0).fit(items)
    stored = pickle.dumps(estimator)

    def assert_predictions(metric="euclidean"):
        matrix = cdist(items, estimator.cluster_centers_, metric)
        for _ in range(2):
            np.testing.assert_array_equal(estimator.predict(items), matrix.argmin(axis=1))
        assert estimator._get_predictor() is estimator._get_predictor()

    assert_predictions()
    assert pickle.dumps(estimator) == stored
    assert b"sklearn.estimator" not in stored
    estimator.cluster_centers_[3, 3] += 2
    assert_predictions()
    estimator.cluster_centers_ = estimator.cluster_centers_.T
    assert_predictions()
    estimator.distance_ = Manhattan()
    assert_predictions("cityblock")


@pytest.mark.parametrize("method", ["fit", "partial_fit", "predict", "transform", "score"])
def test_a_bad_item_or_weight_is_named_as_the_user_passed_it(method):
    call = getattr(KMeans(2).fit(np.eye(3)), method)
    if method not in ("predict", "transform"):
        with pytest.raises(ValueError, match=r"^sample_weight\[2\] is -1"):
            call(np.eye(3), sample_weight=[1, 1, -1])
    with pytest.raises(ValueError, match=r"^X\[1\] has NaN"):
        call(np.diag([1, np.nan, 1]))


def test_explicit_init_and_tol_are_honored_on_large_input():
    items = np.random.default_rng(0).random((70_000, 2))
    options = {"init": "k-means++", "tol": 0.001}
    costs = []
    for given in options, {}:
        costs.append(KMeansFactory.euclidean(seed=0, **given).fit(6, items).cost)
        assert KMeans(6, random_state=0, **given).fit(items).inertia_ == costs[-1]
    assert costs[0] != costs[1]


def test_haversine_centers_follow_the_feature_names():
    frame = pd.DataFrame({"longitude": [120.0, 120, -40], "latitude": [10.0, 10, 60]})
    fitted = KMeans(2, distance=Haversine(), init=frame[1:]).fit(frame)
    for estimator in fitted, pickle.loads(pickle.dumps(fitted)).partial_fit(frame):
        centers = pd.DataFrame(estimator.cluster_centers_, columns=estimator.feature_names_in_)
        np.testing.assert_allclose(centers, frame[1:])
        assert estimator.predict(centers).tolist() == [0, 1]
    with pytest.raises(ValueError, match="init has no column names"):
        KMeans(2, distance=Haversine(), init=fitted.cluster_centers_).fit(frame)


def test_gower_fits_a_dask_frame():
    dask_dataframe = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame({"age": [1, 2, 3, 50, 51, 52], "town": list("aaabbb")})
    lazy = dask_dataframe.from_pandas(frame, npartitions=2)
    fitted = KMeans(2, distance=Gower(), random_state=0).fit(lazy)
    assert sorted(center["age"] for center in fitted.cluster_centers_) == [2, 51]
    np.testing.assert_array_equal(fitted.predict(lazy), fitted.predict(frame))


@pytest.mark.parametrize(
    ("distance", "centroid"),
    [
        (None, None),
        (None, Medoid()),
        (Euclidean(scale="robust"), None),
        (Euclidean(missing="skip"), None),
        (Manhattan(), None),
        (Cosine(), None),
        (Haversine(), None),
        (Gower(), None),
        (Hamming(), None),
        (DTW(), None),
        (by(abs, Euclidean()), None),
        (lambda a, b: abs(a - b).sum(), None),
    ],
)
def test_tags_match_behavior(distance, centroid):
    estimator = KMeans(2, distance=distance, centroid=centroid, random_state=0, n_jobs=1)
    items = np.random.default_rng(0).random((12, 2))

    def can_fit(given):
        try:
            estimator.fit(given)
        except (TypeError, ValueError):
            return False
        return True

    tags = get_tags(estimator)
    assert tags.input_tags.sparse == can_fit(sparse.csr_array(items))
    assert tags.input_tags.allow_nan == can_fit(np.vstack([items, [1, np.nan]]))
    dtype = estimator.fit_transform(items.astype(np.float32)).dtype
    assert ("float32" in tags.transformer_tags.preserves_dtype) == (dtype == np.float32)
