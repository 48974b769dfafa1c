"""Everything that a function's result depends on, apart from its arguments."""

import dis
import inspect
import sys
from collections.abc import Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from kmeans.capabilities.dispatchers import is_jitted
from kmeans.distances.compiler.datatypes import MISSING, NUMBER_CLASSES

_LIBRARIES = sys.stdlib_module_names | {"numba", "numpy", "pandas", "polars", "scipy", "sklearn"}
_SCALAR_CLASSES = NUMBER_CLASSES | {str, bytes, complex, type(None), range, slice}
_SPECIAL_METHODS = {"__call__", "__bool__", "__len__", "__getitem__", "__eq__", "__ne__"}


class Dependencies:
    """A traversal of a function's code, globals, closure and defaults, and those of its callees.

    Attributes:
        names: Every attribute name and string found: the fields that the function may read.
        classes: The classes of items and fields, whose methods the function may call.
        array_bytes: The total size of the arrays found. Compiled code reads them in place.
    """

    def __init__(self, function: object, classes: Iterable[type] = ()) -> None:
        self.names: set[str] = set()
        self.classes: dict[type, None] = {}
        self.array_bytes = 0
        self._facts: list[object] = []
        self._visited: dict[int, tuple[int, object]] = {}  # The reference prevents reuse of the id.
        self._owners: list[tuple[object, set[str]]] = []  # With the attributes already visited.
        self._visit(function)
        self._visit_attributes()
        for cls in classes:
            self.add_class(cls)

    @property
    def fingerprint(self) -> Hashable:
        """Equal for two traversals only if the same compiled code is valid for both."""
        return tuple(self._facts)

    def add_class(self, cls: type) -> None:
        """Include a class whose methods the function may call."""
        if cls not in self.classes:
            self.classes[cls] = None
            self._visit(cls)
            self._visit_attributes()

    def add_compared_fields(self, cls: type) -> None:
        """Include the fields that a generated ``__eq__`` reads, as that of a dataclass."""
        if _is_generated_equality(method := get_class_attribute(cls, "__eq__")):
            self.add_names(_find_names(method.__code__)[0])

    def add_names(self, names: Collection[str]) -> None:
        """Include further attribute names."""
        if not self.names.issuperset(names):
            self.names.update(names)
            self._visit_attributes()

    def _visit(self, value: object) -> None:
        if isinstance(value, str):
            self.names.add(str.__str__(value))
        if type(value) in _SCALAR_CLASSES:
            self._facts.append((type(value), value if type(value) is int else repr(value)))
        elif id(value) in self._visited:
            self._facts.append(self._visited[id(value)][0])
        else:
            self._visited[id(value)] = len(self._visited), value
            self._facts.append(type(value))
            for child in self._list_children(value):
                self._visit(child)

    def _list_children(self, value: Any) -> list[object]:
        """Record the facts specific to `value`, and list the objects that it refers to."""
        match value:
            case np.ndarray() if value.dtype.kind in "biuf":
                self._facts.append((value.dtype, value.shape, value.strides, value.ctypes.data))
                self.array_bytes += value.nbytes
                return []
            case np.ndarray():
                return [value.tolist()]
            case partial():
                return [value.func, value.args, value.keywords]
            case MethodType():
                return [value.__func__, value.__self__]
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget]
            case list() if set(map(type, value)) == {float}:
                self._facts.append(np.array(value).tobytes())
                return []
            case _ if is_library(value) or is_jitted(value):
                self._facts.append(id(value))
                return []
            case FunctionType():
                self._facts.append(value.__code__)
                if vars(value):
                    self._owners.append((value, set()))
                names, global_names = _find_names(value.__code__)
                if not _is_generated_equality(value):
                    self.names |= names
                scope = [value.__globals__.get(name, MISSING) for name in global_names]
                return [value.__defaults__, value.__kwdefaults__, *scope, *get_cell_values(value)]
        children: list[object] = []
        if type(value) not in (dict, tuple, list, set, frozenset):
            self._facts.append(id(value))
            self._owners.append((value, set()))
            children.append(type(value))
        if isinstance(value, Mapping):
            children += [id(value), len(value), *value.keys(), *value.values()]
        elif isinstance(value, tuple | list | set | frozenset):
            children += [len(value), *value]
        return children

    def _visit_attributes(self) -> None:
        """Visit every attribute that the code may read, until no new names are found."""
        while pending := [
            (owner, visited, names)
            for owner, visited in self._owners
            if (names := (self.names | _SPECIAL_METHODS) - visited)
        ]:
            for owner, visited, names in pending:
                visited |= names
                classes = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
                defined = set(getattr(owner, "__dict__", ())).union(*map(vars, classes[:-1]))
                for name in sorted(names & defined):
                    if isinstance(owner, type):
                        found = get_class_attribute(owner, name)
                    else:
                        found = get_instance_attribute(owner, name)
                    if found is not MISSING:
                        self._facts.append(name)
                        self._visit(found)


def get_class_attribute(cls: type, name: str) -> Any:
    """The attribute in the MRO of `cls`, without calling a descriptor, or `MISSING`."""
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), MISSING)


def get_instance_attribute(owner: object, name: str) -> Any:
    """The value in a slot or in the ``__dict__`` of `owner`, or `MISSING`. Runs no user code."""
    descriptor = get_class_attribute(type(owner), name)
    with suppress(AttributeError):
        if isinstance(descriptor, MemberDescriptorType):
            return descriptor.__get__(owner)
        if not inspect.isdatadescriptor(descriptor):
            return object.__getattribute__(owner, "__dict__").get(name, MISSING)
    return MISSING


def get_cell_values(function: FunctionType) -> list[object]:
    """The values of a function's free variables; `MISSING` for one that is unbound."""
    values: list[object] = []
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:
            values.append(MISSING)
    return values


def is_library(value: object) -> bool:
    """Whether this is a module, function or class of Python or of a library, and never inlined."""
    if isinstance(value, ModuleType):
        module = value.__name__
    elif isinstance(value, FunctionType):  # `functools.wraps` overwrites `__module__`.
        module = value.__globals__.get("__name__") or "__main__"
    elif callable(value):
        module = getattr(value, "__module__", type(value).__module__) or "__main__"
    else:
        return False
    return module.partition(".")[0] in _LIBRARIES


def _is_generated_equality(value: object) -> bool:
    """Whether this is a generated ``__eq__``. It names every field, even those never read."""
    code = getattr(value, "__code__", None)
    return isinstance(code, CodeType) and code.co_name == "__eq__" and code.co_filename[0] == "<"


@lru_cache(1024)
def _find_names(code: CodeType) -> tuple[set[str], list[str]]:
    """The names and strings in `code` and its nested code, and the globals that they read."""
    names = set(code.co_names)
    global_names = [op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"]
    constants = list(code.co_consts)
    for constant in constants:
        if isinstance(constant, CodeType):
            inner_names, inner_globals = _find_names(constant)
            names |= inner_names
            global_names += inner_globals
        elif isinstance(constant, tuple | frozenset):
            constants += constant
        elif isinstance(constant, str):
            names.add(constant)
    return names, global_names
