"""A few rows, which a predictor reads on a fast path once its centers are prepared."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from kmeans import BadItemError, KMeansFactory, Predictor
from kmeans.distances import Euclidean

FRAME = pd.DataFrame(np.random.default_rng(0).integers(0, 99, (40, 3)), columns=["a", "b", "c"])
CENTERS = np.random.default_rng(1).uniform(0, 99, (5, 3))
NAMED_CONTAINERS = [
    lambda frame: frame,
    lambda frame: frame.to_dict("records"),
    lambda frame: list(frame.itertuples(index=False)),
    lambda frame: [row for _, row in frame.iterrows()],
    pl.from_pandas,
    pa.Table.from_pandas,
]


@pytest.mark.parametrize("convert", NAMED_CONTAINERS)
@pytest.mark.parametrize("order", ["abc", "cab"])
def test_repeated_calls_match_columns_by_name(convert, order):
    predictor = Predictor(CENTERS, Euclidean(), ["a", "b", "c"])
    expected = np.linalg.norm(FRAME.to_numpy()[:, None] - CENTERS, axis=2)
    for row in range(0, 40, 2):
        labels, distances = predictor.nearest(convert(FRAME[list(order)][row : row + 2]), 1)
        np.testing.assert_array_equal(labels[:, 0], expected[row : row + 2].argmin(axis=1))
        np.testing.assert_allclose(distances[:, 0], expected[row : row + 2].min(axis=1))


@pytest.mark.parametrize(
    "rows",
    [
        [[1, "2", 3]],
        [[1, None, 3]],
        [[1, 2]],
        [1, 2, 3],
        [{"a": 1, "b": 2}],
        [[1, 2, 3], [1]],
        [[]],
    ],
)
def test_invalid_rows_raise_the_same_error_on_every_call(rows):
    predictor = Predictor(CENTERS, Euclidean(), ["a", "b", "c"])
    with pytest.raises((BadItemError, ValueError)) as first:
        predictor.predict(rows)
    predictor.predict([[1, 2, 3]])
    with pytest.raises(first.type) as later:
        predictor.predict(rows)
    assert str(later.value) == str(first.value)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(pd.to_datetime(["2024-01-01", None]).as_unit("ns")),
        pd.Series(pd.to_timedelta([1, 2])),
        pd.Series([2**60 + 1, None], dtype="Int64"),
        pd.Series([2**60 + 1, None], dtype="int64[pyarrow]"),
        pd.Series([2**60 + 1, None], dtype=object).astype("category"),
        pd.Series([1.5, None], dtype="float32"),
        pd.Series(["x", None]),
        pd.Series([True, False]),
    ],
    ids=lambda column: str(column.dtype),
)
@pytest.mark.parametrize("names", [["value", "text"], ["value"]])
def test_rows_of_small_and_large_frames_are_equal(column, names):
    small = pd.DataFrame({"value": column, "text": ["x", "y"]})[names]
    model = KMeansFactory.medoids(RecordDistance(), workers=1)
    rows = [model.fit(1, frame).take([0, 1]) for frame in (small, pd.concat([small] * 20))]
    assert repr(rows[0]) == repr(rows[1])


class RecordDistance:
    kind = "records"

    def __call__(self, item, center):
        return 0
