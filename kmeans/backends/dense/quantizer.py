"""The input of a scan: the vectors themselves, or a faster int16 copy with a bounded error."""

from math import ceil, inf, sqrt
from typing import NamedTuple

import numpy as np

from kmeans.backends.dense.rows import VALUE_SECONDS, FloatRows
from kmeans.kernels.formula import QUANTIZED, QUANTIZED_PARTIAL
from kmeans.kernels.panels import get_panel_size
from kmeans.kernels.program import Call, Split
from kmeans.kernels.quantized import (
    MAX_NORM,
    MAX_PARTIAL_NORM,
    ROOT_RTOL,
    count_words,
    quantize,
    quantize_partial,
)
from kmeans.kernels.simd.processor import PAIR_PRODUCTS
from kmeans.kernels.team import Team
from kmeans.protocols import Floats, Ints

_SAMPLE_SIZES = range(128, 4096)
_MIN_WORK = 1 << 17  # SIMD multiply-adds in a full pass, to amortize quantization.
_MIN_SINGLE_PASS_BYTES = 512  # Of one feature of all the centers.
_ROW_LOAD_COST = 3  # Of loading an item's exact row from memory, in panel scans.
_RANGE_FACTOR = 1.25  # For items that lie farther out than any in the sample.
_ROW_BYTES = range(48, 1 << 18)  # Shorter rows gain nothing, and longer ones are too coarse.


class QuantizedRows(NamedTuple):
    """Vectors as a scan reads them, and a bound on the error of a distance to one of them."""

    rows: Floats
    error: float


class IdentityQuantizer:
    """Passes the vectors through unchanged."""

    distance_scale = 1.0
    """The factor from true distances to distances between quantized rows."""

    def __init__(self, shard: FloatRows) -> None:
        self.formula = shard.formula.unscaled or shard.formula
        self.feature_count = shard.feature_count
        self.dtype = shard.precision
        self.relative_error = shard.relative_error
        self.absolute_error = shard.absolute_error

    def quantize_items(self, codes: Floats) -> QuantizedRows:
        """An item that is out of range is ambiguous."""
        return QuantizedRows(codes, 0.0)

    def quantize_centers(self, codes: Floats) -> QuantizedRows:
        """The error is infinite if a center is out of range."""
        return QuantizedRows(codes, self.absolute_error)


class Int16Quantizer(IdentityQuantizer):
    """Converts Euclidean vectors to the format of `kmeans.kernels.quantized`."""

    def __init__(self, shard: FloatRows, origin: Floats, radius: float) -> None:
        super().__init__(shard)
        self.dtype = np.dtype(np.float32)
        self.feature_count = count_words(shard.feature_count, shard.skips_missing)
        self.relative_error += ROOT_RTOL
        self._origin = origin
        # Items may have missing values. Centers must have none.
        self._kernel = quantize_partial if shard.skips_missing else quantize
        self.formula = QUANTIZED_PARTIAL if shard.skips_missing else QUANTIZED
        scale = (MAX_PARTIAL_NORM if shard.skips_missing else MAX_NORM) / radius
        self.distance_scale = scale if shard.skips_missing else scale / sqrt(2)
        self._item_scale = np.array([scale])
        self._center_scale = np.array([-scale])

    def quantize_items(self, codes: Floats) -> QuantizedRows:
        return self._quantize_rows(codes, self._item_scale)[0]

    def quantize_centers(self, codes: Floats) -> QuantizedRows:
        quantized, overflow_count = self._quantize_rows(codes, self._center_scale)
        return QuantizedRows(quantized.rows, inf) if overflow_count else quantized

    def fill_items(self, codes: Floats, out: Floats, team: Team) -> float:
        """Write the quantized items to ``out``, and return their error."""
        seconds = codes.size * VALUE_SECONDS
        step = team.get_job_size(len(codes), seconds)
        call, errors = self.plan_call(codes, out, step, are_centers=False)
        team.run_phase(len(errors), call, seconds=seconds)
        return float(errors[:, 0].max())

    def plan_call(
        self, codes: Floats, out: Floats, step: int, *, are_centers: bool
    ) -> tuple[Call, Floats]:
        """The call that fills ``out`` in jobs of ``step`` rows, and the array for their errors."""
        errors = np.empty((ceil(len(codes) / step), 2))
        arrays = Split(codes, step), Split(out.view(np.int16), step), Split(errors, 1)
        scale = self._center_scale if are_centers else self._item_scale
        return (self._kernel, *arrays, self._origin, scale), errors

    def _quantize_rows(self, codes: Floats, scale: Floats) -> tuple[QuantizedRows, float]:
        rows = np.empty((len(codes), self.feature_count), np.float32)
        integers: Ints = rows.view(np.int16)
        errors = np.empty((1, 2))
        self._kernel(codes, integers, errors, self._origin, scale)
        rows.setflags(write=False)
        return QuantizedRows(rows, errors.item(0)), errors.item(1)


def should_quantize(shard: FloatRows, item_count: int, k: int) -> bool:
    """Whether a run is faster with a stored int16 copy of the items."""
    row_bytes = shard.feature_count * shard.precision.itemsize
    work = item_count * shard.feature_count * ceil(k / get_panel_size(shard.precision))
    is_supported = bool(PAIR_PRODUCTS) and shard.formula.is_euclidean
    return is_supported and row_bytes in _ROW_BYTES and work >= _MIN_WORK


def should_quantize_once(shard: FloatRows, item_count: int, k: int) -> bool:
    """Whether quantization is faster even for a single pass."""
    has_many_centers = k * shard.precision.itemsize >= _MIN_SINGLE_PASS_BYTES
    return has_many_centers and item_count > 1000 and should_quantize(shard, item_count, k)


def estimate_saving(
    shard: FloatRows, k: int, scanned_count: float, ambiguous_count: int, quantized_count: int
) -> float:
    """The time that quantization saves, in scans of one item against one quantized panel."""
    panel_count = ceil(k / get_panel_size(np.dtype(np.float32)))
    # Exact vectors take two or four times as long.
    saving_per_item = panel_count * (shard.precision.itemsize / 2 - 1)
    load_cost = _ROW_LOAD_COST * (ambiguous_count + quantized_count)
    return (scanned_count - ambiguous_count) * saving_per_item - load_cost


def fit_quantizer_to_rows(shard: FloatRows, rows: slice, centers: Floats) -> Int16Quantizer | None:
    """`fit_quantizer` for a sample of ``rows``, so that its range covers most of them."""
    row_count = rows.stop - rows.start
    size = min(max(row_count // 256, _SAMPLE_SIZES.start), _SAMPLE_SIZES.stop)
    sample = shard.get_codes(slice(rows.start, rows.stop, ceil(row_count / size)))
    if shard.skips_missing:
        sample = np.where(np.isnan(sample), centers.mean(axis=0), sample)
    return fit_quantizer(shard, sample, centers, _RANGE_FACTOR)


def fit_quantizer(
    shard: FloatRows, sample: Floats, centers: Floats, range_factor: float
) -> Int16Quantizer | None:
    """A quantizer for ``range_factor`` times the vectors' radius; `None` if that is almost 0."""
    origin = np.add.reduce(sample) / len(sample)
    offsets = np.concatenate([sample, centers]) - origin
    squared_radius = float(np.einsum("ij,ij->i", offsets, offsets).max())
    # The square of one quantization step must not underflow in the vectors' own precision.
    if squared_radius < 1e20 * float(np.finfo(shard.precision).tiny):
        return None
    return Int16Quantizer(shard, origin, range_factor * sqrt(squared_radius))
