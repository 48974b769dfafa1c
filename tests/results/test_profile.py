import datetime as dt
import pickle
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from kmeans import KMeansFactory, ParallelKMeans
from kmeans.centroids import DBA, Mode, Prototype
from kmeans.distances import DTW, Euclidean, Gower, Hamming, Haversine, Levenshtein

RNG = np.random.default_rng(0)
KIND = np.arange(300) % 3
TABLE = pd.DataFrame(
    {
        "id": [f"c{index}" for index in range(300)],
        "age": np.where(RNG.random(300) < 0.1, np.nan, RNG.normal(20 + 20 * KIND, 4)),
        "income": RNG.lognormal(10 + KIND / 2, 1.3),
        "noise": RNG.normal(size=300),
        "plan": np.where(RNG.random(300) < 0.1, None, np.array(["a", "b", "c"])[KIND]),
        "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(400 * KIND + np.arange(300), "D"),
        "paid": KIND > 0,
    }
)


@pytest.fixture(scope="module")
def clustering():
    """A fixture, because at import every test process would compile its kernels."""
    return KMeansFactory.euclidean().assign([0, 1, 2], pd.Series(KIND))


def collect_statistics(profile):
    return {(t.cluster, t.field, t.category, t.statistic): t[-3:] for t in profile.rows}


def assert_same(actual, reference):
    assert actual.keys() == reference.keys()
    for key, (value, overall, strength) in actual.items():
        assert strength == pytest.approx(reference[key][2], abs=1e-9)
        if isinstance(value, dt.datetime):
            assert abs(value - reference[key][0]) < dt.timedelta(seconds=1)
        else:
            assert (value, overall) == pytest.approx(reference[key][:2])


def test_statistics_match_pandas(clustering):
    actual = collect_statistics(clustering.describe(TABLE))
    for label, part in TABLE.groupby(KIND):
        inside = pd.Series(label == KIND)
        strength = TABLE.age.fillna(TABLE.age.mean()).corr(inside)
        expected = part.age.mean(), TABLE.age.mean(), strength
        assert actual[label, "age", None, "mean"] == pytest.approx(expected)
        expected = part.income.median(), TABLE.income.median()
        assert actual[label, "income", None, "median"][:2] == pytest.approx(expected)
        expected = part.paid.mean(), TABLE.paid.mean(), TABLE.paid.corr(inside)
        assert actual[label, "paid", True, "share"] == pytest.approx(expected)
        expected = [(rows.plan.dropna() == "b").mean() for rows in (part, TABLE)]
        assert actual[label, "plan", "b", "share"][:2] == pytest.approx(expected)
        assert actual[label, "age", None, "missing"][0] == pytest.approx(part.age.isna().mean())
        assert abs(actual[label, "since", None, "mean"][0] - part.since.mean()).total_seconds() < 1


def test_text_lists_strongest_traits_first(clustering):
    profile = clustering.describe(TABLE)
    text = str(profile)
    frame = pd.DataFrame(profile.rows)
    assert text.startswith("Cluster 0: 100 items (33%)\n  paid is always False")
    assert "age is lower" in text and "since is later" in text and "plan is always b" in text
    assert "noise" not in text and "id" not in set(frame.field)
    for _, part in frame.groupby("cluster"):
        assert part.strength.abs().round(9).is_monotonic_decreasing
    assert str(pickle.loads(pickle.dumps(profile))) == text


@pytest.mark.parametrize(
    "form",
    [
        lambda table: table.sample(frac=1, random_state=0),
        lambda table: table.convert_dtypes(),
        lambda table: table.astype({"plan": "category"}),
        lambda table: table.assign(since=table.since.astype(str)),
        lambda table: table.to_dict("records"),
        lambda table: table.to_dict("list"),
        lambda table: list(table.itertuples(index=False)),
        lambda table: pl.DataFrame(table.astype(object).where(table.notna(), None).to_dict("list")),
    ],
)
def test_any_form_of_a_table_gives_one_profile(clustering, form):
    assert_same(
        collect_statistics(clustering.describe(form(TABLE))),
        collect_statistics(clustering.describe(TABLE)),
    )


@pytest.mark.parametrize("seed", range(3))
def test_weights_count_as_repeats(seed):
    weights = np.random.default_rng(seed).integers(4, size=300)
    table = TABLE.drop(columns="id")
    model = KMeansFactory.euclidean()
    rows = np.repeat(np.arange(300), weights)
    weighted = model.assign([0, 1, 2], KIND, weights=weights).describe(table)
    repeated = model.assign([0, 1, 2], KIND[rows]).describe(table.iloc[rows])
    assert_same(collect_statistics(weighted), collect_statistics(repeated))


def test_outliers_are_excluded_from_statistics():
    model = KMeansFactory.euclidean(trim=0.2)
    profile = model.assign([1, 11], [0, 2, 10, 12, 900]).describe(names=["x"])
    assert [trait[2:7] for trait in profile.rows] == [("x", None, "mean", m, 6) for m in (1, 11)]
    assert str(profile).endswith("Left out: 1 outlier.")


def test_fields_are_read_as_the_distance_reads_them():
    table = TABLE.assign(zip=1000 + KIND, number=range(300))
    distance = Gower(ignore=["id", "number"], kinds={"zip": "category"})
    rows = ParallelKMeans(distance, Prototype(), seed=0).fit(3, table).describe().rows
    assert {t.statistic for t in rows if t.field == "zip"} == {"share"}
    assert not {t.field for t in rows} & {"id", "number"}
    codes = ParallelKMeans(Hamming(), Mode(), seed=0).fit(3, np.column_stack([KIND, KIND]))
    assert "column 1 is always 2" in str(codes.describe())


def test_objects_are_described_by_their_comparable_fields():
    @dataclass
    class Order:
        wait: dt.timedelta
        lines: list
        note: object

    orders = [
        Order(dt.timedelta(hours=index), [index], "none" if index < 5 else 3)
        for index in (1, 3, 7, 9)
    ]
    model = KMeansFactory.medoids(lambda a, b: abs(a.wait - b.wait).seconds)
    actual = collect_statistics(model.assign(orders[::2], orders).describe())
    assert actual[0, "wait", None, "mean"][:2] == (dt.timedelta(hours=2), dt.timedelta(hours=5))
    assert {key[1] for key in actual} == {"wait", "note"}


def test_longitudes_are_averaged_across_the_date_line():
    coordinates = [(-17, 177), (-15, -179), (35, 138), (37, 140)]
    actual = collect_statistics(
        KMeansFactory.medoids(Haversine()).assign(coordinates[::2], coordinates).describe()
    )
    assert actual[0, "longitude", None, "mean"][0] == pytest.approx(179)
    assert actual[1, "latitude", None, "mean"][:2] == pytest.approx((36, 10))


def test_sparse_rows_have_top_terms():
    counts = RNG.poisson(0.05 + 2 * (np.arange(60) == 7 * KIND[:, None])).astype(float)
    result = KMeansFactory.euclidean().assign(2 * np.eye(60)[[0, 7, 14]], sparse.csr_array(counts))
    profile = result.describe(names=np.array([f"w{index}" for index in range(60)]))
    top = profile.highlights()[1][0]
    inside = result.labels == 1
    expected = (
        counts[inside, 7].mean(),
        counts[:, 7].mean(),
        np.corrcoef(counts[:, 7], inside)[0, 1],
    )
    assert (top.field, top[-3:]) == ("w7", pytest.approx(expected))
    assert len(profile.rows) == 60


def test_items_without_fields_are_shown_by_their_representatives():
    words = ["carts", "cat", "zebra", "bat", "zebras"]
    result = KMeansFactory.medoids(Levenshtein()).assign(["cat", "zebra"], words)
    assert result.representatives(2) == [["cat", "bat"], ["zebra", "zebras"]]
    assert [trait.value for trait in result.describe().rows] == [
        "cat",
        "bat",
        "carts",
        *words[2::2],
    ]
    assert "like 'zebras'" in str(result.describe())
    assert "is higher" in str(result.describe([3, 3, 50, 3, 60]))
    curves = ParallelKMeans(DTW(), DBA(), seed=0).fit(2, RNG.normal(size=(6, 9)))
    assert {trait.statistic for trait in curves.describe().rows} == {"representative"}


def test_representatives_exclude_outliers_and_zero_weights():
    model = KMeansFactory.medoids(lambda a, b: abs(a - b), trim=0.34)
    result = model.assign([0, 500], [2, 0, 1, 90], weights=[1, 0, 1, 1])
    assert result.representatives(9) == [[1, 2], []]
    assert "Cluster 1: 0 items" in str(result.describe())


@pytest.mark.parametrize("k", [1, 3, 12, 60])
def test_text_size_is_bounded(k):
    profile = KMeansFactory.euclidean(seed=0).fit(k, RNG.normal(size=(300, 40))).describe()
    lines = str(profile).splitlines()
    assert len(lines) <= 50 and max(map(len, lines)) <= 100
    assert k > 1 or "close to the average" in lines[1]


def test_constant_empty_and_huge_columns_give_no_false_traits(clustering):
    table = {"same": [0.1] * 300, "none": [None] * 300, "far": 1e12 + KIND, "odd": [np.inf] * 300}
    profile = clustering.describe(table)
    assert {trait.field for traits in profile.highlights() for trait in traits} == {"far"}
    assert collect_statistics(profile)[2, "far", None, "mean"][:2] == (1e12 + 2, 1e12 + 1)


def test_profile_html_is_escaped(clustering):
    root = ElementTree.fromstring(clustering.describe({"<b>": KIND})._repr_html_())
    assert "<b> is lower" in [cell.text for cell in root.iter("td")]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda result: result.describe([1, 2]), ValueError, "table has 2 rows, but there are 300"),
        (lambda result: result.describe(TABLE.id), ValueError, "nothing to compare"),
        (lambda result: result.describe("age"), TypeError, "table must have a row for each item"),
        (
            lambda result: result.describe(TABLE, names=["a"]),
            ValueError,
            "1 names, but there are 7",
        ),
        (lambda result: result.describe(names="a"), TypeError, "names must be a list"),
        (lambda result: result.representatives(0), ValueError, "n must be at least 1"),
    ],
)
def test_bad_arguments_are_named(clustering, call, error, words):
    with pytest.raises(error, match=words):
        call(clustering)


@pytest.mark.parametrize("distance", [Gower(), Euclidean(missing="skip")])
def test_missing_values_do_not_favor_a_representative(distance):
    rows = [[5, np.nan, np.nan]] * 20 + [[7, 7, 7], [5.1, 5.1, 5.1], [5, 5.5, 5], [0, 0, 0]]
    table = pd.DataFrame([*rows, [10, 10, 10]], columns=list("abc"))
    result = KMeansFactory.medoids(distance).assign(table[-1:] / 2, table)
    assert not result.distances[:20].any()
    assert pd.DataFrame(result.representatives(2)[0]).to_numpy().tolist() == rows[21:23]
    assert len(result.representatives(99)[0]) == 25


def test_an_empty_cluster_is_not_called_average():
    profile = KMeansFactory.euclidean().assign([[0], [50]], [[0], [1]]).describe()
    assert str(profile).endswith("Cluster 1: 0 items (0%)")


def test_a_profile_is_the_table_of_its_rows():
    profile = KMeansFactory.euclidean().assign([[0], [9]], [[0], [2], [9]]).describe()
    assert pd.DataFrame(profile)[["cluster", "value"]].to_numpy().tolist() == [[0, 1], [1, 9]]
