"""The leader algorithm (Hartigan 1975), followed by exact nearest-center labels.

In input order, an item becomes a center unless an earlier center is within the radius. A second
pass compares each item with the centers that came after it.
"""

from collections.abc import Iterator
from operator import length_hint

import numpy as np

from kmeans.algorithms.partition import create_snapshot
from kmeans.algorithms.problem import Observer, Problem
from kmeans.algorithms.radius.boxes import MAX_FEATURES, BoxCover
from kmeans.algorithms.radius.cover import Cover, ScannedCover
from kmeans.algorithms.radius.pivots import PrunedCover
from kmeans.arithmetic.blocks import split_range
from kmeans.backends import Backend, Snapshot
from kmeans.errors import format_value, get_name
from kmeans.protocols import Ints

_PROGRESS_STEPS = 100
_MIN_PRUNED_LENGTH = 200  # An edit distance between such strings takes microseconds.
_WINDOW_SIZE = 512  # Uncovered items that are compared with each new center at once.
_BATCH_SIZE = 8192  # Uncovered items. More are split into smaller boxes, but make windows slower.


def cover_items(problem: Problem, radius: float, observer: Observer) -> Snapshot:
    """Select items as centers, so that every item of positive weight is within ``radius`` of one.

    Raises `BudgetExhaustedError` if that takes more distance calls than the budget has.
    """
    backend = problem.backend
    rows = np.flatnonzero(problem.get_host_weights())
    cover = _create_cover(backend, radius)
    observer.begin_stage("seeding", _PROGRESS_STEPS)
    for block in _split_blocks(cover, rows, observer):
        cover.update_nearest(block)
        uncovered = cover.select_uncovered(block)
        for batch in split_range(len(uncovered), _BATCH_SIZE):
            _add_batch_leaders(cover, uncovered[batch])
    observer.begin_stage("passes", _PROGRESS_STEPS)
    for block in _split_blocks(cover, cover.select_unfinished(rows), observer):
        cover.update_nearest(block)
    if len(uncovered := cover.select_uncovered(rows)):
        raise ValueError(
            f"radius is {radius}, but the distance {get_name(backend.objective.distance)} puts "
            f"items[{uncovered[0]}] = {format_value(backend.get_items(uncovered[:1])[0])} farther "
            f"than that from itself, and {cover.distances[uncovered[0]]} from its nearest center. "
            "Increase radius, or make the distance 0 from an item to itself."
        )
    return _take_snapshot(problem, cover, rows)


def _create_cover(backend: Backend, radius: float) -> Cover:
    """Bounds take longer than the calls that they save, unless those are slow or limited."""
    objective = backend.objective
    is_limited = backend.resources.budget.is_limited and objective.fold is None
    if objective.is_metric and (objective.is_expensive or is_limited or _has_long_strings(backend)):
        return PrunedCover(backend.with_cache(), radius)
    if objective.is_metric and objective.fold and backend.feature_count <= MAX_FEATURES:
        return BoxCover(backend, radius)
    if objective.fold or objective.is_cheap or objective.is_stored or objective.is_metric:
        return ScannedCover(backend, radius)
    return Cover(backend.with_cache(), radius)


def _has_long_strings(backend: Backend) -> bool:
    if backend.objective.kind != "strings":
        return False
    sample = backend.get_items(np.linspace(0, len(backend) - 1, 16).astype(np.intp))
    return bool(np.mean([length_hint(item) for item in sample]) >= _MIN_PRUNED_LENGTH)


def _split_blocks(cover: Cover, rows: Ints, observer: Observer) -> Iterator[Ints]:
    """Consecutive blocks of ``rows``, with a report of the progress after each."""
    start = 0
    while start < len(rows):
        stop = min(start + cover.get_block_size(), len(rows))
        yield rows[start:stop]
        for _ in range(_PROGRESS_STEPS * start // len(rows), _PROGRESS_STEPS * stop // len(rows)):
            observer.advance()
        start = stop


def _add_batch_leaders(cover: Cover, rows: Ints) -> None:
    """Compare ``rows`` with the centers of earlier batches at once, and then cover the rest."""
    cover.update_nearest(rows)
    rows = cover.select_uncovered(rows)
    for window in split_range(len(rows), _WINDOW_SIZE):
        _add_leaders(cover, rows[window])


def _add_leaders(cover: Cover, rows: Ints) -> None:
    """Add centers until ``rows`` are covered."""
    cover.update_nearest(rows)
    while len(rows := cover.select_uncovered(rows)):
        leaders = cover.select_leaders(rows)
        cover.add_centers(rows[leaders])
        rows = np.delete(rows, leaders)
        cover.update_nearest(rows)


def _take_snapshot(problem: Problem, cover: Cover, rows: Ints) -> Snapshot:
    # Without a metric, even a center's own item may be nearer to another center.
    is_used = np.bincount(cover.labels[rows], minlength=cover.center_count) > 0
    labels = np.maximum(is_used.cumsum() - 1, 0)[cover.labels]
    centers = problem.backend.get_items(cover.center_rows[is_used])
    centers.flags.writeable = False
    distances = np.where(np.isinf(cover.distances), 0, cover.distances)
    return create_snapshot(problem, centers, labels, distances)
