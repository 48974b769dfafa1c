"""Time series as curves: each cluster's members, behind its center."""

from collections.abc import Sequence
from math import ceil, sqrt
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke

from kmeans.capabilities.traits import DistanceTraits
from kmeans.data.arguments import check_integer
from kmeans.distances.series import Series
from kmeans.errors import format_value
from kmeans.plot.style import (
    TEXT_COLOR,
    Names,
    check_type,
    create_palette,
    create_subplots,
    format_cluster_names,
)
from kmeans.protocols import Floats
from kmeans.results.clustering import Clustering
from kmeans.results.formatting import format_count

_MAX_MEMBERS = 50
_MAX_SUBPLOTS = 36


def series(
    result: Clustering[Any], *, channel: int = 0, names: Names | None = None, ax: Axes | None = None
) -> Axes:
    """Draw up to 50 members of each cluster as thin curves, and its center as a thick one.

    Each of the 36 largest clusters gets a subplot of a new figure, and the first is returned. Given
    ``ax``, all are drawn on it.

    Args:
        result: A clustering of series, or of vectors that are to be read as series.
        channel: Which one to draw, of series that have several.
        names: A name for each cluster, or a dict from some labels to their names.
        ax: The axes to draw on.
    """
    check_type("result", result, Clustering, "fit")
    result = result._to_host()
    k = len(result.sizes)
    rng = np.random.default_rng(result.seed)
    titles = format_cluster_names(names, k)
    palette = create_palette(k)
    shown = np.sort(np.argsort(-result.sizes, kind="stable")[: k if ax else _MAX_SUBPLOTS]).tolist()
    centers = _extract_curves(result, result.centers, check_integer("channel", channel, 0))
    column_count = ceil(sqrt(len(shown))) if len(shown) > 3 else 1
    size = 0.5 + 1.9 * ceil(len(shown) / column_count), max(7, 2.4 * column_count)
    subplots = [ax] * k if ax else create_subplots(len(shown), column_count, *size)
    for label, subplot in zip(shown, subplots, strict=True):
        rows = rng.permutation(result.indices[label].copy())[:_MAX_MEMBERS]
        curves = _extract_curves(result, result.take(rows), channel)
        color = palette[label]
        subplot.add_collection(LineCollection(curves, colors=[color], alpha=0.3, linewidths=0.7))
        title = f"{titles[label]} ({format_count(result.sizes[label], 'item')})"
        outline = [withStroke(linewidth=3.5, foreground="white")]
        center_color = color if ax else TEXT_COLOR
        subplot.plot(*centers[label].T, c=center_color, lw=2, label=title, path_effects=outline)
        if ax is None:
            subplot.set_title(title, size="medium", parse_math=False)
            subplot.sharex(subplots[0])
            subplot.sharey(subplots[0])
    subplots[0].autoscale_view()
    if ax is None:
        subplots[0].figure.supxlabel("step", size="medium")
        return subplots[0]
    ax.set_xlabel("step")
    for text in ax.legend(fontsize="small", ncols=1 + k // 12).get_texts():
        text.set_parse_math(False)
    return ax


def _extract_curves(result: Clustering[Any], items: Sequence[Any], channel: int) -> list[Floats]:
    """One channel of each item, as (step, value) points, in the form that the distance sees."""
    curves = []
    traits = DistanceTraits(result.predictor.distance)
    for item in items:
        try:
            matrix: Floats = np.asarray(item, np.float64).reshape(len(item), -1)
        except (TypeError, ValueError):
            raise ValueError(
                f"{format_value(item)} is not a series of numbers. Draw such items with "
                "plot.clusters."
            ) from None
        if traits.encode and traits.kind == "series":
            encoded = traits.encode([item])
            matrix = encoded.values.T if isinstance(encoded, Series) else matrix
        if channel >= matrix.shape[1]:
            raise ValueError(f"channel is {channel}, but must be below {matrix.shape[1]}.")
        curves.append(np.column_stack([np.arange(len(matrix)), matrix[:, channel]]))
    return curves
