"""Distances between rows of floats, with one kernel call per chunk."""

from collections.abc import Hashable
from math import ceil, log2
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.blocks import Rows, count_rows, split_range
from kmeans.backends.dense.assigner import predict_quantized
from kmeans.backends.dense.index import FlatIndex, can_use_index
from kmeans.backends.dense.quantizer import should_quantize_once
from kmeans.backends.dense.rows import VALUE_SECONDS, FloatRows
from kmeans.backends.shard import Captures
from kmeans.kernels.candidates import score_candidates
from kmeans.kernels.deferral import try_fast_path
from kmeans.kernels.pairwise import estimate_scan_seconds, fill_paired, fill_pairwise, find_nearest
from kmeans.kernels.panels import get_panel_size, make_panels
from kmeans.kernels.program import Split
from kmeans.kernels.simd.lanes import TILE_ROWS
from kmeans.kernels.team import ByRow, get_current_team, map_rows
from kmeans.protocols import Floats, Ints

_MAX_CHUNK_VALUES = 1 << 19  # For items that are converted on each access.
_MAX_BLOCK_COUNT = 128
_CAPTURES_PER_ITEM = 16  # Buffer size in seeding. If a job exceeds it, the scan repeats.
# Approximate times on one core. They only size jobs, so a factor of two does not matter.
_ROW_SECONDS = 1.5e-9
_BYTE_SECONDS = 2e-11
_TERM_BYTE_SECONDS = 5e-12
_MAX_QUERY_SECONDS = 1e-3  # More work is faster on threads.
_MAX_QUERY_LABELS = 256  # For more, a scan for only the nearest center amortizes its setup.
_NEGLIGIBLE_SECONDS = 10e-6  # About the Python time of a query.
_SCANNED_FRACTION = 0.15  # Of the rows, in a typical pass.
_JOB_SECONDS = 10e-6  # In a typical pass.
_MIN_JOB_ROWS = 256  # With fewer, the tiles of a group scan are mostly padding.
# For up to this many blocks, each should take at least this long in a typical pass.
_BLOCK_SECONDS = (2, 25e-6), (4, 100e-6), (16, 200e-6), (64, 1e-3)


class DenseShard(FloatRows):
    """Rows under a distance with a `Fold`."""

    min_job_seconds = 60e-6

    def compute_pairwise(
        self, rows: Rows, centers: "DenseShard", out: Floats | None = None
    ) -> Floats:
        out = np.empty((count_rows(rows), len(centers)), self.precision) if out is None else out
        panels = centers.get_derived(_build_panels)
        arguments = self.formula, ByRow(self.get_codes(rows)), panels, ByRow(out)
        seconds = estimate_scan_seconds(len(out), panels)
        map_rows(fill_pairwise, *arguments, row_count=len(out), seconds=seconds)
        return self.validate_results(out, rows, centers)

    def compute_paired(self, rows: Rows, centers: "DenseShard", columns: Ints) -> Floats:
        if isinstance(rows, np.ndarray) and np.array_equal(rows, np.arange(len(rows))):
            rows = slice(0, len(rows))  # Saves a copy of wide centers that have all moved.
        out = np.empty(len(columns), self.precision)
        labels = ByRow(np.require(columns, np.int32, ["C", "W"]))
        inputs = self.formula, ByRow(self.get_codes(rows)), centers.get_codes(), labels
        seconds = len(out) * (self.feature_count + 8) * VALUE_SECONDS
        map_rows(fill_paired, *inputs, ByRow(out), row_count=len(out), seconds=seconds)
        return self.validate_results(out, rows, centers)

    def find_nearest(self, rows: Rows, centers: "DenseShard") -> tuple[Ints, Floats, Floats]:
        panels = centers.get_derived(_build_panels)
        labels, first, second = find_nearest(self.formula, self.get_codes(rows), panels)
        return labels, self.validate_results(first, rows, centers), second

    def find_top_k(
        self, rows: slice, centers: "DenseShard", neighbor_count: int
    ) -> tuple[Ints, Floats]:
        if not can_use_index(self, neighbor_count):
            return super().find_top_k(rows, centers, neighbor_count)
        return centers.get_derived(FlatIndex).search(self.get_codes(rows), neighbor_count)

    def query(self, items: NDArray[Any], neighbor_count: int) -> tuple[Ints, Floats] | None:
        codes = self._encode_small_query(items, neighbor_count)
        return None if codes is None else self.get_derived(FlatIndex).search(codes, neighbor_count)

    def query_labels(self, items: NDArray[Any]) -> Ints | None:
        codes = self._encode_small_query(items, 1)
        if codes is None:
            return None
        # Without the index, a scan takes whole tiles of rows.
        seconds = max(len(codes), TILE_ROWS) * self.estimate_row_seconds(len(self))
        neighbors = try_fast_path(
            ("index", self.formula.type_name, self.precision, len(self)),
            max(seconds / 2 - _NEGLIGIBLE_SECONDS, 0.0),
            lambda: self.get_derived(FlatIndex).search(codes, 1),
        )
        if neighbors is None:
            return find_nearest(self.formula, codes, self.get_derived(_build_panels))[0]
        return neighbors[0].reshape(-1)

    def _encode_small_query(self, items: NDArray[Any], neighbor_count: int) -> Floats | None:
        is_small = 0 < len(items) * self.estimate_row_seconds(len(self)) < _MAX_QUERY_SECONDS
        is_small &= neighbor_count > 1 or len(items) <= _MAX_QUERY_LABELS
        is_supported = is_small and can_use_index(self, neighbor_count)
        return self.encode_query(items) if is_supported else None

    def predict_labels(self, rows: slice, centers: "DenseShard") -> tuple[Ints, float]:
        if not (
            self.formula.may_fail or should_quantize_once(self, count_rows(rows), len(centers))
        ):
            # The scan comes first, so that loading the rows overlaps with arithmetic.
            return super().predict_labels(rows, centers)
        magnitude = self.compute_magnitude(rows)
        if self.formula.may_fail or self.select_precision(magnitude) != self.precision:
            return self.find_nearest(rows, centers)[0], magnitude
        labels = try_fast_path(
            ("quantized", self.formula.type_name, self.precision, len(centers)),
            count_rows(rows) * self.estimate_row_seconds(len(centers)) / 2,
            lambda: predict_quantized(self, rows, centers),
        )
        return self.find_nearest(rows, centers)[0] if labels is None else labels, magnitude

    def score_candidates(
        self,
        rows: slice,
        labels: Ints,
        reduced: Floats,
        candidates: Self,
        thresholds: Floats | None,
    ) -> tuple[Captures, int]:
        panels = candidates.get_derived(_build_panels)
        if thresholds is None:
            panel_thresholds = np.zeros((len(panels), labels.max() + 1), self.precision)
        else:
            by_candidate = np.ascontiguousarray(thresholds.T)
            spans = split_range(len(candidates), get_panel_size(self.precision))
            minima = [by_candidate[span].min(axis=0) for span in spans]
            panel_thresholds = np.ascontiguousarray(minima, self.precision)
        team = get_current_team()
        seconds = estimate_scan_seconds(len(labels), panels)
        step = team.get_job_size(len(labels), seconds, _MIN_JOB_ROWS)
        job_count = ceil(len(labels) / step)
        seeds = [Split(np.require(array, None, "W"), step) for array in (labels, reduced)]
        inputs = self.formula, Split(self.get_codes(rows), step), panels, *seeds, panel_thresholds
        boundaries = np.empty((job_count, panels.shape[0] * panels.shape[2] + 2), np.int64)
        capacity = 0
        required = _CAPTURES_PER_ITEM * step
        while required > capacity:
            capacity = required
            size = job_count * capacity
            captures = Captures(
                boundaries, np.empty(size, np.int64), np.empty(size, self.precision)
            )
            outputs = Split(boundaries, 1), *(Split(array, capacity) for array in captures[1:])
            call = score_candidates, *inputs, Split(rows.start, step), *outputs
            team.run_phase(job_count, call, seconds=seconds)
            required = int(boundaries[:, -1].max())
        boundaries += capacity * np.arange(job_count)[:, None]
        if self.formula.may_fail or team.size == 1:  # A task's result may be pickled.
            captures = captures.compact()
            self.validate_results(captures.reduced, captures.rows, candidates)
        return captures, len(labels) * len(candidates)

    @property
    def layout_key(self) -> Hashable:
        return super().layout_key, self.feature_count

    @property
    def result_type(self) -> np.dtype[Any]:
        return self.precision

    def prunes_seeding(self, seed_count: int) -> bool:
        return seed_count > 8  # With fewer seeds, the thresholds rarely prune a whole panel.

    def estimate_row_seconds(self, k: int) -> float:
        term_count = (k + get_panel_size(self.precision) / 2) * (self.feature_count + 4)
        byte_seconds = self.feature_count * _BYTE_SECONDS + term_count * _TERM_BYTE_SECONDS
        return float(_ROW_SECONDS + self.precision.itemsize * byte_seconds)

    def get_max_chunk_size(self, k: int) -> int:
        value_count = _MAX_CHUNK_VALUES if self._codes is None else 8 * _MAX_CHUNK_VALUES
        return max(256, value_count // (self.feature_count + 8))

    def get_block_size(self, item_count: int, k: int) -> int:
        seconds = item_count * (_ROW_SECONDS + _SCANNED_FRACTION * self.estimate_row_seconds(k))
        # Each block's sums are as large as the centers, and are merged in every pass.
        block_count = max(min(count, seconds / minimum) for count, minimum in _BLOCK_SECONDS)
        block_count = min(block_count, max(4, item_count / (4 * k)))
        min_count = min(item_count * self.feature_count / (2 * _MAX_CHUNK_VALUES), _MAX_BLOCK_COUNT)
        block_count = max(block_count, min_count, 1)
        # A power of two leaves no thread idle.
        job_size = self.get_job_size(k)
        return -(-item_count // (job_size << round(log2(block_count)))) * job_size

    def get_job_size(self, k: int) -> int:
        """The rows in each job of a native pass. A block is a whole number of jobs."""
        row_count = _JOB_SECONDS / (_ROW_SECONDS + _SCANNED_FRACTION * self.estimate_row_seconds(k))
        return max(1 << round(log2(max(row_count, 1))), _MIN_JOB_ROWS)


def _build_panels(centers: DenseShard) -> Floats:
    return make_panels(centers.get_codes())
