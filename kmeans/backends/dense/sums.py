"""The compiled form of `kmeans.backends.sums.sum_moves`.

Each job sums one block of rows for one range of clusters. Only the blocks affect rounding.
"""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from kmeans.backends.sums import NO_CHANGE, TERMS, Moves, PartialSums, Summation
from kmeans.kernels import sums as kernels
from kmeans.kernels.program import Phase, Program, Split
from kmeans.kernels.team import get_current_team, should_divide
from kmeans.protocols import Floats, Ints

_NO_WEIGHTS = np.empty(0)
_MAX_DELTA_VALUES = 1 << 20  # Beyond this, blocks are summed and merged a few at a time.
_MIN_DEFERRED_VALUES = 1 << 16  # Such partial sums of all blocks could take more memory than items.
_TERM_SECONDS = 5e-10


class Segments(NamedTuple):
    """Moves in segments, as `kmeans.kernels.sums.sum_moves` takes them."""

    rows: Ints
    sources: Ints
    starts: Ints
    counts: Ints
    segments_per_block: int
    segment_rows: int


def estimate_sum_seconds(moved_count: float, terms: Floats) -> float:
    """The approximate time to sum some moves. It only sizes jobs."""
    return float(moved_count * (terms.shape[1] + 16) * _TERM_SECONDS)


def plan_sums(
    terms: Floats,
    segments: Segments,
    labels: Ints,
    weights: Floats | None,
    sums: Floats,
    min_job_count: int,
    start: int = 0,
) -> list[Phase]:
    """The phases that apply the moves of the items from row ``start`` on to ``sums``.

    Each job of the last phase owns ``ceil(k / job_count)`` consecutive clusters.
    """
    k = len(sums)
    block_count = ceil(len(segments.starts) / segments.segments_per_block)
    batch_size = min(max(_MAX_DELTA_VALUES // sums.size, 1), block_count)
    range_count = ceil(k / ceil(k / ceil(min_job_count / batch_size)))
    clusters, deltas = _allocate_deltas(batch_size * range_count, ceil(k / range_count), terms)
    inputs = range_count, *_get_inputs(terms, segments, labels, weights, start)
    phases: list[Phase] = []
    for block in range(0, block_count, batch_size):
        job_count = min(batch_size, block_count - block) * range_count
        jobs = Split(block * range_count, 1)
        sum_call = kernels.sum_moves, jobs, *inputs, Split(clusters, 1), Split(deltas, 1)
        add_call = kernels.add_deltas, Split(0, 1), range_count, clusters, deltas[:job_count], sums
        phases += Phase(job_count, [sum_call]), Phase(range_count, [add_call])
    return phases


def sum_moves(
    terms: Floats,
    start: int,
    moves: Moves,
    labels: Ints,
    weights: Floats | None,
    summation: Summation,
    keeps_terms: bool = False,
) -> PartialSums:
    """``terms`` has a row for each moved row, or for every row of the chunk.

    If the caller ``keeps_terms``, the sums may be computed later, which takes less memory.
    """
    moved_count = len(moves.rows)
    if not moved_count:
        return NO_CHANGE
    k, block_size, can_defer = summation
    ends = moves.rows.searchsorted(np.arange(0, len(labels) + block_size, block_size))
    counts = ends[1:] - ends[:-1]
    is_used = counts > 0
    rows = moves.rows.astype(np.int32)
    sources = np.require(moves.sources, np.int32, "W")
    segments = Segments(rows, sources, ends[:-1][is_used], counts[is_used, None], 1, 0)
    job_count = len(segments.starts)
    column_count = TERMS + terms.shape[1]
    # A task with the current threads is the only one, so it loses nothing by waiting.
    is_deferred = should_divide(estimate_sum_seconds(moved_count, terms)) or (
        keeps_terms and min(2 * moved_count, k) * column_count > _MIN_DEFERRED_VALUES
    )
    if can_defer and is_deferred:
        add_to = partial(_add_moves, terms, segments, labels, weights, start)
        return PartialSums(moved_count, column_count, add_to)
    clusters, deltas = _allocate_deltas(job_count, k, terms)
    inputs = _get_inputs(terms, segments, labels, weights, start)
    sum_block: Callable[..., None] = kernels.sum_moves
    for job in range(job_count):
        sum_block(job, 1, *inputs, clusters[job:], deltas[job:])
    if not can_defer:  # They will be pickled, so the unused rows are removed.
        is_changed = np.logical_and.accumulate(clusters >= 0, axis=1)[:, :-1]
        deltas = deltas[is_changed][None]
        clusters = np.append(clusters[:, :-1][is_changed], -1)[None]
    return PartialSums(moved_count, column_count, partial(_add_deltas, clusters, deltas))


def _allocate_deltas(job_count: int, cluster_count: int, terms: Floats) -> tuple[Ints, Floats]:
    clusters = np.empty((job_count, cluster_count + 1), np.int64)
    return clusters, np.empty((job_count, cluster_count, TERMS + terms.shape[1]))


def _get_inputs(
    terms: Floats, segments: Segments, labels: Ints, weights: Floats | None, start: int
) -> tuple[object, ...]:
    weights = _NO_WEIGHTS if weights is None else np.require(weights, requirements="W")
    return terms, int(len(terms) == len(labels)), *segments, labels, weights, int(start)


def _add_moves(
    terms: Floats,
    segments: Segments,
    labels: Ints,
    weights: Floats | None,
    start: int,
    sums: Floats,
) -> None:
    team = get_current_team()
    seconds = estimate_sum_seconds(len(segments.rows), terms)
    job_count = team.count_jobs(seconds, jobs_per_thread=1)
    team.run(Program(plan_sums(terms, segments, labels, weights, sums, job_count, start)), seconds)


def _add_deltas(clusters: Ints, deltas: Floats, sums: Floats) -> None:
    kernels.add_deltas(0, 1, clusters, deltas, sums)
