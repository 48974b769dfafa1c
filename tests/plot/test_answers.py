import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num
from scipy import sparse

from kmeans import KMeansFactory, ParallelKMeans, plot
from kmeans.centroids import DBA, Mean, Prototype, SphericalMean
from kmeans.distances import DTW, Cosine, Euclidean, Gower, Levenshtein

TABLE = pd.DataFrame(
    {
        "age": [20, 22, np.nan, 60, 62, 70],
        "plan": ["$a^$", "$a^$", "$a^$", "b", "b", "b"],
        "since": pd.date_range("2020-01-01", periods=6, freq="MS"),
    }
)
RESULT = ParallelKMeans(Gower(), Prototype()).assign(TABLE.iloc[[0, 3]], TABLE)
WORDS = KMeansFactory.medoids(Levenshtein()).assign(["a"], ["a", "b"])


@pytest.fixture(autouse=True)
def close_figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def get_drawn_points(ax):
    ax.figure.draw_without_rendering()
    items, centers = (np.asarray(marks.get_offsets()) for marks in ax.collections)
    return items[items[:, 0].argsort()], centers


def test_column_coordinates_and_cluster_names(ax):
    items, centers = get_drawn_points(
        plot.clusters(RESULT, "age", "since", names=["$x^$", "old"], ax=ax)
    )
    known = TABLE.dropna()
    np.testing.assert_allclose(items, np.column_stack([known.age, date2num(known.since)]))
    assert centers[:, 0].tolist() == [21, 62] and ax.get_ylabel() == "since"
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["0: $x^$", "1: old"]


def test_categories_become_tick_labels(ax):
    items, _ = get_drawn_points(plot.clusters(RESULT, "age", "plan", ax=ax))
    assert items[:, 1].round().tolist() == [1, 1, 2, 2, 2]
    assert [text.get_text() for text in ax.get_yticklabels()] == ["$a^$", "b"]


def test_ordered_categories_keep_their_order(ax):
    table = TABLE.assign(plan=pd.Categorical(TABLE.plan, ["b", "$a^$"], ordered=True))
    plot.clusters(ParallelKMeans(Gower(), Prototype()).fit(1, table), "age", "plan", ax=ax)
    assert [text.get_text() for text in ax.get_yticklabels()] == ["b", "$a^$"]


def test_vector_centers_use_their_coordinates(ax, blobs):
    result = KMeansFactory.euclidean(seed=0).fit(3, blobs)
    _, centers = get_drawn_points(plot.clusters(result, x=1, y=0, ax=ax))
    np.testing.assert_allclose(centers, np.array(result.centers)[:, ::-1])


@pytest.mark.parametrize(
    "form", [lambda xy: [xy], lambda xy: xy.T, lambda xy: [pd.DataFrame(xy)[::-1]]]
)
def test_explicit_coordinates_are_used(ax, form):
    coordinates = np.arange(12.0).reshape(6, 2)
    items, centers = get_drawn_points(plot.clusters(RESULT, *form(coordinates), ax=ax))
    assert (items == coordinates).all() and centers.tolist() == [[2, 3], [8, 9]]


def test_a_profile_has_an_entry_for_each_cluster_and_trait(ax):
    assert plot.profiles(RESULT, names={1: "old"}, ax=ax) is ax
    ax.figure.draw_without_rendering()
    row = [text.get_text() for text in ax.get_yticklabels()].index("age (mean)")
    young, old, _ = ax.images[0].get_array()[row]
    assert young < 0 < old
    assert [t.get_text() for t in ax.texts if t.get_position()[1] == row] == [
        "21.0",
        "64.0",
        "46.8",
    ]


def test_series_are_drawn_behind_their_centers(ax):
    items = [[0, 0, 1], [0, 1], [5, 9, 5, 5], [5, 9, 5]]
    result = ParallelKMeans(DTW(), DBA()).assign(items[::2], items)
    subplots = plot.series(result).figure.axes
    assert [subplot.lines[0].get_ydata().tolist() for subplot in subplots] == items[::2]
    assert (
        sorted(c[:, 1].tolist() for c in subplots[1].collections[0].get_segments()) == items[:1:-1]
    )
    assert len(plot.profiles(result, ax=ax).lines) == 2


def test_plots_apply_the_distance_scale(ax, blobs):
    items = np.column_stack([blobs, 1e6 * np.random.default_rng(0).normal(size=120)])
    result = ParallelKMeans(Euclidean(scale=[1, 1, 1e6]), Mean(), seed=0).fit(3, items)
    points, centers = get_drawn_points(plot.clusters(result, ax=ax))
    assert np.linalg.norm(points[:, None] - centers, axis=2).min(axis=1).max() < 5
    curves = ParallelKMeans(DTW(normalize=True), DBA()).fit(1, [[0, 2], [50, 90]])
    members = plot.series(curves).collections[0].get_segments()
    np.testing.assert_allclose(np.array(members)[:, :, 1], [[-1, 1]] * 2)


def test_every_criterion_has_a_subplot(blobs):
    choice = KMeansFactory.euclidean(seed=0).choose_k([2, 3, 4], blobs)
    ax = plot.choice(choice)
    assert ax.get_ylabel() == "variance ratio"
    curves = [subplot.lines[0].get_ydata() for subplot in ax.figure.axes]
    np.testing.assert_array_equal(curves, pd.DataFrame(choice.scores))
    assert plot.choice(choice, criterion="elbow").get_ylabel() == "elbow"
    with pytest.raises(ValueError, match="criterion must be one of"):
        plot.choice(choice, criterion="stability")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: plot.clusters(RESULT, "age", "pay"), "y is 'pay', but the items' columns are"),
        (lambda: plot.clusters(RESULT, "age"), "Give both"),
        (lambda: plot.clusters(RESULT, "age", [1, 2]), "y has 2 rows"),
        (lambda: plot.clusters(RESULT, names=["one"]), "the clusters are 0 to 1"),
        (lambda: plot.profiles(WORDS), "no fields to compare"),
        (lambda: plot.series(WORDS), "'a' is not a series"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_items_that_the_distance_skips_are_not_drawn(form):
    items = form(np.array([[1.0, 0, 0], [2, 1, 0], [0, 0, 0], [0, 1, 3], [0, 0, 1]]))
    ax = plot.clusters(ParallelKMeans(Cosine(zero="skip"), SphericalMean(), seed=0).fit(2, items))
    assert ax.get_title() == "2 clusters of 5 items (4 shown)"
    assert np.isfinite(ax.collections[0].get_offsets()).all()


def test_series_draws_an_empty_cluster():
    result = ParallelKMeans(DTW(), DBA()).assign([[0, 1], [9, 9]], [[0, 1, 1], [0, 2]])
    assert plot.series(result).figure.axes[1].get_title() == "1 (0 items)"


def test_a_field_of_two_categories_has_one_row():
    profile = RESULT.describe(pd.Series([False] * 3 + [True] * 3, name="paid"))
    assert [text.get_text() for text in plot.profiles(profile).get_yticklabels()] == ["paid: True"]
