"""A table that was saved or typed gives the result of the clean table, or an error."""

import csv
import datetime as dt
import io
import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from kmeans import BadItemError, KMeansFactory, ParallelKMeans, Predictor
from kmeans.centroids import GeographicMean, Mean, Medoid, Mode, Prototype
from kmeans.distances import Cosine, Euclidean, Gower, Hamming, Haversine, assume_metric, by

RNG = np.random.default_rng(0)
NUMBERS = pd.DataFrame(RNG.normal(size=(20, 2)), columns=["x", "y"])
VOTES = pd.DataFrame(RNG.choice(["yes", "no", "not sure"], (30, 4)), columns=list("abcd"))
CATEGORICAL_PAIRS = [(Gower(), Prototype()), (Gower(), Medoid()), (Hamming(), Mode())]


def measure_from_first(values, distance=None):
    """The distance of each value, as a one-field record, from the first."""
    rows = [{"x": value} for value in values] if isinstance(values, list) else values
    return ParallelKMeans(distance or Gower(), Medoid()).assign(rows[:1], rows).distances.tolist()


@pytest.mark.parametrize("marker", ["", "NA", " null"])
def test_dict_reader_rows_match_the_data_frame(marker):
    frame = NUMBERS.assign(age=RNG.integers(90, size=20), vote=VOTES["a"], day="2024-01-01")
    frame.loc[3, "x"] = None
    frame.loc[5, "vote"] = ""
    text = frame.to_csv(index=False, na_rep=marker)
    rows = list(csv.DictReader(io.StringIO(text)))
    frame.loc[5, "vote"] = None
    expected = ParallelKMeans(Gower(), Prototype(), seed=0).fit(3, frame)
    result = ParallelKMeans(Gower(kinds={"age": "number"}), Prototype(), seed=0).fit(3, rows)
    assert_allclose(result.transform(frame), expected.transform(frame))
    assert_allclose(expected.transform(rows), expected.transform(frame))


def test_integer_text_requires_a_kind():
    with pytest.raises(ValueError, match=r"kinds=\{'a': 'number', 'b': 'number'\}"):
        Gower().prepare([{"a": "1", "b": "-2", "c": "0.5"}])
    texts = ["1", "2", "11"]
    assert measure_from_first(texts, Gower(kinds={"x": "number"})) == [0, 0.1, 1]
    assert measure_from_first(texts, Gower(kinds={"x": "ordinal"})) == [0, 0.5, 1]
    assert measure_from_first(texts, Gower(kinds={"x": "category"})) == [0, 1, 1]
    assert measure_from_first(["1", 2, " 11.0"]) == [0, 0.1, 1]


@pytest.mark.parametrize(
    "template",
    [
        *("{}%", "{} %", "${}", "-$1,2{}.50", "{},50 €", "USD {}", "({})", "1,0{}", "1 0{}"),
        *("1.000,{}", "{} kg", "{} Aug 2024", "Aug {}, 2024", "{}-Aug-24", "{}. März 2024"),
        *("{}/08/2024", "8/{}/24 3:00 PM", "2024.08.{}", "Sat, {} Aug 2024 10:00:00 GMT"),
        *("August 20{}", "3:{} PM", "{}"),
    ],
)
def test_formatted_text_raises_unless_declared(template):
    texts = [template.format(number) for number in range(10, 22)] + ["?", "-"]
    with pytest.raises(ValueError, match=r"'x'.*kinds="):
        measure_from_first(texts)
    assert measure_from_first(texts, Gower(kinds={"x": "category"})) == [0] + [1] * 13


@pytest.mark.parametrize(
    "labels",
    [["1st", "2nd", "3rd"], ["18-24", "25-34", "65+"], ["<=50K", ">50K", "?"], ["US", "NA", "May"]],
)
def test_labels_with_digits_remain_categories(labels):
    assert measure_from_first(labels) == [0, 1, 1]


@pytest.mark.parametrize("invalid", ["?", "-", "2 kg", "1_0"])
def test_invalid_text_among_decimals_is_named(invalid):
    with pytest.raises(ValueError, match="'x'") as caught:
        measure_from_first(["1.5", "2.5", "3.5", invalid])
    assert repr(invalid) in str(caught.value)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from(CATEGORICAL_PAIRS), st.randoms(use_true_random=True))
def test_case_and_whitespace_do_not_change_results(pair, random):
    spellings = [str, str.upper, str.title, " {}".format, lambda text: text.replace(" ", "\xa0")]
    respelled = VOTES.map(lambda text: random.choice(spellings)(text))
    model = ParallelKMeans(*pair, seed=0)
    expected = model.fit(3, VOTES)
    result = model.fit(3, respelled)
    assert_array_equal(result.transform(VOTES), expected.transform(VOTES))
    restored = pickle.loads(pickle.dumps(expected.predictor))
    assert_array_equal(restored.transform(respelled), expected.transform(VOTES))
    assert restored.distance(respelled.iloc[0], VOTES.iloc[0]) == 0


@pytest.mark.parametrize("distance", [Gower(), Hamming()])
def test_significant_case_must_be_declared(distance):
    genotypes = pd.DataFrame({"x": ["AA", "Aa", "aa"]})
    with pytest.raises(ValueError, match="'x' differ only in letter case"):
        measure_from_first(genotypes, distance)
    assert measure_from_first(genotypes.astype("category"), distance) == [0, 1, 1]


def test_unicode_forms_are_one_category():
    assert measure_from_first(["caf\u00e9", "cafe\u0301", "\uff43af\u00e9", "cafe"]) == [0, 0, 0, 1]


def test_strings_are_compared_exactly():
    assert KMeansFactory.medoids(Hamming()).assign(["ab"], ["ab", "AB"]).cost == 2


def test_ordinal_levels_match_in_any_case():
    frame = pd.DataFrame({"x": pd.Categorical(["S", "M", "L"], ["S", "M", "L"], ordered=True)})
    result = ParallelKMeans(Gower(), Medoid()).assign(frame[:1], frame)
    assert result.transform([{"x": "m "}]).tolist() == [[0.5]]


@pytest.mark.parametrize("convert", [pd.DataFrame, lambda frame: frame.astype(str), pl.from_pandas])
def test_naive_and_aware_times_are_not_compared(convert):
    naive = pd.DataFrame({"x": pd.date_range("2024-01-01", periods=3, freq="h")})
    aware = naive.assign(x=naive["x"].dt.tz_localize("Asia/Tokyo"))
    model = ParallelKMeans(Gower(), Medoid())
    for fitted, later in itertools.permutations([naive, aware]):
        with pytest.raises(BadItemError, match="timezone in field 'x'"):
            model.fit(1, convert(fitted)).predict(convert(later))
    in_utc = aware.assign(x=aware["x"].dt.tz_convert("UTC"))
    assert model.fit(1, convert(aware)).transform(convert(in_utc)).tolist() == [[0.5], [0], [0.5]]
    with pytest.raises(BadItemError, match=r"items\[1\].*timezone"):
        measure_from_first([dt.datetime(2024, 1, 1), "2024-01-01T00:00Z"])


ROW_INDEX_READERS = {
    "pandas": lambda frame: pd.read_csv(io.StringIO(frame.to_csv())),
    "Polars": lambda frame: pl.read_csv(frame.to_csv().encode()),
    "Arrow": lambda frame: pyarrow.csv.read_csv(io.BytesIO(frame.to_csv().encode())),
    "reset_index": lambda frame: frame[::-2].reset_index(),
    "itertuples": lambda frame: list(frame.itertuples()),
}


@pytest.mark.parametrize("reader", ROW_INDEX_READERS)
@pytest.mark.parametrize("distance", [Euclidean(), Gower(), Hamming()])
def test_saved_row_index_raises(reader, distance):
    model = KMeansFactory.medoids(distance)
    table = ROW_INDEX_READERS[reader](NUMBERS)
    with pytest.raises(ValueError, match="saved row index"):
        model.fit(2, table)
    assert len(model.fit(2, NUMBERS).predict(table)) == len(table)


def test_excluded_row_index_and_feature_named_index_are_accepted():
    table = ROW_INDEX_READERS["pandas"](NUMBERS)
    for excluding, plain in (
        (Gower(ignore="Unnamed: 0"), Gower()),
        (Euclidean(scale={"Unnamed: 0": np.inf}), Euclidean()),
    ):
        expected = measure_from_first(NUMBERS, plain)
        assert_allclose(measure_from_first(table, excluding), expected)
        assert measure_from_first(NUMBERS.rename(columns={"x": "index"}), plain) == expected


@pytest.mark.parametrize("distance", [Euclidean(), Cosine()])
def test_integer_categorical_is_not_averaged(distance):
    with pytest.raises(ValueError, match="'store' is categorical"):
        KMeansFactory.medoids(distance).fit(2, NUMBERS.assign(store=pd.Categorical([7, 9] * 10)))


@pytest.mark.parametrize("distance", [Euclidean(), Gower(), Gower(ignore="id")])
def test_parquet_index_is_not_a_feature(distance):
    file = io.BytesIO()
    NUMBERS.set_axis(pd.Index(RNG.permutation(20) * 100, name="id")).to_parquet(file)
    expected = measure_from_first(NUMBERS, type(distance)())
    assert measure_from_first(pyarrow.parquet.read_table(file), distance) == expected


@pytest.mark.parametrize("in_pandas", [False, True])
def test_null_in_chunked_arrow_dictionary_is_missing(in_pandas):
    column = pa.chunked_array([[10, None, 30], [20]]).dictionary_encode()
    table = pa.table({"x": column, "y": [1, 1, 1, 1]})
    table = table.to_pandas(types_mapper=pd.ArrowDtype) if in_pandas else table
    centers = ParallelKMeans(Euclidean(missing="skip"), Mean()).run(1, table)
    assert centers[0].tolist() == [20, 1]
    with pytest.raises(BadItemError, match=r"weights\[1\] is nan"):
        KMeansFactory.euclidean().fit(1, np.eye(4), weights=table["x"])


def test_infinite_weights_raise():
    with pytest.raises(ValueError, match="more values than the 20 items"):
        ParallelKMeans(Euclidean(scale="std"), Mean()).fit(2, NUMBERS, weights=itertools.repeat(1))


@pytest.mark.parametrize("centroid", [Prototype(), Medoid()])
def test_record_without_values_gets_label_minus_one(centroid):
    frame = NUMBERS.assign(vote=VOTES["a"])
    frame.loc[[0, 7]] = [np.nan, np.nan, " "]
    model = ParallelKMeans(Gower(), centroid, init=frame[1:4])
    result = model.fit(3, frame)
    assert np.flatnonzero(result.labels < 0).tolist() == [0, 7]
    assert result.cost == pytest.approx(model.fit(3, frame.drop([0, 7])).cost)
    assert_array_equal(result.predict(frame), result.labels)
    assert result.predict(frame[:1]).tolist() == [-1]
    keyed = KMeansFactory.medoids(by(dict, Gower()), seed=0).fit(3, frame)
    assert_array_equal(keyed.labels < 0, result.labels < 0)


@pytest.mark.parametrize("distance", [Haversine(), assume_metric(Haversine())])
def test_unnamed_coordinates_raise_after_a_longitude_first_fit(distance):
    frame = NUMBERS.set_axis(["longitude", "latitude"], axis=1)
    model = ParallelKMeans(distance, GeographicMean(), seed=0)
    result = model.fit(3, frame)
    restored = pickle.loads(pickle.dumps(result.predictor))
    for method in (restored.predict, result.transform, result.assign):
        with pytest.raises(ValueError, match=r"ambiguous.*\['longitude', 'latitude'\]"):
            method(frame.to_numpy())
    with pytest.raises(ValueError, match="ambiguous"):
        model.fit_stream(3, [frame, frame.to_numpy()])
    assert_array_equal(result.predict(frame.to_dict("records")), result.labels)
    assert result.predict(result.centers).tolist() == [0, 1, 2]
    latitude_first = frame.iloc[:, ::-1]
    assert_array_equal(model.fit(3, latitude_first).predict(latitude_first.values), result.labels)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("total", [1, 1e4])
def test_column_that_is_constant_up_to_rounding_is_not_scaled_up(dtype, total):
    parts = RNG.random((20, 50)).astype(dtype)
    sums = (parts / parts.sum(axis=1, keepdims=True) * dtype(total)).cumsum(axis=1)[:, -1]
    assert np.ptp(sums) > 0
    frame = NUMBERS.assign(total=sums)
    for scale in ("std", "robust"):
        assert Euclidean(scale=scale).prepare(frame.to_numpy()).scale[2] == 1
    for distance in (Gower(), Gower(scale="robust")):
        expected = measure_from_first(NUMBERS.assign(total=total), distance)
        assert measure_from_first(frame, distance) == expected


@pytest.mark.parametrize(
    "values", [[10**7, 10**7 + 1], [5e6, 5e6 + 0.5], [1, 1 + 1e-9], [1e-30, 2e-30]]
)
def test_small_real_differences_are_scaled_up(values):
    assert measure_from_first(values) == [0, 1]
    assert Euclidean(scale="std").prepare(values).scale == pytest.approx([np.std(values)], 1e-6, 0)


def test_single_row_with_a_scale_is_reported_as_one_item():
    predictor = Predictor(NUMBERS[:2], Euclidean(scale=[1, 2]))
    with pytest.raises(ValueError, match="put a single item in a list"):
        predictor.predict(NUMBERS.iloc[0])
