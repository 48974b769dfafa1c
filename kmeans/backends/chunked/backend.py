"""`ChunkedBackend`: the complete back end for items in a `Shard` or a Dask collection."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from kmeans.backends.base import Backend
from kmeans.backends.chunked.assignment import Assignment, InitialLabels
from kmeans.backends.chunked.cache import CachedShard, DistanceCache
from kmeans.backends.chunked.distances import ChunkedItems
from kmeans.backends.chunked.seeding import ChunkedSeeding, CompiledSeeding
from kmeans.backends.chunked.sources import DaskSource, LocalSource, Source
from kmeans.backends.chunked.state import ChunkedState, StrategyAssignment
from kmeans.backends.chunked.update import compute_means, finish_centers, update_centers
from kmeans.backends.dispatch import create_shard
from kmeans.backends.host import get_weights
from kmeans.backends.objects.shard import ObjectShard
from kmeans.backends.resources import Resources
from kmeans.backends.shard import Shard
from kmeans.backends.state import AssignmentStrategy, Centers, Handle, Hint
from kmeans.backends.sums import COUNT, WEIGHT, merge_sums
from kmeans.capabilities.objective import Objective
from kmeans.data.items import Items
from kmeans.data.partitions import Partitions
from kmeans.parallel import Workers
from kmeans.protocols import Floats, Ints, J, R


def create_backend(
    objective: Objective, items: Items, resources: Resources, *, validates: bool = True
) -> Backend:
    """The back end for at least one item. Unless it ``validates`` them, `predict_labels` does."""
    resources.attach_distance(objective)
    if items.device is not None:
        from kmeans.backends.torch.backend import TorchBackend

        return TorchBackend(objective, items, resources)
    source: Source
    if isinstance(items, Partitions):
        source = DaskSource(objective, items, resources.workers)
    else:
        source = LocalSource(create_shard(objective, items))
    backend = ChunkedBackend(source, resources)
    resources.auditor.register_source(source, resources.workers, resources.budget)
    if validates:
        backend.validate_items()
    return backend


class ChunkedBackend(ChunkedItems):
    """Adds derived back ends, centroids and state to the distance operations."""

    _has_zero_diagonal = False

    def take_rows(self, indices: Ints | Handle) -> "ChunkedBackend":
        source = LocalSource(self.source.take_rows(np.asarray(indices)))
        subset = ChunkedBackend(source, self._get_local_resources())
        subset.magnitude = self.magnitude
        subset._has_zero_diagonal = self._has_zero_diagonal
        if "offset_columns" in vars(self):
            subset.offset_columns = self.offset_columns
        return subset

    def load_centers(self, centers: Centers) -> Backend:
        return create_backend(self.objective, Items(centers), self._get_local_resources())

    def with_cache(self) -> "ChunkedBackend":
        """Its labels and bounds stay in this process, so it suits centers that are items."""
        objective = self.objective
        # Under other centroids, few pairs recur, so a batched distance gains nothing.
        is_useful = objective.is_plain or objective.picks_least_cost or self.cache is not None
        is_cacheable = objective.is_expensive and type(self.shard) is ObjectShard
        if not (is_useful and is_cacheable and self.is_local):
            return self
        if not isinstance(self.cache, DistanceCache):
            memory = self.resources.memory // 2
            self.cache = DistanceCache(self.shard.items, objective, memory)
            self.cache.has_zero_diagonal = self._has_zero_diagonal
        shard = CachedShard(self.mapper, self.cache, self.resources.budget.is_limited)
        cached = ChunkedBackend(LocalSource(shard), self.resources)
        cached.cache = self.cache
        return cached

    def cache_sites(self, sites: Centers) -> None:
        if isinstance(self.cache, DistanceCache):
            self.cache.add_sites(sites)

    def assume_zero_diagonal(self) -> None:
        self._has_zero_diagonal = True

    @property
    def has_cache(self) -> bool:
        return self.shard.is_proxy

    def find_cached_columns(self) -> Ints:
        shard = self.shard
        return shard.find_cached_columns() if isinstance(shard, CachedShard) else np.arange(0)

    def find_duplicates(self) -> Ints | None:
        return self.shard.find_duplicates() if isinstance(self.shard, CachedShard) else None

    def compute_centers(self, centers: Centers, labels: Handle, weights: Handle | None) -> Centers:
        sums = self._compute_sums(labels, weights, len(centers))
        clusters = np.flatnonzero(sums[:, COUNT])
        if not len(clusters):
            return centers.copy()
        return update_centers(self, centers, clusters, sums, lambda: labels, weights)[0]

    def average_terms(
        self, labels: Handle, weights: Handle | None, k: int
    ) -> tuple[Floats, Floats]:
        sums = self._compute_sums(labels, weights, k)
        clusters = np.flatnonzero(sums[:, COUNT])
        return sums[:, WEIGHT], compute_means(self, clusters, sums, lambda: labels, weights)

    def finish_centers(self, centers: Centers, clusters: Ints, means: Floats) -> Centers:
        return finish_centers(self, centers, clusters, means)[0]

    def create_state(
        self,
        centers: Centers,
        weights: Handle | None,
        *,
        hint: Hint | None = None,
        strategy: AssignmentStrategy | None = None,
        keeps_bounds: bool = True,
    ) -> ChunkedState:
        if strategy is not None:
            return ChunkedState(self, StrategyAssignment(self, strategy), centers, weights)
        labels = hint and InitialLabels(np.asarray(hint.labels), np.asarray(hint.distances))
        memory = self.resources.memory if keeps_bounds else 0
        is_budgeted = self.resources.budget.is_limited
        if keeps_bounds and not is_budgeted and self.objective.fold:
            from kmeans.backends.chunked.native import create_native_state

            if state := create_native_state(self, centers, weights):
                return state
        assignment = Assignment(self.mapper, len(centers), memory, labels, is_budgeted)
        return ChunkedState(self, assignment, centers, weights)

    def create_seeding(
        self, seeds: Ints | Centers, weights: Handle | None, trim: float
    ) -> ChunkedSeeding:
        create = CompiledSeeding if self.objective.fold else ChunkedSeeding
        return create(self, seeds, get_weights(weights), trim)

    def run_subproblems(
        self,
        task: Callable[[Backend, Handle, J], R],
        groups: Sequence[Handle],
        jobs: Sequence[J],
        *,
        releases_gil: bool,
        min_memory: int = 0,
    ) -> list[R]:
        concurrency = min(self.resources.workers.count, max(len(jobs), 1))
        memory = self.resources.memory // concurrency
        # Only this process can enforce max_calls.
        if not self.resources.budget.is_limited and memory >= min_memory:
            wrapped = [(task, job, memory, self.magnitude) for job in jobs]
            rows = [np.asarray(group) for group in groups]
            return self.mapper.map_groups(_run_subproblem, rows, wrapped, releases_gil)
        if self.source.runner is None:
            return [task(self, group, job) for group, job in zip(groups, jobs, strict=True)]
        return [
            task(self.take_rows(group), np.arange(len(group)), job)
            for group, job in zip(groups, jobs, strict=True)
        ]

    def _get_local_resources(self) -> Resources:
        if self.source.runner and self.objective.fold:  # Faster than a round trip to the cluster.
            return replace(self.resources, workers=Workers(1, None))
        return self.resources

    def _compute_sums(self, labels: Handle, weights: Handle | None, k: int) -> Floats:
        parts = self.compute_partial_sums(np.asarray(labels), get_weights(weights), k)
        return merge_sums(None, parts, k)


def _run_subproblem(
    shard: Shard, rows: Ints, wrapped: tuple[Callable[[Backend, Handle, J], R], J, int, float]
) -> tuple[R, int]:
    task, job, memory, magnitude = wrapped
    backend = ChunkedBackend(LocalSource(shard), Resources(memory=memory))
    backend.magnitude = magnitude
    return task(backend, rows, job), backend.resources.budget.calls
