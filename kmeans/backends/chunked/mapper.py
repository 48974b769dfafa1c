"""Divides the items into chunks, runs a task on each, and counts the distance calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, isqrt
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kmeans.arithmetic.blocks import concatenate_parts, split_range
from kmeans.backends.chunked.sources import Source
from kmeans.backends.resources import Resources
from kmeans.backends.shard import Shard
from kmeans.parallel import SERIAL, Runner
from kmeans.parallel.scope import get_current_runner
from kmeans.parallel.threads import ThreadExecutorRunner
from kmeans.protocols import Floats, Ints, R

_MIN_SOLE_ROW_SECONDS = 0.005  # On threads, a row that takes this long is worth a job of its own.
_MAX_SOLE_ROW_JOBS = 4096
_MIN_CHEAP_TIMED_ENTRIES = 1 << 16

Task: TypeAlias = Callable[..., R] | str
"""A function ``task(shard, *job, *common)``, or the name of such a method of `Shard`."""
Job: TypeAlias = tuple[Any, ...]
"""The index of a partition, followed by the job's own arguments."""


class Chunk(NamedTuple):
    """The ``rows`` of one partition, which are the ``span`` of all the items."""

    partition: int
    rows: slice
    span: slice


class Mapper:
    """Runs tasks on the shards of a source, with the runner that suits its distance."""

    def __init__(self, source: Source, resources: Resources) -> None:
        if source.shard.is_proxy:  # Its own mapper runs and counts its calls.
            resources = Resources()
        self._resources = resources
        workers = resources.workers
        self.source = source
        self.item_count = sum(source.sizes)
        self.runner = source.runner or workers.get_runner(
            source.shard.objective.distance_releases_gil
        )
        self.can_share_memory = source.runner is None and workers.client is None

    @property
    def is_native(self) -> bool:
        """Whether native phases may replace tasks, because no executor must run those."""
        return self.runner is SERIAL or self.runner is get_current_runner()

    def get_chunk_size(
        self,
        task: object,
        row_count: int,
        k: int,
        min_seconds: float = 0,
        shard: Shard | None = None,
    ) -> int:
        """The rows per job, if each is compared with k centers. ``shard`` defaults to the items."""
        shard = self.source.shard if shard is None else shard
        timings = self._resources.entry_seconds
        row_seconds = shard.estimate_row_seconds(k)
        if row_seconds is None and timings and shard.is_batch_invariant:
            row_seconds = k * timings.get(task, timings[None])
        is_slow = row_seconds is None or row_seconds >= _MIN_SOLE_ROW_SECONDS
        if is_slow and shard.objective.is_plain and isinstance(self.runner, ThreadExecutorRunner):
            job_count = min(max(row_count, 1), _MAX_SOLE_ROW_JOBS)  # The calls may block on I/O.
        elif row_seconds is not None:
            min_seconds = max(min_seconds, shard.min_job_seconds)
            job_count = self.runner.choose_job_count(row_count * row_seconds, min_seconds)
        elif shard.is_batch_invariant and self.runner is SERIAL:
            job_count = 1
        else:  # From the input alone. A batched call needs many entries to amortize its overhead.
            divisor = 512 if shard.objective.is_cheap else 64 if shard.objective.pairwise else 8
            job_count = 1 + isqrt(row_count * k) // divisor
        return max(1, min(ceil(row_count / job_count), shard.get_max_chunk_size(k)))

    def split_items(self, chunk_size: int) -> list[Chunk]:
        """All the items, in chunks of ``chunk_size``. Each partition's last may be shorter."""
        chunks = []
        start = 0
        for partition, row_count in enumerate(self.source.sizes):
            for rows in split_range(row_count, chunk_size):
                chunks.append(Chunk(partition, rows, slice(start + rows.start, start + rows.stop)))
            start += row_count
        return chunks

    def plan_chunks(
        self, task: object, k: int, block_size: int = 1, min_seconds: float = 0
    ) -> list[Chunk]:
        """All the items, in chunks of `get_chunk_size` rounded up to whole blocks."""
        chunk_size = self.get_chunk_size(task, self.item_count, k, min_seconds)
        return self.split_items(-(-chunk_size // block_size) * block_size)

    def plan_kernel_chunks(self, task: object, k: int, block_size: int = 1) -> list[Chunk]:
        """`plan_chunks` for a task that is mostly a kernel, which may divide the rows itself."""
        if self.source.shard.divides_rows and self.is_native:
            return self.split_items(self.item_count)
        return self.plan_chunks(task, k, block_size)

    def map(self, task: Task[R], jobs: Sequence[Job], *common: object, calls: int = 0) -> list[R]:
        """Run jobs that make ``calls`` distance calls in total. The results are in job order."""
        self._resources.budget.require_calls(calls)
        results, seconds = _run_jobs(self.runner, self.source.shared, task, jobs, common)
        self._record_calls(task, calls, calls, seconds)
        return results

    def map_pruned(
        self,
        task: Task[tuple[R, int]],
        jobs: Sequence[Job],
        *common: object,
        max_calls: int,
        entry_count: int,
    ) -> list[R]:
        """`map` for a task that returns its call count too, out of ``entry_count`` pairs."""
        self._resources.budget.require_calls(max_calls)
        outputs, seconds = _run_jobs(self.runner, self.source.shared, task, jobs, common)
        self._record_calls(task, sum([calls for _, calls in outputs]), entry_count, seconds)
        return [result for result, _ in outputs]

    def map_into(
        self,
        task: Task[Floats],
        out: Floats,
        jobs: Sequence[tuple[slice, Job]],
        *common: object,
        calls: int,
    ) -> Floats:
        """`map`, where each job yields a span of ``out``.

        After the job's own arguments, the task gets that span to fill; `None` in another process.
        """
        in_process = self.runner.in_process
        extended = [(*job, out[span] if in_process else None) for span, job in jobs]
        parts = self.map(task, extended, *common, calls=calls)
        return out if in_process else np.concatenate(parts, out=out)

    def map_groups(
        self,
        task: Task[tuple[R, int]],
        groups: Sequence[Ints],
        arguments: Sequence[object],
        releases_gil: bool,
    ) -> list[R]:
        """Run ``task(shard, rows, argument)`` for each group, on a shard that has all its rows."""
        shared, locations = self.source.gather_groups(groups)
        runner = self.source.runner or self._resources.workers.get_runner(releases_gil)
        jobs = [(*location, each) for location, each in zip(locations, arguments, strict=True)]
        outputs, _ = _run_jobs(runner, shared, task, jobs, ())
        self._resources.budget.calls += sum([calls for _, calls in outputs])
        return [result for result, _ in outputs]

    def compute_pairwise(self, shard: Shard, centers: Shard) -> Floats:
        """`Shard.compute_pairwise` for all rows of a shard other than the source's."""
        return self._map_other(_compute_pairwise, len(shard), len(centers), shard, centers)

    def compute_paired(self, shard: Shard, rows: Ints, centers: Shard, columns: Ints) -> Floats:
        """`Shard.compute_paired` for a shard other than the source's."""
        return self._map_other(_compute_paired, len(rows), 1, shard, rows, centers, columns)

    def _map_other(
        self, task: Task[Floats], row_count: int, k: int, shard: Shard, *common: object
    ) -> Floats:
        self._resources.budget.require_calls(row_count * k)
        is_local = self.source.runner is None
        size = max(row_count, 1)
        if is_local and not (shard.divides_rows and self.is_native):
            size = self.get_chunk_size(task, row_count, k, shard=shard)
        jobs = [(0, span) for span in split_range(row_count, size)] or [(0, slice(0, 0))]
        runner = self.runner if is_local else SERIAL
        parts, _ = _run_jobs(runner, self.source.shard, task, jobs, (shard, *common))
        self._resources.budget.calls += row_count * k
        return concatenate_parts(parts)

    def _record_calls(self, task: object, calls: int, entry_count: int, seconds: float) -> None:
        self._resources.budget.calls += calls
        # A small matrix of a cheap distance would measure only the overhead of a call.
        if entry_count > (_MIN_CHEAP_TIMED_ENTRIES if self.source.shard.objective.is_cheap else 0):
            timings = self._resources.entry_seconds
            timings[task] = seconds / entry_count
            # A task that made no calls says little about the time that another will take.
            timings[None] = seconds / calls if calls else timings.get(None, timings[task])


@dataclass(frozen=True)
class _TimedTask:
    """Compares by value, because runners key their timings by the task."""

    task: Task[Any]

    def __call__(self, shard: Shard, job: Job, *common: object) -> tuple[Any, float]:
        start_time = perf_counter()
        function = getattr(type(shard), self.task) if isinstance(self.task, str) else self.task
        return function(shard, *job[1:], *common), perf_counter() - start_time


def _run_jobs(
    runner: Runner, shared: Any, task: Task[R], jobs: Sequence[Job], common: tuple[object, ...]
) -> tuple[list[R], float]:
    outputs = runner.map(_TimedTask(task), shared, jobs, *common)
    return [result for result, _ in outputs], sum([seconds for _, seconds in outputs])


def _compute_pairwise(_: Shard, span: slice, shard: Shard, centers: Shard) -> Floats:
    return shard.compute_pairwise(span, centers)


def _compute_paired(
    _: Shard, span: slice, shard: Shard, rows: Ints, centers: Shard, columns: Ints
) -> Floats:
    return shard.compute_paired(rows[span], centers, columns[span])
