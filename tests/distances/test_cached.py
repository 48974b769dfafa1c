"""`cached`: resuming, sharing the file, identifying items, and rejecting other files."""

import math
import pickle
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

from kmeans import FunctionError, KMeansFactory
from kmeans.distances import Levenshtein, assume_metric, batched, cached
from tests.textbook import get_result_signature, make_blobs, to_tuples

ITEMS = to_tuples(make_blobs(101))
PROGRAM = """
import os, sys
from kmeans import KMeansFactory
from kmeans.distances import cached

calls = 0
def distance(a, b):
    global calls
    calls += 1
    if calls == int(sys.argv[2]):
        os._exit(1)
    return abs(a - b)

KMeansFactory.medoids(cached(distance, sys.argv[1]), workers=1).fit(2, range(30))
print(calls)
"""


class Service:
    def __init__(self, max_calls=math.inf, error=TimeoutError):
        self.max_calls = max_calls
        self.error = error
        self.pairs = []

    def __call__(self, item, center):
        if len(self.pairs) >= self.max_calls:
            raise self.error
        self.pairs.append((item, center))
        return math.dist(item, center)

    def compute_matrix(self, items, centers):
        return [[self(item, center) for center in centers] for item in items]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cache.sqlite"


def fit(distance, items=ITEMS[:100], k=2, **options):
    return KMeansFactory.medoids(distance, **{"workers": 1} | options).fit(k, items)


@pytest.mark.parametrize(("error", "seed"), [(TimeoutError, None), (KeyboardInterrupt, 5)])
def test_rerun_pays_only_for_the_remaining_pairs(error, seed, path):
    uninterrupted = Service()
    expected = fit(uninterrupted, seed=seed or 0)
    first = Service(1000, error)
    second = Service()
    with pytest.raises((FunctionError, KeyboardInterrupt)):
        fit(cached(first, path), seed=seed)
    actual = fit(cached(second, path), seed=seed)
    assert get_result_signature(actual) == get_result_signature(expected)
    assert sorted(first.pairs + second.pairs) == sorted(uninterrupted.pairs)
    assert [each.name for each in path.parent.iterdir()] == [path.name]


def test_answers_survive_a_kill_and_are_shared_by_processes(path):
    def start_process(kill_at):
        command = [sys.executable, "-c", PROGRAM, path, str(kill_at)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2])

    for process in [start_process(301), start_process(301)]:
        assert process.communicate()[0] == b""
    remaining_count = int(start_process(0).communicate()[0])
    assert 900 - 600 <= remaining_count <= 900 - 300


def test_threads_share_the_file(path):
    service = Service()
    with ThreadPoolExecutor(4) as executor:
        actual = fit(cached(service, path), ITEMS[:30], workers=None, executor=executor)
    assert actual.centers == fit(cached(service, path), ITEMS[:30]).centers
    assert len(service.pairs) == 30 * 30


@pytest.mark.parametrize("declare", [lambda distance: distance, assume_metric])
def test_refit_after_adding_one_percent_pays_a_tenth_at_most(declare, path):
    service = Service()
    distance = declare(cached(service, path))
    first = fit(distance)
    paid_count = len(service.pairs)
    second = fit(distance, ITEMS, init=first.centers)
    assert len(service.pairs) <= 1.1 * paid_count
    assert second.cost <= 1.01 * fit(math.dist, ITEMS, init=first.centers).cost


def test_batched_function_is_asked_only_for_missing_pairs(path):
    service = Service()
    distance = cached(batched(service.compute_matrix), path)
    fit(distance, ITEMS[:20])
    assert fit(distance, ITEMS[:30]).cost == fit(math.dist, ITEMS[:30]).cost
    assert len(service.pairs) == len(set(service.pairs))


def test_change_between_calls_of_one_wrapper_is_detected(path):
    settings = {"scale": 1}
    distance = cached(lambda a, b: settings["scale"] * abs(a - b), path)
    assert fit(distance, [0, 1, 2], 1).cost == 2
    settings["scale"] = 5
    with pytest.warns(UserWarning, match="only answers of other functions"):
        assert fit(distance, [0, 1, 2], 1).cost == 10


def test_distinguishable_items_never_share_an_answer(path):
    @dataclass(frozen=True)
    class Order:
        id: int
        note: str = field(compare=False)

    items = [1, 1.0, True, "1", b"1", (1,), [1], {1}, {1: 1}, 0.0, -0.0, np.int8(1), np.ones(1)]
    items += [np.ones((1, 1)), ("a", "bc"), ("ab", "c"), Order(1, "a"), Order(1, "bc")]
    service = cached(lambda a, b: int.from_bytes(repr(a)[-6:].encode()), path)
    assert [service(item, 0) for item in items] == [service.distance(item, 0) for item in items]
    with pytest.raises(ValueError, match=r"cannot identify the item .* Give cached a key"):
        service(object(), 0)


def test_key_identifies_items(path):
    calls = []
    distance = cached(lambda a, b: calls.append(a) or 1, path, key=lambda item: item["id"])
    for item in [{"id": 1, "seen": 1}, {"id": 1, "seen": 2}, {"id": 2}]:
        distance(item, item)
    assert [item["id"] for item in calls] == [1, 2]


def test_file_holds_no_item_text_and_predictor_pickles(path):
    words = ["confidential", "confidentiality", "secret", "secrets"]
    result = fit(cached(Levenshtein(), path), words)
    assert b"confid" not in path.read_bytes()
    assert pickle.loads(pickle.dumps(result.predictor)).predict(words).tolist() == [*result.labels]


def test_invalid_answer_is_not_stored(path):
    answers = iter([math.nan, -1, 2.0, 3.0])
    distance = cached(lambda a, b: next(answers), path)
    assert [distance(0, 1) for _ in range(4)][1:] == [-1, 2, 2]


@pytest.mark.parametrize("damage", ["text", "one byte", "database", "truncated", "zeroed", "value"])
def test_corrupt_or_foreign_file_is_an_error_and_is_kept(damage, path):
    items = [(0.0,), (1234.5,), *((float(x),) for x in range(1, 20))]
    if damage == "database":
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("CREATE TABLE customers (name)")
    else:
        fit(cached(math.dist, path), items)
    content = path.read_bytes()
    content = {
        "text": b"name,price\n" * 100,
        "one byte": b"x",
        "truncated": content[: len(content) // 2],
        "zeroed": content[:8192] + bytes(len(content) - 8192),
        "value": content.replace(np.array(1234.5, ">f8").tobytes(), np.array(7.5, ">f8").tobytes()),
    }.get(damage, content)
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"is corrupt, or is not a cache"):
        fit(cached(math.dist, path), items)
    assert path.read_bytes() == content
