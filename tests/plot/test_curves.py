import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import calinski_harabasz_score, silhouette_samples

from kmeans import KMeansFactory, plot
from kmeans.arithmetic.trimming import find_outliers
from kmeans.fitting import recorder


def test_costs_are_weighted_and_exclude_outliers(ax, blobs):
    weights = np.tile([1.0, 3.0], 60)
    model = KMeansFactory.euclidean(init=blobs[:3], trim=0.05)
    result = model.fit(3, blobs, weights=weights)
    expected = []
    for centers in [result.start, *(record.centers for record in result.history)]:
        squares = cdist(blobs, centers, "sqeuclidean").min(axis=1)
        kept = ~find_outliers(squares, weights, 0.05)
        expected.append(squares[kept] @ weights[kept])
    assert plot.costs(result, ax=ax) is ax
    np.testing.assert_allclose(ax.lines[0].get_ydata(), expected)
    assert result.costs()[-1] == pytest.approx(result.cost)
    np.testing.assert_allclose(result.costs([2, 0]), [expected[2], expected[0]])


def test_object_costs_match_reference():
    model = KMeansFactory.medoids(lambda a, b: abs(a - b), init=[0])
    assert model.fit(1, [0, 4, 5]).costs().tolist() == [9, 5]


def test_refinement_is_a_separate_line(ax, blobs):
    start = [[-1, 0], [1, 0], [8, 5]]
    result = KMeansFactory.euclidean(init=start, refine="quick", seed=0).fit(3, blobs)
    first, refining, _ = plot.costs(result, ax=ax).lines
    assert refining.get_ydata()[-1] == pytest.approx(result.cost)
    assert first.get_ydata()[-1] > 2 * result.cost


@pytest.mark.usefixtures("driver_only")
def test_a_pass_without_centers_has_no_cost(ax, blobs, monkeypatch):
    monkeypatch.setattr(recorder, "_MAX_HISTORY_BYTES", 50)
    result = KMeansFactory.euclidean(init=blobs[:3]).fit(3, blobs)
    assert np.isnan(result.costs()).tolist() == [False, False] + [True] * (result.passes - 1)
    plot.costs(result, ax=ax).figure.draw_without_rendering()
    with pytest.raises(ValueError, match="no pass 99"):
        result.costs([99])


def test_the_choice_is_marked_on_its_curve(ax, blobs):
    choice = KMeansFactory.euclidean(seed=0).choose_k(range(1, 6), blobs)
    curve, chosen, _ = plot.choice(choice, ax=ax).lines
    expected = [calinski_harabasz_score(blobs, choice[k].labels) for k in range(2, 6)]
    np.testing.assert_allclose(curve.get_ydata()[1:], expected, rtol=1e-3)
    assert list(chosen.get_xdata()) == [3, 3]
    ax.figure.draw_without_rendering()


def test_each_cluster_has_a_band_of_its_silhouettes(ax, blobs):
    result = KMeansFactory.euclidean(seed=0).fit(3, blobs)
    expected = silhouette_samples(blobs, result.labels)
    assert plot.silhouettes(result, ax=ax) is ax
    for band, rows in zip(ax.collections, result.indices, strict=True):
        widths = np.unique(band.get_paths()[0].vertices[:, 0])
        np.testing.assert_allclose(widths, [0, *np.sort(expected[rows])])
    assert ax.lines[0].get_xdata()[0] == pytest.approx(expected.mean())
