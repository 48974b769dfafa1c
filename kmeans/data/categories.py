"""Dictionary encoding of categorical records, so that NumPy can compare and count values."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from operator import attrgetter
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.blocks import split_rows
from kmeans.arithmetic.threaded import map_row_blocks
from kmeans.data.dates import is_temporal, to_seconds
from kmeans.data.records import Names, Values, get_field_keys, is_missing, read_rows
from kmeans.data.text import Literals, parse_category
from kmeans.errors import BadItemError, format_value
from kmeans.kernels import TIE_TOLERANCE
from kmeans.protocols import Floats, Ints

Codes: TypeAlias = NDArray[np.unsignedinteger[Any]]
FieldLiterals: TypeAlias = Mapping[Hashable, Literals] | None
"""The `Literals` of each field; `None` if all values are compared exactly."""

MISSING_CODE = 0
"""The code of every missing value."""

_MAX_OFFSET_RANGE = 127  # Integers in a smaller range are encoded by subtraction, even in int8.
_BLOCK_ENTRIES = 1 << 15  # See `Categories.split_fields`.
_SMALL_VOCABULARY_SIZE = 256  # A vocabulary of this size is always counted in full.
_get_layout = attrgetter("shape", "dtype")


def get_category_key(value: Hashable, literals: Literals) -> Hashable:
    """The canonical form of a category: equal for every type and notation of one value."""
    value = parse_category(value, literals)
    if literals is not None and is_temporal(value):
        return ("seconds", to_seconds(value))
    return None if is_missing(value) else value


def match_literals(literals: FieldLiterals, names: Names) -> list[Literals]:
    """The literals of each field: by name or, if the fit had other names, by index."""
    if literals is None:
        return [None] * len(names)
    if len(literals) == len(names) and literals.keys() != set(names):
        return list(literals.values())
    return [literals.get(name, frozenset()) for name in names]


@dataclass(frozen=True, eq=False)
class Categories:
    """A batch of rows, with an integer code for each value.

    Attributes:
        names: The fields.
        codes: Fields × items. Values with equal keys have equal codes.
        code_by_key: The code of each `get_category_key`, in order from 0, which is that of `None`.
    """

    names: Names
    codes: Codes
    code_by_key: dict[Hashable, int]

    @classmethod
    def from_columns(
        cls, columns: Values, literals: Mapping[Hashable, Literals], size: int
    ) -> Self:
        """Encode a column of ``size`` values for each field of ``literals``."""
        names = tuple(literals)
        indices, values = _factorize(columns, zip(*columns, strict=True), names, size)
        return cls._from_indices(names, indices.reshape(len(names), size), values, literals)

    @classmethod
    def from_records(
        cls, items: Sequence[Any] | NDArray[Any], literals: FieldLiterals = None
    ) -> Self:
        """Encode records that all have the fields of the first."""
        names = get_field_keys(items[0]) if len(items) else ()
        if (matrix := as_numeric_matrix(items)) is not None:
            numbers, codes = _encode_numbers(matrix.T)
            return cls(names, codes, dict(zip([None, *numbers], count())))
        rows = read_rows(items, names, exact=True)
        indices, values = _factorize(rows, rows, names, len(rows))
        return cls._from_indices(names, indices.reshape(len(rows), len(names)).T, values, literals)

    @classmethod
    def _from_indices(
        cls, names: Names, indices: Ints, values: list[Hashable], literals: FieldLiterals
    ) -> Self:
        """Encode a fields × items matrix of indices into the distinct ``values``."""
        field_literals = match_literals(literals, names)
        code_by_key: dict[Hashable, int] = {None: MISSING_CODE}
        lookup_tables = {}
        for texts in dict.fromkeys(field_literals):
            keys = (get_category_key(value, texts) for value in values)
            lookup_tables[texts] = [code_by_key.setdefault(key, len(code_by_key)) for key in keys]
        codes = np.empty(indices.shape, np.min_scalar_type(len(code_by_key)))
        for texts, lookup_table in lookup_tables.items():
            is_match = [other == texts for other in field_literals]
            fields = slice(None) if all(is_match) else is_match
            codes[fields] = np.array(lookup_table, codes.dtype)[indices[fields]]
        return cls(names, codes, code_by_key)

    def __len__(self) -> int:
        return int(self.codes.shape[1])

    def __getitem__(self, rows: Ints | slice, /) -> Self:
        codes = self.codes[:, rows] if isinstance(rows, slice) else self.codes.take(rows, axis=1)
        return replace(self, codes=codes)

    def translate(self, other: "Categories") -> Codes:
        """The codes of another batch in the vocabulary and the field order of this one."""
        codes = other.codes
        if other.code_by_key is not self.code_by_key:
            unseen_code = len(self.code_by_key)
            own_codes = [self.code_by_key.get(key, unseen_code) for key in other.code_by_key]
            codes = np.array(own_codes, self.codes.dtype)[codes]
        if other.names == self.names:
            return codes
        if isinstance(self.names, range) or isinstance(other.names, range):
            if len(self.names) != len(other.names):
                raise ValueError(
                    f"The items have {len(self.names)} fields, but the centers have "
                    f"{len(other.names)}. Make them equally long."
                )
            return codes
        for name in (*other.names, *self.names):
            if name not in self.names or name not in other.names:
                raise ValueError(
                    f"The {'centers' if name in self.names else 'items'} have no field {name!r}. "
                    "Give the items the same fields as the centers."
                )
        return codes[[other.names.index(name) for name in self.names]]

    def find_mode_rows(self, weights: Floats, *, skip_missing: bool = False) -> list[int]:
        """For each field, the first row that holds a value of maximum total weight."""
        rows = []
        code_count = len(self.code_by_key)
        matrix: NDArray[np.integer[Any]] = self.codes
        if code_count > _SMALL_VOCABULARY_SIZE + 16 * len(self):
            # A small subset of a large batch: count only the codes that occur in it.
            used_codes = np.union1d(matrix, np.array([MISSING_CODE], matrix.dtype))
            matrix = used_codes.searchsorted(matrix)
            code_count = len(used_codes)
        is_uniform = not np.count_nonzero(weights != weights[0])
        for fields in self.split_fields(max(code_count, len(self))):
            codes = matrix[fields]
            # Each field has its own range of bins, so that one call counts all fields.
            bin_count = len(codes) * code_count
            bins = codes + np.arange(0, bin_count, code_count)[:, None]
            bin_weights = None if is_uniform else weights[None].repeat(len(codes), 0).ravel()
            histograms = np.bincount(bins.ravel(), bin_weights, bin_count).reshape(-1, code_count)
            if skip_missing:
                histograms[:, MISSING_CODE] = 0
            scores = histograms.take(bins)
            if not is_uniform:  # Counts are exact, but sums of weights are rounded.
                scores = scores >= histograms.max(1, keepdims=True) * (1 - TIE_TOLERANCE)
            rows += scores.argmax(axis=1).tolist()
        return rows

    def split_fields(self, entries_per_field: int) -> list[slice]:
        """Blocks of fields that amortize a NumPy call and fit in the CPU cache."""
        return split_rows(len(self.names), max(1, entries_per_field), _BLOCK_ENTRIES)


def _factorize(
    sequences: Values, rows: Iterable[Sequence[Any]], names: Names, size: int
) -> tuple[Ints, list[Hashable]]:
    """Each value's index among the distinct values, and those in order of first occurrence.

    ``sequences`` are the ``size`` ``rows``, or their columns.
    """
    index_by_value: defaultdict[Hashable, int] = defaultdict(count().__next__)
    indices = map(index_by_value.__getitem__, chain.from_iterable(sequences))
    try:
        return np.fromiter(indices, np.intp, size * len(names)), list(index_by_value)
    except TypeError:
        _check_hashable(rows, names)
        raise


def as_numeric_matrix(items: Sequence[Any] | NDArray[Any]) -> NDArray[Any] | None:
    """The items as one array, if they are numeric rows of one length and dtype."""
    if type(items) is not np.ndarray and (
        set(map(type, items)) != {np.ndarray} or len(set(map(_get_layout, items))) > 1
    ):
        return None
    array = np.asarray(items)
    return array if array.ndim == 2 and array.dtype.kind in "biuf" else None


def _encode_numbers(array: NDArray[Any]) -> tuple[Sequence[Hashable], Codes]:
    """The values of the codes from 1 up, and the code of each entry."""
    if array.dtype.kind in "iu" and array.size:
        matrix = array.T
        extremes = map_row_blocks(
            lambda rows: (matrix[rows].min(), matrix[rows].max()), *matrix.shape
        )
        minimum = int(min(low for low, _ in extremes))
        maximum = int(max(high for _, high in extremes))
        if maximum - minimum < _MAX_OFFSET_RANGE:
            codes = np.empty(array.shape, np.uint8)

            def encode_block(rows: slice) -> None:
                codes[:, rows] = ((matrix[rows] - minimum).astype(np.uint8) + 1).T

            map_row_blocks(encode_block, len(matrix), len(codes), sweep_count=3)
            return range(minimum, maximum + 1), codes
    values = np.unique(array)  # Sorted, with at most one NaN, which is last.
    present = values[values == values].tolist()
    lookup_table = np.full(len(values), MISSING_CODE, np.min_scalar_type(len(present) + 1))
    lookup_table[: len(present)] = np.arange(1, len(present) + 1)
    return present, lookup_table[np.searchsorted(values, array)]


def _check_hashable(rows: Iterable[Sequence[Any]], names: Names) -> None:
    for row, values in enumerate(rows):
        for name, value in zip(names, values, strict=True):
            try:
                hash(value)
            except TypeError:
                raise BadItemError(
                    row,
                    f"has {format_value(value)} in field {name!r}, which cannot be a category "
                    "because it has no hash. Convert it to a string, a tuple or a frozenset.",
                ) from None
