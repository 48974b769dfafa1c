"""`sum`, `round` and `math`, as Python code that is inlined and never run. See `routines`."""

import math
import operator
import sys
from typing import Any

from kmeans.distances.compiler.allowlist import (
    has_class,
    is_any,
    is_indexable,
    is_integer,
    is_number,
    replaces,
    specialized,
)
from kmeans.distances.compiler.arithmetic import apply_libm, multiply_add
from kmeans.distances.compiler.containers import VARIADIC_FUNCTIONS
from kmeans.distances.compiler.rounding import continuous

_HAS_COMPENSATED_SUM = sys.version_info >= (3, 12)
_COMPENSATES_INTEGERS = sys.version_info >= (3, 14)


@replaces(sum, is_any)
def _sum(values: Any, /, start: Any = 0) -> Any:
    if not _HAS_COMPENSATED_SUM:
        for value in values:
            start = start + value
        return start
    state = (start, 0.0 if type(start) is int or type(start) is float else None)
    for value in values:
        state = _add_compensated(state, value)
    return _finish_sum(state)


@specialized
def _add_compensated(state: Any, value: Any) -> Any:
    """One step of Neumaier summation, which CPython abandons at a value of another class."""
    total, error = state
    is_integer = isinstance(value, int)
    if error is None or not (type(value) is float or is_integer):
        return _finish_sum(state) + value, None
    result = total + value
    if type(total) is int or (is_integer and not _COMPENSATES_INTEGERS):
        return result, error
    return result, error + _get_rounding_error(total, float(value), result)


@specialized
@continuous
def _finish_sum(state: Any) -> Any:
    total, error = state
    if error is None or type(total) is int:
        return total
    return total + error if error and math.isfinite(error) else total


@continuous
def _get_rounding_error(left: float, right: float, total: float) -> float:
    """The exact value of ``left + right - total``, where `total` is their rounded sum."""
    return (left - total) + right if abs(left) >= abs(right) else (right - total) + left


@replaces(math.fsum, is_any)
@continuous
def _sum_exactly(values: Any, /) -> Any:
    total = error = 0.0
    for value in values:
        term = math.copysign(value, value)  # As `float`, but it rejects text and infinity.
        lost = _get_rounding_error(total, term, total + term)
        if _get_rounding_error(error, lost, error + lost) != 0:
            raise FloatingPointError
        total += term
        error += lost
    return total + error


@replaces(math.prod, is_any)
def _multiply(values: Any, /, *, start: Any = 1) -> Any:
    for value in values:
        start = start * value
    return start


@specialized
def _convert_real(value: Any) -> Any:
    if isinstance(value, str):
        raise TypeError
    return float(value)


@continuous
def _compute_norm(sides: Any) -> Any:
    """The Euclidean norm in double-double arithmetic, so that it rounds as `math.hypot` does."""
    high = low = 0.0
    is_zero = True
    for side in sides:
        square = side * side
        low += multiply_add(side, side, -square) + _get_rounding_error(high, square, high + square)
        high += square
        is_zero &= side == 0
    if not is_zero | (high > 1e-280) & (high < 1e280):
        raise FloatingPointError
    root = apply_libm("sqrt", high)
    return root + (multiply_add(-root, root, high) + low) / (2 * root + is_zero)


def _compute_hypotenuse(sides: Any) -> Any:
    return _compute_norm(_convert_real(side) for side in sides)


VARIADIC_FUNCTIONS[math.hypot] = _compute_hypotenuse


@replaces(math.hypot)
def _hypot(*sides: Any) -> Any:
    return _compute_hypotenuse(sides)


@replaces(math.dist, is_indexable, is_indexable)
def _dist(left: Any, right: Any, /) -> Any:
    if len(left) != len(right):
        raise ValueError
    return _compute_norm(_convert_real(left[i]) - _convert_real(right[i]) for i in range(len(left)))


@replaces(round, has_class(float), is_integer)
def _round_float(value: Any, /, ndigits: Any) -> Any:
    """Round the exact value, which differs from the scaled one by `error`."""
    if not 0 <= ndigits <= 18:
        raise ValueError
    scale = float(10 ** int(ndigits))
    scaled = value * scale
    if not abs(scaled) < 2.0**52:
        raise OverflowError
    error = multiply_add(value, scale, -scaled)
    nearest = apply_libm("rint", scaled)
    if abs(scaled - nearest) == 0.5 and error:
        nearest = scaled + math.copysign(0.5, error)
    return math.copysign(nearest / scale, value)


@replaces(round, has_class(int), is_integer)
def _round_integer(value: Any, /, ndigits: Any) -> Any:
    if ndigits < 0:
        raise ValueError
    return value


@replaces(math.isclose, is_number, is_number)
def _is_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    difference = math.fabs(float(a) - float(b))
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError
    return difference <= max(float(rel_tol) * max(abs(float(a)), abs(float(b))), float(abs_tol))


@replaces(math.gcd, is_integer, is_integer)
def _find_common_divisor(left: Any, right: Any, /) -> Any:
    divisor = abs(int(left))
    remainder = abs(int(right))
    while remainder:
        divisor, remainder = remainder, divisor % remainder
    return divisor


replaces(divmod, is_number, is_number)(lambda x, y, /: (x // y, x % y))
replaces(operator.abs, is_any)(lambda x, /: abs(x))
replaces(math.log, is_number, is_number)(lambda x, base, /: math.log(x) / math.log(base))
replaces(math.radians, is_number)(lambda x, /: float(x) * (math.pi / 180))
replaces(math.degrees, is_number)(lambda x, /: float(x) * (180 / math.pi))
replaces(math.isnan, is_number)(lambda x, /: float(x) != float(x))
replaces(math.isinf, is_number)(lambda x, /: abs(float(x)) == math.inf)
replaces(math.isfinite, is_number)(lambda x, /: abs(float(x)) < math.inf)
