"""Single-pass clustering of batches: summarize the items in a sketch, then cluster the sketch."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from typing import Generic, Self

import numpy as np

from kmeans.algorithms.problem import Problem
from kmeans.algorithms.sketch import Sketch
from kmeans.backends import Resources
from kmeans.backends.chunked.backend import create_backend
from kmeans.backends.skipping import exclude_skipped
from kmeans.capabilities.objective import Objective
from kmeans.capabilities.traits import DistanceTraits
from kmeans.data.items import Items, is_dask, is_empty
from kmeans.data.reading import read_items
from kmeans.data.tensors import unpack_batch
from kmeans.data.weights import Weights, buffer_weights, drop_unit_weights, read_weights
from kmeans.distances.compiling import wrap_jitted
from kmeans.errors import BadItemError, FunctionError, format_value, get_name, relocate_error
from kmeans.fitting.axioms import check_distance
from kmeans.fitting.constant_columns import ConstantColumns
from kmeans.fitting.options import Settings
from kmeans.fitting.progress import Progress
from kmeans.fitting.runs import warn_if_fewer
from kmeans.fitting.session import FitSession
from kmeans.fitting.setup import open_resources, prepare_objective
from kmeans.protocols import Centroid, Distance, Floats, T
from kmeans.results.predictor import Predictor


class Stream(Generic[T]):
    """The state of a streaming fit: the prepared distance and the sketch."""

    _constant_columns: ConstantColumns | None = None
    _device: str | None = None  # As in `Items`, of the last batch.
    _tensor_device: str | None = None

    def __init__(self, distance: Distance[T], centroid: Centroid[T], k: int, seed: int) -> None:
        # Validate the centroid early if possible: a consumed batch cannot be replayed.
        if not DistanceTraits(distance).prepare:
            _require_mergeable(Objective(wrap_jitted(distance), centroid))
        self._distance = distance
        self._centroid = centroid
        self.k = k
        self._seed = seed
        self._sketch: Sketch | None = None
        self._columns: tuple[Hashable, ...] | None = None
        self._item_count = 0

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        duplicate.__dict__ = self.__dict__ | {"_sketch": copy(self._sketch)}
        return duplicate

    def add_batch(
        self,
        batch: object,
        name: str,
        weights: Weights,
        settings: Settings[T],
        resources: Resources,
    ) -> None:
        """Add the items of a batch. ``name`` is what errors call the batch."""
        items = _read_batch(batch, self._distance, self._columns, name, settings.resolve_device())
        if items is None:
            return
        self._device = items.device
        self._tensor_device = items.tensor_device
        if "_objective" not in vars(self):  # The distance learns from the first batch.
            distance = wrap_jitted(self._distance)
            weights = buffer_weights(weights)
            objective = prepare_objective(
                self._distance, distance, self._centroid, settings, items, weights
            )
            self._objective = _require_mergeable(objective)
        batch_backend = create_backend(self._objective, items, resources)
        backend = batch_backend
        item_weights = exclude_skipped(backend, read_weights(weights, len(backend), items.index))
        weighted_items = items
        if item_weights is not None and not item_weights.all():
            rows = item_weights.nonzero()[0]
            if not len(rows):  # Every item is skipped.
                if self.is_empty:
                    del self._objective  # The distance must learn from a batch that has values.
                return
            backend = backend.take_rows(rows)
            item_weights = item_weights[rows]
            weighted_items = items.take_rows(rows)
        if self._sketch is None:
            self._constant_columns = ConstantColumns(
                self._distance, self._objective.distance, weighted_items
            )
            check_distance(backend)
            self._sketch = Sketch(backend, self.k, np.random.default_rng(self._seed))
        elif self._constant_columns:
            # Checks the number of columns first.
            backend.prepare_centers(self._sketch.centers[:1], "earlier batches", rounds=True)
            self._constant_columns.check_batch(weighted_items, name)
        self._sketch.add_items(backend, drop_unit_weights(item_weights))
        if not self._item_count and settings.has_initial_centers:
            # Validate init with the first batch, not at the end of the stream.
            session = FitSession(
                Problem(batch_backend), items, settings, self._seed, Progress(False)
            )
            session.create_config(self.k, np.random.default_rng(self._seed))
        self._columns = self._columns or items.columns
        self._item_count += len(batch_backend)

    def resume(self, fitted: Predictor[T], weights: Floats, settings: Settings[T]) -> None:
        """Begin with the centers of an earlier fit, each with the weight of its cluster."""
        self._objective = _require_mergeable(
            Objective(fitted.distance, self._centroid, settings.power)
        )
        self._columns = fitted.columns
        self.add_batch(fitted.centers, "centers", weights, settings, Resources())
        self._item_count = self.k

    @property
    def is_empty(self) -> bool:
        """Whether no item has counted yet, so that `build_predictor` cannot be called."""
        return self._sketch is None

    @property
    def power(self) -> float:
        """The power of the distances in the cost. It is known once a batch has been added."""
        return self._objective.power

    def build_predictor(
        self, settings: Settings[T], resources: Resources, progress: Progress
    ) -> Predictor[T]:
        """The best centers for the items so far. More batches may follow."""
        k = self.k
        sketch = copy(self._sketch)
        assert sketch is not None
        if k > self._item_count:
            raise ValueError(
                f"k is {k}, but the batches hold only {self._item_count} items. Decrease k."
            )
        items = Items(sketch.centers, self._columns)
        backend = create_backend(
            self._objective, Items(sketch.centers, device=self._device), resources
        )
        problem = Problem(backend, backend.from_numpy(sketch.weights))
        session = FitSession(problem, items, settings, self._seed, progress)
        run = session.run_restarts(k if settings.has_initial_centers else min(k, len(backend)))
        snapshot = run.result.snapshot
        # Merge the sums: a centroid of centers need not be the centroid of their items.
        sketch.merge_by_label(backend, backend.to_numpy(snapshot.labels))
        warn_if_fewer(backend, snapshot, k)
        predictor = Predictor(sketch.centers, self._objective.distance, self._columns)
        return predictor._with_device(self._tensor_device)

    def compute_cluster_weights(self, predictor: Predictor[T]) -> Floats:
        """The total weight so far that is nearest to each center of ``predictor``."""
        assert self._sketch is not None
        labels = predictor.predict(self._sketch.centers, workers=1)
        return np.bincount(labels, self._sketch.weights, len(predictor.centers)).astype(float)


def fit_batches(
    stream: Stream[T], settings: Settings[T], batches: Iterable[object]
) -> Predictor[T]:
    """Add batches to a stream, and find its centers. An error says which batch it is about."""
    _check_streamable(settings, batches)
    with open_resources(settings) as (resources, progress):
        progress.begin_stage("batches")
        for batch_index, batch in enumerate(batches):
            name = f"batches[{batch_index}]"
            with _annotate_errors(name):
                stream.add_batch(
                    unpack_batch(batch, batches, name), name, None, settings, resources
                )
            progress.advance()
        if stream.is_empty:
            raise ValueError("batches holds no items. If it is an iterator, it may be exhausted.")
        return stream.build_predictor(settings, resources, progress)


def fit_batch(
    stream: Stream[T], settings: Settings[T], batch: object, weights: Weights
) -> Predictor[T]:
    """Add the estimator's ``X`` to a stream, and find its centers."""
    with open_resources(settings) as (resources, progress):
        progress.begin_stage("batches")
        stream.add_batch(batch, "X", weights, settings, resources)
        if stream.is_empty:
            raise ValueError("The distance skips every item of X. Begin with another batch.")
        return stream.build_predictor(settings, resources, progress)


def _check_streamable(settings: Settings[T], batches: object) -> None:
    if settings.trim:
        raise ValueError(
            f"trim is {settings.trim}, but a stream cannot tell outliers from the first items of a "
            "new cluster. Leave trim out, or use fit."
        )
    if settings.max_calls is not None:
        raise ValueError(
            "max_calls was given, but a stream must measure every batch, however many there are. "
            "Leave it out, or use fit."
        )
    is_table = len(getattr(batches, "shape", ())) == 2
    if is_table or isinstance(batches, str | bytes | Mapping) or not isinstance(batches, Iterable):
        raise TypeError(
            f"batches must be an iterable of batches, but is the {type(batches).__name__} "
            f"{format_value(batches)}. Use fit, or split it, as with numpy.array_split."
        )


def _require_mergeable(objective: Objective) -> Objective:
    """The objective, or an error if its centroid is not `Mergeable`."""
    if objective.terms is None:
        name = get_name(objective.centroid)
        raise ValueError(
            f"A stream keeps only sums, but the centroid {name} cannot be merged from them. Use "
            "Mean, SphericalMean or GeographicMean; give it the methods terms and finish; or use "
            "fit on a sample."
        )
    return objective


def _read_batch(
    batch: object,
    distance: object,
    columns: tuple[Hashable, ...] | None,
    name: str,
    device: str | None,
) -> Items | None:
    """A batch's items, or `None` if it has none."""
    if is_dask(batch):
        raise TypeError(f"{name} is a Dask collection. Compute it first, or pass it to fit.")
    if getattr(batch, "shape", ())[:1] == (0,):  # An empty DataFrame may lack the columns.
        return None
    items = read_items(batch, distance, columns, name, device=device)
    return None if is_empty(items) else items


@contextmanager
def _annotate_errors(name: str) -> Iterator[None]:
    """Add the batch's name to errors, preserving their types and causes."""
    try:
        yield
    except BadItemError as error:
        if error.where != "items":
            raise
        raise relocate_error(error, name) from error.__cause__
    except Exception as error:
        if name not in str(error):
            if type(error) in (ValueError, FunctionError):
                error.args = (f"In {name}: {error}",)
            else:
                error.add_note(f"This happened in {name}.")
        raise
