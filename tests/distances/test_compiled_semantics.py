"""Differential tests: every pair that runs compiled has the result that Python gives."""

import gc
import warnings
import weakref
from collections import Counter, defaultdict
from dataclasses import dataclass
from enum import Flag, IntFlag
from types import SimpleNamespace

import numba
import numpy as np
import pytest

from kmeans import ParallelKMeans, Predictor
from kmeans.centroids import Mean, Medoid
from kmeans.distances import compiled
from kmeans.distances.compiler import bytecode
from tests.distances import fuzzer
from tests.distances.fuzzer import compare_pairs

KEYS = ("kind", "size")
NUMPY_KEYS = dict(zip(np.unique(["p", "z"]), (1, 2), strict=True))
ZONES = {f"{code:05}": code % 7 for code in range(600)}


@dataclass
class Parcel:
    weight: float
    depot: object = None
    tags: object = None

    def get_cost(self):
        return self.weight


class Express(Parcel):
    surcharge = 10

    def get_cost(self):
        return self.weight + self.surcharge * len(self.tags)


def compare_costs(a, b):
    return abs(a.get_cost() - b.get_cost())


def assert_compiles_exactly(function, items, centers=None, min_fraction=1.0, tolerance=0.0):
    counts, mismatches = compare_pairs(function, items, centers or items, tolerance)
    assert not mismatches
    assert counts["compiled"] >= min_fraction * counts["valid"] > 0


def use_nested_default(a, b):
    def scale(x, factor=2.5):
        return x * factor

    return scale(abs(a - b))


def raise_formatted(a, b):
    if a < 0:
        raise ValueError(f"{a:.2f} is negative")
    return abs(a - b)


DEPOTS = [SimpleNamespace(), fuzzer.Depot(1), fuzzer.Depot(1), object()]
TAGGED = [Parcel(1, tags=tags) for tags in (None, [0], [3, 0], [], [1, 2])]
RECORDS = [{"kind": kind, "size": size} for kind in "pqz" for size in (1, 2.0)]
CASES = {
    "identity": (
        lambda a, b: 0 if a.depot is b.depot else 100,
        [Parcel(1, depot) for depot in DEPOTS],
    ),
    "truth of a list": (lambda a, b: 1 if a.tags else 2, TAGGED),
    "truth of a slice": (lambda a, b: 1 if a.tags[1:] else 2, TAGGED),
    "concatenation": (lambda a, b: len(a.tags + b.tags) + sum(a.tags + b.tags), TAGGED),
    "rounding": (lambda a, b: round(a, b), [0.35, 0.25, 2.675, -0.45, 0, 1, 2]),
    "float32": (lambda a, b: a[0] <= 0.1, list(np.float32([[0.1], [0.2]]))),
    "isinstance": (lambda a, b: isinstance(a, int) + 2 * isinstance(b, float), [1, 1.0, True]),
    "equal raw bytes": (lambda a, b: a == b, ["NN", "乎", "", "\0"]),
    "set display": (lambda a, b: a["kind"] in {"p", "z"}, RECORDS),
    "nested default": (use_nested_default, [1, 2.5]),
    "walrus": (lambda a, b: d if (d := abs(a - b)) < 3 else 3.0, [1, 2.5, 9]),
    "format in raise": (raise_formatted, [1, 2.5, -1]),
    "generator over keys": (lambda a, b: sum(a[k] != b[k] for k in KEYS), RECORDS),
    "large dict": (lambda a, b: abs(ZONES[a] - ZONES.get(b, 9)), ["00000", "00599", "00013", "x"]),
    "subclass": (compare_costs, [Parcel(1.0), Express(2.0, tags=[1, 2])]),
    "compensated sum": (lambda a, b: sum([a, 1.0, -a, 0.1, b]), [1e16, 0.3, 3]),
    "last bit of a square": (lambda a, b: a**2 == a * a, np.random.default_rng(0).random(5000)),
    "square of an array": (
        lambda a, b: (a**2)[0] == a[0] * a[0],
        list(np.random.default_rng(0).random((5000, 1))),
    ),
    "identity of dicts": (lambda a, b: (a is b) + ("size" in a.keys()), RECORDS),  # noqa: SIM118
    "dicts with different keys": (
        lambda a, b: a.get("x", 5) + len(b),
        [{"x": 1}, {"y": 2, "x": 0.5}, {}],
    ),
    "integer keys": (lambda a, b: a[0] + sum(k * v for k, v in b.items()), [{0: 1.5, 7: 2}]),
    "NumPy string keys": (lambda a, b: NUMPY_KEYS.get(a, 9), ["p", "z", "q"]),
    "membership in an array": (lambda a, b: 2 in a, list(np.array([[1.0, 2], [3, 4]]))),
    "constant out of range": (lambda a, b: a + -2, [np.uint8(5), 5]),
    "dict subclass": (lambda a, b: a["x"] + b["x"], [defaultdict(int, x=2), Counter(x=1)]),
    "structured rows": (lambda a, b: a["x"] + b["y"], list(np.ones(2, [("x", "f4"), ("y", "i8")]))),
    "rows of strings": (
        lambda a, b: sum(x != y for x, y in zip(a, b, strict=True)),
        list(np.array([["a", "b"], ["a", "c"]])),
    ),
    "long sum": (
        lambda a, b: (a - b).sum(),
        [np.random.default_rng(n).random(n // 2 * 2, np.float32) for n in (7, 20, 21, 700, 701)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_construct_compiles_with_python_result(name):
    function, items = CASES[name]
    assert_compiles_exactly(function, items, list(items[:20]))


def test_prediction_runs_overrides():
    result = ParallelKMeans(compiled(compare_costs), Medoid(), seed=0).fit(
        2, [Parcel(weight) for weight in (0.0, 1.0, 2.0, 20.0, 21.0, 22.0)]
    )
    patched = Parcel(0.0)
    patched.get_cost = lambda: 21.0
    high = result.labels[-1]
    for item in (Express(0.0, tags=[1, 2]), Express(0.0, tags="ab"), patched):
        with warnings.catch_warnings(action="ignore"):
            assert result.predict([item]).tolist() == [high]
        assert result.predict([item, Parcel(0.0)]).tolist() == [high, 1 - high]


def test_changed_class_attribute_and_array_take_effect(monkeypatch):
    weights = np.ones(2)
    items = [Express(0.0, tags=[1]), Parcel(0.0)]
    predictor = Predictor(items, compiled(lambda a, b: weights[0] * compare_costs(a, b)))
    assert predictor.transform(items).tolist() == [[0, 10], [10, 0]]
    weights[0] = 2
    monkeypatch.setattr(Express, "surcharge", 3)
    assert predictor.transform(items).tolist() == [[0, 6], [6, 0]]


def test_changed_array_in_a_long_list_takes_effect():
    rows = [np.zeros(2) for _ in range(40)]
    predictor = Predictor([0], compiled(lambda a, b: rows[a][1]))
    assert predictor.transform([39]).tolist() == [[0]]
    rows[39][1] = 5
    assert predictor.transform([39]).tolist() == [[5]]


def test_string_constant_outlives_the_items_that_interned_it():
    label = "".join(["rare ", "label"])
    distance = compiled(lambda a, b: float(a == label))
    padding = []
    for _ in range(3):
        assert Predictor(["x"], distance).transform(["".join(label)]).tolist() == [[1]]
        gc.collect()
        padding += [f"{index:10}" for index in range(1000)]  # Occupies any freed address.


def test_refits_do_not_retain_large_globals():
    references = []
    for value in range(5):
        matrix = np.zeros((2500, 2500))
        matrix[0, 1] = value
        references.append(weakref.ref(matrix))
        distance = compiled(lambda a, b, matrix=matrix: matrix[a, b])
        assert Predictor([1], distance).transform([0]).tolist() == [[value]]
    gc.collect()
    assert sum(reference() is not None for reference in references) <= 2


def test_njit_with_signature_runs_on_read_only_rows():
    @numba.njit("float64(float64[:], float64[:])")
    def manhattan(a, b):
        return np.abs(a - b).sum()

    rows = np.array([[0.0, 0], [0, 2], [9, 9], [9, 11]])
    assert_compiles_exactly(manhattan, list(rows))
    rows.flags.writeable = False
    assert ParallelKMeans(manhattan, Mean(), power=1, seed=0).fit(2, rows).cost == 4


def test_njit_keeps_numba_semantics():
    count = numba.njit(lambda a, b: (a[0] > b[0]) + (a[1] > b[1]) + 1 // int(a[0]))
    assert_compiles_exactly(count, list(np.array([[0.0, 0], [1, 1], [2, 2]])))


def test_unknown_instruction_falls_back_with_the_reason(monkeypatch):
    monkeypatch.delitem(bytecode.CALLS, "UNARY_NEGATIVE")
    with pytest.warns(RuntimeWarning, match=r"(?s)UNARY_NEGATIVE of Python 3.*plain Python"):
        result = Predictor([3], compiled(lambda a, b: abs(-a + b))).transform([1, 2])
    assert result.tolist() == [[2], [1]]


def test_missing_llvmlite_api_falls_back_with_the_reason(monkeypatch):
    monkeypatch.delattr("llvmlite.binding.parse_assembly")
    with pytest.warns(RuntimeWarning, match=r"(?s)parse_assembly.*plain Python"):
        result = ParallelKMeans(compiled(lambda a, b: abs(b - a) * 7), Medoid()).fit(1, [1, 2, 4])
    assert result.cost == 21


def test_numpy_function_without_a_rule_runs_in_python():
    distance = compiled(lambda a, b: np.percentile(abs(a - b), 50))
    rows = np.array([[0.0, 0, 0], [1, 2, 9]])
    with pytest.warns(RuntimeWarning, match="no rule for percentile"):
        assert Predictor(rows, distance).transform(rows).tolist() == [[0, 2], [2, 0]]


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a.count(b[0]) + list(a).pop(),
        lambda a, b: sum(filter(None, a)) + round(b[0] / 3, ndigits=1),
    ],
)
def test_builtin_without_a_rule_runs_in_python(function):
    items = [[1, 0, 1], [2, 5]]
    with pytest.warns(RuntimeWarning, match="no rule for"):
        actual = Predictor(items, compiled(function)).transform(items)
    assert actual.tolist() == [[function(a, b) for b in items] for a in items]


@pytest.mark.filterwarnings("ignore:(?s).*runs as plain Python")
@pytest.mark.parametrize("base", [Flag, IntFlag])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: 0 if a.tags & b.tags else 1,
        lambda a, b: (a.tags ^ b.tags).value.bit_count(),
        lambda a, b: (a.tags in b.tags) + len(a.tags | b.tags),
        lambda a, b: bool(a.tags) + len(b.tags),
        lambda a, b: sum(flag.value for flag in a.tags) + (~b.tags).value,
        lambda a, b: sum(flag in a.tags for flag in type(b.tags)),
        lambda a, b: (a.tags == b.tags) + a.tags.value,
    ],
)
def test_flag_operations_give_python_result(function, base):
    access = base("Access", "READ WRITE RUN")
    items = [Parcel(1, tags=access(value)) for value in (0, 1, 3, 6)]
    actual = Predictor(items, compiled(function)).transform(items)
    assert actual.tolist() == [[function(a, b) for b in items] for a in items]


@numba.njit
def sum_by_index(x):
    return (x * np.arange(len(x))).sum()


@numba.njit
def increment_first(x):
    x[0] += 1
    return x[0]


@pytest.mark.parametrize("width", [4, 80])
def test_njit_reads_strided_views_and_never_changes_items(width):
    rows = np.arange(3.0 * width).reshape(3, width)
    assert_compiles_exactly(lambda a, b: sum_by_index(a[::2]) + sum_by_index(b), list(rows))
    actual = Predictor(rows, compiled(lambda a, b: increment_first(a))).transform(rows)
    assert actual[:, -1].tolist() == [1, width + 1, 2 * width + 1]
    assert rows[:, 0].tolist() == [0, width, 2 * width]


@pytest.mark.slow
def test_generated_functions_match_python(monkeypatch):
    monkeypatch.setenv("NUMBA_OPT", "1")
    totals = Counter()
    for seed in range(30):
        counts, report = fuzzer.run_seed(seed)
        assert not report
        totals += counts
    assert totals["compiled"] > 0.75 * totals["valid"] > 1500
