"""Invalid input raises an error that names the parameter, the index and the value."""

import itertools
import math
import re
import traceback
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest

from kmeans import BadItemError, Fold, FunctionError, KMeansFactory, ParallelKMeans, Predictor
from kmeans.centroids import DBA, Mean
from kmeans.distances import Euclidean, Levenshtein, Minkowski, assume_metric
from tests.textbook import BatchedMinkowski, absolute_difference, average

pytestmark = pytest.mark.filterwarnings("error")
ROWS = [[0.0, 1.0], [2.0, 3.0], [8.0, 9.0]]


def expect_error(message, error_type=(TypeError, ValueError)):
    return pytest.raises(error_type, match=re.escape(message))


@pytest.mark.parametrize("k", [0, -1, 4, 2.0, "2", None, True, ROWS])
def test_invalid_k_is_rejected(means, k):
    with pytest.raises((TypeError, ValueError), match=r"^k (is|must)"):
        means().fit(k, ROWS)


@pytest.mark.parametrize(
    ("name", "values"),
    {
        "seed": [-1, 1.5, "a", np.random.RandomState(0)],
        "init": ["kmeans++", 3],
        "refine": ["fast", True],
        "restarts": [0, 1.0],
        "max_passes": [-1, None],
        "tol": [-1, np.nan, "0"],
        "power": [0, -2, np.inf],
        "trim": [1, -0.1, np.nan, None],
        "workers": [0, -1, 2.0],
        "executor": ["threads"],
        "memory": [-1, "1 GB"],
        "progress": ["yes"],
        "on_pass": [3],
    }.items(),
)
def test_invalid_options_are_rejected_by_constructor(name, values):
    for value in values:
        with expect_error(f"{name} must be"):
            KMeansFactory.euclidean(**{name: value})


def test_unknown_keyword_is_rejected():
    with expect_error("no keyword 'n_init'", TypeError):
        KMeansFactory.euclidean(n_init=3)


def test_distance_class_instead_of_instance_is_rejected():
    with expect_error("distance must be a function or an instance", TypeError):
        ParallelKMeans(Euclidean, Mean())


@pytest.mark.parametrize("items", [[], iter(()), np.empty((0, 2)), pd.DataFrame({"x": []})])
def test_empty_items_are_rejected(means, items):
    with expect_error("items is empty"):
        means().fit(1, items)


@pytest.mark.parametrize(
    "items", ["words", b"words", {"a": 1}, 5, None, np.array(5.0), np.float64(5)]
)
def test_non_collection_items_are_rejected(means, items):
    with expect_error("items must be a collection", TypeError):
        means().fit(1, items)


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([[1, 2], [3]], "items[1] has 1 values, but the first has 2"),
        ([(1.0, 2.0), (3.0,), (4.0, 5.0, 6.0)], "items[1] has 1 values"),
        ([[1, 2], [3, np.nan]], "items[1] has NaN in column 1"),
        ([[1, 2], [None, 3]], "items[1] has NaN in column 0"),
        (np.float32([[1, 2], [-np.inf, 3]]), "items[1] has -inf in column 0"),
        (np.ma.masked_equal([[1, 2], [3, 4]], 4), "items[1] has a masked value"),
        (list(np.ma.masked_equal([[1, 2], [3, 4]], 4)), "items[1] has a masked value"),
        ([[1.0, 2.0], [3.0, "4"]], "items[1] is [3.0, '4']"),
        ([[1.0, 2.0], [3.0, b"4"]], "items[1] is [3.0, b'4']"),
        ([[1.0, 2.0], {3.0, 4.0}], "items[1] is {3.0, 4.0}"),
        ([[1, 2], [3, 4j]], "items[1] is [3, 4j]"),
        ([[1, 2], [3, 10**400]], "items[1] is [3, 1000"),
        (["ab", "cd"], "items[0] is 'ab'"),
        ([[], []], "items[0] is []"),
        (np.empty((2, 0)), "items[0] is array([]"),
        (np.ones((2, 2, 2)), "items[0] is array("),
        (pd.DataFrame({"age": [1, 2], "pay": [1, None]}), "items[1] has NaN in column 'pay'"),
        (pl.DataFrame({"age": [1, 2], "pay": [1, None]}), "items[1] has NaN in column 'pay'"),
        (
            pd.DataFrame({"age": [1, 2], "pay": pd.array([True, None])}),
            "items[1] has NaN in column 'pay'",
        ),
    ],
)
def test_invalid_vector_error_names_index_and_value(items, message):
    with expect_error(message, BadItemError):
        KMeansFactory.euclidean().fit(1, items)
    with expect_error(message, BadItemError):
        KMeansFactory.euclidean().fit(1, ROWS).predict(items)


def test_invalid_vector_in_later_chunk_reports_global_index():
    matrix = np.zeros((200_000, 2))
    matrix[[150_001, 199_000], 1] = np.nan
    with expect_error("items[150001] has NaN in column 1", BadItemError):
        KMeansFactory.euclidean(workers=2).fit(2, matrix)


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("value", ["10115", date(2020, 1, 1)])
def test_non_numeric_column_is_rejected(frame_type, value):
    with expect_error("column 'other'"):
        KMeansFactory.euclidean().fit(1, frame_type({"age": [1.0, 2.0], "other": [value] * 2}))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1], "shape (2,), but there are 3 items"),
        (2, "shape ()"),
        ([1, -1, 1], "weights[1] is -1.0"),
        ([1, 1, np.nan], "weights[2] is nan"),
        ([np.inf, 1, 1], "weights[0] is inf"),
        ([0, 0, 0], "All weights are zero"),
        ([1e308] * 3, "overflow"),
        (["a", 1, 1], "weights must be numbers"),
        ([10**400, 1, 1], "weights must be numbers"),
        (np.array([1j, 1, 1]), "weights must be numbers"),
        ("123", "weights must be numbers"),
        ({0: 5, 1: 5, 2: 5}, "weights must be numbers"),
        ({1, 2, 3}, "weights must be numbers"),
        (np.ma.masked_equal([1, 2, 3], 2), "weights[1] is masked"),
    ],
)
def test_invalid_weights_are_rejected(weights, message):
    with expect_error(message):
        KMeansFactory.euclidean().fit(2, ROWS, weights=weights)


def test_weights_with_unweighted_centroid_are_rejected():
    with expect_error("cannot take them"):
        ParallelKMeans(absolute_difference, average).fit(1, [1, 2], weights=[1, 2])


@pytest.mark.parametrize(
    ("init", "message"),
    [
        (ROWS, "init gives 3 centers, but k is 2"),
        (lambda *_: ROWS[:1], "init gives 1 centers"),
        (lambda *_: None, "init must be a collection"),
        ([], "init is empty"),
        ([[0], [1]], "Each item has 2 values, but the init have 1"),
        ([[0, 1], [np.nan, 1]], "init[1] has NaN"),
    ],
)
def test_invalid_initial_centers_are_rejected(init, message):
    with expect_error(message):
        KMeansFactory.euclidean(init=init).fit(2, ROWS)


@pytest.mark.parametrize("method", ["predict", "transform"])
@pytest.mark.parametrize("items", [[[1, 2, 3]], [1, 2]])
def test_feature_count_mismatch_after_fit_is_rejected(method, items):
    with expect_error("but the centers have 2"):
        getattr(KMeansFactory.euclidean().fit(2, ROWS), method)(items)


@pytest.mark.parametrize("wrap", [lambda f: f, assume_metric], ids=["plain", "metric"])
@pytest.mark.parametrize("return_value", [np.nan, np.inf, -1.0, None, "1", 1j, [1.0], np.ones(2)])
def test_invalid_distance_value_is_rejected(wrap, return_value):
    def distance(item, center):
        return return_value if (item, center) == (77, 50.5) else abs(item - center)

    with pytest.raises(FunctionError, match=r"returned .* items\[2\] = 77 .* centers\[1\] = 50.5"):
        ParallelKMeans(wrap(distance), average, init=[1, 50.5]).fit(2, [1, 2, 77])


@pytest.mark.parametrize("error", [KeyError("price"), StopIteration()])
def test_distance_exception_keeps_its_traceback(error):
    def failing_distance(item, center):
        if item == 77:
            raise error
        return abs(item - center)

    with pytest.raises(
        FunctionError, match=r"failing_distance raised .* items\[2\] = 77"
    ) as error_info:
        ParallelKMeans(failing_distance, average, init=[1]).fit(1, [1, 2, 77, 3])
    assert error_info.value.__cause__ is error
    assert "in failing_distance" in "".join(traceback.format_exception(error_info.value))


@pytest.mark.parametrize(
    ("corrupt", "message"), [(np.transpose, "returned the shape (2, 3)"), (np.negative, "items[0]")]
)
def test_invalid_pairwise_result_is_rejected(corrupt, message):
    class CorruptedDistance(BatchedMinkowski):
        def pairwise(self, items, centers):
            return corrupt(super().pairwise(items, centers))

    with expect_error(message, FunctionError):
        ParallelKMeans(CorruptedDistance(is_metric=False), Mean()).assign(ROWS[:2], ROWS)


@pytest.mark.parametrize(
    ("distance", "message"),
    [
        (lambda a, b: (a - b) ** 2, "triangle inequality: d(items[0], items[2]) = 4"),
        (lambda a, b: max(a - b, 2 * (b - a)), "not symmetric"),
    ],
)
def test_metric_axiom_violation_is_rejected(distance, message):
    with expect_error(message, FunctionError):
        ParallelKMeans(assume_metric(distance), average).fit(2, [0, 1, 2])


@pytest.mark.parametrize(
    ("centroid", "message"),
    [
        (lambda cluster: 1 / 0, "raised ZeroDivisionError"),
        (lambda cluster: None, "returned None"),
        (lambda cluster: [np.nan, 0], "NaN|nan"),
        (lambda cluster: "middle", "'middle'"),
        (lambda cluster: [1, 2, 3], "centroid|center"),
    ],
)
@pytest.mark.parametrize("distance", [Euclidean(), lambda a, b: Euclidean()(a, b)])
def test_centroid_failure_is_reported(distance, centroid, message):
    with pytest.raises(ValueError, match=message):
        ParallelKMeans(distance, centroid).fit(1, ROWS)


@pytest.mark.parametrize("term", [lambda x, c: np.tan(x - c), lambda x, c: max(x, c)])
def test_unsupported_fold_term_is_rejected(term):
    class UnsupportedFoldDistance(Euclidean):
        fold = Fold(term)

    with expect_error("A Fold's term cannot use"):
        ParallelKMeans(UnsupportedFoldDistance(), Mean()).fit(1, ROWS)


@pytest.mark.parametrize(
    "call",
    [
        lambda values: KMeansFactory.euclidean(init=values),
        lambda values: KMeansFactory.euclidean(init=lambda *_: values).fit(1, [[0.0], [1.0]]),
        lambda values: KMeansFactory.euclidean().fit(1, [[0.0], [1.0]], fixed=values),
        lambda values: KMeansFactory.medoids(math.dist).fit(1, [[0.0]], candidates=values),
        lambda values: Predictor(values, math.dist),
    ],
)
def test_an_infinite_iterator_of_centers_raises(call):
    with pytest.raises(ValueError, match="may be infinite"):
        call(itertools.repeat([0.0]))


@pytest.mark.parametrize(
    ("function_type", "name"),
    [(Minkowski, "p"), (Levenshtein, "normalize"), (DBA, "normalize"), (DBA, "tol")],
)
def test_text_for_an_option_raises_an_error_that_names_it(function_type, name):
    with pytest.raises((TypeError, ValueError), match=f"{name} must be .* but is 'no'"):
        function_type(**{name: "no"})
