"""The int16 filter gives the same labels as the exact vectors."""

import numpy as np
import pytest

from kmeans import KMeansFactory, ParallelKMeans
from kmeans.backends.dense import assigner, quantizer
from kmeans.backends.dense.quantizer import Int16Quantizer
from kmeans.backends.dispatch import create_shard
from kmeans.capabilities.objective import Objective
from kmeans.centroids import Mean
from kmeans.data.items import Items
from kmeans.distances import Euclidean
from kmeans.kernels.quantized import count_words
from kmeans.kernels.simd.processor import PAIR_PRODUCTS

pytestmark = [
    pytest.mark.skipif(not PAIR_PRODUCTS, reason="the processor cannot multiply 16-bit pairs"),
    pytest.mark.usefixtures("driver_only"),
]


def normal(rng, shape):
    return rng.normal(size=shape)


def ties(rng, shape):
    return rng.integers(0, 2, shape)


def near_ties(rng, shape):
    return rng.integers(0, 2, shape) + rng.normal(size=shape) * 1e-6


def large_offset(rng, shape):
    return rng.normal(size=shape) + 1e5


def tiny(rng, shape):
    return rng.normal(size=shape) * 1e-10


def outliers(rng, shape):
    points = rng.normal(size=shape)
    points[101::250] *= 50
    return points


def below_resolution(rng, shape):
    return rng.normal(size=shape) + 1e5 * rng.integers(0, 2, (shape[0], 1))


GENERATORS = [normal, ties, near_ties, large_offset, tiny, outliers, below_resolution]


@pytest.fixture
def ambiguous_counts(monkeypatch):
    """Quantizes fits of any size, and lists how many items each chunk left ambiguous."""
    counts = []
    estimate_saving = assigner.DenseAssigner.estimate_saving

    def estimate_and_count(self, shard, row_count, calls, ambiguous_count):
        saving = estimate_saving(self, shard, row_count, calls, ambiguous_count)
        if isinstance(self._panels.quantizer, Int16Quantizer):
            counts.append(ambiguous_count)
        return saving

    monkeypatch.setattr(quantizer, "_MIN_WORK", 0)
    monkeypatch.setattr(assigner.DenseAssigner, "estimate_saving", estimate_and_count)
    return counts


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("generate", GENERATORS)
@pytest.mark.parametrize(("feature_count", "k"), [(13, 5), (40, 330), (201, 40)])
def test_quantization_preserves_results(
    feature_count, k, generate, dtype, ambiguous_counts, monkeypatch
):
    points = generate(np.random.default_rng(0), (1500, feature_count)).astype(dtype)

    def fit(**options):
        result = KMeansFactory.euclidean(init=points[:k], max_passes=12, **options).fit(k, points)
        assert np.array_equal(result.predict(points), result.labels)
        return result.labels.tolist(), result.cost, [step.reassigned for step in result.history]

    stored = fit()
    recomputed = fit(memory=0)
    assert ambiguous_counts or (generate, dtype) == (tiny, np.float32)
    ambiguous_counts.clear()
    monkeypatch.setattr(quantizer, "PAIR_PRODUCTS", None)
    assert stored == recomputed == fit()
    assert not ambiguous_counts


@pytest.mark.parametrize("generate", [near_ties, large_offset, outliers, below_resolution])
@pytest.mark.parametrize(
    ("feature_count", "k", "dtype"), [(13, 5, "f4"), (40, 330, "f8"), (201, 40, "f8")]
)
def test_quantization_preserves_labels_with_missing_values(
    feature_count, k, dtype, generate, ambiguous_counts, monkeypatch
):
    rng = np.random.default_rng(0)
    points = generate(rng, (1500, feature_count)).astype(dtype)
    points[k:][rng.random((1500 - k, feature_count)) < 0.1] = np.nan

    def fit():
        model = ParallelKMeans(Euclidean(missing="skip"), Mean(), init=points[:k], max_passes=8)
        result = model.fit(k, points)
        assert np.array_equal(result.predict(points), result.labels)
        return result.labels.tolist(), result.cost

    quantized = fit()
    assert ambiguous_counts
    monkeypatch.setattr(quantizer, "PAIR_PRODUCTS", None)
    assert quantized == fit()


def test_a_quantizer_that_is_too_coarse_is_abandoned_after_one_pass(ambiguous_counts):
    points = below_resolution(np.random.default_rng(0), (1500, 20))
    result = KMeansFactory.euclidean(init=points[:9]).fit(9, points)
    assert result.passes > 3
    assert ambiguous_counts == [1500]


def test_the_quantizer_is_refitted_for_a_center_out_of_range(ambiguous_counts):
    points = np.random.default_rng(0).normal(size=(1500, 20)) + np.eye(20)[np.arange(1500) % 4] * 9
    points[1] *= 3  # Not in the sample, and costly enough to be given the empty center.
    result = KMeansFactory.euclidean(init=points[[0, 0, 5, 2, 3]]).fit(5, points)
    assert result.sizes[result.labels[1]] == 1
    assert len(ambiguous_counts) == result.passes + 2
    assert np.array_equal(result.predict(points), result.labels)


@pytest.mark.parametrize("seed", range(10))
def test_a_quantized_distance_is_within_the_error_of_the_true_one(seed):
    rng = np.random.default_rng(seed)
    feature_count = int(rng.integers(1, 300))
    points = rng.normal(size=(60, feature_count)).astype(rng.choice(["f4", "f8"]))
    points.setflags(write=False)
    shard = create_shard(Objective(Euclidean()), Items(points))
    fitted = Int16Quantizer(
        shard, points[0].copy(), 1.01 * np.linalg.norm(points - points[0], axis=1).max()
    )
    items = fitted.quantize_items(points)
    centers = fitted.quantize_centers(points)
    assert items.rows.shape == (60, count_words(feature_count))
    x, c = (view.rows.view(np.int16).astype(np.int64) for view in (items, centers))
    true = np.linalg.norm(points.astype(float)[:, None] - points, axis=2) * fitted.distance_scale
    errors = np.abs(np.sqrt(x @ c.T) - true)
    assert errors.max() <= items.error + centers.error < 1.1 + feature_count**0.5
