"""Time zones, control characters and wrong arguments in plots and text output."""

import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from kmeans import KMeansFactory, ParallelKMeans, Predictor, plot
from kmeans.centroids import Prototype
from kmeans.distances import Gower
from kmeans.sklearn import KMeans

ESCAPES = "\x1b[2J\x9b\x07\u202e"
MODEL = ParallelKMeans(Gower(), Prototype(), seed=0)


def get_texts(ax):
    ax.figure.draw_without_rendering()
    return [text.get_text() for text in ax.figure.findobj(Text)]


@pytest.mark.parametrize("by_name", [True, False])
def test_a_zoned_column_is_drawn_in_its_zone(by_name):
    times = pd.date_range("2024-03-01 09:00", periods=5, freq="h", tz="Asia/Tokyo")
    frame = pd.DataFrame({"time": times, "size": range(5)})
    x = "time" if by_name else frame["time"]
    ax = plot.clusters(MODEL.fit(2, frame), x, "size", ax=Figure().add_subplot())
    assert {"09:00", "13:00"} <= set(get_texts(ax))


def test_control_characters_are_escaped_in_every_output():
    class Distance:
        def __call__(self, item, center):
            return abs(item - center)

        def __repr__(self):
            return ESCAPES

    column = f"town{ESCAPES}"
    frame = pd.DataFrame({column: [f"a{ESCAPES}", "b"] * 10, "size": [1, 9] * 10})
    result = MODEL.fit(2, frame)
    profile = result.describe()
    texts = [str(profile), profile._repr_html_(), result._repr_html_()]
    texts.append(repr(Predictor([0], Distance())))
    texts += get_texts(plot.profiles(result, names=[ESCAPES, "b"], ax=Figure().add_subplot()))
    texts += get_texts(plot.clusters(result, column, "size", ax=Figure().add_subplot()))
    numeric = KMeansFactory.euclidean().fit(2, pd.DataFrame({column: [0.0, 1, 9]}))
    texts += get_texts(plot.clusters(numeric, ax=Figure().add_subplot()))
    assert "".join(texts).replace("\n", "").isprintable()
    assert r"always a\x1b[2J\x9b\x07\u202e" in str(profile)


@pytest.mark.parametrize("function", [plot.clusters, plot.profiles, plot.silhouettes])
def test_an_estimator_is_rejected_with_the_reason(function):
    with pytest.raises(TypeError, match=r"estimator does not keep the items.*assign"):
        function(KMeans(2).fit([[0], [1], [9]]))
