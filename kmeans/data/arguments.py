"""Validation of arguments other than the items and their weights."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from numbers import Integral, Real
from typing import Any

from kmeans.errors import format_value
from kmeans.protocols import T

_MAX_ITERATOR_LENGTH = 1 << 20


def read_at_most(values: Iterable[T], max_count: int, message: str) -> list[T]:
    """A possibly infinite iterable as a list. Raises ``message`` past ``max_count`` values."""
    head = list(islice(values, max_count + 1))
    if len(head) > max_count:
        raise ValueError(message)
    return head


def read_bounded(values: object, name: str) -> Any:
    """An iterator of centers, which may be infinite, as a list; any other value unchanged."""
    if not isinstance(values, Iterator):
        return values
    message = (
        f"{name} is an iterator of more than {_MAX_ITERATOR_LENGTH:,} values, and may be "
        "infinite. Pass a list."
    )
    return read_at_most(values, _MAX_ITERATOR_LENGTH, message)


def limit_length(values: Any, max_length: int, name: str) -> Any:
    """The values, or an error if they are a range or an iterator of more than ``max_length``.

    An iterator, which may be infinite, is returned as a list.
    """
    if not isinstance(values, Iterator | range):
        return values
    message = f"{name} has more than {max_length} values. Give exactly {max_length}."
    return read_at_most(values, max_length, message)


def check_integer(name: str, value: object, minimum: int) -> int:
    """Return ``value`` as an int, or raise an error that names the argument."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(
            f"{name} must be an integer, {minimum} or more, but is {format_value(value)}."
        )
    if int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, but is {value}.")
    return int(value)


def check_choice(
    name: str, value: object, choices: Sequence[object], alternatives: str = ""
) -> None:
    """Raise unless ``value`` is one of ``choices``. The message ends with ``alternatives``."""
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        listed = ", ".join(map(repr, choices))
        raise ValueError(
            f"{name} must be one of {listed}{alternatives}, but is {format_value(value)}."
        )


def check_real(name: str, value: object, expected: str, is_valid: Callable[[float], bool]) -> None:
    """Raise unless ``value`` is a number that ``is_valid``, which ``expected`` describes."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, {expected}, but is {format_value(value)}.")
    if not is_valid(float(value)):
        raise ValueError(f"{name} must be a number, {expected}, but is {value}.")
