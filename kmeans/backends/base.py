"""`Backend`: the only interface through which the algorithms reach the items.

Arrays with an entry for each item are `Handle`s, which the back end owns. The algorithms pass
handles from one operation to the next, and read only centers, per-cluster values and samples.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.choices import Choices
from kmeans.backends.resources import Resources
from kmeans.backends.state import (
    AssignmentStrategy,
    Centers,
    ClusterState,
    Handle,
    Hint,
    SeedingState,
    Snapshot,
)
from kmeans.capabilities.objective import Objective
from kmeans.protocols import Floats, Ints, J, R


class CenterLayout(Protocol):
    """Centers in the form in which a back end scans them."""

    def __len__(self) -> int: ...

    def query(self, items: NDArray[Any], neighbor_count: int, /) -> tuple[Ints, Floats] | None:
        """Search for a few raw rows without a back end of them; `None` if that does not apply.

        Returns the labels and the reduced distances of `Backend.find_top_k`.
        """

    def query_labels(self, items: NDArray[Any], /) -> Ints | None:
        """`query` for the labels of `Backend.predict_labels`."""


class Nearest(NamedTuple):
    """Each item's nearest center, and its distances to the nearest two."""

    labels: Handle
    distances: Handle
    second_distances: Handle


class Backend(ABC):
    """Items and an objective. No result depends on the workers, or on how work is divided.

    An argument of type ``Ints | Centers`` is either item indices or centers. ``weights=None`` means
    that every weight is 1. Ties go to the lowest index.
    """

    objective: Objective
    resources: Resources
    is_local: bool
    """Whether random access to the items is fast. If not, searches run on samples."""
    cache: object = None
    """The cache of `with_cache`. A later back end of the same items may take it over."""

    # Data

    @abstractmethod
    def __len__(self) -> int:
        """The number of items."""

    @property
    @abstractmethod
    def feature_count(self) -> float:
        """The mean number of stored values per item; 1 for objects."""

    @abstractmethod
    def take_rows(self, indices: Ints | Handle) -> "Backend":
        """A local back end of some of the items."""

    @abstractmethod
    def load_centers(self, centers: Centers) -> "Backend":
        """A local back end whose items are ``centers``."""

    @abstractmethod
    def get_items(self, indices: Ints) -> Centers:
        """Some of the items, as centers."""

    @abstractmethod
    def prepare_centers(
        self, centers: Sequence[Any] | NDArray[Any], name: str = "centers", rounds: bool = False
    ) -> Centers:
        """Validate centers from elsewhere, which errors refer to as ``name``.

        Unless it ``rounds`` them to the items' precision, the back end adopts theirs if needed.
        """

    @abstractmethod
    def layout_centers(self, centers: Centers) -> CenterLayout:
        """Convert centers once for several calls."""

    def layout_items(self, indices: Ints) -> CenterLayout:
        """Some of the items, as centers for `find_nearest` and `compute_pairwise`."""
        return self.layout_centers(self.get_items(indices))

    @abstractmethod
    def get_layout(self, centers: Centers, cache: dict[Hashable, Any]) -> CenterLayout:
        """`prepare_centers` and `layout_centers`, memoized in ``cache`` across back ends."""

    @abstractmethod
    def find_skipped(self) -> NDArray[np.bool_] | None:
        """The mask of the items that a `Skipping` distance skips; `None` if there are none."""

    # Handles

    @abstractmethod
    def from_numpy(self, values: NDArray[Any]) -> Handle:
        """A handle to ``values``, which must not change afterwards."""

    @abstractmethod
    def to_numpy(self, values: Handle, indices: Ints | None = None) -> NDArray[Any]:
        """All the entries of a handle, or some. The caller must not modify the result."""

    @abstractmethod
    def gather(self, values: Handle, indices: Handle) -> Handle:
        """``values[indices]``."""

    @abstractmethod
    def scatter(self, parts: Sequence[tuple[Handle, Handle, int]], fill: int) -> Handle:
        """``result[indices] = values + offset`` for each such triple, and ``fill`` elsewhere."""

    # Distances

    @abstractmethod
    def compute_pairwise(
        self, rows: Ints | Centers | None, columns: Ints | Centers | CenterLayout
    ) -> Floats:
        """A new matrix of distances from ``rows``, or from all items, to ``columns``."""

    @abstractmethod
    def compute_paired(self, centers: Centers | CenterLayout, labels: Handle) -> Handle:
        """Each item's distance to the center that its label names."""

    @abstractmethod
    def find_nearest(self, centers: Centers | CenterLayout) -> Nearest:
        """Scan all centers for each item. With one center, the second distance is infinite."""

    @abstractmethod
    def find_top_k(self, centers: CenterLayout, neighbor_count: int) -> tuple[Handle, Handle]:
        """The labels and distances of each item's nearest centers: items × neighbor_count."""

    @abstractmethod
    def predict_labels(self, centers: CenterLayout) -> Handle:
        """The labels of `find_nearest`. Validates the items in the same pass."""

    @abstractmethod
    def compute_cost_matrix(
        self, indices: Ints, centers: Centers, factors: Floats | None
    ) -> Floats:
        """The costs of some items, in ascending order, at each center, times their factors."""

    @abstractmethod
    def find_cheapest(
        self,
        indices: Ints,
        centers: Centers,
        factors: Floats | None,
        offsets: Floats,
        labels: Ints | None,
    ) -> Choices:
        """Reduce the rows of `compute_cost_matrix` plus ``offsets``, without storing the matrix.

        The chosen centers are ``labels``, or else the cheapest. An offset beyond the last center
        stands for a center of cost 0.
        """

    def compute_pairwise_costs(self, rows: Ints | None, columns: Ints | Centers) -> Floats:
        """The unweighted costs for the distances of `compute_pairwise`, in float64."""
        return self.objective.compute_costs(
            np.asarray(self.compute_pairwise(rows, columns), np.float64)
        )

    @property
    def has_cache(self) -> bool:
        """Whether this is the result of `with_cache`, whose cache tasks cannot share."""
        return False

    def with_cache(self) -> "Backend":
        """The same items, with each pair of them computed at most once if that saves time."""
        return self

    def cache_sites(self, sites: Centers) -> None:
        """Let the cache hold the distances to these centers too, which need not be items."""
        return

    def assume_zero_diagonal(self) -> None:
        """Let the cache take each item's distance to itself as 0, without a call."""
        return

    def find_cached_columns(self) -> Ints:
        """The items whose distances from all items are cached."""
        return np.arange(0)

    def find_duplicates(self) -> Ints | None:
        """An identifier for each item, equal for duplicates; `None` if none are known."""
        return None

    # Reductions

    @abstractmethod
    def compute_cost(
        self, distances: Handle, weights: Handle | None, power: float | None = None
    ) -> float:
        """The sum of weight × distance ** power in float64; by default the objective's power."""

    @abstractmethod
    def compute_item_costs(self, distances: Handle, weights: Handle | None) -> Handle:
        """The terms of `compute_cost`."""

    @abstractmethod
    def sum_by_cluster(
        self, values: Handle | None, labels: Handle, k: int, weights: Handle | None = None
    ) -> Floats:
        """Each cluster's sum of ``values``, or its size, without label -1 and weight 0."""

    @abstractmethod
    def group_by_cluster(
        self, labels: Handle, weights: Handle | None, groups: Ints
    ) -> list[Handle]:
        """The ascending item indices of each group, where cluster j is in ``groups[j]``.

        Items of label -1 or weight 0 are in no group.
        """

    @abstractmethod
    def sample_rows(
        self, scores: Handle | None, count: int, rng: np.random.Generator, *, replace: bool
    ) -> Ints:
        """Draw items in proportion to ``scores``; fewer than ``count`` if too few are positive."""

    @abstractmethod
    def select_farthest(self, distances: Handle, weights: Handle | None, count: int) -> Ints:
        """Up to ``count`` items of positive distance and weight, farthest first."""

    @abstractmethod
    def select_nearest(self, snapshot: Snapshot) -> Ints:
        """For each cluster that has one, its item of positive weight nearest to the center."""

    @abstractmethod
    def select_exceeding(
        self, snapshot: Snapshot, max_cost: float, max_weight: float, clusters: NDArray[np.bool_]
    ) -> Ints:
        """The inliers whose weighted cost or weight exceeds a limit, or whose cluster is marked."""

    @abstractmethod
    def find_outliers(self, distances: Handle, weights: Handle | None, trim: float) -> Handle:
        """The mask of the farthest items, with at most the fraction ``trim`` of the weight."""

    # Centroids

    @abstractmethod
    def compute_centers(self, centers: Centers, labels: Handle, weights: Handle | None) -> Centers:
        """A copy of ``centers`` with the centroid of each non-empty cluster in its place."""

    @abstractmethod
    def average_terms(
        self, labels: Handle, weights: Handle | None, k: int
    ) -> tuple[Floats, Floats]:
        """For a `Mergeable` centroid: the clusters' weights, and non-empty ones' mean terms."""

    @abstractmethod
    def finish_centers(self, centers: Centers, clusters: Ints, means: Floats) -> Centers:
        """A copy of ``centers`` with those of ``clusters`` made from their mean terms."""

    def find_optimal_centers(
        self, weights: Handle | None, k: int, max_count: int
    ) -> Centers | None:
        """For one column and an objective that `is_separable`: the optimal centers, ascending.

        They are fewer than k if the distinct values of positive weight are, and `None` if those
        are more than ``max_count``.
        """
        from kmeans.backends.univariate import solve_univariate

        values = self.get_items(np.arange(len(self))).ravel()
        item_weights = None if weights is None else self.to_numpy(weights)
        centers = solve_univariate(values, item_weights, k, self.objective.power, max_count)
        return None if centers is None else centers.astype(values.dtype)[:, None]

    # State and search

    @abstractmethod
    def create_state(
        self,
        centers: Centers,
        weights: Handle | None,
        *,
        hint: Hint | None = None,
        strategy: AssignmentStrategy | None = None,
        keeps_bounds: bool = True,
    ) -> ClusterState:
        """Assign the items to ``centers``: by ``strategy``, or else each to its nearest."""

    @abstractmethod
    def create_seeding(
        self, seeds: Ints | Centers, weights: Handle | None, trim: float
    ) -> SeedingState:
        """Begin an incremental initialization from at least one seed."""

    @abstractmethod
    def run_subproblems(
        self,
        task: Callable[["Backend", Handle, J], R],
        groups: Sequence[Handle],
        jobs: Sequence[J],
        *,
        releases_gil: bool,
        min_memory: int = 0,
    ) -> list[R]:
        """Run ``task(backend, indices, job)`` for each group of item indices, concurrently.

        ``backend`` holds the group's items at ``indices``. Concurrent tasks share the memory
        budget. They run one at a time if each would otherwise get less than ``min_memory``.
        """

    def estimate_pass_seconds(self, k: int) -> float | None:
        """The time for one thread to scan k centers for all items, if known without a trial."""
        return None

    def get_max_pass_calls(self, k: int, item_count: int | None = None) -> int:
        """An upper bound on the distance calls to label and cost some items, or all, afresh."""
        return (item_count or len(self)) * (k + 2) + k * (k + 1) * self.objective.allows_pruning
