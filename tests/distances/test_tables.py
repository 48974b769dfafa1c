"""A function that computes a whole matrix in one call."""

import numpy as np
import pytest
from scipy.spatial import distance as scipy

from kmeans import FunctionError, ParallelKMeans, Predictor
from kmeans.centroids import Mean, Medoid
from kmeans.distances import batched

ROWS = np.random.default_rng(0).random((40, 6)) * [1, 2, 3, 4, 5, 60]


@pytest.mark.parametrize("centroid", [Mean(), Medoid()])
def test_rows_reach_a_batched_function_as_arrays(centroid):
    distance = batched(lambda items, centers: abs(items[:, None] - centers).sum(axis=2))
    result = ParallelKMeans(distance, centroid, seed=0).fit(3, ROWS)
    expected = scipy.cdist(ROWS, result.centers, "cityblock").min(axis=1)
    np.testing.assert_allclose(result.distances, expected)


def test_objects_reach_it_as_lists():
    distance = batched(
        lambda words, centers: [[abs(len(w) - len(c)) for c in centers] for w in words]
    )
    words = ["a", "an", "ant", "antelopes"]
    assert sorted(ParallelKMeans(distance, Medoid()).run(2, words)) == ["an", "antelopes"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a, b: scipy.cdist(b, a), r"shape \(2, 40\).*shape \(40, 2\)"),
        (lambda a, b: None, "returned None"),
        (lambda a, b: [["1"] * len(b)] * len(a), "matrix of numbers"),
        (lambda a, b: scipy.cdist(a, b) * np.nan, r"nan for the item items\[0\]"),
        (lambda a, b: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_invalid_result_raises_function_error(function, message):
    with pytest.raises(FunctionError, match=message):
        Predictor(ROWS[:2], batched(function)).transform(ROWS)
