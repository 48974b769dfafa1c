"""A result reads the items as they were fitted, or raises."""

import itertools
import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.metrics import silhouette_score

from kmeans import KMeansFactory, plot
from kmeans.distances import DTW, Euclidean, by

MODEL = KMeansFactory.euclidean(seed=0, workers=1)
READERS = {
    "clusters": lambda result: result.clusters,
    "outliers": lambda result: result.outliers,
    "center_indices": lambda result: result.center_indices,
    "take": lambda result: result.take([7]),
    "representatives": lambda result: result.representatives(),
    "describe": lambda result: result.describe(),
    "costs": lambda result: result.costs(),
    "silhouette": lambda result: result.silhouette(),
    "pickle": lambda result: pickle.loads(pickle.dumps(result)).clusters,
    "plot.clusters": lambda result: plot.clusters(result, ax=Figure().add_subplot()),
    "plot.clusters(x, y)": lambda result: plot.clusters(result, 0, 1, ax=Figure().add_subplot()),
    "plot.animate": lambda result: plot.animate(result, ax=Figure().add_subplot()),
    "plot.series": lambda result: plot.series(result, ax=Figure().add_subplot()),
}


@dataclass
class Stop:
    position: list
    cluster: int = -1


def make_matrix(row_count=40):
    return np.random.default_rng(0).random((row_count, 3)) + np.arange(row_count)[:, None] % 2 * 9


def expect_error():
    return pytest.raises(ValueError, match="modified in place after the fit")


@pytest.mark.parametrize("reader", READERS)
def test_every_reader_rejects_a_shuffled_array(reader):
    matrix = make_matrix()
    result = MODEL.fit(2, matrix)
    np.random.default_rng(0).shuffle(matrix)
    with expect_error():
        READERS[reader](result)


@pytest.mark.parametrize(
    "convert",
    [np.asfortranarray, np.float32, np.int8, np.ndarray.tolist, list, lambda rows: rows[::2, ::-1]],
)
@pytest.mark.parametrize("row_count", [40, 30_001])
def test_one_modified_value_is_detected(convert, row_count):
    items = convert(make_matrix(row_count))
    result = MODEL.fit(2, items)
    assert np.array_equal(result.take([-1])[0], items[-1])
    items[-1][2] += 1
    with expect_error():
        result.take([-1])


@given(st.integers(0, 9999), st.integers(0, 9999), st.sampled_from(["swap", "negate"]))
def test_modifications_that_preserve_sums_are_detected(first, second, operation):
    matrix = np.indices((100, 100), float).reshape(2, -1).T + 1
    result = MODEL.assign([[0, 0]], matrix)
    matrix[[first, second]] = matrix[[second, first]] * (-1 if operation == "negate" else 1)
    if operation == "swap" and first == second:
        assert len(result.clusters[0]) == len(matrix)
    else:
        with expect_error():
            READERS["clusters"](result)


def test_assigning_to_a_frame_gives_the_fitted_items_or_an_error():
    frame = pd.DataFrame(make_matrix())
    result = MODEL.fit(2, frame)
    frame["label"] = result.labels
    assert result.silhouette() == pytest.approx(silhouette_score(make_matrix(), result.labels))
    frame.iloc[3, 1] = 50.0
    with expect_error():
        result.silhouette()


def test_a_memmap_that_another_handle_writes_is_detected(tmp_path):
    np.save(tmp_path / "items.npy", make_matrix())
    result = MODEL.fit(2, np.load(tmp_path / "items.npy", mmap_mode="r"))
    np.load(tmp_path / "items.npy", mmap_mode="r+")[3] = 0
    with expect_error():
        result.silhouette()


def test_a_sparse_matrix_may_be_canonicalized_but_not_modified():
    dense = make_matrix()
    matrix = sparse.csr_array((dense.ravel(), np.tile([2, 0, 2], 40), np.arange(41) * 3))
    result = MODEL.fit(2, matrix)
    matrix.sum_duplicates()
    assert result.silhouette() == pytest.approx(silhouette_score(matrix.toarray(), result.labels))
    matrix.data[5] += 1e-6
    with expect_error():
        result.silhouette()


def test_reordering_a_list_or_changing_the_weights_has_no_effect():
    items = make_matrix().tolist()
    weights = np.arange(1.0, 41)
    result = MODEL.fit(2, items, weights=weights)
    items.reverse()
    weights[:] = 1
    assert result.take([0]) == [items[-1]]
    assert result.costs()[-1] == pytest.approx(result.cost)


@pytest.mark.parametrize(
    "distance",
    [by(lambda stop: stop.position, Euclidean()), lambda a, b: abs(a.position[0] - b.position[0])],
)
def test_records_may_change_only_in_fields_that_the_distance_ignores(distance):
    stops = [Stop(position) for position in make_matrix().tolist()]
    result = KMeansFactory.medoids(distance, seed=0, workers=1, trim=0.1).fit(2, stops)
    expected = result.silhouette()
    for stop, label in zip(stops, result.labels.tolist(), strict=True):
        stop.cluster = label
    assert result.silhouette() == expected
    stops[7].position[0] += 5
    with expect_error():
        result.silhouette()


def test_medoids_are_not_views_of_the_input():
    series = make_matrix().reshape(10, 6, 2)
    result = KMeansFactory.medoids(DTW(), seed=0).fit(2, series)
    expected = series[result.center_indices]
    start = np.array(result.start)
    series[:] = 0
    assert np.array_equal(result.predictor.centers, expected)
    assert np.array_equal(result.start, start)
    with expect_error():
        result.silhouette()


def test_choose_k_stability_and_assign_detect_modification():
    matrix = make_matrix()
    choice = MODEL.choose_k([2, 3], matrix)
    stability = MODEL.stability(2, matrix, resamples=1)
    assigned = choice.best.assign(matrix)
    matrix[0] = 4
    for read in choice[3].silhouette, assigned.silhouette, lambda: stability.separation:
        with expect_error():
            read()
    assert choice.best.assign(matrix).take([0])[0].tolist() == [4, 4, 4]


def test_unbounded_arguments_of_a_result_are_rejected():
    result = MODEL.fit(2, make_matrix())
    for method in result.group, result.describe, lambda names: result.describe(names=names):
        with pytest.raises(ValueError, match="has more than"):
            method(itertools.count())
    with pytest.raises(IndexError, match="only 40 items"):
        result.take(itertools.count())
    with pytest.raises(ValueError, match="no pass"):
        result.costs(itertools.count())
