"""A heatmap of the traits that distinguish the clusters."""

from collections import defaultdict
from collections.abc import Hashable
from itertools import chain, zip_longest
from textwrap import fill
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes

from kmeans.capabilities.traits import DistanceTraits
from kmeans.plot.style import (
    TEXT_COLOR,
    Names,
    check_type,
    format_cluster_names,
    get_or_create_axes,
)
from kmeans.plot.traces import series
from kmeans.results.clustering import Clustering
from kmeans.results.formatting import format_field, format_percent, format_values, truncate_text
from kmeans.results.profile import Profile
from kmeans.results.traits import Trait

RowKey: TypeAlias = tuple[Hashable, Hashable, str]
"""A trait's field, category and statistic: one row of the plot."""

_MAX_ROWS = 24
_MAX_ANNOTATED_CLUSTERS = 12  # With more, the columns are too narrow for text.


def profiles(
    result: Clustering[Any] | Profile, *, names: Names | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the clusters against the traits that distinguish them: red is higher, blue lower.

    Each entry has the cluster's mean, median or fraction, and the last column the overall value. Of
    many categories or terms, one that is not among a cluster's 20 strongest is left blank. Time
    series, which have no fields, are drawn as by `series`.

    Args:
        result: A clustering, or what its ``describe`` returned.
        names: A name for each cluster, or a dict from some labels to their names.
        ax: The axes to draw on.
    """
    if isinstance(result, Profile):
        profile = result
    else:
        check_type("result", result, Clustering, "fit")
        if DistanceTraits(result.predictor.distance).kind == "series":
            return series(result, names=names, ax=ax)
        profile = result.describe()
    k = len(profile.sizes)
    row_keys = _select_rows(profile)
    headings = [fill(name, 12) for name in format_cluster_names(names, k)]
    entries = [
        (row_keys[key], trait) for trait in profile.rows if (key := _get_row_key(trait)) in row_keys
    ]
    strengths = np.full((len(row_keys), k + 1), np.nan)
    is_annotated = k <= _MAX_ANNOTATED_CLUSTERS
    ax = get_or_create_axes(ax, 1.6 + 0.32 * len(row_keys), min(3.5 + 0.95 * (k + 1), 14))
    for row, trait in entries:
        strengths[row, trait.cluster] = trait.strength
    color_limit = max(0.3, np.nanmax(np.abs(strengths)))
    image = ax.imshow(strengths, "RdBu_r", vmin=-color_limit, vmax=color_limit, aspect="auto")
    if is_annotated:
        headings = [
            f"{heading}\n{format_percent(fraction)}"
            for heading, fraction in zip(headings, profile.shares, strict=True)
        ]
        for row, trait in entries:
            value = format_values(trait)[0]
            color = "white" if abs(trait.strength) > 0.6 * color_limit else TEXT_COLOR
            ax.text(trait.cluster, row, value, c=color, size=8, ha="center", va="center")
    x = k if is_annotated else k - 0.4
    align = "center" if is_annotated else "left"
    for row, trait in dict(entries).items():  # The last column has the overall value.
        ax.text(x, row, format_values(trait)[1], size=8, ha=align, va="center")
    ticks = [*range(0, k, 1 + k // 40), k]
    shown = [[*headings, "all"][index] for index in ticks]
    ax.set_xticks(ticks, shown, size=9, parse_math=False)
    ax.set_yticks(range(len(row_keys)), map(_format_row_label, row_keys), size=9, parse_math=False)
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    ax.figure.colorbar(image, ax=ax, label="correlation with the cluster", aspect=30)
    ax.set_title("What sets each cluster apart")
    return ax


def _get_row_key(trait: Trait) -> RowKey:
    return trait.field, trait.category, trait.statistic


def _select_rows(profile: Profile) -> dict[RowKey, int]:
    """The row index of each key: every cluster's strongest trait, then the second strongest."""
    if not profile.rows or profile.rows[0].statistic == "representative":
        raise ValueError(
            "The items have no fields to compare. Pass result.describe(table), with a table "
            "that has a row for each item."
        )
    ranked = chain.from_iterable(zip_longest(*profile.highlights(_MAX_ROWS)))
    traits = [trait for trait in ranked if trait] or profile.rows
    chosen = _drop_complements(list(dict.fromkeys(map(_get_row_key, traits))), profile)[:_MAX_ROWS]
    if traits[0].statistic == "term":  # Group the terms by cluster.
        clusters_by_key = {_get_row_key(trait): trait.cluster for trait in reversed(traits)}
        chosen.sort(key=clusters_by_key.__getitem__)
    else:
        fields = [field for field, _, _ in chosen]
        chosen.sort(key=lambda row_key: fields.index(row_key[0]))
    return {row_key: row for row, row_key in enumerate(chosen)}


def _drop_complements(row_keys: list[RowKey], profile: Profile) -> list[RowKey]:
    """Keep one row for a binary field: that of "yes", or of True."""
    categories: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
    for trait in profile.rows:
        if trait.statistic == "share":
            categories[trait.field].add(trait.category)
    kept = {field: max(values, key=str) for field, values in categories.items() if len(values) == 2}
    merged = (
        (field, kept.get(field, category) if statistic == "share" else category, statistic)
        for field, category, statistic in row_keys
    )
    return list(dict.fromkeys(merged))


def _format_row_label(row_key: RowKey) -> str:
    field, category, statistic = row_key
    if statistic in ("share", "missing"):
        suffix = truncate_text(str(category)) if statistic == "share" else statistic
        return f"{format_field(field)}: {suffix}"
    return format_field(field) if statistic == "term" else f"{format_field(field)} ({statistic})"
