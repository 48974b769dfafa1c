"""A fold's term as an expression, and properties derived from its structure.

The term is called once with symbols for ``x`` and ``c``, which record it as nested tuples.
"""

import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import lru_cache
from types import FunctionType
from typing import NamedTuple, TypeAlias, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from kmeans.folds.partial import PartialFold
from kmeans.protocols import Floats, Fold

Expression: TypeAlias = "str | float | tuple[Expression, ...]"
"""A variable's name, a number, or ``(operation, *operands)``."""

_CONDITIONS = {
    *("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"),
    *("logical_and", "logical_or", "logical_not"),
}
_OPERATIONS = _CONDITIONS | {
    *("add", "subtract", "multiply", "divide", "power", "negative", "absolute"),
    *("minimum", "maximum", "sqrt", "square", "arcsin", "log", "exp", "where"),
}
_LOG_BASES = {"log2": 2, "log10": 10}
# NumPy's meaning of these operators on booleans.
_BOOLEAN_OPERATIONS = {
    **dict.fromkeys(("bitwise_and", "multiply"), "logical_and"),
    **dict.fromkeys(("bitwise_or", "add"), "logical_or"),
    "invert": "logical_not",
}


class _Symbol(NDArrayOperatorsMixin):
    """A tracer that replaces an array and records the operations on it."""

    def __init__(self, expression: Expression) -> None:
        self.expression = expression

    def __array_ufunc__(self, ufunc: np.ufunc, _method: str, *operands: object) -> "_Symbol":
        return _trace_operation(ufunc.__name__, operands)

    def __array_function__(
        self, function: Callable[..., object], _types: object, operands: Sequence[object], _: object
    ) -> "_Symbol":
        return _trace_operation(function.__name__, operands)

    def __bool__(self) -> bool:
        raise ValueError(
            "A Fold's term cannot use if, and, or, min or max, as it works on whole arrays. "
            "Use np.where, &, |, np.minimum and np.maximum."
        )


def _trace_operation(name: str, operands: Sequence[object]) -> _Symbol:
    if name in _LOG_BASES:
        return _trace_operation(
            "multiply", [_trace_operation("log", operands), 1 / math.log(_LOG_BASES[name])]
        )
    if all(isinstance(x, _Symbol) and is_condition(x.expression) for x in operands):
        name = _BOOLEAN_OPERATIONS.get(name, name)
    if name not in _OPERATIONS:
        raise ValueError(
            f"A Fold's term cannot use {name}. "
            f"Write it with these: {', '.join(sorted([*_OPERATIONS, *_LOG_BASES]))}."
        )
    if any(not isinstance(x, _Symbol) and np.size(cast(float, x)) != 1 for x in operands):
        raise ValueError(
            "A Fold's term cannot use an array. For a factor on each column, give weights=[...]."
        )
    parts = (x.expression if isinstance(x, _Symbol) else float(cast(float, x)) for x in operands)
    return _Symbol((name, *parts))


def is_condition(term: Expression) -> bool:
    """Whether an expression is true or false. As a number, it is then 1 or 0."""
    return isinstance(term, tuple) and term[0] in _CONDITIONS


def contains_symbol(term: Expression, name: str) -> bool:
    """Whether an expression uses a variable or an operation."""
    return (
        any(contains_symbol(part, name) for part in term)
        if isinstance(term, tuple)
        else term == name
    )


def trace_expression(fold: Fold) -> Expression:
    """Record the fold's term."""
    term = fold.term
    # A function that refers only to its arguments always gives the same expression.
    is_pure = isinstance(term, FunctionType) and not (
        term.__closure__ or term.__code__.co_names or term.__defaults__ or term.__kwdefaults__
    )
    return (_trace_term_cached if is_pure else _trace_term)(term)


def _trace_term(term: Callable[..., object]) -> Expression:
    return cast("_Symbol", term(_Symbol("x"), _Symbol("c"))).expression


_trace_term_cached = lru_cache(maxsize=64)(_trace_term)


def is_difference_power_sum(fold: Fold, power: float, *, any_scale: bool = False) -> bool:
    """Whether the fold sums ``abs(x - c) ** power``, or with ``any_scale`` a multiple of that.

    Its columns may have weights, but every column must count.
    """
    is_plain_sum = fold.combine == "sum" and not isinstance(fold, PartialFold)
    return is_plain_sum and is_difference_power(trace_expression(fold), power, any_scale=any_scale)


def compute_column_factors(fold: Fold) -> Floats | None:
    """What to multiply the columns by, so that the fold needs no weights; `None` if nothing does.

    For a power of the difference, ``w * abs(x - c) ** p`` is ``abs(f * x - f * c) ** p``.
    """
    monomial = None if fold.weights is None else _as_monomial(trace_expression(fold))
    if monomial is None or monomial.power < 1:
        return None
    return np.array(fold.weights, np.float64) ** (1 / monomial.power)


@lru_cache(maxsize=256)
def is_difference_power(term: Expression, power: float, *, any_scale: bool = False) -> bool:
    """Whether a term is ``abs(x - c) ** power``, in any equivalent form."""
    monomial = _as_monomial(term)
    if monomial is None or monomial.is_signed or monomial.power != power:
        return False
    return monomial.scale > 0 if any_scale else monomial.scale == 1


class _Monomial(NamedTuple):
    """``scale * abs(x - c) ** power``, times the sign of ``x - c`` if it ``is_signed``."""

    scale: float
    power: float
    is_signed: bool = False


def _as_monomial(term: Expression) -> _Monomial | None:
    """The term as a `_Monomial`, if it has that form. A number is one of power 0."""
    match term:
        case float():
            return _Monomial(term, 0)
        case ("subtract", "x", "c") | ("subtract", "c", "x"):
            return _Monomial(1 if term[1] == "x" else -1, 1, is_signed=True)
        case ("subtract", ("maximum", a, b), ("minimum", c, d)) if {a, b} == {c, d} == {"x", "c"}:
            return _Monomial(1, 1)
        case ("add", a, ("negative", b)) | ("add", ("negative", b), a):
            return _as_monomial(("subtract", a, b))
        case ("negative", a):
            return _as_monomial(("multiply", -1.0, a))
        case ("square" | "sqrt" as name, a):
            return _as_monomial(("power", a, 2.0 if name == "square" else 0.5))
        case (str(name), *operands):
            monomials = [
                monomial for monomial in map(_as_monomial, operands) if monomial is not None
            ]
            return _apply_operation(name, *monomials) if len(monomials) == len(operands) else None
    return None


def _apply_operation(operation: str, a: _Monomial, b: _Monomial | None = None) -> _Monomial | None:
    """An operation on one or two monomials, if its result is a monomial."""
    magnitude = _Monomial(abs(a.scale), a.power)
    if b is None:
        return magnitude if operation == "absolute" else None
    match operation:
        case "multiply":
            return _Monomial(a.scale * b.scale, a.power + b.power, a.is_signed != b.is_signed)
        case "divide" if b.power == 0 and b.scale:
            return a._replace(scale=a.scale / b.scale)
        case "power" if b.power == 0 and b.scale > 0 and (a == magnitude or b.scale % 1 == 0):
            with np.errstate(over="ignore"):
                scale = float(np.power(float(a.scale), b.scale))
            return _Monomial(scale, a.power * b.scale, a.is_signed and b.scale % 2 == 1)
        case "maximum" if a == b._replace(scale=-b.scale):
            return magnitude
    return None


class Sign(IntEnum):
    """A guarantee that holds for all finite coordinates. Each implies those before it."""

    MAY_BE_NAN = 0
    REAL = 1
    NOT_NEGATIVE = 2
    POSITIVE = 3


def infer_sign(term: Expression) -> Sign:
    """The strongest sign guarantee that an expression's structure proves, ignoring overflow."""
    if isinstance(term, str):
        return Sign.NOT_NEGATIVE if term == "w" else Sign.REAL  # "w" is a column's weight.
    if is_condition(term):
        return Sign.NOT_NEGATIVE
    if isinstance(term, tuple) and term[0] == "where":
        return min(map(infer_sign, term[2:]))
    if not isinstance(term, tuple):
        if math.isnan(term):
            return Sign.MAY_BE_NAN
        return Sign.POSITIVE if term > 0 else Sign.NOT_NEGATIVE if term == 0 else Sign.REAL
    signs = [infer_sign(operand) for operand in term[1:]]
    min_sign = min(signs)
    max_sign = max(signs)
    if min_sign == Sign.MAY_BE_NAN:
        return min_sign
    if (monomial := _as_monomial(term)) and monomial.scale > 0 and not monomial.is_signed:
        return Sign.NOT_NEGATIVE
    match term:
        case ("absolute" | "square", _):
            return max(min_sign, Sign.NOT_NEGATIVE)
        case ("multiply", a, b) if a == b:
            return max(min_sign, Sign.NOT_NEGATIVE)
        case ("multiply" | "minimum", _, _):
            return min_sign
        case ("maximum", _, _):
            return max_sign
        case ("add", _, _) if min_sign >= Sign.NOT_NEGATIVE:
            return max_sign
        case ("add" | "subtract" | "negative", *_):
            return Sign.REAL
        case ("divide", _, _) if signs[1] == Sign.POSITIVE:
            return min_sign
        case ("power", _, float(exponent)) if exponent > 0 and exponent % 1 == 0:
            return signs[0] if exponent % 2 else max(signs[0], Sign.NOT_NEGATIVE)
        case ("sqrt" | "power", *_) if min_sign >= Sign.NOT_NEGATIVE:
            return signs[0]
    return Sign.MAY_BE_NAN
