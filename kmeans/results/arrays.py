"""Descriptors for the arrays of a result, which are tensors if the fitted items were a tensor."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, TypeVar, overload

from kmeans.data.tensors import TensorLike, TensorT, to_tensor
from kmeans.protocols import Vector

A = TypeVar("A")
T_co = TypeVar("T_co", covariant=True)
VectorT = TypeVar("VectorT", bound=Vector | TensorLike)
"""The item type of a result of vectors, in either library."""


class _Result(Protocol[T_co]):
    @property
    def centers(self) -> Sequence[T_co]: ...


class ArrayProperty(Generic[A]):
    """A read-only property. If its owner has a ``_device``, it gives a cached tensor copy there."""

    def __init__(self, get_array: Callable[[Any], A]) -> None:
        self._get_array = get_array
        self.__doc__ = get_array.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(
        self, result: _Result[TensorT] | Sequence[_Result[TensorT]], owner: type, /
    ) -> TensorT: ...
    @overload
    def __get__(self, result: object, owner: type, /) -> A: ...
    def __get__(self, result: Any, owner: type, /) -> object:
        if result is None:
            return self
        if result._device is None:
            return self._get_array(result)
        tensors = vars(result).setdefault("_tensors", {})
        if self._name not in tensors:
            tensors[self._name] = to_tensor(self._get_array(result), result._device)
        return tensors[self._name]


class ArrayField(ArrayProperty[A]):
    """The same for a field of a dataclass, which stores the array under the field's name."""

    def __init__(self) -> None:
        super().__init__(lambda result: vars(result)[self._name])

    def __set__(self, result: object, array: A, /) -> None:
        vars(result)[self._name] = array
