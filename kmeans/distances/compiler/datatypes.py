"""Static types of compiled values. Each type but `Union` has one exact Python class."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

FLOAT_CLASSES = (float, np.float64, np.float32)
BOOL_CLASSES = (bool, np.bool_)
INTEGER_CLASSES = (int, *dict.fromkeys(np.dtype(code).type for code in "bBhHiIlLqQ"))
NUMBER_CLASSES = frozenset(FLOAT_CLASSES + BOOL_CLASSES + INTEGER_CLASSES)
WORD_BYTES = 8
MAX_INLINE_LENGTH = 32  # LLVM does not unroll longer loops, so a constant length gains nothing.


@dataclass(frozen=True)
class Type:
    """Base class. A value consists of *leaves*: LLVM integers, doubles and pointers."""

    cls: Any

    @property
    def name(self) -> str:
        """The type's name in messages."""
        return str(self.cls.__name__)

    @cached_property
    def leaf_codes(self) -> str:
        """One character per leaf: ``i`` for an integer, ``d`` for a double, ``p`` for a pointer."""
        match self:
            case Number() | Text() | Cell():
                return "d" if self.cls in FLOAT_CLASSES else "i"
            case Struct():
                return "".join(part.leaf_codes for part in self.parts)
            case Union():
                return "i" + "".join(part.leaf_codes for part in self.alternatives)
            case Vector():
                return "pii"
            case Array():
                return "p" + "ii" * self.ndim
            case List():
                return "p"
        return ""


@dataclass(frozen=True)
class Constant(Type):
    """One Python object, compared by identity. No leaves."""

    identity: int
    value: Any = field(compare=False)


@dataclass(frozen=True)
class Opaque(Type):
    """A value that was not packed, and supports no operation. No leaves."""


@dataclass(frozen=True)
class Number(Type):
    """One leaf: a double for a float class, else a signed 64-bit integer."""


@dataclass(frozen=True)
class Text(Type):
    """One leaf: the address of the interned string."""


@dataclass(frozen=True)
class Struct(Type):
    """The leaves of a fixed number of parts: a tuple, a read-only list, or an internal record."""

    parts: tuple[Type, ...]


@dataclass(frozen=True)
class Instance(Struct):
    """An object. Its parts are its `id`, its value as a built-in or `None`, and its attributes."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class Table(Struct):
    """A read-only dict or set. Its parts: keys, values, a hash index or `None`, `id` or `None`.

    Unless `is_complete`, it has only some of the keys, and supports only their lookup.
    """

    is_complete: bool


@dataclass(frozen=True)
class Vector(Type):
    """A read-only sequence of packed elements. Leaves: address, length and stride in bytes.

    With `inline_length`, the packed form is the elements themselves; otherwise it is the leaves.
    """

    element: Type
    inline_length: int | None = None


@dataclass(frozen=True)
class Array(Type):
    """A numeric `numpy.ndarray`. Leaves: address, shape and strides. Packed as a `Vector` is."""

    element: Type
    ndim: int
    inline_length: int | None = None
    is_writable: bool = False


@dataclass(frozen=True)
class List(Type):
    """A list or tuple built at run time. One leaf: the address of (data, length, capacity)."""

    site: Hashable


@dataclass(frozen=True)
class Cell(Type):
    """A closure cell. A site stores only its latest cell; the one leaf is a serial number."""

    site: Hashable


@dataclass(frozen=True)
class Union(Type):
    """Leaves: the index of the actual alternative, and then those of every alternative."""

    alternatives: tuple[Type, ...]


class Closure:
    """Class of a `Struct` of code, globals, defaults, keyword defaults and cells."""


class BoundMethod:
    """Class of a `Struct` of a function and its first argument."""


class Iterator:
    """Class of a `Struct` of one function, which returns the next element."""


class Generator:
    """Class of a `Struct` of a `Closure`, its argument, and a `Cell` with the resume point."""


class DictView:
    """Class of a `Struct` of the elements of a dict's view, and for `keys` also of the dict."""


class Missing:
    """Class of `MISSING`."""


MISSING = Missing()
"""An unbound variable, an absent attribute, or the interpreter's NULL."""


def get_constant_type(value: object) -> Constant:
    """The type of exactly this object."""
    return Constant(type(value), id(value), value)


def get_alternatives(datatype: Type) -> tuple[Type, ...]:
    """The alternatives of a union; any other type is its only alternative."""
    return datatype.alternatives if isinstance(datatype, Union) else (datatype,)


def make_union(alternatives: tuple[Type, ...]) -> Type:
    """The union of distinct types, or the type itself if there is only one."""
    return alternatives[0] if len(alternatives) == 1 else Union(object, alternatives)


def count_words(datatype: Type) -> int:
    """The number of words in a packed value."""
    match datatype:
        case Struct():
            return sum(map(count_words, datatype.parts))
        case Union():
            return 1 + sum(map(count_words, datatype.alternatives))
        case Vector(inline_length=int(length)) | Array(inline_length=int(length)):
            return length
    return len(datatype.leaf_codes)
