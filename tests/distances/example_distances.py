"""Distance functions that must compile, each with a factory of its i-th item."""

import math
import operator
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import NamedTuple

import numba
import numpy as np

WEIGHTS = [1.0, 2, 0.5]
BY_KEY = {"x": 2.0, "y": 1}
TEXTS = ["name"]
COSTS = np.arange(9.0).reshape(3, 3)
QUADRATIC_FORM = np.array([[2.0, 0.5, 0], [0.5, 1, 0], [0, 0, 3]])


class Side(Enum):
    LEFT = 1
    RIGHT = 2


class Point(NamedTuple):
    x: float
    y: int
    note: object = None


@dataclass
class Stop:
    at: Point
    line: str
    side: Side
    age: int | None
    tags: set

    @property
    def east(self):
        return self.at.x

    def get_offset(self, other, scale=2):
        return abs(self.east - other.east) * scale


@dataclass
class Scaled:
    scale: tuple
    mode: str = "sum"

    def __call__(self, a, b):
        differences = [s * abs(x - y) for s, x, y in zip(self.scale, a, b, strict=True)]
        return sum(differences) if self.mode == "sum" else self.missing


def make_row(i):
    return np.sin(np.arange(3) * 1.7 + i * i)


def make_integers(i):
    return i * i % 7, -i, i % 3


def make_stop(i):
    at = Point(math.sin(i), i % 4, {i})
    return Stop(at, "abc"[i % 3], Side(1 + i % 2), i if i % 3 else None, {i})


def make_record(i):
    return {"name": f"#{i}", "x": math.cos(i), "y": i % 5, "long name": i / 3 if i % 2 else i}


def make_series(i):
    return np.cos(np.arange(1 + i % 4) + i)


def manhattan(a, b):
    total = 0
    for i in range(len(a)):
        total += abs(a[i] - b[i])
    return total


def compare_stops(a, b):
    """A docstring does not affect compilation."""
    assert a.at.y >= 0, f"{a} is south"
    ages = 1 if a.age is None or b.age is None else abs(a.age - b.age)
    lines = (a.line != b.line) + (a.line in ("a", "z")) + (a.side is Side.LEFT) + (a.side == b.side)
    return a.get_offset(b) + math.hypot(a.at.x - b.at.x, a.at[1] - b.at.y, ages) + lines


def frechet(a, b):
    matrix = np.full((len(a) + 1, len(b) + 1), np.inf)
    matrix[0, 0] = 0
    for i, x in enumerate(a):
        for j, y in enumerate(b):
            matrix[i + 1, j + 1] = max(
                abs(x - y), min(matrix[i, j], matrix[i + 1, j], matrix[i, j + 1])
            )
    return matrix[-1, -1]


def hausdorff(a, b):
    if not a or not b:
        return len(a) + len(b)
    return max(min(math.dist(p, q) for q in b) for p in a)


def minkowski(a, b, *, p, weights=None):
    def term(index):
        difference = abs(a[index] - b[index]) ** p
        return difference if weights is None else difference * weights[index]

    return sum(map(term, range(len(a)))) ** (1 / p)


def compute_haversine(lat, lon, other_lat, other_lon):
    lat, lon, other_lat, other_lon = map(math.radians, (lat, lon, other_lat, other_lon))
    return math.sin(lat - other_lat) ** 2 + math.cos(lat) * math.sin(lon - other_lon) ** 2


def combine_reductions(a, b):
    differences = (x - y for x, y in zip(a, b, strict=False))
    differ = any(x != y for x, y in zip(a, b, strict=False)) + all(x > 0 for x in a)
    return (
        math.hypot(*a)
        + differ
        + sum([g * g for g in differences if g > 0])
        + max(map(abs, b))
        + min(a) ** 2
    )


def combine_arrays(a, b):
    difference = np.array(a) - np.asarray(b, dtype=float)
    return (
        np.linalg.norm(difference)
        + difference @ QUADRATIC_FORM @ difference
        + abs(difference[1:]).sum()
        + a.dot(a)
    )


def define_without_source(text):
    scope = {"math": math}
    exec(text, scope)
    return scope["f"]


jitted = numba.njit(lambda x: x * x)

EXAMPLES = {
    "loop": (manhattan, make_row),
    "loop over integer lists": (manhattan, lambda i: list(make_integers(i))),
    "wide rows": (manhattan, lambda i: np.tile(make_row(i), 20).astype(np.float32)),
    "numbers": (lambda a, b: min((a - b) % 24, (b - a) % 24) + jitted(a), lambda i: i * 5),
    "library function": (math.dist, make_integers),
    "mixed tuples": (combine_reductions, lambda i: (i % 3, math.sin(i), i > 4)),
    "nested tuples": (
        lambda a, b: compute_haversine(*a[0], *b[0]) + (a[1] != b[1]) + COSTS[a[2], b[2]],
        lambda i: ((i, i / 2), "xy"[i % 2], i % 3),
    ),
    "dataclasses": (compare_stops, make_stop),
    "dicts": (
        lambda a, b: sum(w * abs(a[k] - b[k]) for k, w in BY_KEY.items()) + a["long name"],
        make_record,
    ),
    "keys of dicts": (
        lambda a, b: (
            sum(abs(a[k] - b[k]) for k in a) + sum(map(operator.ne, a.values(), b.values()))
        ),
        lambda i: {"u": i, "v": i / 7},
    ),
    "lists of keys": (
        lambda a, b: sum(abs(a[k] - b[k]) for k in ("x", "y")) + sum(a[k] != b[k] for k in TEXTS),
        make_record,
    ),
    "categories": (
        lambda a, b: min(sum(map(operator.ne, a, b)), float("inf")),
        lambda i: ("", i % 3, "xy"[i % 2]),
    ),
    "ragged arrays": (frechet, make_series),
    "ragged lists": (hausdorff, lambda i: [(j, i / 3) for j in range(i % 4)]),
    "partial": (partial(minkowski, p=3, weights=WEIGHTS), make_row),
    "object": (Scaled((1, 2.5, 3)), make_integers),
    "array expressions": (combine_arrays, make_row),
    "no source": (
        define_without_source(
            "def square(x): return x * x\n"
            "f = lambda a, b: math.sqrt(sum(square(x - y) for x, y in zip(a, b)))"
        ),
        make_integers,
    ),
}
