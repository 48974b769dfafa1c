"""LLVM IR generation for a formula. Every function accepts scalars and vectors."""

from math import inf

import numpy as np
from llvmlite import ir

from kmeans.folds.expression import Expression, Sign, infer_sign, is_condition
from kmeans.kernels.formula import MISSING, FormulaType
from kmeans.kernels.simd.elementary import emit_exp, emit_log
from kmeans.kernels.simd.processor import PAIR_PRODUCTS
from kmeans.kernels.simd.values import (
    call_intrinsic,
    call_overloaded,
    compare,
    get_integer_type,
    make_constant,
)
from kmeans.protocols import Fold

_ARITHMETIC = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_FUNCTIONS = {"absolute": "fabs", "sqrt": "sqrt", "arcsin": "asin", "power": "pow"}
_RELATIONS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "=="}
_MAX_UNROLLED_POWER = 8
_MAX_BOUND = 1e30  # Disables pruning. With infinity, differences of bounds would be NaN.


def accumulate(
    builder: ir.IRBuilder,
    formula: FormulaType,
    reduced: ir.Value,
    x: ir.Value,
    c: ir.Value,
    w: ir.Value,
) -> ir.Value:
    """Add the term of one column, whose parameter is ``w``, to a partial reduced distance."""
    if formula.is_quantized:
        int32_vector = get_integer_type(x.type)
        int16_vector = ir.VectorType(ir.IntType(16), 2 * x.type.count)
        pairs = [builder.bitcast(value, int16_vector) for value in (x, c)]
        if formula.term == "quantized partial":
            is_missing = builder.icmp_signed("==", pairs[0], make_constant(int16_vector, MISSING))
            pairs = [
                builder.select(is_missing, make_constant(int16_vector, 0), builder.sub(*pairs))
            ] * 2
        products = call_intrinsic(builder, str(PAIR_PRODUCTS), int32_vector, pairs)
        return combine(builder, formula, reduced, products)
    variables = {"x": x, "c": c, "w": w}
    if formula.may_fail and not formula.may_cancel:
        term = _validate(builder, _evaluate(builder, formula.term, variables))
        return combine(builder, formula, reduced, term)
    match formula.combine, formula.term:
        case "sum", ("power", base, 2.0) | ("square", base):
            factor = _evaluate(builder, base, variables)
            return call_overloaded(builder, "fmuladd", factor, factor, reduced)
        case "sum", ("multiply", left, right):
            factors = (_evaluate(builder, side, variables) for side in (left, right))
            return call_overloaded(builder, "fmuladd", *factors, reduced)
    return combine(builder, formula, reduced, _evaluate(builder, formula.term, variables))


def combine(builder: ir.IRBuilder, formula: FormulaType, a: ir.Value, b: ir.Value) -> ir.Value:
    """Combine two partial reduced distances."""
    if formula.is_quantized:
        int32_vector = get_integer_type(a.type)
        return builder.bitcast(
            builder.add(*(builder.bitcast(v, int32_vector) for v in (a, b))), a.type
        )
    if isinstance(formula.combine, str):
        reduced = apply_ufunc(builder, "add" if formula.combine == "sum" else "maximum", a, b)
    else:
        reduced = _combine_norm(builder, formula.combine, a, b)
    if formula.may_fail and not formula.may_cancel:
        return _propagate_failure(builder, apply_ufunc(builder, "minimum", a, b), reduced)
    return reduced


def finalize(builder: ir.IRBuilder, formula: FormulaType, reduced: ir.Value) -> ir.Value:
    """Convert the combined terms to a reduced distance, or to minus infinity if invalid."""
    if formula.is_quantized:  # The accumulator is an int32, bitcast to float32.
        return builder.sitofp(
            builder.bitcast(reduced, get_integer_type(reduced.type)), reduced.type
        )
    return _validate(builder, reduced) if formula.may_cancel else reduced


def compute_root(builder: ir.IRBuilder, formula: FormulaType, reduced: ir.Value) -> ir.Value:
    """Take the root of degree ``formula.root`` of a reduced distance."""
    value = _evaluate(builder, ("power", "x", 1 / formula.root), {"x": reduced})
    return _propagate_failure(builder, reduced, value) if formula.may_fail else value


def compute_upper_root(builder: ir.IRBuilder, formula: FormulaType, reduced: ir.Value) -> ir.Value:
    """`compute_root` for an upper bound: `_MAX_BOUND` if a term is invalid."""
    value = compute_root(builder, formula, reduced)
    if not formula.may_fail:
        return value
    return builder.select(
        compare(builder, reduced, "<", 0.0), make_constant(reduced.type, _MAX_BOUND), value
    )


def apply_ufunc(builder: ir.IRBuilder, operation: str, *operands: ir.Value) -> ir.Value:
    """Emit the NumPy ufunc named ``operation``."""
    if operation in _ARITHMETIC:
        return getattr(builder, _ARITHMETIC[operation])(*operands)
    if operation in _FUNCTIONS:
        return call_overloaded(builder, _FUNCTIONS[operation], *operands)
    if operation in ("log", "exp"):
        return (emit_log if operation == "log" else emit_exp)(builder, *operands)
    if operation == "negative":
        return builder.fneg(*operands)
    if operation == "square":
        return builder.fmul(*operands, *operands)
    test = builder.fcmp_ordered({"minimum": "<", "maximum": ">"}[operation], *operands)
    return builder.select(test, *operands)


def _validate(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Return ``value``, or minus infinity if it is NaN, infinite or negative beyond rounding."""
    is_float32 = isinstance(getattr(value.type, "element", value.type), ir.FloatType)
    min_value = -Fold.get_negative_tolerance(np.dtype(np.float32 if is_float32 else np.float64))
    tests = compare(builder, value, ">=", min_value), compare(builder, value, "<", inf)
    value = apply_ufunc(builder, "maximum", value, make_constant(value.type, 0.0))
    return builder.select(builder.and_(*tests), value, make_constant(value.type, -inf))


def _propagate_failure(builder: ir.IRBuilder, reduced: ir.Value, value: ir.Value) -> ir.Value:
    """Return ``value``, or ``reduced`` if that is minus infinity, which marks an invalid term."""
    return builder.select(compare(builder, reduced, "<", 0.0), reduced, value)


def _combine_norm(builder: ir.IRBuilder, order: float, a: ir.Value, b: ir.Value) -> ir.Value:
    """``(a ** order + b ** order) ** (1 / order)``, with the larger of the two factored out."""
    small, large = (apply_ufunc(builder, name, a, b) for name in ("minimum", "maximum"))
    is_distinct = builder.fcmp_ordered("<", small, large)
    ratio = builder.select(is_distinct, builder.fdiv(small, large), make_constant(a.type, 1.0))
    order = min(order, 2.0**60)  # Higher orders equal the maximum exactly.
    # A smaller ratio is also negligible beside 1, and its power could be a slow denormal.
    ratio = apply_ufunc(builder, "maximum", ratio, make_constant(a.type, 2 ** (-60 / order)))
    if order % 1:
        power = call_overloaded(builder, "pow", ratio, make_constant(a.type, order))
    else:
        power = ratio
        for bit in f"{int(order):b}"[1:]:
            power = builder.fmul(power, power)
            power = builder.fmul(power, ratio) if bit == "1" else power
    growth = _evaluate(builder, ("power", ("add", 1.0, "x"), 1 / order), {"x": power})
    return builder.fmul(large, growth)


def _evaluate(
    builder: ir.IRBuilder, expression: Expression, variables: dict[str, ir.Value]
) -> ir.Value:
    match expression:
        case str():
            return variables[expression]
        case ("power", base, float(exponent)) if 0 < exponent <= _MAX_UNROLLED_POWER and (
            exponent % 0.5 == 0
        ):
            # Products and square roots are vector instructions; pow is a call for each lane.
            value = _evaluate(builder, base, variables)
            factors = [value] * int(exponent)
            product = call_overloaded(builder, "sqrt", value) if exponent % 1 else factors.pop()
            for factor in factors:
                product = builder.fmul(product, factor)
            return product
        case ("minimum" | "maximum" as name, left, right) if infer_sign(left) == Sign.MAY_BE_NAN:
            # NumPy propagates NaN from either operand, `apply_ufunc` only from the right.
            a, b = (_evaluate(builder, side, variables) for side in (left, right))
            is_nan = builder.fcmp_unordered("uno", a, a)
            return builder.select(is_nan, a, apply_ufunc(builder, name, a, b))
        case ("where", condition, *choices):
            options = (_evaluate(builder, choice, variables) for choice in choices)
            return builder.select(_evaluate_condition(builder, condition, variables), *options)
        case _ if is_condition(expression):
            return _evaluate(builder, ("where", expression, 1.0, 0.0), variables)
        case tuple():
            operands = (_evaluate(builder, operand, variables) for operand in expression[1:])
            return apply_ufunc(builder, str(expression[0]), *operands)
    return make_constant(variables["x"].type, expression)


def _evaluate_condition(
    builder: ir.IRBuilder, condition: Expression, variables: dict[str, ir.Value]
) -> ir.Value:
    """Emit a boolean for ``condition``. A number is true if it is nonzero."""
    match condition:
        case (str(name), *sides) if name in _RELATIONS:
            values = (_evaluate(builder, side, variables) for side in sides)
            return builder.fcmp_ordered(_RELATIONS[name], *values)
        case ("not_equal", *sides):
            return builder.not_(_evaluate_condition(builder, ("equal", *sides), variables))
        case ("logical_not", inner):
            return builder.not_(_evaluate_condition(builder, inner, variables))
        case ("logical_and" | "logical_or" as name, *sides):
            join = builder.and_ if name == "logical_and" else builder.or_
            return join(*(_evaluate_condition(builder, side, variables) for side in sides))
    return _evaluate_condition(builder, ("not_equal", condition, 0.0), variables)
