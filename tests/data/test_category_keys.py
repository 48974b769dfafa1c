"""Every type and notation of a category gives the same distances."""

import csv
import datetime as dt
import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from kmeans import BadItemError, KMeansFactory, ParallelKMeans
from kmeans.centroids import GeographicMean, Medoid, Mode, Prototype
from kmeans.distances import Gower, Hamming, Haversine, SciPy, assume_metric

DISTANCES = [Hamming(), Gower(kinds={"x": "category"})]
READERS = [
    lambda text: pd.read_csv(io.StringIO(text)),
    lambda text: pl.read_csv(text.encode(), try_parse_dates=True),
    lambda text: pyarrow.csv.read_csv(io.BytesIO(text.encode())),
    lambda text: list(csv.DictReader(io.StringIO(text))),
]
COLUMNS = {
    "dates": pd.to_datetime(["2020-01-01", "2020-01-02"]),
    "timestamps": pd.to_datetime(["2020-01-01 10:00", "2020-01-01 11:30"]).tz_localize("CET"),
    "times": [dt.time(8), dt.time(9, 30)],
    "integers": [1, 2],
    "decimals": [0.1, 2.5],
    "padded": ["01", "10"],
    "booleans": [True, False],
    "labels": ["Dream", "Biscoe"],
}


def make_rows(values):
    return [{"x": value, "site": "a"} for value in values]


def find_matches(distance, fitted, later):
    """For each later value, the indices of the fitted values at distance 0."""
    result = ParallelKMeans(distance, Medoid()).assign(make_rows(fitted), make_rows(fitted))
    predictor = pickle.loads(pickle.dumps(result.predictor))
    return [np.flatnonzero(row == 0).tolist() for row in predictor.transform(make_rows(later))]


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("column", COLUMNS)
def test_csv_round_trip_preserves_categories(distance, column):
    frame = pd.DataFrame({"x": COLUMNS[column], "site": "a"})
    text = frame.to_csv(index=False)
    tables = [frame, *(read(text) for read in READERS)]
    for fitted in (tables[0], tables[-1]):
        result = ParallelKMeans(distance, Medoid()).assign(fitted, fitted)
        for later in tables:
            assert_array_equal(result.transform(later) > 0, [[False, True], [True, False]])


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.sampled_from(DISTANCES),
    st.lists(st.integers(-(10**20), 10**20), min_size=1, max_size=4, unique=True),
    st.sampled_from(["{}", "{}.0", " {}.00", "{:05}"]),
)
def test_integer_notations_match(distance, codes, template):
    texts = [template.format(code) for code in codes]
    expected = [[index] for index in range(len(codes))]
    assert find_matches(distance, codes, texts) == expected
    assert find_matches(distance, texts, codes) == expected


@pytest.mark.parametrize("distance", DISTANCES)
def test_notations_that_occur_together_in_a_fit_stay_distinct(distance):
    fitted = ["1", "01", "1.1", "1.10"]
    assert find_matches(distance, fitted, [*fitted, "1.0", 1]) == [[0], [1], [2], [3], [0], [0]]


def test_missing_marker_is_a_category_only_in_a_field_that_had_it():
    fitted = [{"country": "NA", "sex": None}, {"country": None, "sex": "f"}]
    result = ParallelKMeans(Hamming(), Mode()).assign(fitted, fitted)
    assert result.transform([{"sex": "NA", "country": "na"}]).tolist() == [[0, 2]]
    assert result.transform([("NA", "NA")]).tolist() == [[0, 2]]
    fitted[0]["sex"] = "m"
    result = ParallelKMeans(Gower(), Prototype()).assign(fitted, fitted)
    assert result.transform([{"country": "NA", "sex": "NA"}]).tolist() == [[0, 1]]


@pytest.mark.parametrize("distance", DISTANCES)
def test_other_date_format_raises(distance):
    with pytest.raises(BadItemError, match=r"'01/02/2020'.*'x'"):
        find_matches(distance, COLUMNS["dates"], ["01/02/2020"])


@pytest.mark.parametrize("pair", [(Gower(), Prototype()), (Hamming(), Mode())])
def test_categorical_dtype_is_normalized(pair):
    frame = pd.DataFrame({"x": ["Biscoe", "Biscoe", "Dream", "dream ", "DREAM"]}, dtype="category")
    result = ParallelKMeans(*pair).fit(1, frame)
    assert result.centers == [{"x": "Dream"}]
    assert result.cost == 2


def test_bound_mode_counts_canonical_keys():
    rows = [("2",), ("2",), ("1",), ("1.0",), (1,)]
    assert Mode().bind(assume_metric(Hamming()).prepare(rows), 1)(rows) == ("1",)


def test_describe_keeps_significant_case():
    result = KMeansFactory.euclidean().assign([[0], [1], [2]], [[0], [1], [2]] * 10)
    text = str(result.describe({"genotype": ["AA", "Aa", "aa"] * 10}))
    assert all(genotype in text for genotype in ("AA", "Aa", "aa"))


@pytest.mark.parametrize("centroid", [Mode(), Medoid()])
@pytest.mark.parametrize(
    "convert", [np.array, np.ndarray.tolist, lambda rows: pd.DataFrame(rows).astype("string")]
)
def test_hamming_skips_rows_without_values(centroid, convert):
    rows = np.random.default_rng(0).choice([0, 1, np.nan], (30, 6))
    model = ParallelKMeans(Hamming(), centroid, init=convert(rows[:2]), refine="none")
    padded = convert(np.vstack([rows, np.full((20, 6), np.nan)]))
    result = model.fit(2, padded)
    assert result.labels.tolist() == [*model.fit(2, convert(rows)).labels, *[-1] * 20]
    assert_array_equal(result.predict(padded), result.labels)


def test_mode_of_mostly_missing_fields_has_a_value():
    rows = [
        ("a", None, None),
        (None, "b", None),
        (None, "b", None),
        *[(None, None, c) for c in "cd"],
    ]
    result = ParallelKMeans(Hamming(), Mode()).fit(1, rows)
    assert result.centers == [(None, "b", None)]
    assert result.predict(rows).tolist() == [0] * 5


@pytest.mark.parametrize(
    "names",
    [
        ("GPSLongitude", "GPSLatitude"),
        ("INTPTLONG", "INTPTLAT"),
        ("geolon", "geolat"),
        ("platformlng", "platformlat"),
        ("lon", "lat"),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_coordinate_names_are_recognized(names, step):
    records = [dict(list(zip(names, (10, 60), strict=True))[::step])]
    for items in (records, pd.DataFrame(records)):
        result = ParallelKMeans(Haversine(), GeographicMean()).fit(1, items)
        assert result.centers[0] == pytest.approx([60, 10])
        assert result.transform(records)[0, 0] == pytest.approx(0, abs=1e-6)


def test_missing_field_error_shows_a_byte_order_mark():
    result = ParallelKMeans(Gower(), Prototype()).fit(1, make_rows("ab"))
    with pytest.raises(BadItemError, match=r"no field 'x'.*'\\ufeffx', 'site'"):
        result.predict(READERS[-1]("\ufeffx,site\na,a"))


def test_scipy_rejects_a_categorical_column_except_for_hamming():
    frame = pd.DataFrame({"store": pd.Categorical([7, 9, 20])})
    with pytest.raises(ValueError, match="'store' is categorical"):
        KMeansFactory.medoids(SciPy("cityblock")).fit(1, frame)
    assert KMeansFactory.medoids(SciPy("hamming")).fit(1, frame).cost == 2
