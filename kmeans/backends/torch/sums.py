"""Per-cluster sums in int64 fixed point. Integer atomics commute, so the sums are reproducible."""

from math import ceil, frexp, ldexp, log2
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kmeans.backends.torch.rows import TensorRows
from kmeans.data.tensors import supports_float64, to_host
from kmeans.protocols import Floats, Ints

_MAX_RANGE_BITS = 128  # Codes so much smaller than the largest lose digits in a sum.


class ValueRange(NamedTuple):
    """Bounds on the absolute values that are not zero."""

    low: float
    high: float

    @property
    def bits(self) -> int:
        """The binary logarithm of their ratio."""
        return frexp(self.high)[1] - frexp(min(self.low, self.high))[1]


class _FixedPointSums:
    """A matrix of sums, each in as many int64 *limbs* as ``bits`` below ``high`` need."""

    def __init__(self, rows: TensorRows, shape: tuple[int, int], high: float, bits: int) -> None:
        self._exponent = frexp(high)[1]
        self._limb_bits = 61 - len(rows).bit_length()
        limb_count = ceil(bits / self._limb_bits)
        self.limbs = torch.zeros((limb_count, *shape), dtype=torch.int64, device=rows.device)

    def add_rows(self, values: Tensor, *destinations: tuple[Tensor, int]) -> None:
        """For each pair of indices and a sign, add the rows of ``values`` at those indices."""
        remainder = values * ldexp(1, -self._exponent)
        for limb in self.limbs:
            digits = remainder.mul_(ldexp(1, self._limb_bits)).long()
            remainder.frac_()
            for indices, sign in destinations:
                limb.index_add_(0, indices, digits, alpha=sign)

    def read_rows(self, indices: Tensor | slice) -> Floats:
        """Some of the sums, in float64 on the host."""
        limbs = self.limbs[:, indices]
        limbs = limbs if supports_float64(str(limbs.device)) else limbs.cpu()
        total = torch.zeros_like(limbs[0], dtype=torch.float64)
        for limb in reversed(limbs.unbind()):
            total.add_(limb).mul_(ldexp(1, -self._limb_bits))
        return np.asarray(to_host(total.mul_(ldexp(1, self._exponent))))


class ClusterSums:
    """The sums of k clusters, which are updated for the items that move.

    An item's *slot* is its label plus 1, or 0 if it is in no cluster.

    Attributes:
        counters: Each cluster's size, and the sum of its members' hashed indices.
        weights: Each cluster's weight.
    """

    def __init__(
        self, rows: TensorRows, code_range: ValueRange, weights: Floats | None, k: int
    ) -> None:
        self._rows = rows
        self._slots: Tensor | None = None
        self._item_weights = None
        self._is_weightless = None
        self._weight_unit = 1.0
        weight_bits = 1
        code_bits = min(code_range.bits, _MAX_RANGE_BITS) + _get_significand_bits(rows.dtype)
        if weights is not None:
            self._weight_unit = ldexp(1, frexp(weights.max())[1])
            scaled = weights / np.float64(self._weight_unit)
            min_weight = float(scaled.min(where=weights > 0, initial=1))
            self._item_weights = rows.upload(scaled)[:, None]
            limits = torch.finfo(self._item_weights.dtype)
            if min_weight < limits.tiny / limits.eps**2:
                raise ValueError(
                    f"The smallest positive weight is {min_weight:.1g} times the largest, which "
                    f"underflows on the device {rows.device!r}. Set such weights to 0."
                )
            self._is_weightless = self._item_weights[:, 0] == 0
            range_bits = ValueRange(min_weight, 1).bits
            weight_bits = range_bits + _get_significand_bits(self._item_weights.dtype)
            code_bits += range_bits
        self._terms = _FixedPointSums(rows, (k + 1, rows.feature_count), code_range.high, code_bits)
        self._weights = _FixedPointSums(rows, (k + 1, 1), 1, weight_bits)
        self._exchanged = _FixedPointSums(rows, (k + 1, 1), 1, weight_bits)
        self._counters = torch.zeros((k + 1, 2), dtype=torch.int64, device=rows.device)

    def set_labels(self, labels: Tensor) -> Floats:
        """Move the items to these clusters, or with -1 to none.

        Returns the weight that entered or left each cluster.
        """
        rows = self._rows
        slots = labels + 1
        if self._is_weightless is not None:
            slots.masked_fill_(self._is_weightless, 0)
        previous = self._slots
        moved = (slots if previous is None else slots != previous).nonzero()[:, 0]
        self._exchanged.limbs.zero_()
        for block in rows.split_blocks(len(moved), 2 * rows.feature_count):
            indices = moved[block]
            destinations = [(slots[indices], 1)]
            if previous is not None:
                destinations.append((previous[indices], -1))
            self._move_rows(indices, destinations)
        self._slots = slots
        self.counters: Ints = to_host(self._counters)[1:].copy()
        self.weights = self._read_weights(self._weights)
        return self._read_weights(self._exchanged)

    def compute_means(self, clusters: Ints) -> Floats:
        """The weighted mean of the codes in each of some non-empty clusters, plus their origin."""
        means = self._terms.read_rows(self._rows.upload(clusters + 1))
        means /= self.weights[clusters, None] / self._weight_unit
        return means if self._rows.origin is None else means + self._rows.origin

    def _move_rows(self, indices: Tensor, destinations: list[tuple[Tensor, int]]) -> None:
        terms = self._rows.load_codes(indices)
        if self._item_weights is None:
            weights = terms.new_ones((len(indices), 1))
        else:
            weights = self._item_weights[indices]
            terms = terms * weights
        self._terms.add_rows(terms, *destinations)
        self._weights.add_rows(weights, *destinations)
        self._exchanged.add_rows(weights, *((slots, 1) for slots, _ in destinations))
        hashes = (indices + 1) * 0x9E3779B1 & 0xFFFFFFFF
        hashes = (hashes ^ hashes >> 15) * 0x2C1B3C6D & 0xFFFFFFFF
        counters = torch.stack([torch.ones_like(hashes), hashes], dim=1)
        for slots, sign in destinations:
            self._counters.index_add_(0, slots, counters, alpha=sign)

    def _read_weights(self, sums: _FixedPointSums) -> Floats:
        return sums.read_rows(slice(1, None))[:, 0] * self._weight_unit


def _get_significand_bits(dtype: torch.dtype) -> int:
    return 1 - int(log2(torch.finfo(dtype).eps))
