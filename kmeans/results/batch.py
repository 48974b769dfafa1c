"""The result of many independent fits."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, Generic, Protocol, overload

import numpy as np
from numpy.typing import NDArray

from kmeans.errors import format_value
from kmeans.protocols import Floats, Ints, T
from kmeans.results.arrays import ArrayProperty
from kmeans.results.clustering import Clustering
from kmeans.results.history import make_read_only


class DeferredClustering(Protocol[T]):
    """A finished fit, whose `Clustering` would take longer to build than the fit did."""

    @property
    def center_matrix(self) -> Floats: ...
    @property
    def _labels(self) -> Ints: ...
    @property
    def _device(self) -> str | None: ...
    @property
    def cost(self) -> float: ...
    def build(self) -> Clustering[T]: ...


class ClusteringBatch(Sequence[Clustering[T]], Generic[T]):
    """A `Clustering` for each data set, in input order. Its arrays are read-only."""

    def __init__(self, results: Iterable[Clustering[T] | DeferredClustering[T]]) -> None:
        self._results = list(results)

    def __len__(self) -> int:
        return len(self._results)

    @overload
    def __getitem__(self, index: int) -> Clustering[T]: ...
    @overload
    def __getitem__(self, index: slice) -> "ClusteringBatch[T]": ...
    def __getitem__(self, index: int | slice) -> "Clustering[T] | ClusteringBatch[T]":
        if isinstance(index, slice):
            return ClusteringBatch(self._results[index])
        result = self._results[index]
        if not isinstance(result, Clustering):
            result = result.build()
            self._results[index] = result
        return result

    @ArrayProperty
    def center_matrix(self) -> Floats:
        """The vector centers as a B × k × d array, if every result has the same k and d."""
        return self._center_matrix

    @ArrayProperty
    def labels(self) -> Ints:
        """The labels as a B × N array, if every data set has N items."""
        return self._labels

    @ArrayProperty
    def costs(self) -> Floats:
        """The cost of each result."""
        return make_read_only(np.array([result.cost for result in self._results], np.float64))

    @cached_property
    def _center_matrix(self) -> Floats:
        self._check_column_order()
        matrices = [
            (result._to_host() if isinstance(result, Clustering) else result).center_matrix
            for result in self._results
        ]
        return _stack_arrays(matrices, "center_matrix")

    @cached_property
    def _labels(self) -> Ints:
        return _stack_arrays([result._labels for result in self._results], "labels")

    @cached_property
    def _device(self) -> str | None:
        """The device of the data sets, if all are tensors on the same one."""
        devices = {result._device for result in self._results}
        return devices.pop() if len(devices) == 1 else None

    def _check_column_order(self) -> None:
        """Raise if two data sets have the same column names in different orders."""
        orders: dict[frozenset[Hashable], tuple[Hashable, ...]] = {}
        for index, result in enumerate(self._results):
            columns = result.predictor.columns if isinstance(result, Clustering) else None
            if columns and orders.setdefault(frozenset(columns), columns) != columns:
                raise ValueError(
                    f"datasets[{index}] has the columns {format_value(columns)}, which an earlier "
                    "data set has in another order, so center_matrix cannot be stacked. Give them "
                    "one column order, or use batch[index].center_matrix."
                )

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        return type(self), (list(self),)  # Without the cached properties.

    def __repr__(self) -> str:
        total_cost = sum(result.cost for result in self._results)
        return f"ClusteringBatch(datasets={len(self)}, total_cost={total_cost:.6g})"


def _stack_arrays(arrays: Sequence[NDArray[Any]], name: str) -> NDArray[Any]:
    for index, array in enumerate(arrays):
        if array.shape != arrays[0].shape:
            raise ValueError(
                f"{name} has shape {arrays[0].shape} for datasets[0], but {array.shape} for "
                f"datasets[{index}], so it cannot be stacked. Use batch[index].{name}."
            )
    return make_read_only(np.array(arrays))
