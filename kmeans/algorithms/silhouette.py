"""Silhouettes (Rousseeuw 1987), for any number of clusterings of the same items at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kmeans.arithmetic.blocks import count_rows, split_range, split_rows, take_optional
from kmeans.backends import Backend, Handle
from kmeans.protocols import Floats, Ints

# Many blocks keep the workers busy, and small ones stay in the CPU cache.
_BLOCKS_PER_BATCH = 32
_MIN_BLOCK_ENTRIES = 1 << 16
_MAX_BLOCK_ENTRIES = 1 << 20
# Computing only half of a symmetric matrix means keeping every sum until the end.
_MAX_STORED_SUMS = 1 << 23


def get_default_sample_size(backend: Backend) -> int:
    """How many items can be scored against each other in about a second."""
    objective = backend.objective
    return 10_000 if objective.fold else 2_000 if objective.is_expensive else 5_000


def get_unit_weight(weights: Floats | None) -> float:
    """The weight of a single item. Weights count repeats, so it is the smallest, and at most 1."""
    return 1.0 if weights is None else float(weights.min(where=weights > 0, initial=1))


def compute_silhouettes(
    backend: Backend,
    labels: Ints,
    weights: Floats | None,
    sample_size: int | None,
    rng: np.random.Generator,
) -> tuple[Ints, Floats]:
    """The ascending indices of the scored items, and their scores."""
    rows, (scores,) = compute_shared_silhouettes(backend, [labels], weights, sample_size, rng)
    if np.isnan(scores[0]):
        raise ValueError(
            f"A silhouette needs two clusters, but the {len(rows)} items scored are all in one. "
            "Fit with a larger k, or score a larger sample."
        )
    return rows, scores


class _Groups(NamedTuple):
    """Consecutive items that share a cluster in every labeling, and so share their sums."""

    starts: Ints
    weights: Floats | None
    is_triangular: bool
    """Whether a block is compared only with the items from its own onward."""


def compute_shared_silhouettes(
    backend: Backend,
    labelings: Sequence[Ints],
    weights: Floats | None,
    sample_size: int | None,
    rng: np.random.Generator,
) -> tuple[Ints, Floats]:
    """The ascending indices of one sample, and a row of its scores for each labeling.

    Each distance is computed once for all labelings. A score is NaN for an item of label -1, and
    for all items if the sample has a single cluster.
    """
    is_eligible = np.logical_or.reduce([labels >= 0 for labels in labelings])
    rows = np.flatnonzero(is_eligible if weights is None else is_eligible & (weights > 0))
    sample_size = sample_size or get_default_sample_size(backend)
    if len(rows) > sample_size:
        rows = np.sort(rng.choice(rows, sample_size, replace=False))

    labels = np.array([labeling[rows] for labeling in labelings])
    order = np.lexsort(labels)
    labels = labels[:, order]
    starts = np.flatnonzero(np.append(True, (labels[:, 1:] != labels[:, :-1]).any(axis=0)))
    objective = backend.objective
    is_symmetric = objective.is_symmetric or bool(objective.fold and objective.fold.root_is_metric)
    is_triangular = is_symmetric and len(rows) * len(starts) <= _MAX_STORED_SUMS
    groups = _Groups(starts, take_optional(weights, rows[order]), is_triangular)
    scorers = [_Scorer(labeling, groups) for labeling in labels]
    scores = np.empty(labels.shape)

    def score_span(job: tuple[int, slice, Floats]) -> None:
        index, span, group_sums = job
        scores[index, order[span]] = scorers[index].compute_scores(group_sums, span)

    sample = backend.with_cache().take_rows(rows[order])
    entry_count = np.clip(
        len(rows) ** 2 // _BLOCKS_PER_BATCH, _MIN_BLOCK_ENTRIES, _MAX_BLOCK_ENTRIES
    )
    blocks = split_rows(len(rows), len(rows), int(entry_count))
    stored_sums = np.zeros((len(starts), len(rows) if is_triangular else 0))
    for batch in split_range(len(blocks), _BLOCKS_PER_BATCH):
        indices = [sample.from_numpy(np.arange(block.start, block.stop)) for block in blocks[batch]]
        results = sample.run_subproblems(
            _sum_block,
            indices,
            [groups] * len(indices),
            releases_gil=objective.distance_releases_gil,
        )
        parts = []
        for block, (first_group, row_sums, column_sums) in zip(blocks[batch], results, strict=True):
            if is_triangular:
                stored_sums[first_group:, block] += row_sums.T
                own_groups = slice(first_group, first_group + len(column_sums))
                stored_sums[own_groups, block.stop :] += column_sums
                row_sums = stored_sums[:, block].T
            parts.append(row_sums)
        # Scoring each block alone would be mostly Python, which holds the GIL.
        part_count = max(1, _MAX_BLOCK_ENTRIES // parts[0].size)
        for run in split_range(len(parts), part_count):
            span = slice(blocks[batch][run][0].start, blocks[batch][run][-1].stop)
            group_sums = np.empty((count_rows(span), len(starts)), parts[0].dtype)
            np.concatenate(parts[run], out=group_sums)
            jobs = [(index, span, group_sums) for index in range(len(scorers))]
            sample.resources.map_threads(score_span, jobs)
    return rows, scores


def _sum_block(backend: Backend, indices: Handle, groups: _Groups) -> tuple[int, Floats, Floats]:
    """Sum the distances between a block of consecutive items and each group.

    Returns the first group compared, the block's sums to the groups from there on, and the later
    items' sums to the block's own groups.
    """
    starts, weights, is_triangular = groups
    rows = backend.to_numpy(indices)
    offset = int(rows[0]) if is_triangular else 0
    distances = backend.compute_pairwise(rows, np.arange(offset, len(backend)))
    distances[np.arange(len(rows)), rows - offset] = 0  # No item counts against itself.
    first_group = int(starts.searchsorted(offset, "right")) - 1
    boundaries = np.maximum(starts[first_group:] - offset, 0)
    weighted = distances if weights is None else distances * weights[offset:]
    # Along an axis of a matrix with few rows, `reduceat` would hold the GIL.
    flat_boundaries = np.arange(0, weighted.size, weighted.shape[1])[:, None] + boundaries
    row_sums = np.add.reduceat(weighted.ravel(), flat_boundaries.ravel()).reshape(len(rows), -1)
    if not is_triangular:
        return first_group, row_sums, row_sums[:0]
    later = distances[:, len(rows) :]
    if weights is not None:
        later = later * weights[rows, None]
    parts = np.split(later, boundaries[boundaries < len(rows)][1:])
    return first_group, row_sums, np.array([part.sum(axis=0) for part in parts])


class _Scorer:
    """Converts items' summed distances to the groups into their silhouettes in one labeling."""

    def __init__(self, labels: Ints, groups: _Groups) -> None:
        self._labels = labels
        self._unit_weight = get_unit_weight(groups.weights)
        group_labels = labels[groups.starts]
        order = np.argsort(group_labels, kind="stable")
        self._group_order = order[group_labels[order] >= 0]
        present, self._starts = np.unique(group_labels[self._group_order], return_index=True)
        self._clusters = present.searchsorted(labels)
        self._totals = np.bincount(labels + 1, groups.weights)[present + 1].astype(np.float64)

    def compute_scores(self, group_sums: Floats, block: slice) -> Floats:
        """The silhouettes of a block of items."""
        if len(self._totals) < 2:
            return np.full(len(group_sums), np.nan)
        sums = group_sums.take(self._group_order, axis=1)
        if len(self._starts) < len(self._group_order):
            sums = np.add.reduceat(sums, self._starts, axis=1)
        own = np.arange(len(sums)), self._clusters[block]
        peer_weights = self._totals[self._clusters[block]] - self._unit_weight
        cohesion = sums[own] / np.where(peer_weights > 0, peer_weights, 1)
        means = sums / self._totals
        means[own] = np.inf
        separation = means.min(axis=1)
        scale = np.maximum(cohesion, separation)
        scores = (separation - cohesion) / np.where(scale > 0, scale, 1)
        return np.where(self._labels[block] < 0, np.nan, np.where(peer_weights > 0, scores, 0))
