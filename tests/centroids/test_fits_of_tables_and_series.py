"""Mode, Prototype and DBA with their distances, through the public interface."""

import datetime as dt
import pickle
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
import pytest

from kmeans import FewerClustersWarning, ParallelKMeans
from kmeans.centroids import DBA, Medoid, Mode, Prototype
from kmeans.distances import DTW, Gower, Hamming

frames = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])
GROUPS = np.arange(90) % 3


def make_customers():
    rng = np.random.default_rng(0)
    spend = (1000 * GROUPS + rng.normal(0, 60, 90)).tolist()
    return {
        "name": [f"customer {n}" for n in range(90)],
        "spend": [None if n % 11 == 0 else value for n, value in enumerate(spend)],
        "town": [None if n % 7 == 0 else "ABC"[group] for n, group in enumerate(GROUPS)],
        "joined": [dt.datetime(2000 + 5 * g, 1 + n % 12, 1) for n, g in enumerate(GROUPS.tolist())],
        "member": (GROUPS == 1).tolist(),
    }


def make_peak_series():
    """Series of unequal lengths, with one, two or three peaks at random steps."""
    rng = np.random.default_rng(0)
    return [
        np.concatenate([np.r_[np.zeros(rng.integers(3, 8)), 5, 5, 0, 0] for _ in range(group + 1)])
        for group in GROUPS
    ]


def make_k_modes(**options):
    return ParallelKMeans(Hamming(), Mode(), seed=0, **options)


def make_k_prototypes(**options):
    return ParallelKMeans(Gower(ignore=["name"]), Prototype(), seed=0, **options)


def matches_groups(result):
    return len(set(result.labels)) == len(set(zip(result.labels, GROUPS, strict=True))) == 3


def test_missing_category():
    result = make_k_modes().fit(3, [("oak",), (float("nan"),), ("elm",), (None,), (pd.NA,)])
    assert result.cost == 0
    assert result.labels[1] == result.labels[3] == result.labels[4] == result.predict([(pd.NaT,)])


def test_strings_get_their_consensus():
    words = ["AAAC", "AACA", "CAAA", "GGGT", "GTGG", "TGGG"]
    assert sorted(make_k_modes().run(2, words)) == ["AAAA", "GGGG"]


@frames
def test_a_table_of_mixed_columns(frame):
    result = make_k_prototypes().fit(3, frame(make_customers()))
    assert matches_groups(result)
    centers = pd.DataFrame(result.centers).sort_values("town")
    assert list(centers) == list(make_customers())
    assert centers.member.tolist() == [False, True, False]
    assert centers.joined.dt.year.tolist() == [2000, 2005, 2010]
    np.testing.assert_allclose(centers.spend, [0, 1000, 2000], atol=40)


@frames
def test_scales_are_independent_of_the_predicted_batch(frame):
    table = frame(make_customers())
    result = make_k_prototypes().fit(5, table)
    parts = [table[start : start + 10] for start in range(0, 90, 10)]
    np.testing.assert_array_equal(np.concatenate([result.predict(p) for p in parts]), result.labels)
    np.testing.assert_array_equal(
        np.concatenate([result.transform(p) for p in parts]), result.transform(table)
    )


@frames
@pytest.mark.parametrize("model", [make_k_modes, make_k_prototypes])
def test_columns_reordered(frame, model):
    table = frame(make_customers())
    result = model().fit(3, table)
    shuffled = table[["member", "town", "name", "joined", "spend"]]
    np.testing.assert_array_equal(result.predict(shuffled), result.labels)
    with pytest.raises(ValueError, match="'town'"):
        result.predict(table[["name", "spend", "joined", "member"]])


def test_a_categorical_column_of_numbers_is_a_category():
    table = pd.DataFrame({"zip": pd.Categorical([1, 1, 5, 7, 9]), "n": [1, 1, 5, 7, 9]})
    assert ParallelKMeans(Gower(), Prototype()).run(1, table) == [{"zip": 1, "n": 5}]


def test_dataclasses_get_centers_of_their_class():
    @dataclass(frozen=True, slots=True)
    class Flat:
        rent: int
        area: str

    flats = [Flat(1, "a"), Flat(2, "a"), Flat(3, "b"), Flat(90, "c")]
    assert set(ParallelKMeans(Gower(), Prototype(), seed=0).run(2, flats)) == {flats[1], flats[3]}


@pytest.mark.parametrize("centroid", [DBA(), Medoid()])
@pytest.mark.parametrize("channels", [1, 2])
def test_series_are_grouped_by_shape(centroid, channels):
    items = (
        make_peak_series()
        if channels == 1
        else [np.column_stack([s, -s]) for s in make_peak_series()]
    )
    result = ParallelKMeans(DTW(window=8), centroid, seed=0).fit(3, items)
    assert matches_groups(result)
    assert result.power == (2 if centroid == DBA() else 1)


@pytest.mark.parametrize(
    ("distance", "centroid", "items"),
    [
        (Hamming(), Mode(), np.random.default_rng(0).integers(4, size=(1500, 6))),
        (Gower(ignore=["name"]), Prototype(), pd.DataFrame(make_customers())),
        (DTW(3), DBA(), np.random.default_rng(0).normal(size=(60, 20, 2)).cumsum(axis=1)),
    ],
    ids=["categories", "records", "series"],
)
def test_results_are_consistent_and_can_be_saved(distance, centroid, items):
    weights = np.arange(len(items)) % 4
    serial, parallel = (
        ParallelKMeans(distance, centroid, seed=0, workers=n).fit(4, items, weights=weights)
        for n in (1, 2)
    )
    saved = pickle.dumps(serial.predictor)
    table = pickle.loads(saved).transform(items)
    np.testing.assert_array_equal(table, parallel.transform(items))
    np.testing.assert_array_equal(table.argmin(axis=1), serial.labels)
    assert serial.cost == pytest.approx(weights @ table.min(axis=1) ** serial.power)
    assert b"customer" not in saved
    assert not re.search(rb"kmeans\.(fields|records|series|distances\.)", saved)


def test_fewer_clusters_warning_mentions_missing_values():
    items = [(1, None), (1, "oak")]
    with pytest.warns(FewerClustersWarning, match="only 1 of the centers.*missing values"):
        assert ParallelKMeans(Gower(), Medoid(), init=items[:2]).fit(2, items).cost == 0


@pytest.mark.filterwarnings("error")
def test_centers_that_a_missing_value_left_empty_are_reseeded_once_it_is_filled():
    items = [(1, None), (1, "oak"), (1, "elm")]
    result = ParallelKMeans(Gower(), Prototype(), init=items[:2]).fit(2, items)
    assert (sorted(result.centers), result.cost) == ([(1, "elm"), (1, "oak")], 0)
