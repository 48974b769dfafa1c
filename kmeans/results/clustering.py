"""The result of a fit."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from math import isqrt
from typing import Any, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from kmeans.algorithms.constrained.sizes import SizeConstraints
from kmeans.algorithms.partition import evaluate_center_sets, evaluate_centers
from kmeans.algorithms.problem import Problem, StopReason
from kmeans.algorithms.silhouette import compute_silhouettes, get_default_sample_size
from kmeans.backends import Backend, Resources, Snapshot
from kmeans.backends.chunked.backend import create_backend
from kmeans.backends.skipping import exclude_skipped, mark_skipped
from kmeans.capabilities.objective import Objective
from kmeans.capabilities.traits import DistanceTraits
from kmeans.data.arguments import check_integer
from kmeans.data.item_cache import enable_item_cache
from kmeans.data.items import Items, require_nonempty
from kmeans.data.size_constraints import SizeOptions, check_keywords, read_size_constraints
from kmeans.data.tensors import DeviceRows, TensorT, download_rows
from kmeans.data.weights import Weights, drop_unit_weights, read_weights
from kmeans.parallel import Workers
from kmeans.protocols import Distance, Floats, Ints, T, Vector
from kmeans.results.arrays import ArrayField, ArrayProperty, VectorT
from kmeans.results.fingerprint import ModificationDetector
from kmeans.results.history import (
    Pass,
    copy_views,
    make_read_only,
    to_center_list,
    to_center_matrix,
)
from kmeans.results.members import LabeledItems
from kmeans.results.notebook import render_centers_table
from kmeans.results.predictor import Predictor, Rows
from kmeans.results.profile import Profile, build_profile


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Clustering(LabeledItems[T]):
    """The centers and the assignment of the items. It is frozen, and its arrays are read-only.

    It references the items without copying them. If they are modified in place, members that read
    them raise a `ValueError`. If they are a tensor, then items, centers, `center_matrix`,
    ``labels`` and ``distances`` are tensors on its device.

    Attributes:
        predictor: The part to persist for labeling new items: the centers and the distance alone.
        labels: The index of each item's center, or -1 for an outlier. It is the nearest,
            unless the clusters' loads are limited.
        distances: Each item's distance to that center; an outlier's is to the nearest.
        weights: The items' weights, if they had any.
        cost: The sum of weight × distance ** power, over all items but the outliers.
        power: That power.
        stop_reason: ``"converged"``: no cluster changed. ``"tol"``: too few items changed clusters.
            ``"max_passes"``, ``"max_calls"``, ``"on_pass"``: stopped early. ``"cycle"``,
            ``"cost_rose"``: the centroid does not suit the distance, and this is the best state
            seen. ``"assigned"``: no center was updated, as in ``assign`` and ``fit_radius``.
        history: A record of each pass on the way to these centers.
        distance_calls: How many distances the whole call computed.
        seed: The seed that repeats this result.
    """

    labels: ArrayField[Ints] = ArrayField()  # noqa: RUF009
    distances: ArrayField[Floats] = ArrayField()  # noqa: RUF009
    cost: float
    power: float
    stop_reason: StopReason
    history: tuple[Pass[T], ...]
    distance_calls: int
    seed: int
    _initial_centers: NDArray[Any]
    _workers: int | None
    _trim: float
    _distance_cache: object  # Cache of the distances between items.
    _caching_distance: Distance[T] | None = None  # The distance, with its per-item cache.
    _size_constraints: SizeConstraints | None = None  # The limits on the clusters' loads.
    _max_calls: int | None = None

    def __post_init__(self) -> None:
        if self._detector is None:
            detector = ModificationDetector(
                self._items, self.predictor, self._labels, self._distances
            )
            vars(self).update(_detector=detector)
        if self._initial_centers.dtype == object:
            history = (
                replace(record, _centers=copy_views(record._centers)) for record in self.history
            )
            vars(self).update(
                _initial_centers=copy_views(self._initial_centers), history=tuple(history)
            )
        if self.predictor._device != self._device:
            history = (replace(record, _device=self._device) for record in self.history)
            predictor = self.predictor._with_device(self._device)
            vars(self).update(predictor=predictor, history=tuple(history))
        for array in (self._labels, self._distances, self.weights):
            if array is not None:
                make_read_only(array)

    def __getstate__(self) -> dict[str, object]:
        # Omit cached properties, and caches that are keyed by object identity.
        state = {field.name: vars(self)[field.name] for field in fields(self)}
        return state | {"_distance_cache": None, "_caching_distance": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.__post_init__()  # Unpickled arrays are writable.

    @property
    def centers(self) -> list[T]:
        """The centers; a label is an index in this list."""
        return self.predictor.centers

    @ArrayProperty
    def center_matrix(self) -> Floats:
        """Vector centers as one read-only k × d array. Other centers raise a `TypeError`."""
        return to_center_matrix(self.predictor._centers)

    @property
    def start(self) -> list[T]:
        """The centers before the first pass."""
        return to_center_list(self._initial_centers, self._device)

    @property
    def passes(self) -> int:
        """How many times the centers were updated on the way to this result."""
        return len(self.history)

    @property
    def converged(self) -> bool:
        """Whether the run converged, to within ``tol``."""
        return self.stop_reason in ("converged", "tol")

    def describe(self, table: object = None, *, names: Iterable[Hashable] | None = None) -> Profile:
        """How each cluster differs from the overall data, strongest trait first.

        Numbers and dates are compared by their means, or medians if they have a long tail;
        categories by their frequencies; sparse rows by their top terms. Weights count, and missing
        values and outliers do not. Items that have no fields are described by their
        `representatives`.

        Args:
            table: What to describe in place of the items: any table, or one column, with a row
                for each item. A pandas object is matched to pandas items by index.
            names: A name for each column, such as a vectorizer's ``get_feature_names_out()``.
        """
        items = self._get_items()
        if isinstance(items.values, DeviceRows):
            items = Items(download_rows(items.values))
        fitted = items, self.predictor.distance, self._labels, self.weights, self.sizes
        return build_profile(*fitted, self._to_host().representatives, table, names)

    def costs(self, passes: Iterable[int] | None = None) -> Floats:
        """The cost after each of some passes, where pass 0 is the start; by default, of all.

        A fit does not compute these, so this assigns the items again, with the same weights,
        limits and ``trim``. A pass whose centers `history` has left out gets NaN.
        """
        pass_numbers = []
        for number in range(self.passes + 1) if passes is None else passes:
            if check_integer("a pass", number, 0) > self.passes:
                raise ValueError(f"There is no pass {number}. Ask for 0 to {self.passes}.")
            pass_numbers.append(number)
        center_history = [self._initial_centers, *(record._centers for record in self.history)]
        with self._open_backend(self._get_items(), self.power) as backend:
            problem = Problem.create(backend, self.weights, self._trim, self._size_constraints)
            return evaluate_center_sets(problem, [center_history[index] for index in pass_numbers])

    @overload
    def predict(self, items: TensorT) -> TensorT: ...
    @overload
    def predict(self: "Clustering[VectorT]", items: Rows) -> Ints: ...
    @overload
    def predict(self, items: Iterable[T]) -> Ints: ...
    def predict(self, items: Any) -> Any:
        """The index of each item's nearest center; of equally near ones, the first."""
        return self.predictor.predict(items, workers=self._workers)

    @overload
    def nearest(self, items: TensorT, n: int) -> tuple[TensorT, TensorT]: ...
    @overload
    def nearest(self: "Clustering[VectorT]", items: Rows, n: int) -> tuple[Ints, Floats]: ...
    @overload
    def nearest(self, items: Iterable[T], n: int) -> tuple[Ints, Floats]: ...
    def nearest(self, items: Any, n: int) -> Any:
        """Each item's n nearest centers and its distances to them: items × n, nearest first."""
        return self.predictor.nearest(items, n, workers=self._workers)

    @overload
    def transform(self, items: TensorT) -> TensorT: ...
    @overload
    def transform(self: "Clustering[VectorT]", items: Rows) -> Floats: ...
    @overload
    def transform(self, items: Iterable[T]) -> Floats: ...
    def transform(self, items: Any) -> Any:
        """The distance from each item to each center, as an items × centers array."""
        return self.predictor.transform(items, workers=self._workers)

    @overload
    def assign(
        self, items: TensorT, *, weights: Weights = ..., **limits: Unpack[SizeOptions]
    ) -> "Clustering[TensorT]": ...
    @overload
    def assign(
        self: "Clustering[VectorT]",
        items: Rows,
        *,
        weights: Weights = ...,
        **limits: Unpack[SizeOptions],
    ) -> "Clustering[Vector]": ...
    @overload
    def assign(
        self, items: Iterable[T], *, weights: Weights = ..., **limits: Unpack[SizeOptions]
    ) -> "Clustering[T]": ...
    def assign(
        self, items: Any, *, weights: Weights = None, **limits: Unpack[SizeOptions]
    ) -> "Clustering[Any]":
        """The clustering of new items under these centers, prepared distance, power and ``trim``.

        No center moves or is dropped. But for outliers, the labels are those of `predict`, unless
        ``min_size`` or ``max_size`` is given, as for a fit. The fit's own limits do not carry over.
        """
        check_keywords(limits, SizeOptions.__optional_keys__)
        new_items = require_nonempty(self.predictor._read_items(items))
        with self._open_backend(new_items, self.power) as backend:
            item_weights = exclude_skipped(
                backend, read_weights(weights, len(backend), new_items.index)
            )
            size_limits = read_size_constraints(
                limits, item_weights, len(backend), new_items.index, backend.find_skipped()
            )
            sizes = size_limits and SizeConstraints(*size_limits)
            problem = Problem.create(backend, item_weights, self._trim, sizes)
            snapshot = evaluate_centers(problem, backend.prepare_centers(self.predictor._centers))
            labels, distances = export_snapshot(backend, snapshot)
            return replace(
                self,
                labels=labels,
                distances=distances,
                weights=item_weights,
                cost=snapshot.cost,
                stop_reason="assigned",
                history=(),
                distance_calls=backend.resources.budget.calls,
                _initial_centers=self.predictor._centers,
                _items=new_items,
                _distance_cache=None,
                _caching_distance=None,
                _size_constraints=sizes,
                _detector=None,
            )

    def silhouette(self, sample: int | None = None) -> float:
        """The mean silhouette (Rousseeuw 1987), from -1 to 1. See `silhouettes` for the sample."""
        rows, scores = self.silhouettes(sample)
        weights = drop_unit_weights(self.weights)
        return float(np.average(scores, weights=None if weights is None else weights[rows]))

    def silhouettes(self, sample: int | None = None) -> tuple[Ints, Floats]:
        """The indices of the items that are scored, and the silhouette of each.

        Outliers and items of weight zero are left out. Of more than ``sample`` items, that many
        are drawn with the result's seed and scored against each other. The default is 10,000 for
        a vector distance, 2,000 for your own Python code, and 5,000 for any other. The sample is
        reduced so that this call too stays within the fit's ``max_calls``.
        """
        sample = None if sample is None else check_integer("sample", sample, 2)
        with self._open_backend(self._get_items()) as backend:
            if backend.objective.kind == "sites":
                raise ValueError("Silhouettes need distances between items: give a square matrix.")
            if self._max_calls is not None:
                sample = min(sample or get_default_sample_size(backend), isqrt(self._max_calls))
            rng = np.random.default_rng(self.seed)
            return compute_silhouettes(
                backend, self._labels, drop_unit_weights(self.weights), sample, rng
            )

    def _to_host(self) -> "Clustering[Any]":
        """The same result, with arrays in place of tensors."""
        return self._with_device(None)

    def _with_device(self, device: str | None) -> "Clustering[Any]":
        """The same result, as if the items had been a tensor on ``device``."""
        if device == self._device:
            return self
        items = replace(self._items, tensor_device=device)
        return replace(self, labels=self._labels, distances=self._distances, _items=items)

    def _compute_pairwise(self, items: Sequence[T], centers: Sequence[T]) -> Floats:
        """The distances from ``items`` to ``centers``, for plots. Cached pairs are reused."""
        distance = self._caching_distance or self.predictor.distance
        if not (DistanceTraits(distance).is_plain and isinstance(self._items.values, np.ndarray)):
            return Predictor(centers, distance).transform(items, workers=self._workers)
        with self._open_backend(self._items) as backend:
            return backend.with_cache().compute_pairwise(
                backend.prepare_centers(items), backend.prepare_centers(centers)
            )

    @contextmanager
    def _open_backend(self, items: Items, power: float | None = None) -> Iterator[Backend]:
        """Open a back end of ``items``. The distances of the fitted items are cached."""
        are_fitted_items = items is self._items
        cache = self._distance_cache if are_fitted_items else None
        distance = self._caching_distance if are_fitted_items else None
        if distance is None:
            distance, items = enable_item_cache(self.predictor.distance, items)
        with Resources(Workers(self._workers)) as resources:
            backend = create_backend(Objective(distance, power=power), items, resources)
            backend.cache = cache
            yield backend if cache is None else backend.with_cache()
            if items is self._items and cache is None:
                vars(self).update(_distance_cache=backend.cache, _caching_distance=distance)

    def _repr_html_(self) -> str:
        k = len(self.sizes)
        is_inlier = self._labels >= 0
        labels = self._labels[is_inlier]
        costs = self._distances[is_inlier].astype(np.float64) ** self.power
        metrics: dict[str, Iterable[object]] = {"items": self.sizes}
        if self.weights is not None:
            metrics["weight"] = np.bincount(labels, self.weights[is_inlier], k)
            costs *= self.weights[is_inlier]
        metrics["cost"] = np.bincount(labels, costs, k)
        centers = to_center_list(self.predictor._centers)
        return render_centers_table(repr(self), centers, self.predictor.columns, metrics)

    def __repr__(self) -> str:
        outlier_count = np.count_nonzero(self._labels < 0)
        trimmed = f"outliers={outlier_count}, " if outlier_count else ""
        return (
            f"Clustering(k={len(self.sizes)}, items={len(self._labels)}, {trimmed}"
            f"cost={self.cost:.6g}, passes={self.passes}, stop_reason={self.stop_reason!r})"
        )


def export_snapshot(backend: Backend, snapshot: Snapshot) -> tuple[Ints, Floats]:
    """The labels and distances of a result, with label -1 for outliers and skipped items."""
    labels = np.asarray(backend.to_numpy(snapshot.labels), np.int32)
    if snapshot.outliers is not None:
        labels = np.where(backend.to_numpy(snapshot.outliers), -1, labels)
    distances = backend.to_numpy(snapshot.distances)
    return mark_skipped(backend, labels, -1), mark_skipped(backend, distances, 0)
