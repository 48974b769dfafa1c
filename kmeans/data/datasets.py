"""Reading the data sets of ``fit_many``, and their weights."""

from collections.abc import Iterable, Mapping, Set, Sized
from itertools import islice
from operator import length_hint
from typing import Any

import numpy as np

from kmeans.data.tables import Table
from kmeans.data.weights import Weights
from kmeans.errors import format_value

# An iterator may be infinite, and may allocate each data set that it yields.
_MAX_ITERATOR_DATASETS = 1 << 16
_MAX_ITERATOR_VALUES = 1 << 25


def read_datasets(datasets: Any) -> list[Any]:
    """The data sets as a list of at least one. Their items are not read."""
    _check_ordered(datasets, "datasets")
    is_matrix = len(getattr(datasets, "shape", ())) == 2
    if is_matrix or (not isinstance(datasets, np.ndarray) and Table.from_items(datasets, "items")):
        raise ValueError(
            "datasets is one matrix or table, but must be a B × N × D array or a list of data "
            "sets. Use fit for one data set, or list(datasets) if each row is a data set."
        )
    result = []
    value_count = 0
    is_sized = isinstance(datasets, Sized)
    for index, dataset in enumerate(datasets):
        if type(dataset) is not np.ndarray and np.isscalar(dataset):
            raise TypeError(
                f"datasets[{index}] must be a collection of items, but is {format_value(dataset)}. "
                "Use fit for one data set."
            )
        result.append(dataset)
        if is_sized:
            continue
        value_count += dataset.size if isinstance(dataset, np.ndarray) else length_hint(dataset)
        if index >= _MAX_ITERATOR_DATASETS or value_count > _MAX_ITERATOR_VALUES:
            raise ValueError(
                f"datasets is an iterator of more than {_MAX_ITERATOR_DATASETS:,} data sets or "
                f"{_MAX_ITERATOR_VALUES:,} values, and may be infinite. Pass a list."
            )
    if not result:
        raise ValueError("datasets is empty. Give at least one data set.")
    return result


def split_weights(weights: Any, dataset_count: int) -> list[Weights]:
    """The weights of each data set, which `read_weights` has yet to validate."""
    if weights is None:
        return [None] * dataset_count
    _check_ordered(weights, "weights")
    if not isinstance(weights, np.ndarray) and Table.from_items(weights, "weights"):
        weights = np.asarray(weights)  # Iterating over a table would give its columns.
    result = list(islice(weights, dataset_count + 1))
    if len(result) != dataset_count or any(map(np.isscalar, result)):
        raise ValueError(
            f"weights must have a sequence or None for each of the {dataset_count} data sets, but "
            f"is {format_value(weights)}. For shared weights, pass [weights] * {dataset_count}."
        )
    return result


def _check_ordered(values: object, name: str) -> None:
    """Raise unless iteration yields one entry per data set, in a defined order."""
    is_keyed = isinstance(values, Mapping) or "GroupBy" in type(values).__name__
    if is_keyed or isinstance(values, str | bytes | Set) or not isinstance(values, Iterable):
        advice = " Pass its values as a list, without the keys." if is_keyed else ""
        raise TypeError(
            f"{name} must be a sequence with an entry for each data set, but is the "
            f"{type(values).__name__} {format_value(values)}.{advice}"
        )
