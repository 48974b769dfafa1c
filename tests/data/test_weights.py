"""Weights and other parallel values are aligned with the items."""

import numpy as np
import pandas as pd
import pytest

from kmeans import KMeansFactory, ParallelKMeans
from kmeans.centroids import Prototype
from kmeans.distances import Gower, Manhattan

FRAME = pd.DataFrame({"x": [0.0, 8, 100]}, index=["a", "b", "c"])
WEIGHTS = pd.Series({"c": 0, "b": 1, "a": 3})


@pytest.mark.parametrize("items", [FRAME, FRAME["x"], FRAME[:2]], ids=["frame", "series", "part"])
def test_a_series_of_weights_is_matched_by_index(items):
    model = KMeansFactory.euclidean()
    result = model.fit(1, items, weights=WEIGHTS)
    assert np.ravel(result.centers).tolist() == [2]
    assert result.assign(items, weights=WEIGHTS).cost == result.cost == 48
    assert model.assign([[2]], items, weights=WEIGHTS).cost == 48


@pytest.mark.parametrize(
    ("item_labels", "weight_labels", "message"),
    [
        ("abc", "abd", "lacks the label 'c'"),
        ("abc", "aab", "has the label 'a' twice"),
        ("aab", "abc", "theirs, which has 'a' twice"),
    ],
)
def test_mismatched_index_raises(item_labels, weight_labels, message):
    items = FRAME.set_axis(list(item_labels))
    weights = WEIGHTS.set_axis(list(weight_labels))
    with pytest.raises(ValueError, match=rf"{message}.*weights.to_numpy\(\)"):
        KMeansFactory.euclidean().fit(1, items, weights=weights)


def test_equal_indexes_may_repeat_labels():
    items = FRAME.set_axis(list("aab"))
    assert KMeansFactory.euclidean().fit(1, items, weights=items["x"]).weights[1] == 8


def test_group_matches_by_index():
    result = KMeansFactory.euclidean(init=[[0], [100]]).fit(2, FRAME)
    assert result.group(WEIGHTS) == [[3, 1], [0]]


@pytest.mark.parametrize(
    "model", [KMeansFactory.euclidean(seed=0), KMeansFactory.medoids(Manhattan(), seed=0, trim=0.1)]
)
def test_unit_weights_equal_no_weights_bitwise(model):
    items = np.random.default_rng(0).random((200, 3))
    plain = model.fit(7, items)
    ones = model.fit(7, items, weights=np.ones(200))
    assert np.array_equal(plain.centers, ones.centers)
    assert (plain.cost, plain.silhouette(50)) == (ones.cost, ones.silhouette(50))
    assert ones.weights.tolist() == [1] * 200


def test_a_result_assigns_new_items_with_the_ranges_of_its_fit():
    old = pd.DataFrame({"x": [0, 10], "y": [0, 100]})
    new = pd.DataFrame({"y": [40, 41], "x": [9, 2]})
    result = ParallelKMeans(Gower(), Prototype(), init=old, power=2).fit(2, old)
    later = result.assign(new, weights=[1, 2])
    assert later.labels.tolist() == result.predict(new).tolist() == [1, 0]
    assert later.cost == pytest.approx(0.35**2 + 2 * 0.305**2)
    assert (later.stop_reason, later.passes, later.centers) == ("assigned", 0, result.centers)
    assert later.clusters == [[{"x": 2, "y": 41}], [{"x": 9, "y": 40}]]


def test_a_result_assigns_its_own_items_as_the_fit_did():
    items = np.random.default_rng(0).normal(size=(50, 2))
    result = KMeansFactory.euclidean(seed=0, trim=0.1).fit(3, items)
    again = result.assign(items)
    assert (again.labels.tolist(), again.cost) == (result.labels.tolist(), result.cost)
    with pytest.raises(ValueError, match="items is empty"):
        result.assign([])
