"""Items and weights are accepted in every supported container type."""

from array import array
from collections import deque, namedtuple
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest

from kmeans import KMeansFactory, ParallelKMeans
from kmeans.centroids import Mode
from kmeans.distances import Hamming
from tests.textbook import absolute_difference, average, to_tuples

MATRIX = np.array([[0.0, 1], [2, 1], [20, 5], [22, 9]])
Point = namedtuple("Point", "x y")


class ThirdPartyTable:
    """A table that implements __array__, and whose __getitem__ selects a column."""

    shape = MATRIX.shape

    def __array__(self, dtype=None, copy=None):
        return MATRIX

    def __getitem__(self, column):
        return MATRIX[:, column]


CONTAINERS = {
    "lists": MATRIX.tolist,
    "tuples": lambda: tuple(to_tuples(MATRIX)),
    "named tuples": lambda: [Point(*row) for row in MATRIX.astype(int).tolist()],
    "mixed rows": lambda: [(0, True), [2.0, 1], MATRIX[2], array("d", [22, 9])],
    "exact numbers": lambda: [(Decimal(x), Fraction(y)) for x, y in MATRIX.tolist()],
    "generator": lambda: (row for row in MATRIX),
    "deque": lambda: deque(MATRIX),
    "dict values": lambda: dict(enumerate(MATRIX)).values(),
    "integers": lambda: MATRIX.astype(np.int16),
    "float16": lambda: MATRIX.astype(np.float16),
    "longdouble": lambda: MATRIX.astype(np.longdouble),
    "big-endian": lambda: MATRIX.astype(">f8"),
    "objects": lambda: MATRIX.astype(object),
    "Fortran": lambda: np.asfortranarray(MATRIX),
    "strided": lambda: MATRIX.repeat(2, 0).repeat(3, 1)[::2, ::3],
    "reversed": lambda: MATRIX[::-1].copy()[::-1],
    "unaligned": lambda: np.frombuffer(b"." + MATRIX.tobytes(), offset=1).reshape(4, 2),
    "read-only": lambda: np.broadcast_to(MATRIX, MATRIX.shape),
    "nothing masked": lambda: np.ma.masked_invalid(MATRIX),
    "np.matrix": lambda: MATRIX.view(np.matrix),
    "records": lambda: np.rec.fromarrays(MATRIX.T, names="x,y"),
    "pandas": lambda: pd.DataFrame(MATRIX, index=[9, 7, 5, 3]),
    "pandas nullable": lambda: pd.DataFrame(MATRIX).astype({0: "Int64", 1: "Float32"}),
    "pandas series of rows": lambda: pd.Series(list(MATRIX), index=[9, 7, 5, 3]),
    "Polars": lambda: pl.DataFrame({"x": [0, 2, 20, 22], "y": MATRIX[:, 1]}),
    "Polars series of rows": lambda: pl.Series(MATRIX.tolist()),
    "third-party table": ThirdPartyTable,
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_vectors_are_accepted_in_any_container(container):
    make_items = CONTAINERS[container]
    result = KMeansFactory.euclidean(init=MATRIX[[0, 3]]).fit(2, make_items())
    assert np.array_equal(result.centers, [[1, 1], [21, 7]])
    assert result.labels.tolist() == result.predict(make_items()).tolist() == [0, 0, 1, 1]
    assert [len(cluster) for cluster in result.clusters] == [2, 2]


@pytest.mark.parametrize("container", [list, set, iter, np.array, np.uint8, pd.Series, pl.Series])
def test_scalars_are_accepted_in_any_container(container):
    assert ParallelKMeans(absolute_difference, average, init=[0, 255]).run(
        2, container([1, 3, 250, 252])
    ) == [
        2,
        251,
    ]


@pytest.mark.parametrize(
    "container", [list, tuple, iter, np.uint8, np.float32, pd.Series, pl.Series]
)
def test_weights_are_accepted_in_any_container(container):
    result = KMeansFactory.euclidean().fit(1, [[0], [8]], weights=container([3, 1]))
    assert (result.centers[0][0], result.weights.tolist()) == (2, [3, 1])


def test_float32_rows_give_float32_centers():
    matrix = MATRIX.astype(np.float32)
    for rows in (list(matrix), [tuple(row) for row in matrix]):
        assert KMeansFactory.euclidean().run(1, rows)[0].dtype == np.float32


def test_3d_array_is_split_along_first_axis():
    stack = np.arange(4.0)[:, None, None] ** 3 * np.ones((2, 2))
    model = ParallelKMeans(lambda a, b: abs(a - b).sum(), average, init=stack[[0, 3]])
    assert np.array_equal(model.run(2, stack), [np.full((2, 2), 3), stack[3]])


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame])
def test_columns_are_matched_by_name(means, make_frame):
    initial_centers = make_frame({"y": [1, 9], "x": [0, 22]})
    result = means(init=initial_centers).fit(2, make_frame({"x": MATRIX[:, 0], "y": MATRIX[:, 1]}))
    new_items = make_frame({"note": ["a", "b"], "y": [20, 0], "x": [0, 20]})
    assert (result.predict(new_items).tolist(), result.predictor.columns) == ([0, 1], ("x", "y"))
    with pytest.raises(ValueError, match="lacks the column 'y'"):
        result.predict(make_frame({"x": [1], "z": [1]}))


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame])
def test_mixed_type_rows_are_passed_as_dicts(make_frame):
    model = KMeansFactory.medoids(lambda a, b: abs(a["age"] - b["age"]))
    table = make_frame({"name": ["Ann", "Bo", "Cy"], "age": [1, 2, 9]})
    assert model.run(1, table) == [{"name": "Bo", "age": 2}]


def test_items_need_no_hash_equality_ordering_or_truth_value():
    class Opaque:
        __hash__ = None

        def __init__(self, value):
            self.value = value

        def __eq__(self, other=None):
            raise AssertionError

        __bool__ = __len__ = __eq__

    def distance(a, b):
        return abs(a.value - b.value)

    items = [Opaque(value) for value in (1, 2, 3, 11, 12, 13)]
    medoids = KMeansFactory.medoids(distance, seed=0).fit(2, items)
    assert sorted(medoids.center_indices) == [1, 4]
    model = ParallelKMeans(
        distance, lambda cluster: Opaque(average([item.value for item in cluster]))
    )
    assert sorted(center.value for center in model.run(2, items)) == [2, 12]


@pytest.mark.parametrize(
    "make_frame",
    [pd.DataFrame, pl.DataFrame, lambda columns: pd.DataFrame(columns).convert_dtypes()],
)
def test_numeric_and_boolean_columns_are_read_as_vectors(means, make_frame):
    table = make_frame({"x": [1.5, 2.5], "count": [1, 3], "flag": [True, False]})
    assert np.array_equal(means().run(1, table), [[2, 2, 0.5]])


@pytest.mark.parametrize("dtype", ["str", "string", "category"])
def test_categorical_dataframe_matches_its_integer_codes(dtype):
    codes = np.random.default_rng(0).integers(4, size=(60, 5))
    table = pd.DataFrame(np.array(["oak", "elm", "ash", None])[codes]).astype(dtype)
    model = ParallelKMeans(Hamming(), Mode(), seed=0)
    result = model.fit(3, table)
    assert result.labels.tolist() == model.fit(3, codes).labels.tolist()
    values = [row[0] for row in result.take(range(60))]
    assert list(map(repr, values)) == list(map(repr, table[0]))
    assert len({id(value) for value in values if isinstance(value, str) and value == "oak"}) == 1
