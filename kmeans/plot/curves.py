"""Line plots of a result: the cost by pass, the scores of each k, and silhouettes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from kmeans.data.arguments import check_choice
from kmeans.plot.style import (
    BLUE,
    GRAY,
    ORANGE,
    TEXT_COLOR,
    check_type,
    create_palette,
    create_subplots,
    get_or_create_axes,
    select_passes,
    set_integer_ticks,
)
from kmeans.results.choice import Criterion, KChoice
from kmeans.results.clustering import Clustering

_MAX_PASSES = 60
_MAX_TICKS = 50


def costs(result: Clustering[Any], *, ax: Axes | None = None) -> Axes:
    """Draw the cost at the start and after each pass, with refinement in another color.

    The costs come from `Clustering.costs`, which assigns the items again. Of a long run, 60 passes
    are measured, most of them early ones.
    """
    check_type("result", result, Clustering, "fit")
    passes = select_passes(result.passes, _MAX_PASSES + 1)
    values = result.costs(passes)
    lloyd_pass_count = sum(record.stage == "lloyd" for record in result.history)
    end = np.count_nonzero(passes <= lloyd_pass_count)
    ax = get_or_create_axes(ax)
    ax.plot(passes[:end], values[:end], "o-", ms=4, color=BLUE, label="first run")
    if end < len(passes):
        start = end - 1
        ax.plot(passes[start:], values[start:], "o-", ms=4, c=ORANGE, zorder=1.9, label="refining")
    ax.axhline(result.cost, color=GRAY, ls="--", lw=1, zorder=1, label=f"result: {result.cost:.6g}")
    if 0 < 20 * result.cost < np.nanmax(values):  # A high initial cost would flatten the rest.
        ax.set_yscale("log")
    set_integer_ticks(ax.xaxis)
    ax.set(xlabel="pass", ylabel="cost", title="Cost by pass")
    ax.legend(loc="upper right", fontsize="small")
    return ax


def choice(
    choice: KChoice[Any], *, criterion: Criterion | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the cost and every criterion of `choose_k` against k, with the choice marked.

    Each gets a subplot of a new figure, and the axes of the criterion that decided are returned.
    Given ``ax`` or a ``criterion``, it draws one criterion, by default the one that decided, with
    the cost on a second scale at the right.
    """
    check_type("choice", choice, KChoice, "choose_k")
    names = list(choice.scores[choice.k])
    check_choice("criterion", criterion, (None, *names[1:]))
    title = f"k = {choice.k}, by the {choice.criterion.replace('_', ' ')}"
    if ax is None and criterion is None:
        subplots = dict(
            zip(names, create_subplots(len(names), 1, 1.5 * len(names) + 0.6), strict=True)
        )
        for name, subplot in subplots.items():
            _draw_scores(subplot, choice, name, BLUE if name == choice.criterion else GRAY)
            subplot.sharex(subplots["cost"])
            subplot.label_outer()
        subplots["cost"].set_title(title)
        subplots["cost"].figure.align_ylabels()
        return subplots[choice.criterion]
    ax = get_or_create_axes(ax)
    lines = _draw_scores(ax, choice, criterion or choice.criterion, BLUE)
    cost_axes = ax.twinx()
    curve = [scores.cost for scores in choice.scores.values()]
    lines += cost_axes.plot(list(choice.scores), curve, ".-", lw=1, c=GRAY, label="cost")
    cost_axes.set_ylabel("cost", color=GRAY)
    cost_axes.spines["top"].set_visible(ax.spines["top"].get_visible())
    ax.set_title(title)
    for axes in (ax, cost_axes):  # A margin for the legend, above both curves.
        low, high = axes.get_ylim()
        axes.set_ylim(low, high + 0.12 * (high - low))
    cost_axes.legend(handles=lines, loc="upper center", ncols=3, fontsize="small", framealpha=1)
    return ax


def _draw_scores(ax: Axes, choice: KChoice[Any], name: str, color: str) -> list[Line2D]:
    """One score against k, with a ring where it is best. Returns the lines for a legend."""
    scores = {k: row[name] for k, row in choice.scores.items()}
    label = name.replace("_", " ")
    lines = ax.plot(list(scores), list(scores.values()), "o-", ms=4, color=color, label=label)
    lines.append(ax.axvline(choice.k, color=ORANGE, ls="--", label=f"chosen: k = {choice.k}"))
    if name != "cost":
        highest = max(scores, key=lambda k: np.nan_to_num(scores[k], nan=-np.inf))
        best = choice.k if name == choice.criterion else highest
        marker_color = ORANGE if name == choice.criterion else color
        ax.plot(best, scores[best], "o", ms=11, mfc="none", mec=marker_color, mew=2, clip_on=False)
    set_integer_ticks(ax.xaxis)
    ax.set_ylabel(label, color=TEXT_COLOR if color == GRAY else color)
    ax.set_xlabel("k")
    return lines


def silhouettes(result: Clustering[Any], *, ax: Axes | None = None) -> Axes:
    """Draw each cluster's silhouettes as a band, best first, and their mean as a line.

    The items are those that `Clustering.silhouettes` scores. A band's height is proportional to
    its cluster's weight, and an item with a negative score is nearer to another cluster.
    """
    check_type("result", result, Clustering, "fit")
    result = result._to_host()
    rows, scores = result.silhouettes()
    labels = result.labels[rows]
    k = len(result.sizes)
    weights = np.ones(len(rows)) if result.weights is None else result.weights[rows]
    present = np.unique(labels)
    ax = get_or_create_axes(ax, float(np.clip(0.16 * len(present), 4.5, 8)))
    palette = create_palette(k)
    band_spacing = 0.25 * weights.sum() / len(present)
    top = 0.0
    band_centers = []
    for label in present:
        members = np.flatnonzero(labels == label)
        members = members[np.argsort(-scores[members])]
        edges = top + np.concatenate([[0], np.cumsum(weights[members])])
        widths = np.append(scores[members], scores[members[-1]])
        ax.fill_betweenx(edges, 0, widths, step="post", color=palette[label], lw=0.3)
        band_centers.append((top + edges[-1]) / 2)
        top = edges[-1] + band_spacing
    mean = float(np.average(scores, weights=weights))
    ax.axvline(mean, color=TEXT_COLOR, ls="--", lw=1)
    # With many clusters, omit the tick labels that would overlap.
    ticks = [0]
    for index, band_center in enumerate(band_centers):
        if band_center - band_centers[ticks[-1]] >= 0.7 * top / _MAX_TICKS:
            ticks.append(index)
    size = "medium" if len(present) <= 20 else "x-small"
    ax.set_yticks(np.take(band_centers, ticks), present[ticks].astype(str), size=size)
    ax.set(xlim=(min(-0.1, scores.min() - 0.05), 1), ylim=(top, -band_spacing))
    ax.set(xlabel="silhouette", ylabel="cluster", title=f"Mean silhouette {mean:.2f}")
    return ax
