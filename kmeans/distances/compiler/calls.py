"""Emitting a call: by a rule of the allowlist, or by inlining a Python function."""

import inspect
from collections.abc import Hashable, Mapping, Sequence
from enum import Enum
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from kmeans.capabilities.dispatchers import is_jitted
from kmeans.distances.compiler import (
    arithmetic,
    arrays,
    containers,
    dict_routines,
    math_routines,
    numpy_reductions,
    numpy_ufuncs,
    objects,
)
from kmeans.distances.compiler import datatypes as dt
from kmeans.distances.compiler.allowlist import RULES, is_text
from kmeans.distances.compiler.dependencies import get_cell_values, is_library
from kmeans.distances.compiler.emitter import Emitter, UnsupportedError
from kmeans.distances.compiler.frames import Frame
from kmeans.distances.compiler.jitted import call_jitted
from kmeans.distances.compiler.packing import get_builtin_base, is_readable_in_place
from kmeans.distances.compiler.values import (
    NONE,
    WORD,
    Value,
    get_parts,
    make_constant,
    make_struct,
)
from kmeans.errors import get_name

# Importing these registers their rules.
_RULE_MODULES = dict_routines, math_routines, numpy_reductions, numpy_ufuncs
_MAX_REENTRIES = 3  # A method may call its namesake on a field. More is taken for recursion.
_MAX_CALL_DEPTH = 60
_SUPPORTED_MODULES = ("builtins", "math", "cmath", "_operator", "numpy")


class Inliner(Emitter):
    """An emitter that inlines every call."""

    _user_code_stack: tuple[CodeType, ...] = ()

    def convert_constant(self, value: object) -> Value:
        cls = type(value)
        if cls in dt.NUMBER_CLASSES:
            return arithmetic.make_number(value)
        if isinstance(value, str) and cls in (str, np.str_):
            text = self.intern_text(value)
            return make_constant(text) if cls is str else Value(dt.Text(cls), (WORD(id(text)),))
        if isinstance(value, MethodType):
            parts = [self.convert_constant(value.__func__), self.convert_constant(value.__self__)]
            return make_struct(dt.BoundMethod, parts)
        if isinstance(value, slice | range):
            parts = [*map(self.convert_constant, (value.start, value.stop, value.step))]
            return make_struct(cls, parts)
        if isinstance(value, np.ndarray) and is_readable_in_place(value):
            return arrays.make_constant_array(value)
        is_sequence = get_builtin_base(cls) in (tuple, list) and not getattr(value, "__dict__", 0)
        if is_sequence or isinstance(value, dict) or cls in (set, frozenset):
            return containers.convert_collection(self, value)
        return make_constant(value)

    def call(self, callee: Value, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
        if isinstance(callee.type, dt.Union):
            return self.dispatch([callee], lambda actual: self.call(actual, args, keywords))
        if callee.type.cls is dt.BoundMethod:
            function, owner = get_parts(callee)
            return self.call(function, [owner, *args], keywords)
        if callee.type.cls is dt.Closure:
            return self._inline_call(callee, args, keywords)
        if callee.type.cls is dt.Generator and not args:
            closure, iterator, cell = get_parts(callee)
            return self._emit_frame(closure, {".0": iterator}, cell)
        target = callee.type.value if isinstance(callee.type, dt.Constant) else dt.MISSING
        if type(target) is partial:
            bound = {name: self.convert_constant(value) for name, value in target.keywords.items()}
            args = [*map(self.convert_constant, target.args), *args]
            return self.call(self.convert_constant(target.func), args, {**bound, **keywords})
        if is_jitted(target):
            if keywords:
                raise UnsupportedError("it passes keyword arguments to a numba function")
            return self.dispatch(args, partial(call_jitted, self, target))
        if is_library(target) or (isinstance(target, Hashable) and _is_primitive(target)):
            return self.dispatch(args, lambda *actual: self._apply_rule(target, actual, keywords))
        if isinstance(target, FunctionType):
            return self._inline_call(self._convert_function(target), args, keywords)
        return self.call(objects.get_special_method(callee, "__call__"), args, keywords)

    def _apply_rule(
        self, operation: Any, args: Sequence[Value], keywords: Mapping[str, Value]
    ) -> Value:
        for patterns, implementation, is_inlined in RULES.get(operation, ()):
            pairs = zip(patterns, args, strict=False)
            if len(args) < len(patterns) or not all(match(arg.type) for match, arg in pairs):
                continue
            if is_inlined:
                closure = self._convert_function(implementation)
                if (arguments := _bind_arguments(closure, args, keywords)) is not None:
                    return self._emit_frame(closure, arguments, None)
            elif len(args) == len(patterns) and not keywords:
                result: Value = implementation(self, *args)
                return result
        if (unwrapped := objects.unwrap_subclasses(self, operation, args)) != list(args):
            return self.call(make_constant(operation), unwrapped, keywords)
        module = getattr(operation, "__module__", None) or "builtins"
        is_excluded = module.partition(".")[0] not in _SUPPORTED_MODULES
        is_excluded |= operation in (set, frozenset, str)
        is_excluded |= any(
            is_text(arg.type) or isinstance(arg.type, dt.Instance) or arg.type.cls is set
            for arg in args[:1]
        )
        is_excluded &= not any(issubclass(arg.type.cls, Enum) for arg in args)
        names = ", ".join([*(arg.type.name for arg in args), *(f"{k}=" for k in keywords)])
        raise UnsupportedError(f"there is no rule for {get_name(operation)}({names})", is_excluded)

    def _convert_function(self, function: Any) -> Value:
        parts = [
            make_constant(function.__code__),
            make_constant(function.__globals__),
            make_struct(tuple, [*map(self.convert_constant, function.__defaults__ or ())]),
            self.convert_constant(function.__kwdefaults__),
            make_struct(tuple, [*map(self.convert_constant, get_cell_values(function))]),
        ]
        return make_struct(dt.Closure, parts)

    def _inline_call(
        self, closure: Value, args: Sequence[Value], keywords: Mapping[str, Value]
    ) -> Value:
        code = get_parts(closure)[0].type.value
        if code.co_name == "<genexpr>":
            state = self.create_cell(self.convert_constant(0))
            generator = make_struct(dt.Generator, [closure, self.apply(iter, args[0]), state])
            return make_struct(dt.Iterator, [generator])
        if (arguments := _bind_arguments(closure, args, keywords)) is None:
            raise UnsupportedError(f"the arguments do not match the parameters of {code.co_name}")
        return self._emit_frame(closure, arguments, None)

    def _emit_frame(
        self, closure: Value, arguments: Mapping[str, Value], resume_cell: Value | None
    ) -> Value:
        frame = Frame(self, closure, arguments, resume_cell)
        callers = self._user_code_stack
        if callers.count(frame.code) >= _MAX_REENTRIES:
            raise UnsupportedError(f"{frame.code.co_name} is recursive", is_fatal=True)
        if len(self.path) > _MAX_CALL_DEPTH:
            raise UnsupportedError(f"calls are nested more than {_MAX_CALL_DEPTH} deep")
        if frame.is_user_code:
            self._user_code_stack += (frame.code,)
        try:
            return frame.emit()
        finally:
            self._user_code_stack = callers


def _is_primitive(target: object) -> bool:
    return (
        isinstance(target, FunctionType) or inspect.isdatadescriptor(target)
    ) and target in RULES


def _bind_arguments(
    closure: Value, args: Sequence[Value], keywords: Mapping[str, Value]
) -> dict[str, Value] | None:
    """The value of each parameter, or `None` if the arguments do not match."""
    code_value, _, defaults, keyword_defaults, _ = get_parts(closure)
    code: CodeType = code_value.type.value
    positional = code.co_varnames[: code.co_argcount]
    named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    given = dict(zip(positional, args, strict=False))
    if not keywords.keys() <= set(named[code.co_posonlyargcount :]) - given.keys():
        return None
    bound = dict(zip(positional[::-1], get_parts(defaults)[::-1], strict=False))
    if keyword_defaults != NONE:
        bound |= containers.get_keywords(keyword_defaults)
    bound |= {**given, **keywords}
    if len(bound) < len(named) or code.co_flags & inspect.CO_VARKEYWORDS:
        return None
    if code.co_flags & inspect.CO_VARARGS:
        bound[code.co_varnames[len(named)]] = make_struct(tuple, args[len(positional) :])
    elif len(args) > len(positional):
        return None
    return bound
