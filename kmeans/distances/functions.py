"""Validation, comparison and pickling for distances that wrap a user's function."""

import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, Generic, Self, TypeVar

from kmeans.errors import format_value, get_name

Function = TypeVar("Function", bound=Callable[..., Any])


def check_callable(description: str, value: object) -> None:
    """Raise a `TypeError` that starts with ``description`` unless the value is callable."""
    if not callable(value):
        raise TypeError(
            f"{description} is {format_value(value)}, which cannot be called. Give a function."
        )


def qualify_for_pickle(function: object) -> None:
    """Let pickle find a function that was decorated, as with ``@assume_metric``.

    Pickle looks a function up by its name, which now belongs to the wrapper. So the function's
    ``__qualname__`` becomes its path through the wrappers, such as ``my_function.distance``.
    """
    if isinstance(function, FunctionType):
        path = function.__qualname__
        wrapper: object = getattr(sys.modules.get(function.__module__), path, None)
        while wrapper is not function:
            attribute = "function" if isinstance(wrapper, FunctionWrapper) else "distance"
            if not hasattr(wrapper, attribute):
                return
            wrapper = getattr(wrapper, attribute)
            path = f"{path}.{attribute}"
        function.__qualname__ = path


class FunctionWrapper(Generic[Function]):
    """A distance that compares, prints and pickles as the call that made it from a function."""

    def __init__(self, function: Function) -> None:
        check_callable(f"The argument of {self._get_factory().__name__}", function)
        self.function = function

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.function == other.function

    def __hash__(self) -> int:
        return hash(self.function)

    def __repr__(self) -> str:
        return f"{self._get_factory().__name__}({get_name(self.function)})"

    def __copy__(self) -> Self:
        duplicate = type(self)(self.function)
        vars(duplicate).update(vars(self))
        return duplicate

    def __reduce__(self) -> tuple[object, ...]:
        qualify_for_pickle(self.function)
        state = {name: value for name, value in vars(self).items() if name != "function"}
        return self._get_factory(), (self.function,), state

    def _get_factory(self) -> Callable[..., object]:
        """The public function that makes this kind of wrapper."""
        raise NotImplementedError
