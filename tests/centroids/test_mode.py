from collections import namedtuple
from itertools import product

import numpy as np
import pandas as pd
import pytest

from kmeans.centroids import Mode
from kmeans.distances import Euclidean, Hamming

Pair = namedtuple("Pair", "x y")


@pytest.mark.parametrize(
    "form", [str, tuple, list, str.encode, Pair._make, lambda s: {"x": s[0], "y": s[1]}]
)
def test_the_center_has_the_form_of_the_items(form):
    center = Mode()([form(word) for word in ["ax", "ay", "bz", "cz"]])
    assert center == form("az")
    assert type(center) is type(form("az"))


@pytest.mark.parametrize("dtype", ["u1", "f4", "U1", "O", "M8[ns]"])
def test_array_rows_keep_their_dtype(dtype):
    rows = np.array([[1, 5], [1, 6], [2, 7], [3, 7], [1, 7]]).astype(dtype)
    np.testing.assert_array_equal(Mode()(list(rows[:4])), rows[4], strict=True)


def test_missing_values_are_counted_together():
    assert Mode()([("oak",), (None,), (float("nan"),), ("oak",), (pd.NA,)]) == (None,)


def test_tie_selects_the_first_value():
    assert Mode()(["ba", "ab"]) == "ba"
    assert Mode()([("x", "b"), ("b", "a"), ("a", "c")]) == ("x", "b")
    assert Mode().weighted(["a", "b", "b"], np.array([0.3, 0.1, 0.2])) == "a"


@pytest.mark.parametrize("seed", range(5))
def test_no_row_costs_less_and_weights_are_repeats(seed):
    rng = np.random.default_rng(seed)
    items = list(map(tuple, rng.integers(3, size=(8, 3))))
    weights = rng.integers(1, 4, size=8)
    center = Mode().weighted(items, weights.astype(float))
    repeated = np.repeat(items, weights, axis=0)
    assert center == Mode()(list(map(tuple, repeated)))
    min_cost = min((repeated != row).sum() for row in product(range(3), repeat=3))
    assert (repeated != center).sum() == min_cost


def test_rejects_an_incompatible_distance():
    assert Mode().bind(Hamming(), 1) == Mode()
    with pytest.raises(ValueError, match="Hamming: Mode"):
        Mode().bind(Euclidean(), 1)


def test_a_large_array_agrees_with_counting():
    items = np.random.default_rng(0).binomial(np.arange(1, 13), 0.43, size=(9000, 12))
    max_counts = [np.bincount(column).max() for column in items.T]
    assert (items == Mode()(items)).sum(axis=0).tolist() == max_counts
