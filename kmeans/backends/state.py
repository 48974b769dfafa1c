"""The state that a back end keeps between the steps of an algorithm, and the values it returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kmeans.protocols import Floats, Ints


class Handle(Protocol):
    """An array that a back end owns. Only its length can be read without that back end."""

    def __len__(self) -> int: ...


Centers: TypeAlias = NDArray[Any]
"""A matrix with a row for each center, or a 1-D array of objects. It is never modified."""

MAX_BATCH_SECONDS = 0.05
"""Bounds the delay of the progress bar and of the log."""


class Hint(NamedTuple):
    """Each item's nearest center and its distance to it, known from the initialization."""

    labels: Handle
    distances: Handle


class Iteration(NamedTuple):
    """The record of one update and assignment."""

    centers: Centers
    reassigned_count: int
    moved_count: int
    seconds: float
    fingerprint: bytes = b""
    """A hash of the clusters' members afterwards."""


@dataclass(frozen=True)
class Snapshot:
    """Centers, with their exact assignment and cost. Outliers keep their nearest label."""

    centers: Centers
    labels: Handle
    distances: Handle
    outliers: Handle | None
    weights: Handle | None
    """The effective weights, which are 0 for outliers."""
    cost: float
    sizes: Floats
    """The number of items of positive effective weight in each cluster."""
    cluster_weights: Floats


class AssignmentStrategy(Protocol):
    """A rule that replaces nearest-center assignment. It runs on the host."""

    def assign_labels(self, centers: Centers) -> Ints:
        """Each item's cluster, as a new int32 array."""


class ClusterState(ABC):
    """Centers, the items' labels, and any bounds and sums that speed up the next iteration."""

    centers: Centers
    weights: Handle | None
    """The effective weights, which are 0 for outliers."""
    changed_clusters: Ints
    """The non-empty clusters whose members changed since the last update."""
    reassigned_fraction: float
    """The mean fraction of its weight that a cluster exchanged since the last update."""
    empty_count: int

    @property
    @abstractmethod
    def sizes(self) -> Floats:
        """As in `Snapshot`."""

    @property
    @abstractmethod
    def fingerprint(self) -> bytes:
        """As in `Iteration`."""

    @abstractmethod
    def get_labels(self) -> Handle:
        """The current labels, valid until the next assignment."""

    @abstractmethod
    def compute_distances(self) -> Handle:
        """Each item's exact distance to its center."""

    @abstractmethod
    def compute_centers(self, clusters: Ints) -> tuple[Centers, int]:
        """A copy of the centers with non-empty ``clusters`` recomputed, and how many moved."""

    @abstractmethod
    def set_centers(self, centers: Centers, *, is_update: bool = False) -> int:
        """Assign the items to k other centers, and return how many changed clusters.

        An update resets `changed_clusters` first. Otherwise each replaced center joins them.
        """

    @abstractmethod
    def set_outliers(self, outliers: Handle) -> None:
        """Give the marked items weight 0, and restore the weight of all others."""

    @abstractmethod
    def take_snapshot(self) -> Snapshot:
        """An immutable copy of the state, with its exact cost."""

    def run_iterations(self, max_count: int, tol: float) -> list[Iteration]:
        """Update and assign at least once, and at most ``max_count`` times.

        Returns early if a cluster is empty, if `reassigned_fraction` is at most ``tol``, which
        includes convergence, or after about 50 ms.
        """
        iterations: list[Iteration] = []
        start_time = perf_counter()
        deadline = start_time + MAX_BATCH_SECONDS
        for _ in range(max_count):
            centers, moved_count = self.compute_centers(self.changed_clusters)
            reassigned_count = self.set_centers(centers, is_update=True)
            end_time = perf_counter()
            seconds = end_time - start_time
            iterations.append(
                Iteration(centers, reassigned_count, moved_count, seconds, self.fingerprint)
            )
            if self.empty_count or self.reassigned_fraction <= tol or end_time > deadline:
                break
            start_time = end_time
        return iterations


class SeedingState(ABC):
    """Each item's nearest seed so far. With ``trim``, the current outliers are never selected."""

    @abstractmethod
    def sample_rows(self, count: int, rng: np.random.Generator) -> Ints:
        """Draw items with replacement, by weighted cost; none if every cost is 0."""

    @abstractmethod
    def select_farthest(self) -> Ints:
        """The farthest item of positive weighted cost; none if there is no such item."""

    @abstractmethod
    def get_costs(self, indices: Ints) -> Floats:
        """The unweighted costs of some items."""

    @abstractmethod
    def score_candidates(self, candidates: Ints | Centers) -> None:
        """Compute which items each candidate would capture, for later calls of `add_center`."""

    @abstractmethod
    def add_center(self, contenders: list[int]) -> int:
        """Add the best of some scored candidates as a seed, and return its candidate index."""

    def add_centers(
        self, indices: Ints, thresholds: Floats, trial_count: int, max_count: int
    ) -> list[int]:
        """Add up to ``max_count`` seeds, each the best of the next ``trial_count`` contenders.

        Scored candidate c is a contender if the cost of item ``indices[c]`` is then positive, and
        at least ``thresholds[c]``. Returns the candidate indices of the new seeds.
        """
        winners: list[int] = []
        contenders = []
        costs = self.get_costs(indices)
        for position, threshold in enumerate(thresholds.tolist()):
            cost = costs.item(position)
            if cost >= threshold and cost > 0:
                contenders.append(position)
            if len(contenders) == trial_count:
                winners.append(self.add_center(contenders))
                if len(winners) == max_count:
                    break
                contenders = []
                costs = self.get_costs(indices)
        return winners

    @abstractmethod
    def get_hint(self) -> Hint:
        """The assignment to the seeds, in the order in which they were added."""
