"""Digests of functions and items, which are the same in every process.

A function's digest covers its code and all that it reads, but not its counters, logs or clients.
What it both overwrites and reads may be a setting or mere state, so that is an error.
"""

import builtins
import inspect
import os
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from importlib import import_module
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from kmeans.distances.caching.accesses import CALL, AccessPath, Step, find_accesses
from kmeans.distances.caching.digests import (
    LIBRARIES,
    SCALARS,
    AmbiguousIdentityError,
    Entry,
    Traversal,
    compute_digest,
    is_user_module,
)
from kmeans.distances.functions import FunctionWrapper
from kmeans.distances.wrappers import _Wrapper

# Objects of these packages schedule, count or report calls, and hold no settings of a result.
_RUNTIME_PACKAGES = {"_thread", "threading", "asyncio", "queue", "logging", "random", "tenacity"}
_ENDPOINT_ATTRIBUTES = ("base_url", "_base_url", "url", "host", "port", "name", "model", "params")
# Names of a client's attributes and headers that hold credentials or library versions.
_INCIDENTAL_NAME = re.compile(
    r"auth|key|token|secret|password|cookie|user.agent|accept.encoding", re.IGNORECASE
)
_MUTATORS = {"append", "appendleft", "add", "extend", "insert", "update", "clear", "discard"}
_MISSING = object()


class Identity:
    """The digest of a function, and those of the items that it is called on."""

    def __init__(self, functions: list[object], key: object) -> None:
        scope = _Scope(())
        self.digest = compute_digest([scope.identify(functions), _Scope(()).identify([key])])
        self._names = scope.names
        self._package = scope.package
        self._code_digests: dict[object, bytes] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_code_digests": {}}

    def identify_item(self, item: object) -> bytes:
        """The digest of an item's content, and of those of its methods that may be called."""
        return _Content(self).describe(item)

    def identify_code(self, value: object) -> bytes:
        """The digest of a class or a function within an item."""
        if value not in self._code_digests:
            self._code_digests[value] = _Scope(self._names, self._package).identify([value])
        return self._code_digests[value]


class _Content(Traversal):
    """The traversal of one item."""

    def __init__(self, identity: Identity) -> None:
        super().__init__()
        self._identity = identity

    def _list_parts(self, value: Any) -> Iterator[bytes]:
        if isinstance(value, type | FunctionType | ModuleType):
            return iter([self._identity.identify_code(value)])
        has_native_content = any("__new__" in vars(cls) for cls in type(value).__mro__[:-1])
        if len(self._visited) == 1 and not (has_native_content or object.__getstate__(value)):
            raise AmbiguousIdentityError("no attributes by which to tell it from another")
        return super()._list_parts(value)


class _Scope(Traversal):
    """The traversal of a function, and of all that it reads.

    Attributes:
        names: The attribute names and strings in the code, by which methods may be called.
        package: The package that defines the distance, once it is known.
    """

    def __init__(self, names: Iterable[str], package: str | None = None) -> None:
        super().__init__()
        self.names = set(names)
        # For each written container's id, or owner's id and step: whether it only accumulates.
        self._written: dict[object, bool] = {}
        self._catches_errors = False
        self.package = package

    def identify(self, values: list[object]) -> bytes:
        """Repeat the traversal until it finds no new name or write, as those change the digest."""
        while True:
            before = len(self.names), self._written.copy(), self._catches_errors
            self._visited.clear()
            digest = compute_digest(self.describe(self._get_callee(value)) for value in values)
            if before == (len(self.names), self._written, self._catches_errors):
                return digest

    def _list_parts(self, value: Any) -> Iterator[bytes]:
        cls = type(value)
        if cache_id := _get_cache_id(value):
            parts: Iterable[object] = ["cache_id", cache_id]
        elif id(value) in self._written:
            raise AmbiguousIdentityError(f"a {cls.__qualname__} that it also modifies")
        elif value is builtins.globals or value is eval or value is exec:
            raise AmbiguousIdentityError(f"variables through {value.__name__}()")
        elif value is os or value is os.environ or value is os.getenv:
            parts = _list_environment(self.names)
        elif cls in (FunctionType, MethodType, partial):
            parts = self._list_call_parts(value, (), {})
        elif cls is BuiltinFunctionType:
            parts = [value.__qualname__, value.__self__]
        elif isinstance(value, type | ModuleType):
            parts = self._list_members(value, None)
        elif self._is_own_code(cls.__module__):
            parts = self._list_instance_parts(value)
        elif isinstance(value, _Wrapper | FunctionWrapper):
            state: Any = value.__getstate__()
            parts = [cls, *map(self._get_callee, state.values())]
        elif "__wrapped__" in getattr(value, "__dict__", ()):
            parts = [cls, value.__wrapped__]
        elif _is_client(value):
            parts = [cls, *_list_client_settings(value)]
        else:
            return super()._list_parts(value)
        return map(self.describe, parts)

    def _get_callee(self, value: Any) -> object:
        """What runs if a value is called. Its code shows which attributes of an object count."""
        call = inspect.getattr_static(type(value), "__call__", None)
        is_own = isinstance(call, FunctionType) and self._is_own_code(type(value).__module__)
        return value.__call__ if is_own and not _get_cache_id(value) else value

    def _list_instance_parts(self, value: object) -> Iterator[object]:
        yield from self._list_members(type(value), value)
        yield from self._reduce_object(value)[1:]

    def _list_values(self, owner: Any, kind: str, entries: Iterable[Entry]) -> Iterator[object]:
        for key, value in entries:
            is_log = kind == "." and self._written.get(id(value))
            is_state = type(key) in SCALARS and self._is_state(owner, (kind, key), value)
            if not (is_log or is_state):
                yield from (key, value)

    def _list_members(self, owner: type | ModuleType, instance: object) -> Iterator[object]:
        """The members that the code may use; methods are bound to ``instance`` if there is one."""
        namespaces = getattr(owner, "__mro__", [owner])
        # A framework may call any method of its subclass, as PyTorch calls forward.
        packages = {base.__module__.partition(".")[0] for base in namespaces[1:]} - LIBRARIES
        has_framework = not all(map(self._is_own_code, packages))
        for namespace in namespaces:
            module = namespace.__module__ if isinstance(namespace, type) else namespace.__name__
            if not self._is_own_code(module):
                yield module.partition(".")[0], namespace.__name__
                continue
            yield namespace.__name__
            for name, member in sorted(vars(namespace).items()):
                function = _get_function(member)
                is_special = name.startswith("__")
                if is_special and (function is None or name.startswith(("__repr", "__annotate"))):
                    continue
                if function and (is_special or has_framework or name in self.names):
                    is_bound = instance is not None and not (
                        name.endswith("init__") or isinstance(member, staticmethod | classmethod)
                    )
                    yield name, MethodType(function, instance) if is_bound else function
                elif name in self.names and not inspect.isdatadescriptor(member):
                    yield from self._list_values(namespace, ".", [(name, member)])

    def _list_call_parts(
        self, function: Any, arguments: tuple[object, ...], keywords: dict[str, object]
    ) -> Iterator[object]:
        """The parts of a callable, of which some arguments are already given."""
        if isinstance(function, MethodType) and _get_cache_id(function.__self__):
            yield from (function.__self__, function.__name__, arguments, keywords)
            return
        if isinstance(function, MethodType | partial) and not _get_cache_id(function):
            if isinstance(function, MethodType):
                inner = function.__func__
                arguments = (function.__self__, *arguments)
            else:
                inner = function.func
                arguments = (*function.args, *arguments)
                keywords = function.keywords | keywords
            yield from self._list_call_parts(inner, arguments, keywords)
            return
        if not isinstance(function, FunctionType) or _get_cache_id(function):
            yield from (function, arguments, keywords)
            return
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if not self._is_own_code(function.__globals__.get("__name__", "__main__")):
            captured = [_get_child(cell, (".", "cell_contents")) for cell in cells.values()]
            if wrapped := vars(function).get("__wrapped__"):
                captured = [value for value in captured if type(value) in SCALARS]
                yield from self._list_call_parts(wrapped, arguments, keywords)
            else:
                yield from (function.__module__.partition(".")[0], arguments, keywords)
            yield from (code.co_qualname, captured)
            return

        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        positional = parameters[: code.co_argcount]
        values = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
        values |= (function.__kwdefaults__ or {}) | keywords
        values |= zip(positional, arguments, strict=False)
        accesses = find_accesses(code, code.co_freevars, self._catches_errors)
        self.names |= accesses.names
        self._catches_errors |= accesses.catches_errors
        yield from (accesses.text, len(arguments), arguments[len(positional) :])
        yield {name: keywords[name] if name not in parameters else None for name in keywords}

        def resolve_path(path: AccessPath) -> tuple[object, AccessPath]:
            """Follow a path to its last owner. Returns that, and the steps from there on."""
            (kind, name), *steps = path
            if kind == "import":
                modules = {}
                with suppress(ImportError):
                    modules[name] = import_module(name, function.__globals__.get("__package__"))
                return modules, (("[]", name),)
            if kind == "local" and name in cells:
                return self._follow_steps(cells[name], ((".", "cell_contents"), *steps))
            owner = values
            if kind == "global":
                owner = function.__globals__ if name in function.__globals__ else vars(builtins)
            return self._follow_steps(owner, (("[]", name), *steps))

        for write in accesses.writes:
            owner, (step, *rest) = resolve_path(write.path)
            target = _get_child(owner, step)
            if write.is_exact and not rest:
                self._record_write(_get_slot(owner, step), write.is_increment)
            elif not rest and isinstance(target, dict | list | np.ndarray):
                self._record_write(id(target), write.is_increment)
        for path in accesses.reads:
            yield from self._list_read_parts(*resolve_path(path), path)

    def _list_read_parts(self, owner: object, steps: AccessPath, path: AccessPath) -> list[object]:
        value = _get_child(owner, steps[0])
        if self._is_state(owner, steps[0], value, path[-len(steps)][1]) or value is _MISSING:
            return []
        if isinstance(value, list | set | dict | deque) and steps[1:]:
            if steps[1][0] == "." and steps[1][1] in _MUTATORS:
                self._record_write(id(value), True)
                return []
            if steps[1] == (".", "setdefault"):
                self._record_write(id(value), False)
        if id(value) in self._written:
            raise AmbiguousIdentityError(f"{path[-len(steps)][1]!r}, which it also modifies")
        if isinstance(value, str):
            self.names.add(value)
        if steps[1:] and _is_client(value):
            setting = _get_child(value, steps[1])
            if type(setting) in (bool, int, float) and not _get_cache_id(value):
                return [value, setting]
        return [self._get_callee(value) if steps[1:] == (CALL,) else value]

    def _follow_steps(self, owner: object, steps: AccessPath) -> tuple[object, AccessPath]:
        """Follow all steps but the last, as far as they lead through plain data and own objects."""
        while steps[1:] not in ((), (CALL,)) and _get_slot(owner, steps[0]) not in self._written:
            value = _get_child(owner, steps[0])
            kind, key = steps[1]
            if kind == "[]":
                is_plain = type(value) in (dict, list, tuple, Counter, defaultdict, OrderedDict)
            else:
                cls = value if isinstance(value, type) else type(value)
                is_plain = cls in (ModuleType, FunctionType, SimpleNamespace) or key == "value"
                is_plain |= self._is_own_code(cls.__module__)
            is_present = is_plain and _get_child(value, steps[1]) is not _MISSING
            if not (is_present or (is_plain and steps[2:] == () and _is_plain_owner(value, kind))):
                break
            if _get_cache_id(value) or id(value) in self._written:
                break
            owner = value
            steps = steps[1:]
        return owner, steps

    def _record_write(self, location: object, is_increment: bool) -> None:
        self._written[location] = is_increment and self._written.get(location, True)

    def _is_state(self, owner: object, step: Step, value: object, name: object = None) -> bool:
        """Whether a slot holds a counter, or a client that is created on first use."""
        is_increment = self._written.get(_get_slot(owner, step))
        if is_increment is None:
            return False
        if is_increment or value is None or value is _MISSING or _is_client(value):
            return True
        raise AmbiguousIdentityError(f"{name or step[1]!r}, which it also assigns")

    def _is_own_code(self, module: str) -> bool:
        """Whether a module is the user's, or of the installed package that defines the distance."""
        package = module.partition(".")[0]
        if self.package is None and package not in LIBRARIES:
            self.package = package
        return package == self.package or is_user_module(module)


def _is_client(value: object) -> bool:
    """Whether this is a connection, a lock or the like, as opposed to a container of data."""
    cls = type(value)
    if cls.__module__.partition(".")[0] in _RUNTIME_PACKAGES or isinstance(value, Iterator):
        return True
    if any(hasattr(cls, name) for name in ("__getitem__", "__array_interface__", "execute")):
        return False
    can_close = any(hasattr(cls, name) for name in ("close", "__enter__", "__aenter__"))
    return can_close or cls.__name__.endswith(("Client", "Session"))


def _list_client_settings(client: object) -> Iterator[object]:
    """A client's endpoint, public string attributes and default headers."""
    yield from (str(getattr(client, name, "")) for name in _ENDPOINT_ATTRIBUTES)
    # The second name is that of urllib's opener.
    headers = getattr(client, "headers", None) or getattr(client, "addheaders", None)
    entries = list(getattr(client, "__dict__", {}).items())
    entries += headers if isinstance(headers, list) else []
    entries += headers.items() if isinstance(headers, Mapping) else []
    yield from sorted(
        (name, value)
        for name, value in entries
        if isinstance(value, str) and not (name.startswith("_") or _INCIDENTAL_NAME.search(name))
    )


def _list_environment(names: set[str]) -> list[tuple[str, str]]:
    """The variables that code may read, also by a name such as ``f"{prefix}_PROFILE"``."""
    names = {name for name in names if name.strip("_")}  # The shell sets "_" for each command.
    prefixes = tuple(name for name in names if name.endswith("_"))
    suffixes = tuple(name for name in names if name.startswith("_"))
    return sorted(
        (name, value)
        for name, value in os.environ.items()
        if name in names or name.startswith(prefixes) or name.endswith(suffixes)
    )


def _is_plain_owner(value: object, kind: str) -> bool:
    """Whether a missing attribute or key of this value cannot be computed from its other state."""
    if kind == "[]":
        return getattr(value, "default_factory", None) in (None, int)
    return not hasattr(value, "__getattr__")


def _get_cache_id(value: object) -> str | None:
    cache_id = inspect.getattr_static(value, "cache_id", None)
    if isinstance(cache_id, property):
        cache_id = getattr(value, "cache_id", None)
    # A decorator copies the attribute, although it may change the result.
    inherited = getattr(inspect.getattr_static(value, "__wrapped__", None), "cache_id", None)
    return cache_id if isinstance(cache_id, str) and cache_id != inherited else None


def _get_slot(owner: object, step: Step) -> object:
    """A key for an attribute or an entry. A module's attributes are the entries of its globals."""
    return (id(vars(owner)), ("[]", step[1])) if type(owner) is ModuleType else (id(owner), step)


def _get_function(member: object) -> FunctionType | None:
    """The function behind a method or a property."""
    for name in ("fget", "func", "__func__") if not isinstance(member, partial) else ():
        member = getattr(member, name, member) if hasattr(type(member), "__get__") else member
    return member if isinstance(member, FunctionType) else None


def _get_child(owner: Any, step: Step) -> Any:
    """An attribute or an entry. A property is not evaluated: its method stands for it."""
    kind, key = step
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        if kind == "[]":
            return owner.get(key, _MISSING) if isinstance(owner, Mapping) else owner[key]
        member = inspect.getattr_static(type(owner), key, None)
        function = _get_function(member) if isinstance(member, property | cached_property) else None
        if function and is_user_module(function.__module__):
            return MethodType(function, owner)
        return getattr(owner, key)
    return _MISSING
