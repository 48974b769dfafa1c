"""Shorter LLVM IR for the commonest operations in kernels. It uses numba's private API.

Compile time is proportional to the length of numba's IR, most of which LLVM only optimizes away.
"""

import operator
from functools import cached_property
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.lowering import Lower
from numba.core.typing.npydecl import parse_dtype, parse_shape
from numba.cpython.builtins import do_minmax
from numba.extending import intrinsic

from kmeans.kernels.simd.registers import DATA_FIELD, SHAPE_FIELD

_POWERS = operator.pow, operator.ipow  # numba specializes them for a constant exponent.
_Lower: Any = Lower


class KernelLower(_Lower):  # type: ignore[misc]
    """Lowers array elements, scalar operators and ranges directly, and the rest as numba does."""

    def lower_expr(self, result_type: Any, expr: Any) -> Any:
        if expr.op in ("getitem", "static_getitem"):
            index = expr.index if expr.op == "getitem" else expr.index_var
            if pointer := self._get_element_pointer(expr.value, index):
                dtype = self.typeof(expr.value.name).dtype
                return self._cast(self.builder.load(pointer), dtype, result_type)
        elif expr.op in ("binop", "inplace_binop") and expr.fn not in _POWERS:
            signature = self.fndesc.calltypes[expr]
            if all(isinstance(argument, types.Number) for argument in signature.args):
                operands = [*map(self._cast_var, (expr.lhs, expr.rhs), signature.args)]
                result = self.context.get_function(expr.fn, signature)(self.builder, operands)
                return self._cast(result, signature.return_type, result_type)
        elif expr.op == "getiter" and self._is_unit_range(expr.value):
            start, stop, step = cgutils.unpack_tuple(self.builder, self.loadvar(expr.value.name))
            value = cgutils.alloca_once_value(self.builder, start)
            count = cgutils.alloca_once_value(self.builder, self.builder.sub(stop, start))
            return cgutils.make_anonymous_struct(self.builder, [value, stop, step, count])
        elif expr.op == "iternext" and self._has_type(expr.value, types.RangeIteratorType):
            return self._advance_range(self.loadvar(expr.value.name))
        elif expr.op in ("pair_first", "pair_second") and self._is_integer_pair(expr.value):
            pair = self.loadvar(expr.value.name)
            return self.builder.extract_value(pair, int(expr.op == "pair_second"))
        return super().lower_expr(result_type, expr)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> None:
        if pointer := self._get_element_pointer(target, index):
            self.builder.store(self._cast_var(value, self.typeof(target.name).dtype), pointer)
        else:
            super().lower_setitem(target, index, value, signature)

    def lower_assign(self, value_type: Any, assignment: Any) -> Any:
        if assignment.target.name in self._borrowed_names:
            return self.fnargs[assignment.value.index]
        return super().lower_assign(value_type, assignment)

    def lower_block(self, block: Any) -> None:
        super().lower_block(block)
        if block in self._latches:
            self.builder.block.terminator.set_metadata("llvm.loop", self._loop_metadata)

    def alloca(self, _name: str, value_type: Any) -> ir.Value:
        """A stack slot without debug information."""
        return cgutils.alloca_once(self.builder, self.context.get_value_type(value_type))

    def delvar(self, name: str) -> None:
        model = self.context.data_model_manager[self.typeof(name)]
        is_owned = self.context.enable_nrt and name not in self._borrowed_names
        if is_owned and model.contains_nrt_meminfo():
            super().delvar(name)

    @cached_property
    def _borrowed_names(self) -> set[str]:
        """The arguments that are never assigned. The caller's references keep them alive."""
        return {
            name
            for name in self.func_ir.arg_names
            if len(self.func_ir._definitions[name]) == 1
            and self.typeof(name) == self.typeof(f"arg.{name}")
        }

    @cached_property
    def _latches(self) -> set[object]:
        """The blocks that jump back to the start of a loop."""
        return {
            block
            for label, block in self.blocks.items()
            if any(target <= label for target in block.terminator.get_targets())
        }

    @cached_property
    def _loop_metadata(self) -> ir.MDValue:
        """Unrolling the loops of unknown length would add half to the machine code."""
        option = self.module.add_metadata(["llvm.loop.unroll.runtime.disable"])
        loop = ir.MDValue(self.module, (), str(len(self.module.metadata)))
        loop.operands = loop, option
        return loop

    def _cast(self, value: ir.Value, source: Any, target: Any) -> ir.Value:
        return self.context.cast(self.builder, value, source, target)

    def _has_type(self, variable: Any, type_class: type) -> bool:
        return isinstance(self.typeof(variable.name), type_class)

    def _is_integer_pair(self, variable: Any) -> bool:
        return isinstance(self.typeof(variable.name).first_type, types.Integer)

    def _is_unit_range(self, variable: Any) -> bool:
        """Whether ``variable`` is the result of a call of `range` without a step."""
        return all(
            getattr(call, "op", None) == "call"
            and getattr(self.typeof(call.func.name), "typing_key", None) is range
            and len(call.args) in (1, 2)
            and call.vararg is None
            for call in self.func_ir._definitions[variable.name]
        )

    def _advance_range(self, iterator: ir.Value) -> ir.Value:
        """The next value, and whether it is valid."""
        builder = self.builder
        value_pointer, _, step, count_pointer = cgutils.unpack_tuple(builder, iterator)
        value = builder.load(value_pointer)
        count = builder.load(count_pointer)
        builder.store(builder.add(value, step), value_pointer)
        builder.store(builder.sub(count, count.type(1), flags=["nsw"]), count_pointer)
        is_valid = builder.icmp_signed(">", count, count.type(0))
        return cgutils.make_anonymous_struct(builder, [value, is_valid])

    def _get_element_pointer(self, variable: Any, index: Any) -> ir.Value | None:
        """The address of ``variable[index]``, if that is a number in a C-contiguous array."""
        if index is None or not self._has_type(variable, types.Array):
            return None
        array_type = self.typeof(variable.name)
        index_type = self.typeof(index.name)
        is_tuple = isinstance(index_type, types.BaseTuple)
        index_types = list(index_type) if is_tuple else [index_type]
        if not (
            array_type.layout == "C"
            and array_type.aligned
            and isinstance(array_type.dtype, types.Integer | types.Float)
            and len(index_types) == array_type.ndim > 0
            and all(isinstance(entry, types.Integer) for entry in index_types)
            and not self.context.enable_boundscheck
        ):
            return None
        builder = self.builder
        array = self.loadvar(variable.name)
        packed = self.loadvar(index.name)
        offset = None
        for axis, entry_type in enumerate(index_types):
            entry = builder.extract_value(packed, axis) if is_tuple else packed
            entry = self._cast(entry, entry_type, types.intp)
            length = builder.extract_value(array, [SHAPE_FIELD, axis])
            if entry_type.signed:
                is_negative = builder.icmp_signed("<", entry, entry.type(0))
                entry = builder.select(is_negative, builder.add(entry, length), entry)
            offset = builder.add(builder.mul(offset, length), entry) if axis else entry
        return builder.gep(builder.extract_value(array, DATA_FIELD), [offset])


def _define_extremum(comparison: object) -> object:
    def select_extremum(typing_context: Any, first: Any, second: Any) -> object:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> object:
            return do_minmax(context, builder, signature.args, values, comparison)

        operand_types = types.unliteral(first), types.unliteral(second)
        return typing_context.unify_types(*operand_types)(*operand_types), generate

    return intrinsic(select_extremum)


@intrinsic
def _allocate_array(_typing_context: object, shape: Any, dtype: Any = None) -> object:
    element_type = types.float64 if dtype is None else parse_dtype(dtype)
    array_type = types.Array(element_type, parse_shape(shape), "C")
    is_tuple = isinstance(shape, types.BaseTuple)

    def generate(context: Any, builder: ir.IRBuilder, _signature: object, values: Any) -> object:
        from numba.np.arrayobj import populate_array  # A cached kernel need not import it.

        lengths = cgutils.unpack_tuple(builder, values[0]) if is_tuple else values[:1]
        strides = [cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(element_type)))]
        for length in reversed(lengths):
            strides.insert(0, builder.mul(strides[0], length))
        meminfo = context.nrt.meminfo_alloc_aligned(builder, strides[0], 32)
        array = context.make_array(array_type)(context, builder)
        data = builder.bitcast(context.nrt.meminfo_data(builder, meminfo), array.data.type)
        populate_array(array, data, lengths, strides[1:], strides[-1], meminfo)
        return array._getvalue()

    shape_type = types.UniTuple(types.intp, array_type.ndim) if is_tuple else types.intp
    return array_type(shape_type, dtype or types.Omitted(None)), generate


INTRINSICS = {
    ("min", 2): _define_extremum(operator.lt),
    ("max", 2): _define_extremum(operator.gt),
    ("empty", 1): _allocate_array,
    ("empty", 2): _allocate_array,
}
"""Inline forms of built-in and NumPy functions, by name and argument count.

numba would compile a separate function for each of their signatures.
"""
