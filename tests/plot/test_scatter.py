import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA

from kmeans import KMeansFactory, ParallelKMeans, plot
from kmeans.centroids import GeographicMean, Mode, Prototype
from kmeans.distances import DTW, Gower, Hamming, Haversine, Levenshtein, Precomputed
from kmeans.plot.style import create_palette

MEANS = KMeansFactory.euclidean(seed=0)


def get_collection(ax, label):
    (actual,) = (each for each in ax.collections if each.get_label() == label)
    return actual


def points(ax, label):
    return np.asarray(get_collection(ax, label).get_offsets())


def get_drawn_labels(ax, k):
    return cdist(get_collection(ax, "_items").get_facecolor()[:, :3], create_palette(k)).argmin(
        axis=1
    )


def compute_nearest_center_fraction(ax, k):
    nearest = cdist(points(ax, "_items"), points(ax, "_centers")).argmin(axis=1)
    return (nearest == get_drawn_labels(ax, k)).mean()


def test_two_dimensions_are_drawn_as_they_are(ax, blobs):
    items = np.vstack([blobs, [[50, 50]]])
    result = KMeansFactory.euclidean(seed=0, trim=0.01).fit(3, items)
    assert plot.clusters(result, ax=ax) is ax
    assert sorted(points(ax, "_items").tolist()) == sorted(blobs.tolist())
    assert points(ax, "outliers").tolist() == [[50, 50]]
    np.testing.assert_array_equal(points(ax, "_centers"), result.centers)
    assert compute_nearest_center_fraction(ax, 3) == 1


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.csr_array])
def test_more_dimensions_are_drawn_by_pca(ax, blobs, form):
    rng = np.random.default_rng(1)
    items = blobs @ rng.normal(size=(2, 30)) + rng.normal(size=(120, 30)) + 100
    result = MEANS.fit(3, form(items))
    pca = PCA(2).fit(items)
    plot.clusters(result, ax=ax)
    expected = pca.transform(np.asarray(result.centers))
    np.testing.assert_allclose(abs(points(ax, "_centers")), abs(expected), rtol=1e-6)
    assert f"{pca.explained_variance_ratio_[0]:.0%}" in ax.get_xlabel()


def test_cosine_centers_lie_within_their_clusters(ax):
    rng = np.random.default_rng(0)
    items = np.repeat(rng.normal(size=(3, 80)), 50, axis=0) + 2 * rng.normal(size=(150, 80))
    plot.clusters(KMeansFactory.cosine(seed=0).fit(3, items * rng.uniform(1, 99, (150, 1))), ax=ax)
    means = [
        points(ax, "_items")[get_drawn_labels(ax, 3) == label].mean(axis=0) for label in range(3)
    ]
    np.testing.assert_allclose(points(ax, "_centers"), means, atol=1e-9)


def test_objects_that_lie_on_a_plane_keep_their_distances(ax, blobs):
    items = [complex(*row) for row in blobs]
    result = ParallelKMeans(lambda a, b: abs(a - b), np.mean, seed=0, workers=1).fit(3, items)
    plot.clusters(result, ax=ax)
    np.testing.assert_allclose(np.sort(pdist(points(ax, "_items"))), np.sort(pdist(blobs)))
    assert compute_nearest_center_fraction(ax, 3) == 1


def test_equidistant_string_clusters_do_not_overlap(ax):
    rng = np.random.default_rng(0)
    letters = list("abcdefghijklmnopqrstuvwxyz")
    stems = ["".join(rng.choice(letters, 10)) for _ in range(30)]
    words = [stem + rng.choice(letters) for stem in stems * 10]
    plot.clusters(KMeansFactory.medoids(Levenshtein(), seed=0).fit(30, words), ax=ax)
    assert compute_nearest_center_fraction(ax, 30) > 0.95
    assert "neighbourhoods" in ax.get_xlabel()


def test_a_sample_keeps_a_tiny_cluster(ax):
    items = np.random.default_rng(0).normal(size=(200_000, 2))
    items[7] = 99
    plot.clusters(MEANS.assign([[0, 0], [99, 99]], items), ax=ax)
    assert len(points(ax, "_items")) < 21_000
    assert [99, 99] in points(ax, "_items").tolist()
    assert "200,000 items" in ax.get_title() and "shown" in ax.get_title()


def test_longitude_is_the_x_axis(ax):
    model = ParallelKMeans(Haversine(), GeographicMean())
    plot.clusters(model.fit(1, [(50.0, 7.0)]), ax=ax)
    assert points(ax, "_items").tolist() == [[7, 50]]
    assert ax.get_xlabel() == "longitude"


def test_users_text_is_not_typeset(ax, blobs):
    plot.clusters(MEANS.fit(3, pd.DataFrame(blobs, columns=[r"$\x$", r"$_$"])), ax=ax)
    assert ax.get_xlabel() == r"$\x$"
    plot.clusters(KMeansFactory.medoids(Levenshtein()).fit(2, [r"$\x$", "$_$"]), ax=ax)
    assert "$_$" in [text.get_text() for text in ax.texts]
    ax.figure.draw_without_rendering()


@pytest.mark.parametrize(
    ("model", "k", "items"),
    [
        (MEANS, 2, [1.0, 2.0, 9.0]),
        (MEANS, 1, np.ones((4, 5))),
        (MEANS, 2, sparse.csr_array(np.eye(2))),
        (KMeansFactory.medoids(Levenshtein()), 1, ["same"]),
        (KMeansFactory.medoids(Precomputed(1 - np.eye(4))), 2, range(4)),
        (KMeansFactory.medoids(DTW()), 2, [[1.0, 2.0], [1.0, 2.0, 3.0], [9.0]]),
        (KMeansFactory.medoids(lambda a, b: abs(len(a) - len(b))), 2, [[1, 2], [1, 2, 3], [4, 5]]),
        (ParallelKMeans(Hamming(), Mode()), 2, np.array([[1, 2], [1, 3], [7, 8]])),
        (ParallelKMeans(Gower(), Prototype()), 2, pd.DataFrame({"a": [1, 2, 9], "b": [*"xxy"]})),
    ],
)
def test_every_item_kind_is_drawn_and_animated(ax, model, k, items):
    result = model.fit(k, items)
    plot.clusters(result, ax=ax)
    assert points(ax, "_items").shape == (len(result.labels), 2)
    assert np.isfinite(points(ax, "_items")).all() and np.isfinite(points(ax, "_centers")).all()
    animation = plot.animate(result, ax=ax)
    ax.figure.draw_without_rendering()
    assert animation.titles[0] == "Start"


def test_subplots_may_share_axes(ax, blobs):
    for panel in ax.figure.subplots(1, 2, sharex=True, sharey=True):
        plot.clusters(MEANS.fit(3, blobs), ax=panel)
    ax.figure.draw_without_rendering()


def test_without_axes_a_figure_is_made(blobs):
    pyplot.switch_backend("agg")
    ax = plot.clusters(MEANS.fit(3, blobs))
    assert ax.figure is pyplot.gcf()
    pyplot.close(ax.figure)


@pytest.mark.parametrize("k", [3, 9, 10, 50])
def test_cluster_colors_are_distinct(k):
    assert pdist(create_palette(k)).min() > 0.03


@pytest.mark.parametrize("name", ["clusters", "animate", "costs", "silhouettes", "choice"])
def test_centers_instead_of_a_result_are_rejected(name):
    with pytest.raises(TypeError, match=r"but is \[1, 2\]\. Pass what"):
        getattr(plot, name)([1, 2])


def test_a_missing_extra_names_the_install_command():
    code = "import sys; sys.modules['matplotlib'] = None; from kmeans import plot"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[plot]"' in run.stderr
