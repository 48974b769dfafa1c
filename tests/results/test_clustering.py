"""What a clustering and its predictor offer."""

import dataclasses
import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest

from kmeans import KMeansFactory, ParallelKMeans, Predictor
from tests.textbook import absolute_difference, average, euclidean, get_result_signature, make_blobs


@pytest.fixture
def result():
    return ParallelKMeans(absolute_difference, average, init=[0, 10]).fit(2, [11, 1, 13, 3, 15])


def test_cluster_views_are_consistent(result):
    assert result.clusters == [[1, 3], [11, 13, 15]]
    assert [rows.tolist() for rows in result.indices] == [[1, 3], [0, 2, 4]]
    assert result.group("abcde") == [["b", "d"], ["a", "c", "e"]]
    assert (result.sizes.tolist(), result.distances.tolist()) == ([2, 3], [2, 1, 0, 1, 2])
    assert (result.outliers, result.center_indices) == ([], None)
    assert repr(result) == "Clustering(k=2, items=5, cost=6, passes=1, stop_reason='converged')"
    with pytest.raises(ValueError, match="got 2 values, but there are 5"):
        result.group("ab")


def test_new_items(result):
    assert result.predict([7.5, 7.6]).tolist() == [0, 1]
    assert result.transform([0]).tolist() == [[2, 13]]
    assert (result.predict([]).shape, result.transform([]).shape) == ((0,), (0, 2))


def test_result_is_immutable(means):
    result = means().fit(3, make_blobs(30), weights=np.ones(30))
    centers = result.centers[0], result.start[0], result.history[0].centers[0]
    for array in (result.labels, result.distances, result.sizes, result.indices[0], *centers):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.cost = 0
    result.centers.clear()
    assert np.asarray(result.centers).shape == (3, 2)


def test_centers_do_not_follow_later_changes_to_the_input(means):
    matrix = np.array([[0.0], [9.0]])
    start = np.array([[1.0], [8.0]])
    results = means().assign(start, matrix), means(init=start, max_passes=0).fit(2, matrix)
    start[:] = matrix[:] = -1
    assert all(np.array_equal(result.centers, [[1], [8]]) for result in results)


def test_a_result_pickles(means):
    result = means().fit(3, make_blobs(30))
    assert get_result_signature(pickle.loads(pickle.dumps(result))) == get_result_signature(result)


def test_a_pickle_omits_the_distance_cache():
    model = KMeansFactory.medoids(absolute_difference, seed=0, workers=1)
    assert len(pickle.dumps(model.fit(3, range(400)))) < 50_000


def test_a_predictor_is_stored_without_items_and_by_public_names():
    matrix = make_blobs(5000)
    result = KMeansFactory.euclidean(seed=0).fit(3, matrix)
    stored = pickle.dumps(result.predictor)
    texts = {text for _, text, _ in pickletools.genops(stored) if isinstance(text, str)}
    assert {text for text in texts if text.startswith("kmeans")} == {"kmeans", "kmeans.distances"}
    assert len(stored) < 1000
    assert np.array_equal(pickle.loads(stored).predict(matrix), result.labels)


def test_newer_pickle_format_is_rejected(result):
    state = {**result.predictor.__getstate__(), "format": 99}
    with pytest.raises(ValueError, match="Upgrade"):
        Predictor.__new__(Predictor).__setstate__(state)


def test_a_predictor_can_be_made_from_known_centers():
    assert Predictor([0, 10], absolute_difference).predict([9, 1]).tolist() == [1, 0]
    stored = Predictor(pd.DataFrame({"x": [0, 9], "y": [9, 0]}), euclidean)
    assert stored.predict(pd.DataFrame({"y": [8], "x": [1]})).tolist() == [0]
    with pytest.raises(ValueError, match="centers is empty"):
        Predictor([], absolute_difference)
