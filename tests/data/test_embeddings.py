"""Columns that hold a vector in each row."""

import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kmeans import BadItemError, KMeansFactory
from kmeans.distances import Levenshtein
from kmeans.sklearn import KMeans

MATRIX = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
MODEL = KMeansFactory.euclidean(seed=0, workers=1)
LIST = pa.list_(pa.float32())


def make_arrow(rows, dtype=LIST):
    """A sliced array, whose values begin at an offset in their buffer."""
    return pa.array([[9, 9, 9], *rows, [9, 9, 9]], dtype)[1:-1]


def make_chunked(rows):
    return pa.chunked_array([make_arrow(rows[:7]), make_arrow([]), make_arrow(rows[7:])])


def make_series(rows):
    return pd.Series([row and np.array(row, np.float32) for row in rows])


RAGGED_CONTAINERS = {
    "list": make_arrow,
    "large list": lambda rows: make_arrow(rows, pa.large_list(pa.float32())),
    "chunked": make_chunked,
    "table": lambda rows: pa.table({"v": make_chunked(rows)}),
    "record batch": lambda rows: pa.record_batch({"v": make_arrow(rows)}),
    "polars": lambda rows: pl.Series([[9.0], *rows], dtype=pl.List(pl.Float32))[1:],
    "polars frame": lambda rows: pl.from_arrow(pa.table({"v": make_chunked(rows)}), rechunk=False),
    "pandas": make_series,
    "pandas frame": lambda rows: make_series(rows).to_frame("v"),
    "pandas arrow": lambda rows: pd.Series(pd.arrays.ArrowExtensionArray(make_chunked(rows))),
}
CONTAINERS = RAGGED_CONTAINERS | {
    "fixed size": lambda rows: make_arrow(rows, pa.list_(pa.float32(), 3)),
    "tensor": lambda rows: pa.FixedShapeTensorArray.from_numpy_ndarray(np.float32(rows)),
    "polars array": lambda rows: pl.DataFrame({"v": np.float32([[9, 9, 9], *rows])})[1:],
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_vector_column_equals_its_matrix(container):
    items = CONTAINERS[container](MATRIX.tolist())
    expected = MODEL.fit(4, MATRIX)
    result = MODEL.fit(4, items)
    np.testing.assert_array_equal(result.centers, expected.centers, strict=True)
    for predictor in result.predictor, expected.predictor:
        for other in items, MATRIX:
            distances = predictor.transform(other)
            np.testing.assert_array_equal(distances, expected.transform(MATRIX), strict=True)
            np.testing.assert_array_equal(predictor.predict(other), expected.labels)
    estimator = KMeans(4, random_state=0).fit(items)
    np.testing.assert_array_equal(estimator.cluster_centers_, expected.centers, strict=True)
    np.testing.assert_array_equal(estimator.predict(items), expected.labels)
    assert estimator.n_features_in_ == 3


@pytest.mark.parametrize("container", RAGGED_CONTAINERS)
@pytest.mark.parametrize(
    ("row", "message"),
    [(None, "is (null|None)"), ([1, 2], "has 2 values"), ([1, None, 3], "has NaN")],
)
def test_invalid_row_is_named(container, row, message):
    rows = MATRIX.tolist()
    rows[11] = row
    items = CONTAINERS[container](rows)
    with pytest.raises(BadItemError, match=rf"items\[11\] {message}"):
        MODEL.fit(4, items)
    with pytest.raises(BadItemError, match=rf"X\[11\] {message}"):
        KMeans(4).fit(items)


def test_parquet_batches_equal_array_batches_and_match_later_tables_by_name():
    table = pa.table({"id": range(60), "v": make_arrow(MATRIX.tolist())})
    file = io.BytesIO()
    pq.write_table(table, file)
    predictor = MODEL.fit_stream(4, pq.ParquetFile(file).iter_batches(20, columns=["v"]))
    expected = MODEL.fit_stream(4, np.split(MATRIX, 3))
    np.testing.assert_array_equal(predictor.centers, expected.centers, strict=True)
    predictor = pickle.loads(pickle.dumps(predictor))
    frame = table.to_pandas()
    rows = [row for _, row in frame.iterrows()], list(frame[["v"]].itertuples(index=False))
    for items in table, frame, table.to_pylist(), *rows:
        np.testing.assert_array_equal(predictor.predict(items), expected.predict(MATRIX))
    assert predictor.predict(table[:0]).shape == (0,)
    with pytest.raises(ValueError, match="lacks the column"):
        predictor.predict(table.rename_columns(["id", "other"]))
    with pytest.raises(ValueError, match=r"pass that column alone: items\['v'\]"):
        MODEL.fit(4, table)


def test_estimator_matches_weights_to_a_vector_column_by_index():
    weights = pd.Series(np.arange(60.0))
    estimator = KMeans(4, random_state=0)
    expected = estimator.fit(MATRIX, sample_weight=weights).inertia_
    assert estimator.fit(pd.Series(list(MATRIX)), sample_weight=weights[::-1]).inertia_ == expected


def test_lists_stay_objects_for_a_distance_of_sequences():
    model = KMeansFactory.medoids(Levenshtein(), seed=0)
    result = model.fit(2, pa.array([[1, 2], [1, 2], [7]]))
    assert sorted(result.centers) == [[1, 2], [7]]
