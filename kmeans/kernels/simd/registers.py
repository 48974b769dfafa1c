"""The numba type of SIMD registers, and a decorator that defines intrinsics on them."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias, cast

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from kmeans.kernels.simd.processor import REGISTER_BYTES
from kmeans.kernels.simd.values import call_intrinsic

INDEX = ir.IntType(32)
DATA_FIELD, SHAPE_FIELD = 4, 5
"""Indices in numba's array structure."""
Emitter: TypeAlias = Callable[..., ir.Value]
Definition: TypeAlias = tuple[types.Type, Emitter]


class Lanes(types.Type):
    """The numba type of ``rows`` registers of floats."""

    def __init__(self, dtype: Any, rows: int = 1) -> None:
        self.dtype = dtype
        self.rows = rows
        self.count = REGISTER_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Lanes({dtype}, {rows}, {self.count})")

    @property
    def register(self) -> ir.VectorType:
        element = ir.FloatType() if self.dtype.bitwidth == 32 else ir.DoubleType()
        return ir.VectorType(element, self.count)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: object, value_type: Lanes) -> None:
        models.PrimitiveModel.__init__(
            self, manager, value_type, ir.ArrayType(value_type.register, value_type.rows)
        )


def instruction(define: Callable[..., Definition]) -> Callable[..., Any]:
    """Define a numba intrinsic. ``define`` maps argument types to (result type, emitter).

    The emitter gets the builder and the arguments, with each array as an `Array`.
    """
    if vars(config)["DISABLE_JIT"]:
        return _raise_jit_disabled

    def typer(_context: object, *value_types: types.Type) -> tuple[object, Emitter]:
        result, emitter = define(*value_types)

        def generate(
            context: Any, builder: ir.IRBuilder, _signature: object, packed: list[ir.Value]
        ) -> ir.Value:
            values = [
                Array(value, builder) if isinstance(value_type, types.Array) else value
                for value_type, value in zip(
                    value_types, cgutils.unpack_tuple(builder, packed[0]), strict=True
                )
            ]
            return emitter(builder, *values) or context.get_dummy_value()

        return result(types.StarArgTuple.from_types(value_types)), generate

    typer.__name__ = define.__name__
    typer.__doc__ = define.__doc__
    return cast("Callable[..., Any]", intrinsic(typer))


def _raise_jit_disabled(*_arguments: object) -> NoReturn:
    raise RuntimeError(
        "NUMBA_DISABLE_JIT is set, but distances between vectors are computed by vector "
        "instructions, which Python cannot interpret. Unset it, or give a plain function as the "
        "distance, such as math.dist."
    )


class Array:
    """The IR values of a C-contiguous array."""

    def __init__(self, struct: ir.Value, builder: ir.IRBuilder) -> None:
        self.data = builder.extract_value(struct, DATA_FIELD)
        self.builder = builder
        self.shape = cgutils.unpack_tuple(builder, builder.extract_value(struct, SHAPE_FIELD))

    def get_pointer(self, offset: ir.Value, row: ir.Value | None = None) -> ir.Value:
        """Return a pointer to a flat ``offset``, relative to the start of ``row`` if given."""
        start = self.data
        if row is not None:
            start = self.builder.gep(start, [self.builder.mul(row, self.shape[-1])])
        return self.builder.gep(start, [offset])

    def get_register_pointers(self, offset: ir.Value, value_type: Lanes) -> list[ir.Value]:
        """Return pointers to the consecutive registers that start at ``offset``."""
        start = self.get_pointer(offset)
        return [
            self.builder.gep(start, [INDEX(row * value_type.count)])
            for row in range(value_type.rows)
        ]


def read(builder: ir.IRBuilder, pointer: ir.Value, value_type: ir.Type) -> ir.Value:
    """Load a scalar or a vector, unaligned."""
    return builder.load(builder.bitcast(pointer, value_type.as_pointer()), align=1)


def write(builder: ir.IRBuilder, pointer: ir.Value, value: ir.Value) -> None:
    """Store a vector, unaligned."""
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def read_masked(
    builder: ir.IRBuilder, pointer: ir.Value, register: ir.VectorType, count: ir.Value
) -> ir.Value:
    """Load the first ``count`` lanes and zero the others, without accessing their memory."""
    bits = builder.sub(builder.shl(count.type(1), count), count.type(1))
    mask = builder.trunc(bits, ir.IntType(register.count))
    mask = builder.bitcast(mask, ir.VectorType(ir.IntType(1), register.count))
    operands = [builder.bitcast(pointer, register.as_pointer()), INDEX(1), mask, register(None)]
    name = f"llvm.masked.load.v{register.count}{register.element.intrinsic_name}.p0"
    return call_intrinsic(builder, name, register, operands)


def splat(builder: ir.IRBuilder, number: ir.Value, register: ir.VectorType) -> ir.Value:
    """Broadcast ``number`` to every lane."""
    if number.type != register.element:
        is_float32 = isinstance(register.element, ir.FloatType)
        number = (builder.fptrunc if is_float32 else builder.fpext)(number, register.element)
    first = builder.insert_element(ir.Constant(register, ir.Undefined), number, INDEX(0))
    return _shuffle(builder, first, [0] * register.count)


def _shuffle(builder: ir.IRBuilder, lanes: ir.Value, order: Sequence[int]) -> ir.Value:
    return builder.shuffle_vector(lanes, lanes, ir.VectorType(INDEX, len(order))(list(order)))


def reduce_lanes(builder: ir.IRBuilder, lanes: ir.Value, combine: Emitter) -> ir.Value:
    """Reduce ``lanes`` to a scalar by repeatedly combining the two halves."""
    while (half := lanes.type.count // 2) >= 1:
        low, high = (_shuffle(builder, lanes, range(start, start + half)) for start in (0, half))
        lanes = combine(low, high)
    return builder.extract_element(lanes, INDEX(0))


def define_elementwise(value_types: Sequence[types.Type], operation: Emitter) -> Definition:
    """Lift a register ``operation`` to scalars, lanes and tiles, with broadcasting."""
    result = max(
        (value_type for value_type in value_types if isinstance(value_type, Lanes)),
        key=lambda value_type: value_type.rows,
    )

    def emitter(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        def get_register(value_type: types.Type, value: ir.Value, row: int) -> ir.Value:
            if isinstance(value_type, Lanes):
                return builder.extract_value(value, row % value_type.rows)
            return splat(builder, value, result.register)

        rows = [
            operation(
                builder,
                *(get_register(*pair, row) for pair in zip(value_types, values, strict=True)),
            )
            for row in range(result.rows)
        ]
        return cgutils.pack_array(builder, rows)

    return result, emitter
