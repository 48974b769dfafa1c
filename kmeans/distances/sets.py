"""The distance between sets, or between bit vectors."""

from collections import defaultdict
from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kmeans.data.arguments import check_choice
from kmeans.data.bits import BitRows, read_bit_rows
from kmeans.data.items import to_object_array
from kmeans.data.vectors import is_sparse
from kmeans.errors import BadItemError, format_value
from kmeans.protocols import Floats, Ints

Sets: TypeAlias = NDArray[np.object_]

# With fewer sets than this on one side, intersecting every pair is cheaper than an index.
_MIN_SETS_TO_INDEX = 8
_SET_TYPES = (set, frozenset, Set)  # The abstract class is last, as its check is slow.


@dataclass(frozen=True, kw_only=True, repr=False)
class Jaccard:
    """One minus the fraction of elements that two sets have in common; 0 for two empty sets.

    Items are sets, or else bit vectors of one length: rows of booleans or of 0 and 1, or RDKit
    bit vectors. For those, this is the Tanimoto distance.

    Attributes:
        packed: Whether items are rows of bytes, as `numpy.packbits` returns them.
    """

    packed: bool = False
    _is_cheap: bool = field(default=False, compare=False)

    kind: ClassVar[str] = "sets"
    is_metric: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_choice("packed", self.packed, (False, True))

    def __call__(self, item: Any, center: Any, /) -> float:
        if self.packed or not (isinstance(item, _SET_TYPES) and isinstance(center, _SET_TYPES)):
            return float(self.pairwise(self.encode([item]), self.encode([center]))[0, 0])
        common = len(item & center)
        union = len(item) + len(center) - common
        return (union - common) / max(union, 1)

    def __repr__(self) -> str:
        return f"{type(self).__qualname__}({'packed=True' if self.packed else ''})"

    def prepare(self, items: Sequence[Any], /) -> Self:
        """For bit vectors, a copy that declares the speed of their kernels."""
        has_bits = not is_sparse(items) and self._are_bit_vectors(items)
        return replace(self, _is_cheap=True) if has_bits else self

    @property
    def releases_gil(self) -> bool:
        """Whether it was prepared for bit vectors."""
        return self._is_cheap

    def encode(self, items: Sequence[Any], /) -> Sets | BitRows:
        """The sets in an array, or the bit vectors as words."""
        if self._are_bit_vectors(items):
            return replace(read_bit_rows(items, self.packed), is_jaccard=True)
        for row, item in enumerate(items):
            if not isinstance(item, Set):
                raise BadItemError(
                    row,
                    f"is {format_value(item)}, which is not a set. Convert it with set(), "
                    "or a row of flags with set(numpy.flatnonzero(row)).",
                )
        return to_object_array(items)

    def pairwise(self, items: Sets | BitRows, centers: Sets | BitRows, /) -> Floats:
        """The items × centers matrix of distances."""
        if isinstance(items, BitRows) and isinstance(centers, BitRows):
            return items.compute_pairwise(centers)
        items = _as_sets(items)
        centers = _as_sets(centers)
        if len(items) > len(centers):
            common = _count_intersections(centers, items).T
        else:
            common = _count_intersections(items, centers)
        union = _count_elements(items)[:, None] + _count_elements(centers) - common
        distances: Floats = (union - common) / np.maximum(union, 1)
        return distances

    def pairs(
        self,
        items: Sets | BitRows,
        centers: Sets | BitRows,
        rows: Ints,
        columns: Ints,
        limits: Floats,
        /,
    ) -> Floats:
        """The exact distances of the chosen pairs."""
        if isinstance(items, BitRows) and isinstance(centers, BitRows):
            return items.compute_pairs(centers, rows, columns)
        distances = map(self, _as_sets(items)[rows], _as_sets(centers)[columns])
        return np.fromiter(distances, np.float64, len(rows))

    def _are_bit_vectors(self, items: Sequence[Any]) -> bool:
        return self.packed or (len(items) > 0 and not isinstance(items[0], Set))


def _as_sets(batch: Sets | BitRows) -> Sets:
    if not isinstance(batch, BitRows):
        return batch
    raise ValueError(
        "Jaccard cannot compare sets with bit vectors. Give the items and the centers one form: "
        "convert a list of elements with set(), or a row of flags with set(numpy.flatnonzero(row))."
    )


def _count_elements(sets: Sets) -> Ints:
    return np.fromiter(map(len, sets), np.intp, len(sets))


def _count_intersections(queries: Sets, sets: Sets) -> Ints:
    """The size of the intersection of each of ``queries`` with each of ``sets``."""
    counts = np.zeros((len(queries), len(sets)), np.intp)
    if len(queries) < _MIN_SETS_TO_INDEX:
        for row, query in zip(counts, queries, strict=True):
            row[:] = [len(query & other) for other in sets]
        return counts
    postings: defaultdict[Hashable, list[int]] = defaultdict(list)
    for set_index, other in enumerate(sets):
        for element in other:
            postings[element].append(set_index)
    common_elements = postings.keys() & set().union(*queries)
    inverted_index = {element: np.array(postings[element]) for element in common_elements}
    for row, query in zip(counts, queries, strict=True):
        matches = [inverted_index[element] for element in query if element in inverted_index]
        if matches:
            row[:] = np.bincount(np.concatenate(matches), minlength=len(sets))
    return counts
