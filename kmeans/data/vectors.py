"""Reading rows of numbers as a float matrix, and reporting the first invalid row."""

import mmap
import struct
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import starmap
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from kmeans.data.records import is_missing
from kmeans.data.tensors import to_host
from kmeans.errors import BadItemError, format_value
from kmeans.protocols import Floats

_PACK_BLOCK_SIZE = 1 << 13  # Values per block, so that each block fits in the CPU cache.
_MISSING_VALUE_ADVICE = (
    ', or use a distance that skips it: Euclidean or Manhattan with missing="skip", or Gower'
)


def is_sparse(items: object) -> bool:
    """Whether this is a SciPy sparse matrix, without importing SciPy."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(items))


def is_memory_mapped(array: object) -> bool:
    """Whether an array's values are those of a memory-mapped file."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)


def get_item_shape(item: Any) -> tuple[int, ...]:
    """The shape of an item. A ragged one gets ``(0,)``, and is rejected when it is read."""
    try:
        return tuple(np.shape(item))
    except ValueError:
        return (0,)


def get_float_dtype(dtype: np.dtype[Any]) -> type[np.float32] | type[np.float64]:
    """The precision to compute in: narrow floats stay narrow, and integers become float64."""
    return np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64


def as_matrix(items: Sequence[Any] | NDArray[Any]) -> Floats:
    """The items as a C-ordered float32 or float64 matrix, copied only if they are not one.

    Plain numbers are vectors of one coordinate. A sparse matrix is returned as it is.
    Values are not validated: see `check_finite`.
    """
    if is_sparse(items):
        return cast("Floats", items)
    array = items if isinstance(items, np.ndarray) and items.dtype != object else _stack_rows(items)
    if array.dtype.kind not in "biuf" or array.ndim > 2 or (len(array) and not array.size):
        raise _make_invalid_row_error(items)
    matrix = array[:, None] if array.ndim == 1 else array
    return np.ascontiguousarray(matrix, dtype=get_float_dtype(matrix.dtype))


def fill_masked_with_nan(array: Any) -> Any:
    """A masked array of numbers as floats, with NaN for masked values; else the argument."""
    if not np.ma.is_masked(array) or array.dtype.kind not in "biuf":
        return array
    return np.where(array.mask, np.nan, array.data.astype(get_float_dtype(array.dtype)))


def stack_sparse(rows: Iterable[Any]) -> Floats:
    """Sparse rows, or blocks of them, as one CSR matrix."""
    from scipy.sparse import vstack

    return cast("Floats", vstack([row.reshape(-1, row.shape[-1]) for row in rows], format="csr"))


def check_finite(
    matrix: Floats, columns: Sequence[object] | None = None, *, allows_nan: bool = False
) -> None:
    """Raise for the first value that is infinite or, unless it ``allows_nan``, NaN."""
    is_valid = ~np.isinf(matrix) if allows_nan else np.isfinite(matrix)
    if not is_valid.all():
        row, column = np.argwhere(~is_valid)[0].tolist()
        value = "NaN" if np.isnan(matrix[row, column]) else matrix[row, column]
        name = column if columns is None else columns[column]
        advice = _MISSING_VALUE_ADVICE if np.isnan(matrix[row, column]) else ""
        raise BadItemError(row, f"has {value} in column {name!r}. Drop or fill it{advice}.")


def _stack_rows(items: Sequence[Any] | NDArray[Any]) -> NDArray[Any]:
    """Separate rows as one array."""
    rows = items.tolist() if isinstance(items, np.ndarray) else items
    types = set(map(type, rows))
    if any(hasattr(cls, "requires_grad") for cls in types):
        rows = list(map(to_host, rows))
    if np.ma.MaskedArray in types and any(map(np.ma.is_masked, rows)):
        raise _make_invalid_row_error(rows)
    if all(issubclass(cls, tuple | list) for cls in types) and _starts_with_python_numbers(rows):
        with suppress(struct.error):
            return _pack_rows(rows)
    try:
        array = np.array(rows)
        return cast_to_float64(array) if array.dtype == object else array
    except (TypeError, ValueError, OverflowError):
        raise _make_invalid_row_error(rows) from None


def cast_to_float64(array: NDArray[np.object_]) -> Floats:
    """Numeric objects as floats, with NaN for missing values. Text raises a `TypeError`."""
    if any(isinstance(value, str | bytes) for value in array.flat):
        raise TypeError
    with suppress(TypeError):
        return array.astype(np.float64)
    values = [None if is_missing(value) else value for value in array.flat]
    return np.array(values, np.float64).reshape(array.shape)


def _starts_with_python_numbers(rows: Sequence[Sequence[object]]) -> bool:
    return len(rows) > 0 and any(isinstance(value, float | int) for value in rows[0])


def _pack_rows(rows: Sequence[Sequence[float]]) -> Floats:
    """Rows as a matrix, several times faster than ``numpy.array``. Invalid rows raise."""
    matrix = np.empty((len(rows), len(rows[0])))
    pack = struct.Struct(f"{matrix.shape[1]}d").pack
    step = 1 + _PACK_BLOCK_SIZE // matrix.shape[1]
    for start in range(0, len(rows), step):
        packed = b"".join(starmap(pack, rows[start : start + step]))
        matrix[start : start + step] = np.frombuffer(packed).reshape(-1, matrix.shape[1])
    return matrix


def _make_invalid_row_error(items: Sequence[Any] | NDArray[Any]) -> ValueError:
    """The error for the first item that is not a valid matrix row."""
    feature_count = None
    for row, item in enumerate(items):
        if np.ma.is_masked(item):
            return BadItemError(row, "has a masked value. Drop or fill it.")
        try:
            vector = np.asarray(item)
            is_numeric = vector.dtype.kind in "biufO" and vector.ndim <= 1 and vector.size > 0
            is_numeric &= vector.ndim == 1 or not is_missing(item)
            if is_numeric and vector.dtype == object:
                cast_to_float64(vector)
        except (TypeError, ValueError, OverflowError):
            is_numeric = False
        if not is_numeric:
            return BadItemError(
                row,
                f"is {format_value(item)}, which is not a flat vector of real numbers. "
                "Convert it, or choose a distance and a centroid for this kind of item.",
            )
        feature_count = vector.size if feature_count is None else feature_count
        if vector.size != feature_count:
            problem = f"has {vector.size} values, but the first has {feature_count}."
            return BadItemError(row, f"{problem} Make them equally long.")
    return ValueError("The items mix plain numbers and vectors. Give them all one shape.")
