"""A table gives the same result in any container, and with its columns in any order."""

import dataclasses
import pickle
from collections import namedtuple

import attrs
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pydantic
import pytest
import xarray as xr
from distributed import Client
from hypothesis import given, settings
from hypothesis import strategies as st

from kmeans import KMeansFactory, ParallelKMeans, Predictor
from kmeans.centroids import GeographicMean, Mean, Medoid, Mode, Prototype
from kmeans.distances import Euclidean, Gower, Hamming, Haversine


def make_record_converter(make_class):
    def convert(frame):
        cls = make_class(list(frame.columns))
        return [cls(**row) for row in frame.to_dict("records")]

    return convert


TABLES = {
    "pandas": lambda frame: frame,
    "nullable": pd.DataFrame.convert_dtypes,
    "pandas on Arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "Polars": pl.from_pandas,
    "Arrow": pa.table,
    "Arrow batch": pa.RecordBatch.from_pandas,
    "record array": lambda frame: frame.to_records(index=False),
    "named tuples": lambda frame: list(frame.itertuples(index=False)),
}
RECORDS = {
    "dicts": lambda frame: frame.to_dict("records"),
    "rows of pandas": lambda frame: [row for _, row in frame.iterrows()],
    "dataclasses": make_record_converter(lambda names: dataclasses.make_dataclass("Row", names)),
    "attrs": make_record_converter(
        lambda names: attrs.make_class("Row", names, slots=True, frozen=True)
    ),
    "pydantic": make_record_converter(
        lambda names: pydantic.create_model("Row", **dict.fromkeys(names, object))
    ),
}
ALL = {**TABLES, **RECORDS}
PAIRS = {
    "Euclidean": (Euclidean(), Mean()),
    "Gower": (Gower(), Prototype()),
    "Gower medoids": (Gower(), Medoid()),
    "Hamming": (Hamming(), Mode()),
}


def make_frame(seed, mixed):
    rng = np.random.default_rng(seed)
    # Ranges of 4, so that sums are exact in any order.
    numbers = np.vstack([[0, 0, 0], [4, 4, 4], rng.integers(5, size=(14, 3))])
    frame = pd.DataFrame(numbers, rng.permutation(16) * 2, ["a", "b", "c"]).astype({"b": float})
    return frame.assign(c=frame["c"].map("vwxyz".__getitem__)) if mixed else frame


@settings(max_examples=120, deadline=None, derandomize=True)
@given(st.data(), st.sampled_from(list(PAIRS)), st.integers(0, 99), st.booleans())
def test_results_do_not_depend_on_the_container_or_the_column_order(data, pair, seed, mixed):
    frame = make_frame(seed, mixed and pair != "Euclidean")
    fitted = data.draw(st.sampled_from(list(TABLES if pair == "Euclidean" else ALL)))
    predict_container = data.draw(st.sampled_from(list(ALL)))
    first, second = (frame[data.draw(st.permutations(list(frame)))] for _ in range(2))
    expected = ParallelKMeans(*PAIRS[pair], init=frame[:2]).fit(2, frame)
    result = ParallelKMeans(*PAIRS[pair], init=ALL[predict_container](second[:2])).fit(
        2, ALL[fitted](first)
    )
    assert result.cost == pytest.approx(expected.cost)
    np.testing.assert_allclose(
        result.transform(ALL[predict_container](second)), expected.transform(frame)
    )
    assert result.assign(ALL[predict_container](second)).cost == pytest.approx(expected.cost)


@pytest.mark.parametrize("container", ALL)
def test_function_receives_the_same_row_type_in_fit_and_predict(container):
    for mixed, field in ((False, 0), (True, "a")):
        frame = make_frame(0, mixed)
        if mixed and container in ("dataclasses", "attrs", "pydantic"):
            continue  # The caller's own objects reach the function as they are.
        model = KMeansFactory.medoids(lambda x, y, key=field: abs(x[key] - y[key]), seed=0)
        result = model.fit(2, frame)
        assert result.predict(ALL[container](frame.iloc[:, ::-1])).tolist() == list(result.labels)


def test_itertuples_may_have_an_index_and_renamed_fields():
    frame = make_frame(0, False).rename(columns={"b": "b (cm)"})
    for pair in PAIRS.values():
        result = ParallelKMeans(*pair, seed=0).fit(2, frame)
        assert np.array_equal(
            result.transform(frame.iloc[:, ::-1].itertuples()), result.transform(frame)
        )


def test_batches_and_groups_are_read_as_tables():
    frame = make_frame(0, False)
    model = KMeansFactory.euclidean(seed=0)
    batches = [pa.table(frame[:8]), frame[8:].iloc[:, ::-1].to_records()]
    assert np.allclose(model.fit_stream(1, batches).centers, [frame.mean()])
    result = model.fit(2, frame)
    names = make_frame(0, True)
    assert result.group(pa.table(names)) == result.group(names.to_dict("records"))
    assert result.group(pa.array(names["c"])) == result.group(names["c"])
    assert Predictor(pa.table(frame[:2]), Euclidean()).columns == ("a", "b", "c")


@pytest.mark.parametrize("pair", PAIRS)
def test_xarray_matches_numpy(pair):
    frame = make_frame(0, False)
    model = ParallelKMeans(*PAIRS[pair], seed=0)
    result = model.fit(2, frame)
    assert model.fit(2, xr.DataArray(frame.to_numpy())).cost == result.cost
    assert result.assign(xr.DataArray(frame.iloc[:, ::-1])).cost == result.cost


def test_a_masked_field_of_a_record_array_is_missing():
    records = np.ma.array([(1, 2), (3, 4)], [("x", int), ("y", int)], mask=[(0, 0), (0, 1)])
    with pytest.raises(ValueError, match=r"items\[1\] has NaN in column 'y'"):
        KMeansFactory.euclidean().fit(1, records)


def test_nullable_float32_is_preserved():
    frame = make_frame(0, False).astype("Float32")
    assert KMeansFactory.euclidean().run(1, frame)[0].dtype == np.float32


def test_arrow_dictionaries_are_categories():
    table = pa.table({"code": pa.array([1, 2, 9]).dictionary_encode()})
    for items in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        result = ParallelKMeans(Gower(), Medoid()).assign([{"code": 1}], items)
        assert result.distances.tolist() == [0, 1, 1]


@pytest.mark.parametrize("container", sorted(ALL.keys() - {"rows of pandas"}))
@pytest.mark.parametrize("other", [True, 0.5])
def test_large_integers_stay_distinct_categories(container, other):
    frame = pd.DataFrame({"id": [1234567890123456790, 1234567890123456791], "other": other})
    result = ParallelKMeans(Hamming(), Mode(), init=frame).fit(2, ALL[container](frame))
    assert result.transform(frame).tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("names", [("longitude", "latitude"), ("pickupLng", "pickup_lat")])
@pytest.mark.parametrize("container", TABLES)
def test_coordinates_are_matched_by_column_name(container, names):
    frame = pd.DataFrame([(10.0, 60.0), (20.0, 60.0)], columns=names)
    points = TABLES[container](frame)
    model = ParallelKMeans(Haversine(), GeographicMean())
    assert model.assign([(60, 10)], points).distances == pytest.approx([0, 555.4], abs=0.1)
    for predictor in (model.fit(1, [(60, 10)]), model.fit_stream(1, [frame[:1]])):
        assert predictor.transform(points)[:, 0] == pytest.approx([0, 555.4], abs=0.1)


@pytest.mark.parametrize("columns", [None, ("longitude", "latitude")])
def test_coordinates_stored_in_format_1_keep_their_distances(columns):
    state = {"centers": np.array([[10.0, 60]]), "distance": Haversine(), "columns": columns}
    stored = Predictor.__new__(Predictor)
    stored.__setstate__({"format": 1, **state})
    frame = pd.DataFrame({"longitude": [20], "latitude": [60]})
    for predictor in (stored, pickle.loads(pickle.dumps(stored))):
        assert predictor.transform(frame)[0, 0] == pytest.approx(1112, abs=0.1)


def test_fields_stored_in_format_1_keep_their_distances():
    gower = Gower(fields=(("day", "category", 1.0, 0.0, False),))
    predictor = Predictor([{"day": "2024-01-01"}], gower)
    assert predictor.transform([{"day": "2024-01-02"}, {"day": 5}]).tolist() == [[1], [1]]


def test_integers_stored_in_format_1_are_rounded_as_the_centers_were():
    frame = pd.DataFrame({"id": [1234567890123456790], "flag": True})
    state = {"centers": frame.to_numpy(float), "distance": Hamming(), "columns": ("id", "flag")}
    stored = Predictor.__new__(Predictor)
    stored.__setstate__({"format": 1, **state})
    assert stored.transform(frame).tolist() == [[0]]


def test_named_tuples_are_not_copied():
    points = [namedtuple("Point", "x y")(0, 0)]
    assert KMeansFactory.medoids(Euclidean()).run(1, points)[0] is points[0]


def test_dask_frame_matches_pandas(monkeypatch):
    monkeypatch.setattr("kmeans.data.partitions._SAMPLE_SIZE", 16)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"flag": np.arange(128) % 2, "x": rng.normal(size=128)})
    frame["day"] = (np.datetime64("2024-01-01") + rng.permutation(128)).astype(str)
    frame["size"] = pd.cut(frame["x"], 5, labels=list("edcba"))
    frame.loc[77, ["x", "day", "size"]] = None
    points = pd.DataFrame({"lon": [10.0, 20], "lat": 60.0})
    model = ParallelKMeans(Gower(), Medoid(), init=frame[:2], refine="none")
    with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None):
        result = model.fit(2, dd.from_pandas(frame, 2), weights=frame["flag"][::-1] + 1)
        assert 77 not in result.center_indices
        far = ParallelKMeans(Haversine(), Medoid()).assign(points[:1], dd.from_pandas(points, 1))
    assert result.predictor.distance == model.fit(2, frame).predictor.distance
    assert result.weights.tolist() == (frame["flag"] + 1).tolist()
    assert far.distances == pytest.approx([0, 555.4], abs=0.1)
