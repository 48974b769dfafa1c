"""Every built-in distance, with items to try it on and an independent answer."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from operator import itemgetter

import numpy as np
from hypothesis import strategies as st
from scipy.sparse.csgraph import shortest_path
from scipy.spatial import distance as scipy

from kmeans import distances as d
from kmeans.capabilities.traits import DistanceTraits


@dataclass(frozen=True)
class Case:
    distance: object
    item: st.SearchStrategy
    answer: Callable

    def prepared(self, items):
        prepare = DistanceTraits(self.distance).prepare
        return prepare(items) if prepare else self.distance


def great_circle(a, b):
    """Vincenty's formula for a sphere."""
    p = math.radians(a[0])
    q = math.radians(b[0])
    longitude_difference = math.radians(b[1] - a[1])
    east = math.cos(q) * math.sin(longitude_difference)
    north = math.cos(p) * math.sin(q) - math.sin(p) * math.cos(q) * math.cos(longitude_difference)
    up = math.sin(p) * math.sin(q) + math.cos(p) * math.cos(q) * math.cos(longitude_difference)
    return 6371.0088 * math.atan2(math.hypot(east, north), up)


@cache
def compute_edit_distance(a, b):
    if not a or not b:
        return len(a) + len(b)
    return min(
        compute_edit_distance(a[1:], b) + 1,
        compute_edit_distance(a, b[1:]) + 1,
        compute_edit_distance(a[1:], b[1:]) + (a[0] != b[0]),
    )


def compute_dtw(a, b, window=math.inf):
    @cache
    def cost(i, j):
        if i < 0 or j < 0:
            return 0 if i == j else math.inf
        if not -window - max(len(b) - len(a), 0) <= i - j <= window + max(len(a) - len(b), 0):
            return math.inf
        return (a[i] - b[j]) ** 2 + min(cost(i - 1, j), cost(i, j - 1), cost(i - 1, j - 1))

    return math.sqrt(cost(len(a) - 1, len(b) - 1))


def compute_gower(a, b):
    differences = [] if None in (a["age"], b["age"]) else [abs(a["age"] - b["age"]) / 50]
    return np.mean([*differences, a["tree"] != b["tree"]])


def compute_jaccard(a, b):
    return scipy.jaccard(*([element in members for element in range(8)] for members in (a, b)))


def taxicab(a, b):
    # Not `sum`, whose last bit differs from compiled code's since Python 3.12.
    return abs(a[0] - b[0]) + abs(a[1] - b[1]) + abs(a[2] - b[2])


def make_tagged_strategy(item):
    return st.fixed_dictionaries({"key": item, "tag": st.integers(0, 9)})


def make_keyed_case(case):
    key = itemgetter("key")
    return Case(
        d.by(key, case.distance),
        make_tagged_strategy(case.item),
        lambda a, b: case.answer(key(a), key(b)),
    )


NUMBER = st.integers(-10_000, 10_000).map(lambda n: n / 100)
VECTOR = st.tuples(NUMBER, NUMBER, NUMBER)
PLACE = st.tuples(st.floats(-90, 90), st.floats(-360, 360))
WORD = st.text("abcé🙂", max_size=7)
TREE = st.sampled_from(["oak", "elm", "ash"])
SERIES = st.lists(NUMBER, min_size=1, max_size=7)
RECORD = st.fixed_dictionaries({"age": st.none() | st.integers(0, 50), "tree": TREE})

ASYMMETRIC = np.random.default_rng(0).integers(1, 50, (12, 12))
PATHS = shortest_path(ASYMMETRIC, directed=False)
GOWER = d.Gower().prepare([{"age": 0, "tree": "oak"}, {"age": 50, "tree": "elm"}])

CASES = {
    "euclidean": Case(d.Euclidean(), VECTOR, scipy.euclidean),
    "manhattan": Case(d.Manhattan(), VECTOR, scipy.cityblock),
    "chebyshev": Case(d.Chebyshev(), VECTOR, scipy.chebyshev),
    **{
        f"minkowski {p}": Case(d.Minkowski(p), VECTOR, partial(scipy.minkowski, p=p))
        for p in (0.5, 1, 2, 3, 30, math.inf)
    },
    "cosine": Case(d.Cosine(), VECTOR.filter(any), scipy.cosine),
    "haversine": Case(d.Haversine(), PLACE, great_circle),
    "jaccard": Case(d.Jaccard(), st.frozensets(st.integers(0, 7)), compute_jaccard),
    "levenshtein": Case(d.Levenshtein(), WORD, compute_edit_distance),
    "levenshtein normalized": Case(
        d.Levenshtein(normalize=True),
        WORD,
        lambda a, b: compute_edit_distance(a, b) / max(len(a), len(b), 1),
    ),
    "hamming": Case(
        d.Hamming(), st.tuples(TREE, TREE, TREE), lambda a, b: sum(map(str.__ne__, a, b))
    ),
    "dtw": Case(d.DTW(), SERIES, compute_dtw),
    "dtw window": Case(d.DTW(1), SERIES, partial(compute_dtw, window=1)),
    "gower": Case(GOWER, RECORD, compute_gower),
    "precomputed": Case(
        d.Precomputed(ASYMMETRIC), st.integers(0, 11), lambda a, b: ASYMMETRIC[a][b]
    ),
    "precomputed metric": Case(
        d.Precomputed(PATHS, is_metric=True), st.integers(0, 11), lambda a, b: PATHS[a][b]
    ),
    "compiled": Case(d.compiled(taxicab), VECTOR, scipy.cityblock),
    "batched": Case(d.batched(scipy.cdist), VECTOR, scipy.euclidean),
    "scipy canberra": Case(d.SciPy("canberra"), VECTOR, scipy.canberra),
    "scipy minkowski": Case(d.SciPy("minkowski", p=0.5), VECTOR, partial(scipy.minkowski, p=0.5)),
    "cached": Case(d.Cached(math.dist, ":memory:", None), VECTOR, scipy.euclidean),
    "assumed function": Case(d.assume_metric(math.dist), VECTOR, scipy.euclidean),
    "assumed symmetric": Case(d.assume_symmetric(math.dist), VECTOR, scipy.euclidean),
    "assumed fold": Case(d.assume_metric(d.Haversine()), PLACE, great_circle),
    "assumed batch": Case(d.assume_metric(d.Levenshtein()), WORD, compute_edit_distance),
}
for name in (
    "euclidean",
    "haversine",
    "levenshtein",
    "dtw",
    "gower",
    "compiled",
    "assumed function",
):
    CASES[f"by {name}"] = make_keyed_case(CASES[name])
CASES["by by haversine"] = make_keyed_case(CASES["by haversine"])
