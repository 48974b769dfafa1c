"""The result of `Clustering.describe`: the selection and the formatting of traits."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from math import nan, sqrt

import numpy as np

from kmeans.data.items import Items
from kmeans.data.partitions import Partitions
from kmeans.data.variables import read_item_columns, read_table_columns
from kmeans.protocols import Floats, Ints
from kmeans.results.formatting import (
    format_count,
    format_field,
    format_percent,
    format_trait,
    truncate_text,
)
from kmeans.results.notebook import render_profile_table
from kmeans.results.traits import ClusterComparison, Trait

_REPRESENTATIVE_COUNT = 3
_DASK_SAMPLE_SIZE = 1 << 18  # The approximate number of items fetched from a Dask collection.
_SCREEN_LINES = 48
_MAX_CLUSTERS = 16
_MAX_TRAITS = 5
_MAX_TERMS = 10
# A trait is reported if its test value, strength × √n, is at least this,
_MIN_TEST_VALUE = 3
_SUFFICIENT_STRENGTH = 0.5  # or if it has this strength, which serves tiny tables.
_MIN_RELATIVE_STRENGTH = 0.2  # With large n every trait is significant, so this is required too.


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """How each cluster differs from the overall data, as text or as a notebook table.

    Attributes:
        rows: Every comparison, by cluster and then strongest first. A cluster has at most 20 of a
            field's categories, or of the terms.
        sizes: How many items each cluster has.
        shares: Each cluster's fraction of the weight, without the outliers.
        outliers: How many items are in no cluster, and so in no statistic.
    """

    rows: list[Trait]
    sizes: Ints
    shares: Floats
    outliers: int

    def __iter__(self) -> Iterator[Trait]:
        """The `rows`, so that ``pandas.DataFrame(profile)`` is their table."""
        return iter(self.rows)

    def highlights(self, most: int = _MAX_TRAITS) -> list[list[Trait]]:
        """Each cluster's strongest traits, except those that are insignificant or redundant."""
        highlights: list[list[Trait]] = [[] for _ in self.sizes]
        min_strength = min(_SUFFICIENT_STRENGTH, _MIN_TEST_VALUE / sqrt(self.sizes.sum()))
        for trait in self.rows:
            kept = highlights[trait.cluster]
            if len(kept) < most and _is_informative(trait, kept, min_strength):
                kept.append(trait)
        return highlights

    def _summarize(self, max_lines: int) -> tuple[dict[str, list[tuple[str, str]]], list[str]]:
        """The largest clusters' headings, with their traits in words; and notes on the rest."""
        shown = np.sort(np.argsort(-self.shares, kind="stable")[:_MAX_CLUSTERS]).tolist()
        highlights = self.highlights(_MAX_TERMS)
        summary = {}
        is_weighted = not np.allclose(self.shares, self.sizes / self.sizes.sum())
        for label in shown:
            percent = format_percent(self.shares[label]) + (" of the weight" if is_weighted else "")
            heading = f"Cluster {label}: {format_count(self.sizes[label], 'item')} ({percent})"
            summary[heading] = (
                _format_traits(highlights[label], max_lines) if self.shares[label] else []
            )
        notes = [f"Left out: {format_count(self.outliers, 'outlier')}."] if self.outliers else []
        omitted_count = len(self.sizes) - len(shown)
        if omitted_count:
            notes.append(
                f"Not shown, but in .rows: {format_count(omitted_count, 'smaller cluster')}."
            )
        return summary, notes

    def _repr_html_(self) -> str:
        return render_profile_table(*self._summarize(_MAX_TRAITS))

    def __repr__(self) -> str:
        lines_per_cluster = _SCREEN_LINES // min(len(self.sizes), _MAX_CLUSTERS) - 1
        summary, notes = self._summarize(min(lines_per_cluster, _MAX_TRAITS))
        width = max((len(row[0]) for rows in summary.values() for row in rows), default=0)
        lines = []
        for heading, rows in summary.items():
            lines.append(heading)
            lines += [f"  {statement:{width}}  {evidence}".rstrip() for statement, evidence in rows]
        return "\n".join(lines + notes)


def build_profile(
    items: Items,
    distance: object,
    labels: Ints,
    weights: Floats | None,
    sizes: Ints,
    representatives: Callable[[int], Iterable[Iterable[object]]],
    table: object,
    names: Iterable[Hashable] | None,
) -> Profile:
    """Implement `Clustering.describe`."""
    outlier_count = len(labels) - int(sizes.sum())
    if table is not None:
        columns = read_table_columns(table, len(labels), items.index, "table")
    elif isinstance(items, Partitions):
        rows, weights = _sample_stratified(labels, weights)
        columns = read_item_columns(items.take_rows(rows), distance)
        labels = labels[rows]
    else:
        columns = read_item_columns(items, distance)
    comparison = ClusterComparison(labels, weights, sizes)
    variables = columns.rename_columns(names).iterate_variables()
    traits = [trait for variable in variables for trait in comparison.compute_traits(variable)]
    # Of two categories, which are equally strong, the one that the cluster has comes first.
    traits.sort(key=lambda trait: (trait.cluster, -round(abs(trait.strength), 9), -trait.strength))
    if not traits and table is not None:
        raise ValueError(
            "table has nothing to compare: it is empty, or holds only identifiers or collections. "
            "Give it columns of numbers, dates or categories."
        )
    if not traits:
        traits = [
            Trait(label, int(sizes[label]), None, None, "representative", item, None, nan)
            for label, nearest in enumerate(representatives(_REPRESENTATIVE_COUNT))
            for item in nearest
        ]
    return Profile(traits, sizes, comparison.fractions, outlier_count)


def _is_informative(trait: Trait, stronger: list[Trait], min_strength: float) -> bool:
    """Whether a trait should be reported, given the stronger ones of its cluster."""
    if trait.statistic == "representative":
        return True
    if stronger:
        min_strength = max(min_strength, _MIN_RELATIVE_STRENGTH * abs(stronger[0].strength))
    # An underrepresented category is reported only if no category of its field precedes it.
    reported_fields = {other.field for other in stronger if other.statistic == "share"}
    is_redundant = trait.strength < 0 and trait.field in reported_fields
    strength = trait.strength if trait.statistic == "term" else abs(trait.strength)
    return strength >= min_strength and not is_redundant and trait.value != trait.overall


def _sample_stratified(labels: Ints, weights: Floats | None) -> tuple[Ints, Floats]:
    """A sample of rows from every cluster, with inverse-probability weights."""
    counts = np.bincount(labels + 1)
    probabilities = np.minimum(1, _DASK_SAMPLE_SIZE / len(counts) / counts[labels + 1])
    probabilities = np.maximum(probabilities, min(1, _DASK_SAMPLE_SIZE / len(labels)))
    rows = np.flatnonzero(np.random.default_rng(0).random(len(labels)) < probabilities)
    return rows, (1 if weights is None else weights[rows]) / probabilities[rows]


def _format_traits(traits: list[Trait], max_lines: int) -> list[tuple[str, str]]:
    """At most ``max_lines`` lines for one cluster, each a statement and its statistics."""
    lines = list(map(format_trait, traits[:max_lines]))
    if len(traits) > max_lines and traits[0].statistic == "term":
        remaining_terms = ", ".join(format_field(trait.field) for trait in traits[max_lines - 1 :])
        lines[-1] = "also", truncate_text(remaining_terms, 64)
    return lines or [("close to the average throughout", "")]
