"""Rules that emit IR for tuples, lists, dicts, sets and iterators. `routines` builds on them."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kmeans.distances.compiler import datatypes as dt
from kmeans.distances.compiler.allowlist import (
    emits,
    has_class,
    has_type,
    is_any,
    is_complete_table,
    is_indexable,
    is_integer,
    is_number,
    is_sequence,
    is_text,
    primitive,
)
from kmeans.distances.compiler.arithmetic import convert_number
from kmeans.distances.compiler.datatypes import MISSING, WORD_BYTES, Type
from kmeans.distances.compiler.emitter import Emitter, Join, UnreachableError, UnsupportedError
from kmeans.distances.compiler.objects import get_identity, has_identity_equality
from kmeans.distances.compiler.packing import Packed, get_builtin_base, get_builtin_value
from kmeans.distances.compiler.rounding import is_approximate
from kmeans.distances.compiler.values import (
    NONE,
    POINTER,
    WORD,
    Leaf,
    Value,
    get_parts,
    get_static_value,
    make_constant,
    make_integer,
    make_struct,
)

HASH_SHIFT = 21


def is_fixed_sequence(datatype: Type) -> bool:
    """Whether this is a sequence with a separate type for each element."""
    return type(datatype) is dt.Struct and issubclass(datatype.cls, tuple | list | np.ndarray)


def convert_collection(emitter: Emitter, value: Any) -> Value:
    """A constant tuple, list, dict or set. A long one is packed, so the code does not grow."""
    cls = type(value)
    if isinstance(value, dict) and cls.__getitem__ is not dict.__getitem__:
        return make_constant(value)
    if isinstance(value, tuple | list):
        if len(value) > dt.MAX_INLINE_LENGTH:
            return load_constant(emitter, value, value)
        return make_struct(cls, [*map(emitter.convert_constant, value)])
    try:
        hashes = np.array([_compute_hash(emitter, key) for key in value], np.int64)
    except TypeError:
        return make_constant(value)
    keys = tuple(value)
    values = tuple(dict.values(value)) if isinstance(value, dict) else ()
    if len(keys) > dt.MAX_INLINE_LENGTH:
        order = hashes.argsort()
        parts = get_parts(load_constant(emitter, value, (keys, values, (hashes[order], order))))
    else:
        parts = [emitter.convert_constant(keys), emitter.convert_constant(values), NONE]
    return _make_table(cls, parts, is_complete=cls in (dict, set, frozenset))


def load_constant(emitter: Emitter, owner: object, value: object) -> Value:
    """Pack `value`, once for each `owner`, and load it."""
    constants = emitter.inference.constants
    if id(owner) not in constants:
        constants[id(owner)] = owner, Packed([value], emitter.dependencies, copies=False)
    packed = constants[id(owner)][1]
    return emitter.load_packed(packed.datatype, WORD(packed.words.ctypes.data).inttoptr(POINTER))


def _compute_hash(emitter: Emitter, key: Any) -> int:
    """The result of `dict_routines.hash_key`. Raises `TypeError` if it has no rule for `key`."""
    base = get_builtin_base(type(key))
    if base is tuple:
        combined = 0
        for part in key:
            combined = combined >> HASH_SHIFT ^ _compute_hash(emitter, part)
        return combined
    if base is str or type(key) is np.str_:
        return id(emitter.intern_text(key))
    if base in (int, float) or type(key) in dt.NUMBER_CLASSES:
        number = key if type(key) in dt.NUMBER_CLASSES else get_builtin_value(key)
        return int(np.float64(float(number) + 0.0).view(np.int64))
    if has_identity_equality(dt.get_constant_type(key)):
        return id(key)
    raise TypeError(f"{type(key).__name__} defines its own equality.")


@primitive(lambda t: is_number(t) or is_text(t) or has_identity_equality(t))
def hash_scalar(emitter: Emitter, key: Value) -> Value:
    """An integer that is equal for equal keys."""
    if not is_number(key.type):
        return make_integer(get_identity(key))
    [leaf] = convert_number(emitter, key, float).leaves
    if is_approximate(emitter, [leaf]):
        raise UnsupportedError("it looks up a float that NumPy may round differently")
    return make_integer(emitter.builder.bitcast(emitter.builder.fadd(leaf, leaf.type(0)), WORD))


def _make_table(cls: type, parts: Sequence[Value], is_complete: bool) -> Value:
    struct = make_struct(cls, [*parts, NONE])
    return Value(dt.Table(cls, struct.type.parts, is_complete), struct.leaves)


def build_dict(keys: Sequence[Value], values: Sequence[Value]) -> Value:
    """A read-only dict from a display whose keys are distinct constants."""
    static = [*map(get_static_value, keys)]
    if not all(type(key) in (str, int) for key in static) or len(set(static)) < len(keys):
        raise UnsupportedError("it builds a dict whose keys are not distinct constants")
    return _make_table(dict, [make_struct(tuple, keys), make_struct(tuple, values), NONE], True)


def get_keywords(table: Value) -> dict[str, Value]:
    """The entries of a short dict whose keys are constant strings."""
    keys, values, *_ = get_parts(table)
    return {k.type.value: v for k, v in zip(get_parts(keys), get_parts(values), strict=True)}


@primitive(lambda datatype: isinstance(datatype, dt.Struct))
def get_fields(emitter: Emitter, record: Value) -> Value:
    """The parts of a table, slice or range, as a tuple."""
    return make_struct(tuple, get_parts(record))


@primitive(is_any, has_class(tuple))
def make_record(emitter: Emitter, cls: Value, parts: Value) -> Value:
    """A `Struct` of the class `cls`."""
    return make_struct(cls.type.value, get_parts(parts))


@primitive(has_type(dt.Table))
def is_complete(emitter: Emitter, table: Value) -> Value:
    """Whether a key that the table lacks is also absent in Python."""
    return emitter.convert_constant(table.type.is_complete)


@primitive(has_type(dt.Table), is_any)
def find_static_key(emitter: Emitter, table: Value, key: Value) -> Value:
    """The index of a constant string among constant keys, -1 if it is absent, or else `None`."""
    keys = get_parts(table)[0]
    if isinstance(keys.type, dt.Struct) and type(get_static_value(key)) is str:
        static = [*map(get_static_value, get_parts(keys))]
        if all(type(candidate) in (str, int) for candidate in static):
            return make_integer(static.index(key.type.value) if key.type.value in static else -1)
    return NONE


def resolve_index(emitter: Emitter, index: Value, length: Leaf) -> Leaf:
    """A possibly negative index as an offset, after a fault if it is out of range."""
    builder = emitter.builder
    [leaf] = index.leaves
    leaf = builder.select(builder.icmp_signed("<", leaf, WORD(0)), builder.add(leaf, length), leaf)
    emitter.require(builder.icmp_unsigned("<", leaf, length))
    return leaf


@emits(len, is_fixed_sequence)
def _get_struct_length(emitter: Emitter, sequence: Value) -> Value:
    return make_integer(len(sequence.type.parts))


@emits(len, has_type(dt.Vector, dt.Array))
def _get_vector_length(emitter: Emitter, sequence: Value) -> Value:
    return make_integer(sequence.leaves[1])


@emits(len, has_type(dt.List))
def _get_list_length(emitter: Emitter, sequence: Value) -> Value:
    return make_integer(_load_list_header(emitter, sequence)[1])


def _is_index(datatype: Type) -> bool:
    return is_integer(datatype) and datatype.cls is not bool


@emits(operator.getitem, is_sequence, has_class(bool))
def _get_by_bool(emitter: Emitter, sequence: Value, index: Value) -> Value:
    return emitter.apply(operator.getitem, sequence, make_integer(*index.leaves))


@emits(operator.getitem, is_fixed_sequence, _is_index)
def _get_struct_element(emitter: Emitter, sequence: Value, index: Value) -> Value:
    parts = get_parts(sequence)
    for position, part in enumerate(parts):  # The integer keys of a dict are part of its type.
        if isinstance(part.type, dt.Constant) and part.type.cls is int:
            parts[position] = emitter.convert_constant(part.type.value)
    if (static := get_static_value(index)) is not MISSING:
        return parts[int(static)] if -len(parts) <= static < len(parts) else emitter.fault()
    return emitter.switch(resolve_index(emitter, index, WORD(len(parts))), parts, lambda p: p)


@emits(operator.getitem, has_type(dt.Vector), _is_index)
def _get_vector_element(emitter: Emitter, sequence: Value, index: Value) -> Value:
    address, length, stride = sequence.leaves
    size = emitter.builder.mul(resolve_index(emitter, index, length), stride)
    return emitter.load_packed(sequence.type.element, emitter.offset(address, size))


@emits(operator.getitem, has_type(dt.List), _is_index)
def _get_list_element(emitter: Emitter, sequence: Value, index: Value) -> Value:
    element = get_element_type(emitter, sequence)
    address = _locate_list_element(emitter, sequence, index)
    leaves = (
        emitter.load_leaf(emitter.offset(address, position * WORD_BYTES), code)
        for position, code in enumerate(element.leaf_codes)
    )
    return Value(element, tuple(leaves))


def _is_mutable_list(datatype: Type) -> bool:
    return isinstance(datatype, dt.List) and datatype.cls is list


@emits(operator.setitem, _is_mutable_list, _is_index, is_any)
def _set_list_element(emitter: Emitter, sequence: Value, index: Value, value: Value) -> Value:
    emitter.is_stale |= emitter.widen(sequence.type.site, value.type)
    value = emitter.convert_to_union(value, emitter.inference.types[sequence.type.site])
    emitter.store_leaves(_locate_list_element(emitter, sequence, index), value.leaves)
    return NONE


def get_element_type(emitter: Emitter, sequence: Value) -> Type:
    """The union of the types of a sequence's elements. It faults if there can be none."""
    if isinstance(sequence.type, dt.Vector):
        return sequence.type.element
    if isinstance(sequence.type, dt.List):
        types = emitter.inference.types.get(sequence.type.site, [])
    else:
        types = [t for part in sequence.type.parts for t in dt.get_alternatives(part)]
    return dt.make_union(tuple(dict.fromkeys(types))) if types else emitter.fault()


def _load_list_header(emitter: Emitter, sequence: Value) -> list[Leaf]:
    addresses = (emitter.offset(sequence.leaves[0], index * WORD_BYTES) for index in range(3))
    return [*map(emitter.load_leaf, addresses, "pii")]


def _get_element_size(emitter: Emitter, sequence: Value) -> Leaf:
    return WORD(len(get_element_type(emitter, sequence).leaf_codes) * WORD_BYTES)


def _locate_list_element(emitter: Emitter, sequence: Value, index: Value) -> Leaf:
    data, length, _ = _load_list_header(emitter, sequence)
    position = resolve_index(emitter, index, length)
    return emitter.offset(data, emitter.builder.mul(position, _get_element_size(emitter, sequence)))


def build_list(emitter: Emitter, elements: Sequence[Value]) -> Value:
    """A new mutable list."""
    header = emitter.allocate_heap(WORD(3 * WORD_BYTES))
    emitter.store_leaves(header, [header, WORD(0), WORD(0)])
    sequence = Value(dt.List(list, emitter.create_site()), (header,))
    for element in elements:
        emitter.apply(list.append, sequence, element)
    return sequence


@emits(list.append, _is_mutable_list, is_any)
def _append(emitter: Emitter, sequence: Value, value: Value) -> Value:
    builder = emitter.builder
    [header] = sequence.leaves
    emitter.is_stale |= emitter.widen(sequence.type.site, value.type)
    size = _get_element_size(emitter, sequence)
    data, length, capacity = _load_list_header(emitter, sequence)
    with builder.if_then(builder.icmp_signed("==", length, capacity)):
        capacity = builder.add(builder.add(capacity, capacity), WORD(16))
        grown = emitter.allocate_heap(builder.mul(capacity, size))
        copy = builder.module.declare_intrinsic("llvm.memcpy", [POINTER, POINTER, WORD])
        builder.call(copy, [grown, data, builder.mul(length, size), copy.args[3].type(0)])
        emitter.store_leaves(header, [grown, length, capacity])
    emitter.store_leaves(emitter.offset(header, WORD_BYTES), [builder.add(length, WORD(1))])
    return _set_list_element(emitter, sequence, make_integer(length), value)


@primitive(has_type(dt.List))
def freeze_list(emitter: Emitter, sequence: Value) -> Value:
    """A list to which there is no other reference, as a tuple."""
    return Value(dt.List(tuple, sequence.type.site), sequence.leaves)


@primitive(is_sequence, has_class(slice))
def slice_statically(emitter: Emitter, sequence: Value, bounds: Value) -> Value:
    """A slice with constant bounds of a tuple of constant length; otherwise `None`."""
    static = [*map(get_static_value, get_parts(bounds))]
    length = get_static_value(emitter.apply(len, sequence))
    is_static = length is not MISSING and all(type(b) in (int, type(None)) for b in static)
    if not (is_static and issubclass(sequence.type.cls, tuple)) or static[2] == 0:
        return NONE
    return make_struct(tuple, unpack(emitter, sequence, length)[slice(*static)])


@emits(operator.add, *[lambda t: is_fixed_sequence(t) and issubclass(t.cls, tuple)] * 2)
def _concatenate_tuples(emitter: Emitter, left: Value, right: Value) -> Value:
    return make_struct(tuple, get_parts(left) + get_parts(right))


def unpack(emitter: Emitter, iterable: Value, count: int) -> list[Value]:
    """The elements of an iterable, after a fault unless there are exactly `count`."""
    if not is_indexable(iterable.type):
        iterable = emitter.apply(tuple, iterable)
    [length] = emitter.apply(len, iterable).leaves
    emitter.require(emitter.builder.icmp_signed("==", length, WORD(count)))
    return [emitter.apply(operator.getitem, iterable, make_integer(i)) for i in range(count)]


@primitive(is_any, is_any, lambda datatype: is_complete_table(datatype) and datatype.cls is dict)
def call_unpacked(emitter: Emitter, callee: Value, args: Value, table: Value) -> Value:
    """``callee(*args, **table)``. Unless `args` has a constant length, the callee determines it."""
    keywords = get_keywords(table)
    count: Any = get_static_value(emitter.apply(len, args)) if is_indexable(args.type) else MISSING
    if count is MISSING:
        function = get_static_value(callee)
        if function in VARIADIC_FUNCTIONS and not keywords:
            return emitter.apply(VARIADIC_FUNCTIONS[function], emitter.apply(tuple, args))
        if not hasattr(function, "__code__"):
            raise UnsupportedError("it unpacks an unknown number of arguments")
        count = function.__code__.co_argcount - len(function.__defaults__ or ())
    return emitter.call(callee, unpack(emitter, args, count), keywords)


VARIADIC_FUNCTIONS: dict[object, object] = {}
"""For a built-in with variadic arguments, the routine that takes them as one tuple."""


def emit_next(emitter: Emitter, iterator: Value, exhausted: Join) -> Value:
    """The next element of an iterator. If there is none, control goes to `exhausted`."""
    emitter.loop_exits.append(exhausted)
    try:
        return emitter.apply(advance, iterator)
    finally:
        emitter.loop_exits.pop()


@primitive(has_class(dt.Iterator))
def advance(emitter: Emitter, iterator: Value) -> Value:
    """The next element of `iterator`. If there is none, the iterator being advanced also ends."""
    return emitter.call(get_parts(iterator)[0], [], {})


@primitive()
def stop_iteration(emitter: Emitter) -> Value:
    """End the iterator being advanced."""
    emitter.loop_exits[-1].add_edge([])
    raise UnreachableError


@primitive(is_sequence, is_sequence)
def pair_elements(emitter: Emitter, keys: Value, values: Value) -> Value:
    """``tuple(zip(keys, values))``. For a short table it keeps each key's own value type."""
    if not (is_fixed_sequence(keys.type) and is_fixed_sequence(values.type)):
        return emitter.apply(tuple, emitter.apply(zip, keys, values))
    pairs = zip(unpack(emitter, keys, len(keys.type.parts)), get_parts(values), strict=True)
    return make_struct(tuple, [make_struct(tuple, pair) for pair in pairs])
