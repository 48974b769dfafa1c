"""The states of the torch back end. An iteration transfers only per-cluster values."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kmeans.arithmetic.blocks import find_changed_rows
from kmeans.backends.seeding import HostSeeding
from kmeans.backends.shard import Captures
from kmeans.backends.state import AssignmentStrategy, Centers, ClusterState, Handle, Hint, Snapshot
from kmeans.backends.torch.items import TorchItems
from kmeans.data.tensors import to_host
from kmeans.protocols import Floats, Ints


class TorchState(ClusterState):
    """Keeps the labels and the sums on the device."""

    _labels: Tensor
    _distances: Floats | None

    def __init__(
        self,
        backend: TorchItems,
        centers: Centers,
        weights: Handle | None,
        hint: Hint | None,
        strategy: AssignmentStrategy | None,
    ) -> None:
        self.weights = weights
        self._backend = backend
        self._strategy = strategy
        self._item_weights = weights
        self._outliers: NDArray[np.bool_] | None = None
        self._outlier_mask: Tensor | None = None
        self._sums = backend.create_sums(weights, len(centers))
        self._exchanged = np.zeros(len(centers))
        self._is_replaced = np.zeros(len(centers), bool)
        self._assign_items(centers, hint)

    @property
    def sizes(self) -> Floats:
        return self._sums.counters[:, 0].astype(np.float64)

    @property
    def fingerprint(self) -> bytes:
        return self._sums.counters.tobytes()

    def get_labels(self) -> Handle:
        return np.asarray(to_host(self._labels.int()))

    def compute_distances(self) -> Handle:
        if self._distances is None:
            reduced = self._backend.compute_reduced(self._layout, self._labels[:, None])
            self._distances = self._backend.objective.reduced_to_distances(reduced[:, 0])
        return self._distances

    def compute_centers(self, clusters: Ints) -> tuple[Centers, int]:
        means = self._sums.compute_means(clusters)
        updated = self._backend.finish_centers(self.centers, clusters, means)
        return updated, int(np.count_nonzero(find_changed_rows(self.centers, updated)))

    def set_centers(self, centers: Centers, *, is_update: bool = False) -> int:
        if is_update:
            self._exchanged[:] = 0
            self._is_replaced[:] = False
        else:
            self._is_replaced |= find_changed_rows(self.centers, centers)
        previous = self._labels
        self._assign_items(centers)
        return int((self._labels != previous).sum())

    def set_outliers(self, outliers: Handle) -> None:
        self._outliers = np.asarray(outliers)
        self._outlier_mask = self._backend.rows.upload(self._outliers)
        weights = 1.0 if self._item_weights is None else np.asarray(self._item_weights)
        self.weights = np.where(self._outliers, 0.0, weights)
        self._update_sums()

    def take_snapshot(self) -> Snapshot:
        distances = self.compute_distances()
        return Snapshot(
            self.centers,
            self.get_labels(),
            distances,
            self._outliers,
            self.weights,
            self._backend.compute_cost(distances, self.weights),
            self.sizes,
            self._sums.weights,
        )

    def _assign_items(self, centers: Centers, hint: Hint | None = None) -> None:
        backend = self._backend
        layout = backend.layout_centers(centers)
        if self._strategy is not None:
            self._labels = backend.rows.upload(self._strategy.assign_labels(centers))
        elif hint is not None:
            self._labels = backend.rows.upload(np.asarray(hint.labels))
        else:
            self._labels = backend.search_centers(layout, 1)[:, 0]
        self.centers = centers
        self._layout = layout
        self._distances = None
        self._update_sums()

    def _update_sums(self) -> None:
        labels = self._labels
        if self._outlier_mask is not None:
            labels = labels.masked_fill(self._outlier_mask, -1)
        self._exchanged += self._sums.set_labels(labels)
        is_empty = self.sizes == 0
        changed = np.flatnonzero(((self._exchanged > 0) | self._is_replaced) & ~is_empty)
        # A replaced center alone gives a negligible fraction, which does not count as convergence.
        fractions = np.maximum(self._exchanged[changed] / self._sums.weights[changed], 1e-300)
        self.changed_clusters = changed
        self.empty_count = int(is_empty.sum())
        self.reassigned_fraction = float(fractions.sum()) / len(is_empty)


class TorchSeeding(HostSeeding):
    """Finds captures on the device. It synchronizes per batch of candidates, not per seed."""

    _backend: TorchItems

    def score_candidates(self, candidates: Ints | Centers) -> None:
        rows = self._backend.rows
        centers = self._backend.resolve_centers(candidates)
        self._backend.count_calls(len(rows) * len(centers))
        limits = rows.upload(self._reduced).to(rows.dtype)
        pair_parts = []
        reduced_parts = []
        for block in rows.split_blocks(len(rows), len(centers)):
            codes = rows.load_codes(block)
            pairs = centers.find_closer(codes, limits[block])
            reduced = codes.new_empty(len(pairs))
            for span in rows.split_blocks(len(pairs), 1):
                paired_codes = codes[pairs[span, 0]]
                reduced[span] = centers.compute_reduced(paired_codes, pairs[span, 1:])[:, 0]
            pairs[:, 0] += block.start
            pair_parts.append(pairs)
            reduced_parts.append(reduced)
        pairs = torch.cat(pair_parts)
        reduced = torch.cat(reduced_parts)
        captured = (reduced < limits[pairs[:, 0]]).nonzero()[:, 0]
        captured = captured[pairs[captured, 1].argsort(stable=True)]
        indices, columns = to_host(pairs[captured].T.contiguous())
        boundaries = columns.searchsorted(np.arange(len(centers) + 1))
        values = np.asarray(to_host(reduced[captured]), self._reduced.dtype)
        self._set_captures([Captures(boundaries, indices, values)])
