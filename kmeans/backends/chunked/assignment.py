"""The items' labels and bounds between passes. They stay with the workers, in a `SharedArrays`.

Labels depend on the centers alone. So if a chunk's state is lost, or a killed worker left it half
written, it is restored by assigning the chunk to the previous centers again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kmeans.arithmetic.blocks import concatenate_parts, take_optional
from kmeans.backends.assigner import Assigner, Bounds
from kmeans.backends.chunked.mapper import Chunk, Job, Mapper
from kmeans.backends.dispatch import create_assigner
from kmeans.backends.shard import Shard
from kmeans.backends.state import Centers
from kmeans.backends.sums import PartialSums, Summation, find_moves
from kmeans.parallel.shared_arrays import ArraySpecs, SharedArrays
from kmeans.protocols import Floats, Ints, R


class InitialLabels(NamedTuple):
    """Each item's center, and its distance to it if that is known."""

    labels: Ints
    distances: Floats | None


_UNLABELED = InitialLabels(np.full(1, -1), None)


class _Context(NamedTuple):
    """The arguments that all jobs of one map share."""

    scratch: SharedArrays
    assigner: Assigner
    summation: Summation
    version: int | None
    """The number of this map, which it writes to each block. `None` if no state can be lost."""
    is_weighted: bool


class Assignment:
    """The assignment of a source's items to k centers. ``hint`` is that to the first centers."""

    def __init__(
        self, mapper: Mapper, k: int, memory: int, hint: InitialLabels | None, is_budgeted: bool
    ) -> None:
        shard = mapper.source.shard
        block_size = shard.get_block_size(mapper.item_count, k)
        self._mapper = mapper
        self.assigner = create_assigner(shard, mapper.item_count, k, memory)
        self._hint = hint if self.assigner.uses_hint or is_budgeted else None
        self._summation = Summation(k, block_size, mapper.runner.in_process)
        self._version = None if mapper.runner.in_process else 0
        self._weights: Floats | None = None
        self._previous_centers: Shard | None = None
        self._fetched_labels: Ints | None = None

    def get_labels(self) -> Ints:
        """Each item's center. The next pass may modify the array."""
        labels = self._get_local_labels()
        if labels is None:
            labels = concatenate_parts(self._map(_copy_labels, self._weights))
            self._fetched_labels = labels
        return labels

    def assign_items(self, centers: Centers, weights: Floats | None) -> Sequence[PartialSums]:
        """Label each item with its nearest center, and return the chunks' partial sums."""
        mapper = self._mapper
        shard = mapper.source.shard.encode_centers(centers)
        are_bounds_invalid = self.assigner.set_centers(shard, mapper.compute_paired)
        reset: InitialLabels | Shard | None = None
        if self._previous_centers is None:
            reset = self._hint or _UNLABELED
        elif are_bounds_invalid:
            labels = self._get_local_labels()
            reset = self._previous_centers if labels is None else InitialLabels(labels, None)
        if reset is not None:
            self._scratch = self._create_scratch()
        if self._version is None:  # No state can be lost, so the old centers are freed early.
            self._previous_centers = shard
        parts = self._assign_chunks(weights, reset)
        self._previous_centers = shard
        self._hint = None
        self._fetched_labels = None
        return parts

    def recompute_sums(self, weights: Floats | None) -> list[PartialSums]:
        """The partial sums that build the current sums from zero."""
        return [part for part, _ in self._map(_sum_rows, weights)]

    def compute_distances(self) -> Floats:
        """Each item's exact distance to its center."""
        return concatenate_parts(
            self._map(_compute_distances, self._weights, None, self._mapper.item_count)
        )

    def _assign_chunks(
        self, weights: Floats | None, reset: InitialLabels | Shard | None
    ) -> Sequence[PartialSums]:
        if self._hint:
            results = self._map(_sum_rows, weights, reset)
        else:
            max_calls = self._mapper.item_count * (self._summation.k + 1)
            results = self._map(_assign_rows, weights, reset, max_calls)
        parts, savings = zip(*results, strict=True)
        self.assigner.record_saving(sum(savings))
        return parts

    @cached_property
    def _fixed_chunks(self) -> list[Chunk] | None:
        mapper = self._mapper
        k, block_size, _ = self._summation
        if mapper.source.shard.has_fixed_chunks:
            return mapper.plan_chunks(_assign_rows, k, block_size, self.assigner.min_job_seconds)
        if mapper.source.shard.divides_rows and mapper.is_native:
            return mapper.split_items(mapper.item_count)
        return None if mapper.source.shard.is_batch_invariant else mapper.split_items(block_size)

    def _get_local_labels(self) -> Ints | None:
        if self._fetched_labels is None and self._mapper.source.runner is None:
            labels, versions, *_ = self._scratch[0]
            if self._version is None or (versions == self._version).all():
                return labels
        return self._fetched_labels

    def _create_scratch(self) -> SharedArrays:
        def get_shapes(row_count: int) -> ArraySpecs:
            block_count = -(-row_count // self._summation.block_size)
            return [
                ((row_count,), np.int32),  # Labels.
                ((block_count,), np.int64),  # Versions.
                ((block_count,), np.float64),  # Quantization errors.
                ((0 if self._version is None else row_count,), np.float64),  # Weights.
                *(((row_count, *shape), dtype) for shape, dtype in self.assigner.fields),
            ]

        shapes = [get_shapes(size) for size in self._mapper.source.sizes]
        return SharedArrays(shapes, self._mapper.can_share_memory)

    def _map(
        self,
        function: Callable[..., tuple[R, int]],
        weights: Floats | None,
        reset: InitialLabels | Shard | None = None,
        max_calls: int = 0,
    ) -> list[R]:
        """Run ``function`` on each chunk's bounds, after rebuilding them from ``reset`` if set."""
        mapper = self._mapper
        k, block_size, _ = self._summation
        task = _BoundsTask(function)
        min_seconds = self.assigner.min_job_seconds
        chunks = self._fixed_chunks or mapper.plan_chunks(task, k, block_size, min_seconds)
        if self._version is not None:
            self._version += 1
        context = _Context(
            self._scratch, self.assigner, self._summation, self._version, weights is not None
        )
        # Other processes keep the weights in the scratch, so those are sent only if they change.
        sends_weights = self._version is None or reset is not None or weights is not self._weights
        self._weights = weights
        sent_weights = weights if sends_weights else None
        jobs: list[Job] = [
            (
                partition,
                partition,
                rows,
                take_optional(sent_weights, span),
                _slice_reset(reset, span),
            )
            for partition, rows, span in chunks
        ]
        entry_count = 0 if self._fixed_chunks else mapper.item_count * k
        results = mapper.map_pruned(
            task, jobs, context, max_calls=max_calls, entry_count=entry_count
        )
        if all(result is not None for result in results):
            return results
        # Every job is sent again, so that each reaches the same worker. Most are no-ops.
        jobs = [
            (partition, partition, rows, take_optional(weights, span), self._previous_centers)
            if result is None
            else (partition, partition, None, None, None)
            for (partition, rows, span), result in zip(chunks, results, strict=True)
        ]
        retried = mapper.map_pruned(task, jobs, context, max_calls=0, entry_count=0)
        return [new if old is None else old for old, new in zip(results, retried, strict=True)]


def _slice_reset(reset: InitialLabels | Shard | None, span: slice) -> InitialLabels | Shard | None:
    if not isinstance(reset, InitialLabels) or reset is _UNLABELED:
        return reset
    return InitialLabels(reset.labels[span], take_optional(reset.distances, span))


@dataclass(frozen=True)
class _BoundsTask:
    """Calls a function on a chunk's bounds. Its result is `None` if their version is stale."""

    function: Callable[..., tuple[Any, int]]

    def __call__(
        self,
        shard: Shard,
        partition: int,
        rows: slice | None,
        weights: Floats | None,
        reset: InitialLabels | Shard | None,
        context: _Context,
    ) -> tuple[Any, int]:
        if rows is None:
            return None, 0
        labels, versions, errors, stored_weights, *arrays = context.scratch[partition]
        block_size = context.summation.block_size
        blocks = slice(rows.start // block_size, -(-rows.stop // block_size))
        bounds = Bounds(labels[rows], [array[rows] for array in arrays], errors[blocks])
        if context.version is not None:
            if reset is None and (versions[blocks] != context.version - 1).any():
                return None, 0
            versions[blocks] = -1
            if weights is not None:
                stored_weights[rows] = weights
            weights = stored_weights[rows] if context.is_weighted else None
        if isinstance(reset, Shard):
            nearest, roots, _ = shard.find_nearest(rows, reset)
            reset = InitialLabels(nearest, shard.objective.roots_to_distances(roots))
        if reset is not None:
            bounds.labels[:] = reset.labels
            context.assigner.reset_bounds(bounds, reset.distances)
        result = self.function(shard, rows, bounds, weights, context)
        if context.version is not None:
            versions[blocks] = context.version
        return result


def _assign_rows(
    shard: Shard, rows: slice, bounds: Bounds, weights: Floats | None, context: _Context
) -> tuple[tuple[PartialSums, float], int]:
    moves, calls, saving = context.assigner.assign_rows(shard, rows, bounds)
    part = shard.compute_partial_sums(rows, moves, bounds.labels, weights, context.summation)
    return (part, saving), calls


def _sum_rows(
    shard: Shard, rows: slice, bounds: Bounds, weights: Floats | None, context: _Context
) -> tuple[tuple[PartialSums, float], int]:
    moves = find_moves(None, bounds.labels)
    part = shard.compute_partial_sums(rows, moves, bounds.labels, weights, context.summation)
    return (part, 0.0), 0


def _compute_distances(
    shard: Shard, rows: slice, bounds: Bounds, _: object, context: _Context
) -> tuple[Floats, int]:
    return context.assigner.compute_distances(shard, rows, bounds)


def _copy_labels(shard: Shard, rows: slice, bounds: Bounds, *_: object) -> tuple[Ints, int]:
    return bounds.labels.copy(), 0
