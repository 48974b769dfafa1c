"""Differential tests of the operations in the compiler's allowlist, one expression each."""

import math
import operator
from dataclasses import dataclass

import numpy as np
import pytest

from kmeans.distances.compiler import arithmetic
from kmeans.distances.compiler.calls import RULES
from tests.distances.fuzzer import compare_pairs

CLASSES = (bool, int, float, np.bool_, np.int8, np.uint8, np.int64, np.float32, np.float64)
SCALARS = [
    *(False, True, 0, 3, -7, 2**53 + 1, -(2**63), -0.0, 0.1, -2.5, 1e308, math.nan, np.True_),
    *(np.int8(-128), np.uint8(200), np.int64(5), np.float32(0.1), np.float64(2.5)),
]
SOME_SCALARS = [3, -2, 0.35, -2.5, np.float32(1.5), np.float64(0.5)]
VECTORS = [np.array([0.5, -2, 3]), np.array([0.25, 0, math.nan]), np.array([1.5, 2.5, 0.75])]
MATRICES = [np.array([[1.0, 2], [3, 5]]), np.array([[0.5, -1], [2, 0]])]
SEQUENCES = [[3, 1, 2], [1], [], [2, 2, 5, 1]]


@dataclass
class Route:
    stops: list

    def __len__(self):
        return len(self.stops)

    def __getitem__(self, index):
        return self.stops[index] * 2


def encode_class(value):
    """A different number for each class of scalar."""
    return CLASSES.index(type(value))


def fold(values):
    """A number that depends on every element of an array and on its position."""
    return sum(float(value) * (index + 1.5) for index, value in enumerate(values.flat))


def assert_expressions_match(expressions, items, tolerance=0.0):
    """Compile the expressions of `a` and `b` as one function, and compare each on every pair."""
    branches = [f"    if index == {i}:\n        return {e}\n" for i, e in enumerate(expressions)]
    scope = {"math": math, "np": np, "operator": operator, **globals()}
    exec(f"def distance(item, b):\n    index, a = item\n{''.join(branches)}", scope)
    indexed = [(index, item) for index in range(len(expressions)) for item in items]
    for index, expression in enumerate(expressions):
        rows = slice(index * len(items), (index + 1) * len(items))
        counts, mismatches = compare_pairs(scope["distance"], indexed, items, tolerance, rows)
        assert not mismatches, expression
        assert counts["compiled"], expression


@pytest.fixture(autouse=True)
def disable_optimization(monkeypatch):
    monkeypatch.setenv("NUMBA_OPT", "0")


@pytest.mark.parametrize("operation", [*arithmetic.BINARY_OPERATORS, *arithmetic.COMPARISONS])
def test_binary_operator_on_every_pair_of_classes(operation):
    is_unbounded = operation in (operator.pow, operator.lshift)
    call = f"operator.{operation.__name__}(a, b)"
    items = [x for x in SCALARS if not (is_unbounded and x == 2**53 + 1)]
    expression = f"(encode_class(x := {call}) + 1) * float(x)"
    assert_expressions_match([expression], items, 1e-7 if operation is operator.pow else 0)


def test_unary_functions_on_every_class():
    functions = "- + ~ abs bool int float round math.floor math.ceil math.trunc operator.index"
    functions += " np.float32 np.uint8 np.int64 np.bool_ math.isnan math.isinf math.isfinite"
    expressions = [f"(encode_class(x := {f}(a)) + 1) * float(x)" for f in functions.split()]
    assert_expressions_match(expressions, SCALARS)


def test_math_functions():
    unary = [*arithmetic.LIBM_FUNCTIONS, "radians", "degrees"]
    binary = "atan2", "copysign", "fmod", "pow", "log", "hypot", "isclose", "gcd"
    expressions = [f"math.{name}(a)" for name in unary] + [f"math.{name}(a, b)" for name in binary]
    expressions += ["pow(a, b)", "divmod(a, b)[0]", "round(a, 1)"]
    expressions += ["math.fsum((a, b, 0.1))", "math.prod((a, b))", "math.dist((a, 1), (b, 0.3))"]
    expressions += ["operator.abs(a)", "isinstance(a, int | float)", "min(a, float('inf'))"]
    assert_expressions_match(expressions, SOME_SCALARS)


def test_sequence_operations():
    expressions = """a.index(b[0]) ; tuple(a).index(1) ; a.copy()[-1] ; a[True]
        ; range(1, 9, 2)[a[0]] ; 3 in range(len(a)) ; bool(range(len(a))) ; sorted(a + b)[1]
        ; sorted(a, reverse=True)[0] ; len(operator.iadd(list(a), b)) ; a < b
        ; len(operator.iadd(tuple(a), (1,))) ; math.hypot(*a) ; max(a, key=lambda x: -x)
        ; sum(x * y * z for x, y, z in zip(a, b, a, strict=True)) ; sum(map(max, a, b))
        ; sum(i * x for i, x in enumerate(reversed(a), 1)) ; len(a * 2) ; a != b ; a == 1
    """
    assert_expressions_match([part.strip() for part in expressions.split(";")], SEQUENCES)


def test_special_methods():
    assert_expressions_match(["len(a)", "a[0]", "bool(a)"], [Route(x) for x in SEQUENCES])


def test_ufuncs():
    ufuncs = [operation for operation in RULES if isinstance(operation, np.ufunc)]
    ufuncs.remove(np.matmul)
    calls = [f"np.{f.__name__}({'a' if f.nin == 1 else 'a, b'})" for f in ufuncs]
    expressions = [f"100 * encode_class(x := {call}) + x" for call in calls]
    assert_expressions_match(expressions, [1.5, 0.5, -2.0, math.nan], 1e-14)


@pytest.mark.slow
def test_array_functions():
    arrays = """a.copy() ; np.array(a, np.float32) ; np.zeros_like(a) ; np.ones_like(a, int)
        ; np.empty(2) * 0 ; np.ones((2, 2)) ; np.full_like(a, 2) ; np.arange(1, 7, 2) ; np.flip(a)
        ; np.stack([a, b]) ; np.array([[1, 2], [3, 4]]) ; np.concatenate((a, b)) ; a.reshape(-1, 1)
        ; np.exp(a) ; np.maximum(a, b) ; np.add([1, 2, 3], 1)
        ; a[:, None] - b ; a.flatten() ; a[a > 0.6] ; a[[2, 0]] ; np.round(a, 1) ; a.clip(0, 1)
        ; np.sort(a) ; np.diff(a) ; a.cumsum() ; -a ; ~(a > b) ; a * [1, 2, 3] ; a**2 ; 2 // a
        ; operator.imul(a.copy(), b) ; operator.iadd(1, a) ; np.where(a > b, a, 0)
        ; operator.setitem(x := a.copy(), a > 0.6, 7) or x
    """
    scalars = """a.size + a.ndim ; np.count_nonzero(a) ; np.array_equal(a, b)
        ; a.var() ; np.ptp(a) ; a.argmin() ; np.nansum(a) ; np.nanmean(a) ; np.nanmax(a) ; a.all()
        ; np.amin(a) ; np.dot(a, b) ; np.linalg.norm(a, 1) ; np.linalg.norm(a, ord=np.inf)
        ; np.linalg.norm(a - b) ; np.finfo(float).eps ; a is b[::-1]
    """
    expressions = [f"fold({part.strip()})" for part in arrays.split(";")]
    expressions += [part.strip() for part in scalars.split(";")]
    for expression in expressions:  # One function would be emitted again for each widened type.
        assert_expressions_match([expression], VECTORS, 1e-14)


def test_matrix_functions():
    arrays = (
        "a.T ; a @ b ; a[0] @ b ; a.sum(axis=0) ; a.max(1) ; a[:, 1] ; np.linalg.norm(a, axis=1)"
    )
    assert_expressions_match([f"fold({part})" for part in arrays.split(";")], MATRICES, 1e-14)
