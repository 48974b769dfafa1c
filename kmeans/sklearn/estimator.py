"""The estimator: scikit-learn's methods and attributes, on a model."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Literal, Self, SupportsFloat, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from kmeans.algorithms.problem import Refine
from kmeans.arithmetic.trimming import find_outliers
from kmeans.capabilities.traits import CentroidTraits
from kmeans.data.arguments import check_choice, check_integer
from kmeans.data.items import to_object_array
from kmeans.data.tensors import DeviceLike, TensorT, get_device, to_host, to_tensor
from kmeans.data.vectors import as_matrix
from kmeans.data.weights import Weights, read_weights
from kmeans.fitting.options import Settings
from kmeans.fitting.stream import Stream, fit_batch
from kmeans.model import ParallelKMeans
from kmeans.protocols import Centroid, Floats, Ints
from kmeans.results.clustering import Clustering
from kmeans.results.migrations import register_removed_modules, upgrade_estimator
from kmeans.results.predictor import Predictor
from kmeans.results.profile import Profile
from kmeans.sklearn.inputs import InputValidator, broadcast_weights, count_samples
from kmeans.sklearn.messages import (
    rename_error_arguments,
    suppress_fewer_clusters_warning,
    warn_fewer_clusters,
)
from kmeans.sklearn.parameters import (
    convert_init,
    convert_n_init,
    convert_n_jobs,
    convert_random_state,
    resolve_functions,
)
from kmeans.sklearn.predictor_cache import create_empty_clustering, get_cached_predictor
from kmeans.sklearn.tags import accepts_nan, accepts_sparse, get_preserved_dtypes

register_removed_modules()


def _can_stream(estimator: "KMeans") -> bool:
    """Tools such as ``learning_curve`` look for ``partial_fit``, so it is absent if unusable."""
    _, centroid = resolve_functions(estimator.distance, estimator.centroid)
    has_size_limits = estimator.min_size is not None or estimator.max_size is not None
    if estimator.trim or has_size_limits or CentroidTraits(centroid).terms is None:
        raise AttributeError(
            "partial_fit keeps only sums, so it needs a centroid such as Mean, and takes no trim "
            "or size limits. Use fit."
        )
    return True


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, InputValidator):  # type: ignore[misc]
    """k-means with scikit-learn's interface, and with any distance and centroid.

    ``X`` is an array, a sparse matrix or a DataFrame; or any sequence of items that ``distance``
    takes. It is never changed, and the fitted estimator does not keep it.

    Args:
        n_clusters: How many centers to find.
        init: ``"k-means++"``, ``"random"``, ``"farthest"``, ``"bisecting"``, the starting centers,
            or a function ``init(X, n_clusters, random_state)`` that returns them. By default
            k-means++; but a large fit starts from centers that it trains on a sample, or top down.
        n_init: How many independent runs to make; the lowest inertia wins. ``"auto"`` is 10 for
            ``"random"`` or a function, and otherwise 1.
        max_iter: The most center updates in one Lloyd run.
        tol: Stop once a pass exchanges no more than this fraction of the average cluster's weight.
            By default 0.001, or more from trained centers. In scikit-learn it bounds the centers'
            movement instead. In both, 0 is exact.
        verbose: If true, show a progress bar. Otherwise nothing is printed.
        random_state: An integer, a NumPy ``RandomState`` or ``Generator``, or `None` for NumPy's
            global state. An integer gives the result that it does as a model's ``seed``.
        copy_x: Has no effect.
        algorithm: Has no effect: ``"lloyd"`` and ``"elkan"`` are two ways to one result.
        distance: ``distance(item, center)``; by default `Euclidean`.
        centroid: ``centroid(items)``. By default it is the built-in one that suits the distance,
            such as `Median` for `Manhattan` or `DBA` for `DTW`, and otherwise `Medoid`.
        refine: As for `ParallelKMeans`. ``"none"`` is plain Lloyd, which scikit-learn runs.
        train_size: Find the centers on at most this many items; ``labels_`` covers them all.
        trim: The fraction of the weight to set aside as outliers, farthest first. They have -1 in
            ``labels_``, and no part in ``inertia_`` or `score`. `predict` never gives -1.
        min_size, max_size: Limits on each cluster's count of items, or sum of ``sample_weight``:
            one number, or one for each. They hold for ``labels_``, but not for `predict`.
        n_jobs: `None` or -1 for the usable cores, if the job outweighs their startup cost; n for n
            workers; -2 for all cores but one, and so on. It never changes the result.
        device: The torch device of a fit, as for `ParallelKMeans`. For a tensor ``X``, results are
            tensors on its device. The attributes are pickled as arrays.

    Attributes:
        cluster_centers_: An array with a row, or an object, for each center. Its columns are in
            the order of ``X``. With fewer distinct items than ``n_clusters``, the last center is
            repeated, with a ``ConvergenceWarning``.
        labels_: The index of each item's center, or -1 for an outlier.
        inertia_: The sum of weight × distance ** ``power_``.
        n_iter_: The passes of the best run, before its refinement. As in scikit-learn, it takes
            one more to see that no label changes.
        n_steps_: How many batches `partial_fit` has taken.
        distance_: The distance, with whatever it learned from ``X``.
        power_: 2 for the default distance and centroid; see `ParallelKMeans`.
        n_features_in_: How many columns ``X`` had, if it was a table.
        feature_names_in_: Their names, if they were all strings.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | ArrayLike | Sequence[Any] | Callable[..., Any] | None = None,
        n_init: int | Literal["auto"] = "auto",
        max_iter: int = Settings.max_passes,
        tol: float | None = None,
        verbose: int = 0,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        copy_x: bool = True,
        algorithm: Literal["lloyd", "elkan"] = "lloyd",
        distance: Callable[[Any, Any], SupportsFloat] | None = None,
        centroid: Centroid[Any] | None = None,
        refine: Refine | None = None,
        train_size: int | None = None,
        trim: float = Settings.trim,
        min_size: ArrayLike | None = None,
        max_size: ArrayLike | None = None,
        n_jobs: int | None = None,
        device: str | DeviceLike | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.distance = distance
        self.centroid = centroid
        self.refine = refine
        self.n_jobs = n_jobs
        self.device = device
        self.train_size = train_size
        self.trim = trim
        self.min_size = min_size
        self.max_size = max_size

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centers. A weight counts as that many repeats, and ``y`` is ignored."""
        k = check_integer("n_clusters", self.n_clusters, 1)
        model = self._build_model()
        items = self._read_fit_input(X, model.distance)
        sample_count = count_samples(items, k)
        with rename_error_arguments(), suppress_fewer_clusters_warning():
            weights = broadcast_weights(sample_weight, sample_count, X)
            result = model.fit(
                k, items, weights=weights, min_size=self.min_size, max_size=self.max_size
            )._to_host()
        self._store_predictor(result.predictor, k, get_device(X))
        self._stream: Stream[Any] | None = None
        # Each cluster's weight, with which a later `partial_fit` begins.
        totals = np.bincount(result.labels + 1, result.weights, k + 1)
        self._cluster_weights = totals[1:].astype(float)
        self.n_steps_ = 0
        self.labels_: Ints = to_tensor(result.labels.copy(), get_device(X))
        self.inertia_ = result.cost
        self.power_ = result.power
        passes = [record for record in result.history if record.stage == "lloyd"]
        needs_one_more = bool(passes and passes[-1].moved and not passes[-1].reassigned)
        self.n_iter_ = min(len(passes) + needs_one_more, self.max_iter)
        return self

    @available_if(_can_stream)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Update the centers with one more batch. The first needs ``n_clusters`` items.

        Earlier items count as much as these, in a summary whose size is bounded: see
        `ParallelKMeans.fit_stream`. After `fit`, each cluster counts as its center, with its
        weight, as it does after unpickling. ``labels_`` and ``inertia_`` are those of this batch.
        """
        k = check_integer("n_clusters", self.n_clusters, 1)
        model = self._build_model()
        is_first = not self.__sklearn_is_fitted__()
        settings = model._settings
        items = self._read_fit_input(X, model.distance) if is_first else self._read_input(X)
        sample_count = count_samples(items, k if is_first else 1)
        if not is_first and k != len(self.cluster_centers_):
            raise ValueError(
                f"n_clusters is now {k}, but was {len(self.cluster_centers_)}. Use fit."
            )
        # A copy, so that a bad batch changes nothing.
        stream = None if is_first else copy(self._stream)
        if stream is None:
            stream = Stream(model.distance, model.centroid, k, settings.draw_seed(model.distance))
            if not is_first:
                stream.resume(self._get_predictor(), self._cluster_weights, settings)
        if not is_first:  # So that each cluster keeps its label.
            refine = self.refine or "quick"
            settings = replace(settings, init=self._get_centers(), restarts=1, refine=refine)
        weights = broadcast_weights(sample_weight, sample_count, X)
        with rename_error_arguments(), suppress_fewer_clusters_warning():
            predictor = fit_batch(stream, settings, items, weights)
        self._store_predictor(predictor, k, get_device(X))
        self._stream = stream
        self.n_steps_ = 1 if is_first else self.n_steps_ + 1
        self.power_ = stream.power
        self.n_iter_ = self.n_steps_
        self.labels_, self.inertia_ = self._evaluate(predictor, X, items, weights)
        return self

    @overload
    def predict(self, X: TensorT) -> TensorT: ...
    @overload
    def predict(self, X: ArrayLike | Iterable[object]) -> Ints: ...
    def predict(self, X: Any) -> Any:
        """The index of each item's nearest center; of equally near ones, the first."""
        with rename_error_arguments():
            labels = self._get_predictor().predict(
                self._read_input(X), workers=convert_n_jobs(self.n_jobs)
            )
        return to_tensor(labels, get_device(X))

    @overload
    def transform(self, X: TensorT) -> TensorT: ...
    @overload
    def transform(self, X: ArrayLike | Iterable[object]) -> Floats: ...
    def transform(self, X: Any) -> Any:
        """The distance from each item to each center, as an items × centers array."""
        with rename_error_arguments():
            distances = self._get_predictor().transform(
                self._read_input(X), workers=convert_n_jobs(self.n_jobs)
            )
        return to_tensor(distances, get_device(X))

    @overload
    def fit_predict(
        self, X: TensorT, y: object = ..., sample_weight: ArrayLike | None = ...
    ) -> TensorT: ...
    @overload
    def fit_predict(
        self,
        X: ArrayLike | Iterable[object],
        y: object = ...,
        sample_weight: ArrayLike | None = ...,
    ) -> Ints: ...
    def fit_predict(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Any:
        """`fit`, and return ``labels_``."""
        return self.fit(X, sample_weight=sample_weight).labels_

    @overload
    def fit_transform(
        self, X: TensorT, y: object = ..., sample_weight: ArrayLike | None = ...
    ) -> TensorT: ...
    @overload
    def fit_transform(
        self,
        X: ArrayLike | Iterable[object],
        y: object = ...,
        sample_weight: ArrayLike | None = ...,
    ) -> Floats: ...
    def fit_transform(
        self, X: Any, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Any:
        """`fit`, and `transform` the same items."""
        X = list(X) if isinstance(X, Iterator) else X  # It is read twice.
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def score(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Minus the inertia of these items around the fitted centers, so that higher is better."""
        with rename_error_arguments():
            _, inertia = self._evaluate(
                self._get_predictor(), X, self._read_input(X), sample_weight
            )
        return -inertia

    def assign(self, X: Any, sample_weight: ArrayLike | None = None) -> Clustering[Any]:
        """The `Clustering` of ``X`` under the fitted centers, which `kmeans.plot` takes.

        ``trim``, ``min_size`` and ``max_size`` apply, as they do to ``labels_``.
        """
        predictor = self._get_predictor()
        workers = convert_n_jobs(self.n_jobs)
        fitted = create_empty_clustering(predictor, self.power_, self.trim, workers)
        with rename_error_arguments():
            items = self._read_input(X)
            weights = broadcast_weights(sample_weight, count_samples(items, 1), X)
            return fitted.assign(
                items, weights=weights, min_size=self.min_size, max_size=self.max_size
            )._with_device(get_device(X))

    def describe(
        self,
        X: Any,
        table: object = None,
        *,
        names: Iterable[Hashable] | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Profile:
        """`assign`, and then `Clustering.describe`: how each cluster differs from all of ``X``."""
        return self.assign(X, sample_weight).describe(table, names=names)

    def warm_up(self) -> None:
        """`Predictor.warm_up`: compile or load the kernels, so that no later call stalls."""
        self._get_predictor().warm_up()

    def __getstate__(self) -> dict[str, object]:
        state = {name: to_host(value) for name, value in super().__getstate__().items()}
        stream = state.get("_stream")
        if stream:  # Its summary may hold items verbatim.
            state["_stream"] = None
            if self.__sklearn_is_fitted__():
                state["_cluster_weights"] = stream.compute_cluster_weights(self._get_predictor())
        return state

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(upgrade_estimator(state, Stream))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "distance_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        distance, centroid = resolve_functions(self.distance, self.centroid)
        tags.input_tags.allow_nan = accepts_nan(distance)
        tags.input_tags.sparse = accepts_sparse(distance, centroid)
        tags.transformer_tags.preserves_dtype = get_preserved_dtypes(distance)
        return tags

    @property
    def _n_features_out(self) -> int:
        """The output column count, which `ClassNamePrefixFeaturesOutMixin` requires."""
        return len(self.cluster_centers_)

    def _store_predictor(self, predictor: Predictor[Any], k: int, device: str | None) -> None:
        """Store the prepared distance and the centers, padded to k."""
        centers = predictor._with_device(None).centers
        if len(centers) < k:
            warn_fewer_clusters(len(centers), k)
        centers += centers[-1:] * (k - len(centers))
        self.cluster_centers_: NDArray[Any] = (
            as_matrix(centers) if self._takes_vectors else to_object_array(centers)
        )
        if self._reverses_columns:
            self.cluster_centers_ = self.cluster_centers_[:, ::-1].copy()
        if self._takes_vectors:
            self.cluster_centers_ = to_tensor(self.cluster_centers_, device)
        self.distance_ = predictor.distance
        self._columns = predictor.columns

    def _get_centers(self) -> NDArray[Any]:
        """``cluster_centers_``, with the columns in the predictor's order."""
        centers: NDArray[Any] = to_host(self.cluster_centers_)
        return np.flip(centers, 1) if self._reverses_columns else centers

    def _evaluate(
        self, predictor: Predictor[Any], X: Any, items: Any, sample_weight: Weights
    ) -> tuple[Ints, float]:
        """The labels and the inertia of ``items``, which were read from ``X``."""
        neighbors = predictor.nearest(items, 1, workers=convert_n_jobs(self.n_jobs))
        labels, nearest = map(to_host, neighbors)
        distances = nearest[:, 0]
        weights = read_weights(broadcast_weights(sample_weight, len(labels), X), len(labels))
        costs = distances.astype(np.float64) ** self.power_
        if self.trim:
            costs[find_outliers(distances, weights, self.trim)] = 0
        inertia = float((costs if weights is None else costs * weights).sum())
        return to_tensor(labels[:, 0], get_device(X)), inertia

    def _build_model(self) -> ParallelKMeans[Any]:
        check_choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        return ParallelKMeans(
            *resolve_functions(self.distance, self.centroid),
            seed=convert_random_state(self.random_state),
            init=convert_init(self.init),
            refine=self.refine,
            restarts=convert_n_init(self.n_init, self.init),
            max_passes=check_integer("max_iter", self.max_iter, 1),
            tol=self.tol,
            train_size=self.train_size,
            trim=self.trim,
            workers=convert_n_jobs(self.n_jobs),
            device=self.device,
            progress=bool(self.verbose),
        )

    def _get_predictor(self) -> Predictor[Any]:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return get_cached_predictor(self, self._get_centers(), self.distance_, self._columns)
