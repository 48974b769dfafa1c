"""The `ClusterState` of a chunked back end: per-cluster sums, merged from each chunk's part."""

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.blocks import find_changed_rows
from kmeans.arithmetic.threaded import copy_array
from kmeans.backends.chunked.assignment import Assignment
from kmeans.backends.chunked.distances import ChunkedItems
from kmeans.backends.chunked.update import update_centers
from kmeans.backends.host import get_weights
from kmeans.backends.state import AssignmentStrategy, Centers, ClusterState, Handle, Snapshot
from kmeans.backends.sums import (
    COUNT,
    MEMBERSHIP_HASH,
    REASSIGNED_WEIGHT,
    WEIGHT,
    PartialSums,
    merge_sums,
    select_loop,
    summarize_changes,
    update_peaks,
)
from kmeans.protocols import Floats, Ints

_NEGLIGIBLE_WEIGHT = 1e-300  # Marks a cluster as changed, without counting toward `tol`.
_MIN_DIVIDED_SUMS = 1 << 18
_SUM_SECONDS = 3e-10


class StrategyAssignment:
    """The counterpart of `Assignment` for labels that an `AssignmentStrategy` chooses."""

    _labels: Ints

    def __init__(self, backend: ChunkedItems, strategy: AssignmentStrategy) -> None:
        self._backend = backend
        self._strategy = strategy
        self._centers: Centers | None = None

    def get_labels(self) -> Ints:
        """Each item's center."""
        return self._labels

    def assign_items(self, centers: Centers, weights: Floats | None) -> list[PartialSums]:
        """Relabel the items, and return the chunks' partial sums."""
        previous = None if self._centers is None else self._labels
        self._centers = centers
        self._labels = self._strategy.assign_labels(centers)
        return self._backend.compute_partial_sums(self._labels, weights, len(centers), previous)

    def recompute_sums(self, weights: Floats | None) -> list[PartialSums]:
        """The partial sums that build the current sums from zero."""
        assert self._centers is not None
        return self._backend.compute_partial_sums(self._labels, weights, len(self._centers))

    def compute_distances(self) -> Floats:
        """Each item's distance to its center."""
        assert self._centers is not None
        return np.asarray(self._backend.compute_paired(self._centers, self._labels))


class ChunkedState(ClusterState):
    """Keeps a row of sums for each cluster, in the columns that `kmeans.backends.sums` names."""

    def __init__(
        self,
        backend: ChunkedItems,
        assignment: Assignment | StrategyAssignment,
        centers: Centers,
        weights: Handle | None,
    ) -> None:
        self.centers = centers
        self.weights = weights
        self._backend = backend
        self._assignment = assignment
        self._item_weights = get_weights(weights)
        self._outliers: NDArray[np.bool_] | None = None
        self._distances: Floats | None = None
        self._peaks = np.zeros((len(centers), 3))
        self._changed = np.empty(len(centers), np.int64)
        self._summary = np.empty(4)
        self._sums = merge_sums(
            None, assignment.assign_items(centers, self._item_weights), len(centers)
        )
        self._update_counters()

    @property
    def sizes(self) -> Floats:
        return self._sums[:, COUNT].copy()

    @property
    def fingerprint(self) -> bytes:
        return self._sums[:, COUNT : MEMBERSHIP_HASH + 1].tobytes()

    def get_labels(self) -> Handle:
        return self._assignment.get_labels()

    def compute_distances(self) -> Handle:
        if self._distances is None:
            self._distances = self._assignment.compute_distances()
        return self._distances

    def compute_centers(self, clusters: Ints) -> tuple[Centers, int]:
        if not len(clusters):
            return self.centers, 0
        return update_centers(
            self._backend, self.centers, clusters, self._sums, self.get_labels, self.weights
        )

    def set_centers(self, centers: Centers, *, is_update: bool = False) -> int:
        if is_update:
            self._sums[:, REASSIGNED_WEIGHT] = 0
        else:
            self._sums[find_changed_rows(self.centers, centers), REASSIGNED_WEIGHT] += (
                _NEGLIGIBLE_WEIGHT
            )
        self.centers = centers
        parts = self._assignment.assign_items(centers, get_weights(self.weights))
        self._distances = None
        merge_sums(self._sums, parts, len(centers))
        self._update_counters()
        return sum([part.reassigned_count for part in parts])

    def set_outliers(self, outliers: Handle) -> None:
        previous = self._outliers
        mask = np.asarray(outliers)
        self._outliers = mask
        if previous is not None and np.array_equal(previous, mask):
            return
        item_weights = self._item_weights
        self.weights = np.where(mask, 0.0, 1.0 if item_weights is None else item_weights)
        # In the sums, an outlier is an item that has moved to no cluster.
        labels = self._assignment.get_labels()
        old_labels = labels if previous is None else np.where(previous, -1, labels)
        new_labels = np.where(mask, -1, labels)
        k = len(self.centers)
        parts = self._backend.compute_partial_sums(new_labels, item_weights, k, old_labels)
        merge_sums(self._sums, parts, k)
        self._update_counters()

    def take_snapshot(self) -> Snapshot:
        distances = self.compute_distances()
        # A search holds two snapshots, which are most of the memory where the items are on disk.
        is_narrow = not self._backend.is_local and len(self.centers) < 1 << 14
        return Snapshot(
            self.centers,
            copy_array(self._assignment.get_labels(), np.int16 if is_narrow else np.int32),
            distances,
            self._outliers,
            self.weights,
            self._backend.compute_cost(distances, self.weights),
            self.sizes,
            self._sums[:, WEIGHT].copy(),
        )

    def _update_counters(self) -> None:
        objective = self._backend.objective
        sums = self._sums
        update = select_loop(update_peaks, objective, sums)
        if sums.size < _MIN_DIVIDED_SUMS:
            update(sums, self._peaks)
        else:
            from kmeans.kernels.team import ByRow, map_rows

            arrays = ByRow(sums), ByRow(self._peaks)
            map_rows(update, *arrays, row_count=len(sums), seconds=sums.size * _SUM_SECONDS)
        summarize = select_loop(summarize_changes, objective, sums)
        summarize(sums, self._peaks, self._changed, self._summary)
        self._read_summary()

    def _read_summary(self) -> None:
        """Set the public counters, and recompute the sums if cancellation has cost digits."""
        changed_count, empty_count, has_cancelled, self.reassigned_fraction = self._summary.tolist()
        self.empty_count = int(empty_count)
        self.changed_clusters = self._changed[: int(changed_count)].copy()
        if has_cancelled:
            sums = self._sums
            reassigned_weights = sums[:, REASSIGNED_WEIGHT].copy()
            sums[:] = 0
            merge_sums(sums, self._assignment.recompute_sums(get_weights(self.weights)), len(sums))
            # Every cluster counts as changed in the new sums, which resets all the peaks.
            self._peaks[:] = 0
            self._update_counters()
            sums[:, REASSIGNED_WEIGHT] = reassigned_weights
            self._update_counters()
