"""Reading items, or a parallel table, column by column as statistical variables."""

import datetime as dt
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kmeans.capabilities.traits import DistanceTraits
from kmeans.data.alignment import align_by_index
from kmeans.data.arguments import limit_length
from kmeans.data.categories import MISSING_CODE, Categories
from kmeans.data.columns import (
    Field,
    Kind,
    find_distinct_texts,
    find_first_row_by_type,
    get_type_family,
)
from kmeans.data.dates import NAIVE_EPOCH
from kmeans.data.items import Items, is_dask, to_object_array
from kmeans.data.reading import read_row_list
from kmeans.data.records import get_field_names, is_pandas_series
from kmeans.data.schema_inference import infer_fields, read_all_columns
from kmeans.data.tables import Table
from kmeans.data.tensors import to_host
from kmeans.data.text import infer_literals
from kmeans.data.vectors import as_matrix, is_sparse
from kmeans.errors import BadItemError, format_value
from kmeans.protocols import Floats, Ints, as_sequence

Column: TypeAlias = Sequence[Any] | NDArray[Any]

_KINDS_WITHOUT_FIELDS = ("series", "strings", "sets", "bits", "positions")
_SAMPLE_SIZE = 64  # Values of a column from which its kind is inferred.


class NumericVariable(NamedTuple):
    """A numeric variable, with NaN for missing. Dates are seconds; ``example`` gives their type."""

    name: Hashable
    values: Floats
    example: object = 0.0
    is_longitude: bool = False

    def restore_value(self, number: float) -> object:
        """A number as a date, time or duration, if that is what the values stand for."""
        family = get_type_family(type(self.example))
        if family == "number" or np.isnan(number):
            return number
        duration = dt.timedelta(seconds=number)
        if family == "duration":
            return duration
        timezone = self.timezone
        timestamp = NAIVE_EPOCH + duration
        if timezone:
            timestamp = timestamp.replace(tzinfo=dt.UTC).astimezone(timezone)
        return timestamp.time() if family == "time" else timestamp

    @property
    def timezone(self) -> dt.tzinfo | None:
        """The time zone of the values, if they have one."""
        return getattr(self.example, "tzinfo", None)


class CategoricalVariable(NamedTuple):
    """A categorical variable. Code 0 is missing, and code i stands for ``levels[i - 1]``."""

    name: Hashable
    codes: Ints
    levels: Sequence[Hashable]


class SparseVariables(NamedTuple):
    """The columns of a CSR matrix, which are too many to take one at a time."""

    names: Sequence[Hashable]
    matrix: Any


Variable: TypeAlias = NumericVariable | CategoricalVariable | SparseVariables


class Columns(NamedTuple):
    """Named columns of ``size`` values, with the kinds that are known; or one sparse matrix."""

    size: int
    names: Sequence[Hashable]
    source: Any
    """``source[i]`` is column i, unless this is a sparse matrix."""
    kinds: Mapping[int, Kind | None]
    """By index. `None` leaves a column out."""
    is_geographic: bool = False

    def rename_columns(self, names: Iterable[Hashable] | None) -> "Columns":
        """The same columns under the caller's names, if there are any."""
        if names is None:
            return self
        if isinstance(names, str | Mapping) or not isinstance(names, Iterable):
            raise TypeError(
                f"names must be a list of the columns' names, but is {format_value(names)}."
            )
        names = limit_length(names, len(self.names), "names")
        name_list = names.tolist() if isinstance(names, np.ndarray) else list(names)
        if len(name_list) != len(self.names):
            raise ValueError(
                f"names has {len(name_list)} names, but there are {len(self.names)} columns. "
                "Give one for each column."
            )
        return self._replace(names=name_list)

    def iterate_variables(self) -> Iterator[Variable]:
        """Each column that holds numbers, dates or categories."""
        if is_sparse(self.source):
            yield SparseVariables(self.names, self.source)
            return
        for column_index in range(len(self.names)):
            is_ignored = column_index in self.kinds and self.kinds[column_index] is None
            if not is_ignored and (variable := self.get_variable(column_index)):
                yield variable

    def get_variable(self, column_index: int) -> NumericVariable | CategoricalVariable | None:
        """One column; `None` if its values, such as lists, can be neither added nor counted."""
        column = (
            self.source[:, [column_index]].toarray()[:, 0]
            if is_sparse(self.source)
            else self.source[column_index]
        )
        if self.is_geographic:
            return NumericVariable(
                self.names[column_index],
                _replace_infinities(np.asarray(column)),
                is_longitude=column_index == 1,
            )
        return _convert_column(self.names[column_index], column, self.kinds.get(column_index))


def read_item_columns(items: Items, distance: object) -> Columns:
    """The fields of items that are in this process. Series, strings and the like have none."""
    traits = DistanceTraits(distance)
    values = items.values
    if traits.kind in _KINDS_WITHOUT_FIELDS:
        return Columns(values.shape[0], (), (), {})
    takes_vectors = traits.fold is not None and traits.kind != "records"
    if takes_vectors and values.ndim == 1 and not get_field_names(values[0]):
        values = as_matrix(values)
    if traits.kind == "places":
        names = items.columns or ("latitude", "longitude")
        return _read_row_columns(as_matrix(values), names)._replace(is_geographic=True)
    columns = _read_row_columns(values, items.columns)
    coded = [name for name, dtype in (items.dtypes or {}).items() if dtype.is_categorical]
    kinds: dict[Hashable, Kind | None]
    kinds = dict.fromkeys(columns.names if traits.kind == "categories" else coded, "category")
    if traits.kind == "records":  # `Gower` knows its fields' kinds, and which it ignores.
        kinds |= {name: kind for name, kind, *_ in getattr(distance, "fields", ())}
    by_index = {index: kinds[name] for index, name in enumerate(columns.names) if name in kinds}
    return columns._replace(kinds=by_index)


def read_table_columns(data: Any, row_count: int, index: object, name: str) -> Columns:
    """The columns of a table, or one column, that runs parallel to ``row_count`` items."""
    data = align_by_index(limit_length(to_host(data), row_count, name), index, name)
    data = data.compute() if is_dask(data) else data
    data = data.to_frame(data.name or "value") if is_pandas_series(data) else data
    if isinstance(data, Mapping):
        parts = [
            read_table_columns(column, row_count, index, f"{name}[{key!r}]")
            for key, column in data.items()
        ]
        kinds = {
            column_index: part.kinds[0] for column_index, part in enumerate(parts) if part.kinds
        }
        return Columns(row_count, list(data), [part.source[0] for part in parts], kinds)
    table = Table.from_items(data, name)
    if isinstance(data, str | bytes) or not (table or isinstance(data, Iterable)):
        raise TypeError(f"{name} must have a row for each item, but is {format_value(data)}.")
    if table:
        types = enumerate(map(table.get_column_type, table.names))
        kinds = {column_index: "category" for column_index, dtype in types if dtype.is_categorical}
        source = [_read_column(table, column) for column in table.names]
        columns = Columns(len(table.source), table.names, source, kinds)
    elif is_sparse(data):
        columns = _read_row_columns(data.tocsr(), None)
    else:
        columns = _read_sequence_columns(data, name)
    if columns.size != row_count:
        raise ValueError(
            f"{name} has {columns.size} rows, but there are {row_count} items. Give one for each."
        )
    return columns


def _read_sequence_columns(data: Iterable[object], name: str) -> Columns:
    """The fields of rows or records; or else the values themselves, as one column."""
    title = getattr(data, "name", None) or "value"
    is_categorical = "categor" in str(getattr(data, "dtype", "")).lower()
    data = data.tolist() if isinstance(data, np.ma.MaskedArray) else data  # Masked is None.
    rows = (
        np.asarray(data)
        if isinstance(data, np.ndarray)
        else to_object_array(read_row_list(data, name))
    )
    columns = _read_row_columns(rows, None)
    if columns.names:
        return columns
    return Columns(len(rows), [title], [rows], {0: "category"} if is_categorical else {})


def _read_row_columns(values: NDArray[Any], names: Sequence[Hashable] | None) -> Columns:
    """The columns of a matrix, or the fields of records. Other objects have none."""
    row_count = values.shape[0]
    if values.ndim == 2:
        source = values if is_sparse(values) else values.T
        return Columns(row_count, names or range(values.shape[1]), source, {})
    if row_count and not isinstance(values[0], str | bytes):
        with suppress(BadItemError):  # They are not records, or differ in length.
            columns = read_all_columns(as_sequence(values))[0]
            return Columns(row_count, list(columns), list(columns.values()), {})
    return Columns(row_count, (), (), {})


def _read_column(table: Table, name: Hashable) -> Column:
    dtype = table.dtypes[name]
    is_plain = isinstance(dtype, np.dtype) and dtype.kind in "iufmM"
    return np.asarray(table.source[name]) if is_plain else table.get_values(name)


def _convert_column(
    name: Hashable, column: Column, kind: Kind | None
) -> NumericVariable | CategoricalVariable | None:
    if isinstance(column, np.ndarray) and column.ndim == 1 and kind in (None, "number", "date"):
        if column.dtype.kind in "iuf":
            return NumericVariable(name, _replace_infinities(column))
        if column.dtype.kind in "mM":
            zero = np.zeros(1, column.dtype)[0]
            return NumericVariable(name, (column - zero) / np.timedelta64(1, "s"), zero)
    values = column.tolist() if isinstance(column, np.ndarray) else column
    with suppress(ValueError, TypeError, OverflowError):  # Then the values are of several kinds.
        if set(map(type, values)) <= {float, int, type(None)} and kind in (None, "number"):
            return NumericVariable(name, _replace_infinities(np.array(values, np.float64)))
        kind = kind or _infer_kind(values)
        if kind in ("number", "date"):
            field = Field(name, kind)
            parsed = field.parse_texts(values)
            example = (
                parsed[min(find_first_row_by_type(parsed).values())] if kind == "date" else 0.0
            )
            return NumericVariable(name, field.to_floats(parsed), example)
    with suppress(BadItemError):
        literals = infer_literals(name, find_distinct_texts(values), is_declared=True)
        codes = Categories.from_columns([values], {name: literals}, len(values)).codes[0]
        distinct, first_rows = np.unique(codes, return_index=True)
        levels = [values[row] for row in first_rows[distinct != MISSING_CODE]]
        return CategoricalVariable(name, codes.astype(np.intp), levels)
    return None


def _replace_infinities(numbers: NDArray[Any]) -> Floats:
    """The numbers as floats, with a missing value for each infinite one."""
    floats = numbers.astype(np.float64)
    floats[np.isinf(floats)] = np.nan
    return floats


def _infer_kind(values: Sequence[Any]) -> Kind | None:
    """The kind that `Gower` would infer."""
    rows = [
        *find_first_row_by_type(values).values(),
        *range(0, len(values), 1 + len(values) // _SAMPLE_SIZE),
    ]
    (field,) = infer_fields([(values[row],) for row in rows], {}, {}, ())
    return Field(*field).kind
