"""The distance between rows of categories, or between bit vectors."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import itemgetter, ne
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from kmeans.data.arguments import check_choice
from kmeans.data.bits import BitRows, is_rdkit_vector, pack_binary_matrix, read_bit_rows
from kmeans.data.categories import (
    MISSING_CODE,
    Categories,
    Codes,
    FieldLiterals,
    as_numeric_matrix,
    get_category_key,
    match_literals,
)
from kmeans.data.columns import find_distinct_texts
from kmeans.data.records import get_field_keys, read_rows
from kmeans.data.schema_inference import get_column_type, read_all_columns
from kmeans.data.tables import check_not_row_index
from kmeans.data.text import infer_literals
from kmeans.data.vectors import is_sparse
from kmeans.errors import BadItemError
from kmeans.kernels.deferral import try_fast_path
from kmeans.protocols import Floats, Ints

_MIN_COMPILED_VALUES = 1 << 16  # Rows × centers × fields. NumPy is as fast on fewer.
_MAX_COMPILED_FIELDS = 255  # The kernel counts in bytes.
_SAVED_VALUE_SECONDS = 4e-10


@dataclass(frozen=True, kw_only=True, repr=False)
class Hamming:
    """The number of fields in which two items differ. With `Mode`, this is k-modes.

    Items are tuples, lists, strings or array rows of one length, or else dicts or dataclasses,
    whose fields are matched by name. Values must be hashable. All missing values (`None`, NaN, NaT,
    ``pandas.NA``) are one category, equal to itself.

    A fit on records compares categories as `Gower` does, and a record with no value gets label -1.
    Items that are strings are compared exactly. Array rows of booleans or of 0 and 1, and RDKit bit
    vectors, are compared by popcount.

    Attributes:
        packed: Whether items are rows of bytes, as `numpy.packbits` returns them. Each bit is then
            a field.
    """

    packed: bool = False
    _literals: FieldLiterals = field(default=None, compare=False)

    is_metric: ClassVar[bool] = True
    _is_cheap: ClassVar[bool] = True
    releases_gil: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_choice("packed", self.packed, (False, True))

    def __repr__(self) -> str:
        return f"{type(self).__qualname__}({'packed=True' if self.packed else ''})"

    @property
    def kind(self) -> str:
        """``"bits"`` if `packed`, and otherwise ``"categories"``."""
        return "bits" if self.packed else "categories"

    def __call__(self, item: Any, center: Any, /) -> float:
        if self._requires_bits([item]) or self._requires_bits([center]):
            return float(self.pairwise(self.encode([item]), self.encode([center]))[0, 0])
        names = get_field_keys(center)
        literals = match_literals(self._literals, names)
        rows = [read_rows([record], names, exact=True)[0] for record in (item, center)]
        return float(sum(map(ne, *(map(get_category_key, row, literals) for row in rows))))

    def prepare(self, items: Sequence[Any], /) -> Self:
        """A copy that compares records by canonical keys. A prepared distance is unchanged."""
        if self._literals is not None or is_sparse(items) or not len(items):
            return self
        if isinstance(items[0], str) or self._requires_bits(items):
            return self
        if as_numeric_matrix(items) is not None:
            return replace(self, _literals={})
        with suppress(BadItemError):  # `encode` reports an invalid record.
            literals = {}
            for name, column in read_all_columns(items)[0].items():
                check_not_row_index(name, column)
                is_declared = get_column_type(items, name).is_categorical
                literals[name] = infer_literals(name, find_distinct_texts(column), is_declared)
            return replace(self, _literals=literals)
        return self

    @property
    def skips(self) -> Callable[[Sequence[Any]], NDArray[np.bool_]] | None:
        """After a fit on records, marks those that have no value."""
        return None if self._literals is None else self._find_empty

    def _find_empty(self, items: Sequence[Any]) -> NDArray[np.bool_]:
        matrix = as_numeric_matrix(items)
        if matrix is not None and (matrix.dtype.kind == "f" or not matrix.size):
            return np.asarray(np.isnan(matrix).all(axis=1))
        if matrix is not None or self._requires_bits(items):
            return np.zeros(len(items), bool)
        # The first field excludes most records. Other record types and errors need all the fields.
        with suppress(LookupError, TypeError, BadItemError):
            names = get_field_keys(items[0])
            column = list(map(itemgetter(0 if isinstance(items[0], tuple) else names[0]), items))
            literals = {names[0]: match_literals(self._literals, names)[0]}
            codes = Categories.from_columns([column], literals, len(items)).codes
            is_empty: NDArray[np.bool_] = codes[0] == MISSING_CODE
            rows = np.flatnonzero(is_empty).tolist()
            is_empty[rows] = self._find_empty_by_codes([items[row] for row in rows])
            return is_empty
        return self._find_empty_by_codes(items)

    def _find_empty_by_codes(self, items: Sequence[Any]) -> NDArray[np.bool_]:
        return np.asarray(~Categories.from_records(items, self._literals).codes.any(axis=0))

    def _requires_bits(self, items: Sequence[Any]) -> bool:
        return self.packed or (len(items) > 0 and is_rdkit_vector(items[0]))

    def encode(self, items: Sequence[Any], /) -> Categories | BitRows:
        """Bit vectors as words, and other items with an integer code for each value."""
        if self._requires_bits(items):
            return read_bit_rows(items, self.packed)
        matrix = as_numeric_matrix(items)
        bits = None if matrix is None else pack_binary_matrix(matrix)
        return bits or Categories.from_records(items, self._literals)

    def pairwise(self, items: Categories | BitRows, centers: Categories | BitRows, /) -> Floats:
        """The items × centers distance matrix."""
        if isinstance(items, BitRows) and isinstance(centers, BitRows):
            return items.compute_pairwise(centers)
        items = _as_categories(items)
        centers = _as_categories(centers)
        if not len(items) or not len(centers):
            return np.zeros((len(items), len(centers)))
        # Centers × items, so that NumPy's inner loop is the long one.
        item_codes = items.codes[:, None, :]
        center_codes = items.translate(centers)[:, :, None]
        counts = np.zeros((len(centers), len(items)), np.min_scalar_type(len(item_codes)))
        for fields in items.split_fields(counts.size // 8):
            counts += _count_mismatches(item_codes[fields] != center_codes[fields])
        return counts.T.astype(np.float64, order="C")

    def _find_nearest(
        self, items: Categories | BitRows, rows: Ints, centers: Categories | BitRows, /
    ) -> tuple[Ints, Floats, Floats] | None:
        """For many rows of categories, the nearest center and the two smallest distances."""
        if isinstance(items, BitRows):
            return None
        value_count = len(rows) * len(centers) * len(items.names)
        if value_count < _MIN_COMPILED_VALUES or len(items.names) > _MAX_COMPILED_FIELDS:
            return None

        def run_kernel() -> tuple[Ints, Floats, Floats]:
            from kmeans.kernels.records import fill_nearest_by_mismatches

            center_codes = items.translate(_as_categories(centers))
            center_codes = center_codes.astype(items.codes.dtype, order="C")
            out = np.empty(len(rows), np.int32), np.empty(len(rows)), np.empty(len(rows))
            fill_nearest_by_mismatches(items.codes, center_codes, rows, *out)
            return out

        key = "mismatches", items.codes.dtype
        return try_fast_path(key, value_count * _SAVED_VALUE_SECONDS, run_kernel)

    def pairs(
        self,
        items: Categories | BitRows,
        centers: Categories | BitRows,
        rows: Ints,
        columns: Ints,
        limits: Floats,
        /,
    ) -> Floats:
        """The exact distances of chosen pairs."""
        if isinstance(items, BitRows) and isinstance(centers, BitRows):
            return items.compute_pairs(centers, rows, columns)
        items = _as_categories(items)
        center_codes = items.translate(_as_categories(centers))
        counts = np.zeros(len(rows))
        for fields in items.split_fields(len(rows) // 8):
            item_codes = items.codes[fields].take(rows, 1)
            counts += _count_mismatches(item_codes != center_codes[fields].take(columns, 1))
        return counts


def _as_categories(batch: Categories | BitRows) -> Categories:
    """Rows of 0 and 1 are categories where the other batch has further values."""
    return Categories.from_records(batch.unpack()) if isinstance(batch, BitRows) else batch


def _count_mismatches(differs: NDArray[np.bool_]) -> Codes:
    """Sum over the first axis in the narrowest type, which is several times faster."""
    return np.asarray(differs.view(np.uint8).sum(axis=0, dtype=np.min_scalar_type(len(differs))))
