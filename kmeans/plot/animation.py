"""An animation of the passes of a fit."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.animation import AbstractMovieWriter, FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from kmeans.plot.layout import compute_layout, predict_sample_labels
from kmeans.plot.scatter import ScatterArtists
from kmeans.plot.style import TEXT_COLOR, check_type, get_or_create_axes, select_passes
from kmeans.results.clustering import Clustering

_MAX_ITEMS = 5_000
_MAX_PASSES = 40


def animate(result: Clustering[Any], *, ax: Axes | None = None) -> "PassAnimation":
    """Animate the centers and the labels, from the initial centers to the result.

    ``animate(result).save("passes.gif")`` writes a file, and a notebook plays the animation. Items
    are positioned as by `clusters`, and the result's outliers are marked throughout. Of a long run,
    40 passes are shown, most of them early ones.
    """
    check_type("result", result, Clustering, "fit")
    result = result._to_host()
    return PassAnimation(result, ax)


class PassAnimation(FuncAnimation):
    """What `animate` returns: a Matplotlib animation that plays in a notebook.

    Attributes:
        ax: The axes that it draws on.
        titles: The title of each frame.
    """

    def __init__(self, result: Clustering[Any], ax: Axes | None = None) -> None:
        layout = compute_layout(result, _MAX_ITEMS)
        frames = _build_frames(result)
        self._owns_figure = ax is None
        self.ax = get_or_create_axes(ax, 5.5)
        self.titles = [title for title, _ in frames]
        final_labels = result.labels[layout.rows]
        self._labels = [predict_sample_labels(result, layout, centers) for _, centers in frames]
        self._artists = ScatterArtists(
            self.ax, layout, final_labels, max(len(centers) for _, centers in frames)
        )
        self._positions = [self._artists.project_centers(centers) for _, centers in frames]
        self._trails = LineCollection([], colors=TEXT_COLOR, alpha=0.55, linewidths=0.9, zorder=2)
        self.ax.add_collection(self._trails, autolim=False)
        self._draw_frame(0)
        figure = self.ax.figure.figure
        assert isinstance(figure, Figure)
        self._figure = figure
        if self._owns_figure:  # One layout for all frames is faster, and avoids jitter.
            figure.draw_without_rendering()
            figure.set_layout_engine("none")
        super().__init__(
            figure, self._draw_frame, len(frames), interval=400, cache_frame_data=False
        )

    def save(
        self,
        filename: str | Path,
        writer: AbstractMovieWriter | str | None = None,
        *args: Any,
        **options: Any,
    ) -> None:
        """Write a file, as Matplotlib's ``Animation.save`` does. A GIF needs no FFmpeg."""
        if writer is None and Path(filename).suffix.lower() == ".gif":
            writer = "pillow"
        super().save(filename, writer, *args, **options)

    def _repr_html_(self) -> str:
        if self._owns_figure:
            from matplotlib import pyplot

            pyplot.close(self._figure)  # Or the notebook would also show a static figure.
        return self.to_jshtml()

    def _draw_frame(self, frame: int) -> list[Artist]:
        current_positions = self._positions[frame]
        self._artists.show_labels(self._labels[frame])
        self._artists.show_centers(current_positions)
        # Once an empty cluster is dropped, earlier positions belong to other labels.
        past_positions = [
            positions
            for positions in self._positions[: frame + 1]
            if len(positions) == len(current_positions)
        ]
        self._trails.set_segments(list(np.stack(past_positions, axis=1)))
        self.ax.set_title(self.titles[frame])
        return []


def _build_frames(result: Clustering[Any]) -> list[tuple[str, list[Any]]]:
    """Each frame's title and centers."""
    frames = [("Start", result.start)]
    for number in select_passes(result.passes, _MAX_PASSES + 1)[1:]:
        record = result.history[number - 1]
        centers = record.centers
        if centers:
            stage = ", refining" if record.stage == "refine" else ""
            frames.append((f"Pass {number}{stage}: {record.reassigned:,} reassigned", centers))
    # The result need not be the last pass: a run that cycles returns the best state it saw.
    return [*frames, (f"Result ({result.stop_reason}): cost {result.cost:.6g}", result.centers)]
