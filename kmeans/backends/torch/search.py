"""Exact nearest-center search: a matrix product filters the centers, and differences decide.

The product's error is bounded for the caller's precision settings. So those settings change how
many candidates remain, but no label and no distance.
"""

import os
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from kmeans.backends.torch.rows import Selection, TensorRows, sum_last_axis

# The error of 2 x·c relative to |x|² + |c|², where a product truncates its float32 operands.
_TRUNCATION_ERRORS = {"tf32": 2.0**-9, "high": 2.0**-9, "bf16": 2.0**-6, "medium": 2.0**-6}
_OFFSET_SAMPLE_SIZE = 64
_WIDENING_FACTOR = 4  # Of the candidate count, in each round that does not decide a row.


class TensorCenters:
    """The `CenterLayout` of a device. All distances here are squared."""

    def __init__(self, codes: Tensor, factors: Tensor | None) -> None:
        """``factors`` multiply the differences in each column."""
        self.codes = codes
        self._factors = factors
        sample = codes[:: 1 + len(codes) // _OFFSET_SAMPLE_SIZE]
        # The product's error grows with the norms, so it is taken around the median center.
        self._offset = sample.sort(dim=0).values[len(sample) // 2]
        self._centered = self._subtract(codes, self._offset)
        self._norms = self._centered.square().sum(1)

    def __len__(self) -> int:
        return len(self.codes)

    def query(self, items: NDArray[Any], neighbor_count: int, /) -> None:
        """Arrays on the host are not searched on the device."""

    def query_labels(self, items: NDArray[Any], /) -> None:
        """See `query`."""

    def compute_reduced(self, codes: Tensor, columns: Tensor | None = None) -> Tensor:
        """The distances from each row to all centers, or to those in its row of ``columns``."""
        centers = self.codes if columns is None else self.codes[columns]
        return sum_last_axis(self._subtract(codes[:, None], centers).square_())

    def find_nearest(self, rows: TensorRows, count: int) -> Tensor:
        """The ``count`` nearest centers of each item. Each round synchronizes once."""
        labels = torch.empty((len(rows), count), dtype=torch.int64, device=rows.device)
        pending = torch.arange(len(rows), device=rows.device)
        width = count
        while len(pending):
            is_ambiguous = torch.zeros(len(pending), dtype=torch.bool, device=rows.device)
            for block in rows.split_blocks(
                len(pending), max(len(self), width * rows.feature_count)
            ):
                selection: Selection = block if width == count else pending[block]
                codes = rows.load_codes(selection)
                if width < len(self):
                    columns, is_ambiguous[block] = self._filter_centers(codes, count, width)
                else:
                    columns = torch.arange(len(self), device=rows.device).expand(len(codes), -1)
                if width > 1:
                    columns = columns.sort(dim=1).values  # Ties go to the lowest index.
                    order = self.compute_reduced(codes, columns).argsort(dim=1, stable=True)
                    columns = columns.gather(1, order[:, :count])
                labels[selection] = columns
            pending = pending[is_ambiguous]
            width = min(width * _WIDENING_FACTOR, len(self))
        return labels

    def find_closer(self, codes: Tensor, limits: Tensor) -> Tensor:
        """The pairs (row, center) whose distance may be less than the row's limit, by row."""
        scores, norms, error = self._compute_scores(codes)
        return (scores < (limits - (1 - error) * norms)[:, None]).nonzero()

    def _filter_centers(self, codes: Tensor, count: int, width: int) -> tuple[Tensor, Tensor]:
        """``width`` candidates for each row, and whether they may lack one of its nearest."""
        scores, norms, error = self._compute_scores(codes)
        if width == 1:  # Two minima are faster than topk.
            best, columns = scores.min(1, keepdim=True)
            excluded = scores.scatter_(1, columns, torch.inf).amin(1)
        else:
            best, columns = scores.topk(width + 1, largest=False)
            excluded = best[:, width]
        upper = best[:, :count] + 2 * error * (norms[:, None] + self._norms[columns[:, :count]])
        return columns[:, :width], excluded <= upper.amax(1)

    def _compute_scores(self, codes: Tensor) -> tuple[Tensor, Tensor, float]:
        """Returns ``scores``, the rows' squared ``norms``, and the relative ``error``.

        A distance is at least ``scores + (1 - error) * norms``. It exceeds that by at most
        ``2 * error`` times the sum of the squared norms of the row and the center.
        """
        limits = torch.finfo(codes.dtype)
        error = (codes.shape[1] + 32) * limits.eps + _get_truncation_error(codes)
        centered = self._subtract(codes, self._offset)
        scores = codes.new_empty((len(codes), len(self)))
        # Autocast does not apply to an operation with `out`.
        torch.addmm(self._norms, centered, self._centered.T, beta=1 - error, alpha=-2, out=scores)
        return scores, centered.square_().sum(1), error

    def _subtract(self, codes: Tensor, others: Tensor) -> Tensor:
        differences = codes - others
        return differences if self._factors is None else differences.mul_(self._factors)


def _get_truncation_error(codes: Tensor) -> float:
    """The error that the caller's settings allow in a matrix product. They are only read."""
    if codes.dtype == torch.float64:
        return 0.0
    device_type = codes.device.type
    library: Any = torch.backends.cuda if device_type == "cuda" else torch.backends.mkldnn
    # TF32 is assumed where settings outside of these may apply.
    is_known = device_type in ("cpu", "cuda") and os.getenv("NVIDIA_TF32_OVERRIDE", "0") == "0"
    default = 0.0 if is_known else _TRUNCATION_ERRORS["tf32"]
    if torch.__version__ < "2.9":  # It has one setting for all devices.
        return _TRUNCATION_ERRORS.get(torch.get_float32_matmul_precision(), default)
    return _TRUNCATION_ERRORS.get(library.matmul.fp32_precision, default)
