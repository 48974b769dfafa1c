"""Input that would give meaningless distances raises an error that names the cause."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from kmeans import KMeansFactory, ParallelKMeans
from kmeans.centroids import DBA
from kmeans.distances import (
    DTW,
    Euclidean,
    Gower,
    Hamming,
    Haversine,
    Jaccard,
    Levenshtein,
    Precomputed,
    by,
)

FRAME = pd.DataFrame({"tree": ["oak", "elm"], "hue": ["red", "tan"], "size": ["big", "low"]})
LINE_DISTANCES = abs(np.arange(5.0)[:, None] - np.arange(5))


@pytest.mark.parametrize(
    ("distance", "items"),
    [
        (Hamming(), list(FRAME.itertuples(index=False, name=None))),
        (Hamming(), [("a", 1), ("b", 2)]),
        (Hamming(), np.eye(2, 3, dtype=int)),
        (Hamming(), FRAME),
        (Gower(), FRAME),
        (Gower(), list(FRAME.itertuples())),
        (Gower(), FRAME.to_dict("records")),
        (Euclidean(), pd.DataFrame(np.eye(2))),
        (Haversine(), [(60, 10), (50, 5)]),
        (DTW(), np.arange(8.0).reshape(2, 4, 1)),
        (DTW(), np.arange(16.0).reshape(2, 4, 2)),
        (DTW(), [[1, 2, 3], [4, 5]]),
        (Jaccard(), [{"oak", "red"}, {"elm"}]),
        (Levenshtein(), [["the", "cat"], ["a", "dog"]]),
        (Levenshtein(), ["cat", "dog"]),
        (lambda a, b: np.abs(a - b).sum(), np.eye(2)),
        (lambda a, b: a["tree"] != b["tree"], FRAME),
    ],
)
def test_single_item_outside_a_list_raises(distance, items):
    result = KMeansFactory.medoids(distance, init=items).fit(2, items)
    item = getattr(items, "iloc", items)[0]
    for method in (result.predict, result.transform, result.assign):
        with pytest.raises((ValueError, TypeError), match="single item in a list"):
            method(item)
    assert result.predict([item]).tolist() == [0]


def test_words_can_be_measured_against_centers_of_letters():
    result = KMeansFactory.medoids(Hamming()).assign([("a", "b"), ("c", "d")], ["ab", "cd"])
    assert result.predict(["cd", "ab"]).tolist() == [1, 0]


@pytest.mark.parametrize("distance", [DTW(), by(np.asarray, DTW())])
@pytest.mark.parametrize("container", [np.asarray, list])
def test_transposed_series_raise(distance, container):
    with pytest.raises(ValueError, match=r"transpose\(0, 2, 1\)"):
        KMeansFactory.medoids(distance).fit(2, container(np.arange(12.0).reshape(3, 1, 4)))


def test_transposed_series_raise_in_predict():
    series = np.arange(12.0).reshape(3, 1, 4)
    with pytest.raises(ValueError, match="transpose"):
        ParallelKMeans(DTW(), DBA()).fit(1, series.transpose(0, 2, 1)).predict(series)


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (np.triu(LINE_DISTANCES), "below the diagonal is 0"),
        (np.tril(LINE_DISTANCES), "above the diagonal is 0"),
        (sparse.csr_array(LINE_DISTANCES), "sparse"),
        (np.exp(-LINE_DISTANCES), "farther from themselves"),
        (np.eye(3, dtype=bool), "farther from themselves"),
        (LINE_DISTANCES - 0.01, "not negative"),
    ],
)
def test_invalid_distance_matrix_raises(matrix, cause):
    with pytest.raises(ValueError, match=cause):
        Precomputed(matrix)


def test_negative_rounding_error_is_clipped_to_zero():
    matrix = LINE_DISTANCES - 2e-16 * np.eye(5)
    assert Precomputed(matrix)(1, 1) == 0
    assert matrix[1, 1] < 0


def test_travel_times_may_be_asymmetric_and_above_zero_within_a_zone():
    assert Precomputed(LINE_DISTANCES + np.triu(LINE_DISTANCES) + 0.5)(0, 1) == 2.5


def test_labelled_matrix_columns_are_aligned_with_rows():
    frame = pd.DataFrame(LINE_DISTANCES, list("abcde"), list("abcde"))
    assert np.array_equal(Precomputed(frame[list("badce")]).matrix, LINE_DISTANCES)


def test_transposed_series_are_detected_from_values():
    rng = np.random.default_rng(0)
    transposed = rng.normal(size=(6, 3, 40)).cumsum(axis=2)
    with pytest.raises(ValueError, match=r"run along their channels.*\(3, 40\).*transpose"):
        DTW().prepare(transposed)
    with pytest.raises(ValueError, match=r"differ in their channels.*series\.T"):
        DTW().prepare([series[:, : 30 + index] for index, series in enumerate(transposed)])
    with warnings.catch_warnings(action="error"):
        DTW().prepare(transposed.transpose(0, 2, 1))
        DTW().prepare(rng.normal(size=(6, 3, 40)))  # Three steps of an embedding.


def test_table_without_fitted_columns_raises():
    table = pd.DataFrame({"age": [20, 30], "plan": ["free", "paid"]})
    result = KMeansFactory.medoids(Gower()).fit(2, table)
    for method in result.predict, result.assign:
        with pytest.raises(ValueError, match=r"lacks the column 'age'.*it has \['AGE', 'PLAN'\]"):
            method(table.rename(columns=str.upper))


@pytest.mark.parametrize("option", ["kinds", "weights"])
def test_gower_rejects_list_options(option):
    with pytest.raises(TypeError, match=rf"{option} is \[1, 2\]. Give a dict"):
        Gower(**{option: [1, 2]})
