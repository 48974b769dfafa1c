"""Unrelated attributes declare no capability, and numba functions accept read-only rows."""

import numpy as np
import pytest
from numba import njit

from kmeans import FunctionError, ParallelKMeans
from kmeans.centroids import Mean, Medoid
from kmeans.distances import Euclidean, assume_symmetric, batched, by

ITEMS = [0.0, 1.0, 2.0, 10.0, 11.0, 12.0]
ROWS = np.column_stack([ITEMS, np.zeros(6)])
CAPABILITY_NAMES = [
    *("is_metric", "is_symmetric", "releases_gil", "fold"),
    *("prepare", "for_medoids", "skips", "encode", "pairwise", "pairs"),
    *("weighted", "terms", "finish", "improve", "bind", "follow"),
    *("power_for", "takes_arrays", "picks_least_cost", "kind"),
]


class SquaredDifference:
    def __call__(self, item, center):
        return (item - center) ** 2


class ShiftedMean:
    def __call__(self, items):
        return sum(items) / len(items) + 0.25


@pytest.mark.parametrize("name", CAPABILITY_NAMES)
@pytest.mark.parametrize("value", [3, "text", [1, 2], np.arange(3), lambda: False], ids=type)
def test_an_unrelated_attribute_is_ignored(name, value):
    distance = SquaredDifference()
    centroid = ShiftedMean()
    setattr(distance, name, value)
    setattr(centroid, name, value)
    for wrapped in (distance, assume_symmetric(distance), by(float, distance)):
        result = ParallelKMeans(wrapped, centroid, seed=0, workers=1).fit(2, ITEMS)
        assert sorted(result.centers) == [1.25, 11.25]
        assert result.predict(ITEMS).tolist() == result.labels.tolist()


@pytest.mark.parametrize("name", ["prepare", "bind"])
def test_an_unrelated_method_with_a_matching_signature_is_named(name):
    distance = SquaredDifference()
    centroid = ShiftedMean()
    setattr(centroid if name == "bind" else distance, name, lambda *arguments: None)
    with pytest.raises(FunctionError, match=f"method {name} returned None.*rename it"):
        ParallelKMeans(distance, centroid).fit(2, ITEMS)


def test_a_centroid_that_rejects_a_kind_names_the_attribute():
    distance = SquaredDifference()
    distance.kind = "squared"
    with pytest.raises(ValueError, match="attribute kind is 'squared'"):
        ParallelKMeans(distance, Mean()).fit(2, ITEMS)


def test_a_numba_centroid_with_a_signature_gets_a_writable_copy():
    @njit("float64[:](float64[:, :])")
    def take_first(rows):
        rows[0, 1] = 1
        return rows[0]

    rows = ROWS.copy()
    centers = ParallelKMeans(Euclidean(), take_first, seed=0).run(2, rows)
    assert sorted(center.tolist() for center in centers) == [[0, 1], [10, 1]]
    np.testing.assert_array_equal(rows, ROWS)


def test_numba_functions_with_signatures_work_inside_built_ins():
    measure = njit("float64(float64[:], float64[:])")(lambda a, b: abs(a[0] - b[0]))
    get_key = njit("float64(float64[:])")(lambda row: row[0])

    @njit("float64[:, :](float64[:, :], float64[:, :])")
    def measure_all(items, centers):
        return np.abs(items[:, :1] - centers[:, :1].T)

    for distance, centroid in [
        (Euclidean(), Medoid(measure)),
        (by(get_key, Euclidean()), Medoid()),
        (by(get_key, lambda a, b: abs(a - b)), Medoid()),
        (batched(measure_all), Medoid()),
    ]:
        assert ParallelKMeans(distance, centroid, seed=0).fit(2, ROWS).cost == 4
