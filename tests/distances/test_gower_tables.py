"""Gower on tables: ordered levels, dates in text, missing values and changed types."""

import datetime as dt
import enum
import io
import pickle
import warnings
from operator import itemgetter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from kmeans import BadItemError, ParallelKMeans
from kmeans.centroids import Medoid, Mode, Prototype
from kmeans.distances import Gower, Hamming, assume_metric, by

SIZES = ["S", "M", "L", "XL", "XXL"]
ORDERED = pd.DataFrame({"size": pd.Categorical(SIZES, SIZES, ordered=True)})
WRAPPERS = {
    "plain": lambda gower: gower,
    "by": lambda gower: by(dict, gower),
    "by position": lambda gower: by(lambda row: tuple(row.values()), gower),
    "assume_metric": assume_metric,
}


def measure_from_first(items, distance=None):
    """The distance of each item from the first."""
    model = ParallelKMeans(distance or Gower(), Medoid())
    return model.assign(items[:1], items).distances.tolist()


@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize(
    "table",
    [
        ORDERED,
        pa.table(ORDERED),
        pa.table(ORDERED).to_pandas(types_mapper=pd.ArrowDtype),
        pl.DataFrame({"size": pl.Series(SIZES, dtype=pl.Enum(SIZES))}),
    ],
    ids=["pandas", "Arrow", "pandas on Arrow", "Polars"],
)
def test_ordered_categories_are_ranks(table, wrap):
    assert measure_from_first(table, WRAPPERS[wrap](Gower())) == [0, 0.25, 0.5, 0.75, 1]


def test_unused_levels_count_only_between_used_ones():
    assert measure_from_first(ORDERED.iloc[[0, 1, 3]]) == pytest.approx([0, 1 / 3, 1])


def test_the_prototype_of_an_ordinal_is_its_median_level():
    result = ParallelKMeans(Gower(), Prototype()).fit(1, ORDERED.iloc[[0, 0, 2, 3, 4]])
    restored = pickle.loads(pickle.dumps(result.predictor))
    assert restored.centers == [{"size": "L"}]
    assert restored.transform([{"size": "M"}]).tolist() == [[0.25]]
    with pytest.raises(BadItemError, match=r"'XS' in field 'size', which is not one of \('S'"):
        restored.predict([{"size": "XS"}])


def test_numbers_and_enums_can_be_declared_ordinal():
    ordinal = Gower(kinds={0: "ordinal"})
    assert measure_from_first([(1,), (1000,), (10,), (10,)], ordinal) == [0, 1, 0.5, 0.5]
    assert ordinal.prepare([(0,), (10,), (1000,)])((5,), (0,)) == 0.25
    size = enum.Enum("Size", SIZES)
    assert measure_from_first([(size.S,), (size.XXL,), (size.M,)], ordinal) == [0, 1, 0.25]
    with pytest.raises(ValueError, match="order of its values"):
        ordinal.prepare([(size,) for size in SIZES])


@pytest.mark.parametrize(
    "days",
    [
        pd.PeriodIndex(["2024-01-01", "2024-01-02", "2024-01-05"], freq="D"),
        pd.read_csv(io.StringIO("d\n2024-01-01\n2024-01-02\n2024-01-05"))["d"],
        ["2024-01-01T00:00:00Z", "2024-01-01 03:00+02:00", " 2024-01-01 4:00:00.000 UTC"],
        ["2024/1/1", "2024/01/02", dt.date(2024, 1, 5)],
        ["08:00", "09:00:00", "12:00"],
        ["8:00", "9:00", "12:00"],
    ],
)
def test_periods_and_dates_in_text_are_dates(days):
    assert measure_from_first(pd.DataFrame({"day": days})) == [0, 0.25, 1]


def test_blank_text_among_dates_is_missing_and_other_text_raises():
    rows = [("2024-01", 0), ("2024-02", 0), ("", 4)]
    assert measure_from_first(rows) == [0, 0.5, 1]
    with pytest.raises(BadItemError, match=r"items\[3\] has 'soon'"):
        measure_from_first([*rows, ("soon", 1)])


def test_the_repr_shows_the_kinds_that_were_inferred():
    table = ORDERED.assign(n=range(5), day="2024-01-01", town="Ayr", id=0)
    shown = repr(ParallelKMeans(Gower(ignore="id"), Medoid()).fit(1, table).predictor.distance)
    assert "{'size': 'ordinal', 'n': 'number', 'day': 'date', 'town': 'category'}" in shown


def test_identifier_text_warns():
    table = pd.DataFrame({"what": [f"no. {n}" for n in range(20)], "x": range(20)})
    with pytest.warns(UserWarning, match=r"'what'.*ignore=.*kinds=") as caught:
        ParallelKMeans(Gower(), Prototype()).fit(2, table)
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        for gower in (Gower(ignore="what"), Gower(kinds={"what": "category"})):
            ParallelKMeans(gower, Prototype()).fit(2, table)


@pytest.mark.parametrize(
    ("pair", "fitted", "later", "types"),
    [
        ((Gower(kinds={"x": "category"}), Prototype()), ["a", "b"], [1234], "int.*'x'.*str"),
        ((Hamming(), Mode()), [1234, 5678], [pd.Timestamp(1)], "Timestamp.*'x'.*int"),
        ((Gower(), Medoid()), [True, False], ["yes"], "str.*'x'.*bool"),
        ((Gower(), Medoid()), [dt.date.min, dt.date.max], [pd.Timedelta(1)], "delta.*'x'.*date"),
        ((Gower(), Medoid()), [1, 2], [pd.Timestamp(1)], "Timestamp.*'x'.*int"),
    ],
)
def test_column_type_change_raises(pair, fitted, later, types):
    result = ParallelKMeans(*pair).fit(2, pd.DataFrame({"x": fitted}))
    for method in (result.predict, result.transform, result.assign):
        with pytest.raises(BadItemError, match=types):
            method(pd.DataFrame({"x": later}))


def make_table_with_missing_values(scattered):
    """Three kinds on two islands, and two rows that have only an island."""
    rng = np.random.default_rng(0)
    values = np.repeat(np.eye(3, 5) * 5, 20, axis=0) + rng.normal(size=(60, 5))
    if scattered:
        values[np.arange(60), np.arange(60) % 5] = np.nan
    values[[3, 44]] = np.nan
    return pd.DataFrame(values).assign(island=["north"] * 30 + ["south"] * 30)


@pytest.mark.parametrize("scattered", [False, True])
@pytest.mark.parametrize("wrap", ["plain", "by", "by position"])
def test_missing_values_do_not_favor_a_medoid(wrap, scattered):
    table = make_table_with_missing_values(scattered)
    model = ParallelKMeans(WRAPPERS[wrap](Gower()), Medoid(), seed=0)
    choice = model.choose_k([2, 3, 4], table)
    assert choice.scores[3].cost == choice[3].cost
    for result in (model.fit(3, table), choice[2], choice[3], choice[4]):
        assert not {3, 44} & set(result.center_indices.tolist())
        assert result.labels.tolist() == result.predict(table).tolist()
        assert result.cost == pytest.approx(result.transform(table).min(axis=1).sum())


def test_missing_values_do_not_favor_a_wrapped_or_standalone_medoid():
    rows = make_table_with_missing_values(False).to_dict("records")
    rows[4], rows[3] = rows[3], rows[4]  # Not in the sample that the metric check uses.
    result = ParallelKMeans(assume_metric(Gower()), Medoid(), seed=0, restarts=2).fit(3, rows[:44])
    assert 4 not in result.center_indices
    assert Medoid(Gower())(rows[:20]) is not rows[4]


def test_no_medoid_variant_without_missing_values():
    rows = [{"x": 1, "note": None}, {"x": 2, "note": "a"}]
    assert Gower(ignore="note").prepare(rows).for_medoids(rows) is None
    assert by(itemgetter("x"), Hamming()).for_medoids is None
