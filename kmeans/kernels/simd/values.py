"""LLVM constants, comparisons and intrinsic calls, for scalars and vectors."""

from collections.abc import Sequence

from llvmlite import ir
from numba.core import cgutils


def call_overloaded(builder: ir.IRBuilder, name: str, *operands: ir.Value) -> ir.Value:
    """Call the overloaded intrinsic ``llvm.<name>``, whose operands and result share one type."""
    value_type = operands[0].type
    is_vector = isinstance(value_type, ir.VectorType)
    suffix = (
        f"v{value_type.count}{value_type.element.intrinsic_name}"
        if is_vector
        else value_type.intrinsic_name
    )
    return call_intrinsic(builder, f"llvm.{name}.{suffix}", value_type, operands)


def call_intrinsic(
    builder: ir.IRBuilder, name: str, result: ir.Type, operands: Sequence[ir.Value]
) -> ir.Value:
    """Call an LLVM intrinsic by its full ``name``."""
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def make_constant(value_type: ir.Type, value: float) -> ir.Constant:
    """Return ``value`` as a constant, in every lane if ``value_type`` is a vector."""
    return ir.Constant(
        value_type, [value] * value_type.count if isinstance(value_type, ir.VectorType) else value
    )


def compare(builder: ir.IRBuilder, value: ir.Value, relation: str, number: float) -> ir.Value:
    """Emit an ordered comparison of ``value`` with ``number``, which is false for NaN."""
    return builder.fcmp_ordered(relation, value, make_constant(value.type, number))


def get_integer_type(value_type: ir.Type, bits: int | None = None) -> ir.Type:
    """Return the integer type with the shape of ``value_type``, and its bit width or ``bits``."""
    if isinstance(value_type, ir.VectorType):
        return ir.VectorType(get_integer_type(value_type.element, bits), value_type.count)
    return ir.IntType(bits or (32 if isinstance(value_type, ir.FloatType) else 64))
