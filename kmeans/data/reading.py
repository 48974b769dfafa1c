"""Reading the caller's items, from any container, without modifying them."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans.capabilities.traits import VECTOR_KINDS, DistanceTraits, unwrap_distance
from kmeans.data.alignment import get_pandas_index
from kmeans.data.coordinates import SwappedColumns, order_coordinate_names
from kmeans.data.embeddings import find_vector_column, get_component_names, read_vector_column
from kmeans.data.items import Items, is_dask, is_empty, materialize_array, to_object_array
from kmeans.data.partitions import Partitions
from kmeans.data.records import get_field_names, is_pandas_series, read_columns
from kmeans.data.tables import Table, build_dicts, check_not_row_index, is_arrow, is_numeric_dtype
from kmeans.data.tensors import DeviceRows, get_device, is_tensor, unwrap_tensor
from kmeans.data.validation import (
    check_category_types,
    check_feature_columns,
    check_named_coordinates,
    check_not_single_item,
)
from kmeans.data.vectors import fill_masked_with_nan, is_sparse, stack_sparse
from kmeans.errors import BadItemError, format_value, relocate_error
from kmeans.folds.partial import PartialFold
from kmeans.protocols import Floats, as_sequence

_TYPE_CHECK_SAMPLE_SIZE = 100  # The number of items and of centers whose types are compared.


def read_items(
    items: object,
    distance: object,
    columns: Sequence[Hashable] | None = None,
    name: str = "items",
    *,
    like: NDArray[Any] | None = None,
    device: str | None = None,
) -> Items:
    """Read any iterable, in the form that the distance takes.

    Args:
        items: The caller's collection.
        distance: The distance that will measure them.
        columns: The columns of a fit. Tables and named records are matched to them by name.
        name: The argument name for error messages.
        like: The centers or items that they will be measured against. A table's rows take their
            type.
        device: Where to compute on them; by default, where they are.
    """
    if device or is_tensor(items):
        tensor_device = get_device(items)
        values: Any = unwrap_tensor(items, name, distance, device) if is_tensor(items) else items
        is_read = isinstance(values, DeviceRows)
        read = Items(values) if is_read else read_items(values, distance, columns, name, like=like)
        device = device or tensor_device
        return replace(
            read, device=None if device == "cpu" else device, tensor_device=tensor_device
        )
    traits = DistanceTraits(distance)
    kind = traits.kind
    if isinstance(traits.fold, PartialFold):
        items = fill_masked_with_nan(items)
    references = like if isinstance(like, np.ndarray) else np.empty(0)
    names = columns if columns is None or isinstance(columns, tuple) else tuple(columns)
    result = _Reader(
        kind=kind,
        takes_vectors=traits.fold is not None and kind != "records",
        takes_vector_columns=takes_vector_columns(traits),
        columns=names,
        name=name,
        references=references[: _TYPE_CHECK_SAMPLE_SIZE if kind == "categories" else 1],
        distance=unwrap_distance(distance),
        is_fit=distance is not None and columns is None and like is None,
    ).read(items)
    # Initial centers are (latitude, longitude), as fitted centers are.
    if kind == "places" and names and result.columns is None and name not in ("init", "centers"):
        requires_names = getattr(unwrap_distance(distance), "_requires_names", False)
        if (requires_names or isinstance(names, SwappedColumns)) and not is_empty(result):
            check_named_coordinates(result.values, references, names, name)
    return result


def takes_vector_columns(traits: DistanceTraits) -> bool:
    """Whether a column of lists is a matrix to this distance, and not a collection of objects."""
    is_plain_fold = traits.kind is None and traits.fold is not None and traits.encode is None
    return is_plain_fold or traits.kind in VECTOR_KINDS


def read_row_list(values: Any, name: str) -> list[Any]:
    """Any iterable as a list. A table gives its rows, not its columns."""
    values = materialize_array(values)
    is_table = not isinstance(values, np.ndarray) and Table.from_items(values, name)
    needs_conversion = is_arrow(values) or _is_xarray(values)
    return list(
        read_items(values, None, name=name).values if is_table or needs_conversion else values
    )


@dataclass(frozen=True)
class _Reader:
    """The arguments of `read_items`, with the required traits of the distance.

    ``references`` are the first rows of ``like``. ``distance`` is without its wrappers.
    """

    kind: str | None
    takes_vectors: bool
    takes_vector_columns: bool
    columns: tuple[Hashable, ...] | None
    name: str
    references: NDArray[Any]
    distance: object
    is_fit: bool

    @property
    def example(self) -> Any:
        """One of the ``references``, whose type the items should have; or `None`."""
        return self.references[0] if len(self.references) else None

    def read(self, items: Any) -> Items:
        """Items in any container."""
        if _is_xarray(items):
            items = self._unwrap_xarray(items)
        if is_sparse(items):
            return Items(items.tocsr())
        if is_dask(items):
            partitions = Partitions.from_collection(items, self.read_partition)
            names = partitions.columns and self._resolve_columns(partitions.columns)
            if partitions.columns and self._find_vector_column(partitions.columns) is not None:
                # The length of the vectors is unknown until a partition is computed.
                names = names if is_numeric_dtype(items.dtypes.iloc[0]) else self.columns
            return replace(partitions, columns=names, index=get_pandas_index(items))
        result = self._read_local(items)
        values = result.values
        if self.example is not None and isinstance(values, np.ndarray) and len(values):
            check_not_single_item(items, values, self.example, self.kind, self.columns, self.name)
            if self.kind == "categories":
                is_exact = getattr(self.distance, "_literals", None) is None
                sample = values[:_TYPE_CHECK_SAMPLE_SIZE]
                literals = None if is_exact else frozenset[str]()
                check_category_types(sample, self.references, literals, self.name)
        index = get_pandas_index(items)
        if index is None and hasattr(self.distance, "_get_labels"):
            index = self.distance._get_labels(values, 0 if self.name == "items" else 1)
        return replace(result, index=index)

    def read_partition(self, partition: Any) -> Items:
        """A partition of a Dask collection, which is never a single item."""
        return Items(partition.tocsr()) if is_sparse(partition) else self._read_local(partition)

    def _read_local(self, items: Any) -> Items:
        """Items that are all in this process."""
        if isinstance(items, np.ndarray):
            # The rows of a record array have their names, so most distances take them as they are.
            is_table = items.dtype.names and (self.takes_vectors or self.columns)
            if not is_table:
                array = _read_array(items, self.name)
                return self._read_objects(array) if array.ndim == 1 else Items(array)
        if table := Table.from_items(items, self.name):
            return self._read_table(table)
        # The arrays in a pandas Series are the caller's own items, which a result returns.
        if self.takes_vector_columns and not isinstance(getattr(items, "dtype", None), np.dtype):
            matrix = read_vector_column(items, self.name)
            if matrix is not None:
                return Items(_read_array(matrix, self.name))
        is_matrix = hasattr(items, "__array__") and len(getattr(items, "shape", ())) == 2
        if self.takes_vectors and is_matrix:
            # Other libraries' arrays and tables: iterating is slow, and some yield their columns.
            return Items(_read_array(np.asarray(items), self.name))
        if hasattr(type(items), "collect"):
            raise TypeError(f"{self.name} is not computed yet. Pass {self.name}.collect().")
        is_iterable = isinstance(items, Iterable) or hasattr(items, "__getitem__")
        if isinstance(items, str | bytes | Mapping | np.generic) or not is_iterable:
            raise TypeError(
                f"{self.name} must be a collection of items, but is the {type(items).__name__} "
                f"{format_value(items)}. Pass a list, an array or a DataFrame, and "
                "put a single item in a list."
            )
        return self._read_objects(to_object_array(items.to_pylist() if is_arrow(items) else items))

    def _resolve_columns(self, names: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
        """The columns to read from items that have the columns ``names``."""
        if self.columns is not None:
            return self.columns
        if self.kind == "places":
            ordered = order_coordinate_names(names) or names
            return names if ordered == names else SwappedColumns(ordered)
        return names

    def _unwrap_xarray(self, array: Any) -> Any:
        """A DataFrame if the columns have names that matter, and else the wrapped array."""
        labels = array.indexes.get(array.dims[1], ()) if array.ndim == 2 else ()
        is_named = len(labels) and all(isinstance(label, str) for label in labels)
        if is_named and (self.takes_vectors or self.columns) and not array.chunks:
            return array.to_pandas()
        return array.data

    def _find_vector_column(self, names: tuple[Hashable, ...]) -> Hashable | None:
        """The one of ``names`` that may hold whole vectors: the only one, or that of the fit."""
        if not self.takes_vector_columns:
            return None
        if self.columns is not None:
            return find_vector_column(names, self.columns)
        return names[0] if len(names) == 1 else None

    def _read_table(self, table: Table) -> Items:
        vector_name = self._find_vector_column(table.names)
        if vector_name is not None:
            matrix = read_vector_column(table.source[vector_name], self.name)
            if matrix is not None:
                components = get_component_names(vector_name, matrix.shape[1])
                return Items(_read_array(matrix, self.name), components)
            if self.columns and not len(table.source[vector_name]):
                return Items(np.empty((0, len(self.columns))), self.columns)
        names = self._resolve_columns(table.names)
        if self.is_fit and self.kind == "records":  # Gower checks that ignored fields exist.
            ignored = getattr(self.distance, "ignore", ())
            names += tuple(name for name in table.index_dtypes if name in ignored)
        # A distance of records validates its own fields.
        table = table.select_columns(names, self.name, strict=self.kind != "records")
        if self._should_read_as_matrix(table):
            if self.is_fit and self.kind not in ("positions", "sites"):
                is_numeric = self.takes_vectors or self.kind not in (None, "categories")
                is_numeric = getattr(self.distance, "_is_numeric", is_numeric)
                scale = getattr(self.distance, "scale", None) if self.kind == "vectors" else None
                check_feature_columns(table, scale, is_numeric)
            is_float = isinstance(self.example, np.ndarray) and self.example.dtype.kind == "f"
            matrix = table.as_numbers(self.name, exact=not (self.takes_vectors or is_float))
            return Items(_read_array(matrix, self.name), names)
        columns = None
        if self.is_fit and self.kind == "records":
            columns = table.as_columns(intern=True)
            rows = build_dicts(columns)
        else:
            rows = table.as_dicts(intern=self.kind in ("categories", "records"))
        dtypes = {name: table.get_column_type(name) for name in table.names}
        values = to_object_array(rows)
        return Items(values, table.names, dtypes, transposed=(values, columns) if columns else None)

    def _should_read_as_matrix(self, table: Table) -> bool:
        """Whether rows are arrays, or else dicts. Where both would do, the example decides."""
        if self.takes_vectors or self.kind == "records":
            return self.takes_vectors
        if isinstance(self.example, np.ndarray) and self.kind is None:
            return table.is_numeric or self.example.dtype.kind in "biuf"
        is_named = isinstance(self.example, dict) or (self.kind and get_field_names(self.example))
        return table.is_numeric and not is_named

    def _read_objects(self, values: NDArray[Any]) -> Items:
        """Objects as they are; but sparse rows are stacked, and records may be matched by name."""
        if not len(values):
            return Items(values)
        if self.takes_vectors and is_sparse(values[0]) and all(map(is_sparse, values)):
            return Items(_stack_sparse_rows(values, self.name))
        fields = get_field_names(values[0])
        vector_name = self._find_vector_column(fields) if fields and self.columns else None
        if fields is None or (vector_name is None and not self._needs_table(values[0], fields)):
            return Items(values)
        columns = self._resolve_columns(fields) if vector_name is None else (vector_name,)
        # The field of the records that holds each column.
        source_fields = (
            _match_tuple_fields(columns, fields) if isinstance(values[0], tuple) else columns
        )
        is_uniform = isinstance(values[0], tuple) and len(set(map(type, values))) == 1
        is_in_order = source_fields == fields and vector_name is None
        if self.takes_vectors and is_in_order and is_uniform:
            if self.is_fit:
                for index, name in enumerate(fields):
                    check_not_row_index(name, map(itemgetter(index), values))
            has_names = not any(str(name).startswith("_") for name in columns)
            return Items(values, columns if has_names else self.columns)
        if self.kind == "records":
            columns = tuple(
                name for name, field in zip(columns, source_fields, strict=True) if field in fields
            )
            source_fields = tuple(field for field in source_fields if field in fields)
        try:
            column_values = read_columns(as_sequence(values), source_fields, ())
        except BadItemError as error:
            raise relocate_error(error, self.name) from None
        source = dict(zip(columns, map(_as_column, column_values), strict=True))
        dtypes = {name: column.dtype for name, column in source.items()}
        result = self._read_table(Table(source, dtypes))
        return replace(result, columns=columns) if self.kind == "places" else result

    def _needs_table(self, record: object, fields: tuple[Hashable, ...]) -> bool:
        """Whether such records are read as a table, since they would be misread as they are."""
        if self.columns is None:
            has_coordinates = self.kind == "places" and order_coordinate_names(fields) is not None
            return self.takes_vectors and (has_coordinates or isinstance(record, tuple | np.void))
        if is_pandas_series(record) and not set(self.columns) <= set(fields):
            return False  # Its index is something else, such as times.
        by_position = self.takes_vectors or isinstance(self.example, np.ndarray)
        return by_position or self.kind == "categories" or isinstance(record, tuple)


def _match_tuple_fields(
    columns: tuple[Hashable, ...], fields: tuple[Hashable, ...]
) -> tuple[Hashable, ...]:
    """Each column's field in a named tuple, which has ``_1`` and so on for invalid identifiers."""
    if len(fields) == len(columns) and set(fields).isdisjoint(columns):
        return fields
    renamed_fields = (field for field in fields if str(field).startswith("_"))
    return tuple(name if name in fields else next(renamed_fields, name) for name in columns)


def _as_column(values: Sequence[Any]) -> NDArray[Any]:
    types = set(map(type, values))
    is_numeric = len(types) == 1 and isinstance(values[0], int | float | np.number | np.bool_)
    return np.array(values) if is_numeric else to_object_array(values)


def _is_xarray(items: object) -> bool:
    return hasattr(type(items), "dims") and hasattr(type(items), "data")


def _stack_sparse_rows(rows: NDArray[Any], name: str) -> Floats:
    """Sparse rows, such as those of `Clustering.clusters`, as one matrix."""
    feature_count = rows[0].shape[-1]
    for index, row in enumerate(rows):
        if row.shape not in ((feature_count,), (1, feature_count)):
            problem = f"has shape {row.shape}, but ({feature_count},) is expected. Pass one matrix."
            raise BadItemError(index, problem, name)
    return stack_sparse(rows)


def _read_array(array: NDArray[Any], name: str) -> NDArray[Any]:
    """A read-only view of a matrix. Any other array gives an object for each of its items."""
    if array.ndim == 0:
        raise TypeError(f"{name} must be a collection of items, but is the single value {array}.")
    if np.ma.is_masked(array):
        row = int(np.argwhere(np.ma.getmaskarray(array))[0, 0])
        raise BadItemError(row, "has a masked value. Drop or fill it.", name)
    view = array.view(np.ndarray)
    view.flags.writeable = False
    if view.ndim == 2:
        return view
    # Python integers do not overflow, unlike NumPy's narrow integers.
    return to_object_array(view.tolist() if view.ndim == 1 and view.dtype.kind in "biufU" else view)
