import numpy as np
import pytest
from matplotlib import pyplot
from PIL import Image

from kmeans import KMeansFactory, plot
from kmeans.fitting import recorder
from tests.plot.test_scatter import compute_nearest_center_fraction, points


def crowded_start(blobs):
    return KMeansFactory.euclidean(init=blobs[:3], tol=0).fit(3, blobs)


def test_gif_spans_initial_to_final_centers(ax, blobs, tmp_path, caplog):
    result = crowded_start(blobs)
    animation = plot.animate(result, ax=ax)
    np.testing.assert_array_equal(points(ax, "_centers"), blobs[:3])
    assert compute_nearest_center_fraction(ax, 3) == 1
    animation.save(tmp_path / "passes.gif")
    np.testing.assert_array_equal(points(ax, "_centers"), result.centers)
    assert compute_nearest_center_fraction(ax, 3) == 1
    with Image.open(tmp_path / "passes.gif") as gif:
        assert gif.n_frames == result.passes + 2
    assert animation.ax is ax and not caplog.records


def test_notebook_shows_player_without_static_figure(blobs):
    pyplot.switch_backend("agg")
    animation = plot.animate(KMeansFactory.euclidean().assign(blobs[:3], blobs))
    assert animation._repr_html_().count("data:image/png") == 2
    assert not pyplot.fignum_exists(animation.ax.figure.number)


def test_long_run_is_subsampled(ax):
    items = np.linspace(0, 1, 2000)[:, None]
    result = KMeansFactory.euclidean(init=items[:8], tol=0).fit(8, items)
    animation = plot.animate(result, ax=ax)
    ax.figure.draw_without_rendering()
    assert result.passes > 60 and len(set(animation.titles)) == 42
    assert animation.titles[-2].startswith(f"Pass {result.passes}:")


@pytest.mark.usefixtures("driver_only")
def test_passes_without_centers_are_omitted(ax, blobs, monkeypatch):
    monkeypatch.setattr(recorder, "_MAX_HISTORY_BYTES", 50)
    animation = plot.animate(crowded_start(blobs), ax=ax)
    ax.figure.draw_without_rendering()
    assert [title.split()[0] for title in animation.titles] == ["Start", "Pass", "Result"]
