"""Per-cluster sums, and the partial sums by which each chunk updates them after a pass.

The sums are a matrix with a row for each cluster: four columns of counters, then the weighted sums
of the items' terms if the centroid is `Mergeable`. Items of weight 0 contribute nothing.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import NamedTuple, ParamSpec

import numpy as np

from kmeans.capabilities.objective import Objective
from kmeans.protocols import Floats, Ints, R

P = ParamSpec("P")

WEIGHT = 0
COUNT = 1
MEMBERSHIP_HASH = 2
"""The sum of the members' hashed row indices."""
REASSIGNED_WEIGHT = 3
"""The weight that entered or left the cluster."""
TERMS = 4

_MAX_INTERPRETED_VALUES = 1 << 13  # The interpreter loops over these in a few milliseconds.
# Sums are updated incrementally. Below this fraction of their peak, cancellation has cost digits.
_CANCELLATION_RATIO = 1e-5


class Moves(NamedTuple):
    """The rows of a chunk that changed clusters, and their previous labels: -1 for none."""

    rows: Ints
    """Ascending, and relative to the start of the chunk."""
    sources: Ints


class Summation(NamedTuple):
    """How the sums of k clusters are computed."""

    k: int
    block_size: int
    """Each block of rows is summed separately, so that rounding does not depend on the chunks."""
    can_defer: bool
    """Whether the partial sums stay in this process, so that they may be computed lazily."""


class PartialSums(NamedTuple):
    """One chunk's change to the sums."""

    reassigned_count: int
    column_count: int
    add_to: Callable[[Floats], None] | None
    """Applies the change to the sums of all clusters, in place. `None` if no row moved."""


NO_CHANGE = PartialSums(0, 0, None)


def find_moves(old_labels: Ints | None, labels: Ints) -> Moves:
    """The rows whose labels differ; all rows if there are no ``old_labels``."""
    if old_labels is None:
        return Moves(np.arange(len(labels)), np.full(len(labels), -1, np.int32))
    rows = np.flatnonzero(old_labels != labels)
    return Moves(rows, old_labels[rows])


def sum_moves(
    terms: Floats, start: int, moves: Moves, labels: Ints, weights: Floats | None, block_size: int
) -> PartialSums:
    """The partial sums for a chunk that begins at row ``start``, from its moved rows' ``terms``."""
    if not len(moves.rows):
        return NO_CHANGE
    rows = moves.rows + start
    hashes = (rows * rows * 2654435761 + rows) >> 20 & 0xFFFFF
    if weights is None and not terms.shape[1]:
        return _count_moves(labels[moves.rows], moves.sources, hashes)
    weights = np.ones(len(rows)) if weights is None else weights[moves.rows]
    changes = np.zeros((2, len(rows), TERMS + terms.shape[1]))
    added, removed = changes
    added[:, WEIGHT] = weights
    added[:, COUNT] = 1
    added[:, MEMBERSHIP_HASH] = hashes
    added[:, TERMS:] = terms * weights[:, None]
    np.negative(added, out=removed)
    changes[..., REASSIGNED_WEIGHT] = weights
    clusters = np.stack([labels[moves.rows], moves.sources])
    counted = np.flatnonzero((clusters >= 0) & (weights != 0))
    keys = (rows // block_size << 32 | clusters).ravel()[counted]
    order = keys.argsort(kind="stable")
    keys, starts = np.unique(keys[order], return_index=True)
    values = np.add.reduceat(changes.reshape(-1, changes.shape[2])[counted[order]], starts)
    return PartialSums(len(rows), values.shape[1], partial(_add_rows, keys & 0xFFFFFFFF, values))


def _count_moves(targets: Ints, sources: Ints, hashes: Ints) -> PartialSums:
    """`sum_moves` without weights or terms. Sums of integers are exact, so they need no blocks."""
    bins = [clusters.astype(np.intp) + 1 for clusters in (targets, sources)]  # Bin 0 is no cluster.
    size = max(int(each.max()) for each in bins) + 1
    added, removed = (np.bincount(each, None, size)[1:] for each in bins)
    added_hashes, removed_hashes = (np.bincount(each, hashes, size)[1:] for each in bins)
    values = np.empty((size - 1, TERMS))
    values[:, WEIGHT] = added - removed
    values[:, COUNT] = added - removed
    values[:, MEMBERSHIP_HASH] = added_hashes - removed_hashes
    values[:, REASSIGNED_WEIGHT] = added + removed
    changed = np.flatnonzero(added + removed)
    return PartialSums(len(targets), TERMS, partial(_add_rows, changed, values[changed]))


def merge_sums(sums: Floats | None, parts: Sequence[PartialSums], k: int) -> Floats:
    """Add the chunks' partial sums to ``sums`` in place, or to new sums of k clusters."""
    if sums is None:
        sums = np.zeros((k, max(parts, key=attrgetter("reassigned_count")).column_count))
    # Chunk order, not completion order: float sums must not depend on timing.
    for part in parts:
        if part.add_to is not None:
            part.add_to(sums)
    return sums


def _add_rows(clusters: Ints, values: Floats, sums: Floats) -> None:
    np.add.at(sums[:, : values.shape[1]], clusters, values)


def select_loop(loop: Callable[P, R], objective: Objective, values: Floats) -> Callable[P, R]:
    """One of the loops below: compiled, unless it is short and the fit needs no numba otherwise.

    They run in every pass, where a dozen NumPy calls would take longer than a small fit's kernel.
    """
    uses_numba = objective.fold is not None or (objective.is_jitted and objective.terms)
    is_compiled = uses_numba or values.size > _MAX_INTERPRETED_VALUES
    return compile_loop(loop) if is_compiled else loop


@cache
def compile_loop(loop: Callable[P, R]) -> Callable[P, R]:
    """The kernel for one of the loops below."""
    from kmeans.kernels.jit import short_kernel

    return short_kernel(loop)


def update_peaks(sums: Floats, peaks: Floats) -> None:
    """Raise each changed cluster's peak weight and peak norm, in columns 0 and 1 of ``peaks``.

    Column 2 is whether its sums suffered cancellation, as when a very large item leaves.
    """
    for cluster in range(len(sums)):
        if sums[cluster, COUNT] and sums[cluster, REASSIGNED_WEIGHT] > 0:
            weight = sums[cluster, WEIGHT]
            norm = 0.0
            for column in range(sums.shape[1] - TERMS):
                norm += abs(sums[cluster, TERMS + column])
            peaks[cluster, 2] = (weight <= _CANCELLATION_RATIO * peaks[cluster, 0]) | (
                norm < _CANCELLATION_RATIO * peaks[cluster, 1]
            )
            peaks[cluster, 0] = max(peaks[cluster, 0], weight)
            peaks[cluster, 1] = max(peaks[cluster, 1], norm)


def summarize_changes(sums: Floats, peaks: Floats, changed: Ints, summary: Floats) -> None:
    """Write the changed, non-empty clusters to ``changed``, after `update_peaks`.

    ``summary`` receives their count, the count of empty clusters, the count of clusters with
    cancellation, and the mean reassigned fraction of a cluster's weight.
    """
    changed_count = 0
    empty_count = 0
    cancelled_count = 0
    reassigned = 0.0
    for cluster in range(len(sums)):
        if sums[cluster, COUNT] == 0:
            empty_count += 1
        elif sums[cluster, REASSIGNED_WEIGHT] > 0:
            if peaks[cluster, 2]:
                cancelled_count += 1
            else:
                reassigned += sums[cluster, REASSIGNED_WEIGHT] / sums[cluster, WEIGHT]
            changed[changed_count] = cluster
            changed_count += 1
    summary[0] = changed_count
    summary[1] = empty_count
    summary[2] = cancelled_count
    summary[3] = reassigned / len(sums)
