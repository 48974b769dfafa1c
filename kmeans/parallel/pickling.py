"""Pickling that carries the state of the user's modules and preserves object identity.

Functions, classes and modules of the user's own code are pickled by value, with the globals that
they read. A center may hold the same object as an item, and the distance may compare the two with
``is``, so an object from an earlier message is pickled as a reference: to the worker's copy, and in
a reply to the caller's original.
"""

import io
import math
import opcode
import os
import pickle
import pkgutil
import re
import sys
import weakref
from collections.abc import Callable
from enum import Enum, auto
from functools import _lru_cache_wrapper as _CachedFunction
from functools import cached_property, lru_cache
from time import perf_counter
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, cast

import cloudpickle
import numpy as np
from cloudpickle.cloudpickle import _dynamic_class_reduce

from kmeans.errors import WorkerError
from kmeans.parallel.modules import index_sentinels, is_stateless_module, is_user_module

# The BINFLOAT opcode with an exponent of all ones: a NaN or an infinity.
_NON_FINITE_FLOAT = re.compile(rb"G[\x7f\xff][\xf0\xf8]\x00{6}")
_FLOAT_SINGLETONS = {
    id(getattr(module, name)): (module, name) for module in (np, math) for name in ("nan", "inf")
}
_SPECIAL_TYPES = frozenset(
    {object, BuiltinFunctionType, CodeType, FunctionType, _CachedFunction, cached_property}
)
_IMPORT_OPCODE = opcode.opmap["IMPORT_NAME"]
_PROCESS_STATE_NAMES = frozenset({"environ", "getenv", "hash", "import_module", "__import__"})
_PICKLE_HOOKS = frozenset({"__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"})
_IMPORT_ATTRIBUTES = frozenset({"__builtins__", "__loader__", "__spec__"})
# Other metaclasses, such as those of Enum and pydantic, keep state that cloudpickle cannot rebuild.
_PLAIN_METACLASS_MODULES = frozenset({"builtins", "abc", "typing"})

# The pid of the process that pickled each class by value. A forked worker inherits the entries.
_class_owners: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()


class UnsendableError(WorkerError):
    """The task cannot run in worker processes, but could run in the calling process."""


class SerializationError(UnsendableError):
    """A value cannot be pickled or unpickled."""


class PicklingTimeoutError(Exception):
    """Pickling exceeded its timeout."""


class ByValue(Enum):
    """Which importable objects of the user's modules are pickled by value instead of by name."""

    ALL = auto()
    FUNCTIONS = auto()
    NONE = auto()


class Memo(NamedTuple):
    """The objects of one message, under the indices that pickle assigns on both sides."""

    objects: dict[int, object]
    indices_by_id: dict[int, int]

    @classmethod
    def from_objects(cls, objects: dict[int, object]) -> "Memo":
        return cls(objects, dict(zip(map(id, objects.values()), objects, strict=True)))


Memos = tuple[Memo, ...]
"""The memos of the earlier messages that both sides hold. Their objects must not have changed."""


class Message(NamedTuple):
    """A pickled value, and the memos that its receiver holds after unpickling it."""

    data: bytes
    memos: Memos
    is_self_contained: bool
    """False if it has custom pickle hooks, or code that may read state of the receiving process."""


def serialize(
    value: object,
    memos: Memos = (),
    by_value: ByValue = ByValue.NONE,
    *,
    is_reply: bool = False,
    timeout: float = math.inf,
) -> Message:
    """Pickle ``value`` within ``timeout`` seconds, with references to the objects in ``memos``.

    Raises `SerializationError` or `PicklingTimeoutError`.
    """
    deadline = perf_counter() + timeout
    try:
        pickler = (_IdentityPickler if memos else _Pickler)(deadline, memos, by_value)
        data = pickler.dumps(value)
        # persistent_id costs a Python call for each object, so it is used only where needed.
        if not memos and _NON_FINITE_FLOAT.search(data):
            pickler = _IdentityPickler(deadline, memos, by_value)
            data = pickler.dumps(value)
    except PicklingTimeoutError:
        raise
    except Exception as error:
        subject = "A result" if is_reply else "The items or functions"
        raise _make_serialization_error(f"{subject} cannot be pickled", error) from error
    if not is_reply:
        _class_owners.update(dict.fromkeys(pickler.copied_classes, os.getpid()))
    return Message(data, (*memos, pickler.get_memo()), pickler.is_self_contained)


def deserialize(data: bytes, memos: Memos = ()) -> tuple[Any, Memos]:
    """Return the value in ``data``, and ``memos`` with its memo. Raises `SerializationError`."""
    unpickler = _Unpickler(data, memos)
    try:
        value = unpickler.load()
    except Exception as error:
        problem = "An item, function or result cannot be unpickled in another process"
        raise _make_serialization_error(problem, error) from error
    objects = cast("dict[int, object]", unpickler.memo.copy())
    return value, (*memos, Memo.from_objects(objects))


def _make_serialization_error(problem: str, error: Exception) -> SerializationError:
    return SerializationError(
        f"{problem} ({type(error).__name__}: {error}). Make it picklable, for example by creating "
        "locks and connections on first use, or stay in this process with workers=1 or a "
        "ThreadPoolExecutor."
    )


class _DeadlineBuffer(io.BytesIO):
    def __init__(self, deadline: float) -> None:
        super().__init__()
        self.deadline = deadline

    def write(self, data: Any, /) -> int:
        if perf_counter() > self.deadline:
            raise PicklingTimeoutError
        return super().write(data)


class _BoxedFloat:
    """Unpickles as ``value``. Pickle memoizes the box, though it never memoizes a float."""

    def __init__(self, value: float) -> None:
        self.value = value

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        if id(self.value) in _FLOAT_SINGLETONS:
            return getattr, _FLOAT_SINGLETONS[id(self.value)]
        return float, (repr(self.value),)


class _ImportedGlobal(str):
    """A ``module:name`` that unpickles as that global of the receiver's own module."""

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        return pkgutil.resolve_name, (str(self),)


def _can_pickle(value: object, deadline: float) -> bool:
    try:
        _Pickler(deadline, (), ByValue.NONE).dumps(value)
    except PicklingTimeoutError:
        raise
    except Exception:
        return False
    return True


def _make_cached_function(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return lru_cache(**parameters)(function)


def _set_class_state(cls: type, state: tuple[Callable[[type, object], object], object]) -> None:
    # cloudpickle resolves a returned class to the caller's original, and would then replace its
    # methods with copies whose globals are frozen.
    if _class_owners.get(cls) != os.getpid():
        set_state, attributes = state
        set_state(cls, attributes)


def _reads_process_state(code: CodeType) -> bool:
    return _IMPORT_OPCODE in code.co_code[::2] or not _PROCESS_STATE_NAMES.isdisjoint(code.co_names)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]  # cloudpickle has no types.
    def __init__(self, deadline: float, memos: Memos, by_value: ByValue) -> None:
        self._buffer = _DeadlineBuffer(deadline)
        super().__init__(self._buffer, pickle.HIGHEST_PROTOCOL)
        self._memos = memos
        self._by_value = by_value
        self._boxes: dict[int, _BoxedFloat] = {}
        self._is_picklable: dict[int, bool] = {}
        self.copied_classes: list[type] = []
        self.is_self_contained = True

    def dumps(self, value: object) -> bytes:
        self.dump(value)
        return self._buffer.getvalue()

    def get_memo(self) -> Memo:
        entries = self.memo.copy()
        objects = dict(entries.values())
        for box in self._boxes.values():
            objects[entries[id(box)][0]] = box.value
        return Memo.from_objects(objects)

    def reducer_override(self, obj: Any) -> object:
        kind = type(obj)
        if kind not in _SPECIAL_TYPES and not issubclass(kind, (type, ModuleType)):
            return NotImplemented
        if kind is object:
            location = self._sentinels.get(id(obj))
            return NotImplemented if location is None else (getattr, location)
        if kind is CodeType:
            self.is_self_contained &= not _reads_process_state(obj)
            return NotImplemented
        if kind is cached_property:  # It holds a lock before Python 3.12.
            return kind, (obj.func,), {"attrname": obj.attrname}
        module_name = obj.__name__ if isinstance(obj, ModuleType) else obj.__module__
        copies = self._by_value is not ByValue.NONE and is_user_module(sys.modules.get(module_name))
        reduced = self._reduce_definition(obj, copies)
        if reduced is NotImplemented and not is_stateless_module(module_name):
            self.is_self_contained = False
        return reduced

    @cached_property
    def _sentinels(self) -> dict[int, tuple[ModuleType, str]]:
        return index_sentinels()

    def _reduce_definition(self, obj: Any, copies: bool) -> object:
        """Reduce a class, function or module. If ``copies``, do so even if it is importable."""
        if isinstance(obj, type):
            return self._reduce_class(obj, copies)
        if isinstance(obj, FunctionType):
            if not copies:
                return super().reducer_override(obj)
            reduced = self._dynamic_function_reduce(obj)
            _, slot_state = reduced[2]
            self._replace_unpicklable(slot_state["__globals__"], obj.__globals__.get("__name__"))
            return reduced
        if isinstance(obj, _CachedFunction):  # By default it is pickled by name.
            if copies or obj.__module__ == "__main__" or "<" in getattr(obj, "__qualname__", ""):
                return _make_cached_function, (obj.__wrapped__, obj.cache_parameters())
        elif isinstance(obj, ModuleType) and copies:
            # As state rather than as an argument, because imports may be circular.
            state = {
                key: value for key, value in vars(obj).items() if key not in _IMPORT_ATTRIBUTES
            }
            self._replace_unpicklable(state, obj.__name__)
            return ModuleType, (obj.__name__,), state
        return NotImplemented

    def _replace_unpicklable(self, namespace: dict[str, object], module_name: Any) -> None:
        """Have the receiver import each global that cannot be pickled, such as a lock."""
        for name, value in namespace.items():
            if id(value) not in self._is_picklable:
                # The closure of a decorator's wrapper may be unpicklable, though its name is not.
                content = value.__closure__ if isinstance(value, FunctionType) else value
                self._is_picklable[id(value)] = _can_pickle(content, self._buffer.deadline)
            if not self._is_picklable[id(value)]:
                namespace[name] = _ImportedGlobal(f"{module_name}:{name}")
                self.is_self_contained = False

    def _reduce_class(self, cls: type, copies: bool) -> object:
        copies_all = self._by_value is ByValue.ALL
        if copies and copies_all and type(cls).__module__ in _PLAIN_METACLASS_MODULES:
            reduced = _dynamic_class_reduce(cls)
        else:
            reduced = super().reducer_override(cls)
        if reduced is NotImplemented or len(reduced) < 6:  # Importable, or a built-in type.
            return reduced
        self.copied_classes.append(cls)
        self.is_self_contained &= _PICKLE_HOOKS.isdisjoint(vars(cls))
        make_class, arguments, attributes, _, _, set_state = reduced
        if copies_all:
            # Without cloudpickle's tracking id, each message gets its own copy of the class. A
            # shared copy would read the globals of whichever message was unpickled last.
            arguments = (*arguments[:-2], None, arguments[-1])
        if "__slots__" in vars(cls) and not issubclass(cls, (Enum, tuple)):
            # Slots exist only if the class is created with them; cloudpickle adds them too late.
            namespace = next(argument for argument in arguments if isinstance(argument, dict))
            namespace["__slots__"] = vars(cls)["__slots__"]
        return make_class, arguments, (set_state, attributes), None, None, _set_class_state


class _IdentityPickler(_Pickler):
    """Preserves the identity of objects in earlier messages, and of NaNs and infinities."""

    def persistent_id(self, obj: object) -> int | _BoxedFloat | None:
        for message_index, memo in enumerate(self._memos):
            if (index := memo.indices_by_id.get(id(obj))) is not None:
                return index * len(self._memos) + message_index
        if type(obj) is float and not math.isfinite(obj):
            return self._boxes.setdefault(id(obj), _BoxedFloat(obj))
        return None


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, memos: Memos) -> None:
        super().__init__(io.BytesIO(data))
        self._memos = memos

    def persistent_load(self, reference: int | float, /) -> object:
        if isinstance(reference, float):
            return reference
        index, message_index = divmod(reference, len(self._memos))
        return self._memos[message_index].objects[index]
