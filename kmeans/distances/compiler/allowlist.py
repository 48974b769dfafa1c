"""The (operation, operand types) pairs that compile. No other operation is ever emitted."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from kmeans.distances.compiler import datatypes as dt
from kmeans.distances.compiler.datatypes import Type

Pattern: TypeAlias = Callable[[Type], bool]
Function = TypeVar("Function", bound=Callable[..., Any])


class Rule(NamedTuple):
    """An implementation of an operation, for leading operands that match `patterns`.

    An inlined rule is Python code that is compiled in place of the call. Any other rule takes the
    emitter and exactly one value per pattern, and emits IR.
    """

    patterns: tuple[Pattern, ...]
    implementation: Callable[..., Any]
    is_inlined: bool


RULES: dict[object, list[Rule]] = {}
"""By the function, method or descriptor that they implement. The first match applies."""


def emits(operation: object, *patterns: Pattern) -> Callable[[Function], Function]:
    """Register a function that emits IR for `operation`."""
    return _register(operation, patterns, is_inlined=False)


def replaces(operation: object, *patterns: Pattern) -> Callable[[Function], Function]:
    """Register Python code that is inlined in place of `operation`."""
    return _register(operation, patterns, is_inlined=True)


def primitive(*patterns: Pattern) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function that emits IR as a new operation, which inlined rules may call."""
    return lambda function: emits(function, *patterns)(function)


def specialized(function: Function) -> Function:
    """Inline a helper separately for each alternative of its operands' union types."""
    return replaces(function)(function)


def _register(
    operation: object, patterns: tuple[Pattern, ...], is_inlined: bool
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.setdefault(operation, []).append(Rule(patterns, function, is_inlined))
        return function

    return register


def has_class(*classes: type) -> Pattern:
    """A pattern for values whose exact class is one of `classes`."""
    return lambda datatype: datatype.cls in classes and not isinstance(datatype, dt.Opaque)


def has_type(*types: type[Type]) -> Pattern:
    """A pattern for values whose exact representation is one of `types`."""
    return lambda datatype: type(datatype) in types


def is_any(datatype: Type) -> bool:
    """Whether this is any value that was packed."""
    return not isinstance(datatype, dt.Opaque)


def is_number(datatype: Type) -> bool:
    """Whether this is a Python or NumPy scalar that fits in a word."""
    return isinstance(datatype, dt.Number)


def is_integer(datatype: Type) -> bool:
    """Whether this is a number with ``__index__``."""
    return is_number(datatype) and datatype.cls in (bool, *dt.INTEGER_CLASSES)


def is_float(datatype: Type) -> bool:
    """Whether this is a Python or NumPy float."""
    return is_number(datatype) and datatype.cls in dt.FLOAT_CLASSES


def is_array(datatype: Type) -> bool:
    """Whether this is a numeric array."""
    return isinstance(datatype, dt.Array)


def is_sequence(datatype: Type) -> bool:
    """Whether this is a list or a tuple."""
    is_stored = type(datatype) in (dt.Struct, dt.Vector, dt.List)
    return is_stored and issubclass(datatype.cls, list | tuple)


def is_indexable(datatype: Type) -> bool:
    """Whether this is a list, tuple, range or array, including an array of objects or strings."""
    return is_sequence(datatype) or (
        has_class(np.ndarray, range)(datatype) and not isinstance(datatype, dt.Constant)
    )


def is_numeric(datatype: Type) -> bool:
    """Whether this is a number or a numeric array."""
    return is_number(datatype) or is_array(datatype)


def is_array_like(datatype: Type) -> bool:
    """Whether NumPy may convert this to a numeric array."""
    return is_array(datatype) or is_sequence(datatype)


def is_complete_table(datatype: Type) -> bool:
    """Whether this is a dict or a set whose keys are all known."""
    return isinstance(datatype, dt.Table) and datatype.is_complete


is_text = has_class(str, np.str_)
is_object = has_type(dt.Instance, dt.Constant)
