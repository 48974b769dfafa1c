"""Built-ins on sequences and iterators, as Python code that is inlined and never run.

`raise` compiles to a fault, so the exception's class is only documentation. A test of a class or of
`None` is resolved at compile time.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kmeans.distances.compiler import datatypes as dt
from kmeans.distances.compiler.allowlist import (
    has_class,
    is_any,
    is_complete_table,
    is_indexable,
    is_integer,
    is_number,
    is_sequence,
    replaces,
    specialized,
)
from kmeans.distances.compiler.containers import (
    advance,
    freeze_list,
    get_fields,
    make_record,
    slice_statically,
    stop_iteration,
)
from kmeans.distances.compiler.datatypes import Type
from kmeans.distances.compiler.rounding import continuous

_OMITTED: Any = object()


def _is_tuple(datatype: Type) -> bool:
    return is_sequence(datatype) and issubclass(datatype.cls, tuple)


def _is_list(datatype: Type) -> bool:
    return is_sequence(datatype) and issubclass(datatype.cls, list)


# Iteration


@replaces(iter, has_class(dt.Iterator))
@replaces(tuple, has_class(tuple))
def _return_operand(value: Any, /) -> Any:
    return value


@replaces(range, is_integer)
def _make_range_to(stop: Any, /) -> Any:
    return range(0, stop, 1)


@replaces(range, is_integer, is_integer)
def _make_range(start: Any, stop: Any, step: Any = 1, /) -> Any:
    if not step:
        raise ValueError
    return make_record(range, (int(start), int(stop), operator.index(step)))


@replaces(len, has_class(range))
def _get_range_length(numbers: Any, /) -> Any:
    start, stop, step = get_fields(numbers)
    return max((stop - start + step - (1 if step > 0 else -1)) // step, 0)


@replaces(operator.getitem, has_class(range), is_integer)
def _get_range_element(numbers: Any, index: Any, /) -> Any:
    start, _, step = get_fields(numbers)
    length = len(numbers)
    if not -length <= index < length:
        raise IndexError
    return start + (int(index) + length if index < 0 else int(index)) * step


@replaces(iter, has_class(range))
def _iterate_range(numbers: Any, /) -> Any:
    current, stop, step = get_fields(numbers)

    def get_next() -> Any:
        nonlocal current
        value = current
        if value >= stop if step > 0 else value <= stop:
            stop_iteration()
        current = value + step
        return value

    return make_record(dt.Iterator, (get_next,))


@replaces(iter, is_indexable)
def _iterate_sequence(values: Any, /) -> Any:
    index = 0

    def get_next() -> Any:
        nonlocal index
        position = index
        if position >= len(values):
            stop_iteration()
        index = position + 1
        return values[position]

    return make_record(dt.Iterator, (get_next,))


@replaces(iter, lambda t: is_complete_table(t) or t.cls is dt.DictView)
def _iterate_keys(table: Any, /) -> Any:
    return iter(get_fields(table)[0])


@replaces(reversed, is_indexable)
def _reverse(values: Any, /) -> Any:
    return (values[index] for index in range(len(values) - 1, -1, -1))


@replaces(enumerate, is_any)
def _enumerate(values: Any, /, start: Any = 0) -> Any:
    iterator = iter(values)
    index = operator.index(start) - 1

    def get_next() -> Any:
        nonlocal index
        value = advance(iterator)
        index += 1
        return index, value

    return make_record(dt.Iterator, (get_next,))


@replaces(zip, is_any)
def _zip(first: Any, /, *others: Any, strict: Any = False) -> Any:
    iterator = iter(first)
    if len(others) == 0:
        return ((value,) for value in iterator)
    rest = iter(others[0]) if len(others) == 1 else zip(*others, strict=strict)
    is_pair = True if len(others) == 1 else None  # Unlike a boolean, None is static in a cell.
    checks_length = True if strict else None

    def get_next() -> Any:
        for value in iterator:
            for other in rest:
                return (value,) + other if is_pair is None else (value, other)  # noqa: RUF005
            if checks_length is not None:
                raise ValueError
            stop_iteration()
        if checks_length is not None:
            for _ in rest:
                raise ValueError
        return stop_iteration()

    return make_record(dt.Iterator, (get_next,))


@replaces(map, is_any, is_any)
def _map(function: Any, /, *iterables: Any) -> Any:
    return (function(*arguments) for arguments in zip(*iterables))  # noqa: B905


@replaces(next, has_class(dt.Iterator))
def _get_next(iterator: Any, default: Any = _OMITTED, /) -> Any:
    for value in iterator:
        return value
    if default is _OMITTED:
        raise StopIteration
    return default


# Lists and tuples


@replaces(list)
def _make_list(values: Any = (), /) -> Any:
    result = []
    for value in values:
        result.append(value)
    return result


replaces(list.copy, _is_list)(_make_list)


@replaces(tuple, is_any)
def _make_tuple(values: Any, /) -> Any:
    return freeze_list(list(values))


@replaces(operator.iadd, _is_list, lambda t: t.cls is not np.ndarray and not is_number(t))
def _extend_in_place(values: Any, others: Any, /) -> Any:
    values.extend(others)
    return values


@replaces(list.extend, lambda t: isinstance(t, dt.List), is_any)
def _extend(values: Any, others: Any, /) -> None:
    for value in list(others) if type(others) is list else others:  # It may be the same list.
        values.append(value)


@replaces(operator.add, _is_list, _is_list)
@replaces(operator.add, _is_tuple, _is_tuple)
@replaces(operator.iadd, _is_tuple, _is_tuple)
def _concatenate(left: Any, right: Any, /) -> Any:
    result = [*left, *right]
    return result if isinstance(left, list) else freeze_list(result)


@replaces(operator.mul, is_sequence, has_class(int))
def _repeat(values: Any, count: Any, /) -> Any:
    result = [value for _ in range(count) for value in values]
    return result if isinstance(values, list) else freeze_list(result)


@replaces(slice, is_any, is_any)
def _make_slice(start: Any, stop: Any, step: Any = None, /) -> Any:
    return make_record(slice, (start, stop, step))


def get_slice(values: Any, start: Any, stop: Any, /) -> Any:
    """``values[start:stop]``, for the instruction ``BINARY_SLICE``."""
    return values[slice(start, stop)]


def resolve_slice(bounds: Any, length: int) -> Any:
    """The indices that a slice selects, as a `range`."""
    start, stop, step = get_fields(bounds)
    step = 1 if step is None else operator.index(step)
    lower = 0 if step > 0 else -1
    start = _clip_bound(start, length, lower, 0 if step > 0 else length - 1)
    return range(start, _clip_bound(stop, length, lower, length if step > 0 else -1), step)


def _clip_bound(bound: Any, length: int, lower: int, default: int) -> Any:
    if bound is None:
        return default
    index = operator.index(bound)
    return max(index + length, lower) if index < 0 else min(index, length + lower)


@replaces(operator.getitem, is_sequence, has_class(slice))
def _slice_sequence(values: Any, bounds: Any, /) -> Any:
    static = slice_statically(values, bounds)
    if static is not None:
        return static
    result = [values[index] for index in resolve_slice(bounds, len(values))]
    return result if isinstance(values, list) else freeze_list(result)


@replaces(bool, lambda t: is_sequence(t) or is_complete_table(t) or t.cls is range)
def _test_collection(values: Any, /) -> Any:
    return len(values) != 0


@specialized
def is_same_or_equal(left: Any, right: Any) -> Any:
    """The test that containers use. Whether two NaNs are one object is left to Python."""
    if left == right:
        return True
    if type(left) is type(right) and left != left and right != right:
        raise ValueError
    return False


@replaces(operator.contains, lambda t: is_sequence(t) or t.cls in (range, dt.Iterator))
def _contains(values: Any, target: Any, /) -> Any:
    return any(is_same_or_equal(value, target) for value in values)


@replaces(operator.contains, has_class(dt.DictView))
def _contains_in_view(view: Any, target: Any, /) -> Any:
    return target in get_fields(view)[-1]


@replaces(list.index, _is_list)
@replaces(tuple.index, _is_tuple)
def _find_index(values: Any, target: Any, /) -> Any:
    return next(i for i, value in enumerate(values) if is_same_or_equal(value, target))


def _register_sequence_comparison(compare: Callable[[Any, Any], Any]) -> None:
    @replaces(compare, is_sequence, is_sequence)
    def compare_sequences(left: Any, right: Any, /) -> Any:
        is_equality = compare is operator.eq or compare is operator.ne
        if isinstance(left, list) != isinstance(right, list):
            if not is_equality:
                raise TypeError
            return compare is operator.ne
        for index in range(min(len(left), len(right))):
            if not is_same_or_equal(left[index], right[index]):
                return compare is operator.ne if is_equality else compare(left[index], right[index])
        return compare(len(left), len(right))


for _compare in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge):
    _register_sequence_comparison(_compare)


@replaces(sorted, is_any)
def _sort(values: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    """A stable merge sort. With NaN the result depends on the algorithm, so that faults."""
    elements = list(values)
    keys = elements if key is None else [key(element) for element in elements]
    count = len(keys)
    for value in keys:
        if not value <= value or (type(value) is np.float32 and type(keys[0]) is not np.float32):
            raise ValueError
    source = list(range(count))
    target = list(range(count))
    width = 1
    while width < count:
        for start in range(0, count, 2 * width):
            left = start
            right = middle = min(start + width, count)
            stop = min(middle + width, count)
            for position in range(start, stop):
                if left < middle and (
                    right == stop or not _precedes(keys[source[right]], keys[source[left]], reverse)
                ):
                    target[position] = source[left]
                    left += 1
                else:
                    target[position] = source[right]
                    right += 1
        source, target = target, source
        width *= 2
    return [elements[index] for index in source]


def _precedes(left: Any, right: Any, reverse: Any) -> Any:
    if (type(left) is np.float32) != (type(right) is np.float32):  # That order is not transitive.
        raise ValueError
    return right < left if reverse else left < right


# Reductions


@replaces(any, is_any)
def _any(values: Any, /) -> Any:
    for value in values:  # noqa: SIM110
        if value:
            return True
    return False


@replaces(all, is_any)
def _all(values: Any, /) -> Any:
    for value in values:  # noqa: SIM110
        if not value:
            return False
    return True


def _register_extremum(operation: object, is_better: Callable[[Any, Any], Any]) -> None:
    @replaces(operation, is_any, is_any)
    @continuous
    def select_of_two(first: Any, second: Any, /) -> Any:
        return second if is_better(second, first) else first

    @replaces(operation, is_any)
    def select(*args: Any, key: Any = None, default: Any = _OMITTED) -> Any:
        iterator = iter(args[0] if len(args) == 1 else args)
        for best in iterator:
            if key is None:
                for value in iterator:
                    best = select_of_two(best, value)
                return best
            best_key = key(best)
            for value in iterator:
                value_key = key(value)
                if is_better(value_key, best_key):
                    best = value
                    best_key = value_key
            return best
        if default is _OMITTED:
            raise ValueError
        return default


_register_extremum(max, operator.gt)
_register_extremum(min, operator.lt)
