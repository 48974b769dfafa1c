"""How each cluster differs from the whole, one variable at a time.

The strength of a difference is the correlation between being in the cluster and the variable, or
having the category. Times √(n − 1), that is the test value of Lebart, Morineau and Piron (1995).
"""

from collections.abc import Hashable, Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.quantiles import find_quantile_bounds
from kmeans.arithmetic.selection import group_by_label
from kmeans.data.variables import CategoricalVariable, NumericVariable, SparseVariables, Variable
from kmeans.protocols import Floats, Ints

_MAX_LEVELS = 20  # Per cluster, of one field's categories or of the sparse columns.
_SAMPLE_SIZE = 1 << 14  # Values of a field that are tested for a long tail.
# A tail is long if clipping at Tukey's far fences shrinks the standard deviation by this ratio.
_FENCE_IQRS = 3
_LONG_TAIL_RATIO = 1.25


class Trait(NamedTuple):
    """One statistic of one field, in a cluster and overall.

    Attributes:
        cluster: The cluster's label.
        size: How many items it has.
        field: The field's name or index, or the term.
        category: Of a ``"share"``, the value that is counted.
        statistic: ``"mean"``; ``"median"``, for a field with a long tail; ``"share"``, the
            fraction of the non-missing values; ``"missing"``, the fraction of missing values;
            ``"term"``, the mean of a sparse column; or
            ``"representative"``, whose ``value`` is an item.
        value: The statistic in the cluster: a float, or else a date, time or duration.
        overall: The same in all the clusters together.
        strength: The correlation with being in the cluster, from -1 to 1.
    """

    cluster: int
    size: int
    field: Hashable
    category: Hashable
    statistic: Literal["mean", "median", "share", "missing", "term", "representative"]
    value: object
    overall: object
    strength: float


class ClusterComparison:
    """Compares the clusters on any variable, excluding outliers and items of weight zero."""

    def __init__(self, labels: Ints, weights: Floats | None, sizes: Ints) -> None:
        is_included = labels >= 0 if weights is None else (labels >= 0) & (weights > 0)
        self._rows = np.flatnonzero(is_included)
        self._sizes = sizes.tolist()
        self._k = len(sizes)
        self._labels = labels[self._rows].astype(np.intp)
        weights = np.ones(len(self._rows)) if weights is None else weights[self._rows]
        self._weights = weights / weights.sum()
        self._members = group_by_label(self._labels, self._k)
        self.fractions = self._sum_by_cluster(self._weights)
        """Each cluster's fraction of the weight."""

    def compute_traits(self, variable: Variable) -> Iterator[Trait]:
        """The traits of each cluster for one variable."""
        if isinstance(variable, SparseVariables):
            return self._compare_sparse(variable)
        if isinstance(variable, CategoricalVariable):
            return self._compare_categorical(variable)
        if variable.is_longitude:
            return self._compare_longitudes(variable)
        return self._compare_numeric(variable)

    def _compare_numeric(self, variable: NumericVariable) -> Iterator[Trait]:
        values = variable.values[self._rows]
        is_missing = np.isnan(values)
        if is_missing.all():
            return
        yield from self._compare_missing(variable.name, is_missing)
        weights = np.where(is_missing, 0, self._weights)
        origin = values[is_missing.argmin()]
        values[is_missing] = origin
        cluster_totals = self._sum_by_cluster(weights)
        clipped = _clip_long_tail(values, weights)
        # Offsets from one of the values, so that a constant field has exactly zero variance.
        offsets = (values if clipped is None else clipped) - origin
        mean = np.average(offsets, weights=weights)
        offsets -= mean
        sums = self._sum_by_cluster(weights * offsets)
        strengths = _compute_correlations(sums, (weights * offsets**2).sum(), self.fractions)
        overall = origin + mean if clipped is None else compute_quantile(values, weights, 0.5)
        for label in np.flatnonzero(cluster_totals).tolist():
            rows = self._members[label]
            if clipped is None:
                value = overall + sums[label] / cluster_totals[label]
            else:
                value = compute_quantile(values[rows], weights[rows], 0.5)
            yield Trait(
                label,
                self._sizes[label],
                variable.name,
                None,
                "mean" if clipped is None else "median",
                variable.restore_value(float(value)),
                variable.restore_value(float(overall)),
                float(strengths[label]),
            )

    def _compare_longitudes(self, variable: NumericVariable) -> Iterator[Trait]:
        """Means on the circle, where 179° and -179° are near each other."""
        angles = np.radians(variable.values[self._rows])
        east, north = (
            self._sum_by_cluster(self._weights * part(angles)) for part in (np.sin, np.cos)
        )
        means = np.degrees(np.arctan2(east, north))
        overall = float(np.degrees(np.arctan2(east.sum(), north.sum())))
        offsets = variable._replace(values=(variable.values - overall + 180) % 360 - 180)
        for trait in self._compare_numeric(offsets):
            mean = float(means[trait.cluster])
            yield trait._replace(statistic="mean", value=mean, overall=overall)

    def _compare_categorical(self, variable: CategoricalVariable) -> Iterator[Trait]:
        codes = variable.codes[self._rows]
        code_count = len(variable.levels) + 1
        is_missing = codes == 0
        level_counts = np.bincount(codes, minlength=code_count)[1:]
        if is_missing.all() or (level_counts.max() == 1 and level_counts.sum() > _MAX_LEVELS):
            return  # All values are distinct: the field is an identifier.
        yield from self._compare_missing(variable.name, is_missing)
        level_totals = np.bincount(codes, self._weights, code_count)[1:]
        overall = level_totals / level_totals.sum()
        for label, rows in enumerate(self._members):
            cluster_totals = np.bincount(codes[rows], self._weights[rows], code_count)[1:]
            total = cluster_totals.sum()
            if not total:
                continue
            excess = cluster_totals - total * overall
            variance = level_totals * (1 - overall)
            strengths = _compute_correlations(excess, variance, self.fractions[label])
            size = self._sizes[label]
            for index in _select_top_scores(np.where(level_counts, np.abs(strengths), -np.inf)):
                level = variable.levels[index]
                statistics = cluster_totals[index] / total, overall[index], strengths[index]
                yield Trait(label, size, variable.name, level, "share", *map(float, statistics))

    def _compare_missing(self, name: Hashable, is_missing: NDArray[np.bool_]) -> Iterator[Trait]:
        if not is_missing.any():
            return
        cluster_totals = self._sum_by_cluster(self._weights * is_missing)
        overall = float(cluster_totals.sum())
        excess = cluster_totals - self.fractions * overall
        strengths = _compute_correlations(excess, overall * (1 - overall), self.fractions)
        for label in np.flatnonzero(self.fractions).tolist():
            fraction = float(cluster_totals[label] / self.fractions[label])
            strength = float(strengths[label])
            yield Trait(
                label, self._sizes[label], name, None, "missing", fraction, overall, strength
            )

    def _compare_sparse(self, variable: SparseVariables) -> Iterator[Trait]:
        matrix = variable.matrix[self._rows].astype(np.float64)
        overall = matrix.T @ self._weights
        variance = matrix.multiply(matrix).T @ self._weights - overall**2
        variance[variance < 1e-12 * overall**2] = 0  # Rounding error.
        for label in np.flatnonzero(self.fractions).tolist():
            rows = self._members[label]
            fraction = self.fractions[label]
            cluster_totals = matrix[rows].T @ self._weights[rows]
            strengths = _compute_correlations(
                cluster_totals - fraction * overall, variance, fraction
            )
            size = self._sizes[label]
            for index in _select_top_scores(np.where(cluster_totals != 0, strengths, -np.inf)):
                name = variable.names[index]
                statistics = cluster_totals[index] / fraction, overall[index], strengths[index]
                yield Trait(label, size, name, None, "term", *map(float, statistics))

    def _sum_by_cluster(self, values: Floats) -> Floats:
        """Each cluster's sum of the values."""
        return np.asarray(np.bincount(self._labels, values, self._k), np.float64)


def _compute_correlations(
    covariances: Floats, variances: Floats | float, fractions: Floats
) -> Floats:
    """A variable's correlation with membership in each cluster, given its fraction of the weight.

    It is 0 where the variable or the membership does not vary.
    """
    complement = np.where(fractions < 1 - 1e-12, 1 - fractions, 0)
    scales = np.sqrt(np.maximum(variances * fractions * complement, 0))
    return np.asarray(np.clip(covariances / np.where(scales > 0, scales, np.inf), -1, 1))


def _select_top_scores(scores: Floats) -> list[int]:
    """The indices of the highest few scores that are finite; of equal ones, the first."""
    threshold = (
        np.partition(scores, -_MAX_LEVELS)[-_MAX_LEVELS] if len(scores) > _MAX_LEVELS else -1
    )
    matches = np.flatnonzero((scores >= threshold) & np.isfinite(scores))
    order = np.argsort(-scores[matches], kind="stable")
    return [int(index) for index in matches[order[:_MAX_LEVELS]]]


def _clip_long_tail(values: Floats, weights: Floats) -> Floats | None:
    """The values clipped to Tukey's far fences; `None` if they have no long tail."""
    present = np.flatnonzero(weights)
    sample = present[:: 1 + len(present) // _SAMPLE_SIZE]
    low, high = (compute_quantile(values[sample], weights[sample], q) for q in (0.25, 0.75))
    fences = low - _FENCE_IQRS * (high - low), high + _FENCE_IQRS * (high - low)
    if low == high or fences[0] <= values.min() <= values.max() <= fences[1]:
        return None
    clipped = np.clip(values, *fences)
    before, after = (
        np.average((series - np.average(series, weights=weights)) ** 2, weights=weights)
        for series in (values, clipped)
    )
    return clipped if before > _LONG_TAIL_RATIO**2 * after else None


def compute_quantile(values: Floats, weights: Floats, fraction: float) -> float:
    """A weighted quantile. One that falls exactly between two values is their midpoint."""
    return float(np.mean(find_quantile_bounds(values, weights, fraction)))
