"""Whole fits on the torch back end, on a simulated GPU."""

from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans import FewerClustersWarning, KMeansFactory, ParallelKMeans, Predictor
from kmeans.centroids import Mean, SphericalMean
from kmeans.distances import Cosine, Euclidean

torch = pytest.importorskip("torch")
from tests.fake_device import open_device  # noqa: E402

RNG = np.random.default_rng(0)
POINTS = np.float32(RNG.normal(size=(240, 6)) + 9 * np.eye(6)[np.arange(240) % 6])
WEIGHTS = RNG.random(240) * (np.arange(240) % 7 > 0)
NOISE = np.float32(RNG.normal(size=(400, 32)))


def fit_on_device(k, points, name="mps:0", free_memory=1 << 30, **options):
    with open_device(name, free_memory):
        return KMeansFactory.euclidean(seed=0, device=name, **options).fit(k, points)


def assert_identical(result, expected):
    assert_array_equal(result.labels, expected.labels)
    assert_array_equal(result.center_matrix, expected.center_matrix)
    assert_array_equal(result.distances, expected.distances)


@pytest.mark.parametrize(
    ("options", "limits"),
    [
        ({"restarts": 4, "refine": "none"}, {}),
        ({"init": "bisecting"}, {}),
        ({"init": "farthest", "trim": 0.05}, {"weights": WEIGHTS}),
        ({"init": "random", "train_size": 120}, {}),
        ({"max_calls": 20_000}, {}),
        ({}, {"fixed": POINTS[:1]}),
        ({"refine": "none", "init": POINTS[:6]}, {"max_size": [30, 50, 50, 50, 50, 50]}),
    ],
)
def test_algorithms_reach_the_cost_of_the_cpu(options, limits):
    expected = KMeansFactory.euclidean(seed=0, **options).fit(6, POINTS, **limits)
    with open_device():
        result = KMeansFactory.euclidean(seed=0, device="mps", **options).fit(6, POINTS, **limits)
    assert result.cost == pytest.approx(expected.cost, rel=0.05 * ("train_size" in options) + 1e-5)
    assert result.distance_calls <= options.get("max_calls", np.inf)


@pytest.mark.parametrize(
    ("distance", "centroid"),
    [(Cosine(zero="skip"), SphericalMean()), (Euclidean(scale="std"), Mean())],
)
@pytest.mark.parametrize(("name", "dtype"), [("mps:0", np.float32), ("cuda:0", np.float64)])
def test_lloyd_matches_the_cpu(distance, centroid, name, dtype):
    points = dtype(POINTS * np.arange(1, 7))
    points[50] = 0
    model = ParallelKMeans(distance, centroid, init=points[:9], tol=0)
    expected = model.fit(9, points, weights=WEIGHTS)
    with open_device(name):
        result = model.fit(9, torch.as_tensor(points, device=name), weights=WEIGHTS)
        assert_array_equal(result.labels.numpy(force=True), expected.labels)
        centers = result.center_matrix.numpy(force=True)
    assert_allclose(centers, expected.center_matrix, atol=100 * np.finfo(dtype).eps)
    assert result.passes == expected.passes > 2


@contextmanager
def use_reduced_precision():
    """Products of operands that are truncated to bfloat16, and all other non-default modes."""
    addmm = torch.addmm

    def truncate(tensor):
        return (tensor.view(torch.int32) & -(1 << 16)).view(torch.float32)

    with pytest.MonkeyPatch.context() as patch, torch.autocast("cpu"), torch.inference_mode():
        torch.set_float32_matmul_precision("medium")
        patch.setattr(
            torch, "addmm", lambda c, a, b, **kw: addmm(c, truncate(a), truncate(b), **kw)
        )
        torch.set_default_dtype(torch.float16)
        try:
            yield
            assert torch.get_float32_matmul_precision() == "medium"
            assert torch.get_default_dtype() == torch.float16
            assert torch.is_autocast_enabled("cpu")
            assert torch.is_inference_mode_enabled()
        finally:
            torch.set_float32_matmul_precision("highest")
            torch.set_default_dtype(torch.float32)


def test_settings_and_memory_change_no_bit():
    options = {"refine": "none", "max_passes": 2}
    expected = fit_on_device(12, NOISE, **options)
    with use_reduced_precision():
        assert_identical(fit_on_device(12, NOISE, **options), expected)
    assert_identical(fit_on_device(12, NOISE, free_memory=0, memory=50_000, **options), expected)


def test_memory_is_bounded_for_a_host_array_that_does_not_fit():
    model = KMeansFactory.euclidean(device="cuda", init=NOISE[:40], memory=50_000, max_passes=1)
    with open_device("cuda:0", free_memory=60_000) as device:
        model.fit(40, NOISE)
    assert device.max_numel < NOISE.size / 3


def test_a_pass_makes_few_transfers_in_any_number_of_blocks():
    counts = []

    def record_counts(_):
        counts.append((device.sync_count, device.downloaded_count))

    options = {"init": NOISE[:3], "memory": 1 << 14, "max_passes": 3, "on_pass": record_counts}
    with open_device() as device:
        KMeansFactory.euclidean(**options).fit(3, torch.as_tensor(NOISE, device="mps:0"))
    sync_count, downloaded_count = np.diff(counts, axis=0).max(axis=0)
    assert sync_count <= 12
    assert downloaded_count < len(NOISE)


@pytest.mark.parametrize("case", ["offset", "far-groups", "outlier", "float64-offset"])
def test_precision_survives_large_values(case):
    points = {
        "offset": POINTS + np.float32(1e5),
        "far-groups": POINTS + np.float32(1e6) * np.float32(np.arange(240) % 2)[:, None],
        "outlier": np.vstack([POINTS[:-1], np.full((1, 6), 1e14, np.float32)]),
        "float64-offset": np.float64(POINTS) + 1e10,
    }[case]
    result = fit_on_device(12, points, init=points[-12:], tol=0)
    exact = np.float64(points)
    distances = np.linalg.norm(exact[:, None] - result.center_matrix, axis=2)
    assert_array_equal(result.labels, distances.argmin(axis=1))
    means = [exact[rows].mean(axis=0) for rows in result.indices]
    assert_allclose(result.center_matrix, means, rtol=4 * np.finfo(points.dtype).eps, atol=1e-6)


def test_float32_overflow_uses_float64_or_is_refused():
    points = POINTS * np.float32(1e25)
    result = fit_on_device(6, points, "cuda:0", init=points[:6])
    assert_array_equal(result.labels, np.arange(240) % 6)
    for values in points, np.float64(POINTS) * 1e60, np.float64(POINTS) * 1e-60:
        with pytest.raises(ValueError, match="has no float64"):
            fit_on_device(6, values)


def test_duplicates_give_exact_centers():
    with pytest.warns(FewerClustersWarning):
        result = fit_on_device(5, np.repeat(POINTS[:3], 7, axis=0))
    assert result.cost == 0


@pytest.mark.parametrize("seed", range(6))
def test_nearest_matches_brute_force_with_ties(seed):
    rng = np.random.default_rng(seed)
    shape = 2, rng.integers(20, 90), rng.integers(1, 9)
    points, centers = np.float32(
        rng.integers(3, size=shape) + rng.choice([0, 1000], (*shape[:2], 1))
    )
    count = int(rng.integers(1, 5))
    squares = np.square(np.float64(points)[:, None] - centers).sum(axis=2)
    with open_device():
        items = torch.as_tensor(points, device="mps:0")
        labels = Predictor(centers, Euclidean()).nearest(items, count)[0].numpy(force=True)
    assert_array_equal(labels, squares.argsort(kind="stable")[:, :count])


def test_the_simulated_device_rejects_what_a_gpu_does():
    with open_device():
        tensor = torch.ones(3, device="mps:0")
        for operation in (
            tensor.numpy,
            tensor.double,
            lambda: np.asarray(tensor),
            lambda: tensor + torch.ones(3),
            lambda: tensor + tensor.cpu(),
            lambda: tensor.index_add_(0, tensor.long(), tensor.clone()),
        ):
            with pytest.raises((TypeError, RuntimeError)):
                operation()
