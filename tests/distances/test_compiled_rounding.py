"""A difference in the last bit never changes a branch or a rounded value of a compiled function."""

import math

import numba
import numpy as np
import pytest

from tests.distances.fuzzer import compare_pairs

RNG = np.random.default_rng(0)
FLOATS = (RNG.random(6000) + 0.5).tolist()
ROWS = RNG.random((200, 24))
exceeds = numba.njit(lambda x, y: x > y)

# Each has an operation that Python may round differently, and the items to which it is applied.
SOURCES = {
    "square": (lambda x: x**2, FLOATS),
    "root": (lambda x: x**0.5, FLOATS),
    "dot": (lambda x: x @ x[::-1].copy(), list(ROWS)),
    "float32 norm": (lambda x: float(np.linalg.norm(x)), list(ROWS.astype(np.float32))),
    "axis sum": (lambda x: x.sum(axis=0)[1], list(ROWS.reshape(-1, 12, 2))),
    "transposed sum": (lambda x: x.T.sum(), list(ROWS.reshape(-1, 12, 2))),
    "ufunc": (lambda x: np.tanh(x)[0], list(ROWS)),
    "array power": (lambda x: (x**1.7)[0], list(ROWS)),
    "hypot": (lambda x: np.hypot(x, 0.3), FLOATS),
}
# Each is discontinuous where x == y.
STEPS = {
    "branch": lambda x, y: 1 if x < y else 2,
    "truth": lambda x, y: 1 if x - y else 2,
    "int": lambda x, y: int(x / y),
    "floor": lambda x, y: np.floor(x / y),
    "round": lambda x, y: round(float(x / y) / 4, 1),
    "floor division": lambda x, y: x // y,
    "sign": lambda x, y: np.sign(x - y) + math.copysign(2, x - y),
    "membership": lambda x, y: x in [y, 0.0],
    "array comparison": lambda x, y: (np.array([x, 0.0]) < y).sum(),
    "argmax": lambda x, y: np.argmax([x, y]),
    "key": lambda x, y: max((0, 1), key=lambda index: (x, y)[index]),
    "tuples": lambda x, y: max((x, 1), (y, 2))[1],
    "domain": lambda x, y: math.acos(x / y) > 1,
    "njit": lambda x, y: exceeds(x, y),
}
CASES = [(source, "branch") for source in SOURCES]
CASES += [(source, step) for source in ("square", "dot") for step in STEPS if step != "branch"]


@pytest.fixture(autouse=True)
def disable_optimization(monkeypatch):
    monkeypatch.setenv("NUMBA_OPT", "0")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("source", "step"), CASES)
def test_result_at_a_discontinuity_matches_python(source, step):
    compute, values = SOURCES[source]
    apply_step = STEPS[step]
    items = [(value, float(compute(value))) for value in values]
    counts, mismatches = compare_pairs(
        lambda a, b: apply_step(compute(a[0]), a[1] * b), items, [1.0, 1.37]
    )
    assert not mismatches
    assert counts["compiled"] >= len(items) or (source, step) == ("dot", "njit")


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: np.linalg.norm(a - b) + (a[0] == b[0]),
        lambda a, b: max(0.0, a @ b, b @ a) + np.exp(a - b).max() + sum(np.tanh(a - b)),
    ],
)
def test_ties_of_exact_values_and_of_extrema_stay_compiled(function):
    rows = list(ROWS[:5])
    counts, mismatches = compare_pairs(function, rows, rows, 1e-12)
    assert not mismatches
    assert counts["compiled"] == 25
