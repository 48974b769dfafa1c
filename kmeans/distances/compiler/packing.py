"""Packing items into rows of 64-bit words, with a type that keeps every value's Python class."""

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from itertools import chain
from operator import attrgetter, itemgetter
from types import FunctionType, MemberDescriptorType, NoneType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kmeans.distances.compiler import datatypes as dt
from kmeans.distances.compiler.datatypes import MISSING, WORD_BYTES, Type, count_words
from kmeans.distances.compiler.dependencies import (
    Dependencies,
    get_class_attribute,
    get_instance_attribute,
)

Words: TypeAlias = NDArray[np.int64]
Values: TypeAlias = Sequence[Any] | NDArray[Any]
_Column: TypeAlias = tuple[Type, Words]

_MAX_DEPTH = 6  # Linked objects may be cyclic.
_MAX_ALTERNATIVES = 12  # The code for a binary operation grows with the square of this.
_MAX_KEY_ORDERS = 4
_IRRELEVANT_METHODS = {
    *("__new__", "__init__", "__init_subclass__", "__class_getitem__", "__subclasshook__"),
    *("__repr__", "__str__", "__format__", "__dir__", "__setattr__", "__delattr__"),
    *("__reduce__", "__reduce_ex__", "__getnewargs__", "__getstate__", "__getformat__"),
    *("__copy__", "__deepcopy__", "__replace__", "__post_init__", "__annotate_func__"),
}
_UNREADABLE = dt.Opaque(object)


class Packed:
    """Values as a matrix of words, with one row each.

    Without `copies`, arrays are referenced in place, so later changes to them take effect.

    Attributes:
        datatype: The type of a row. It equals `hint` where the values conform to that.
        references: The arrays and objects whose addresses are in the words.
    """

    def __init__(
        self,
        values: Values,
        dependencies: Dependencies,
        hint: Type | None = None,
        copies: bool = True,
    ) -> None:
        self.references: list[object] = []
        self.has_vectors = False
        self._copies = copies
        self._dependencies = dependencies
        self.datatype, words = self._pack(values, hint, 0)
        self.words: Words = np.ascontiguousarray(words)

    def _pack(self, values: Values, hint: Type | None, depth: int) -> _Column:
        """Pack each class of values separately, as one alternative of a union."""
        if depth > _MAX_DEPTH or not len(values):
            datatype = hint if hint and not len(values) else _UNREADABLE
            return datatype, _make_zeros(values, count_words(datatype))
        hints = {_get_type_key(t): t for t in dt.get_alternatives(hint)} if hint else {}
        groups = _group_rows(values)
        columns = {key: (t, _make_zeros((), count_words(t))) for key, t in hints.items()}
        if not groups.keys() <= hints.keys():
            columns = {}
        for key, rows in groups.items():
            members = values if len(groups) == 1 else [values[row] for row in rows]
            columns[key] = self._pack_group(members, key, hints.get(key), depth)
        if len(columns) == 1:
            return columns.popitem()[1]
        union = dt.make_union(tuple(datatype for datatype, _ in columns.values()))
        words = _make_zeros(values, count_words(union))
        start = 1
        for tag, (key, (_, block)) in enumerate(columns.items()):
            rows = np.asarray(groups.get(key, ()), np.intp)
            words[rows, 0] = tag
            words[rows, start : start + block.shape[1]] = block
            start += block.shape[1]
        return union, words

    def _pack_group(self, values: Values, key: Any, hint: Type | None, depth: int) -> _Column:
        cls, variant = key
        if cls in (NoneType, dt.Missing):
            return dt.get_constant_type(values[0]), _make_zeros(values, 0)
        if variant == "opaque":
            return dt.Opaque(cls), _make_zeros(values, 0)
        if cls in dt.NUMBER_CLASSES:
            numbers = np.array(values, np.float64 if cls in dt.FLOAT_CLASSES else np.int64)
            return dt.Number(cls), numbers.view(np.int64)[:, None]
        if cls in (str, np.str_):
            return dt.Text(cls), self._pack_identities([*map(sys.intern, map(str.__str__, values))])
        if cls is np.ndarray and variant:
            return self._pack_arrays(values, hint, *variant)
        if cls not in (tuple, list, dict):
            self._dependencies.add_class(cls)
        if issubclass(cls, Mapping | np.void):
            return self._pack_mappings(values, variant, hint, depth)
        if cls is np.ndarray or get_builtin_base(cls) in (tuple, list):
            return self._pack_sequences(values, cls, hint, depth)
        return self._pack_instances(values, cls, hint, depth)

    def _pack_parts(
        self, columns: Sequence[Values], hint: Type | None, depth: int
    ) -> tuple[tuple[Type, ...], list[Words]]:
        has_hints = isinstance(hint, dt.Struct) and len(hint.parts) == len(columns)
        hints = hint.parts if isinstance(hint, dt.Struct) and has_hints else [None] * len(columns)
        parts = [self._pack(*pair, depth + 1) for pair in zip(columns, hints, strict=True)]
        return tuple(datatype for datatype, _ in parts), [words for _, words in parts]

    def _pack_identities(self, values: Values) -> Words:
        self.references.append(list(values))
        return np.fromiter(map(id, values), np.int64, len(values))[:, None]

    def _pack_sequences(self, values: Values, cls: type, hint: Type | None, depth: int) -> _Column:
        lengths = np.fromiter(map(len, values), np.int64, len(values))
        length = int(lengths[0])
        is_ragged = isinstance(hint, dt.Vector) and hint.inline_length is None
        if not is_ragged and (lengths == length).all() and length <= dt.MAX_INLINE_LENGTH:
            elements = list(chain.from_iterable(values))
            if not isinstance(hint, dt.Struct) and len(set(map(type, elements))) == 1:
                element, words = self._pack(elements, None, depth + 1)
                if isinstance(element, dt.Number | dt.Text):
                    return dt.Vector(cls, element, length), words.reshape(len(values), length)
            columns = [elements[index::length] for index in range(length)]
            parts, blocks = self._pack_parts(columns, hint, depth)
            return dt.Struct(cls, parts), np.hstack([_make_zeros(values, 0), *blocks])
        element_hint = hint.element if isinstance(hint, dt.Vector) else None
        element, words = self._pack(list(chain.from_iterable(values)), element_hint, depth + 1)
        stride = words.shape[1] * WORD_BYTES
        addresses = self._pack_addresses(words, lengths * stride)
        strides = np.full_like(lengths, stride)
        return dt.Vector(cls, element), np.column_stack([addresses, lengths, strides])

    def _pack_arrays(self, values: Values, hint: Type | None, cls: type, ndim: int) -> _Column:
        if not self._copies:
            if not all(map(is_readable_in_place, values)):
                return _UNREADABLE, _make_zeros(values, 0)
            self.references.append(values)
            rows = [(value.ctypes.data, *value.shape, *value.strides) for value in values]
            return dt.Array(np.ndarray, dt.Number(cls), ndim), np.array(rows, np.int64)
        if isinstance(values, np.ndarray) and values.ndim > 1:
            shapes = np.broadcast_to(values.shape[1:], (len(values), ndim))
            numbers = values.reshape(-1)
        else:
            shapes = np.array([value.shape for value in values])
            numbers = np.concatenate(values, axis=None)
        numbers = np.require(numbers, cls, ["C", "A"])
        length = int(shapes[0, 0])
        is_ragged = isinstance(hint, dt.Array) and hint.inline_length is None
        is_short = ndim == 1 and 0 < length <= dt.MAX_INLINE_LENGTH
        if is_short and not is_ragged and (shapes == length).all():
            if numbers.itemsize == WORD_BYTES:
                words = numbers.view(np.int64).reshape(-1, length)
            else:
                words = _make_zeros(values, length)
                words.view(cls)[:, :: WORD_BYTES // numbers.itemsize] = numbers.reshape(-1, length)
            return dt.Array(np.ndarray, dt.Number(cls), 1, length), words
        sizes = np.cumprod(shapes[:, ::-1], axis=1)[:, ::-1] * numbers.itemsize
        addresses = self._pack_addresses(numbers, sizes[:, 0])
        leaves = [addresses, shapes, sizes[:, 1:], np.full(len(values), numbers.itemsize)]
        return dt.Array(np.ndarray, dt.Number(cls), ndim), np.column_stack(leaves)

    def _pack_addresses(self, data: NDArray[Any], sizes: Words) -> Words:
        data = np.ascontiguousarray(data)
        self.references.append(data)
        self.has_vectors = True
        addresses: Words = data.ctypes.data + sizes.cumsum() - sizes
        return addresses

    def _pack_mappings(self, values: Values, order: Any, hint: Type | None, depth: int) -> _Column:
        keys = order
        if order is None:
            orders = [v.dtype.names or () if isinstance(v, np.void) else v for v in values]
            shared = set(orders[0]).intersection(*orders)
            keys = sorted((key for key in shared if type(key) in (str, int)), key=repr)
        named = self._dependencies.names.intersection(keys)
        columns = []
        for key in keys:
            is_unread = named and key not in named and type(values[0][key]) not in dt.NUMBER_CLASSES
            columns.append(
                [_UNREADABLE] * len(values) if is_unread else [*map(itemgetter(key), values)]
            )
        values_hint = hint.parts[1] if isinstance(hint, dt.Table) else None
        parts, blocks = self._pack_parts(columns, values_hint, depth)
        key_types = tuple(dt.get_constant_type(_intern_key(key)) for key in keys)
        no_index = dt.get_constant_type(None)
        table = dt.Struct(tuple, key_types), dt.Struct(tuple, parts), no_index, dt.Number(int)
        datatype = dt.Table(type(values[0]), table, is_complete=order is not None)
        return datatype, np.hstack([*blocks, self._pack_identities(values)])

    def _pack_instances(self, values: Values, cls: type, hint: Type | None, depth: int) -> _Column:
        if depth:  # Fields are often compared with `==`, and whole items rarely.
            self._dependencies.add_compared_fields(cls)
        base = get_builtin_base(cls)
        columns = {"": [get_builtin_value(v) for v in values] if base else [None] * len(values)}
        hint_names = hint.names if isinstance(hint, dt.Instance) else ()
        stored = set().union(*map(vars, values)) if cls.__dictoffset__ else set()
        for name in sorted(self._dependencies.names - {"", "__class__"}):
            column = _read_attribute(values, cls, name, name in stored)
            if column is not None or name in hint_names:
                columns[name] = column or [MISSING] * len(values)
        parts_hint = dt.Struct(cls, hint.parts[1:]) if isinstance(hint, dt.Instance) else None
        parts, blocks = self._pack_parts([*columns.values()], parts_hint, depth)
        datatype = dt.Instance(cls, (dt.Number(int), *parts), tuple(columns)[1:])
        return datatype, np.hstack([self._pack_identities(values), *blocks])


def is_readable_in_place(array: NDArray[Any]) -> bool:
    """Whether compiled code can read this array's own memory."""
    is_plain = type(array) in (np.ndarray, np.memmap) and array.ndim > 0 and array.flags.aligned
    return is_plain and array.dtype.isnative and array.dtype.type in dt.NUMBER_CLASSES


def get_builtin_base(cls: type) -> type | None:
    """The built-in class from which `cls` inherits every operator, if there is one."""
    for base in (int, float, str, tuple, list):
        if issubclass(cls, base):
            methods = (
                (name, get_class_attribute(cls, name))
                for owner in cls.__mro__
                for name in vars(owner)
                if name.startswith("__") and name not in _IRRELEVANT_METHODS
            )
            is_overridden = cls is not base and any(
                callable(method) and not isinstance(method, type)
                for name, method in methods
                if method is not get_class_attribute(base, name)
            )
            return None if is_overridden else base
    return None


def get_builtin_value(value: Any) -> Any:
    """The exact `int`, `float` or `str` that an instance of a subclass holds."""
    if isinstance(value, str):
        return str.__str__(value)
    return float.__float__(value) if isinstance(value, float) else int.__int__(value)


def _read_attribute(values: Values, cls: type, name: str, is_stored: bool) -> list[Any] | None:
    """An attribute of each instance, or `None` if the class alone determines it."""
    found = get_class_attribute(cls, name)
    is_custom = isinstance(get_class_attribute(cls, "__getattribute__"), FunctionType)
    is_static = isinstance(found, FunctionType | property | staticmethod | classmethod)
    is_static |= not hasattr(type(found), "__get__")
    is_custom |= found is MISSING and hasattr(cls, "__getattr__")
    read: Callable[[Any], Any] = partial(get_instance_attribute, name=name)
    if is_custom or not is_static:
        read = partial(_evaluate_attribute, name=name)
    elif not is_stored or isinstance(found, property):
        return None
    if found is MISSING or isinstance(found, MemberDescriptorType):
        try:
            return [*map(attrgetter(name), values)] if name.isidentifier() else None
        except Exception:  # Some instances lack it.
            pass
    column = [*map(read, values)]
    return None if found is MISSING and all(v is _UNREADABLE for v in column) else column


def _evaluate_attribute(owner: object, name: str) -> object:
    try:
        return getattr(owner, name)
    except Exception:  # Python raises it again if the function reads the attribute.
        return _UNREADABLE


def _group_rows(values: Values) -> dict[Any, Any]:
    """Row indices by class and variant: an array's element type and rank, or a dict's keys."""
    is_uniform = isinstance(values, np.ndarray) and values.dtype.kind in "bf"
    is_uniform |= isinstance(values, np.ndarray) and values.ndim > 1
    classes = {type(values[0])} if is_uniform else set(map(type, values))
    if len(classes) == 1:
        [cls] = classes
        has_one_variant = cls in (float, np.float64, bool, str, NoneType, tuple, list)
        if cls is int:
            has_one_variant = min(values) >= -(2**63) and max(values) < 2**63
        if is_uniform or has_one_variant or not issubclass(cls, _VARIANT_CLASSES):
            return {_get_value_key(values[0]): range(len(values))}
    groups: dict[Any, list[int]] = {}
    for row, key in enumerate(map(_get_value_key, values)):
        groups.setdefault(key, []).append(row)
    orders = [key for key in groups if key[0] is dict]
    if len(orders) > _MAX_KEY_ORDERS:
        groups[dict, None] = [row for key in orders for row in groups.pop(key)]
    rare = sorted(groups, key=lambda key: -len(groups[key]))[_MAX_ALTERNATIVES:]
    if rare:
        rows = [row for key in rare for row in groups.pop(key)]
        groups.setdefault((object, "opaque"), []).extend(rows)
    return {key: groups[key] for key in sorted(groups, key=repr)}


_VARIANT_CLASSES = (int, np.unsignedinteger, np.ndarray, dict, tuple, list)


def _get_value_key(value: Any) -> tuple[type, Hashable]:
    cls = type(value)
    if cls in dt.NUMBER_CLASSES:
        is_large = cls in dt.INTEGER_CLASSES and not -(2**63) <= int(value) < 2**63
        return cls, "opaque" if is_large else None
    if cls in (np.ndarray, np.memmap) and value.ndim:
        element = value.dtype.type
        return np.ndarray, (element, value.ndim) if element in dt.NUMBER_CLASSES else None
    if cls is dict:
        return cls, tuple(value) if set(map(type, value)) <= {str, int} else None
    if value is _UNREADABLE:
        return object, "opaque"
    if isinstance(value, tuple | list):  # An instance attribute may hide a method or a field.
        return cls, "opaque" if getattr(value, "__dict__", None) else None
    is_builtin = cls.__module__ == "builtins" and cls not in (object, str, NoneType)
    return cls, "opaque" if is_builtin or isinstance(value, np.ndarray | type) else None


def _get_type_key(datatype: Type) -> tuple[type, Hashable]:
    """The result of `_get_value_key` for the values of this type."""
    match datatype:
        case dt.Opaque():
            return datatype.cls, "opaque"
        case dt.Array():
            return datatype.cls, (datatype.element.cls, datatype.ndim)
        case dt.Table(is_complete=True, parts=(dt.Struct(parts=keys), *_)):
            return datatype.cls, tuple(key.value for key in keys if isinstance(key, dt.Constant))
    return datatype.cls, None


def _intern_key(key: object) -> object:
    return sys.intern(key) if isinstance(key, str) else key


def _make_zeros(values: Values, word_count: int) -> Words:
    return np.zeros((len(values), word_count), np.int64)
