"""Calling a ``numba.njit`` function natively. Its result is numba's, as it is in Python."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from llvmlite import ir

from kmeans.distances.compiler import datatypes as dt
from kmeans.distances.compiler.allowlist import is_array, is_number, is_sequence
from kmeans.distances.compiler.containers import unpack
from kmeans.distances.compiler.datatypes import MISSING, WORD_BYTES
from kmeans.distances.compiler.emitter import Emitter, UnsupportedError
from kmeans.distances.compiler.numpy_routines import make_contiguous
from kmeans.distances.compiler.rounding import is_approximate
from kmeans.distances.compiler.values import POINTER, WORD, Leaf, Value, get_static_value


def call_jitted(emitter: Emitter, function: Any, *args: Value) -> Value:
    """Emit ``function(*args)``, through a C callback that reads the arguments from memory."""
    try:
        return _emit_call(emitter, function, args, copies=False)
    except UnsupportedError:  # The function writes to an array, or its signature says that it may.
        return _emit_call(emitter, function, args, copies=True)


def _emit_call(emitter: Emitter, function: Any, args: Sequence[Value], copies: bool) -> Value:
    leaves: list[Leaf] = []
    source = "".join(f"{_serialize_argument(emitter, arg, leaves, copies)}, " for arg in args)
    if is_approximate(emitter, leaves):
        raise UnsupportedError("it passes a numba function floats that NumPy may round differently")
    if isinstance(compiled := _compile_callback(function, source, len(leaves)), str):
        raise UnsupportedError(compiled)
    callback, cls = compiled
    emitter.inference.references.append(callback)
    builder = emitter.builder
    buffer = emitter.allocate_stack(ir.ArrayType(WORD, len(leaves) + 1))
    address = builder.bitcast(buffer, POINTER)
    emitter.store_leaves(address, leaves)
    pointer = builder.inttoptr(
        WORD(callback.address), ir.FunctionType(WORD, [POINTER]).as_pointer()
    )
    emitter.require(builder.icmp_signed("==", builder.call(pointer, [address]), WORD(1)))
    return emitter.load_packed(dt.Number(cls), emitter.offset(address, len(leaves) * WORD_BYTES))


def _serialize_argument(emitter: Emitter, value: Value, leaves: list[Leaf], copies: bool) -> str:
    """Append the value's leaves, and return the source of the expression that rebuilds it."""
    start = len(leaves)
    if is_number(value.type):
        leaves += value.leaves
        words = "floats" if value.type.cls in dt.FLOAT_CLASSES else "integers"
        return f"np.{_get_dtype_name(value.type.cls)}({words}[{start}])"
    if is_array(value.type) and not value.type.is_writable:
        leaves += emitter.apply(np.array if copies else make_contiguous, value).leaves
        shape = "".join(f"integers[{start + 1 + axis}], " for axis in range(value.type.ndim))
        dtype = _get_dtype_name(value.type.element.cls)
        array = f"carray(as_pointer(integers[{start}]), ({shape}), np.{dtype})"
        return array if copies else f"as_read_only({array})"
    if is_sequence(value.type) and value.type.cls is tuple:
        length = get_static_value(emitter.apply(len, value))
        if length is not MISSING:
            parts = [
                _serialize_argument(emitter, v, leaves, copies)
                for v in unpack(emitter, value, length)
            ]
            return f"({''.join(f'{part}, ' for part in parts)})"
    raise UnsupportedError(f"it passes a value of type {value.type.name} to a numba function")


def _get_dtype_name(cls: type) -> str:
    return "bool_" if cls in dt.BOOL_CLASSES else str(np.dtype(cls).name)


@lru_cache(64)
def _compile_callback(function: Any, arguments: str, word_count: int) -> tuple[Any, type] | str:
    """A callback that stores the result after the arguments, and the result's Python class.

    If there is none, the reason is returned, so that it is cached too.
    """
    import numba
    from numba import types
    from numba.extending import intrinsic

    carray = vars(numba)["carray"]  # numba's stubs do not export it.

    def convert_address(_context: object, address: Any) -> object:
        def emit(_target: object, builder: Any, _signature: object, args: Any) -> Leaf:
            return builder.inttoptr(args[0], POINTER)

        return types.voidptr(address), emit

    def freeze(_context: object, array: Any) -> object:
        return array.copy(readonly=True)(array), lambda _target, _builder, _signature, args: args[0]

    scope = {"np": np, "carray": carray, "function": function}
    scope["as_pointer"] = intrinsic(convert_address)
    scope["as_read_only"] = intrinsic(freeze)
    exec(
        f"def invoke(address):\n"
        f"    integers = carray(address, {word_count}, np.int64)\n"
        f"    floats = carray(address, {word_count}, np.float64)\n"
        f"    return function({arguments})",
        scope,
    )
    try:
        invoke = numba.njit((types.voidptr,))(scope["invoke"])
    except numba.NumbaError:
        return f"numba cannot compile {function.__name__}"
    result_type = invoke.nopython_signatures[0].return_type
    classes = {types.Float: float, types.Integer: int, types.Boolean: bool}
    cls = next((cls for base, cls in classes.items() if isinstance(result_type, base)), None)
    if cls is None or result_type == types.uint64:
        return f"the numba function {function.__name__} returns {result_type}"
    dtype = np.float64 if cls is float else np.int64

    def callback(address: Any) -> int:
        try:
            carray(address, word_count + 1, dtype)[word_count] = invoke(address)
        except Exception:
            return 0
        return 1

    return numba.cfunc(types.int64(types.voidptr))(callback), cls
