"""`Predictor.warm_up`."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from kmeans import KMeansFactory, Predictor
from kmeans.distances import Euclidean, Gower, Haversine, Precomputed

PROGRAM = """
import numpy as np
from kmeans import Predictor
from kmeans.distances import Euclidean
from kmeans.kernels.cache import KernelCache

rng = np.random.default_rng(0)
predictor = Predictor(rng.normal(size=(128, 16)), Euclidean())
predictor.warm_up()
KernelCache.load_overload = None  # Loading or compiling any further kernel raises.
for dtype in "float32", "float64":
    for row_count in 1, 1, 300, 30_000:
        rows = rng.normal(size=(row_count, 16)).astype(dtype)
        predictor.predict(rows), predictor.nearest(rows, 2), predictor.transform(rows)
"""
TABLE_PROGRAM = """
from kmeans import Predictor
from kmeans.distances import Gower
from kmeans.kernels.cache import KernelCache

records = [{"size": float(size), "color": "rgb"[size]} for size in range(3)]
predictor = Predictor(records, Gower().prepare(records))
predictor.warm_up()
KernelCache.load_overload = None
assert predictor.predict(records * 5000).tolist() == [0, 1, 2] * 5000
"""
COLD_PROGRAM = """
import numpy as np
from kmeans import Predictor
from kmeans.distances import Euclidean
from kmeans.kernels.deferral import get_compilation_count

rng = np.random.default_rng(0)
centers = rng.normal(size=(128, 16)).astype("float32")
predictor = Predictor(centers, Euclidean())
predictor.predict(centers[:1])
compilation_count = get_compilation_count()
for dtype in "float32", "float64":
    for row_count in 1, 1, 100, 5000:
        rows = rng.normal(size=(row_count, 16)).astype(dtype)
        expected = ((rows[:, None] - centers) ** 2).sum(axis=2).argmin(axis=1)
        assert predictor.predict(rows).tolist() == expected.tolist()
assert get_compilation_count() == compilation_count > 0
"""


def test_without_warm_up_only_the_first_row_compiles(tmp_path):
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", COLD_PROGRAM], check=True, env=variables)


def test_no_later_call_needs_a_kernel():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)


@pytest.mark.parametrize("distance", [Gower(), Haversine(), Precomputed(1 - np.eye(3))])
def test_other_distances_predict_the_same_afterwards(distance):
    frame = pd.DataFrame({"lon": [1.0, 2, 50], "lat": [3.0, 4, 60]})
    items = range(3) if isinstance(distance, Precomputed) else frame
    result = KMeansFactory.medoids(distance, seed=0).fit(2, items)
    result.predictor.warm_up()
    np.testing.assert_array_equal(result.predict(items), result.labels)


def test_no_later_call_on_a_table_needs_a_kernel():
    subprocess.run([sys.executable, "-c", TABLE_PROGRAM], check=True)


def test_centers_beyond_float32_are_accepted():
    predictor = Predictor([[1e60], [0.0]], Euclidean())
    predictor.warm_up()
    assert predictor.predict([[9e59]]).tolist() == [0]


def test_a_python_function_is_not_called():
    Predictor([1, 2], lambda item, center: pytest.fail("It was called.")).warm_up()


def test_the_scheduler_is_loaded_for_a_small_predictor(monkeypatch):
    calls = []
    monkeypatch.setattr("kmeans.kernels.team.load_scheduler", lambda: calls.append(None))
    Predictor([[0.0, 0.0], [1.0, 1.0]], Haversine()).warm_up()
    assert calls
