"""`fit_many`, its `ClusteringBatch`, and `center_matrix`."""

import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest

from kmeans import BadItemError, FewerClustersWarning, FunctionError, KMeansFactory, Predictor
from kmeans.distances import Euclidean

DATASETS = np.random.default_rng(0).normal(size=(5, 40, 8))
WORDS = [["a", "bb", "cccccc", "ddddddd"], ["e", "ffff", "ggggg"]]


def compare_lengths(first, second):
    return abs(len(first) - len(second))


def assert_same_result(actual, expected):
    np.testing.assert_array_equal(actual.center_matrix, expected.center_matrix)
    np.testing.assert_array_equal(actual.labels, expected.labels)
    np.testing.assert_array_equal(actual.distances, expected.distances)
    np.testing.assert_array_equal(actual.weights, expected.weights)
    np.testing.assert_array_equal(actual.start, expected.start)
    assert repr(actual) == repr(expected)
    assert (actual.cost, actual.seed) == (expected.cost, expected.seed)
    assert actual.distance_calls == expected.distance_calls


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"workers": 1},
        {"workers": 3, "restarts": 5},
        {"init": DATASETS[0, :3], "tol": 0},
        {"init": "random", "max_passes": 2},
        {"trim": 0.1},
        {"train_size": 20},
        {"max_calls": 2000},
        {"on_pass": lambda record: record.number == 2},
    ],
)
def test_each_result_equals_that_of_fit(options):
    model = KMeansFactory.euclidean(seed=1, **options)
    ragged = [DATASETS[0], DATASETS[1, :17], DATASETS[2].tolist(), DATASETS[3, ::2]]
    ragged_weights = [None, np.arange(17), None, [0.5] * 20]
    for datasets, weights in (DATASETS, [None] * 5), (ragged, ragged_weights):
        batch = model.fit_many(3, datasets, weights=weights)
        for result, items, item_weights in zip(batch, datasets, weights, strict=True):
            assert_same_result(result, model.fit(3, items, weights=item_weights))


def test_stacked_arrays_describe_the_results_and_survive_pickling():
    original = KMeansFactory.euclidean().fit_many(3, iter(DATASETS))
    for batch in original, pickle.loads(pickle.dumps(original)):
        offsets = DATASETS[:, :, None] - batch.center_matrix[:, None]
        squares = (offsets**2).sum(axis=3)
        np.testing.assert_array_equal(batch.labels, squares.argmin(axis=2))
        np.testing.assert_allclose(batch.costs, squares.min(axis=2).sum(axis=1))
        assert not batch.labels.flags.writeable
        assert not batch[0].center_matrix.flags.writeable
        assert batch[1:3][-1].cost == batch[2].cost
        assert batch[-1] is batch[4]
        repeated = KMeansFactory.euclidean(seed=batch[2].seed).fit(3, DATASETS[2])
        assert_same_result(batch[2], repeated)


def test_objects_are_clustered_but_not_stacked():
    batch = KMeansFactory.medoids(compare_lengths, seed=0).fit_many(2, WORDS)
    assert batch.costs.tolist() == [2, 1]
    assert sorted(batch[1].clusters) == [["e"], ["ffff", "ggggg"]]
    with pytest.raises(ValueError, match=r"\(3,\) for datasets\[1\]"):
        _ = batch.labels
    with pytest.raises(TypeError, match="numeric vectors"):
        _ = batch.center_matrix


def test_center_matrix_accepts_any_numeric_vectors():
    assert Predictor([(1, 2), (3, 4)], math.dist).center_matrix.tolist() == [[1, 2], [3, 4]]
    assert Predictor([1.5, 2.5], Euclidean()).center_matrix.tolist() == [[1.5], [2.5]]
    with pytest.raises(TypeError, match="one length"):
        _ = Predictor([(1, 2), (3,)], math.dist).center_matrix


def test_errors_and_warnings_name_the_data_set():
    model = KMeansFactory.euclidean()
    datasets = DATASETS.copy()
    datasets[3, 7, 1] = np.nan
    with pytest.raises(BadItemError, match=r"^datasets\[3\]\[7\] "):
        model.fit_many(3, datasets)
    with pytest.raises(BadItemError, match=r"^weights\[1\]\[0\] is -1"):
        model.fit_many(3, DATASETS[:2], weights=[None, [-1] * 40])
    with pytest.raises(ValueError, match=r"^datasets\[1\]: k is 3"):
        model.fit_many(3, [DATASETS[0], DATASETS[1, :2]])
    with pytest.raises(FunctionError, match=r"^datasets\[1\]: "):
        KMeansFactory.medoids(compare_lengths).fit_many(2, [WORDS[0], [1, 2, 3]])
    with pytest.warns(FewerClustersWarning, match=r"^datasets\[1\]: k is 3"):
        assert len(model.fit_many(3, [DATASETS[0], np.ones((9, 8))])[1].centers) == 1


@pytest.mark.parametrize(
    ("datasets", "weights", "message"),
    [
        ([], None, "datasets is empty"),
        (DATASETS[0], None, "one matrix or table"),
        (pd.DataFrame(DATASETS[0]), None, "one matrix or table"),
        (pd.DataFrame(DATASETS[0]).groupby(0), None, "without the keys"),
        ({"a": DATASETS[0]}, None, "without the keys"),
        (range(10**12), None, r"datasets\[0\] must be a collection"),
        (itertools.repeat(DATASETS[0]), None, "may be infinite"),
        ([itertools.repeat(1.0)], None, r"datasets\[0\].*infinite"),
        (DATASETS, np.ones(5), "for each of the 5 data sets"),
        (DATASETS, itertools.repeat(None), "for each of the 5 data sets"),
    ],
)
def test_invalid_containers_are_rejected(datasets, weights, message):
    with pytest.raises((TypeError, ValueError), match=message):
        KMeansFactory.euclidean().fit_many(3, datasets, weights=weights)


def test_modification_before_the_first_access_is_detected():
    datasets = DATASETS.copy()
    batch = KMeansFactory.euclidean().fit_many(3, datasets)
    datasets[2, 5, 0] += 1
    assert sum(map(len, batch[1].clusters)) == 40
    with pytest.raises(ValueError, match="modified in place"):
        _ = batch[2].clusters


def test_center_matrix_rejects_permuted_columns():
    frame = pd.DataFrame({"a": [0.0, 2.0], "b": [10.0, 30.0]})
    model = KMeansFactory.euclidean(seed=0)
    batch = model.fit_many(1, [frame, frame[["b", "a"]]])
    assert batch[1].center_matrix.tolist() == [[20, 1]]
    with pytest.raises(ValueError, match=r"datasets\[1\] has the columns .* another order"):
        _ = batch.center_matrix
    renamed = model.fit_many(1, [frame, frame.add_suffix("2"), frame])
    assert renamed.center_matrix.tolist() == [[[1, 20]]] * 3


@pytest.mark.parametrize("options", [{}, {"restarts": 3}])
def test_cosine_batch_is_a_fixed_point_of_spherical_k_means(options):
    model = KMeansFactory.cosine(seed=1, tol=0, **options)
    weights = np.arange(40.0)
    batch = model.fit_many(3, DATASETS, weights=[weights] * 5)
    for result, items in zip(batch, DATASETS, strict=True):
        units = items / np.linalg.norm(items, axis=1, keepdims=True)
        distances = 1 - units @ result.center_matrix.T
        sums = (np.eye(3)[result.labels].T * weights) @ units
        directions = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        np.testing.assert_allclose(result.center_matrix, directions)
        np.testing.assert_array_equal(result.labels, distances.argmin(axis=1))
        np.testing.assert_array_equal(result.distances, result.transform(items).min(axis=1))
        assert result.cost == pytest.approx(weights @ distances.min(axis=1))
        assert_same_result(result, model.fit(3, items.tolist(), weights=weights))


def test_zero_vector_in_a_cosine_batch_is_located():
    datasets = DATASETS.copy()
    datasets[3, 7] = 0
    with pytest.raises(BadItemError, match=r"datasets\[3\]\[7\]"):
        KMeansFactory.cosine().fit_many(3, datasets)
