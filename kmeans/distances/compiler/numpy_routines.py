"""NumPy's constructors and indexing, as Python code that is inlined. See `routines`."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kmeans.distances.compiler.allowlist import (
    Function,
    Pattern,
    has_class,
    is_any,
    is_array,
    is_array_like,
    is_number,
    is_numeric,
    is_sequence,
    replaces,
    specialized,
)
from kmeans.distances.compiler.arrays import (
    allocate_array,
    broadcast,
    can_write,
    freeze_array,
    get_common_class,
    get_flat,
    get_numpy_class,
    get_view,
    is_basic_index,
    is_contiguous,
    is_writable,
    reshape_view,
    set_flat,
)
from kmeans.distances.compiler.datatypes import Type


def is_operand(datatype: Type) -> bool:
    """Whether this is a number, an array, or a sequence that NumPy converts to one."""
    return is_numeric(datatype) or is_sequence(datatype)


def replaces_both(name: str, *patterns: Pattern) -> Callable[[Function], Function]:
    """Register a routine as a function of `numpy` and as the method of the same name."""

    def register(function: Function) -> Function:
        replaces(getattr(np.ndarray, name), is_array, *patterns)(function)
        return replaces(getattr(np, name), is_array_like, *patterns)(function)

    return register


@specialized
def convert_operand(value: Any) -> Any:
    """An array in place of a list or a tuple."""
    return np.array(value) if isinstance(value, (list, tuple)) else value


@replaces(np.full, is_any, is_number)
def _fill(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    axes = shape if isinstance(shape, tuple) else (shape,)
    result = allocate_array(axes, type(fill_value) if dtype is None else dtype)
    result.fill(fill_value)
    return result


@replaces(np.ndarray.fill, is_writable, is_number)
def _fill_in_place(array: Any, value: Any, /) -> None:
    for index in range(array.size):
        set_flat(array, index, value)


def _register_constructors(plain: object, like: object, value: float) -> None:
    replaces(plain, is_any)(lambda shape, dtype=float: np.full(shape, float(value), dtype))
    replaces(like, is_array)(lambda a, dtype=None: np.full_like(a, value, dtype))


_register_constructors(np.zeros, np.zeros_like, 0)
_register_constructors(np.empty, np.empty_like, 0)
_register_constructors(np.ones, np.ones_like, 1)
replaces(np.full_like, is_array, is_number)(
    lambda a, fill_value, dtype=None: np.full(
        a.shape, fill_value, a.dtype if dtype is None else dtype
    )
)


@replaces(np.arange, has_class(int))
def _arange(*bounds: Any) -> Any:
    return np.array(list(range(*bounds)), np.int64)


@replaces(np.array, is_array)
@replaces(np.ndarray.astype, is_array)
@replaces_both("copy")
def _copy(array: Any, /, dtype: Any = None) -> Any:
    result = allocate_array(array.shape, array.dtype if dtype is None else dtype)
    for index in range(array.size):
        set_flat(result, index, get_flat(array, index))
    return result


@replaces(np.array, is_sequence)
def _convert_sequence(values: Any, /, dtype: Any = None) -> Any:
    return _convert_elements(values[0], values, dtype) if values else np.zeros(0, dtype or float)


@specialized
def _convert_elements(first: Any, values: Any, dtype: Any) -> Any:
    if isinstance(first, (list, tuple, np.ndarray)):
        return np.stack([np.asarray(row, dtype) for row in values])
    cls = get_common_class(values) if dtype is None else dtype
    result = allocate_array((len(values),), cls)
    has_class = dtype is not None  # The dtype is the one for the classes that are present.
    for index, value in enumerate(values):
        has_class |= get_numpy_class(type(value)) is cls
        set_flat(result, index, value)
    if not has_class:
        raise TypeError
    return result


@replaces(np.asarray, is_array_like)
def _convert_array(values: Any, /, dtype: Any = None) -> Any:
    if isinstance(values, np.ndarray) and (
        dtype is None or get_numpy_class(dtype) is values.dtype.type
    ):
        return values
    return np.array(values, dtype)


@replaces(np.stack, is_sequence)
def _stack(rows: Any, /) -> Any:
    first = rows[0]
    result = allocate_array((len(rows),) + first.shape, first.dtype)  # noqa: RUF005
    for index, row in enumerate(rows):
        if row.shape != first.shape or row.dtype is not first.dtype:
            raise ValueError
        result[index] = row
    return result


@replaces(np.concatenate, is_sequence)
def _concatenate(arrays: Any, /) -> Any:
    if any(array.ndim != 1 or array.dtype is not arrays[0].dtype for array in arrays):
        raise ValueError
    return np.array([value for array in arrays for value in array], arrays[0].dtype)


@replaces_both("reshape")
def _reshape(array: Any, first: Any, /, *others: Any) -> Any:
    shape = first if isinstance(first, tuple) else (first,) + others  # noqa: RUF005
    if len(shape) == 1 and shape[0] == -1:
        shape = (array.size,)
    elif len(shape) == 2 and min(shape) == -1:
        inferred = array.size // max(shape)
        shape = (inferred, shape[1]) if shape[0] == -1 else (shape[0], inferred)
    if _count_elements(shape) != array.size or (can_write(array) and not is_contiguous(array)):
        raise ValueError  # NumPy may return a view.
    return reshape_view(array if can_write(array) else make_contiguous(array), shape)


def make_contiguous(array: Any) -> Any:
    """A read-only, C-contiguous view of the array, or else such a copy."""
    return freeze_array(array) if is_contiguous(array) else freeze_array(array.copy())


replaces_both("ravel")(
    lambda array, /: (
        array if array.ndim == 1 and not can_write(array) else array.reshape(array.size)
    )
)
replaces(operator.contains, is_array, is_number)(lambda array, x, /: bool((array == x).any()))
replaces(np.ndarray.flatten, is_array)(lambda array, /: array.copy().reshape(array.size))
replaces(np.ndarray.flat, is_array)(lambda x, /: (get_flat(x, i) for i in range(x.size)))
replaces(np.ndarray.ndim, is_array)(lambda array, /: len(array.shape))
replaces(np.ndarray.size, is_array)(lambda array, /: _count_elements(array.shape))
replaces(np.flip, is_array)(lambda array, /: require_vector(array)[::-1])


def _count_elements(shape: Any) -> Any:
    return shape[0] * _count_elements(shape[1:]) if len(shape) else 1


def require_vector(values: Any) -> Any:
    """The values as an array, after a fault unless it has one axis."""
    array = np.asarray(values)
    if array.ndim != 1:
        raise ValueError
    return array


@replaces(operator.setitem, is_writable, is_basic_index, is_operand)
def _assign(array: Any, index: Any, value: Any, /) -> None:
    view = get_view(array, index)
    if not isinstance(value, (list, tuple, np.ndarray)):
        view.fill(value)
        return
    source = broadcast(np.array(value, array.dtype), view)  # A copy, since the two may overlap.
    if source.shape != view.shape:
        raise ValueError
    for position in range(view.size):
        set_flat(view, position, get_flat(source, position))


def _find_selected(array: Any, selector: Any) -> Any:
    """The indices on the first axis that a mask or an array of integers selects."""
    indices = require_vector(selector)
    if indices.dtype.type is not np.bool_:
        return indices
    if len(indices) != len(array):
        raise IndexError
    return [index for index in range(len(array)) if indices[index]]


@replaces(operator.getitem, is_array, lambda t: is_array(t) or has_class(list)(t))
def _take(array: Any, selector: Any, /) -> Any:
    indices = _find_selected(array, selector)
    result = allocate_array((len(indices),) + array.shape[1:], array.dtype)  # noqa: RUF005
    for position, index in enumerate(indices):
        result[position] = array[index]
    return result


@replaces(operator.setitem, is_writable, is_array, is_number)
def _assign_selected(array: Any, selector: Any, value: Any, /) -> None:
    for index in _find_selected(array, selector.copy()):
        array[index] = value
