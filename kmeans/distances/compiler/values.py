"""Run-time values: a static type, and the LLVM values that hold the data."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from llvmlite import ir

from kmeans.distances.compiler import datatypes as dt
from kmeans.distances.compiler.datatypes import MISSING

Leaf: TypeAlias = Any
"""An LLVM value. llvmlite has no annotations."""

WORD = ir.IntType(64)
DOUBLE = ir.DoubleType()
POINTER = ir.IntType(8).as_pointer()
LEAF_TYPES = {"i": WORD, "d": DOUBLE, "p": POINTER}


class Value(NamedTuple):
    """A run-time value: its static type and its leaves."""

    type: Any
    leaves: tuple[Leaf, ...] = ()


def make_constant(value: object) -> Value:
    """A reference to a Python object."""
    return Value(dt.get_constant_type(value))


def make_integer(leaf: Leaf) -> Value:
    """A Python `int`."""
    return Value(dt.Number(int), (WORD(leaf) if isinstance(leaf, int) else leaf,))


def make_struct(cls: type, parts: Sequence[Value]) -> Value:
    """A tuple or an internal record of these parts."""
    leaves = tuple(leaf for part in parts for leaf in part.leaves)
    return Value(dt.Struct(cls, tuple(part.type for part in parts)), leaves)


def get_parts(value: Value) -> list[Value]:
    """The parts of a `Struct`, or the alternatives of a `Union`."""
    is_union = isinstance(value.type, dt.Union)
    start = int(is_union)
    parts = []
    for datatype in value.type.alternatives if is_union else value.type.parts:
        stop = start + len(datatype.leaf_codes)
        parts.append(Value(datatype, value.leaves[start:stop]))
        start = stop
    return parts


def get_static_value(value: Value) -> Any:
    """The Python object, if it is known at compile time; otherwise `MISSING`."""
    if isinstance(value.type, dt.Constant):
        return value.type.value
    if isinstance(value.type, dt.Number) and type(value.leaves[0]) is ir.Constant:
        constant = value.leaves[0].constant
        return value.type.cls(0 if constant is None else constant)
    return MISSING


NULL = make_constant(MISSING)
NONE = make_constant(None)
