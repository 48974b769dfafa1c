"""Vectorized ``log`` and ``exp``. LLVM's intrinsics call the C library once per lane.

Both use range reduction by a power of two, then a series for the remainder. They are accurate to
about 2 ulp, and match NumPy for zero, infinity and NaN.
"""

from collections.abc import Sequence
from math import factorial, inf, log, nan, sqrt

import numpy as np
from llvmlite import ir

from kmeans.kernels.simd.values import call_overloaded, compare, get_integer_type, make_constant

# log(2) in two parts. The first has so few bits that its product with any exponent is exact.
_LOG_2_HIGH = 355 / 512
_LOG_2_LOW = -2.1219444005469058277e-4


def emit_log(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Emit ``log(x)`` as ``n * log(2) + 2 * atanh((m - 1) / (m + 1))``, where ``x = m * 2**n``."""
    finfo = _get_finfo(x)
    float_type = x.type
    integer_type = get_integer_type(x.type)
    is_denormal = compare(builder, x, "<", float(finfo.tiny))
    normal = builder.select(is_denormal, builder.fmul(x, make_constant(float_type, 2.0**64)), x)
    # Counting the exponent from that of sqrt(1/2) leaves m between sqrt(1/2) and sqrt(2).
    origin = builder.bitcast(make_constant(float_type, sqrt(0.5)), integer_type)
    shift = make_constant(integer_type, finfo.nmant)
    normal = builder.bitcast(normal, integer_type)
    exponent = builder.ashr(builder.sub(normal, origin), shift)
    m = builder.bitcast(builder.sub(normal, builder.shl(exponent, shift)), float_type)
    n = builder.sitofp(builder.trunc(exponent, get_integer_type(float_type, 32)), float_type)
    n = builder.select(is_denormal, builder.fsub(n, make_constant(float_type, 64.0)), n)

    s = builder.fdiv(
        builder.fsub(m, make_constant(float_type, 1.0)),
        builder.fadd(m, make_constant(float_type, 1.0)),
    )
    series = [2 / (2 * power + 1) for power in range(5 if finfo.bits == 32 else 10)]
    value = builder.fmul(s, _emit_polynomial(builder, builder.fmul(s, s), series))
    value = call_overloaded(builder, "fmuladd", n, make_constant(float_type, log(2)), value)

    special = builder.select(compare(builder, x, "==", 0.0), make_constant(float_type, -inf), x)
    special = builder.select(compare(builder, x, "<", 0.0), make_constant(float_type, nan), special)
    is_positive_finite = builder.and_(compare(builder, x, ">", 0.0), compare(builder, x, "<", inf))
    return builder.select(is_positive_finite, value, special)


def emit_exp(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Emit ``exp(x)`` as ``2**n * exp(r)``, where ``x = n * log(2) + r``."""
    finfo = _get_finfo(x)
    float_type = x.type
    integer_type = get_integer_type(x.type)
    for relation, limit in ("<", -finfo.maxexp), (">", finfo.maxexp):  # Clamp: exp saturates here.
        x = builder.select(
            compare(builder, x, relation, limit), make_constant(float_type, limit), x
        )
    # Adding this bias rounds to an integer, which is left in the low bits of the sum.
    rounding_bias = make_constant(float_type, 1.5 * 2**finfo.nmant)
    rounded = call_overloaded(
        builder, "fmuladd", x, make_constant(float_type, 1 / log(2)), rounding_bias
    )
    n = builder.fsub(rounded, rounding_bias)
    r = x
    for part in (_LOG_2_HIGH, _LOG_2_LOW):
        r = call_overloaded(builder, "fmuladd", n, make_constant(float_type, -part), r)
    series = [1 / factorial(power) for power in range(8 if finfo.bits == 32 else 14)]
    value = _emit_polynomial(builder, r, series)

    # 2**n is applied in two halves, as it may itself be out of range.
    exponent = builder.sub(
        builder.bitcast(rounded, integer_type), builder.bitcast(rounding_bias, integer_type)
    )
    half = builder.ashr(exponent, make_constant(integer_type, 1))
    for part in (half, builder.sub(exponent, half)):
        biased = builder.add(part, make_constant(integer_type, finfo.maxexp - 1))
        factor = builder.bitcast(
            builder.shl(biased, make_constant(integer_type, finfo.nmant)), float_type
        )
        value = builder.fmul(value, factor)
    return value


def _get_finfo(x: ir.Value) -> "np.finfo[np.floating]":
    element = getattr(x.type, "element", x.type)
    return np.finfo(np.dtype("f4" if isinstance(element, ir.FloatType) else "f8"))


def _emit_polynomial(builder: ir.IRBuilder, x: ir.Value, coefficients: Sequence[float]) -> ir.Value:
    """Evaluate a polynomial by Horner's rule. ``coefficients[0]`` is the constant term."""
    value = make_constant(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = call_overloaded(builder, "fmuladd", value, x, make_constant(x.type, coefficient))
    return value
