"""The estimator, one batch at a time."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs

from kmeans.distances import Cosine, Euclidean, Manhattan
from kmeans.sklearn import KMeans

X, Y = make_blobs(3000, 5, centers=6, cluster_std=0.3, random_state=1)


def test_centers_are_the_means_of_all_batches_even_in_sorted_order():
    weights = np.random.default_rng(0).random(len(X))
    model = KMeans(6, random_state=0)
    for rows in np.array_split(np.argsort(Y), 20):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[rows], None, weights[rows])))
    means = np.array([np.average(X[index == Y], 0, weights[index == Y]) for index in range(6)])
    assert_allclose(model.cluster_centers_[model.predict(means)], means)
    assert_array_equal(model.labels_, model.predict(X[rows]))
    assert model.inertia_ == pytest.approx(-model.score(X[rows], None, weights[rows]))
    assert model.n_steps_ == 20


def test_partial_fit_after_fit_preserves_labels():
    model = KMeans(6, random_state=0).fit(X[:1000])
    labels = model.predict(X)
    model.partial_fit(X[1000:1001]).partial_fit(X[1001:])
    assert_allclose(model.cluster_centers_, [X[labels == index].mean(axis=0) for index in range(6)])


def test_a_bad_batch_changes_nothing():
    model, reference = (KMeans(6, random_state=0).partial_fit(X[:500]) for _ in range(2))
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(np.full((3, 5), np.nan))
    assert_array_equal(*(one.partial_fit(X[500:]).cluster_centers_ for one in (model, reference)))
    with pytest.raises(ValueError, match="n_samples=3 should be >= n_clusters=6"):
        KMeans(6).partial_fit(X[:3])


def test_partial_fit_requires_a_mergeable_centroid():
    assert not hasattr(KMeans(distance=Manhattan()), "partial_fit")
    assert not hasattr(KMeans(trim=0.1), "partial_fit")


def test_first_batch_with_few_positive_weights_warns():
    items = np.arange(20.0).reshape(10, 2)
    with pytest.warns(match=r"distinct clusters \(2\)"):
        estimator = KMeans(3).partial_fit(items, sample_weight=np.arange(10) < 2)
    assert_array_equal(np.unique(estimator.cluster_centers_, axis=0), items[:2])
    assert len(np.unique(estimator.partial_fit(items).cluster_centers_, axis=0)) == 3


def test_errors_name_the_estimator_arguments():
    with pytest.raises(ValueError, match=r"^weights has shape"):
        KMeans(2).partial_fit(np.eye(3), sample_weight=[1])
    with pytest.raises(ValueError, match="skips every item of X"):
        KMeans(2, distance=Cosine(zero="skip")).partial_fit(np.zeros((3, 2)))


def test_a_pickle_holds_no_item_and_can_continue():
    model = KMeans(6, random_state=0).partial_fit(X[:200])
    stored = pickle.dumps(model)
    assert not any(row.tobytes() in stored for row in X[:200])
    assert len(stored) < 1.1 * len(pickle.dumps(KMeans(6, random_state=0).fit(X[:200])))
    for estimator in model, pickle.loads(stored):
        labels = estimator.predict(X)
        expected = [X[labels == label].mean(axis=0) for label in range(6)]
        assert_allclose(estimator.partial_fit(X[200:]).cluster_centers_, expected)


def test_a_constant_column_that_starts_to_vary_is_rejected_after_unpickling():
    model = KMeans(6, distance=Euclidean(scale="std")).partial_fit(X[:200] * [1, 1, 0, 1, 1])
    for estimator in model, pickle.loads(pickle.dumps(model)):
        with pytest.raises(ValueError, match="Column 2 varies in X"):
            estimator.partial_fit(X[200:])
