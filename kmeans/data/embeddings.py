"""Reading a column that holds a vector in each row as a matrix, without a Python object per value.

A table of one such column, ``name``, is read as the columns ``name[0]``, ``name[1]`` and so on.
"""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.blocks import concatenate_parts
from kmeans.data.tables import is_arrow, is_numeric_dtype, unwrap_dtype
from kmeans.data.tensors import is_tensor
from kmeans.data.vectors import as_matrix
from kmeans.errors import BadItemError, relocate_error


def read_vector_column(column: Any, name: str) -> NDArray[Any] | None:
    """The matrix of a column of numeric lists or arrays; `None` for any other value.

    It is a view of an Arrow or Polars column that has one chunk and no nulls. A null inside a
    vector becomes NaN. A null vector, or one of another length than the first, raises.
    """
    dtype = unwrap_dtype(column.type if _is_arrow_array(column) else getattr(column, "dtype", None))
    if hasattr(dtype, "inner"):  # Polars.
        return _read_polars(column, name) if is_numeric_dtype(dtype.inner) and len(column) else None
    if hasattr(dtype, "num_fields"):  # Arrow, also in pandas.
        field = getattr(getattr(dtype, "storage_type", dtype), "value_field", None)
        if field is None or not (is_numeric_dtype(field.type) and len(column)):
            return None
        return _read_arrow(column if is_arrow(column) else column.array.__arrow_array__(), name)
    if not (isinstance(dtype, np.dtype) and dtype.kind == "O" and column.ndim == 1):
        return None
    rows = np.asarray(column)
    first = next((row for row in rows if row is not None), None)
    if not (isinstance(first, np.ndarray | list) or (is_tensor(first) and first.ndim)):
        return None
    try:
        return as_matrix(rows)
    except BadItemError as error:
        raise relocate_error(error, name) from None


@lru_cache(maxsize=16, typed=True)
def get_component_names(column_name: Hashable, feature_count: int) -> tuple[str, ...]:
    """The names of the columns of the matrix that a vector column is read as."""
    return tuple(f"{column_name}[{index}]" for index in range(feature_count))


def find_vector_column(names: Sequence[Hashable], columns: Sequence[Hashable]) -> Hashable | None:
    """The one of a table's ``names`` whose components are ``columns``, if it lacks those."""
    if not columns or columns[0] in names:
        return None
    matches = (name for name in names if f"{name}[0]" == columns[0])
    return next((n for n in matches if get_component_names(n, len(columns)) == columns), None)


def _is_arrow_array(column: object) -> bool:
    return is_arrow(column) and hasattr(type(column), "type")


def _read_arrow(column: Any, name: str) -> NDArray[Any]:
    if column.null_count:
        _raise_null_row(np.asarray(column.is_null()), name)
    chunks = getattr(column, "chunks", [column])
    chunks = [getattr(chunk, "storage", chunk) for chunk in chunks if len(chunk)]
    if not hasattr(chunks[0].type, "list_size"):
        _check_lengths(np.concatenate([chunk.value_lengths() for chunk in chunks]), name)
    parts = [chunk.flatten().to_numpy(zero_copy_only=False) for chunk in chunks]
    return _reshape_values(concatenate_parts(parts), len(column), name)


def _read_polars(column: Any, name: str) -> NDArray[Any]:
    if column.null_count():
        _raise_null_row(column.is_null().to_numpy(), name)
    if not hasattr(column.dtype, "size"):
        lengths = column.list.len().to_numpy()
        _check_lengths(lengths, name)
        column = column.list.to_array(int(lengths[0]))
    return _reshape_values(column.to_numpy(), len(column), name)


def _reshape_values(values: NDArray[Any], row_count: int, name: str) -> NDArray[Any]:
    if not values.size:
        raise BadItemError(0, "is an empty vector. Give each item at least one value.", name)
    return values.reshape(row_count, -1)


def _check_lengths(lengths: NDArray[np.integer[Any]], name: str) -> None:
    row = int((lengths != lengths[0]).argmax())
    if row:
        problem = f"has {lengths[row]} values, but the first has {lengths[0]}."
        raise BadItemError(row, f"{problem} Make them equally long.", name)


def _raise_null_row(is_null: NDArray[np.bool_], name: str) -> NoReturn:
    raise BadItemError(int(is_null.argmax()), "is null, and not a vector. Drop or fill it.", name)
