"""NumPy's reductions and products, as Python code that is inlined. See `routines`."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kmeans.distances.compiler.allowlist import Function, is_array, is_array_like, replaces
from kmeans.distances.compiler.arrays import allocate_array, get_flat, get_output_class, set_flat
from kmeans.distances.compiler.numpy_routines import replaces_both, require_vector
from kmeans.distances.compiler.rounding import mark_approximate

_PAIRWISE_BLOCK = 128  # NumPy's summation splits longer ranges in two.


def _register_reduction(name: str) -> Callable[[Function], Function]:
    """Register a function of a whole array, which `axis` applies to the rows or the columns."""

    def register(reduce: Function) -> Function:
        def apply(values: Any, /, axis: Any = None) -> Any:
            array = np.asarray(values)
            if axis is None:
                return reduce(array)
            if array.ndim > 2 or not -array.ndim <= operator.index(axis) < array.ndim:
                raise ValueError
            if array.ndim == 1:
                return reduce(array)
            results = [mark_approximate(reduce(row)) for row in (array if axis % 2 else array.T)]
            return np.array(results, type(results[0]))

        if hasattr(np.ndarray, name):
            replaces(getattr(np.ndarray, name), is_array)(apply)
        replaces(getattr(np, name), is_array_like)(apply)
        return reduce

    return register


@_register_reduction("sum")
def _sum(array: Any) -> Any:
    total = get_output_class(np.sum, (array,))(0)
    if isinstance(total, np.floating):
        total += _sum_pairwise(array)
        return total if array.ndim == 1 else mark_approximate(total)  # NumPy sums in memory order.
    for index in range(array.size):
        total += get_flat(array, index)
    return total


def _sum_pairwise(array: Any) -> Any:
    """NumPy's pairwise summation, with an explicit stack of left sums and right lengths."""
    left_sums = allocate_array((64,), array.dtype)
    right_lengths = allocate_array((64,), np.int64)
    depth = start = 0
    count = array.size
    while True:
        while count > _PAIRWISE_BLOCK:
            right_lengths[depth] = count - count // 16 * 8
            count = count // 16 * 8
            depth += 1
        total = _sum_block(array, start, count)
        start += count
        while depth and not right_lengths[depth - 1]:
            depth -= 1
            total = left_sums[depth] + total
        if not depth:
            return total
        left_sums[depth - 1] = total
        count = int(right_lengths[depth - 1])
        right_lengths[depth - 1] = 0


def _sum_block(array: Any, start: int, count: int) -> Any:
    lanes = np.zeros(8, array.dtype)
    unrolled = count & -8
    for index in range(unrolled):
        set_flat(lanes, index & 7, get_flat(lanes, index & 7) + get_flat(array, start + index))
    total = ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) + (
        (lanes[4] + lanes[5]) + (lanes[6] + lanes[7])
    )
    for index in range(unrolled, count):
        total += get_flat(array, start + index)
    return total


def _convert_to_float(array: Any) -> Any:
    return np.asarray(array, get_output_class(np.mean, (array,)))


def _register_extrema(name: str, select: Any, is_better: Callable[[Any, Any], Any]) -> None:
    @_register_reduction(f"arg{name}")
    def find_index(array: Any) -> Any:
        if not array.size:
            raise ValueError
        best = 0
        for index in range(array.size):
            value = get_flat(array, index)
            if value != value:
                return np.int64(index)
            if index and is_better(value, get_flat(array, best)):
                best = index
        return np.int64(best)

    @_register_reduction(name)
    @_register_reduction(f"a{name}")
    def find_value(array: Any) -> Any:
        if not array.size:
            raise ValueError
        best = get_flat(array, 0)
        for index in range(1, array.size):
            best = select(best, get_flat(array, index))
        return best

    _register_reduction(f"nan{name}")(lambda array: find_value(_drop_nan(array)))


def _drop_nan(array: Any) -> Any:
    return array.ravel()[~np.isnan(array.ravel())]


_register_extrema("max", np.maximum, operator.gt)
_register_extrema("min", np.minimum, operator.lt)
_REDUCTIONS: dict[str, Callable[[Any], Any]] = {
    "mean": lambda array: _convert_to_float(array).sum() / array.size,
    "var": lambda array: np.square(array - array.mean()).mean(),
    "std": lambda array: np.sqrt(array.var()),
    "prod": lambda array: math.prod(array.flat, start=get_output_class(np.sum, (array,))(1)),
    "any": lambda array: np.bool_(any(array.flat)),
    "all": lambda array: np.bool_(all(array.flat)),
    "ptp": lambda array: array.max() - array.min(),
    "nansum": lambda array: np.where(np.isnan(array), array.dtype.type(0), array).sum(),
    "nanmean": lambda array: np.nansum(_convert_to_float(array)) / len(_drop_nan(array)),
    "median": lambda x: np.sort(x.ravel())[(x.size - 1) // 2 : x.size // 2 + 1].mean(),
}
for _name, _reduce in _REDUCTIONS.items():
    _register_reduction(_name)(_reduce)

_COUNT_CLASS = type(np.count_nonzero([1]))  # It depends on the version of NumPy.
replaces(np.count_nonzero, is_array)(lambda x, /: _COUNT_CLASS(sum(map(bool, x.flat))))
replaces(np.sort, is_array_like)(
    lambda x, /: np.array(sorted(require_vector(x)), require_vector(x).dtype)
)
replaces(np.array_equal, is_array, is_array)(
    lambda x, y, /: x.shape == y.shape and bool((x == y).all())
)


@replaces_both("cumsum")
def _accumulate(values: Any, /) -> Any:
    array = np.asarray(values)
    result = array.flatten().astype(get_output_class(np.sum, (array,)))
    for index in range(1, len(result)):
        result[index] += result[index - 1]
    return result


@replaces(np.diff, is_array_like)
def _differentiate(values: Any, /) -> Any:
    array = require_vector(values)
    return array[1:] - array[:-1]


@replaces(operator.matmul, is_array, is_array_like)
@replaces_both("dot", is_array_like)
@replaces(np.matmul, is_array_like, is_array_like)
def _multiply_matrices(left_values: Any, right_values: Any, /) -> Any:
    left = np.asarray(left_values)
    right = np.asarray(right_values)
    cls = get_output_class(np.multiply, (left, right))
    if left.ndim > 2 or right.ndim > 2 or left.shape[-1] != right.shape[0]:
        raise ValueError
    if left.ndim == 2:
        return np.array([row @ right for row in left], cls)
    if right.ndim == 2:
        return np.array([left @ column for column in right.T], cls)
    total = cls(0)
    for index in range(len(left)):
        total += get_flat(left, index) * get_flat(right, index)
    return mark_approximate(total)


@replaces(np.linalg.norm, is_array_like)
def _compute_norm(values: Any, /, ord: Any = None, axis: Any = None) -> Any:
    array = _convert_to_float(np.asarray(values))
    if ord is None and axis is None:
        return np.sqrt(array.ravel() @ array.ravel())
    if axis is None:
        require_vector(array)
    if ord is None or ord == 2:
        return np.sqrt(np.square(array).sum(axis))
    if ord <= 0 or (type(ord) is not int and type(ord) is not float):
        raise ValueError
    return abs(array).max(axis) if ord == math.inf else (abs(array) ** ord).sum(axis) ** (1 / ord)
