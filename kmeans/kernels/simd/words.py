"""Intrinsics on 64-bit words at raw addresses: atomic operations, and calls of native code."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kmeans.kernels.simd.registers import Definition, instruction

MAX_ARGUMENT_WORDS = 192
"""The number of words that `call_kernel` passes."""

_WORD = ir.IntType(64)


def _get_pointer(builder: ir.IRBuilder, address: ir.Value, index: ir.Value) -> ir.Value:
    return builder.gep(builder.inttoptr(address, _WORD.as_pointer()), [index])


def _define_access(emit: Callable[..., ir.Value]) -> Callable[..., Any]:
    def define(*_value_types: types.Integer) -> Definition:
        def emitter(
            builder: ir.IRBuilder, address: ir.Value, index: ir.Value, *values: ir.Value
        ) -> ir.Value:
            result = emit(builder, _get_pointer(builder, address, index), *values)
            return result if result.type == _WORD else _WORD(0)

        return types.int64, emitter

    return instruction(define)


# Each takes an address and the index of a word from there. Those that write take a value too.
read_word = _define_access(lambda builder, pointer: builder.load(pointer))
write_word = _define_access(lambda builder, pointer, value: builder.store(value, pointer))
# These are sequentially consistent, and return the previous value.
atomic_load = _define_access(lambda builder, pointer: builder.load_atomic(pointer, "seq_cst", 8))
atomic_add = _define_access(
    lambda builder, pointer, value: builder.atomic_rmw("add", pointer, value, "seq_cst")
)
atomic_exchange = _define_access(
    lambda builder, pointer, value: builder.atomic_rmw("xchg", pointer, value, "seq_cst")
)


@instruction
def allocate_words() -> Definition:
    """Return the address of `MAX_ARGUMENT_WORDS` words on the calling function's stack."""
    return types.int64, lambda builder: builder.ptrtoint(
        cgutils.alloca_once(builder, ir.ArrayType(_WORD, MAX_ARGUMENT_WORDS)), _WORD
    )


@instruction
def call_kernel(_function: types.Integer, _arguments: types.Integer) -> Definition:
    """Call a compiled function with the words at an address. Returns 0 unless it raised.

    numba passes an array as a sequence of words, and in every C calling convention a function
    ignores surplus arguments. So one call site serves all functions of arrays and integers.
    """

    def emitter(builder: ir.IRBuilder, function: ir.Value, arguments: ir.Value) -> ir.Value:
        result, exception = (
            builder.ptrtoint(cgutils.alloca_once(builder, ir.ArrayType(_WORD, 8)), _WORD)
            for _ in range(2)
        )
        words = [
            builder.load(_get_pointer(builder, arguments, _WORD(index)))
            for index in range(MAX_ARGUMENT_WORDS)
        ]
        signature = ir.FunctionType(ir.IntType(32), [_WORD] * (2 + len(words)))
        pointer = builder.inttoptr(function, signature.as_pointer())
        status = builder.call(pointer, [result, exception, *words])
        # numba's status is -2 for a function that returns None.
        return builder.zext(builder.icmp_signed(">", status, status.type(0)), _WORD)

    return types.int64, emitter


def declare_function(name: str) -> Callable[..., Any]:
    """Declare a C function of this process, whose arguments and result are words."""

    def define(*value_types: types.Integer) -> Definition:
        def emitter(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
            signature = ir.FunctionType(_WORD, [_WORD] * len(value_types))
            function = cgutils.get_or_insert_function(builder.module, signature, name)
            return builder.call(function, values)

        return types.int64, emitter

    return instruction(define)
