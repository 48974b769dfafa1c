import pickle
from collections import namedtuple
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from kmeans.distances import Hamming
from kmeans.errors import BadItemError

hamming = Hamming()
Row = namedtuple("Row", "a b c d e")
FORMS = {
    "array": lambda rows: rows,
    "objects": lambda rows: rows.astype(object),
    "dates": lambda rows: rows.astype("datetime64[ns]"),
    "rows": list,
    "lists": np.ndarray.tolist,
    "strings": lambda rows: ["".join(map(str, row)) for row in rows],
    "named": lambda rows: [Row(*row) for row in rows],
    "dicts": lambda rows: [dict(zip("abcde", row, strict=True)) for row in rows],
}


def compute_pairwise(items, centers):
    return hamming.pairwise(hamming.encode(items), hamming.encode(centers))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_counts_the_fields_that_differ(form):
    rng = np.random.default_rng(0)
    items = rng.integers(3, size=(20, 5))
    centers = rng.integers(1, 5, size=(4, 5))
    expected = np.round(cdist(items, centers, "hamming") * 5).tolist()
    assert compute_pairwise(form(items), form(centers)).tolist() == expected
    assert [[hamming(a, b) for b in form(centers)] for a in form(items)] == expected


def test_every_missing_value_is_one_category():
    missing_values = [
        None,
        float("nan"),
        np.float32("nan"),
        pd.NA,
        pd.NaT,
        np.datetime64("NaT", "s"),
    ]
    items = [(value,) for value in [*missing_values, Decimal("nan"), "oak", 0, ""]]
    classes = np.array([0] * 7 + [1, 2, 3])
    expected = (classes[:, None] != classes).tolist()
    assert compute_pairwise(items, items[::-1])[:, ::-1].tolist() == expected
    assert [[hamming(a, b) for b in items] for a in items] == expected


@pytest.mark.parametrize("size", [254, 255, 256])
def test_codes_and_counts_do_not_overflow(size):
    item = tuple(range(size))
    assert compute_pairwise([item], [("new",) * size, (None,) * size, item]).tolist() == [
        [size, size, 0]
    ]
    assert compute_pairwise([(None, *item)], [("new", *item)]).tolist() == [[1]]


def test_batch_subsets_keep_their_codes_after_pickling():
    items = ["abc", "abd", "xbd", "xyz"]
    batch = hamming.encode(items)
    centers = pickle.loads(pickle.dumps(batch[np.array([3, 0])]))
    assert hamming.pairwise(batch[1:3], centers).tolist() == [[3, 1], [2, 2]]


def test_dicts_are_matched_by_name():
    assert compute_pairwise([{"a": 1, "b": 2}, {"b": 1, "a": 2}], [{"b": 2, "a": 1}]).tolist() == [
        [0],
        [2],
    ]
    with pytest.raises(ValueError, match="items have no field 'b'"):
        compute_pairwise([{"a": 1}], [{"a": 1, "b": 2}])


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (["abc", "ab"], "has 2 fields where 3"),
        ([{"a": 1, "b": 1}, {"a": 1, "c": 1}], "no field 'b'"),
        ([{"a": 1}, {"a": 1, "c": 1}], "the field 'c'"),
        ([(1, 2), (1, [2])], "in field 1.*no hash"),
        ([(1,), 7], "has no fields"),
    ],
)
def test_invalid_item_error_names_the_row(items, message):
    with pytest.raises(BadItemError, match=rf"items\[1\].*{message}"):
        hamming.encode(items)


def test_array_with_nan_matches_plain_rows():
    items = np.array([[1, np.nan], [np.nan, -0.0], [np.inf, 2]], np.float32)
    assert compute_pairwise(items, [(True, None), (pd.NA, 0)]).tolist() == [[0, 2], [2, 0], [2, 2]]


@pytest.mark.parametrize("shape", [(30, 300), (20_000, 15)])
def test_pairs_matches_pairwise_on_wide_and_long_tables(shape):
    rng = np.random.default_rng(0)
    items = rng.integers(-100, 0, size=shape, dtype=np.int8)
    batch = hamming.encode(items)
    centers = hamming.encode(items[:3].tolist())
    expected = (items[:, None] != items[:3]).sum(axis=2)
    np.testing.assert_array_equal(hamming.pairwise(batch, centers), expected)
    rows = rng.integers(len(items), size=20_000)
    columns = rng.integers(3, size=20_000)
    found = hamming.pairs(batch, centers, rows, columns, np.full(20_000, np.inf))
    np.testing.assert_array_equal(found, expected[rows, columns])


@pytest.mark.parametrize(
    "column",
    [np.int8([-128, 127]), np.int8([-128, -2]), np.uint64([2**64 - 1, 2**64 - 2])],
)
def test_integers_at_dtype_limits(column):
    items = column[:, None]
    assert compute_pairwise(items, items.tolist()).tolist() == [[0, 1], [1, 0]]
