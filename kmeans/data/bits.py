"""Bit vectors: rows of 0 and 1, packed bytes or RDKit vectors, as words for popcount."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kmeans.errors import BadItemError, format_value
from kmeans.protocols import Floats, Ints

_WORD_SECONDS = 3e-9  # To count the bits of a word. It only sizes jobs.
_WEIGHTED_WORD_SECONDS = 12e-9
_MIN_STRIP_CENTERS = 8  # Fewer would leave most lanes empty, so the items take the lanes.


@dataclass(frozen=True, eq=False)
class BitRows:
    """A batch of bit vectors. The kernels are imported on use.

    Attributes:
        words: For each vector, the bytes of `numpy.packbits`, padded with zeros.
        counts: The number of set bits in each vector.
        bit_count: The length of a vector.
        is_jaccard: Whether distances are Jaccard's, or else Hamming's.
    """

    words: NDArray[np.int64]
    counts: Floats
    bit_count: int
    is_jaccard: bool = False

    @classmethod
    def from_bytes(cls, packed: NDArray[Any], bit_count: int) -> Self:
        """Copy a matrix of bytes."""
        from kmeans.kernels.bits import count_bits

        row_count, byte_count = packed.shape
        padded = np.zeros((row_count, byte_count + -byte_count % 8), np.uint8)
        padded[:, :byte_count] = packed
        words = padded.view(np.int64)
        return cls(words, count_bits(words), bit_count)

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, rows: Ints | slice, /) -> Self:
        words = self.words[rows] if isinstance(rows, slice) else self.words.take(rows, axis=0)
        counts = np.ascontiguousarray(self.counts[rows])
        return type(self)(np.ascontiguousarray(words), counts, self.bit_count, self.is_jaccard)

    def unpack(self) -> NDArray[np.uint8]:
        """The vectors as rows of 0 and 1."""
        return np.unpackbits(self.words.view(np.uint8), axis=1, count=self.bit_count)

    def compute_pairwise(self, centers: "BitRows", out: Floats | None = None) -> Floats:
        """The matrix of distances. It may be written to ``out``."""
        from kmeans.kernels.bits import fill_pairwise

        self._check_length(centers)
        if len(centers) < min(len(self), _MIN_STRIP_CENTERS):
            return np.ascontiguousarray(centers.compute_pairwise(self).T)
        matrix = np.empty((len(self), len(centers))) if out is None else out
        if matrix.size:
            fill_pairwise(*self._get_kernel_arguments(centers), matrix)
        return matrix

    def compute_pairs(self, centers: "BitRows", rows: Ints, columns: Ints) -> Floats:
        """The entries of `compute_pairwise` at ``rows`` and ``columns``."""
        from kmeans.kernels.bits import count_common_bits

        self._check_length(centers)
        common = count_common_bits(self.words, centers.words, rows, columns)
        union = self.counts[rows] + centers.counts[columns] - common
        return np.asarray((union - common) / (np.maximum(union, 1) if self.is_jaccard else 1))

    def find_nearest(self, rows: Ints, centers: "BitRows") -> tuple[Ints, Floats, Floats]:
        """The nearest center of each of ``rows``, and its two smallest distances."""
        from kmeans.kernels.bits import find_nearest

        self._check_length(centers)
        labels, first, second = find_nearest(*self._get_kernel_arguments(centers), rows)
        return labels.astype(np.int32), first, second

    def compute_majorities(self, groups: list[Ints], weights: Floats | None) -> Self:
        """For each group of rows, each bit's value of greater weight; in a tie, the first row's."""
        from kmeans.kernels.bits import fill_majorities
        from kmeans.kernels.team import ByRow, map_rows

        rows = np.concatenate(groups, dtype=np.intp)
        row_weights = np.empty(0) if weights is None else weights[rows].astype(np.float64)
        boundaries = np.cumsum([0, *map(len, groups)])
        words = np.empty((len(groups), self.words.shape[1]), np.int64)
        word_seconds = _WORD_SECONDS if weights is None else _WEIGHTED_WORD_SECONDS
        seconds = len(rows) * words.shape[1] * word_seconds
        by_group = map(ByRow, (boundaries[:-1], boundaries[1:], words))
        inputs = self.words, rows, row_weights
        map_rows(fill_majorities, *inputs, *by_group, row_count=len(groups), seconds=seconds)
        return self.from_bytes(words.view(np.uint8), self.bit_count)

    def _get_kernel_arguments(
        self, centers: "BitRows"
    ) -> tuple[Floats, Floats, Floats, Floats, bool, Floats]:
        from kmeans.kernels.bits import STRIP_SIZE
        from kmeans.kernels.panels import allocate_aligned

        dtype = np.dtype(np.float64)
        strip = allocate_aligned((self.words.shape[1] + 2) * STRIP_SIZE, dtype)
        vectors = self.words.view(dtype), self.counts, centers.words.view(dtype), centers.counts
        return *vectors, self.is_jaccard, strip.reshape(-1, STRIP_SIZE)

    def _check_length(self, centers: "BitRows") -> None:
        if self.bit_count != centers.bit_count and len(self) and len(centers):
            raise ValueError(
                f"The items have {self.bit_count} bits, but the centers have {centers.bit_count}. "
                "Make them equally long. With packed=True, each value is a byte of 8 bits."
            )


def is_rdkit_vector(item: object) -> bool:
    """Whether this is a bit vector of RDKit, which is not imported."""
    return hasattr(item, "ToBitString") and hasattr(item, "SetBitsFromList")


def pack_binary_matrix(matrix: NDArray[Any]) -> BitRows | None:
    """The rows of a numeric matrix; `None` unless every value is 0 or 1."""
    if not (_is_in_range(matrix[:1], 1) and _is_in_range(matrix, 1)):  # One row usually decides.
        return None
    flags = matrix if matrix.itemsize == 1 else matrix != 0
    return BitRows.from_bytes(np.packbits(flags, axis=1), matrix.shape[1])


def read_bit_rows(items: Sequence[Any] | NDArray[Any], is_packed: bool) -> BitRows:
    """Encode bit vectors of one length. Raises `BadItemError` for any other item."""
    if not len(items):
        return BitRows.from_bytes(np.empty((0, 0), np.uint8), 0)
    if not is_packed and all(map(is_rdkit_vector, items)) and len(set(map(len, items))) == 1:
        text = "".join([item.ToBitString() for item in items]).encode()
        items = np.frombuffer(text, np.uint8).reshape(len(items), -1) == ord("1")
    matrix = _as_numbers(items)
    if matrix is not None and matrix.ndim == 2:
        if is_packed and _is_in_range(matrix, 255):
            return BitRows.from_bytes(matrix, 8 * matrix.shape[1])
        if (bits := pack_binary_matrix(matrix)) is not None:
            return bits
    raise _find_invalid_item(items, is_packed)


def build_bit_vectors(bits: BitRows, example: Any, is_packed: bool) -> Sequence[Any]:
    """The vectors, each in the form of the item ``example``."""
    if is_rdkit_vector(example):
        vectors = [type(example)(bits.bit_count) for _ in range(len(bits))]
        for vector, flags in zip(vectors, bits.unpack(), strict=True):
            vector.SetBitsFromList(np.flatnonzero(flags).tolist())
        return vectors
    values = bits.words.view(np.uint8)[:, : len(example)] if is_packed else bits.unpack()
    matrix = values.astype(np.asarray(example).dtype)
    return list(map(type(example), matrix.tolist()) if type(example) in (list, tuple) else matrix)


def _as_numbers(values: Any) -> NDArray[Any] | None:
    with suppress(ValueError):  # The rows differ in length.
        array = np.asarray(values)
        array = np.array(array.tolist()) if array.dtype == object else array
        return array if array.dtype.kind in "biuf" else None
    return None


def _is_in_range(values: NDArray[Any], maximum: int) -> bool:
    """Whether every value is an integer from 0 to ``maximum``."""
    kind = values.dtype.kind
    if kind == "b" or not values.size:
        return True
    is_bounded = values.max() <= maximum and (kind == "u" or values.min() >= 0)
    return bool(is_bounded and (kind != "f" or (values == values.astype(np.uint8)).all()))


def _find_invalid_item(items: Sequence[Any] | NDArray[Any], is_packed: bool) -> BadItemError:
    expected = (
        "a row of bytes from 0 to 255. With packed=True, pass numpy.packbits(rows, axis=1)."
        if is_packed
        else "a set, and not a row of 0 and 1. Convert a list of elements with set(), and counts "
        "with rows > 0. For the rows of numpy.packbits, set packed=True."
    )
    for row, item in enumerate(items):
        values = _as_numbers(item)
        if values is None or values.ndim != 1 or not _is_in_range(values, 255 if is_packed else 1):
            return BadItemError(row, f"is {format_value(item)}, which is not {expected}")
        if len(item) != len(items[0]):
            problem = f"has length {len(item)}, but the first has {len(items[0])}."
            return BadItemError(row, f"{problem} Make bit vectors equally long.")
    return BadItemError(0, f"is {format_value(items[0])}, which is not {expected}")
