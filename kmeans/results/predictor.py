"""The persistable part of a fit, which labels new items."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Generic, Self, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kmeans.backends import Backend, Resources
from kmeans.backends.base import CenterLayout
from kmeans.backends.chunked.backend import create_backend
from kmeans.backends.skipping import mark_skipped
from kmeans.capabilities.objective import Objective
from kmeans.data.arguments import check_integer, read_bounded
from kmeans.data.item_cache import enable_item_cache
from kmeans.data.items import Items, is_empty, to_object_array
from kmeans.data.reading import read_items, takes_vector_columns
from kmeans.data.small_batches import read_small_matrix
from kmeans.data.tables import Table
from kmeans.data.tensors import TensorT, get_device, is_tensor, to_tensor
from kmeans.distances.compiling import wrap_jitted
from kmeans.errors import escape_controls
from kmeans.kernels.deferral import disable_deferral, get_compilation_count
from kmeans.parallel import Workers
from kmeans.protocols import Distance, Floats, Ints, R, T, as_sequence
from kmeans.results.arrays import ArrayProperty, VectorT
from kmeans.results.history import copy_views, to_center_list, to_center_matrix
from kmeans.results.migrations import FORMAT, upgrade_predictor
from kmeans.results.notebook import render_centers_table
from kmeans.results.warm_up import generate_examples

if TYPE_CHECKING:
    from distributed import Client

Rows: TypeAlias = ArrayLike | Iterable[Sequence[float]]
"""Float vectors in any container: an array, a DataFrame, a sparse matrix or rows of numbers."""

_MAX_REPR_LENGTH = 80  # A distance's repr may list a scale for each of many columns.


class Predictor(Generic[T]):
    """Centers and the prepared distance, with no items. It pickles, and later releases open it.

    ``workers`` and ``executor`` mean in its methods what they do for `ParallelKMeans`.
    """

    _device: str | None = None  # Where the centers are tensors. It is not pickled.

    def __init__(
        self,
        centers: Iterable[T],
        distance: Distance[T],
        columns: Sequence[Hashable] | None = None,
    ) -> None:
        centers = read_bounded(centers, "centers")
        # Iterating over a table would give its columns, and over a tensor views of it.
        if Table.from_items(centers, "centers") or is_tensor(centers):
            self._device = get_device(centers)
            given = centers.clone() if is_tensor(centers) else centers
            read = read_items(given, distance, columns, "centers", device="cpu")
            centers = read.values
            columns = read.columns
        is_matrix = isinstance(centers, np.ndarray) and centers.ndim == 2
        if not is_matrix:
            centers = copy_views(to_object_array(centers))
        elif centers.flags.writeable or not centers.flags.owndata:
            centers = np.array(centers)  # An immutable matrix is shared, as it may be very large.
        self._centers: NDArray[Any] = centers
        if not len(self._centers):
            raise ValueError("centers is empty. Give at least one center.")
        self._objective = Objective(wrap_jitted(distance))
        self._columns = None if columns is None else tuple(columns)
        self._reader: Callable[..., Items] = read_items
        self._layouts: dict[Hashable, CenterLayout] = {}  # The centers in each memory layout.

    @property
    def centers(self) -> list[T]:
        """The centers; a label is an index in this list."""
        return to_center_list(self._centers, self._device)

    @ArrayProperty
    def center_matrix(self) -> Floats:
        """Vector centers as one read-only k × d array. Other centers raise a `TypeError`."""
        return to_center_matrix(self._centers)

    @property
    def distance(self) -> Distance[T]:
        """The distance, with whatever it learned from the items."""
        return self._objective.distance

    @property
    def columns(self) -> tuple[Hashable, ...] | None:
        """The columns that were fitted, by which later tables and named records are matched."""
        return self._columns

    @overload
    def predict(
        self,
        items: TensorT,
        *,
        workers: int | None = ...,
        executor: "Executor | Client | None" = ...,
    ) -> TensorT: ...
    @overload
    def predict(
        self: "Predictor[VectorT]",
        items: Rows,
        *,
        workers: int | None = ...,
        executor: "Executor | Client | None" = ...,
    ) -> Ints: ...
    @overload
    def predict(
        self,
        items: Iterable[T],
        *,
        workers: int | None = ...,
        executor: "Executor | Client | None" = ...,
    ) -> Ints: ...
    def predict(
        self,
        items: object,
        *,
        workers: int | None = None,
        executor: "Executor | Client | None" = None,
    ) -> Any:
        """The index of each item's nearest center; of equally near ones, the first.

        It is -1 for an item that the distance skips.
        """
        if executor is None:
            labels = self._query_small_array(
                items, workers, lambda centers, rows: centers.query_labels(rows)
            )
            if labels is not None:
                return to_tensor(labels, get_device(items))
        compilation_count = get_compilation_count()
        with self._open_backend(items, Workers(workers, executor), validates=False) as backend:
            if backend is None:
                labels = np.empty(0, np.int32)
            else:
                handle = backend.predict_labels(self._prepare_centers(backend))
                labels = mark_skipped(backend, backend.to_numpy(handle), -1)
        if len(labels) == 1 and get_compilation_count() > compilation_count:
            # One row suggests a server, which should not stall again for the other precision.
            with suppress(ValueError):
                for few_items, _ in generate_examples(self._objective, self._centers):
                    self.predict(few_items, workers=1)
        return to_tensor(labels, get_device(items))

    @overload
    def nearest(
        self,
        items: TensorT,
        n: int,
        *,
        workers: int | None = ...,
        executor: "Executor | Client | None" = ...,
    ) -> tuple[TensorT, TensorT]: ...
    @overload
    def nearest(
        self: "Predictor[VectorT]",
        items: Rows,
        n: int,
        *,
        workers: int | None = ...,
        executor: "Executor | Client | None" = ...,
    ) -> tuple[Ints, Floats]: ...
    @overload
    def nearest(
        self,
        items: Iterable[T],
        n: int,
        *,
        workers: int | None = ...,
        executor: "Executor | Client | None" = ...,
    ) -> tuple[Ints, Floats]: ...
    def nearest(
        self,
        items: object,
        n: int,
        *,
        workers: int | None = None,
        executor: "Executor | Client | None" = None,
    ) -> tuple[Any, Any]:
        """The indices of each item's n nearest centers, and its distances to them.

        Both are items × n, nearest first. The search is exact, and its first column is `predict`.
        """
        n = check_integer("n", n, 1)
        k = len(self._centers)
        if n > k:
            raise ValueError(f"n is {n}, but there are only {k} centers. Decrease n.")
        if executor is None and (
            neighbors := self._query_small_array(
                items, workers, lambda centers, rows: centers.query(rows, n)
            )
        ):
            device = get_device(items)
            distances = self._objective.reduced_to_distances(neighbors[1])
            return to_tensor(neighbors[0], device), to_tensor(distances, device)
        with self._open_backend(items, Workers(workers, executor), validates=True) as backend:
            if backend is None:
                labels = np.empty((0, n), np.int32)
                distances = np.empty((0, n))
            else:
                handles = backend.find_top_k(self._prepare_centers(backend), n)
                labels = mark_skipped(backend, backend.to_numpy(handles[0]), -1)
                distances = mark_skipped(backend, backend.to_numpy(handles[1]), 0)
        return to_tensor(labels, get_device(items)), to_tensor(distances, get_device(items))

    @overload
    def transform(
        self,
        items: TensorT,
        *,
        workers: int | None = ...,
        executor: "Executor | Client | None" = ...,
    ) -> TensorT: ...
    @overload
    def transform(
        self: "Predictor[VectorT]",
        items: Rows,
        *,
        workers: int | None = ...,
        executor: "Executor | Client | None" = ...,
    ) -> Floats: ...
    @overload
    def transform(
        self,
        items: Iterable[T],
        *,
        workers: int | None = ...,
        executor: "Executor | Client | None" = ...,
    ) -> Floats: ...
    def transform(
        self,
        items: object,
        *,
        workers: int | None = None,
        executor: "Executor | Client | None" = None,
    ) -> Any:
        """The distance from each item to each center, as an items × centers array."""
        with self._open_backend(items, Workers(workers, executor), validates=True) as backend:
            if backend is None:
                distances: Floats = np.empty((0, len(self._centers)))
            else:
                distances = backend.compute_pairwise(None, self._prepare_centers(backend))
                distances = mark_skipped(backend, distances, 0)
        return to_tensor(distances, get_device(items))

    def _with_device(self, device: str | None) -> Self:
        """The same predictor, whose centers are tensors on ``device``, or with `None` arrays."""
        if device == self._device:
            return self
        predictor = object.__new__(type(self))
        vars(predictor).update(vars(self), _device=device, _tensors={})
        return predictor

    def warm_up(self) -> None:
        """Compile or load the kernels for dense rows and tables, so that no later call stalls."""
        disable_deferral()
        for few_items, batch in generate_examples(self._objective, self._centers):
            from kmeans.kernels.team import load_scheduler  # It imports numba.

            load_scheduler()  # The examples may be too small to use threads.
            self.predict(batch, workers=1)  # One chunk, as large as those of a larger batch.
            self.predict(batch)
            self.transform(few_items)
            self.nearest(few_items, 1)
            self.predict(few_items)

    def _prepare_centers(self, backend: Backend) -> CenterLayout:
        # A distance that caches this call's items must not outlive the call.
        cache = self._layouts if backend.objective is self._objective else {}
        return backend.get_layout(self._centers, cache)

    def _query_small_array(
        self,
        items: object,
        workers: int | None,
        query: Callable[[CenterLayout, NDArray[Any]], R | None],
    ) -> R | None:
        """The fast path for a few vectors: the result of ``query`` for a layout that takes them.

        It needs centers that an earlier call has cached. `None` means to use the general path.
        """
        is_float_array = type(items) is np.ndarray and items.dtype.kind == "f"
        if not is_float_array and takes_vector_columns(self._objective):
            items = read_small_matrix(items, self._columns)
        if type(items) is not np.ndarray or items.ndim != 2 or workers not in (None, 1):
            return None
        if self._objective.kind == "places" and self._columns:
            return None  # `read_items` validates the column order.
        if self._objective.skips and self._objective.skips(as_sequence(items)).any():
            return None
        for centers in tuple(self._layouts.values()):
            with suppress(ValueError):  # The general path raises it again, and names the item.
                result = query(centers, items)
                if result is not None:
                    return result
        return None

    def _read_items(self, items: object) -> Items:
        """New items, with their fields matched to those of the fit."""
        return self._reader(items, self.distance, self._columns, like=self._centers)

    @contextmanager
    def _open_backend(
        self, items: object, workers: Workers, validates: bool
    ) -> Iterator[Backend | None]:
        """The back end of new items, from `create_backend`; `None` if there are none."""
        read = self._read_items(items)
        if is_empty(read):
            yield None
            return
        distance, read = enable_item_cache(self.distance, read)
        objective = self._objective if distance is self.distance else Objective(distance)
        with Resources(workers) as resources:
            yield create_backend(objective, read, resources, validates=validates)

    def _repr_html_(self) -> str:
        return render_centers_table(repr(self), to_center_list(self._centers), self.columns, {})

    def __repr__(self) -> str:
        distance = " ".join(repr(self.distance).split())
        if len(distance) > _MAX_REPR_LENGTH:
            distance = getattr(self.distance, "__name__", f"{type(self.distance).__name__}(...)")
        return f"Predictor(k={len(self._centers)}, distance={escape_controls(distance)})"

    def __getstate__(self) -> dict[str, object]:
        centers: object = self._centers
        if self._centers.ndim == 1:  # A view of a tensor would be pickled with all of its items.
            centers = [each.detach().clone() if is_tensor(each) else each for each in self._centers]
        stored = {"centers": centers, "distance": self.distance, "columns": self._columns}
        return {"format": FORMAT if self._reader is read_items else 1, **stored}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgrade_predictor(state)
        Predictor.__init__(self, state["centers"], state["distance"], state["columns"])
        self._reader = state["reader"]
