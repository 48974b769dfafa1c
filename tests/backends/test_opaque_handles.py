"""An unconstrained fit reads length-n arrays only through its back end, and copies none."""

from operator import itemgetter

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kmeans.algorithms import defaults
from kmeans.algorithms.driver import solve_problem
from kmeans.algorithms.problem import Problem, RunConfig, Start, StoppingCriteria
from kmeans.backends import Resources
from kmeans.backends.chunked.backend import create_backend
from kmeans.capabilities.objective import Objective
from kmeans.centroids import Mean
from kmeans.data.items import Items
from kmeans.distances import Euclidean
from tests.backends.opaque import OpaqueBackend
from tests.textbook import make_blobs

CASES = {
    "default": {},
    **{init: {"init": init} for init in ["k-means++", "random", "farthest", "bisecting"]},
    "duplicate-centers": {"init": Start(np.zeros((5, 2)))},
    "trim": {"trim": 0.05},
    "no-refinement": {"refine": "none"},
    "deep": {"refine": "deep", "k": 2},
    "coreset": {"train_size": 200},
    "uniform-sample": {"train_size": 60},
    "sampled-start": {"min_items": 70_000},
    "top-down-start": {"k": 32},
}


def create_plain_backend(points):
    return create_backend(Objective(Euclidean(), Mean()), Items(points), Resources())


def run_fit(backend, weights, k=5, init=None, refine="quick", trim=0, train_size=None):
    config = RunConfig(init, StoppingCriteria(20, 0.001, is_default_tol=True), refine, train_size)
    return solve_problem(
        Problem(backend, weights, trim), k, config, np.random.default_rng(0)
    ).result


@pytest.mark.parametrize("is_weighted", [False, True], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.usefixtures("short_deep_search")
def test_opaque_handles_give_the_same_fit(case, size, is_weighted, monkeypatch):
    monkeypatch.setattr(defaults, "HIERARCHICAL_MIN_CENTERS", 32)
    monkeypatch.setattr(defaults, "HIERARCHICAL_MIN_WORK", 0)
    options = dict(CASES[case])
    item_count = options.pop("min_items", 0) + (400 if size == "small" else 40_000)
    points = make_blobs(item_count, spread=0.3)
    weights = np.arange(item_count) % 3.0 if is_weighted else None
    expected = run_fit(create_plain_backend(points), weights, **options)

    transfers = []
    backend = OpaqueBackend(create_plain_backend(points), transfers)
    handle = backend.from_numpy(weights) if is_weighted else None
    transfers.clear()
    actual = run_fit(backend, handle, **options)
    if size == "large":
        method, length = max(transfers, key=itemgetter(1))
        assert length < item_count, method
    assert actual.stop_reason == expected.stop_reason
    assert actual.snapshot.cost == expected.snapshot.cost
    assert_array_equal(actual.snapshot.centers, expected.snapshot.centers)
    assert_array_equal(backend.to_numpy(actual.snapshot.labels), expected.snapshot.labels)


@pytest.mark.parametrize(
    "operation", [np.asarray, np.sum, list, itemgetter(0), lambda x: x + 1, lambda x: x == 0]
)
def test_the_proxy_rejects_reading_a_handle(operation):
    backend = OpaqueBackend(create_plain_backend(make_blobs(10)), [])
    with pytest.raises(TypeError):
        operation(backend.from_numpy(np.ones(10)))


def test_the_proxy_rejects_an_array_as_a_handle():
    backend = OpaqueBackend(create_plain_backend(make_blobs(10)), [])
    with pytest.raises(TypeError, match="Expected a handle"):
        backend.compute_cost(np.ones(10), None)
