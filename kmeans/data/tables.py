"""Reading named columns as a matrix or as dicts, without importing the library that holds them."""

import re
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import repeat
from operator import setitem
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kmeans.data.vectors import cast_to_float64, fill_masked_with_nan
from kmeans.errors import format_value

_INTERNED_DTYPES = ("str", "string", "category")  # Of pandas, whose values `factorize` keeps.
_ARROW_NUMBER = re.compile(r"u?int\d+|(half)?float|double|bool")
_ARROW_INDEX = re.compile(r"__index_level_\d+__")  # An unnamed pandas index.
_MAX_EXACT_INTEGER = 2.0**53
_MAX_SMALL_ROW_COUNT = 32  # Up to here, pandas takes longer to select a column than to convert it.
# Names that readers give to a saved row index. The second group can also name real features.
_ROW_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+|_level_\d+)*|__index_level_\d+__|")
_POSSIBLE_ROW_INDEX_NAME = re.compile(
    r"(?i)index|level_\d|row_?(nr|num|number|names?)|unnamed\W*_*\d+|\.\.\.1|_c0|column_?0"
)


class ColumnType(NamedTuple):
    """Whether a column's type is categorical, and if it is ordered too, its ascending levels."""

    is_categorical: bool = False
    levels: tuple[Hashable, ...] = ()


class FloatColumn(list[float]):
    """The values of a column of floats, which need no conversion or type check one by one."""

    def __init__(self, array: NDArray[np.float64]) -> None:
        super().__init__(array.tolist())
        self.array = array


class TableRows(list[object]):
    """Records, with the types of their table's columns. If ``is_regular``, all have every field."""

    column_values: Mapping[Hashable, list[Any]] | None = None
    """The same values by column, if they are known."""

    def __init__(
        self, rows: Iterable[object], dtypes: Mapping[Hashable, ColumnType], is_regular: bool = True
    ) -> None:
        super().__init__(rows)
        self.dtypes = dtypes
        self.is_regular = is_regular


@dataclass(frozen=True)
class Table:
    """A DataFrame of pandas or Polars, an Arrow table, a record array, or a dict of arrays.

    Attributes:
        source: The caller's table. ``source[name]`` is a column.
        dtypes: The columns to read, in order, each with its library's own type.
        index_dtypes: The columns of an Arrow table that store a pandas index. They are read only
            if `select_columns` names them.
    """

    source: Any
    dtypes: dict[Hashable, Any]
    index_dtypes: dict[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def from_items(cls, items: Any, name: str) -> Self | None:
        """The items as a table, or `None` if they are not one."""
        if isinstance(items, cls):
            return items
        index_dtypes = {}
        if isinstance(items, np.ndarray):
            if items.ndim != 1 or not items.dtype.names:
                return None
            pairs = [(column, items.dtype[column]) for column in items.dtype.names]
        elif hasattr(type(items), "column_names") and hasattr(items, "schema"):
            index_names = (items.schema.pandas_metadata or {}).get("index_columns", ())
            pairs = []
            for column in items.schema:
                if column.name in index_names or _ARROW_INDEX.fullmatch(column.name):
                    index_dtypes[column.name] = column.type
                else:
                    pairs.append((column.name, column.type))
        elif hasattr(type(items), "columns") and hasattr(items, "to_numpy"):
            pairs = list(zip(get_column_names(items), _to_list(items.dtypes), strict=True))
        else:
            return None
        if len(dtypes := dict[Hashable, Any](pairs)) < len(pairs):
            names = [column for column, _ in pairs]
            duplicate = next(column for column in names if names.count(column) > 1)
            raise ValueError(f"{name} has two columns named {duplicate!r}. Rename or drop one.")
        return cls(items, dtypes, index_dtypes)

    def __iter__(self) -> Iterator[dict[Hashable, object]]:
        return iter(self.as_dicts(intern=False))

    @property
    def names(self) -> tuple[Hashable, ...]:
        """The names of the columns."""
        return tuple(self.dtypes)

    @property
    def is_numeric(self) -> bool:
        """Whether every column holds numbers or booleans."""
        return all(map(is_numeric_dtype, self.dtypes.values()))

    def select_columns(self, columns: Sequence[Hashable], name: str, *, strict: bool) -> Self:
        """The table with only these columns, in their order. If ``strict``, all must exist."""
        dtypes = self.index_dtypes | self.dtypes
        missing = [column for column in columns if column not in dtypes]
        if missing and (strict or len(missing) == len(columns)):
            raise ValueError(
                f"{name} lacks the column {missing[0]!r}, which the fit had. "
                f"Give it the columns {format_value(list(columns))}; it has "
                f"{format_value(list(self.names))}."
            )
        return replace(self, dtypes={key: dtypes[key] for key in columns if key in dtypes})

    def as_numbers(self, name: str, *, exact: bool) -> NDArray[Any]:
        """A matrix. If ``exact``, it holds objects where floats would merge large integers."""
        matrix = self._convert_frame()
        if matrix is None:
            columns = [self._convert_column(column, name) for column in self.dtypes]
            matrix = np.stack(columns).T if columns else np.empty((len(self.source), 0))
        if exact and matrix.dtype == np.float64:
            is_large = (np.abs(matrix) >= _MAX_EXACT_INTEGER).any(axis=0)
            for index in np.flatnonzero(is_large):
                values = self.get_values(self.names[index])
                if int in map(type, values):
                    is_present = matrix[:, index] == matrix[:, index]
                    matrix = matrix.astype(object, copy=False)
                    matrix[is_present, index] = np.array(values, object)[is_present]
        return matrix

    def as_dicts(self, *, intern: bool) -> list[dict[Hashable, object]]:
        """A dict for each row. With ``intern``, equal strings share one object."""
        source = self.source
        is_small = hasattr(source, "iloc") and len(source) <= _MAX_SMALL_ROW_COUNT
        if is_small and len(self.names) > 1:  # One categorical column would pass through floats.
            indices = {name: index for index, name in enumerate(get_column_names(source))}
            rows = source.to_numpy(object)[:, [indices[name] for name in self.names]].tolist()
            return [dict(zip(self.names, row, strict=True)) for row in rows]
        return build_dicts(self.as_columns(intern=intern))

    def as_columns(self, *, intern: bool) -> dict[Hashable, list[Any]]:
        """The values that `as_dicts` holds, by column."""
        read = self._intern_values if intern else self.get_values
        return {name: read(name) for name in self.names}

    def get_values(self, name: Hashable) -> list[Any]:
        """A column as Python objects."""
        column = self.source[name]
        if isinstance(column, np.ndarray):  # tolist() turns nanosecond datetimes into integers.
            return list(column if column.dtype.kind in "mM" else column.tolist())
        return list(column.to_pylist() if is_arrow(column) else column.to_list())

    def get_column_type(self, name: Hashable) -> ColumnType:
        """Whether a column is categorical, and its levels if they are ordered."""
        dtype = unwrap_dtype(self.dtypes[name])
        if isinstance(dtype, np.dtype):
            return ColumnType()
        if hasattr(dtype, "index_type"):  # An Arrow dictionary.
            if not dtype.ordered:
                return ColumnType(True)
            column = self.source[name]
            column = column if dtype is self.dtypes[name] else column.array.__arrow_array__()
            combined = column.combine_chunks() if hasattr(column, "chunks") else column
            return ColumnType(True, tuple(combined.dictionary.to_pylist()))
        if getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum":
            return ColumnType(True, tuple(dtype.categories.to_list()))
        return ColumnType(str(dtype).lower().startswith("categor"))

    def _convert_frame(self) -> NDArray[Any] | None:
        """The numbers of a whole DataFrame in one call, which often needs no copy."""
        source = self.source
        if not hasattr(type(source), "to_numpy") or get_column_names(source) != self.names:
            return None
        is_plain = not any(hasattr(dtype, "na_value") for dtype in self.dtypes.values())
        if is_plain and self.is_numeric and (rows := source.to_numpy()).dtype.kind in "biuf":
            return np.asarray(rows)
        return None

    def _convert_column(self, name: Hashable, argument_name: str) -> NDArray[Any]:
        values = to_numpy(fill_masked_with_nan(self.source[name]))
        if values.dtype.kind in "biuf" and values.ndim == 1:
            return values
        if values.dtype == object:
            with suppress(TypeError, ValueError):
                return cast_to_float64(values)
        has_vectors = values.ndim > 1 or any(isinstance(v, np.ndarray | list) for v in values[:1])
        advice = (
            f"To cluster its vectors, pass that column alone: {argument_name}[{name!r}]."
            if has_vectors
            else "Drop or encode it, or use Gower with Prototype."
        )
        raise ValueError(
            f"{argument_name} has values that are not numbers in column {name!r} "
            f"({self.dtypes[name]}). {advice}"
        )

    def _intern_values(self, name: Hashable) -> list[Any]:
        """`get_values`, with one object for equal values, so that each is hashed once."""
        dtype = str(self.dtypes[name])
        if dtype == "float64" and hasattr(self.source, "iloc"):
            return FloatColumn(self.source[name].to_numpy())
        is_interned = dtype in _INTERNED_DTYPES or dtype.startswith("datetime64")
        if not (is_interned and hasattr(self.source, "iloc")):
            return self.get_values(name)
        codes, distinct = self.source[name].factorize(use_na_sentinel=False)
        interned: list[Any] = np.fromiter(distinct, object)[codes].tolist()
        return interned


def build_dicts(columns: Mapping[Hashable, list[Any]]) -> list[dict[Hashable, object]]:
    """A dict for each row. Copying one and setting its values is faster than inserting keys."""
    row_count = max(map(len, columns.values()), default=0)
    records = list(map(dict.copy, repeat(dict.fromkeys(columns), row_count)))
    for name, values in columns.items():
        deque(map(setitem, records, repeat(name), values), maxlen=0)
    return records


def get_column_names(frame: Any) -> tuple[Hashable, ...]:
    """The names of the columns of a DataFrame of pandas or Polars."""
    return tuple(_to_list(frame.columns))


def _to_list(values: Any) -> list[Any]:
    # Iterating over a pandas Index or Series is several times slower.
    return list(values.tolist() if hasattr(values, "tolist") else values)


def check_not_row_index(name: Hashable, values: Iterable[object], alternative: str = "") -> None:
    """Raise if a column is a saved row index. ``alternative`` is another way to exclude it."""
    if not isinstance(name, str):
        return
    if _ROW_INDEX_NAME.fullmatch(name) or (
        _POSSIBLE_ROW_INDEX_NAME.fullmatch(name) and _are_distinct_integers(list(values))
    ):
        raise ValueError(
            f"Column {name!r} looks like a saved row index, which is not a feature. Drop it, as "
            f"with read_csv(..., index_col=0){alternative and f', or pass {alternative}'}. "
            "If it is a feature, rename it."
        )


def _are_distinct_integers(values: Sequence[object]) -> bool:
    texts = set(map(str, values))
    return len(texts) == len(values) > 2 and all(map(str.isdigit, texts))


def to_numpy(column: Any) -> NDArray[Any]:
    """``numpy.asarray``, but an Arrow dictionary is decoded first, which preserves its nulls."""
    if hasattr(unwrap_dtype(getattr(column, "dtype", None)), "index_type"):
        column = column.array.__arrow_array__()
    if hasattr(getattr(column, "type", None), "index_type"):
        column = column.cast(column.type.value_type)
    return np.asarray(column)


def is_arrow(values: object) -> bool:
    """Whether this is an array or a table of Arrow."""
    return hasattr(type(values), "to_pylist")


def unwrap_dtype(dtype: Any) -> Any:
    """The Arrow type of an Arrow-backed pandas column; any other dtype unchanged."""
    return getattr(dtype, "pyarrow_dtype", dtype)


def is_numeric_dtype(dtype: Any) -> bool:
    """Whether a column type of any library holds numbers or booleans."""
    if isinstance(dtype, np.dtype):
        return dtype.kind in "biuf"
    dtype = unwrap_dtype(dtype)
    if hasattr(dtype, "is_numeric"):  # Polars.
        return bool(dtype.is_numeric() or dtype.to_python() is bool)
    if hasattr(dtype, "num_fields"):  # Arrow.
        values = dtype.value_type if hasattr(dtype, "index_type") else dtype
        return bool(_ARROW_NUMBER.fullmatch(str(values)))
    categories = getattr(dtype, "categories", None)
    return getattr(dtype if categories is None else categories.dtype, "kind", "O") in "biuf"
