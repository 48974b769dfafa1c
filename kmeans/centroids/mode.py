"""The centroid of rows of categories."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.blocks import SelectedItems
from kmeans.capabilities.traits import DistanceTraits
from kmeans.centroids.compatibility import check_distance_kind
from kmeans.centroids.grouped import find_center_rows
from kmeans.data.bits import BitRows, build_bit_vectors, is_rdkit_vector, read_bit_rows
from kmeans.data.categories import MISSING_CODE, Categories, FieldLiterals
from kmeans.data.records import Names, build_record, get_field_keys, read_rows
from kmeans.protocols import Batch, Distance, Floats, Ints

Record = TypeVar("Record")

_KINDS = ("categories", "bits")


@dataclass(frozen=True)
class Mode:
    """The most frequent value of each field, which minimises the sum of `Hamming` distances.

    The center has the type of the items: a string for strings, a dict for dicts. Missing values
    count as one category. Of equally frequent values, the one that comes first in the cluster wins.
    After `bind` to a `Hamming` that skips empty records, a center has at least one value.
    After `bind` to a packed one, each bit is a field.
    """

    _literals: FieldLiterals = field(default=None, kw_only=True, repr=False, compare=False)
    _is_packed: bool = field(default=False, kw_only=True, repr=False)

    takes_arrays: ClassVar[bool] = True
    releases_gil: ClassVar[bool] = True

    def __call__(self, items: list[Record], /) -> Record:
        return self.weighted(items, np.ones(len(items)))

    def weighted(self, items: list[Record] | NDArray[Any], weights: Floats, /) -> Record:
        """The value of maximum total weight in each field."""
        return self._compute_from_codes(items, None, weights)

    def _compute_from_codes(
        self, items: list[Record] | NDArray[Any], codes: Batch | None, weights: Floats, /
    ) -> Record:
        """The same as `weighted`, but faster where the codes are those of `Hamming`."""
        if codes is None and (self._is_packed or is_rdkit_vector(items[0])):
            codes = read_bit_rows(items, self._is_packed)
        if isinstance(codes, BitRows):
            majorities = codes.compute_majorities([np.arange(len(codes))], weights)
            return cast("Record", build_bit_vectors(majorities, items[0], self._is_packed)[0])
        if not (
            isinstance(codes, Categories) and set(codes.names) == set(get_field_keys(items[0]))
        ):
            codes = Categories.from_records(items, self._literals)
        mode_rows = codes.find_mode_rows(weights)
        if self._literals is not None:
            _require_one_value(codes, weights, mode_rows)
        return cast("Record", _build_center(items, codes.names, mode_rows))

    def _compute_for_groups(
        self, items: NDArray[Any], codes: object, groups: list[Ints], weights: Floats | None, /
    ) -> Sequence[Any] | None:
        """The center of each group of rows, if the codes are those of `Hamming`."""
        if isinstance(codes, BitRows):
            majorities = codes.compute_majorities(groups, weights)
            return build_bit_vectors(majorities, items[0], self._is_packed)
        if not isinstance(codes, Categories) or any(
            set(codes.names) != set(get_field_keys(items[rows[0]])) for rows in groups
        ):
            return None
        mode_rows = find_center_rows(None, codes, groups, weights)
        if mode_rows is None:
            return None
        modes = codes.codes[np.arange(len(codes.names)), mode_rows]
        if (modes == MISSING_CODE).all(axis=1).any():  # That needs `_require_one_value`.
            return None
        if items.ndim == 2:
            return [_build_center(items, codes.names, rows) for rows in mode_rows.tolist()]
        return [
            _build_center(
                SelectedItems(items, group), codes.names, group.searchsorted(rows).tolist()
            )
            for group, rows in zip(groups, mode_rows, strict=True)
        ]

    def bind(self, distance: Distance[Any], power: float, /) -> Self:
        """A copy that compares values as the distance does, which must be for categories."""
        check_distance_kind(self, distance, _KINDS)
        is_packed = DistanceTraits(distance).kind == "bits"
        return replace(self, _literals=getattr(distance, "_literals", None), _is_packed=is_packed)

    def power_for(self, distance: Distance[Any], /) -> float | None:
        """1 for a distance between categories."""
        return 1.0 if DistanceTraits(distance).kind in _KINDS else None


def _build_center(items: Sequence[Any] | NDArray[Any], names: Names, mode_rows: list[int]) -> Any:
    """The record that takes each field from the item that ``mode_rows`` names."""
    if isinstance(items, np.ndarray):
        return items[mode_rows, np.arange(len(mode_rows))]
    rows = read_rows([items[row] for row in mode_rows], names)
    return build_record(items, names, [row[index] for index, row in enumerate(rows)])


def _require_one_value(batch: Categories, weights: Floats, mode_rows: list[int]) -> None:
    """If every mode is missing, replace the one whose most frequent value adds the least cost."""
    fields = np.arange(len(mode_rows))
    if (batch.codes[fields, mode_rows] != MISSING_CODE).any():
        return
    rows = batch.find_mode_rows(weights, skip_missing=True)
    modes = batch.codes[fields, rows]
    increases = (batch.codes == MISSING_CODE) @ weights - (batch.codes == modes[:, None]) @ weights
    index = int(np.where(modes == MISSING_CODE, np.inf, increases).argmin())
    mode_rows[index] = rows[index]
