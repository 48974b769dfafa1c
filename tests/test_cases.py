"""Numerical and degenerate edge cases that are common faults in clustering libraries."""

import tracemalloc

import numpy as np
import pytest

from kmeans import FewerClustersWarning, KMeansFactory, ParallelKMeans
from kmeans.distances import Euclidean
from tests.textbook import absolute_difference, average


def make_column(*values, dtype=float):
    return np.array(values, dtype)[:, None]


def get_sorted_centers(result):
    return sorted(np.ravel(result.centers).tolist())


def test_large_offset_causes_no_catastrophic_cancellation(means):
    result = means().fit(2, make_column(50000, 50001, 50004, 50005, dtype=np.float32))
    assert (get_sorted_centers(result), result.cost) == ([50000.5, 50004.5], 1)


def test_float32_sums_accumulate_in_float64():
    result = KMeansFactory.euclidean().fit(1, np.full((1_000_000, 1), 0.1, np.float32))
    assert (result.centers[0][0], result.cost) == (np.float32(0.1), 0)


def test_unsigned_integers_do_not_wrap_around(means):
    result = means().fit(1, make_column(10, 250, dtype=np.uint8))
    assert (get_sorted_centers(result), result.distances.tolist()) == ([130], [120, 120])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("init", ["k-means++", "random", "farthest"])
def test_huge_values_are_clustered_or_raise_overflow_error(init):
    items = [-1e200, -1.1e200, 1e200, 1.1e200]
    assert get_sorted_centers(
        ParallelKMeans(absolute_difference, average, init=init).fit(2, items)
    ) == pytest.approx([-1.05e200, 1.05e200])
    for model in (
        KMeansFactory.euclidean(init=init),
        ParallelKMeans(absolute_difference, average, power=2, init=init),
    ):
        with pytest.raises(ValueError, match="overflow"):
            model.fit(2, items)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_float32_values_whose_squares_are_out_of_range_are_clustered(scale):
    matrix = make_column(1, 2, 8, 9, dtype=np.float32) * np.float32(scale)
    result = KMeansFactory.euclidean(seed=0).fit(2, matrix)
    np.testing.assert_allclose(get_sorted_centers(result), [1.5 * scale, 8.5 * scale], rtol=1e-6)
    assert np.array_equal(result.predict(matrix), result.labels)


@pytest.mark.parametrize("init", ["k-means++", "random", "farthest", [[0], [5], [70]]])
def test_fewer_distinct_items_than_k_warns(means, init):
    with pytest.warns(FewerClustersWarning, match="k is 3, but only 2"):
        result = means(init=init).fit(3, make_column(4, 4, 4, 9, 9))
    assert (get_sorted_centers(result), result.cost) == ([4, 9], 0)


@pytest.mark.parametrize("method", ["fit", "run"])
def test_warning_is_attributed_to_the_caller(means, method):
    with pytest.warns(FewerClustersWarning) as caught:
        getattr(means(), method)(2, make_column(4, 4))
    assert caught[0].filename == __file__


def test_empty_cluster_is_reseeded(means):
    assert means(init=[[2], [500]]).fit(2, make_column(1, 2, 6)).labels.tolist() == [0, 0, 1]


def test_empty_cluster_is_reseeded_with_fractional_weights(means):
    assert get_sorted_centers(
        means(init=[[2], [90]]).fit(2, make_column(2, 8), weights=[0.25, 0.25])
    ) == [2, 8]


def test_zero_weight_item_gets_a_label_but_no_center(means):
    result = means().fit(2, make_column(0, 3, 900), weights=[1, 1, 0])
    assert (get_sorted_centers(result), result.cost) == ([0, 3], 0)
    assert result.labels[2] == result.labels[1]


def test_integer_weights_equal_repeated_items(means):
    result = means().fit(1, make_column(0, 8), weights=[3, 1])
    assert (get_sorted_centers(result), result.cost) == ([2], 48)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_centers_are_invariant_to_weight_scale(means, scale):
    result = means().fit(2, make_column(0, 8, 100, 104), weights=np.array([3, 1, 1, 1]) * scale)
    assert get_sorted_centers(result) == pytest.approx([2, 102])


@pytest.mark.filterwarnings("error")
def test_reassigning_large_weight_item_loses_no_precision(means):
    model = means(init=[[-1], [2]], tol=0)
    result = model.fit(2, make_column(-1e30, -3e30, 0, 2), weights=[1, 1, 1e20, 1])
    assert get_sorted_centers(result) == pytest.approx([-2e30, 0])


def test_uniform_data_converges_with_zero_tol():
    points = np.random.default_rng(0).random((3000, 4), np.float32)
    assert KMeansFactory.euclidean(seed=0, tol=0).fit(10, points).stop_reason == "converged"


def test_inputs_may_be_read_only_and_are_not_modified(means):
    for writeable in (True, False):
        arrays = make_column(1, 2, 8, 9), np.array([1.0, 2, 3, 4]), make_column(0, 500)
        copies = [array.copy() for array in arrays]
        for array in arrays:
            array.flags.writeable = writeable
        means(init=arrays[2], trim=0.1).fit(2, arrays[0], weights=arrays[1])
        assert all(map(np.array_equal, arrays, copies))
        assert all(array.flags.writeable == writeable for array in arrays)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64, np.uint8])
def test_predict_accepts_a_different_dtype(means, dtype):
    result = means(init=[[0], [9]]).fit(2, make_column(0.5, 1, 8, 9.5))
    assert result.predict(make_column(9, 4, 5, dtype=dtype)).tolist() == [1, 0, 1]
    assert result.predict([[9], [4]]).tolist() == [1, 0]


def test_medoids_use_subquadratic_memory():
    matrix = np.random.default_rng(0).random((100_000, 2), np.float32)
    model = KMeansFactory.medoids(Euclidean(), seed=0, memory=16 << 20, tol=0.05, workers=1)
    model.fit(2, matrix[:50])  # Excludes compilation from the measurement.
    tracemalloc.start()
    try:
        result = model.fit(4, matrix)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100 << 20
    assert np.array_equal(matrix[result.center_indices], result.centers)


def test_cost_underflow_keeps_k_centers():
    result = KMeansFactory.euclidean(seed=0, power=200).fit(3, [[0.0], [1e-3], [2e-3], [9e-3]])
    assert len(result.centers) == 3


def test_predict_accepts_tiny_items_with_unit_scale_centers():
    result = KMeansFactory.euclidean(init=[[5.0], [1.0]]).fit(2, [[5.0], [1.0]])
    assert result.predict([[1e-200]]).tolist() == [1]
