"""The compiled path matches the textbook under every layout of its bounds."""

import numpy as np
import pytest

from kmeans import Fold, FunctionError, KMeansFactory, ParallelKMeans, Predictor
from kmeans.centroids import Mean
from kmeans.distances import Euclidean
from tests import textbook
from tests.textbook import get_result_signature, make_blobs

pytestmark = pytest.mark.usefixtures("driver_only")


def get_budgets(matrix):
    """Memory for all lower bounds, for a few, for one, and for none."""
    return [1 << 28, *(len(matrix) * matrix.itemsize * bounds for bounds in (4, 2, 0))]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("row_count", "feature_count", "k"),
    [(9, 1, 1), (300, 1, 5), (4500, 2, 17), (1001, 7, 70), (700, 33, 40), (400, 131, 35)],
)
def test_means_match_lloyd_for_any_memory(dtype, row_count, feature_count, k):
    matrix = make_blobs(row_count, feature_count).astype(dtype)
    labels, centers, passes = textbook.run_lloyd(matrix, matrix[:k], passes=15)
    first, *others = (
        KMeansFactory.euclidean(init=matrix[:k], tol=0, max_passes=15, memory=memory).fit(k, matrix)
        for memory in get_budgets(matrix)
    )
    assert (first.labels.tolist(), first.passes) == (labels.tolist(), passes)
    assert np.asarray(first.centers).dtype == dtype
    np.testing.assert_allclose(first.centers, centers, atol=1e-5)
    np.testing.assert_allclose(
        first.transform(matrix), textbook.compute_distance_matrix(matrix, centers), atol=1e-4
    )
    assert all(get_result_signature(other) == get_result_signature(first) for other in others)


@pytest.mark.parametrize(
    ("row_count", "feature_count", "side", "k"),
    [(5000, 2, 30, 40), (800, 9, 3, 50), (400, 50, 2, 20)],
)
def test_ties_go_to_the_lowest_center_in_every_pass(row_count, feature_count, side, k):
    matrix = textbook.make_integer_points(row_count, feature_count, side)
    start = textbook.take_distinct_rows(matrix, k)
    labels, centers, _ = textbook.run_lloyd(matrix, start, p=1)
    for memory in get_budgets(matrix):
        result = KMeansFactory.manhattan(init=start, tol=0, memory=memory).fit(k, matrix)
        assert result.labels.tolist() == labels.tolist() == result.predict(matrix).tolist()
        assert np.array_equal(result.centers, centers)


@pytest.mark.parametrize("feature_count", [2, 12, 50])
def test_refined_fit_is_independent_of_memory(feature_count):
    matrix = textbook.make_integer_points(1500, feature_count, side=9).astype(np.float32)
    first, *others = (
        KMeansFactory.euclidean(seed=1, memory=memory).fit(37, matrix)
        for memory in get_budgets(matrix)
    )
    assert all(get_result_signature(other) == get_result_signature(first) for other in others)


def test_sums_are_recomputed_after_cancellation():
    items = [[0.1], [0.2], [0.3], [1e15], [1.4e15], [1.5e15]]
    result = KMeansFactory.euclidean(init=[[0.6e15], [1.5e15]], tol=0).fit(2, items)
    assert result.centers[0] == pytest.approx([0.2], rel=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("feature_count", "k"), [(3, 30), (20, 300), (200, 70)], ids=["hamerly", "yinyang", "elkan"]
)
def test_bounds_preserve_results_with_ties_and_relocations(feature_count, k, dtype):
    points = np.random.default_rng(0).integers(0, 4, (5000, feature_count)).astype(dtype)
    bounded, unbounded = (
        KMeansFactory.euclidean(seed=0, init="random", memory=memory).fit(k, points)
        for memory in (1 << 28, 0)
    )
    assert bounded.distance_calls < unbounded.distance_calls
    assert bounded.cost == unbounded.cost
    assert np.array_equal(bounded.labels, unbounded.labels)
    squares = [((points - center.astype(float)) ** 2).sum(axis=1) for center in bounded.centers]
    assert np.allclose(bounded.distances**2, np.min(squares, axis=0), rtol=1e-4)


@pytest.mark.parametrize(("dtype", "scale"), [(np.float32, 1e-21), (np.float64, 1e-161)])
@pytest.mark.parametrize(("feature_count", "k"), [(5, 8), (20, 300), (130, 40)])
def test_bounds_preserve_labels_where_squares_underflow(feature_count, k, dtype, scale):
    points = (np.random.default_rng(0).normal(size=(700, feature_count)) * scale).astype(dtype)
    points[:, 0] = 1
    bounded, unbounded = (
        KMeansFactory.euclidean(init=points[:k], max_passes=25, memory=memory).fit(k, points)
        for memory in (1 << 28, 0)
    )
    assert bounded.labels.tolist() == unbounded.labels.tolist() == bounded.predict(points).tolist()


def test_deferred_sums_of_many_clusters_are_means():
    points = make_blobs(3000, 131)
    result = KMeansFactory.euclidean(init=points[:600], tol=0, refine="none").fit(600, points)
    expected = [points[rows].mean(axis=0) for rows in result.indices]
    np.testing.assert_allclose(result.centers, expected, atol=1e-12)


class UserEuclidean:
    is_metric = True
    fold = Fold(lambda x, c: (x - c) ** 2, root=2)

    def __call__(self, item, center):
        raise AssertionError("The compiled form was not used.")


class UserMean:
    takes_arrays = True

    def __call__(self, items):
        raise AssertionError("The partial sums were not used.")

    def terms(self, items):
        return items

    def finish(self, means):
        return means

    def power_for(self, distance):
        return 2


def test_user_fold_and_mergeable_centroid_match_the_built_ins():
    matrix = make_blobs(2000, 5)
    expected = KMeansFactory.euclidean(seed=0).fit(20, matrix)
    actual = ParallelKMeans(UserEuclidean(), UserMean(), seed=0).fit(20, matrix)
    assert (get_result_signature(actual), actual.distance_calls) == (
        get_result_signature(expected),
        expected.distance_calls,
    )


def test_a_subclass_that_overrides_the_call_is_called():
    class FirstCoordinate(Euclidean):
        def __call__(self, item, center):
            return abs(item[0] - center[0])

    class Largest(Mean):
        def __call__(self, items):
            return np.max(items, axis=0)

    matrix = np.array([[0.0, 0], [1, 90], [8, 0], [9, 90]])
    by_first = ParallelKMeans(FirstCoordinate(), Mean(), init=matrix[[0, 3]]).fit(2, matrix)
    assert by_first.labels.tolist() == [0, 0, 1, 1]
    assert ParallelKMeans(Euclidean(), Largest()).run(1, matrix[1:3])[0].tolist() == [8, 90]


@pytest.mark.parametrize("k", [3, 200], ids=["validated-after-scan", "validated-before-scan"])
def test_predict_names_a_bad_value_in_any_chunk(k):
    points = np.random.default_rng(0).normal(size=(30_000, 16)).astype(np.float32)
    predictor = Predictor(points[:k], Euclidean())
    points[29_000, 5] = np.nan
    with pytest.raises(ValueError, match=r"items\[29000\] has NaN in column 5"):
        predictor.predict(points)


def test_predict_promotes_precision_for_large_items():
    predictor = Predictor(np.array([[-1e12, 0], [1e12, 0]], np.float32), Euclidean())
    assert predictor.predict(np.array([[1e20, 0], [-1, 0]], np.float32)).tolist() == [1, 0]


def test_seeding_grows_its_capture_buffer_on_ties():
    # Each item is as near to any other corner as to its seed, so every candidate captures it.
    points = np.eye(60).repeat(3, axis=0)
    assert KMeansFactory.euclidean(seed=0, max_passes=0).fit(60, points).cost == 0


class OverflowingMean(Mean):
    def finish(self, means, /):
        return means * 1e22


@pytest.mark.parametrize("centroid", [OverflowingMean(), lambda bag: np.mean(bag, axis=0) * 1e16])
def test_centers_too_large_for_the_precision_raise_function_error(centroid):
    with pytest.raises(FunctionError, match="too large for the items' float32"):
        ParallelKMeans(Euclidean(), centroid).fit(3, make_blobs(200, 4).astype(np.float32))
