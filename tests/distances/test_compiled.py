"""A compiled function gives the results and the errors of the Python function."""

import math
import pickle
import subprocess
import sys
from operator import itemgetter
from types import SimpleNamespace

import attrs
import cloudpickle
import numba
import numpy as np
import pandas as pd
import pytest

from kmeans import FunctionError, ParallelKMeans, Predictor
from kmeans.centroids import Mean, Medoid
from kmeans.distances import Euclidean, assume_metric, by, compiled
from kmeans.distances.compiler import kernel
from kmeans.distances.compiling import wrap_jitted
from tests.distances.example_distances import (
    EXAMPLES,
    make_integers,
    make_record,
    make_row,
    manhattan,
)

SETTINGS = SimpleNamespace(scale=1.0)


@attrs.frozen
class Pet:
    kind: str | None
    legs: int


@compiled
def decorated(a, b):
    return manhattan(a, b)


def compute_compiled(distance, items, centers):
    return Predictor(centers, distance).transform(items, workers=1)


def compute_in_python(function, items, centers):
    return np.array([[function(item, center) for center in centers] for item in items], float)


def assert_matches_python(function, items, centers):
    expected = compute_in_python(function, items, centers)
    np.testing.assert_allclose(
        compute_compiled(compiled(function), items, centers), expected, rtol=1e-12
    )


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_compiles_without_fallback(name, monkeypatch):
    function, make_item = EXAMPLES[name]
    items = [make_item(i) for i in range(70)]
    distance = compiled(function)
    codes = distance.encode(items)
    distance.pairwise(codes[:1], codes[:1])
    monkeypatch.delattr("kmeans.distances.compiler.program.call_python")  # No pair may need it.
    actual = distance.pairwise(codes, codes)
    np.testing.assert_allclose(actual, compute_in_python(function, items, items), rtol=1e-5)
    rows, columns = np.random.default_rng(0).integers(70, size=(2, 99))
    assert (distance.pairs(codes, codes, rows, columns, None) == actual[rows, columns]).all()
    assert (distance.pairwise(codes[5:], distance.encode(items[3:4])) == actual[5:, 3:4]).all()


def test_means_of_integer_tuples():
    items = [make_integers(i) for i in range(60)]
    actual, plain = (
        ParallelKMeans(distance, Mean(), init=items[:3]).fit(3, items)
        for distance in (compiled(manhattan), manhattan)
    )
    assert actual.labels.tolist() == plain.labels.tolist()
    assert actual.cost == pytest.approx(plain.cost)


def test_rows_of_a_frame_under_by_and_assume_metric():
    frame = pd.DataFrame([make_record(i) for i in range(40)])
    key = itemgetter("x", "y")
    result = ParallelKMeans(assume_metric(by(key, compiled(manhattan))), Medoid()).fit(3, frame)
    expected = compute_in_python(by(key, manhattan), frame.to_dict("records"), result.centers)
    np.testing.assert_allclose(result.distances, expected.min(axis=1))


def test_missing_values_with_any_subset_of_items():
    def differ(a, b):
        return (a.kind != b.kind) + (a.kind is None) + abs(a.legs - b.legs)

    pets = [Pet("cat", 4), Pet(None, 2), Pet("hen", 2), Pet(math.nan, 0)]
    for subset in (pets, pets[:1], pets[1:2], pets[3:]):
        assert_matches_python(differ, subset, pets)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: abs(a + b) + (a - b) ** 2 + abs(-a * b),
        lambda a, b: abs(a << 3) + abs(int(b * 4.0)) + abs(a) + 2 ** (b % 3 - 1),
    ],
)
def test_integers_never_wrap(function):
    numbers = [*range(50), 2**31, 2**32 + 1, 2**62, -(2**63), 2**63 - 1, *range(50)]
    assert_matches_python(function, numbers, numbers[48:56])


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("rows", [np.uint8([[0], [200]]), np.int64([[-(3 << 61)], [3 << 61]])])
def test_numpy_integers_that_wrap_in_python_are_an_error(rows):
    with pytest.raises(FunctionError, match="wrap around"):
        compute_compiled(compiled(manhattan), rows, rows)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ((9, 1.0, 1.0), IndexError),
        ((-4, 1.0, 1.0), IndexError),
        ((0, 0.0, 1.0), ZeroDivisionError),
        ((0, 1.0, -1.0), ValueError),
    ],
)
def test_python_exception_is_reported(bad, cause):
    weights = np.ones(3)
    items = [(0, 1.0, 1.0)] * 200 + [bad]
    distance = compiled(lambda a, b: min(1, float(weights[a[0]]) / a[1], math.sqrt(a[2])))
    with pytest.raises(FunctionError, match=cause.__name__) as raised:
        compute_compiled(distance, items, items[:2])
    assert isinstance(raised.value.__cause__, cause)


def test_unbound_variable_in_one_pair_raises():
    def fare(a, b):
        if a != 77:
            price = 2.0
        return price

    with pytest.raises(FunctionError, match="UnboundLocalError"):
        compute_compiled(compiled(fare), range(500), [0])


def test_nan_result_reports_item_index():
    rows = np.array([make_row(i) for i in range(9)])
    rows[7, 1] = np.nan
    with pytest.raises(FunctionError, match=r"returned nan for the item items\[7\]"):
        compute_compiled(compiled(manhattan), rows, rows[:2])


def test_recompiles_only_after_a_dependency_changes(monkeypatch):
    builds = []
    build = kernel.Kernel
    penalties = [0.0, 0.0]
    monkeypatch.setattr(kernel, "Kernel", lambda *args: builds.append(args) or build(*args))

    def check():
        function = lambda a, b: SETTINGS.scale * abs(a - b) + (a == 77) * penalties[b]  # noqa: E731
        assert_matches_python(function, range(500), [0, 1])
        return len(builds)

    assert check() == check() == 1
    penalties[1] = 5.0  # It affects one pair in a thousand.
    assert check() == 2
    monkeypatch.setattr(SETTINGS, "scale", 3.0)
    assert check() == 3


def count_distinct_letters(a, b):
    return len(set(a) ^ set(b))


def guarded(a, b):
    try:
        return len(a) / len(b)
    except ZeroDivisionError:
        return 0


def recursive(a, b):
    return 0 if a == b else recursive(b, b)


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (count_distinct_letters, r"set\(a\) \^"),
        (guarded, "`try`"),
        (recursive, r"recursive\(b, b\)"),
    ],
)
def test_excluded_construct_reports_line_and_alternatives(function, line):
    with pytest.raises(FunctionError, match=line) as raised:
        compute_compiled(compiled(function), ["ab", "c"], ["a", "d"])
    assert __file__ in str(raised.value)
    assert "drop compiled" in str(raised.value)
    assert len(str(raised.value).splitlines()) == 4


def test_shadowed_builtin_over_generator():
    def shadowed(a, b, any=sum):
        differences = tuple(abs(x - y) for x, y in zip(a, b, strict=False))
        return (
            any(difference for difference in differences)
            + all(difference > 1 for difference in differences)
            + differences[0]
        )

    items = [make_integers(i) for i in range(9)]
    assert_matches_python(shadowed, items, items)


@pytest.mark.parametrize("module", [pickle, cloudpickle])
@pytest.mark.parametrize("distance", [compiled(manhattan), decorated])
def test_pickles_as_its_function_does(distance, module):
    rows = np.array([make_row(i) for i in range(9)])
    loaded = pickle.loads(module.dumps(Predictor(rows[:2], distance)))
    np.testing.assert_allclose(loaded.transform(rows), compute_in_python(manhattan, rows, rows[:2]))


def test_codes_hold_no_addresses_when_pickled():
    function, make_item = EXAMPLES["ragged arrays"]
    items = [make_item(i) for i in range(9)]
    distance = compiled(function)
    codes = pickle.loads(pickle.dumps(distance.encode(items)[2:]))
    np.testing.assert_allclose(
        distance.pairwise(codes, codes), compute_in_python(function, items[2:], items[2:])
    )


def test_only_small_items_are_cheap():
    assert compiled(manhattan).prepare(np.ones((5, 16)))._is_cheap
    assert not compiled(manhattan).prepare([np.ones(3), np.ones(4)])._is_cheap


def test_wrappers_are_unwrapped_and_builtins_unchanged():
    jitted = numba.njit(manhattan)
    assert compiled(assume_metric(manhattan)) == assume_metric(compiled(manhattan))
    assert wrap_jitted(assume_metric(by(abs, jitted))) == assume_metric(by(abs, compiled(jitted)))
    for plain in (manhattan, by(abs, manhattan), Euclidean()):
        assert wrap_jitted(plain) is plain
    assert compiled(Euclidean()) == Euclidean()
    with pytest.raises(TypeError, match="cannot be called"):
        compiled("euclidean")


def test_recursive_njit_function_runs():
    @numba.njit
    def steps(a, b):
        return 0 if a <= b else 1 + steps(a - 1, b)

    assert compute_compiled(wrap_jitted(steps), [1, 5], [2]).tolist() == [[0], [3]]


def test_numba_is_imported_lazily():
    program = """
import sys
from kmeans.distances.compiling import wrap_jitted, compiled
wrap_jitted(max), compiled(max)
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
