"""Items as float rows on a device: stored there if they fit, and otherwise uploaded in blocks."""

from copy import copy
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kmeans.arithmetic.blocks import split_rows
from kmeans.data.tensors import DeviceRows, supports_float64, to_host, to_tensor
from kmeans.protocols import Floats, Ints

Selection: TypeAlias = slice | Tensor
"""Rows, as a slice or as indices on the device."""

_MIN_BLOCK_BYTES = 1 << 14
_TEMPORARY_COUNT = 4  # The block-sized tensors that an operation holds at once.
_ORIGIN_SAMPLE_SIZE = 64


class TensorRows:
    """The *codes* of some items: their values as floats, with unit norm if it ``normalizes``."""

    def __init__(
        self, source: NDArray[Any] | DeviceRows, device: str, normalizes: bool, memory: int
    ) -> None:
        self.device = device
        self.feature_count: int = source.shape[1]
        self.dtype = torch.float32
        self.origin: Floats | None = None
        """Subtracted on the host before float64 values are rounded for a device without them."""
        self._source = source
        self._normalizes = normalizes
        self._memory = memory
        self._indices: Ints | None = None  # The rows of the source, for a subset.
        self._codes: Tensor | None = None

    def __len__(self) -> int:
        return len(self._source if self._indices is None else self._indices)

    def with_precision(self, precision: np.dtype[Any]) -> Self:
        """The same items in that precision, or in the highest that the device has."""
        rows = copy(self)
        rows._codes = None
        source = self._source
        if precision == np.float64 and supports_float64(self.device):
            rows.dtype = torch.float64
        elif precision == np.float64 and isinstance(source, np.ndarray) and not self._normalizes:
            sample = source[:: 1 + len(source) // _ORIGIN_SAMPLE_SIZE].astype(np.float64)
            rows.origin = np.nan_to_num(np.sort(sample, axis=0)[len(sample) // 2])
        if isinstance(source, DeviceRows) and self._indices is None and not self._normalizes:
            tensor = source.tensor
            if tensor.dtype == rows.dtype and str(tensor.device) == self.device:
                rows._codes = tensor
                return rows
        rows._store_codes(rows, None)
        return rows

    def take_rows(self, indices: Ints) -> Self:
        """Some of the items."""
        rows = copy(self)
        rows._indices = indices if self._indices is None else self._indices[indices]
        rows._codes = None
        rows._store_codes(self, self.upload(indices))
        return rows

    def with_source(self, source: NDArray[Any]) -> Self:
        """Other items, under the same encoding."""
        rows = copy(self)
        rows._source = source
        rows._indices = None
        rows._codes = self.encode(source)
        return rows

    def get_items(self, indices: Ints) -> NDArray[Any]:
        """Some of the items as they were given, on the host."""
        return self._source[indices if self._indices is None else self._indices[indices]]

    def load_codes(self, selection: Selection) -> Tensor:
        """The codes of some rows. They may be a view of the caller's tensor."""
        if self._codes is not None:
            return self._codes[selection]
        rows: Any = to_host(selection)
        if self._indices is not None:
            rows = self._indices[rows]
        if isinstance(self._source, np.ndarray):
            return self.encode(self._source[rows])
        tensor = self._source.tensor
        return self.encode(tensor[to_tensor(rows, str(tensor.device))])

    def encode(self, values: NDArray[Any] | Tensor) -> Tensor:
        """The codes of any rows. A zero vector stays zero."""
        if isinstance(values, np.ndarray):
            with np.errstate(over="ignore", invalid="ignore"):  # The back end validates the codes.
                shifted = values if self.origin is None else values - self.origin
                is_wide = self.dtype == torch.float64
                values = self.upload(np.asarray(shifted, np.float64 if is_wide else np.float32))
        codes = values.to(self.device, self.dtype)
        if not self._normalizes:
            return codes
        tiny = torch.finfo(self.dtype).tiny
        # Division by the largest value keeps the squares from overflowing or underflowing.
        codes = codes / codes.abs().amax(1, keepdim=True).clamp_min(tiny)
        return codes / sum_last_axis(codes.square()).sqrt().clamp_min(tiny)[:, None]

    def upload(self, values: NDArray[Any]) -> Tensor:
        """An array as a tensor on the device, which must not be modified."""
        tensor: Tensor = to_tensor(values, self.device)
        return tensor

    def split_blocks(self, row_count: int, entries_per_row: int) -> list[slice]:
        """Blocks of rows whose temporaries fit in the memory budget."""
        block_bytes = max(self._memory // _TEMPORARY_COUNT, _MIN_BLOCK_BYTES)
        width = max(entries_per_row, self.feature_count)
        return split_rows(row_count, width, block_bytes // self.dtype.itemsize)

    def _store_codes(self, parent: "TensorRows", indices: Tensor | None) -> None:
        """Copy rows of ``parent`` to the device, if they take at most half of its free memory."""
        shape = len(self), self.feature_count
        size = shape[0] * shape[1] * self.dtype.itemsize
        if size > self._memory and 2 * size > _get_free_memory(self.device):
            return
        codes = torch.empty(shape, dtype=self.dtype, device=self.device)
        for block in self.split_blocks(len(self), 1):
            codes[block] = parent.load_codes(block if indices is None else indices[block])
        self._codes = codes


def sum_last_axis(terms: Tensor) -> Tensor:
    """A pairwise sum, which overwrites ``terms``.

    Unlike that of ``Tensor.sum``, its order does not depend on the other dimensions, so neither
    does a distance on the rows with which it is computed.
    """
    width = terms.shape[-1]
    while width > 1:
        half = width // 2
        terms[..., :half].add_(terms[..., width - half : width])
        width -= half
    return terms[..., 0].clone()


def _get_free_memory(device: str) -> int:
    """The bytes that can still be allocated on a device; 0 if it does not report them."""
    module = torch.get_device_module(torch.device(device).type)
    if hasattr(module, "mem_get_info"):
        cached = module.memory_reserved(device) - module.memory_allocated(device)
        return int(module.mem_get_info(device)[0] + cached)
    if hasattr(module, "recommended_max_memory"):
        return int(module.recommended_max_memory() - module.current_allocated_memory())
    return 0
