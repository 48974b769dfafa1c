"""`cached` answers only for the same function, and still does so after an irrelevant change.

Each program defines ``distance`` from the placeholder ``X``, and runs with two values for it.
"""

import asyncio
import inspect
import sqlite3
import textwrap
from contextlib import closing

import pytest

from kmeans.distances import cached

PRELUDE = """
import asyncio, collections, dataclasses, functools, itertools, logging, math, os, random, re
import threading, time, types
import numpy as np
from kmeans.distances import assume_metric, batched, by
"""

RELEVANT = {
    "constant": "distance = lambda a, b: X * abs(a - b)",
    "global": "SCALE = X\ndistance = lambda a, b: SCALE * abs(a - b)",
    "closure": "distance = (lambda scale: lambda a, b: scale * abs(a - b))(X)",
    "default": "distance = lambda a, b, scale=X: scale * abs(a - b)",
    "keyword default": "distance = lambda a, b, *, scale=X: scale * abs(a - b)",
    "partial": "distance = functools.partial(lambda scale, a, b: scale * abs(a - b), X)",
    "partial keywords": "distance = functools.partial(lambda a, b, **rest: rest['s'], s=X)",
    "array": "WEIGHTS = np.full(5000, X)\ndistance = lambda a, b: WEIGHTS[a] * abs(a - b)",
    "entry": "OPTIONS = {'s': [X]}\ndistance = lambda a, b: OPTIONS['s'][0]",
    "library object": "PATTERN = re.compile('a' * X)\ndistance = lambda a, b: len(PATTERN.pattern)",
    "generator": "SCALE = X\ndistance = lambda a, b: sum(SCALE for _ in range(a))",
    "helper": "helper = functools.cache(lambda a: a * X)\ndistance = lambda a, b: helper(a)",
    "wrappers": "distance = assume_metric(by(lambda a: a * X, lambda a, b: abs(a - b)))",
    "batched": "SCALE = X\ndistance = batched(lambda a, b: [[SCALE]])",
    "environment": "os.environ['KM_S'] = 'X'\ndistance = lambda a, b: int(os.getenv('KM_S'))",
    "environment through a local import": """
        os.environ["KM_S"] = "X"
        def distance(a, b):
            import os
            return int(os.environ["KM_S"])
    """,
    "environment by a formatted name": """
        os.environ["KM_S"] = "X"
        distance = lambda a, b, prefix="KM": int(os.environ[f"{prefix}_S"])
    """,
    "client header": """
        import urllib.request
        opener = urllib.request.build_opener()
        opener.addheaders = [("Scale", "X")]
        distance = lambda a, b: int(opener.addheaders[0][1])
    """,
    "client header mapping": """
        import urllib.request
        opener = urllib.request.build_opener()
        opener.headers = {"Scale": "X"}
        distance = lambda a, b: int(opener.headers["Scale"])
    """,
    "client string attribute": """
        import ftplib
        client = ftplib.FTP(encoding="a" * X)
        distance = lambda a, b: len(vars(client)["encoding"])
    """,
    "thread-local setting": """
        local = threading.local()
        local.scale = X
        distance = lambda a, b: local.scale
    """,
    "stated": "def distance(a, b):\n    return X\ndistance.cache_id = 'vX'",
    "decorated stated": """
        def inner(a, b):
            return 1
        inner.cache_id = "v1"
        @functools.wraps(inner)
        def distance(a, b):
            return X * inner(a, b)
    """,
    "condition": """
        LIMIT = X
        def distance(a, b):
            if a > LIMIT:
                return 2
            return 3
    """,
    "caught guard": """
        LIMIT = X
        def check(a):
            if a > LIMIT:
                raise ValueError
        def distance(a, b):
            try:
                check(a)
            except ValueError:
                return 2
            return 3
    """,
    "return within a loop and a lock": """
        SCALE = X
        lock = threading.Lock()
        def distance(a, b):
            with lock:
                for _ in range(2):
                    return SCALE
    """,
    "setting beside a counter": """
        state = {"calls": 0, "scale": X}
        def distance(a, b):
            state["calls"] += 1
            return state.get("scale")
    """,
    "instance": """
        class Service:
            def __init__(self, scale):
                self.scale = scale
                self.calls = 0
            @property
            def factor(self):
                return self.scale
            def __call__(self, a, b):
                self.calls += 1
                return self.factor
        distance = Service(X)
    """,
    "instance given to a helper": """
        @dataclasses.dataclass(slots=True)
        class Options:
            scale: int
        OPTIONS = Options(X)
        distance = lambda a, b: dataclasses.asdict(OPTIONS)["scale"]
    """,
    "inherited method": """
        class Base:
            scale = X
            def measure(self, a, b):
                return self.scale
        class Derived(Base):
            def measure(self, a, b):
                return super().measure(a, b)
        distance = Derived().measure
    """,
    "method of a local object": """
        class Scaler:
            def apply(self, a):
                return X
        distance = lambda a, b: Scaler().apply(a)
    """,
    "method that a framework calls": """
        from sklearn.base import TransformerMixin
        class Scaler(TransformerMixin):
            def fit(self, a):
                return self
            def transform(self, a):
                return X
        scaler = Scaler()
        distance = lambda a, b: scaler.fit_transform(a)
    """,
    "scratch counter": """
        SCALE = X
        total = types.SimpleNamespace(value=0)
        def distance(a, b):
            total.value -= total.value
            total.value += SCALE
            return total.value
    """,
}

IRRELEVANT = {
    "comment": "def distance(a, b):\n    'Version X.'\n    return max([a], key=abs)  # X",
    "unused global": "OTHER = X\ndistance = lambda a, b: math.dist([a], [b])",
    "global counter": """
        calls = X
        def distance(a, b):
            global calls
            calls += 1
            if calls % 100 == 0:
                print(calls)
            return 1
    """,
    "closure counter": """
        def create(calls):
            def distance(a, b):
                nonlocal calls
                calls = calls + 1
                return 1
            return distance
        distance = create(X)
    """,
    "containers": """
        log = [X]
        cell = [X]
        counts = collections.Counter({(3, 5): X, "calls": X})
        totals = collections.defaultdict(int, other=X)
        seen = {(3, 5): X}
        ticks = itertools.count(X)
        def distance(a, b):
            log.append((a, b))
            cell[0] += 1
            counts[a, b] += 1
            totals["calls"] += 1
            seen[a, b] = seen.get((a, b), 0) + 1
            distance.calls += 1
            if len(log) > 100:
                raise TimeoutError
            return 1 + 0 * next(ticks)
        distance.calls = X
    """,
    "failure switch": """
        class Service:
            def __init__(self, fail_after):
                self.fail_after = fail_after
                self.calls = X
                self.latency = X / 1e6
                self.lock = threading.Lock()
            async def __call__(self, a, b):
                with self.lock:
                    self.calls += 1
                if self.fail_after is not None and self.calls > self.fail_after:
                    raise TimeoutError(f"after {self.fail_after} calls")
                await asyncio.sleep(self.latency)
                return 1
        distance = assume_metric(Service(None if X == 2 else 100))
    """,
    "kill switch": """
        KILL_AT = X * 100
        class Client:
            calls = X
            def __call__(self, a):
                self.calls += 1
                if self.calls == KILL_AT:
                    os.kill(os.getpid(), 9)
                return 1
        client = Client()
        distance = lambda a, b: client(a)
    """,
    "clients": """
        import http.client
        connection = http.client.HTTPConnection("127.0.0.1", timeout=X)
        logger = logging.getLogger("test")
        semaphore = None
        async def distance(a, b):
            global semaphore
            if semaphore is None:
                semaphore = asyncio.Semaphore(4)
            async with semaphore:
                logger.debug("%s", connection.timeout)
                return connection.port + 0 * random.random()
    """,
    "client credentials": """
        import urllib.request
        opener = urllib.request.build_opener()
        opener.addheaders = [("Authorization", "Bearer X"), ("User-Agent", "client/X")]
        opener.api_key = "X"
        distance = lambda a, b: len(opener.addheaders)
    """,
    "stated": """
        memo = {X: X}
        def distance(a, b):
            return memo.setdefault(a, 1)
        distance.cache_id = "v1"
    """,
}

AMBIGUOUS = {
    "memo": "def distance(a, b):\n    memo[a] = memo.get(a, 1)\n    return memo[a]\nmemo = {}",
    "assigned": "def distance(a, b):\n    global s\n    s = s or 2\n    return s\ns = 3",
    "modified prompt": """
        messages = ["Rate these."]
        def distance(a, b):
            messages.append(a)
            return len(messages.pop() * messages[0])
    """,
    "database": "import sqlite3\nc = sqlite3.connect(':memory:')\ndistance = lambda a, b: c",
    "dynamic": "distance = lambda a, b: globals()['SCALE']",
}


def load_distance(program, value):
    namespace = {"__name__": "__main__"}
    exec(PRELUDE + "\n" * value + textwrap.dedent(program).replace("X", str(value)), namespace)
    return namespace["distance"]


def measure_pair(distance):
    result = distance(3, 5)
    return asyncio.run(result) if inspect.iscoroutine(result) else result


def count_answers(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("SELECT count(*) FROM answers").fetchone()[0]


@pytest.mark.parametrize("name", RELEVANT)
def test_changed_function_gets_its_own_answers(name, tmp_path, monkeypatch):
    monkeypatch.setenv("KM_S", "1")
    answers = []
    for value in (2, 3, 2):
        expected = measure_pair(load_distance(RELEVANT[name], value))
        answers.append(measure_pair(cached(load_distance(RELEVANT[name], value), tmp_path / "c")))
        assert answers[-1] == expected
    assert answers[0] != answers[1]
    assert count_answers(tmp_path / "c") == 2


@pytest.mark.parametrize("name", IRRELEVANT)
def test_irrelevant_change_keeps_the_answers(name, tmp_path):
    for value in (2, 3):
        distance = cached(load_distance(IRRELEVANT[name], value), tmp_path / "c")
        assert measure_pair(distance) == measure_pair(distance)
    assert count_answers(tmp_path / "c") == 1


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_ambiguous_identity_is_an_error_until_it_is_stated(name, tmp_path):
    distance = load_distance(AMBIGUOUS[name], 1)
    with pytest.raises(ValueError, match=r"cannot tell whether .* distance\.cache_id ="):
        cached(distance, tmp_path / "c")
    distance.cache_id = "v1"
    cached(distance, tmp_path / "c")


def test_table_rows_are_identified_by_their_content(tmp_path):
    pandas = pytest.importorskip("pandas")
    distance = cached(lambda a, b: abs(a.x - b.x), tmp_path / "c")
    for value in (2, 3, 2):
        table = pandas.DataFrame({"name": ["a", "b"], "x": [0, value]})
        assert distance(*(row for _, row in table.iterrows())) == value
    assert count_answers(tmp_path / "c") == 2
