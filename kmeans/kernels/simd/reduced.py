"""Intrinsics for reduced distances, their roots and their minima.

A *reduced distance* is a fold's combined terms, before the root: for Euclidean, the square.
"""

from collections.abc import Sequence
from functools import partial
from math import inf
from typing import Any, NamedTuple, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kmeans.kernels.formula import Formula, FormulaType
from kmeans.kernels.jit import inlined
from kmeans.kernels.simd import emit
from kmeans.kernels.simd.lanes import TILE_ROWS, get_tiny
from kmeans.kernels.simd.registers import (
    INDEX,
    Array,
    Definition,
    Lanes,
    define_elementwise,
    instruction,
    read,
    read_masked,
    reduce_lanes,
    splat,
    write,
)
from kmeans.kernels.simd.values import compare, make_constant
from kmeans.protocols import Floats


@instruction
def is_quantized(formula: FormulaType) -> Definition:
    """Return ``formula.is_quantized`` as a compile-time constant."""
    return types.boolean, lambda _builder, _formula: ir.IntType(1)(formula.is_quantized)


@instruction
def compute_root(formula: FormulaType, value_type: types.Type) -> Definition:
    """Take the root of lanes of reduced distances, or of a scalar as an upper bound."""
    if not isinstance(value_type, Lanes):
        return value_type, lambda builder, _, reduced: emit.compute_upper_root(
            builder, formula, reduced
        )
    _, emitter = define_elementwise(
        [value_type], lambda builder, reduced: emit.compute_root(builder, formula, reduced)
    )
    return value_type, lambda builder, _, reduced: emitter(builder, reduced)


@instruction
def accumulate(
    formula: FormulaType, _column: types.Integer, *value_types: types.Type
) -> Definition:
    """``accumulate(formula, column, reduced, x, c)`` adds one column's terms to ``reduced``."""

    def emitter(
        builder: ir.IRBuilder, parameters: ir.Value, column: ir.Value, *xs: ir.Value
    ) -> ir.Value:
        w = _load_parameter(builder, formula, parameters, column, result.register)
        _, add = define_elementwise(
            value_types, lambda _, r, x, c: emit.accumulate(builder, formula, r, x, c, w)
        )
        return add(builder, *xs)

    result = cast("Lanes", value_types[0])
    return result, emitter


@instruction
def finalize(formula: FormulaType, value_type: Lanes) -> Definition:
    """Convert lanes from `accumulate` to reduced distances. The formula must not count columns."""
    _, emitter = define_elementwise(
        [value_type], lambda builder, sums: emit.finalize(builder, formula, sums)
    )
    return value_type, lambda builder, _, sums: emitter(builder, sums)


@instruction
def compute_tile(formula: FormulaType, items: types.Array, *_value_types: types.Type) -> Definition:
    """Compute the reduced distances from ``rows[index:][:TILE_ROWS]`` to ``panels[p]``.

    The arguments are ``(formula, items, rows, index, panels, p)``. Terms are summed in coordinate
    order, so a pair's result is bit-identical in any tile.
    """
    value_type = Lanes(items.dtype, TILE_ROWS)

    def emitter(
        builder: ir.IRBuilder,
        parameters: ir.Value,
        items: Array,
        rows: Array,
        index: ir.Value,
        panels: Array,
        panel: ir.Value,
    ) -> ir.Value:
        feature_count = items.shape[1]
        zero = index.type(0)

        def load_panel_row(row: ir.Value) -> ir.Value:
            row = builder.add(builder.mul(panel, panels.shape[1]), row)
            return read(builder, panels.get_pointer(zero, row), value_type.register)

        row_indices = [
            builder.load(rows.get_pointer(builder.add(index, index.type(row))))
            for row in range(TILE_ROWS)
        ]
        starts = [items.get_pointer(zero, row) for row in row_indices]
        initial = load_panel_row(feature_count)

        def accumulate_columns(formula: FormulaType) -> list[ir.Value]:
            slots = [cgutils.alloca_once_value(builder, initial) for _ in row_indices]
            with cgutils.for_range(builder, feature_count) as loop:
                c = load_panel_row(loop.index)
                w = _load_parameter(builder, formula, parameters, loop.index, value_type.register)
                for start, slot in zip(starts, slots, strict=True):
                    x = splat(builder, builder.load(builder.gep(start, [loop.index])), c.type)
                    builder.store(
                        emit.accumulate(builder, formula, builder.load(slot), x, c, w), slot
                    )
            return [emit.finalize(builder, formula, builder.load(slot)) for slot in slots]

        sums = accumulate_columns(formula)
        if formula.count_formula:
            pairs = zip(sums, accumulate_columns(formula.count_formula), strict=True)
            sums = [
                _rescale_sum(builder, formula, parameters, feature_count, *pair) for pair in pairs
            ]
        if formula.may_fail or formula.count_formula or formula.term == "quantized partial":
            # Under these formulas, unused lanes would not stay at infinity by themselves.
            is_unused = compare(builder, initial, "==", inf)
            sums = [builder.select(is_unused, initial, reduced) for reduced in sums]
        return cgutils.pack_array(builder, sums)

    return value_type, emitter


@instruction
def compute_pair(formula: FormulaType, items: types.Array, *_value_types: types.Type) -> Definition:
    """Compute one reduced distance, vectorized over coordinates.

    The arguments are ``(formula, items, i, centers, j)``. The summation order is not that of
    `compute_tile`, so the last bits may differ.
    """
    register = Lanes(items.dtype).register

    def emitter(builder: ir.IRBuilder, *operands: Any) -> ir.Value:
        pair = _Pair(builder, *operands)
        feature_count = pair.items.shape[1]
        zeros = make_constant(register, 0.0)
        start = feature_count.type(0)
        vector_stop = builder.and_(feature_count, feature_count.type(-register.count))

        def reduce_vector_part(formula: FormulaType, lanes: ir.Value) -> ir.Value:
            lanes = pair.accumulate_columns(formula, lanes, start, vector_stop)
            return reduce_lanes(builder, lanes, partial(emit.combine, builder, formula))

        def reduce_row(formula: FormulaType) -> ir.Value:
            head = cgutils.alloca_once_value(builder, register.element(0))
            with builder.if_then(cgutils.is_not_null(builder, vector_stop)):
                builder.store(reduce_vector_part(formula, zeros), head)
            return pair.accumulate_columns(formula, builder.load(head), vector_stop, feature_count)

        if formula.is_quantized:  # The multiplication takes full registers: pad with zeros.
            x, c = (
                read_masked(
                    builder,
                    rows.get_pointer(vector_stop, row),
                    register,
                    builder.sub(feature_count, vector_stop),
                )
                for rows, row in ((pair.items, pair.i), (pair.centers, pair.j))
            )
            tail = emit.accumulate(builder, formula, zeros, x, c, None)
            return emit.finalize(builder, formula, reduce_vector_part(formula, tail))
        reduced = emit.finalize(builder, formula, reduce_row(formula))
        if not formula.count_formula:
            return reduced
        return _rescale_sum(
            builder,
            formula,
            pair.parameters,
            feature_count,
            reduced,
            reduce_row(formula.count_formula),
        )

    return items.dtype, emitter


@instruction
def compute_pair_in_order(
    formula: FormulaType, items: types.Array, *_value_types: types.Type
) -> Definition:
    """A slower `compute_pair` for a plain norm, in the summation order of `compute_tile`."""
    zero = Lanes(items.dtype).register.element(0)

    def emitter(builder: ir.IRBuilder, *operands: Any) -> ir.Value:
        pair = _Pair(builder, *operands)
        return pair.accumulate_columns(formula, zero, pair.i.type(0), pair.items.shape[1])

    return items.dtype, emitter


class _Pair(NamedTuple):
    """The IR values of item i and center j."""

    builder: ir.IRBuilder
    parameters: ir.Value
    items: Array
    i: ir.Value
    centers: Array
    j: ir.Value

    def accumulate_columns(
        self, formula: FormulaType, reduced: ir.Value, start: ir.Value, stop: ir.Value
    ) -> ir.Value:
        """Add the terms of the columns ``start:stop`` to ``reduced``, a scalar or a vector."""
        builder = self.builder
        value_type = reduced.type
        slot = cgutils.alloca_once_value(builder, reduced)
        step = start.type(value_type.count if isinstance(value_type, ir.VectorType) else 1)
        with cgutils.for_range_slice(builder, start, stop, step) as (index, _):
            x = read(builder, self.items.get_pointer(index, self.i), value_type)
            c = read(builder, self.centers.get_pointer(index, self.j), value_type)
            w = _load_parameter(
                builder, formula, self.parameters, index, value_type, broadcast=False
            )
            builder.store(emit.accumulate(builder, formula, builder.load(slot), x, c, w), slot)
        return builder.load(slot)


def _load_parameter(
    builder: ir.IRBuilder,
    formula: FormulaType,
    parameters: ir.Value,
    column: ir.Value,
    value_type: ir.Type,
    broadcast: bool = True,
) -> ir.Value:
    """Load a column's parameter. A vector gets consecutive columns, unless ``broadcast``."""
    if not formula.has_parameters:
        return None
    double = ir.DoubleType()
    pointer = builder.gep(builder.bitcast(parameters, double.as_pointer()), [column])
    if not isinstance(value_type, ir.VectorType):
        return builder.fptrunc(builder.load(pointer), value_type)
    if broadcast:
        return splat(builder, builder.load(pointer), value_type)
    return builder.fptrunc(
        read(builder, pointer, ir.VectorType(double, value_type.count)), value_type
    )


def _rescale_sum(
    builder: ir.IRBuilder,
    formula: FormulaType,
    parameters: ir.Value,
    feature_count: ir.Value,
    reduced: ir.Value,
    count: ir.Value,
) -> ir.Value:
    """Scale a sum over ``count`` columns to ``feature_count`` columns."""
    value_type = reduced.type
    total = builder.sitofp(feature_count, getattr(value_type, "element", value_type))
    total = splat(builder, total, value_type) if isinstance(value_type, ir.VectorType) else total
    scaled = builder.fmul(reduced, builder.fdiv(total, count))
    fallback = _load_parameter(builder, formula, parameters, feature_count, value_type)
    return builder.select(compare(builder, count, ">", 0.0), scaled, fallback)


@instruction
def store_top_two(formula: FormulaType, _out: types.Array, *_value_types: types.Type) -> Definition:
    """Reduce three tiles across lanes, and store the top two of each row.

    The arguments are ``(formula, out, index, best, second, label)``. Each column of ``out`` from
    ``index`` receives the smallest reduced distance, its root, the root of the second smallest, and
    the nearest center (the lowest index on a tie). All rows are reduced together: each round merges
    the even lanes with the odd lanes.
    """

    def deinterleave(builder: ir.IRBuilder, registers: list[ir.Value]) -> list[list[ir.Value]]:
        pairs = list(zip(registers[::2], registers[1::2] or registers, strict=True))
        count = registers[0].type.count * min(len(registers), 2)
        orders = (ir.VectorType(INDEX, count // 2)(list(range(odd, count, 2))) for odd in (0, 1))
        return [[builder.shuffle_vector(*pair, order) for pair in pairs] for order in orders]

    def merge_top_two(
        builder: ir.IRBuilder, a: Sequence[ir.Value], b: Sequence[ir.Value]
    ) -> list[ir.Value]:
        minimum = partial(emit.apply_ufunc, builder, "minimum")
        larger = emit.apply_ufunc(builder, "maximum", a[0], b[0])
        label = builder.select(builder.fcmp_ordered("<", a[0], b[0]), a[2], b[2])
        label = builder.select(builder.fcmp_ordered("==", a[0], b[0]), minimum(a[2], b[2]), label)
        return [minimum(a[0], b[0]), minimum(larger, minimum(a[1], b[1])), label]

    def emitter(
        builder: ir.IRBuilder, _: ir.Value, out: Array, index: ir.Value, *tiles: ir.Value
    ) -> None:
        fields = [cgutils.unpack_tuple(builder, tile) for tile in tiles]
        while len(fields[0]) * fields[0][0].type.count > TILE_ROWS:
            evens, odds = zip(*(deinterleave(builder, field) for field in fields), strict=True)
            operands = zip(zip(*evens, strict=True), zip(*odds, strict=True), strict=True)
            fields = [
                list(field)
                for field in zip(*(merge_top_two(builder, *g) for g in operands), strict=True)
            ]
        for part, (best, second, label) in enumerate(zip(*fields, strict=True)):
            column = builder.add(index, index.type(part * best.type.count))
            roots = (emit.compute_root(builder, formula, reduced) for reduced in (best, second))
            for row, value in enumerate([best, *roots, label]):
                write(builder, out.get_pointer(column, index.type(row)), value)

    return types.none, emitter


@inlined
def is_nearer(
    formula: Formula,
    items: Floats,
    i: int,
    centers: Floats,
    j: int,
    reduced: float,
    other: int,
    other_reduced: float,
    rtol: float,
) -> bool:
    """Return whether item i is nearer to center j than to ``other``, given both `compute_pair`.

    Near ties are recomputed in the summation order of `compute_tile`, so that the labels agree.
    """
    if abs(reduced - other_reduced) > 2 * rtol * reduced + get_tiny(items):
        return reduced < other_reduced
    new = compute_pair_in_order(formula, items, i, centers, j)
    old = compute_pair_in_order(formula, items, i, centers, other)
    return bool(new < old or (new == old and j < other))
