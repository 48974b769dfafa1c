"""The paths for many records, and for a compiled function, against direct computations."""

from collections import Counter

import numba  # noqa: F401  The kernels for categories run only if it is imported.
import numpy as np
import pytest

from kmeans import ParallelKMeans, Predictor
from kmeans.centroids import Mode, Prototype
from kmeans.distances import Gower, Hamming, compiled
from kmeans.errors import FunctionError

ROW_COUNT = 3000


def make_records(missing_fraction):
    rng = np.random.default_rng(0)
    numbers = np.column_stack(
        [np.sort(rng.normal(size=ROW_COUNT)), rng.integers(9, size=ROW_COUNT)]
    )
    matrix = np.column_stack([numbers, rng.integers(3, size=(ROW_COUNT, 2))])
    matrix[:, 1:][rng.random((ROW_COUNT, 3)) < missing_fraction] = np.nan
    return matrix


def find_mode(values, weights):
    totals = Counter()
    for value, weight in zip(values.tolist(), weights.tolist(), strict=True):
        totals[value] += weight
    return max(totals, key=totals.get)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_prototypes_are_medians_and_modes_and_labels_are_nearest(missing_fraction, is_weighted):
    matrix = make_records(missing_fraction)
    weights = np.random.default_rng(1).random(ROW_COUNT) if is_weighted else np.ones(ROW_COUNT)
    items = list(map(tuple, matrix.tolist()))
    distance = Gower(kinds={2: "category", 3: "category"})
    init = [*items[:3], (0.0, None, 1.0, None)]  # Bounds do not hold for an incomplete center.
    model = ParallelKMeans(distance, Prototype(), init=init, tol=0, refine="none", workers=2)
    result = model.fit(4, items, weights=weights if is_weighted else None)
    labels = np.asarray(result.labels)

    differences = np.abs(matrix[:, None] - np.array(result.centers, float))
    differences[..., :2] /= np.nanmax(matrix[:, :2], 0) - np.nanmin(matrix[:, :2], 0)
    differences[..., 2:] = np.sign(differences[..., 2:])
    distances = np.nanmean(differences, axis=2)
    np.testing.assert_allclose(distances[np.arange(ROW_COUNT), labels], distances.min(axis=1))
    assert result.cost == pytest.approx(weights @ distances.min(axis=1))
    weights = weights / (~np.isnan(matrix)).sum(axis=1)
    for cluster, center in enumerate(result.centers):
        for field, column in enumerate(matrix.T):
            rows = np.flatnonzero((labels == cluster) & ~np.isnan(column))
            expected = find_mode(column[rows], weights[rows])
            if field < 2:
                rows = rows[column[rows].argsort()]
                cumulative = weights[rows].cumsum()
                expected = column[rows[cumulative.searchsorted(cumulative[-1] / 2 - 1e-10)]]
            assert center[field] == expected


@pytest.mark.parametrize("as_tuples", [False, True])
def test_modes_of_many_rows_are_most_frequent_and_labels_are_nearest(as_tuples):
    matrix = np.random.default_rng(0).integers(-1, 3, size=(ROW_COUNT, 9))
    items = list(map(tuple, matrix.tolist())) if as_tuples else matrix
    result = ParallelKMeans(Hamming(), Mode(), seed=0, tol=0, refine="none").fit(6, items)
    labels = np.asarray(result.labels)

    mismatches = (matrix[:, None] != np.array(result.centers)).sum(axis=2)
    np.testing.assert_array_equal(labels, mismatches.argmin(axis=1))
    for cluster, center in enumerate(result.centers):
        columns = matrix[labels == cluster].T
        assert list(center) == [find_mode(column, np.ones(len(column))) for column in columns]


def compute_difference(a, b):
    return abs(a - b) if a < 1000 or b != 3 else -1.0


def test_compiled_prediction_breaks_ties_by_index_and_reports_a_negative_distance():
    centers = [7.0, 3.0, 5.0, 3.0]
    items = np.arange(0, 10, 0.125).tolist()
    predictor = Predictor(centers, compiled(compute_difference))
    expected = np.abs(np.subtract.outer(items, centers)).argmin(axis=1)
    np.testing.assert_array_equal(predictor.predict(items), expected)
    with pytest.raises(FunctionError, match=r"returned -1.0 for the item items\[80\]"):
        predictor.predict([*items, 1000.0])
