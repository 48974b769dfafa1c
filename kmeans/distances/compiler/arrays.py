"""Rules that emit IR for NumPy arrays: memory access and views. `numpy_routines` builds on them."""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from kmeans.distances.compiler import datatypes as dt
from kmeans.distances.compiler.allowlist import (
    emits,
    has_class,
    has_type,
    is_array,
    is_integer,
    is_number,
    is_numeric,
    is_sequence,
    primitive,
)
from kmeans.distances.compiler.arithmetic import convert_number, get_result_class, make_bool
from kmeans.distances.compiler.containers import (
    get_element_type,
    is_fixed_sequence,
    resolve_index,
    unpack,
)
from kmeans.distances.compiler.datatypes import MISSING, Type
from kmeans.distances.compiler.emitter import Emitter, UnsupportedError
from kmeans.distances.compiler.routines import resolve_slice
from kmeans.distances.compiler.values import (
    DOUBLE,
    NONE,
    POINTER,
    WORD,
    Leaf,
    Value,
    get_parts,
    get_static_value,
    make_constant,
    make_integer,
    make_struct,
)


def make_constant_array(array: NDArray[Any]) -> Value:
    """A read-only reference to an array, which `Dependencies` keeps alive."""
    sizes = [WORD(size) for size in (*array.shape, *array.strides)]
    datatype = dt.Array(np.ndarray, dt.Number(array.dtype.type), array.ndim)
    return Value(datatype, (WORD(array.ctypes.data).inttoptr(POINTER), *sizes))


def is_writable(datatype: Type) -> bool:
    """Whether this is an array that the compiled code allocated."""
    return isinstance(datatype, dt.Array) and datatype.is_writable


def is_basic_index(datatype: Type) -> bool:
    """Whether this index selects a view: integers, slices and `None`."""
    if datatype.cls is tuple and isinstance(datatype, dt.Struct):
        parts = [t for part in datatype.parts for t in dt.get_alternatives(part)]
        return all(part.cls is not tuple and is_basic_index(part) for part in parts)
    return has_class(slice, type(None), *dt.INTEGER_CLASSES)(datatype) and (
        not isinstance(datatype, dt.Constant) or datatype == NONE.type
    )


def _get_axes(array: Value) -> list[tuple[Leaf, Leaf]]:
    """The length and the stride of each axis."""
    ndim = array.type.ndim
    return list(zip(array.leaves[1 : 1 + ndim], array.leaves[1 + ndim :], strict=True))


def _make_view(base: Type, address: Leaf, axes: list[tuple[Leaf, Leaf]]) -> Value:
    assert isinstance(base, dt.Array)
    datatype = dt.Array(np.ndarray, base.element, len(axes), None, base.is_writable)
    return Value(datatype, (address, *(n for n, _ in axes), *(stride for _, stride in axes)))


def _get_element_pointer(emitter: Emitter, cls: type, address: Leaf) -> Leaf:
    floats: dict[type, Leaf] = {np.float64: DOUBLE, np.float32: ir.FloatType()}
    element = floats.get(cls) or ir.IntType(8 * np.dtype(cls).itemsize)
    return emitter.builder.bitcast(address, element.as_pointer())


def _load_element(emitter: Emitter, array: Value, address: Leaf) -> Value:
    builder = emitter.builder
    cls = array.type.element.cls
    leaf = builder.load(_get_element_pointer(emitter, cls, address))
    if cls in dt.FLOAT_CLASSES:
        leaf = builder.fpext(leaf, DOUBLE)
    elif cls is np.bool_:
        leaf = builder.zext(builder.icmp_unsigned("!=", leaf, leaf.type(0)), WORD)
    elif issubclass(cls, np.signedinteger):
        leaf = builder.sext(leaf, WORD)
    else:
        leaf = builder.zext(leaf, WORD)
        emitter.require(builder.icmp_signed(">=", leaf, WORD(0)))
    return Value(array.type.element, (leaf,))


def _store_element(emitter: Emitter, array: Value, address: Leaf, value: Value) -> Value:
    cls = array.type.element.cls
    pointer = _get_element_pointer(emitter, cls, address)
    narrow = emitter.builder.fptrunc if cls in dt.FLOAT_CLASSES else emitter.builder.trunc
    [leaf] = convert_number(emitter, value, cls).leaves
    emitter.builder.store(narrow(leaf, pointer.type.pointee), pointer)
    return NONE


def _select_view(emitter: Emitter, array: Value, *indices: Value) -> Value:
    """The view that a basic index selects. It has no axes if the index is of one element."""
    builder = emitter.builder
    address = array.leaves[0]
    remaining = _get_axes(array)
    axes = []
    for index in indices:
        if index == NONE:
            axes.append((WORD(1), WORD(0)))
            continue
        length, stride = remaining.pop(0) if remaining else emitter.fault()
        if index.type.cls is slice:
            selected = emitter.apply(resolve_slice, index, make_integer(length))
            start, _, step = selected.leaves
            axes.append((emitter.apply(len, selected).leaves[0], builder.mul(stride, step)))
        else:
            start = resolve_index(emitter, index, length)
        address = emitter.offset(address, builder.mul(start, stride))
    return _make_view(array.type, address, axes + remaining)


@primitive(is_array, is_basic_index)
def get_view(emitter: Emitter, array: Value, index: Value) -> Value:
    """``array[index]``, with no axes in place of a scalar."""
    indices = get_parts(index) if index.type.cls is tuple else [index]
    return emitter.dispatch(indices, lambda *actual: _select_view(emitter, array, *actual))


@emits(operator.getitem, is_array, is_basic_index)
def _get_item(emitter: Emitter, array: Value, index: Value) -> Value:
    return emitter.dispatch(
        [get_view(emitter, array, index)],
        lambda view: view if view.type.ndim else _load_element(emitter, view, view.leaves[0]),
    )


def _locate_flat(emitter: Emitter, array: Value, index: Value) -> Leaf:
    builder = emitter.builder
    address = array.leaves[0]
    [remaining] = index.leaves
    for axis, (length, stride) in reversed([*enumerate(_get_axes(array))]):
        position = builder.urem(remaining, length) if axis else remaining
        remaining = builder.udiv(remaining, length) if axis else remaining
        address = emitter.offset(address, builder.mul(position, stride))
    return address


@primitive(is_numeric, is_integer)
def get_flat(emitter: Emitter, array: Value, index: Value) -> Value:
    """``array.flat[index]`` for ``0 <= index < array.size``, unchecked. A number is returned."""
    if is_number(array.type):
        return array
    return _load_element(emitter, array, _locate_flat(emitter, array, index))


@primitive(is_writable, is_integer, is_number)
def set_flat(emitter: Emitter, array: Value, index: Value, value: Value) -> Value:
    """``array.flat[index] = value`` for ``0 <= index < array.size``, unchecked."""
    return _store_element(emitter, array, _locate_flat(emitter, array, index), value)


def _get_contiguous_axes(emitter: Emitter, shape: Value, cls: type) -> tuple[list[Any], Leaf]:
    """The axes of a C-contiguous array, and its size in bytes."""
    count = get_static_value(emitter.apply(len, shape))
    if not count or count is MISSING:
        raise UnsupportedError("the number of axes of an array is 0, or is not constant")
    size = make_integer(np.dtype(cls).itemsize)
    axes: list[tuple[Leaf, Leaf]] = []
    for part in unpack(emitter, shape, count)[::-1]:
        length = emitter.apply(operator.index, part)
        emitter.require(emitter.builder.icmp_signed(">=", length.leaves[0], WORD(0)))
        axes.insert(0, (length.leaves[0], size.leaves[0]))
        size = emitter.apply(operator.mul, size, length)
    return axes, size.leaves[0]


@primitive(is_sequence, has_type(dt.Constant))
def allocate_array(emitter: Emitter, shape: Value, dtype: Value) -> Value:
    """A new, uninitialized array."""
    cls = np.dtype(dtype.type.value).type
    if cls not in dt.NUMBER_CLASSES:
        raise UnsupportedError(f"there is no rule for an array of {cls.__name__}")
    axes, size = _get_contiguous_axes(emitter, shape, cls)
    datatype = dt.Array(np.ndarray, dt.Number(cls), len(axes), None, True)
    return _make_view(datatype, emitter.allocate_heap(size), axes)


@primitive(is_array)
def freeze_array(emitter: Emitter, array: Value) -> Value:
    """A read-only view."""
    datatype = dt.Array(np.ndarray, array.type.element, array.type.ndim)
    return Value(datatype, array.leaves)


@primitive(is_array)
def can_write(emitter: Emitter, array: Value) -> Value:
    """Whether the compiled code may modify the array."""
    return emitter.convert_constant(array.type.is_writable)


@primitive(is_array)
def is_contiguous(emitter: Emitter, array: Value) -> Value:
    """Whether the strides are those of a new array of this shape."""
    builder = emitter.builder
    bit = ir.IntType(1)(1)
    expected = WORD(np.dtype(array.type.element.cls).itemsize)
    for length, stride in reversed(_get_axes(array)):
        bit = builder.and_(bit, builder.icmp_signed("==", stride, expected))
        expected = builder.mul(expected, length)
    return make_bool(emitter, bit)


@primitive(is_array, is_sequence)
def reshape_view(emitter: Emitter, array: Value, shape: Value) -> Value:
    """A view of a contiguous array with another shape of the same size, unchecked."""
    axes, _ = _get_contiguous_axes(emitter, shape, array.type.element.cls)
    return _make_view(array.type, array.leaves[0], axes)


@emits(np.ndarray.shape, is_array)
@primitive(is_numeric)
def get_shape(emitter: Emitter, array: Value) -> Value:
    """The shape of an array or a number."""
    axes = _get_axes(array) if is_array(array.type) else []
    return make_struct(tuple, [make_integer(length) for length, _ in axes])


@emits(np.ndarray.dtype, is_array)
def _get_dtype(emitter: Emitter, array: Value) -> Value:
    return make_constant(np.dtype(array.type.element.cls))


@emits(np.ndarray.T, is_array)
@emits(np.ndarray.transpose, is_array)
@emits(np.transpose, is_array)
def _transpose(emitter: Emitter, array: Value) -> Value:
    return _make_view(array.type, array.leaves[0], _get_axes(array)[::-1])


@primitive(is_numeric, is_numeric)
def broadcast(emitter: Emitter, value: Value, other: Value) -> Value:
    """A view of `value` with the shape to which it and `other` broadcast. A number is returned."""
    if is_number(value.type) or is_number(other.type):
        return value
    builder = emitter.builder
    axes = [(WORD(1), WORD(0))] * (other.type.ndim - value.type.ndim) + _get_axes(value)
    for axis, (target, _) in enumerate(_get_axes(other), len(axes) - other.type.ndim):
        length, stride = axes[axis]
        is_one = builder.icmp_signed("==", length, WORD(1))
        length = builder.select(is_one, target, length)
        is_compatible = [builder.icmp_signed("==", target, n) for n in (length, WORD(1))]
        emitter.require(builder.or_(*is_compatible))
        axes[axis] = length, builder.select(is_one, WORD(0), stride)
    return _make_view(value.type, value.leaves[0], axes)


@primitive(has_type(dt.Constant), is_fixed_sequence)
def get_output_class(emitter: Emitter, function: Value, operands: Value) -> Value:
    """The class of the elements that `function` gives for these arrays and numbers."""

    def probe(*actual: Value) -> Value:
        classes = [(v.type.element if is_array(v.type) else v.type).cls for v in actual]
        return make_constant(get_result_class(function.type.value, *classes))

    return emitter.dispatch(get_parts(operands), probe)


@primitive(is_sequence)
def get_common_class(emitter: Emitter, sequence: Value) -> Value:
    """The NumPy class to which all the types that the sequence may hold are promoted."""
    types = [t for t in dt.get_alternatives(get_element_type(emitter, sequence)) if is_number(t)]
    return make_constant(np.result_type(np.bool_, *(np.dtype(t.cls) for t in types)).type)


@primitive(has_type(dt.Constant))
def get_numpy_class(emitter: Emitter, dtype: Value) -> Value:
    """``numpy.dtype(dtype).type``."""
    return make_constant(np.dtype(dtype.type.value).type)


@emits(np.finfo, has_class(type))
def _get_float_limits(emitter: Emitter, cls: Value) -> Value:
    return make_constant(np.finfo(cls.type.value))
