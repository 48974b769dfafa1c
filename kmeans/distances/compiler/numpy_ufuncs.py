"""NumPy's elementwise operations, as Python code that is inlined. See `routines`."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kmeans.distances.compiler.allowlist import (
    Pattern,
    has_class,
    is_array,
    is_array_like,
    is_integer,
    is_number,
    is_numeric,
    is_sequence,
    replaces,
    specialized,
)
from kmeans.distances.compiler.arithmetic import (
    BINARY_OPERATORS,
    COMPARISONS,
    LIBM_FUNCTIONS,
    UNARY_OPERATORS,
    apply_libm,
)
from kmeans.distances.compiler.arrays import (
    allocate_array,
    broadcast,
    get_flat,
    get_numpy_class,
    get_output_class,
    is_writable,
    set_flat,
)
from kmeans.distances.compiler.numpy_routines import convert_operand, is_operand
from kmeans.distances.compiler.rounding import continuous, mark_approximate


def _map_unary(function: Any, array: Any) -> Any:
    result = allocate_array(array.shape, get_output_class(function, (array,)))
    for index in range(array.size):
        set_flat(result, index, function(get_flat(array, index)))
    return result


@specialized
def _map_binary(function: Any, left: Any, right: Any) -> Any:
    left = broadcast(left, right)
    right = broadcast(right, left)
    shape = left.shape if isinstance(left, np.ndarray) else right.shape
    result = allocate_array(shape, get_output_class(function, (left, right)))
    for index in range(result.size):
        set_flat(result, index, function(get_flat(left, index), get_flat(right, index)))
    return result


def _register_unary(function: Any, pattern: Pattern = is_array) -> None:
    replaces(function, pattern)(lambda x, /: _map_unary(function, convert_operand(x)))


def _register_binary(function: Any) -> None:
    def apply(left: Any, right: Any, /) -> Any:
        return _map_binary(function, convert_operand(left), convert_operand(right))

    replaces(function, is_array, is_operand)(apply)
    replaces(function, is_operand, is_array)(apply)
    if isinstance(function, np.ufunc):
        replaces(function, is_sequence, is_operand)(apply)


def _register_in_place(in_place: Any, function: Any) -> None:
    replaces(in_place, is_number, is_array)(lambda left, right, /: function(left, right))

    @replaces(in_place, is_writable, is_operand)
    def update(array: Any, operand: Any, /) -> Any:
        result = function(array, operand)
        is_float = isinstance(array.dtype.type(0), np.floating)
        if result.shape != array.shape or not (is_float or result.dtype is array.dtype):
            raise TypeError
        array[:] = result
        return array


def _register_ufunc(ufunc: Any, compute: Callable[..., Any]) -> None:
    """`compute` takes scalars of the class in which NumPy computes `ufunc`."""
    is_predicate = all(signature.endswith(("?", "O")) for signature in ufunc.types)
    probe = np.maximum if is_predicate else ufunc  # A predicate computes in its operands' class.

    def apply_unary(x: Any, /) -> Any:
        cls = get_output_class(ufunc, (x,))
        return cls(compute(cls(x) if probe is ufunc else x))

    def apply_binary(x: Any, y: Any, /) -> Any:
        cls = get_output_class(probe, (x, y))
        return get_output_class(ufunc, (x, y))(compute(cls(x), cls(y)))

    if ufunc.nin == 1:
        replaces(ufunc, is_number)(apply_unary)
        _register_unary(ufunc, is_array_like)
    else:
        replaces(ufunc, is_number, is_number)(apply_binary)
        _register_binary(ufunc)


def _make_libm_call(name: str) -> Callable[[Any], Any]:
    return lambda x: apply_libm(name, x) if isinstance(x, np.floating) else x


for _function in UNARY_OPERATORS:
    _register_unary(_function)
for _operation in (*BINARY_OPERATORS, *COMPARISONS, pow):
    _register_binary(_operation)
for _function, _in_place in BINARY_OPERATORS.items():
    _register_in_place(_in_place, _function)
for _name in (*LIBM_FUNCTIONS, "floor", "ceil", "trunc", "rint"):
    if hasattr(np, _name):
        _register_ufunc(getattr(np, _name), _make_libm_call(_name))
_UFUNCS: dict[Any, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.mod: operator.mod,
    np.power: operator.pow,
    np.negative: operator.neg,
    np.absolute: abs,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.less: operator.lt,
    np.greater: operator.gt,
    np.isnan: math.isnan,
    np.isinf: math.isinf,
    np.isfinite: math.isfinite,
    np.arctan2: lambda x, y: mark_approximate(type(x)(math.atan2(x, y))),
    np.hypot: lambda x, y: mark_approximate(type(x)(math.hypot(x, y))),
    np.copysign: math.copysign,
    np.logical_not: operator.not_,
    np.logical_and: lambda x, y: bool(x) & bool(y),
    np.logical_or: lambda x, y: bool(x) | bool(y),
    np.logical_xor: lambda x, y: bool(x) ^ bool(y),
    np.square: lambda x: x * x,
    np.sign: lambda x: x if x != x else type(x)(int(x > 0) - int(x < 0)),
    np.maximum: continuous(lambda x, y: x if x > y or x != x else y),
    np.minimum: continuous(lambda x, y: x if x < y or x != x else y),
    np.fmax: continuous(lambda x, y: x if x > y or y != y else y),
    np.fmin: continuous(lambda x, y: x if x < y or y != y else y),
    **dict.fromkeys((np.radians, np.deg2rad), lambda x: x * (type(x)(math.pi) / 180)),
    **dict.fromkeys((np.degrees, np.rad2deg), lambda x: x * (180 / type(x)(math.pi))),
}
for _ufunc, _compute in _UFUNCS.items():
    _register_ufunc(_ufunc, _compute)


@replaces(round, has_class(np.float64, np.float32), is_integer)
@replaces(np.round, is_numeric)
@replaces(np.ndarray.round, is_array)
def _round(x: Any, /, decimals: Any = 0) -> Any:
    sample = get_output_class(np.positive, (x,))(0)
    if not (0 <= decimals <= 18 and isinstance(sample, np.floating)):
        raise ValueError
    scale = float(10 ** int(decimals))
    return np.rint(x * scale) / scale


@replaces(np.clip, is_operand)
@replaces(np.ndarray.clip, is_array)
def _clip(x: Any, lower: Any, upper: Any, /) -> Any:
    x = x if lower is None else np.maximum(_convert_to_numpy(x), lower)
    return x if upper is None else np.minimum(_convert_to_numpy(x), upper)


def _convert_to_numpy(x: Any) -> Any:
    return (
        np.asarray(x) if isinstance(x, (list, tuple, np.ndarray)) else get_numpy_class(type(x))(x)
    )


@replaces(np.where, is_array, is_numeric, is_numeric)
def _select(condition: Any, x: Any, y: Any, /) -> Any:
    mask = broadcast(broadcast(condition, x), y)
    x = broadcast(x, mask)
    y = broadcast(y, mask)
    result = allocate_array(mask.shape, get_output_class(np.maximum, (x, y)))
    for index in range(result.size):
        set_flat(result, index, get_flat(x, index) if get_flat(mask, index) else get_flat(y, index))
    return result
