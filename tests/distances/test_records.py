import datetime as dt
import pickle
from collections import namedtuple
from dataclasses import make_dataclass
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from kmeans.distances import Gower
from kmeans.errors import BadItemError

NAMES = ["age", "town", "member", "joined"]
ROWS = [
    (20, "Ayr", True, dt.date(2020, 1, 1)),
    (30, "Ely", True, dt.date(2020, 1, 11)),
    (60, None, False, dt.date(2020, 1, 6)),
]
DICTS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
Named = namedtuple("Named", NAMES)
Data = make_dataclass("Data", NAMES, slots=True)


@pytest.mark.parametrize(
    "items",
    [ROWS, DICTS, [Named(*r) for r in ROWS], [Data(*r) for r in ROWS], np.array(ROWS, object)],
)
def test_distances_match_manual_calculation(items):
    gower = Gower().prepare(items)
    a = (0.25 + 1 + 0 + 1) / 4
    b = (1 + 1 + 0.5) / 3
    c = (0.75 + 1 + 0.5) / 3
    table = gower.pairwise(gower.encode(items), gower.encode(items))
    np.testing.assert_allclose(table, [[0, a, b], [a, 0, c], [b, c, 0]])
    assert [[gower(x, y) for y in items] for x in items] == table.tolist()


def test_fields_can_be_set_weighted_and_ignored():
    gower = Gower(kinds={"age": "category"}, weights={"member": 3}, ignore="joined").prepare(DICTS)
    assert gower(DICTS[0], DICTS[1]) == pytest.approx(2 / 5)
    assert gower({"age": 20, "town": "Ayr", "member": False}, DICTS[0]) == pytest.approx(3 / 5)


@pytest.mark.parametrize(
    "make",
    [
        Decimal,
        np.uint8,
        lambda n: dt.timedelta(days=n),
        lambda n: dt.time(n),
        lambda n: dt.datetime(2021, 3, 28, n),
        lambda n: dt.datetime(2021, 3, 28, tzinfo=dt.timezone(-dt.timedelta(hours=n))),
        lambda n: pd.Timestamp("1900-01-01") + pd.Timedelta(days=n),
        lambda n: np.datetime64(n, "D"),
        lambda n: np.timedelta64(n, "ns"),
    ],
)
@pytest.mark.parametrize("missing_value", [None, np.nan, pd.NA, pd.NaT])
def test_ordered_types_are_scaled_by_their_range(make, missing_value):
    items = [(missing_value, "x"), *((make(n), "x") for n in (1, 2, 5))]
    gower = Gower().prepare(items)
    assert gower(items[1], items[2]) == pytest.approx(0.25 / 2)
    assert gower(items[0], items[3]) == 0


def test_distances_are_independent_of_the_batch():
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.normal(size=(40, 3)), rng.integers(9, size=(40, 2))])
    values[:, 1:][rng.random((40, 4)) < 0.2] = np.nan
    gower = Gower(kinds={3: "category", 4: "category"}, weights={1: 0.3}).prepare(values)
    centers = gower.encode(values[:4])
    full_matrix = gower.pairwise(gower.encode(values), centers)
    for row in range(40):
        single_row = gower.pairwise(gower.encode(values[row : row + 1]), centers)
        assert single_row[0].tolist() == full_matrix[row].tolist()


def test_pickle_stores_ranges_but_no_items():
    gower = Gower().prepare([{"x": 0, "c": "secret"}, {"x": 10, "c": "secret"}])
    saved = pickle.dumps(gower)
    assert b"secret" not in saved
    assert b"kmeans.data.schema" not in saved
    restored = pickle.loads(saved).prepare([{"x": 0, "c": "a"}, {"x": 1, "c": "a"}])
    assert restored({"c": "new", "x": 30, "more": 1}, {"x": 0, "c": "new"}) == 1.5


def test_constant_empty_and_absent_fields():
    items = [{"a": 1, "none": None}, {"a": 1, "b": 2}, {"b": 4}]
    gower = Gower().prepare(items)
    assert [gower(items[0], other) for other in items] == [0, 0, 1]


@pytest.mark.parametrize(
    ("invalid_item", "message"),
    [
        ({"town": "Ayr"}, "no field 'age'"),
        ({**DICTS[0], "age": np.inf}, "inf in field 'age'"),
        ({**DICTS[0], "joined": "May"}, "'May' in field 'joined'"),
    ],
)
def test_invalid_item_error_names_the_row(invalid_item, message):
    with pytest.raises(BadItemError, match=rf"items\[1\].*{message}"):
        Gower().prepare(DICTS).encode([DICTS[0], invalid_item])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Gower(kinds={"age": "int"}), "Use one of"),
        (lambda: Gower(weights={"age": -1}), "from 0 up"),
        (lambda: Gower(ignore=["agee"]).prepare(DICTS), "'agee'.*only 'age'"),
        (lambda: Gower(ignore=NAMES).prepare(DICTS), "Every field"),
        (lambda: Gower().prepare([(1,), ("?",)]), r"items\[1\] has '\?'"),
        (lambda: Gower().prepare([(1e308,), (-1e308,)]), "overflows"),
        (lambda: Gower()(*DICTS[:2]), "prepare"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()
