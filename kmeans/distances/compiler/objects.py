"""Rules for attributes, identity, equality and truth of objects, strings and `None`."""

import inspect
import operator
from collections.abc import Sequence
from enum import Enum
from functools import partial
from types import FunctionType, MethodDescriptorType, ModuleType, NoneType
from typing import Any

import numpy as np

from kmeans.distances.compiler import datatypes as dt
from kmeans.distances.compiler.allowlist import (
    RULES,
    emits,
    has_class,
    has_type,
    is_any,
    is_number,
    is_object,
    is_sequence,
    is_text,
)
from kmeans.distances.compiler.arithmetic import make_bool
from kmeans.distances.compiler.datatypes import MISSING, Type
from kmeans.distances.compiler.dependencies import (
    get_class_attribute,
    get_instance_attribute,
    is_library,
)
from kmeans.distances.compiler.emitter import Emitter, UnsupportedError
from kmeans.distances.compiler.packing import get_builtin_base, get_builtin_value
from kmeans.distances.compiler.values import (
    NONE,
    NULL,
    WORD,
    Leaf,
    Value,
    get_parts,
    get_static_value,
    make_constant,
    make_integer,
    make_struct,
)

_INTERNAL_CLASSES = (dt.Closure, dt.BoundMethod, dt.Iterator, dt.DictView, set)


def has_known_class(datatype: Type) -> bool:
    """Whether `datatype.cls` is exactly the class that Python would report."""
    is_unpacked = isinstance(datatype, dt.Opaque) and datatype.cls is object
    return not is_unpacked and not (
        type(datatype) is dt.Struct and datatype.cls in _INTERNAL_CLASSES
    )


def has_identity_equality(datatype: Type) -> bool:
    """Whether this is an object that equals only itself."""
    methods = (get_class_attribute(datatype.cls, name) for name in ("__eq__", "__ne__"))
    is_default = datatype.cls is NoneType or [*methods] == [object.__eq__, object.__ne__]
    return is_object(datatype) and is_default


def get_identity(value: Value) -> Leaf:
    """The `id` of an object, or of the interned copy of a string."""
    return WORD(value.type.identity) if isinstance(value.type, dt.Constant) else value.leaves[0]


def get_special_method(owner: Value, name: str) -> Value:
    """A special method that the class of `owner` defines in Python, bound to `owner`."""
    method = get_class_attribute(owner.type.cls, name)
    if not (is_object(owner.type) and isinstance(method, FunctionType)):
        static = get_static_value(owner)
        target = owner.type.name if static is MISSING else getattr(static, "__name__", static)
        raise UnsupportedError(f"it calls {target}, which is not a Python function", True)
    return make_struct(dt.BoundMethod, [make_constant(method), owner])


def unwrap_subclasses(emitter: Emitter, operation: object, args: Sequence[Value]) -> list[Value]:
    """The operands, with the built-in value in place of an `IntEnum` member or the like.

    NumPy promotes such a subclass differently from its base, so its operations are left alone.
    """
    if any(
        "numpy" in str(getattr(x, "__module__", ""))
        for x in (operation, *(a.type.cls for a in args))
    ):
        return list(args)
    unwrapped = list(args)
    for index, arg in enumerate(args):
        if is_object(arg.type) and get_builtin_base(arg.type.cls) in (int, float, str):
            if isinstance(arg.type, dt.Instance):
                unwrapped[index] = get_parts(arg)[1]
            else:
                unwrapped[index] = emitter.convert_constant(get_builtin_value(arg.type.value))
    return unwrapped


def _is_constant_text(datatype: Type) -> bool:
    return isinstance(datatype, dt.Constant) and datatype.cls is str


@emits(getattr, has_type(dt.Instance), _is_constant_text)
def _get_instance_attribute(emitter: Emitter, owner: Value, name_value: Value) -> Value:
    name = name_value.type.value
    if name not in emitter.dependencies.names and name != "__class__":
        raise UnsupportedError(f"it reads the attribute {name!r} without naming it")
    if name not in owner.type.names:
        return _get_inherited_attribute(emitter, owner, name_value)
    field = get_parts(owner)[2 + owner.type.names.index(name)]
    field = emitter.exclude(field, Value(dt.Opaque(object)))
    if NULL.type not in dt.get_alternatives(field.type):
        return field
    return emitter.dispatch(
        [field], lambda v: _get_inherited_attribute(emitter, owner, name_value) if v == NULL else v
    )


@emits(getattr, has_type(dt.Constant), _is_constant_text)
def _get_constant_attribute(emitter: Emitter, owner: Value, name_value: Value) -> Value:
    target = owner.type.value
    name = name_value.type.value
    is_enum_class = isinstance(target, type) and issubclass(target, Enum)
    is_fixed = is_library(target) or isinstance(target, np.finfo | np.dtype)
    is_fixed |= isinstance(target, ModuleType) and not emitter.in_user_code
    if is_fixed or (is_enum_class and name in target.__members__):
        return emitter.exclude(emitter.convert_constant(getattr(target, name, MISSING)), NULL)
    is_custom = isinstance(get_class_attribute(type(target), "__getattribute__"), FunctionType)
    if is_custom or name not in emitter.dependencies.names:
        raise UnsupportedError(f"the attribute {name!r} of {owner.type.name} is computed")
    if isinstance(target, type):
        return _bind_attribute(emitter, target, name, None)
    found = get_instance_attribute(target, name)
    if isinstance(target, Enum) and name in ("name", "value"):
        found = getattr(target, name, MISSING)
    if found is MISSING and not isinstance(target, ModuleType):
        return _get_inherited_attribute(emitter, owner, name_value)
    return emitter.exclude(emitter.convert_constant(found), NULL)


@emits(getattr, lambda t: is_any(t) and has_known_class(t), _is_constant_text)
def _get_inherited_attribute(emitter: Emitter, owner: Value, name: Value) -> Value:
    if name.type.value == "__class__":
        return make_constant(owner.type.cls)
    return _bind_attribute(emitter, owner.type.cls, name.type.value, owner)


def _bind_attribute(emitter: Emitter, cls: Any, name: str, owner: Value | None) -> Value:
    """The descriptor protocol, for an attribute of `cls` read from `owner` or from `cls` itself."""
    found = get_class_attribute(cls, name)
    if isinstance(found, staticmethod):
        return make_constant(found.__func__)
    if isinstance(found, classmethod):
        return make_struct(dt.BoundMethod, [make_constant(found.__func__), make_constant(cls)])
    if isinstance(found, FunctionType | MethodDescriptorType):
        function = make_constant(found)
        return make_struct(dt.BoundMethod, [function, owner]) if owner else function
    if found is not MISSING and not hasattr(type(found), "__get__"):
        return emitter.convert_constant(found)
    if owner and type(found) is property:
        return emitter.apply(found.fget, owner)
    if owner and is_sequence(owner.type) and name in getattr(cls, "_fields", ()):
        return emitter.apply(operator.getitem, owner, make_integer(cls._fields.index(name)))
    if owner and inspect.isgetsetdescriptor(found) and found in RULES:
        return emitter.apply(found, owner)
    raise UnsupportedError(f"there is no rule for the attribute {name!r} of {cls.__name__}")


@emits(type, has_known_class)
def _get_class(emitter: Emitter, value: Value) -> Value:
    return make_constant(value.type.cls)


@emits(isinstance, has_known_class, has_type(dt.Constant, dt.Struct))
def _check_instance(emitter: Emitter, value: Value, classes: Value) -> Value:
    candidates = get_parts(classes) if classes.type.cls is tuple else [classes]
    static = tuple(map(get_static_value, candidates))
    if any(x is MISSING or getattr(x, "_is_protocol", False) for x in static):
        raise UnsupportedError("the second argument of isinstance is not a constant class")
    return emitter.convert_constant(issubclass(value.type.cls, static))


@emits(operator.or_, has_class(type, type(int | str)), has_class(type, NoneType))
def _unite_classes(emitter: Emitter, left: Value, right: Value) -> Value:
    key = left.type.value | right.type.value
    return make_constant(_CLASS_UNIONS.setdefault(key, key))


_CLASS_UNIONS: dict[object, object] = {}  # A constant must be the same object in every attempt.


@emits(operator.is_, has_known_class, has_known_class)
def _check_identity(emitter: Emitter, left: Value, right: Value) -> Value:
    if left.type.cls is not right.type.cls:
        return emitter.convert_constant(False)
    if left.type.cls in dt.BOOL_CLASSES:
        return emitter.apply(bool, emitter.apply(operator.eq, left, right))
    if is_object(left.type) and is_object(right.type) and left.type.cls not in (str, int):
        return _compare_identities(emitter, left, right)
    if isinstance(left.type, dt.Table) and isinstance(right.type, dt.Table):
        identities = get_parts(left)[-1], get_parts(right)[-1]
        if NONE not in identities:
            return emitter.apply(operator.eq, *identities)
    return emitter.apply(_require_distinct, left, right)


@emits(operator.is_, is_any, has_class(NoneType))
@emits(operator.is_, has_class(NoneType), is_any)
def _check_internal_is_none(emitter: Emitter, left: Value, right: Value) -> Value:
    return emitter.convert_constant(False)


def _require_distinct(left: Any, right: Any) -> bool:
    """``left is right`` for values that are packed without their identity: unequal ones only."""
    if isinstance(left, np.ndarray):
        if left.shape == right.shape and not ((left != right) & (left == left)).any():
            raise ValueError
    elif left == right or left != left:
        raise ValueError
    return False


def _compare_identities(emitter: Emitter, left: Value, right: Value) -> Value:
    if isinstance(left.type, dt.Constant) and isinstance(right.type, dt.Constant):
        return emitter.convert_constant(left == right)
    bit = emitter.builder.icmp_signed("==", get_identity(left), get_identity(right))
    return make_bool(emitter, bit)


def _defines_method(name: str, datatype: Type) -> bool:
    return is_object(datatype) and isinstance(get_class_attribute(datatype.cls, name), FunctionType)


def _is_string(datatype: Type) -> bool:
    """Whether `get_identity` gives the address of the interned string."""
    return isinstance(datatype, dt.Text) or _is_constant_text(datatype)


def _is_atom(datatype: Type) -> bool:
    return _is_string(datatype) or has_identity_equality(datatype)


def _is_builtin_value(datatype: Type) -> bool:
    return is_number(datatype) or is_sequence(datatype)


def _compare_atoms(operation: Any, emitter: Emitter, left: Value, right: Value) -> Value:
    result = _compare_identities(emitter, left, right)
    return result if operation is operator.eq else emitter.apply(operator.not_, result)


def _compare_unrelated(operation: Any, emitter: Emitter, left: Value, right: Value) -> Value:
    """Values of these classes are never equal. NumPy decides the class of the result."""
    samples: list[object] = []
    for value in (left, right):
        if is_number(value.type) or is_text(value.type):
            samples.append(value.type.cls(1))
        else:
            samples.append(() if is_sequence(value.type) else None)
    has_numpy = any(isinstance(sample, np.generic) for sample in samples)
    is_object_operand = any(
        is_object(v.type) and not is_text(v.type) and v != NONE for v in (left, right)
    )
    if has_numpy and (is_object_operand or any(isinstance(sample, tuple) for sample in samples)):
        raise UnsupportedError(f"it compares {left.type.name} with {right.type.name}")
    return emitter.convert_constant(operation(*samples))


def _call_equality_method(operation: Any, emitter: Emitter, left: Value, right: Value) -> Value:
    if right.type.cls is not left.type.cls and issubclass(right.type.cls, left.type.cls):
        raise UnsupportedError("it compares an object with one of a subclass")
    name = f"__{operation.__name__}__"
    if get_class_attribute(left.type.cls, name) is object.__ne__:
        return emitter.apply(operator.not_, emitter.apply(operator.eq, left, right))
    result = emitter.call(get_special_method(left, name), [right], {})
    if right == NONE and result == make_constant(NotImplemented):
        return emitter.convert_constant(operation is operator.ne)
    return emitter.exclude(result, make_constant(NotImplemented))


for _operation in (operator.eq, operator.ne):
    _is_python_atom = lambda t: _is_atom(t) and t.cls is not np.str_  # noqa: E731
    emits(_operation, _is_string, _is_string)(partial(_compare_atoms, _operation))
    emits(_operation, _is_python_atom, _is_python_atom)(partial(_compare_atoms, _operation))
    for _left, _right in (
        (_is_atom, _is_builtin_value),
        (is_number, is_sequence),
        (has_class(np.str_), has_class(NoneType)),
    ):
        emits(_operation, _left, _right)(partial(_compare_unrelated, _operation))
        emits(_operation, _right, _left)(partial(_compare_unrelated, _operation))
    emits(_operation, partial(_defines_method, "__eq__"), is_any)(
        partial(_call_equality_method, _operation)
    )


@emits(bool, _is_string)
def _test_string(emitter: Emitter, text: Value) -> Value:
    return _compare_atoms(operator.ne, emitter, text, emitter.convert_constant(""))


@emits(bool, lambda t: is_object(t) and not issubclass(t.cls, int | float | str))
def _test_object(emitter: Emitter, value: Value) -> Value:
    if value == NONE:
        return emitter.convert_constant(False)
    if get_class_attribute(value.type.cls, "__bool__") is not MISSING:
        result = emitter.call(get_special_method(value, "__bool__"), [], {})
        return emitter.dispatch([result], lambda v: v if v.type.cls is bool else emitter.fault())
    if get_class_attribute(value.type.cls, "__len__") is not MISSING:
        return emitter.apply(bool, emitter.apply(len, value))
    return emitter.convert_constant(True)


@emits(operator.not_, is_any)
def _negate(emitter: Emitter, value: Value) -> Value:
    return emitter.apply(operator.xor, emitter.apply(bool, value), emitter.convert_constant(True))


@emits(len, partial(_defines_method, "__len__"))
def _call_length_method(emitter: Emitter, value: Value) -> Value:
    result = emitter.call(get_special_method(value, "__len__"), [], {})
    length = emitter.apply(operator.index, result)
    emitter.require(emitter.builder.icmp_signed(">=", length.leaves[0], WORD(0)))
    return length


@emits(operator.getitem, partial(_defines_method, "__getitem__"), is_any)
def _call_getitem_method(emitter: Emitter, owner: Value, key: Value) -> Value:
    return emitter.call(get_special_method(owner, "__getitem__"), [key], {})
