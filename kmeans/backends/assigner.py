"""Nearest-center assignment over repeated passes, with bounds that skip distance calls."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kmeans.arithmetic.blocks import find_changed_rows
from kmeans.backends.shard import Shard
from kmeans.backends.sums import Moves
from kmeans.protocols import Floats, Ints

PairedFunction: TypeAlias = Callable[[Shard, Ints, Shard, Ints], Floats]
"""`Shard.compute_paired` between two sets of centers, on the workers."""


class Bounds(NamedTuple):
    """A chunk's state between passes. Tasks modify these arrays in place."""

    labels: Ints
    arrays: Sequence[NDArray[Any]]
    """One for each of `Assigner.fields`, with a row for each item."""
    quantization_error: Floats
    """Entry 0 is the error of the chunk's quantized rows, or 0 if there are none yet."""


class ChunkResult(NamedTuple):
    """The result of one pass over one chunk."""

    moves: Moves
    calls: int
    saving: float = 0.0
    """`Assigner.record_saving` gets the sum over all chunks."""


class Assigner(ABC):
    """The current centers, and the algorithm that updates a chunk's labels and bounds for them.

    The calling process calls `set_centers` and `record_saving`. Tasks get a read-only copy.
    """

    fields: Sequence[tuple[tuple[int, ...], DTypeLike]]
    """The shape and dtype of each array that is stored per item."""
    uses_hint = True
    """Whether adopting the labels of the initialization is faster than recomputing them."""
    min_job_seconds = 0.0
    """Raises `Shard.min_job_seconds`, if an assignment job has more overhead."""
    centers: Any = None
    """The shard of the current centers."""

    @abstractmethod
    def set_centers(self, centers: Any, compute_paired: PairedFunction) -> bool:
        """Replace the centers. Returns whether the bounds are invalid, and `fields` has changed."""

    @abstractmethod
    def reset_bounds(self, bounds: Bounds, distances: Floats | None) -> None:
        """Set bounds that prune nothing. ``distances`` are to the rows' centers, if known."""

    @abstractmethod
    def assign_rows(self, shard: Any, rows: slice, bounds: Bounds) -> ChunkResult:
        """Label each row with its nearest center. Ties go to the lowest index."""

    def compute_distances(self, shard: Any, rows: slice, bounds: Bounds) -> tuple[Floats, int]:
        """Each row's distance to its center, and the number of distance calls."""
        reduced = shard.compute_paired(rows, self.centers, bounds.labels)
        return shard.objective.reduced_to_distances(reduced), len(reduced)

    def record_saving(self, saving: float) -> None:
        """Record the work that the last pass saved, in the assigner's own unit."""
        return

    def _replace_centers(
        self, centers: Shard, compute_paired: PairedFunction | None
    ) -> tuple[NDArray[np.bool_], Floats | None]:
        """Return the mask of moved centers and, given ``compute_paired``, bounds on their drift."""
        old = self.centers
        self.centers = centers
        is_moved = (
            np.ones(len(centers), bool)
            if old is None
            else find_changed_rows(old.items, centers.items)
        )
        if compute_paired is None:
            return is_moved, None
        drift = np.zeros(len(centers))
        if old is not None:
            moved = np.flatnonzero(is_moved)
            roots = centers.objective.compute_roots(compute_paired(old, moved, centers, moved))
            drift[moved] = roots * (1 + centers.relative_error) + centers.absolute_error
        return is_moved, drift


class HamerlyAssigner(Assigner):
    """An upper bound for a row's own center, and one lower bound for all others (Hamerly 2010).

    It works on any shard. Without the triangle inequality, it scans every row in every pass.
    """

    fields = (((), np.float64), ((), np.float64))
    uses_hint = False

    def set_centers(self, centers: Shard, compute_paired: PairedFunction) -> bool:
        prunes = centers.allows_pruning and (self.centers is None or self.centers.allows_pruning)
        _, self._drift = self._replace_centers(centers, compute_paired if prunes else None)
        return False

    def reset_bounds(self, bounds: Bounds, distances: Floats | None) -> None:
        bounds.arrays[0][:] = np.inf

    def assign_rows(self, shard: Shard, rows: slice, bounds: Bounds) -> ChunkResult:
        labels = bounds.labels
        upper, lower = bounds.arrays
        drift = self._drift
        if drift is None or not shard.allows_pruning:
            active = np.arange(len(labels))
        else:
            max_other_drift = np.full(len(drift), drift.max())
            max_other_drift[drift.argmax()] = np.delete(drift, drift.argmax()).max(initial=0)
            upper += drift.take(labels)
            lower -= max_other_drift.take(labels)
            active = np.flatnonzero(upper >= lower)
        nearest, first, second = shard.find_nearest(active + rows.start, self.centers)
        upper[active] = first * (1 + shard.relative_error) + 2 * shard.absolute_error
        lower[active] = second * (1 - shard.relative_error)
        moved = active[nearest != labels[active]]
        moves = Moves(moved, labels[moved])
        labels[active] = nearest
        return ChunkResult(moves, len(active) * len(self.centers))
