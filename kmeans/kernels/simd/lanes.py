"""SIMD intrinsics that let a kernel use vector registers like small NumPy arrays.

*Lanes* are one register of floats, with one lane per center of a *panel*. A *tile* is `TILE_ROWS`
such registers: that many items against one panel. A *strip* is `STRIP_REGISTERS` registers of items
against one center. Scalars, lanes, tiles and strips broadcast against each other. Array indices are
flat offsets, without bounds checks.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from kmeans.kernels.simd import emit
from kmeans.kernels.simd.processor import PERMUTE, REGISTER_BYTES
from kmeans.kernels.simd.registers import (
    INDEX,
    Array,
    Definition,
    Lanes,
    define_elementwise,
    instruction,
    read,
    read_masked,
    splat,
    write,
)
from kmeans.kernels.simd.values import call_intrinsic

TILE_ROWS = 8  # Enough independent accumulators to saturate two FMA units.
STRIP_REGISTERS = REGISTER_BYTES // 16  # Four strips fill half of the registers.

# For each byte, the indices of its set bits, then those of its clear bits.
_BIT_INDICES = bytes(
    bit for byte in range(256) for bit in sorted(range(8), key=lambda bit: ~byte >> bit & 1)
)


def _define_ufunc(name: str) -> Callable[..., Any]:
    def define(*value_types: types.Type) -> Definition:
        return define_elementwise(
            value_types, lambda builder, *lanes: emit.apply_ufunc(builder, name, *lanes)
        )

    return instruction(define)


add, subtract, multiply, minimum, maximum = map(
    _define_ufunc, ("add", "subtract", "multiply", "minimum", "maximum")
)


def _define_finfo(name: str) -> Callable[..., Any]:
    def define(array: types.Array) -> Definition:
        value = float(getattr(np.finfo(str(array.dtype)), name))
        return array.dtype, lambda *_: Lanes(array.dtype).register.element(value)

    return instruction(define)


get_eps, get_tiny = map(_define_finfo, ("eps", "tiny"))
"""The `numpy.finfo` constants of an array's dtype. `numpy.finfo` itself is slow to compile."""


@instruction
def full_like(*value_types: types.Type) -> Definition:
    """As in NumPy: lanes or a tile, filled with a number or with other lanes."""
    return define_elementwise(value_types, lambda _builder, _like, value: value)


@instruction
def where_less(*value_types: types.Type) -> Definition:
    """``where_less(a, b, x, y)`` is ``np.where(a < b, x, y)``."""
    return define_elementwise(
        value_types,
        lambda builder, a, b, x, y: builder.select(builder.fcmp_ordered("<", a, b), x, y),
    )


def _define_load(rows: int) -> Callable[..., Any]:
    def define(array: types.Array, _offset: types.Integer) -> Definition:
        lanes_type = Lanes(array.dtype, rows)

        def emitter(builder: ir.IRBuilder, array: Array, offset: ir.Value) -> ir.Value:
            starts = array.get_register_pointers(offset, lanes_type)
            return cgutils.pack_array(
                builder, [read(builder, start, lanes_type.register) for start in starts]
            )

        return lanes_type, emitter

    return instruction(define)


load = _define_load(1)
load_strip = _define_load(STRIP_REGISTERS)
"""Load one register, or `STRIP_REGISTERS` registers, from an offset."""


@instruction
def load_float64(array: types.Array, _offset: types.Integer, _count: types.Integer) -> Definition:
    """Load up to ``count`` values from an offset, as float64 lanes. The other lanes are 0."""
    wide = Lanes(types.float64)
    narrow = ir.VectorType(Lanes(array.dtype).register.element, wide.count)

    def emitter(builder: ir.IRBuilder, array: Array, offset: ir.Value, count: ir.Value) -> ir.Value:
        limit = count.type(wide.count)
        count = builder.select(builder.icmp_signed("<", count, limit), count, limit)
        values = read_masked(builder, array.get_pointer(offset), narrow, count)
        return cgutils.pack_array(builder, [builder.fpext(values, wide.register)])

    return wide, emitter


@instruction
def store(_array: types.Array, _offset: types.Integer, lanes_type: Lanes) -> Definition:
    """Store lanes, or a tile row by row, at an offset."""

    def emitter(builder: ir.IRBuilder, array: Array, offset: ir.Value, value: ir.Value) -> None:
        for row, start in enumerate(array.get_register_pointers(offset, lanes_type)):
            write(builder, start, builder.extract_value(value, row))

    return types.none, emitter


@instruction
def prefetch(_array: types.Array, _offset: types.Integer) -> Definition:
    """Prefetch the cache line at an offset."""

    def emitter(builder: ir.IRBuilder, array: Array, offset: ir.Value) -> None:
        address = builder.bitcast(array.get_pointer(offset), cgutils.voidptr_t)
        operands = [address, INDEX(0), INDEX(3), INDEX(1)]  # Read, high locality, data cache.
        call_intrinsic(builder, "llvm.prefetch.p0", ir.VoidType(), operands)

    return types.none, emitter


@instruction
def get_lane_count(array: types.Array) -> Definition:
    """Return the number of array elements per register, as a compile-time constant."""
    return types.int64, lambda _builder, _array: ir.IntType(64)(Lanes(array.dtype).count)


@instruction
def gather(table: types.Array, _indices: types.Array, _offset: types.Integer) -> Definition:
    """Gather ``table[indices[offset:] + 1]`` into lanes. An int32 index of -1 gives any entry.

    At least two registers must follow ``table[0]``. With exactly two, AVX-512 uses one permute.
    """
    lanes_type = Lanes(table.dtype)

    def emit_scalar_loads(
        builder: ir.IRBuilder, table: Array, indices: Array, offset: ir.Value
    ) -> ir.Value:
        gathered = lanes_type.register(None)
        for lane in range(lanes_type.count):
            index = builder.add(
                builder.load(indices.get_pointer(builder.add(offset, offset.type(lane)))), INDEX(1)
            )
            gathered = builder.insert_element(
                gathered, builder.load(table.get_pointer(index)), INDEX(lane)
            )
        return gathered

    def emit_permute(
        builder: ir.IRBuilder, table: Array, indices: Array, offset: ir.Value
    ) -> ir.Value:
        bits = lanes_type.dtype.bitwidth
        starts = table.get_register_pointers(offset.type(1), Lanes(lanes_type.dtype, 2))
        low, high = (read(builder, start, lanes_type.register) for start in starts)
        selectors = read(
            builder, indices.get_pointer(offset), ir.VectorType(INDEX, lanes_type.count)
        )
        selectors = builder.sext(selectors, ir.VectorType(ir.IntType(bits), lanes_type.count))
        return call_intrinsic(builder, PERMUTE[bits], lanes_type.register, [low, selectors, high])

    def emitter(builder: ir.IRBuilder, table: Array, indices: Array, offset: ir.Value) -> ir.Value:
        slot = cgutils.alloca_once(builder, lanes_type.register)
        fits = builder.icmp_signed("==", table.shape[0], offset.type(1 + 2 * lanes_type.count))
        strategies = emit_permute if PERMUTE else emit_scalar_loads, emit_scalar_loads
        with builder.if_else(fits) as branches:
            for branch, strategy in zip(branches, strategies, strict=True):
                with branch:
                    builder.store(strategy(builder, table, indices, offset), slot)
        return cgutils.pack_array(builder, [builder.load(slot)])

    return lanes_type, emitter


@instruction
def mask_less_equal(lanes_type: Lanes, limit: types.Type) -> Definition:
    """Return a bit mask of the lanes that are at most ``limit``, a scalar or lanes."""
    _, compare = define_elementwise(
        [lanes_type, limit], lambda builder, a, b: builder.fcmp_ordered("<=", a, b)
    )

    def emitter(builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
        tests = builder.extract_value(compare(builder, *operands), 0)
        return builder.zext(builder.bitcast(tests, ir.IntType(lanes_type.count)), ir.IntType(64))

    return types.int64, emitter


@instruction
def append_set_bits(_rows: types.Array, *_value_types: types.Integer) -> Definition:
    """``append_set_bits(rows, count, first, byte)`` appends ``first`` plus each set bit's index.

    It writes eight int64 values from ``rows[count]`` on, and returns the new count.
    """

    def emitter(
        builder: ir.IRBuilder, rows: Array, count: ir.Value, first: ir.Value, byte: ir.Value
    ) -> ir.Value:
        name = builder.module.get_unique_name("bit_indices")
        vector_type = ir.VectorType(count.type, 8)
        table = cgutils.global_constant(builder, name, cgutils.make_bytearray(_BIT_INDICES))
        entry = builder.gep(table, [INDEX(0), builder.mul(byte, byte.type(8))])
        bit_indices = builder.zext(
            read(builder, entry, ir.VectorType(ir.IntType(8), 8)), vector_type
        )
        write(
            builder,
            rows.get_pointer(count),
            builder.add(bit_indices, splat(builder, first, vector_type)),
        )
        return builder.add(count, builder.ctpop(byte))

    return types.int64, emitter


@instruction
def count_trailing_zeros(_bits: types.Integer) -> Definition:
    """Return the index of the lowest set bit."""
    return types.int64, lambda builder, bits: builder.cttz(bits, cgutils.true_bit)
