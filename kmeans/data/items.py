"""The internal representation of items, independent of their source container."""

from collections.abc import Hashable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from kmeans.data.tables import ColumnType, TableRows
from kmeans.data.tensors import download_rows
from kmeans.data.vectors import is_sparse
from kmeans.protocols import Ints, as_sequence


class NamedRows(NamedTuple):
    """Vectors, with the names of their columns."""

    rows: Sequence[Any]
    names: tuple[Hashable, ...]


class ItemSample(NamedTuple):
    """A sample of the items, with its row indices and the total item count."""

    items: Sequence[Any]
    rows: slice | Ints
    total: int


@dataclass(frozen=True)
class Items:
    """Items in a form that can be indexed by arrays of rows.

    Attributes:
        values: A 1-D array of objects; or rows, as a 2-D array, a CSR matrix, `DeviceRows` or a
            Dask collection.
        columns: The column names, if the items came as a table or as named vectors.
        dtypes: The types of its columns, if its rows were read as dicts.
        index: The row labels, if the items came from pandas, Dask or a labelled distance matrix.
        device: The torch device that computes on them; `None` for the CPU.
        tensor_device: The device of the tensor that they came as, which is where results go.
        is_streamed: Whether vectors are converted a chunk at a time, because a copy is too large.
        transposed: The rows of a table and the same values by column, while a fit reads them.
    """

    values: NDArray[Any]
    columns: tuple[Hashable, ...] | None = None
    dtypes: Mapping[Hashable, ColumnType] | None = None
    index: object = None
    device: str | None = None
    tensor_device: str | None = None
    is_streamed: bool = False
    transposed: tuple[NDArray[Any], Mapping[Hashable, list[Any]]] | None = None

    def as_sequence(self) -> Sequence[Any]:
        """The items as a user's function takes them."""
        items = as_sequence(download_rows(self.values))
        if self.dtypes is None:
            return items
        rows = TableRows(items, self.dtypes)
        if self.transposed and self.transposed[0] is self.values:
            rows.column_values = self.transposed[1]
        return rows

    def sample_items(self, executor: object, distance: object = None) -> ItemSample:
        """The items that a distance is prepared from: all, unless they are on a Dask cluster."""
        return ItemSample(self.with_column_names(distance), slice(None), self.values.shape[0])

    def with_column_names(self, distance: object) -> Sequence[Any]:
        """`as_sequence`, with the names of the columns for a distance that asks for them."""
        if self.columns is not None and getattr(distance, "names_columns", False):
            return cast("Sequence[Any]", NamedRows(self.as_sequence(), self.columns))
        return self.as_sequence()

    def get_items(self, rows: Ints) -> list[Any]:
        """The items with the indices ``rows``, as a list."""
        return list(self.values[rows])

    def take_rows(self, rows: Ints) -> "Items":
        """The items with the ascending indices ``rows``, in this process."""
        return Items(self.values[rows], self.columns, self.dtypes)

    def find_row(self, center: Any, candidates: Ints) -> int | None:
        """The row of this same object, or of an equal number, text or vector; else `None`.

        The rows in ``candidates`` are searched first.
        """
        for rows in (candidates, np.arange(self.values.shape[0])):
            values = self.values[rows]
            if values.ndim == 1:
                is_equal = np.array([value is center for value in values], bool)
                # Pickling and arithmetic keep the value of these, but not the identity.
                if not is_equal.any() and (cls := type(center)) in (int, float, str):
                    is_equal = np.array([type(v) is cls and v == center for v in values], bool)
            elif isinstance(values, np.ndarray) and np.shape(center) == values.shape[1:]:
                both_nan = (values != values) & (center != center)
                is_equal = ((values == center) | both_nan).all(axis=1)
            elif is_sparse(values) and np.shape(center) == values.shape[1:]:
                is_equal = _compare_sparse_rows(values, np.asarray(center))
            else:
                return None
            if is_equal.any():
                return int(rows[is_equal.argmax()])
        return None


def to_object_array(items: Iterable[object]) -> NDArray[np.object_]:
    """A 1-D array of the same objects, even where they are sequences themselves."""
    return np.fromiter(items, object, len(items) if isinstance(items, Sized) else -1)


def copy_centers(centers: Sequence[object] | NDArray[Any]) -> NDArray[np.object_]:
    """Centers as an object array. The rows of a matrix become read-only copies."""
    if isinstance(centers, np.ndarray) and centers.ndim > 1:
        centers = centers.copy()
        centers.flags.writeable = False
    return to_object_array(centers)


def is_dask(items: object) -> bool:
    """Whether this is a Dask collection, or an array of xarray that wraps one."""
    return hasattr(items, "__dask_graph__") and getattr(items, "chunks", ()) is not None


def materialize_array(values: Any) -> Any:
    """The values as local, dense data: computes a Dask collection and densifies sparse data."""
    values = values.compute() if is_dask(values) else values
    return values.toarray() if is_sparse(values) else values


def is_empty(items: Items) -> bool:
    """Whether there are no items. A Dask collection cannot tell until it is computed."""
    return not is_dask(items.values) and items.values.shape[0] == 0


def require_nonempty(items: Items) -> Items:
    """The items, or an error if there are none."""
    if is_empty(items):
        raise ValueError("items is empty. Give at least one item.")
    return items


def _compare_sparse_rows(matrix: Any, vector: NDArray[Any]) -> NDArray[np.bool_]:
    entries = matrix.tocoo(copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    stored_counts = np.bincount(entries.row, minlength=matrix.shape[0])
    match_counts = np.bincount(entries.row, entries.data == vector[entries.col], len(stored_counts))
    return np.asarray((stored_counts == match_counts) & (stored_counts == np.count_nonzero(vector)))
