import numpy as np
import pytest
from sklearn.metrics import silhouette_samples, silhouette_score

from kmeans import KMeansFactory, ParallelKMeans
from kmeans.centroids import Mean, Medoid
from kmeans.distances import Precomputed


def make_points(point_count):
    return np.random.default_rng(0).normal(size=(point_count, 3))


@pytest.mark.parametrize("name", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scores_agree_with_scikit_learn_across_blocks(name, dtype):
    items = make_points(1300).astype(dtype)
    result = getattr(KMeansFactory, name)(seed=0).fit(5, items)
    rows, scores = result.silhouettes()
    assert rows.tolist() == list(range(1300))
    expected = silhouette_samples(items.astype(float), result.labels, metric=name)
    assert scores == pytest.approx(expected, abs=1e-5 if dtype == np.float32 else 1e-9)


def test_asymmetric_distance_is_evaluated_from_item_to_member():
    class AsymmetricDistance:
        def __call__(self, item, center):
            return max(item - center, 2 * (center - item))

        def pairwise(self, items, centers):
            differences = np.subtract.outer(items, centers)
            return np.maximum(differences, -2 * differences)

    items = make_points(1300)[:, 0]
    result = ParallelKMeans(AsymmetricDistance(), min, workers=1).assign([-1, 0, 1], items)
    matrix = AsymmetricDistance().pairwise(items, items)
    expected = silhouette_samples(matrix, result.labels, metric="precomputed")
    assert result.silhouettes()[1] == pytest.approx(expected)


def test_scores_with_singleton_and_empty_clusters():
    model = ParallelKMeans(lambda a, b: abs(a - b), Mean())
    _, scores = model.assign([1, 500, 10], [0, 2, 10]).silhouettes()
    assert scores == pytest.approx([8 / 10, 6 / 8, 0])


def test_integer_weights_equal_repeated_items():
    items = make_points(1600)
    weights = np.arange(1600) % 4
    result = KMeansFactory.euclidean(seed=0).fit(3, items, weights=weights)
    expected = silhouette_score(items.repeat(weights, axis=0), result.labels.repeat(weights))
    assert result.silhouette() == pytest.approx(expected)


def test_sample_is_deterministic_and_excludes_outliers():
    items = make_points(400)
    result = KMeansFactory.euclidean(seed=0, trim=0.2).fit(3, items)
    rows, scores = result.silhouettes(100)
    assert len(set(rows)) == 100 and result.labels[rows].min() == 0
    assert scores == pytest.approx(silhouette_samples(items[rows], result.labels[rows]))
    assert result.silhouette(100) == scores.mean()


def test_precomputed_matrix_is_not_modified():
    positions = np.array([0.0, 1, 5, 7])
    matrix = np.abs(positions[:, None] - positions)
    matrix.flags.writeable = False
    result = ParallelKMeans(Precomputed(matrix), Medoid(), seed=0).fit(2, range(4))
    assert result.silhouette() == pytest.approx(silhouette_score(positions[:, None], result.labels))


def test_single_cluster_is_rejected():
    with pytest.raises(ValueError, match="two clusters"):
        KMeansFactory.euclidean().fit(1, make_points(9)).silhouette()
