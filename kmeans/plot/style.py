"""Shared helpers of the plots: axes, colors, cluster names and argument checks."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import hsv_to_rgb
from matplotlib.ticker import MaxNLocator

from kmeans.data.arguments import limit_length
from kmeans.errors import escape_controls, format_value
from kmeans.protocols import Floats, Ints
from kmeans.results.predictor import Predictor

Names: TypeAlias = Iterable[str] | Mapping[int, str]
"""A name for each cluster, or for some of them by label."""

TEXT_COLOR = "#222222"
GRAY = "#8c8c8c"
BLUE = "tab:blue"
ORANGE = "tab:orange"

_GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2


def get_or_create_axes(ax: Axes | None, height: float = 4.5, width: float = 7) -> Axes:
    """The caller's axes, or those of a new figure."""
    if ax is not None:
        return ax
    return create_subplots(1, 1, height, width)[0]


def create_subplots(count: int, column_count: int, height: float, width: float = 7) -> list[Axes]:
    """The axes of a new figure, row by row. The sizes are the figure's, in inches."""
    # Callers with their own figure, such as a server, never get a backend chosen for them.
    from matplotlib import pyplot

    figure = pyplot.figure(figsize=(width, height), layout="constrained")
    row_count = -(-count // column_count)
    subplots = [figure.add_subplot(row_count, column_count, index + 1) for index in range(count)]
    for ax in subplots:
        ax.spines[["top", "right"]].set_visible(False)
    return subplots


def set_integer_ticks(axis: Axis) -> None:
    """Restrict the ticks of an axis to integers."""
    axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def create_palette(k: int) -> Floats:
    """A different RGB color for each cluster, the same in every plot. Gray is for outliers."""
    default_colors = np.delete(colormaps["tab10"](np.arange(10))[:, :3], 7, axis=0)
    if k <= len(default_colors):
        return default_colors[:k]
    index = np.arange(k)
    shades = np.array([(0.85, 0.9), (0.9, 0.6), (0.45, 0.9)])[index % 3]
    return hsv_to_rgb(np.column_stack([(0.58 + index * _GOLDEN_RATIO_CONJUGATE) % 1, shades]))


def select_passes(last: int, max_count: int) -> Ints:
    """At most ``max_count`` numbers from 0 to ``last``, densest at the start."""
    if last < max_count:
        return np.arange(last + 1)
    extra = np.linspace(0, 1, max_count) ** 3 * (last + 1 - max_count)
    return np.arange(max_count) + extra.round().astype(np.intp)


def format_cluster_names(names: Names | None, k: int) -> list[str]:
    """Each cluster's label, followed by the caller's name for it if there is one."""
    if names is None:
        return [str(label) for label in range(k)]
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise TypeError(f"names must be a list or a dict of names, but is {format_value(names)}.")
    named = (
        names if isinstance(names, Mapping) else dict(enumerate(limit_length(names, k, "names")))
    )
    if not set(named) <= set(range(k)) or (named is not names and len(named) < k):
        raise ValueError(
            f"names is {format_value(names)}, but the clusters are 0 to {k - 1}. "
            "Give one name for each, or a dict from some labels to their names."
        )
    titles = (f"{label}: {named[label]}" if label in named else str(label) for label in range(k))
    return ["\n".join(map(escape_controls, title.split("\n"))) for title in titles]


def check_type(name: str, value: object, expected: type, source: str) -> None:
    """Raise unless the value is of the type that the method ``source`` returns."""
    if isinstance(value, expected):
        return
    advice = f"Pass what ParallelKMeans.{source} returns."
    if source == "fit" and hasattr(value, "get_params"):
        advice = (
            "An estimator does not keep the items, which a plot needs. Pass estimator.assign(X)."
        )
    elif source == "fit" and isinstance(value, Predictor):
        advice = "A Predictor does not keep the items, which a plot needs. Pass the fit's result."
    raise TypeError(f"{name} must be a {expected.__name__}, but is {format_value(value)}. {advice}")
