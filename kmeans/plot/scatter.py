"""The clusters as a scatter of items, with their centers and outliers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from matplotlib.text import Annotation

from kmeans.capabilities.traits import DistanceTraits
from kmeans.plot.coordinates import compute_column_layout
from kmeans.plot.layout import Layout, compute_layout
from kmeans.plot.style import (
    GRAY,
    TEXT_COLOR,
    Names,
    check_type,
    create_palette,
    format_cluster_names,
    get_or_create_axes,
    set_integer_ticks,
)
from kmeans.protocols import Floats, Ints
from kmeans.results.clustering import Clustering
from kmeans.results.formatting import format_count, truncate_text

_MAX_ITEMS = 20_000
_MAX_NUMBERED_CENTERS = 100
_MAX_LARGE_MARKERS = 15


def clusters(
    result: Clustering[Any],
    x: object = None,
    y: object = None,
    *,
    names: Names | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the items in their clusters' colors, the numbered centers, and outliers as crosses.

    Vectors of one or two coordinates are drawn as they are, and longer ones by PCA. Other items
    are embedded to preserve their distances or, if that fails, their neighborhoods; the axis
    labels say which. Of more than 20,000 vectors or 2,000 other items, a sample is drawn that
    includes every cluster. `series` draws time series as curves.

    Args:
        result: What ``fit`` returned.
        x: The name or index of one of the items' columns, or a value for each item: numbers,
            dates or categories. A center that lacks that column is drawn at its items'
            median, or their most frequent category.
        y: The same, for the other axis. Leave it out if ``x`` is a table of two columns.
        names: A name for each cluster, or a dict from some labels to their names.
        ax: The axes to draw on.
    """
    check_type("result", result, Clustering, "fit")
    result = result._to_host()
    k = len(result.sizes)
    named = None if names is None else format_cluster_names(names, k)
    if x is not None or y is not None:
        layout, coordinates = compute_column_layout(result, x, y, _MAX_ITEMS)
    else:
        layout = compute_layout(result, _MAX_ITEMS)
        coordinates = []
    ax = get_or_create_axes(ax, 5.5)
    artists = ScatterArtists(ax, layout, result.labels[layout.rows], k)
    artists.show_centers(artists.project_centers(result.centers))
    for axis, coordinate in zip((ax.xaxis, ax.yaxis), coordinates, strict=False):
        coordinate.format_axis(axis)
    if not coordinates and DistanceTraits(result.predictor.distance).kind == "places":
        ax.set_adjustable("box")  # Or a map of the world would reach far beyond the poles.
    if named is not None:
        artists.add_legend(named)
    elif k <= _MAX_LARGE_MARKERS:
        artists.annotate_text_centers(result.centers)
    item_count = len(result.labels)
    shown_count = len(layout.rows)
    sampled = f" ({shown_count:,} shown)" if shown_count < item_count else ""
    ax.set_title(f"{format_count(k, 'cluster')} of {format_count(item_count, 'item')}{sampled}")
    return ax


class ScatterArtists:
    """The artists of the items and of up to k centers, which can be moved and recolored.

    Items on a line get a row for each cluster, and are jittered within it.
    """

    def __init__(self, ax: Axes, layout: Layout, labels: Ints, k: int) -> None:
        self._ax = ax
        self._layout = layout
        self._colors = create_palette(k)
        self._is_inlier = labels >= 0
        self._is_one_dimensional = layout.points.shape[1] == 1
        self._jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(labels))
        points = self._get_points(labels)
        size = float(np.clip(12_000 / len(labels), 2, 30))

        x, y = points[self._is_inlier].T
        self._items = ax.scatter(x, y, s=size, alpha=0.7, lw=0, label="_items")
        self._items.set_rasterized(len(labels) > 5000)
        self.show_labels(labels)
        if not self._is_inlier.all():
            x, y = points[~self._is_inlier].T
            ax.scatter(x, y, s=max(size, 14), c=GRAY, marker="x", lw=0.8, label="outliers")
            ax.legend(loc="upper right", fontsize="small")

        # Many large markers would hide their clusters, so those are small, with offset labels.
        is_large = k <= _MAX_LARGE_MARKERS
        area = 250 if is_large else 14
        offset = (0, 0) if is_large else (7, 7)
        self._centers = ax.scatter([], [], s=area, c="white", lw=1.5, zorder=3, label="_centers")
        self._annotations = [
            self._annotate(str(index), (0, 0), offset, 9 if is_large else 7, "center")
            for index in range(k if k <= _MAX_NUMBERED_CENTERS else 0)
        ]

        ax.set_xlabel(layout.names[0], parse_math=False)
        ax.set_ylabel("cluster" if self._is_one_dimensional else layout.names[1], parse_math=False)
        if self._is_one_dimensional:
            set_integer_ticks(ax.yaxis)
        elif layout.has_equal_aspect:
            shared = len(ax.get_shared_x_axes().get_siblings(ax)) > 1
            ax.set_aspect("equal", adjustable="box" if shared else "datalim")

    def project_centers(self, centers: Sequence[Any]) -> Floats:
        """The coordinates of ``centers``. The axis limits are extended to include them."""
        points = self._layout.project_centers(centers)
        if self._is_one_dimensional:
            points = np.column_stack([points, np.arange(len(points))])
        self._ax.update_datalim(points)
        self._ax.autoscale_view()
        return points

    def show_labels(self, labels: Ints) -> None:
        """Color the items that are not outliers."""
        self._items.set_facecolor(self._colors[labels[self._is_inlier]].tolist())
        self._items.set_offsets(self._get_points(labels)[self._is_inlier])

    def show_centers(self, positions: Floats) -> None:
        """Move the centers' markers."""
        self._centers.set_offsets(positions)
        self._centers.set_edgecolor((0.7 * self._colors[: len(positions)]).tolist())
        for index, annotation in enumerate(self._annotations):
            annotation.set_visible(index < len(positions))
            if index < len(positions):
                annotation.xy = tuple(positions[index])

    def add_legend(self, names: Sequence[str]) -> None:
        """Put the clusters' names in the legend, where they hide no item and no other name."""
        pairs = zip(names, self._colors, strict=True)
        handles = [Line2D([], [], ls="", marker="o", color=c, label=name) for name, c in pairs]
        legend = self._ax.legend(
            handles=[*handles, *self._ax.get_legend_handles_labels()[0]],
            loc="upper left",
            bbox_to_anchor=(1, 1),
            ncols=1 + len(handles) // 25,
            fontsize="small",
            frameon=False,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)

    def annotate_text_centers(self, centers: Sequence[object]) -> None:
        """Annotate the centers that are strings."""
        for center, annotation in zip(centers, self._annotations, strict=True):
            if isinstance(center, str):
                self._annotate(truncate_text(center, 24), annotation.xy, (11, 0), 10, "left")

    def _annotate(
        self, text: str, point: tuple[float, float], offset: tuple[int, int], size: int, align: str
    ) -> Annotation:
        return self._ax.annotate(
            text,
            point,
            offset,
            textcoords="offset points",
            color=TEXT_COLOR,
            size=size,
            ha=align,
            va="center_baseline",
            parse_math=False,
            path_effects=[] if offset == (0, 0) else [withStroke(linewidth=2, foreground="white")],
        )

    def _get_points(self, labels: Ints) -> Floats:
        points = self._layout.points
        return (
            np.column_stack([points, labels + self._jitter]) if self._is_one_dimensional else points
        )
