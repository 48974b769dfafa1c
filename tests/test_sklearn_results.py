"""The estimator's `assign`, `describe` and `train_size`."""

import pickle

import numpy as np
import pandas as pd
import pytest

from kmeans import KMeansFactory, ParallelKMeans
from kmeans.centroids import Mean, Median, Prototype
from kmeans.distances import Euclidean, Gower, Manhattan
from kmeans.sklearn import KMeans

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 2)) * [1, 50], columns=["a", "b"])


@pytest.mark.parametrize("options", [{}, {"trim": 0.1}, {"max_size": 30}, {"distance": Gower()}])
def test_assign_reproduces_the_fit_after_unpickling(options):
    estimator = KMeans(3, random_state=0, **options).fit(FRAME)
    stored = pickle.dumps(estimator)
    result = pickle.loads(stored).assign(FRAME)
    np.testing.assert_array_equal(result.labels, estimator.labels_)
    assert result.cost == pytest.approx(estimator.inertia_)
    estimator.describe(FRAME)
    assert pickle.dumps(estimator) == stored


def test_assign_keeps_the_fitted_distance():
    estimator = KMeans(3, distance=Euclidean(scale="std"), random_state=0).fit(FRAME)
    other = FRAME * [50, 1]
    np.testing.assert_array_equal(estimator.assign(other).labels, estimator.predict(other))


def test_describe_equals_that_of_the_model():
    weights = np.arange(90) % 3
    estimator = KMeans(3, distance=Gower(), random_state=0).fit(FRAME, sample_weight=weights)
    result = ParallelKMeans(Gower(), Prototype(), seed=0).fit(3, FRAME, weights=weights)
    assert str(estimator.describe(FRAME, sample_weight=weights)) == str(result.describe())


def test_train_size_equals_that_of_the_model():
    estimator = KMeans(3, train_size=12, random_state=0).fit(FRAME)
    assert estimator.inertia_ == KMeansFactory.euclidean(train_size=12, seed=0).fit(3, FRAME).cost
    assert estimator.inertia_ != KMeans(3, random_state=0).fit(FRAME).inertia_


def test_factories_pass_scale_to_the_distance():
    model = KMeansFactory.euclidean(scale="std")
    assert (model.distance, model.centroid) == (Euclidean(scale="std"), Mean())
    model = KMeansFactory.manhattan(scale=[1, 2])
    assert (model.distance, model.centroid) == (Manhattan(scale=[1, 2]), Median())


def test_fit_transform_reads_an_iterator_once():
    estimator = KMeans(1, distance=lambda a, b: abs(len(a) - len(b)))
    assert estimator.fit_transform(iter(["a", "bb", "cccc"])).tolist() == [[1], [0], [2]]
