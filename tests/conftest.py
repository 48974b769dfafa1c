import ctypes
import gc
import os
import runpy
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from kmeans import ParallelKMeans
from kmeans.algorithms import defaults
from kmeans.centroids import Mean
from kmeans.distances import Euclidean, assume_metric
from kmeans.kernels.deferral import disable_deferral
from tests.textbook import BatchedMinkowski, euclidean

IS_WINE = os.name == "nt" and hasattr(ctypes.windll.ntdll, "wine_get_version")

if IS_WINE:
    wine_directory = Path(__file__).parent / "wine"
    os.environ["PYTHONPATH"] = os.pathsep.join(
        [str(wine_directory), os.environ.get("PYTHONPATH", "")]
    )
    runpy.run_path(str(wine_directory / "sitecustomize.py"))

# Full collections traverse the heap of numba, pandas and Dask, which slows every compilation.
gc.set_threshold(50_000, 20, 100)

disable_deferral()  # The paths under test must not depend on the contents of the kernel cache.

settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("repeatable")

DISTANCES = {
    "plain": euclidean,
    "metric": assume_metric(euclidean),
    "batched": BatchedMinkowski(),
    "compiled": Euclidean(),
}


def pytest_collection_finish():
    gc.freeze()  # A later gc.collect() then skips the imported modules.


@pytest.fixture(params=DISTANCES)
def means(request):
    """Factory of Euclidean k-means models, parametrized by distance implementation."""
    return partial(ParallelKMeans, DISTANCES[request.param], Mean(), power=2, seed=0, workers=1)


@pytest.fixture
def driver_only(monkeypatch):
    """Give small Euclidean fits to the driver, so that they test the kernels of large ones."""
    for name in ("SMALL_FIT", "SMALL_FIT_FROM_CENTERS", "SMALL_CONCURRENT_FITS"):
        monkeypatch.setattr(defaults, name, defaults.SmallFit(0, 0))


@pytest.fixture
def short_deep_search(monkeypatch):
    """Limit deep refinement to 80 swaps from two starts, for tests of its invariants."""
    monkeypatch.setattr(defaults, "MAX_RANDOM_SWAPS", 80)
