"""Types are inferred, and mismatches rejected, by mypy and by pyright.

Each ``ignore`` in PROGRAM marks an expected error: both checkers fail on an unused one.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import IS_WINE

ROOT = Path(__file__).parents[1]
PROGRAM = """
from dataclasses import dataclass
from typing import Any, Self, assert_type

import numpy as np
from numpy.typing import NDArray

from kmeans import Clustering, KMeansFactory, ParallelKMeans, Predictor, Vector
from kmeans.centroids import Mean, Median, Medoid
from kmeans.distances import Euclidean, Haversine, Levenshtein, Manhattan
from kmeans.distances import assume_metric, assume_symmetric, batched, by, compiled

@dataclass
class Order:
    price: float

@dataclass
class Stop:
    position: tuple[float, float]

def float64_distance(a: NDArray[np.float64], b: NDArray[np.float64]) -> float:
    return float(abs(a - b).sum())

def float32_distance(a: NDArray[np.float32], b: NDArray[np.float32]) -> float:
    return float(abs(a - b).sum())

def pairwise_distance(items: list[Order], centers: list[Order]) -> list[list[float]]:
    return [[distance(item, center) for center in centers] for item in items]

def dot_products(items: NDArray[np.float64], centers: NDArray[np.float64]) -> NDArray[np.float64]:
    return items @ centers.T

def distance(a: Order, b: Order) -> float:
    return abs(a.price - b.price)

def get_first(orders: list[Order]) -> Order:
    return orders[0]

orders = [Order(1)]
result = ParallelKMeans(lambda a, b: abs(a.price - b.price), get_first).fit(1, orders)
assert_type(result, Clustering[Order])
assert_type(result.centers, list[Order])
assert_type(result.clusters, list[list[Order]])
assert_type(result.predictor, Predictor[Order])
assert_type(result.history[0].centers, list[Order])
assert_type(result.group(["a"]), list[list[str]])
assert_type(ParallelKMeans(assume_metric(distance), get_first).run(1, iter(orders)), list[Order])
assert_type(ParallelKMeans(distance, Medoid(), init=orders).run(1, orders), list[Order])
assert_type(KMeansFactory.medoids(distance).assign(orders, orders), Clustering[Order])
assert_type(ParallelKMeans(Levenshtein(), Medoid()).run(1, ["a"]), list[str])

vectors = KMeansFactory.euclidean(seed=0, init=np.zeros((1, 2)))
assert_type(vectors.fit(1, np.zeros((3, 2)), weights=[1, 2, 3]), Clustering[Vector])
assert_type(vectors.run(1, [(1.0, 2.0)]), list[Vector])
vectors.fit(1, [[1, 2]]).predict(np.zeros((3, 2), np.uint8))
ParallelKMeans(Euclidean(), Mean()).fit(1, np.zeros((3, 2), np.float32))
ParallelKMeans(Manhattan(), Median()).fit(1, [[1.0, 2.0]])
assert_type(ParallelKMeans[Vector](Euclidean(), Medoid()).run(1, np.zeros((3, 2))), list[Vector])

class Tensor:  # What the overloads read of torch.Tensor, which may be absent, and is slow to check.
    def detach(self) -> Self: return self
    def requires_grad_(self, mode: bool = True) -> Self: return self
    def __array__(self) -> Any: ...
    def __iter__(self) -> Any: ...

Ints = NDArray[np.signedinteger[Any]]
tensor = Tensor()
array = np.zeros((3, 2))
fitted = KMeansFactory.cosine(device="cuda", init=tensor).fit(1, tensor, weights=tensor)
assert_type(fitted, Clustering[Tensor])
assert_type(fitted.labels, Tensor)
assert_type(fitted.predictor.center_matrix, Tensor)
assert_type(fitted.nearest(tensor, 2), tuple[Tensor, Tensor])
assert_type(fitted.predict(array), Ints)
assert_type(fitted.predictor.predict(array), Ints)
assert_type(vectors.fit(1, array).labels, Ints)
assert_type(vectors.fit(1, array).predictor.transform(tensor), Tensor)
assert_type(vectors.fit_radius(1, tensor).labels, Tensor)
assert_type(vectors.fit_many(1, tensor).labels, Tensor)
assert_type(vectors.fit_many(1, array).labels, Ints)
assert_type(vectors.fit_many(1, [array]).labels, Ints)
assert_type(vectors.fit_stream(1, [tensor]), Predictor[Tensor])
assert_type(vectors.fit_stream(1, array), Predictor[Vector])
assert_type(result.labels, Ints)

float64_distance(*ParallelKMeans(float64_distance, Mean()).fit(2, np.zeros((3, 2))).centers)
float64_distance(*ParallelKMeans(compiled(float64_distance), Median()).run(2, [np.zeros(2)]))
float32_distance(*ParallelKMeans(float32_distance, Mean()).run(2, np.zeros((3, 2), np.float32)))
ParallelKMeans(batched(dot_products), Mean()).fit(1, np.zeros((3, 2)))
stops = ParallelKMeans[Stop](by(lambda s: s.position, Haversine()), Medoid())
assert_type(stops.run(1, [Stop((0, 0))]), list[Stop])
ParallelKMeans[Stop](assume_metric(by(lambda s: s.position, Haversine())), Medoid())
Predictor([Stop((0, 0))], by(lambda s: s.position, Haversine()))
assert_type(ParallelKMeans(compiled(distance), Medoid()).run(1, orders), list[Order])
assert_type(ParallelKMeans(batched(pairwise_distance), Medoid()).run(1, orders), list[Order])
assert_type(ParallelKMeans(assume_symmetric(distance), Medoid()).run(1, orders), list[Order])

ParallelKMeans[Stop](by(lambda s: s.undefined, Haversine()), Medoid())  # type: ignore
ParallelKMeans(compiled(distance), Medoid()).fit(1, ["a"])  # type: ignore
ParallelKMeans(batched(pairwise_distance), Medoid()).fit(1, ["a"])  # type: ignore
ParallelKMeans(assume_symmetric(distance), Medoid()).fit(1, ["a"])  # type: ignore
ParallelKMeans(lambda a, b: a.cost, get_first)  # type: ignore
ParallelKMeans(Levenshtein(), get_first)  # type: ignore
ParallelKMeans(distance, Mean())  # type: ignore
ParallelKMeans(distance, get_first, refine="fast")  # type: ignore
ParallelKMeans(distance, get_first).fit(1, ["a"])  # type: ignore
KMeansFactory.euclidean(n_init=3)  # type: ignore
vectors.fit(1, orders)  # type: ignore
result.predict(["a"])  # type: ignore
result.cost = 0  # type: ignore
"""
# Skipping packages that the public types do not use makes mypy several times faster.
MYPY_CONFIGURATION = """
[mypy]
strict = True
follow_imports = silent
[mypy-{patterns}]
follow_imports = skip
follow_imports_for_stubs = True
"""
SKIPPED_PACKAGES = (
    "numba llvmlite scipy dask distributed pandas polars matplotlib sklearn tqdm rapidfuzz torch"
)


def run_type_checker(directory, checker, *options):
    program = directory / "program.py"
    program.write_text(PROGRAM)
    command = [sys.executable, "-m", checker, *options, program]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stdout + process.stderr


def test_mypy_infers_types_and_rejects_mismatches(tmp_path):
    configuration = tmp_path / "mypy.ini"
    patterns = ",".join(f"{name}.*" for name in SKIPPED_PACKAGES.split())
    configuration.write_text(MYPY_CONFIGURATION.format(patterns=patterns))
    run_type_checker(
        tmp_path, "mypy", "--config-file", configuration, "--cache-dir", tmp_path / "cache"
    )


@pytest.mark.skipif(IS_WINE, reason="Node.js cannot reserve its memory under Wine")
@pytest.mark.slow
def test_pyright_infers_types_and_rejects_mismatches(tmp_path, monkeypatch):
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")  # Disables the PyPI version check.
    configuration = {"extraPaths": [str(ROOT)], "reportUnnecessaryTypeIgnoreComment": "error"}
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(configuration))
    run_type_checker(tmp_path, "pyright", "--project", tmp_path, "--pythonpath", sys.executable)
