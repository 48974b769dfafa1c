"""Rules for scalars. The class of each result is the one that Python or NumPy gives for 1."""

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from llvmlite import binding, ir

from kmeans.distances.compiler import datatypes as dt
from kmeans.distances.compiler.allowlist import (
    emits,
    has_class,
    is_float,
    is_integer,
    is_number,
    is_text,
    primitive,
)
from kmeans.distances.compiler.emitter import Emitter, UnsupportedError
from kmeans.distances.compiler.rounding import (
    continuous,
    guard_comparison,
    guard_function,
    mark_approximate,
)
from kmeans.distances.compiler.values import (
    DOUBLE,
    WORD,
    Leaf,
    Value,
    get_static_value,
    make_constant,
)

COMPARISONS = {operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">="}
COMPARISONS |= {operator.eq: "==", operator.ne: "!="}
_ARITHMETIC_NAMES = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow"
BINARY_OPERATORS = {
    getattr(operator, f"__{name}__"): getattr(operator, f"__i{name}__")
    for name in (*_ARITHMETIC_NAMES, "lshift", "rshift", "and", "or", "xor")
}
"""Each with its in-place form."""
UNARY_OPERATORS = (operator.neg, operator.pos, operator.invert, abs)
LIBM_FUNCTIONS = (
    *("sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "fabs", "erf"),
    *("erfc", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
    *("asinh", "acosh", "atanh"),
)
_INTRINSICS = {"sqrt", "fabs", "floor", "ceil", "trunc", "rint", "fma", "copysign"}
_BITWISE = {operator.and_: "and_", operator.or_: "or_", operator.xor: "xor"}
_FLOAT_INSTRUCTIONS = {operator.add: "fadd", operator.sub: "fsub", operator.mul: "fmul"}
_FLOAT_INSTRUCTIONS |= {operator.truediv: "fdiv"}
_MAX_EXACT_INTEGER = 2**53


def make_number(value: Any) -> Value:
    """A constant number. An integer beyond 64 bits is an object that supports no arithmetic."""
    if type(value) in dt.FLOAT_CLASSES:
        return Value(dt.Number(type(value)), (DOUBLE(float(value)),))
    if -(2**63) <= int(value) < 2**63:
        return Value(dt.Number(type(value)), (WORD(int(value)),))
    return make_constant(value)


def make_bool(emitter: Emitter, bit: Leaf, cls: type = bool) -> Value:
    """A boolean from an LLVM ``i1``."""
    return Value(dt.Number(cls), (emitter.builder.zext(bit, WORD),))


def get_result_class(operation: Callable[..., Any], *classes: type) -> type:
    """The class of the result of `operation` for operands of these classes."""
    with suppress(TypeError), np.errstate(all="ignore"):
        if (cls := type(operation(*(operand(1) for operand in classes)))) in dt.NUMBER_CLASSES:
            return cls
    names = ", ".join(operand.__name__ for operand in classes)
    raise UnsupportedError(f"there is no rule for {operation.__name__}({names})")


def call_libm(emitter: Emitter, name: str, *leaves: Leaf) -> Leaf:
    """Call the C function that Python calls, or an exact LLVM intrinsic."""
    guard_function(emitter, name, *leaves)
    module = emitter.builder.module
    symbol = f"llvm.{name}.f64" if name in _INTRINSICS else name
    if symbol not in module.globals:
        if name not in _INTRINSICS and not binding.address_of_symbol(name):
            raise UnsupportedError(f"the C library has no function {name}")
        function = ir.Function(module, ir.FunctionType(DOUBLE, [DOUBLE] * len(leaves)), symbol)
        # Without `nobuiltin`, LLVM substitutes functions that round differently.
        for attribute in () if name in _INTRINSICS else ("nobuiltin", "readnone", "nounwind"):
            function.attributes.add(attribute)
    return emitter.builder.call(module.globals[symbol], leaves)


def convert_number(emitter: Emitter, value: Value, cls: type) -> Value:
    """``cls(value)``. It faults where that would wrap around or round twice."""
    builder = emitter.builder
    [leaf] = value.leaves
    if value.type.cls is cls:
        return value
    if get_static_value(value) is not dt.MISSING:
        return _fold_constants(cls, value) or emitter.fault()
    if cls in dt.BOOL_CLASSES:
        compare = builder.icmp_signed
        if is_float(value.type):
            guard_comparison(emitter, leaf, DOUBLE(0))
            compare = builder.fcmp_unordered
        return make_bool(emitter, compare("!=", leaf, leaf.type(0)), cls)
    if cls in dt.FLOAT_CLASSES:
        if not is_float(value.type):
            if cls is np.float32:
                _require_exact_as_float(emitter, value)
            leaf = builder.sitofp(leaf, DOUBLE)
    elif is_float(value.type):
        guard_function(emitter, "trunc", leaf)
        emitter.require(_is_magnitude_below(emitter, leaf, 2.0**63))
        leaf = builder.fptosi(leaf, WORD)
    return _narrow_result(emitter, leaf, cls)


def _narrow_result(emitter: Emitter, leaf: Leaf, cls: type) -> Value:
    """A 64-bit result as a value of `cls`: rounded if that is float32, else checked for range."""
    builder = emitter.builder
    if cls is np.float32:
        leaf = builder.fpext(builder.fptrunc(leaf, ir.FloatType()), DOUBLE)
    elif issubclass(cls, np.integer) and (limits := np.iinfo(cls)).min > -(2**63):
        span = WORD(min(limits.max, 2**63 - 1) - limits.min)
        emitter.require(builder.icmp_unsigned("<=", builder.sub(leaf, WORD(limits.min)), span))
    return Value(dt.Number(cls), (leaf,))


def _fold_constants(operation: Callable[..., Any], *operands: Value) -> Value | None:
    values = [*map(get_static_value, operands)]
    if all(value is not dt.MISSING for value in values):
        with suppress(ArithmeticError, TypeError, ValueError), np.errstate(all="raise"):
            result = operation(*values)
            if type(result) in dt.NUMBER_CLASSES and is_number(make_number(result).type):
                return make_number(result)
    return None


def _is_magnitude_below(emitter: Emitter, leaf: Leaf, limit: float) -> Leaf:
    magnitude = call_libm(emitter, "fabs", leaf)
    return emitter.builder.fcmp_ordered("<", magnitude, DOUBLE(limit))


def _require_exact_as_float(emitter: Emitter, *values: Value) -> None:
    for value in values:
        if not is_float(value.type):
            shifted = emitter.builder.add(value.leaves[0], WORD(_MAX_EXACT_INTEGER))
            limit = WORD(2 * _MAX_EXACT_INTEGER)
            emitter.require(emitter.builder.icmp_unsigned("<=", shifted, limit))


def _emit_comparison(operation: Any, emitter: Emitter, left: Value, right: Value) -> Value:
    if (folded := _fold_constants(operation, left, right)) is not None:
        return folded
    builder = emitter.builder
    classes = left.type.cls, right.type.cls
    compare = builder.icmp_signed
    if is_float(left.type) or is_float(right.type):
        _require_exact_as_float(emitter, left, right)
        common = get_result_class(operator.add, *classes)
        left = convert_number(emitter, left, common)
        right = convert_number(emitter, right, common)
        guard_comparison(emitter, *left.leaves, *right.leaves)
        compare = builder.fcmp_unordered if operation is operator.ne else builder.fcmp_ordered
    bit = compare(COMPARISONS[operation], *left.leaves, *right.leaves)
    return make_bool(emitter, bit, get_result_class(operation, *classes))


def _emit_binary(operation: Any, emitter: Emitter, left: Value, right: Value) -> Value:
    can_fold = operation not in (operator.pow, operator.lshift)  # Their results are unbounded.
    if can_fold and (folded := _fold_constants(operation, left, right)) is not None:
        return folded
    cls = get_result_class(operation, left.type.cls, right.type.cls)
    if operation is operator.truediv and not (is_float(left.type) or is_float(right.type)):
        _require_exact_as_float(emitter, left, right)
    if operation is operator.pow and left.type.cls is np.bool_:
        raise UnsupportedError("there is no rule for a power of a NumPy boolean")
    left = convert_number(emitter, left, cls)
    right = convert_number(emitter, right, cls)
    if cls in dt.FLOAT_CLASSES:
        return _narrow_result(emitter, _emit_float_operation(emitter, operation, left, right), cls)
    if operation is operator.pow:
        if get_static_value(right) == 2:
            return _emit_binary(operator.mul, emitter, left, left)
        return emitter.apply(_raise_to_integer_power, left, right)
    if cls is np.bool_:
        operation = {operator.add: operator.or_, operator.mul: operator.and_}.get(
            operation, operation
        )
    leaf = _emit_integer_operation(emitter, operation, *left.leaves, *right.leaves)
    return _narrow_result(emitter, leaf, cls)


def _raise_to_integer_power(base: Any, exponent: Any) -> Any:
    if exponent < 0:
        if type(base) is not int:
            raise ValueError
        return float(base) ** float(exponent)
    result = type(base)(1)
    remaining = int(exponent)
    while remaining:
        if remaining & 1:
            result *= base
        remaining >>= 1
        if remaining:
            base *= base
    return result


def _emit_integer_operation(emitter: Emitter, operation: Any, left: Leaf, right: Leaf) -> Leaf:
    builder = emitter.builder
    require_no_overflow = emitter.require_later if emitter.in_user_code else emitter.require
    match operation:
        # Unlike the processor's overflow flag, these tests can be vectorized.
        case operator.add | operator.sub:
            result = (builder.add if operation is operator.add else builder.sub)(left, right)
            other = builder.xor(result if operation is operator.add else left, right)
            overflow = builder.and_(builder.xor(result, left), other)
            require_no_overflow(builder.icmp_signed(">=", overflow, WORD(0)))
            return result
        case operator.mul:
            estimate = builder.fmul(builder.sitofp(left, DOUBLE), builder.sitofp(right, DOUBLE))
            require_no_overflow(_is_magnitude_below(emitter, estimate, 2.0**62))
            return builder.mul(left, right)
        case operator.floordiv | operator.mod:
            emitter.require(builder.icmp_signed("!=", right, WORD(0)))
            emitter.require(builder.icmp_signed("!=", left, WORD(-(2**63))))
            remainder = builder.srem(left, right)
            signs_differ = builder.icmp_signed("<", builder.xor(remainder, right), WORD(0))
            adjusts = builder.and_(signs_differ, builder.icmp_signed("!=", remainder, WORD(0)))
            if operation is operator.mod:
                return builder.select(adjusts, builder.add(remainder, right), remainder)
            return builder.sub(builder.sdiv(left, right), builder.zext(adjusts, WORD))
        case operator.lshift | operator.rshift:
            emitter.require(builder.icmp_unsigned("<", right, WORD(64)))
            if operation is operator.rshift:
                return builder.ashr(left, right)
            result = builder.shl(left, right)
            emitter.require(builder.icmp_signed("==", builder.ashr(result, right), left))
            return result
    return getattr(builder, _BITWISE[operation])(left, right)


def _emit_float_operation(emitter: Emitter, operation: Any, left: Value, right: Value) -> Leaf:
    builder = emitter.builder
    [x] = left.leaves
    [y] = right.leaves
    if operation is operator.pow:
        return _emit_float_power(emitter, left, right)
    is_modular = operation in (operator.floordiv, operator.mod)
    if is_modular or (operation is operator.truediv and left.type.cls is float):
        emitter.require(builder.fcmp_unordered("!=", y, DOUBLE(0)))
    if not is_modular:
        return getattr(builder, _FLOAT_INSTRUCTIONS[operation])(x, y)
    guard_function(emitter, "fmod", x, y)
    function = _compute_remainder if operation is operator.mod else _compute_quotient
    return emitter.apply(function, left, right).leaves[0]


def _emit_float_power(emitter: Emitter, left: Value, right: Value) -> Leaf:
    [base] = left.leaves
    exponent = get_static_value(right)
    if exponent in (2, 0.5) and not (emitter.in_user_code and emitter.inference.needs_exact_powers):
        if exponent == 2:
            result = emitter.builder.fmul(base, base)
        else:  # The sum turns -0.0 into 0.0, as `pow` does.
            result = call_libm(emitter, "sqrt", emitter.builder.fadd(base, DOUBLE(0)))
        is_exact = not emitter.in_user_code  # NumPy's array routines take the same shortcut.
        emitter.has_inexact_power |= not is_exact
    else:
        result = call_libm(emitter, "pow", base, *right.leaves)
        is_exact = left.type.cls is float or (left.type.cls is np.float64 and emitter.in_user_code)
    if not is_exact:
        mark_approximate(emitter, Value(left.type, (result,)))
    if left.type.cls is float or exponent == 0.5:  # Python raises, or returns a complex.
        emitter.require_later(_is_magnitude_below(emitter, result, math.inf))
    return result


@continuous  # The caller guards the discontinuity.
def _compute_remainder(x: Any, y: Any) -> Any:
    remainder = type(x)(math.fmod(x, y))
    if not remainder:
        return type(x)(math.copysign(0.0, y))
    return remainder + y if (y < 0) != (remainder < 0) else remainder


@continuous
def _compute_quotient(x: Any, y: Any) -> Any:
    remainder = type(x)(math.fmod(x, y))
    quotient = (x - remainder) / y
    if remainder and (y < 0) != (remainder < 0):
        quotient -= 1
    if not quotient:
        return type(x)(math.copysign(0.0, x / y))
    floor = type(x)(math.floor(quotient))
    return floor + 1 if quotient - floor > 0.5 else floor


def _emit_unary(operation: Any, emitter: Emitter, value: Value) -> Value:
    if (folded := _fold_constants(operation, value)) is not None:
        return folded
    builder = emitter.builder
    cls = get_result_class(operation, value.type.cls)
    [leaf] = value.leaves
    if operation is operator.invert:
        leaf = builder.xor(leaf, WORD(1 if cls is np.bool_ else -1))
    elif operation is not operator.pos and is_float(value.type):
        leaf = call_libm(emitter, "fabs", leaf) if operation is abs else builder.fneg(leaf)
    elif operation is not operator.pos:
        negated = _emit_integer_operation(emitter, operator.sub, WORD(0), leaf)
        is_kept = builder.icmp_signed(">=", leaf, WORD(0))
        leaf = builder.select(is_kept, leaf, negated) if operation is abs else negated
    return _narrow_result(emitter, leaf, cls)


def _emit_math(name: str, emitter: Emitter, *values: Value) -> Value:
    """A function of `math`, which raises outside its domain and range."""
    leaves = [convert_number(emitter, value, float).leaves[0] for value in values]
    result = call_libm(emitter, name, *leaves)
    emitter.require_later(_is_magnitude_below(emitter, result, math.inf))
    return Value(dt.Number(float), (result,))


def _emit_rounding(name: str, emitter: Emitter, value: Value) -> Value:
    if is_float(value.type):
        value = Value(value.type, (call_libm(emitter, name, *value.leaves),))
    elif value.type.cls is not int:  # `math` converts NumPy's integers to float.
        _require_exact_as_float(emitter, value)
    return convert_number(emitter, value, int)


@primitive(is_text, is_float)
def apply_libm(emitter: Emitter, name: Value, value: Value) -> Value:
    """A C function of a float, in that float's class, with no check of the result."""
    result = _narrow_result(
        emitter, call_libm(emitter, name.type.value, *value.leaves), value.type.cls
    )
    return result if name.type.value in _INTRINSICS else mark_approximate(emitter, result)


@primitive(is_float, is_float, is_float)
def multiply_add(emitter: Emitter, x: Value, y: Value, addend: Value) -> Value:
    """``x * y + addend`` with a single rounding."""
    return Value(x.type, (call_libm(emitter, "fma", *x.leaves, *y.leaves, *addend.leaves),))


@emits(float, is_text)
def _parse_float(emitter: Emitter, text: Value) -> Value:
    if (folded := _fold_constants(float, text)) is None:
        raise UnsupportedError("it converts a string to a float", is_excluded=True)
    return folded


for _operation in COMPARISONS:
    emits(_operation, is_number, is_number)(partial(_emit_comparison, _operation))
for _operation, _in_place in BINARY_OPERATORS.items():
    emits(_operation, is_number, is_number)(partial(_emit_binary, _operation))
    emits(_in_place, is_number, is_number)(partial(_emit_binary, _operation))
for _unary in UNARY_OPERATORS:
    emits(_unary, is_number)(partial(_emit_unary, _unary))
for _cls in dt.NUMBER_CLASSES:
    emits(_cls, is_number)(partial(convert_number, cls=_cls))
for _name in LIBM_FUNCTIONS:
    emits(getattr(math, _name), is_number)(partial(_emit_math, _name))
for _name in ("atan2", "copysign", "fmod", "pow"):
    emits(getattr(math, _name), is_number, is_number)(partial(_emit_math, _name))
emits(pow, is_number, is_number)(partial(_emit_binary, operator.pow))
emits(math.floor, is_number)(partial(_emit_rounding, "floor"))
emits(math.ceil, is_number)(partial(_emit_rounding, "ceil"))
emits(math.trunc, has_class(int, float, np.float64))(partial(_emit_rounding, "trunc"))
emits(round, is_float)(partial(_emit_rounding, "rint"))
emits(round, is_integer)(partial(convert_number, cls=int))
emits(operator.index, is_integer)(partial(convert_number, cls=int))
