"""The data, distance and centroid operations of the torch back end."""

from collections.abc import Hashable, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kmeans.arithmetic.blocks import split_rows, take_optional
from kmeans.arithmetic.choices import Choices, choose_columns
from kmeans.backends.base import CenterLayout, Nearest
from kmeans.backends.dense.encoding import select_precision
from kmeans.backends.dense.shard import DenseShard
from kmeans.backends.host import HostBackend, are_indices, get_weights
from kmeans.backends.resources import Resources
from kmeans.backends.state import Centers, Handle
from kmeans.backends.torch.rows import TensorRows
from kmeans.backends.torch.search import TensorCenters
from kmeans.backends.torch.sums import ClusterSums, ValueRange
from kmeans.capabilities.objective import Objective
from kmeans.data.items import Items
from kmeans.data.tensors import DeviceRows, create_device_error, to_host
from kmeans.data.vectors import as_matrix
from kmeans.errors import format_value
from kmeans.folds.expression import compute_column_factors, is_difference_power_sum
from kmeans.protocols import Floats, Fold, Ints

_MAX_COST_ENTRIES = 1 << 22  # Of a block of the cost matrix on the host.


class TorchItems(HostBackend):
    """All arithmetic on rows runs on the device. Handles are arrays on the host."""

    is_local = True  # Also for rows that are uploaded in blocks: free memory must change no result.

    def __init__(self, objective: Objective, items: Items, resources: Resources) -> None:
        assert items.device is not None
        self.objective = objective
        self.resources = resources
        self._fold = _require_supported(objective, items, items.device)
        source = items.values
        if isinstance(source, np.ndarray) and source.dtype == object:
            source = as_matrix(source)
        # This shard validates centers and reports errors, exactly as a fit on the CPU does.
        self._shard = DenseShard(objective, self._fold, Items(source[:1]))
        rows = TensorRows(source, items.device, objective.encode is not None, resources.memory)
        self.rows = rows.with_precision(self._shard.precision)
        self._validate_rows(items.columns)
        self._promote_precision(self._shard.select_precision(self._code_range.high))
        self._check_magnitude(self._code_range.high)
        origin = self.rows.origin
        if origin is not None and not self._code_range.high and (source[:] != origin).any():
            raise self._create_range_error()  # Every difference has underflowed.

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def feature_count(self) -> float:
        return self.rows.feature_count

    def take_rows(self, indices: Ints | Handle) -> Self:
        subset = copy(self)
        subset.rows = self.rows.take_rows(np.asarray(indices))
        if self._skipped is not None:
            subset._skipped = self._skipped[np.asarray(indices)]
        return subset

    def load_centers(self, centers: Centers) -> Self:
        loaded = copy(self)
        loaded.rows = self.rows.with_source(centers)
        loaded._validate_rows(None)
        return loaded

    def get_items(self, indices: Ints) -> Centers:
        return np.asarray(self.rows.get_items(indices), self._shard.precision)

    def prepare_centers(
        self, centers: Sequence[Any] | NDArray[Any], name: str = "centers", rounds: bool = False
    ) -> Centers:
        validated, precision = self._shard.prepare_centers(centers, name, rounds)
        self._promote_precision(precision)
        matrix = as_matrix(validated).astype(self._shard.precision, copy=False)
        self._reject_skipped(matrix, name)
        magnitude = float(self.rows.encode(matrix).abs().amax())
        self._check_magnitude(max(magnitude, self._code_range.high))
        return matrix

    def layout_centers(self, centers: Centers) -> TensorCenters:
        codes = self.rows.encode(centers)
        factors = compute_column_factors(self._fold)
        return TensorCenters(
            codes, None if factors is None else self.rows.upload(factors).to(codes)
        )

    def get_layout(self, centers: Centers, cache: dict[Hashable, Any]) -> TensorCenters:
        key = self.rows.device, self._shard.layout_key
        if key not in cache or self.rows.origin is not None:
            cache[key] = self.layout_centers(self.prepare_centers(centers))
        layout: TensorCenters = cache[key]
        if layout.codes.dtype == torch.float64:
            self._promote_precision(np.dtype(np.float64))
        return layout

    def find_skipped(self) -> NDArray[np.bool_] | None:
        return self._skipped

    def compute_pairwise(
        self, rows: Ints | Centers | None, columns: Ints | Centers | CenterLayout
    ) -> Floats:
        centers = self.resolve_centers(columns)
        selected = self.rows
        if rows is not None:
            selected = selected.take_rows(rows) if are_indices(rows) else selected.with_source(rows)
        self.count_calls(len(selected) * len(centers))
        matrix = np.empty((len(selected), len(centers)), self._shard.precision)
        for block in selected.split_blocks(len(selected), len(centers) * selected.feature_count):
            reduced = centers.compute_reduced(selected.load_codes(block))
            matrix[block] = self.objective.reduced_to_distances(to_host(reduced))
        return matrix

    def compute_reduced_paired(self, centers: Centers | CenterLayout, labels: Ints) -> Floats:
        columns = self.rows.upload(labels)[:, None]
        return self.compute_reduced(self.resolve_centers(centers), columns)[:, 0]

    def compute_reduced(self, centers: TensorCenters, columns: Tensor) -> Floats:
        """The reduced distances from each item to the centers in its row of ``columns``."""
        rows = self.rows
        self.count_calls(columns.numel())
        reduced = centers.codes.new_empty(columns.shape)
        for block in rows.split_blocks(len(rows), columns.shape[1] * rows.feature_count):
            reduced[block] = centers.compute_reduced(rows.load_codes(block), columns[block])
        return np.asarray(to_host(reduced), self._shard.precision)

    def search_centers(self, centers: TensorCenters, count: int) -> Tensor:
        """Each item's ``count`` nearest centers, on the device."""
        self.count_calls(len(self) * len(centers))
        return centers.find_nearest(self.rows, count)

    def find_nearest(self, centers: Centers | CenterLayout) -> Nearest:
        layout = self.resolve_centers(centers)
        labels, distances = self.find_top_k(layout, min(len(layout), 2))
        second = distances[:, 1] if len(layout) > 1 else np.full_like(distances[:, 0], np.inf)
        return Nearest(labels[:, 0].copy(), distances[:, 0].copy(), second.copy())

    def find_top_k(self, centers: CenterLayout, neighbor_count: int) -> tuple[Ints, Floats]:
        layout = self.resolve_centers(centers)
        labels = self.search_centers(layout, neighbor_count)
        self.resources.budget.calls -= labels.numel()  # The search has counted these pairs.
        reduced = self.compute_reduced(layout, labels)
        return to_host(labels.int()), self.objective.reduced_to_distances(reduced)

    def predict_labels(self, centers: CenterLayout) -> Handle:
        return np.asarray(
            to_host(self.search_centers(self.resolve_centers(centers), 1)[:, 0].int())
        )

    def compute_cost_matrix(
        self, indices: Ints, centers: Centers, factors: Floats | None
    ) -> Floats:
        costs = self.compute_pairwise_costs(indices, centers)
        return costs if factors is None else costs * factors[:, None]

    def find_cheapest(
        self,
        indices: Ints,
        centers: Centers,
        factors: Floats | None,
        offsets: Floats,
        labels: Ints | None,
    ) -> Choices:
        parts = []
        for block in split_rows(len(indices), len(centers), _MAX_COST_ENTRIES):
            costs = self.compute_cost_matrix(indices[block], centers, take_optional(factors, block))
            block_labels = None if labels is None else labels[block]
            parts.append(choose_columns(costs, offsets, block_labels, compiled=True))
        return Choices(*map(np.concatenate, zip(*parts, strict=True)))

    def compute_centers(self, centers: Centers, labels: Handle, weights: Handle | None) -> Centers:
        totals, means = self.average_terms(labels, weights, len(centers))
        return self.finish_centers(centers, np.flatnonzero(totals), means)

    def average_terms(
        self, labels: Handle, weights: Handle | None, k: int
    ) -> tuple[Floats, Floats]:
        sums = self.create_sums(weights, k)
        sums.set_labels(self.rows.upload(np.asarray(labels)))
        return sums.weights, sums.compute_means(np.flatnonzero(sums.weights))

    def finish_centers(self, centers: Centers, clusters: Ints, means: Floats) -> Centers:
        assert self.objective.finish is not None
        updated = centers.copy()
        if len(clusters):
            updated[clusters] = self.objective.finish(means)
        return updated

    def create_sums(self, weights: Handle | None, k: int) -> ClusterSums:
        """The sums of k empty clusters."""
        return ClusterSums(self.rows, self._code_range, get_weights(weights), k)

    def resolve_centers(self, given: Ints | Centers | CenterLayout) -> TensorCenters:
        """The layout of centers that are given in any form."""
        if isinstance(given, np.ndarray):
            return self.layout_centers(self.get_items(given) if are_indices(given) else given)
        assert isinstance(given, TensorCenters)
        return given

    def count_calls(self, count: int) -> None:
        """Charge ``count`` distances to the budget, or raise if it does not allow them."""
        self.resources.budget.require_calls(count)
        self.resources.budget.calls += count

    def _validate_rows(self, columns: tuple[Hashable, ...] | None) -> None:
        """Find the range of the codes and the skipped items. Raises for an invalid item."""
        rows = self.rows
        highs = torch.empty(len(rows), dtype=rows.dtype, device=rows.device)
        lows = []
        for block in rows.split_blocks(len(rows), 1):
            magnitudes = rows.load_codes(block).abs()
            highs[block] = magnitudes.amax(1)
            lows.append(magnitudes.masked_fill_(magnitudes == 0, torch.inf).amin())
        self._code_range = ValueRange(float(torch.stack(lows).amin()), float(highs.amax()))
        self._skipped: NDArray[np.bool_] | None = None
        is_invalid = ~highs.isfinite()
        if self.objective.skips:
            self._skipped = to_host(highs == 0) if (highs == 0).any() else None
        elif self.objective.encode:
            is_invalid |= highs == 0
        indices = to_host(is_invalid.nonzero()[:1, 0])
        if len(indices):
            invalid = Items(rows.get_items(indices), columns)
            DenseShard(self.objective, self._fold, invalid, indices).compute_magnitude(slice(0, 1))
            raise self._create_range_error()

    def _promote_precision(self, precision: np.dtype[Any] | None) -> None:
        shard = self._shard.promote_precision(precision)
        if shard is not self._shard:
            self._shard = shard
            self.rows = self.rows.with_precision(shard.precision)
            self._validate_rows(None)

    def _check_magnitude(self, magnitude: float) -> None:
        """Raise if codes need float64, which the device lacks."""
        narrow = np.dtype(np.float32)
        arguments = self.objective, self._fold, narrow, self.rows.feature_count, magnitude
        if self.rows.dtype == torch.float32 and select_precision(*arguments) != narrow:
            raise self._create_range_error()

    def _create_range_error(self) -> ValueError:
        return ValueError(
            "The squares of the values are out of the range of float32, and the device "
            f"{self.rows.device!r} has no float64. Rescale the items, nearer to 1."
        )


def _require_supported(objective: Objective, items: Items, device: str) -> Fold:
    """The distance's fold, or an error unless both functions compute what this back end does."""
    if not isinstance(items.values, np.ndarray | DeviceRows):
        raise create_device_error(device, "A sparse matrix or a Dask collection")
    fold = objective.fold
    probe: Any = np.array([[3.0, -4.0]])
    is_supported = fold is not None and fold.root == 2 and is_difference_power_sum(fold, 2)
    if is_supported and objective.encode:
        is_cosine = objective.kind == "directions"
        is_supported = is_cosine and np.array_equal(objective.encode(probe), probe / 5)
    if fold is None or not is_supported:
        raise create_device_error(device, f"The distance {format_value(objective.distance)}")
    if objective.centroid is not None:
        terms = objective.terms if objective.uses_matrices else None
        if not (
            terms and (terms is objective.encode if objective.encode else terms(probe) is probe)
        ):
            subject = f"{format_value(objective.distance)} with {format_value(objective.centroid)}"
            raise create_device_error(device, subject)
    return fold
