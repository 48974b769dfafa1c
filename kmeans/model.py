"""The model: a distance, a centroid and the settings to cluster with them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Generic, Unpack, cast, overload

from kmeans.data.arguments import check_integer, read_bounded
from kmeans.data.size_constraints import SizeOptions, check_keywords
from kmeans.data.tables import Table
from kmeans.data.tensors import LoaderLike, TensorT
from kmeans.data.weights import Weights
from kmeans.errors import format_value, get_name
from kmeans.evaluation.select_k import select_k, validate_ks
from kmeans.evaluation.stability import (
    CONSTRAINED_STABILITY_MESSAGE,
    DEFAULT_RESAMPLE_COUNT,
    evaluate_stability,
)
from kmeans.fitting.batch import fit_datasets, fit_items
from kmeans.fitting.options import Options, Settings
from kmeans.fitting.radius import check_radius_options, fit_by_radius
from kmeans.fitting.session import FitSession
from kmeans.fitting.setup import FitOptions, check_model_arguments, open_session
from kmeans.fitting.stream import Stream, fit_batches
from kmeans.protocols import Centroid, Distance, DistanceFunction, Floats, T, Vector
from kmeans.results.batch import ClusteringBatch
from kmeans.results.choice import Criterion, KChoice
from kmeans.results.clustering import Clustering
from kmeans.results.predictor import Predictor, Rows
from kmeans.results.stability import Stability


class ParallelKMeans(Generic[T]):
    """k-means for items of any type. It holds only settings, so threads can share it.

    Args:
        distance: ``distance(item, center)``, a finite number that is not negative. It may
            be an ``async def`` function.
        centroid: ``centroid(items)``, the center of a non-empty list of items. If it has a
            parameter named ``weights``, that receives their weights.
        seed: An integer, or a NumPy generator to draw one from. One seed gives one result, to
            the bit, for any ``workers`` or ``executor``.
        init: ``"k-means++"``, ``"random"``, ``"farthest"``, ``"bisecting"``, k starting centers,
            or a function ``init(items, k, rng)`` that returns them. By default k-means++; but a
            large fit trains its start on a sample or top down, and one column is solved exactly.
        refine: ``"none"`` for plain Lloyd, ``"quick"`` to relocate misplaced centers, ``"deep"``
            to search for the optimum. By default quick, but none where ``init`` is the centers.
        restarts: How many independent runs to make; the lowest cost wins. By default 1.
        max_passes: The maximum center updates in one Lloyd run; by default 300.
        max_calls: The maximum distance calls. The fit then ends with its best complete result.
        tol: Stop once a pass exchanges no more than this fraction of the mean cluster weight;
            by default 0.001, or more from trained centers. With 0, until nothing changes.
        train_size: Find the centers on at most this many items; then label and cost them all.
        power: The cost is the sum of weight × distance ** power. By default it is what the
            centroid declares for the distance, and otherwise 1.
        trim: The fraction of the weight to exclude as outliers, with label -1; by default 0.
        workers: 1 for this process alone, or n for n workers. By default, the usable cores,
            if the job outweighs their startup and can be pickled. For an ``async def`` distance,
            the maximum calls in flight; by default 16.
        executor: A `concurrent.futures.Executor` or a Dask client to use, and not shut down.
        device: The torch device for dense vectors, under `Euclidean` with `Mean` or `Cosine` with
            `SphericalMean`; by default, that of a tensor. ``"cpu"`` uses the numba kernels.
        memory: The budget in bytes for bounds and other caches; by default 256 MiB.
        progress: Whether to show a bar. By default, on a terminal or notebook after two seconds.
        on_pass: Called with each `Pass`; in a small Euclidean fit, after the run. Returning `True`
            stops the fit with a valid result: that of this pass, or of its refinement trial.
    """

    def __init__(
        self,
        distance: DistanceFunction[T],
        centroid: Centroid[T] | Callable[[list[T], Floats], T],
        **options: Unpack[Options[T]],
    ) -> None:
        check_model_arguments(distance, centroid, options)
        if isinstance(init := options.get("init"), Iterator):
            options["init"] = read_bounded(init, "init")
        elif not isinstance(init, Iterable) and (table := Table.from_items(init, "init")):
            options["init"] = cast("list[T]", table)  # Arrow's own tables are not iterable.
        self.distance = cast("Distance[T]", distance)
        self.centroid = cast("Centroid[T]", centroid)
        self._options = options
        self._settings = Settings(**options)

    @overload
    def run(
        self: "ParallelKMeans[Vector]", k: int, items: TensorT, **limits: Unpack[FitOptions[Vector]]
    ) -> list[TensorT]: ...
    @overload
    def run(
        self: "ParallelKMeans[Vector]", k: int, items: Rows, **limits: Unpack[FitOptions[Vector]]
    ) -> list[Vector]: ...
    @overload
    def run(self, k: int, items: Iterable[T], **limits: Unpack[FitOptions[T]]) -> list[T]: ...
    def run(self, k: int, items: Any, **limits: Unpack[FitOptions[Any]]) -> list[Any]:
        """The centers of `fit`."""
        return self.fit(k, items, **limits).centers

    @overload
    def fit(
        self: "ParallelKMeans[Vector]",
        k: int,
        items: TensorT,
        *,
        weights: Weights = ...,
        **limits: Unpack[FitOptions[Vector]],
    ) -> Clustering[TensorT]: ...
    @overload
    def fit(
        self: "ParallelKMeans[Vector]",
        k: int,
        items: Rows,
        *,
        weights: Weights = ...,
        **limits: Unpack[FitOptions[Vector]],
    ) -> Clustering[Vector]: ...
    @overload
    def fit(
        self, k: int, items: Iterable[T], *, weights: Weights = ..., **limits: Unpack[FitOptions[T]]
    ) -> Clustering[T]: ...
    def fit(
        self, k: int, items: Any, *, weights: Weights = None, **limits: Unpack[FitOptions[Any]]
    ) -> Clustering[Any]:
        """Cluster the items around k centers. The items of an array or a DataFrame are its rows.

        A weight counts as that many repeats; a pandas Series of them is matched to pandas items by
        index. With fewer than k distinct items, the result has one center for each, and a
        `FewerClustersWarning` is issued.

        Keyword Args:
            min_size, max_size: Limits on each cluster's load: one number, or one for each
                cluster. An item may then not get its nearest center. Outliers have no load.
            loads: What each item adds to that load; by default its weight, else 1.
            fixed: Centers that never move. They come first, and count towards k.
            candidates: With `Medoid`, the only values that the other centers may take.
        """
        k = check_integer("k", k, 1)
        return fit_items(self.distance, self.centroid, self._settings, k, items, weights, limits)

    @overload
    def fit_many(
        self: "ParallelKMeans[Vector]",
        k: int,
        datasets: TensorT | Sequence[TensorT],
        *,
        weights: Iterable[Weights] | None = ...,
    ) -> ClusteringBatch[TensorT]: ...
    @overload
    def fit_many(
        self: "ParallelKMeans[Vector]",
        k: int,
        datasets: Iterable[Rows],
        *,
        weights: Iterable[Weights] | None = ...,
    ) -> ClusteringBatch[Vector]: ...
    @overload
    def fit_many(
        self, k: int, datasets: Iterable[Iterable[T]], *, weights: Iterable[Weights] | None = ...
    ) -> ClusteringBatch[T]: ...
    def fit_many(
        self, k: int, datasets: object, *, weights: Iterable[Weights] | None = None
    ) -> ClusteringBatch[Any]:
        """`fit` each of many data sets: a B × N × D array, or item collections of any sizes.

        Each result equals that of `fit` with the same seed. So every option, such as ``init``,
        ``max_calls`` or ``on_pass``, applies to each data set separately, and a distance that
        learns does so from each. ``weights`` has a sequence, or `None`, for each data set. An
        error or a warning names the index of its data set.
        """
        k = check_integer("k", k, 1)
        return fit_datasets(self.distance, self.centroid, self._settings, k, datasets, weights)

    @overload
    def fit_radius(
        self: "ParallelKMeans[Vector]", radius: float, items: TensorT
    ) -> Clustering[TensorT]: ...
    @overload
    def fit_radius(
        self: "ParallelKMeans[Vector]", radius: float, items: Rows
    ) -> Clustering[Vector]: ...
    @overload
    def fit_radius(self, radius: float, items: Iterable[T]) -> Clustering[T]: ...
    def fit_radius(self, radius: float, items: Any) -> Clustering[Any]:
        """Cluster the items so that each is at most ``radius`` from its nearest center.

        The centers are items: in input order, each that no earlier center covers. The centroid
        sets only the power of the cost. ``init``, ``refine``, ``restarts``, ``train_size``,
        ``trim`` and ``on_pass`` are refused, and too few ``max_calls`` are an error.
        """
        check_radius_options(radius, self._settings)
        with self._open_session(items, None, {}, moves_centers=False) as session:
            return fit_by_radius(session, float(radius))

    @overload
    def assign(
        self: "ParallelKMeans[Vector]",
        centers: Rows,
        items: TensorT,
        *,
        weights: Weights = ...,
        **limits: Unpack[SizeOptions],
    ) -> Clustering[TensorT]: ...
    @overload
    def assign(
        self: "ParallelKMeans[Vector]",
        centers: Rows,
        items: Rows,
        *,
        weights: Weights = ...,
        **limits: Unpack[SizeOptions],
    ) -> Clustering[Vector]: ...
    @overload
    def assign(
        self,
        centers: Iterable[T],
        items: Iterable[T],
        *,
        weights: Weights = ...,
        **limits: Unpack[SizeOptions],
    ) -> Clustering[T]: ...
    def assign(
        self, centers: Any, items: Any, *, weights: Weights = None, **limits: Unpack[SizeOptions]
    ) -> Clustering[Any]:
        """The clustering that given centers make of the items. No center moves or is dropped.

        ``min_size``, ``max_size`` and ``loads`` are as for `fit`. A distance that learns does so
        from these items. To keep what it learned in a fit, use `Clustering.assign`.
        """
        check_keywords(limits, SizeOptions.__optional_keys__)
        sizes = cast("FitOptions[T]", limits)
        with self._open_session(items, weights, sizes, moves_centers=False) as session:
            given = session.read_centers(centers, "centers")
            return session.create_result(session.assign_centers(given), len(given))

    @overload
    def choose_k(
        self: "ParallelKMeans[Vector]",
        ks: Iterable[int],
        items: TensorT,
        *,
        weights: Weights = ...,
        criterion: Criterion | None = ...,
        sample: int | None = ...,
        **limits: Unpack[FitOptions[Vector]],
    ) -> KChoice[TensorT]: ...
    @overload
    def choose_k(
        self: "ParallelKMeans[Vector]",
        ks: Iterable[int],
        items: Rows,
        *,
        weights: Weights = ...,
        criterion: Criterion | None = ...,
        sample: int | None = ...,
        **limits: Unpack[FitOptions[Vector]],
    ) -> KChoice[Vector]: ...
    @overload
    def choose_k(
        self,
        ks: Iterable[int],
        items: Iterable[T],
        *,
        weights: Weights = ...,
        criterion: Criterion | None = ...,
        sample: int | None = ...,
        **limits: Unpack[FitOptions[T]],
    ) -> KChoice[T]: ...
    def choose_k(
        self,
        ks: Iterable[int],
        items: Any,
        *,
        weights: Weights = None,
        criterion: Criterion | None = None,
        sample: int | None = None,
        **limits: Unpack[FitOptions[Any]],
    ) -> KChoice[Any]:
        """Cluster the items for each k, report every criterion, and pick the best k by one.

        Each k starts from the clustering before it, with some clusters split in two, so
        ``choice[k]`` need not equal ``fit(k)``. ``init`` starts the smallest k, any that is over
        twice the one before, and the ``restarts``. If ``on_pass`` stops a run, no larger k is
        tried. The result holds a label and a distance for each item and each k.

        Args:
            ks: The values to try, in any order. 1 has no score, so it wins only if no other has.
            items: As for `fit`.
            weights: As for `fit`.
            criterion: ``"variance_ratio"``, ``"silhouette"``, ``"elbow"`` or ``"stability"``: see
                `Scores`. By default the variance ratio where the power is 2, else the silhouette.
            sample: The maximum items to compute silhouettes on, as in `Clustering.silhouettes`.
            limits: As for `fit`. A k that cannot meet them is skipped, and each starts afresh.
        """
        ks = validate_ks(ks, criterion)
        sample = None if sample is None else check_integer("sample", sample, 2)
        if self._settings.has_initial_centers and len(ks) > 1:
            raise ValueError(
                "init gives the centers for one k, but choose_k tries several. "
                "Leave it out, or give a seeding function."
            )
        with self._open_session(items, weights, limits) as session:
            return select_k(session, ks, criterion, sample)

    @overload
    def stability(
        self: "ParallelKMeans[Vector]",
        k: int,
        items: TensorT,
        *,
        weights: Weights = ...,
        resamples: int = ...,
    ) -> Stability[TensorT]: ...
    @overload
    def stability(
        self: "ParallelKMeans[Vector]",
        k: int,
        items: Rows,
        *,
        weights: Weights = ...,
        resamples: int = ...,
    ) -> Stability[Vector]: ...
    @overload
    def stability(
        self, k: int, items: Iterable[T], *, weights: Weights = ..., resamples: int = ...
    ) -> Stability[T]: ...
    def stability(
        self,
        k: int,
        items: Any,
        *,
        weights: Weights = None,
        resamples: int = DEFAULT_RESAMPLE_COUNT,
        **unknown: object,
    ) -> Stability[Any]:
        """`fit`, then measure how well each cluster recurs in fits of random halves of the items.

        Whole-number weights are repeats, each of which is drawn or not. The distance learns
        once, from all the items, and ``on_pass`` is called only for the first fit.
        """
        if unknown:
            is_constraint = min(unknown) in FitOptions.__optional_keys__
            reason = f" {CONSTRAINED_STABILITY_MESSAGE}" if is_constraint else ""
            raise TypeError(f"stability has no keyword {min(unknown)!r}.{reason}")
        k = check_integer("k", k, 1)
        resamples = check_integer("resamples", resamples, 1)
        with self._open_session(items, weights, {}) as session:
            session.check_k(k)
            return evaluate_stability(session, k, resamples)

    @overload
    def fit_stream(
        self: "ParallelKMeans[Vector]", k: int, batches: Sequence[TensorT] | Iterator[TensorT]
    ) -> Predictor[TensorT]: ...
    @overload
    def fit_stream(self, k: int, batches: LoaderLike) -> Predictor[Any]: ...
    @overload
    def fit_stream(
        self: "ParallelKMeans[Vector]", k: int, batches: Iterable[Rows]
    ) -> Predictor[Vector]: ...
    @overload
    def fit_stream(self, k: int, batches: Iterable[Iterable[T]]) -> Predictor[T]: ...
    def fit_stream(self, k: int, batches: Any) -> Predictor[Any]:
        """Learn k centers in one pass over batches of any size and order, in bounded memory.

        The centroid must be `Mergeable`. Items are summed into micro-clusters, a few for each
        center (fewer under a small ``memory``), which are clustered at the end as by `fit`: that is
        where ``init``, ``refine``, ``restarts``, ``max_passes``, ``tol`` and ``on_pass`` apply.
        Each center is then the centroid of the items in its micro-clusters. ``trim`` and
        ``max_calls`` are refused.

        No batch is kept, so its buffer can be reused. Tables are matched to the first by
        column name. A `Prepared` distance learns from the first batch that has items.
        """
        k = check_integer("k", k, 1)
        seed = self._settings.draw_seed(self.distance)
        return fit_batches(Stream(self.distance, self.centroid, k, seed), self._settings, batches)

    def _open_session(
        self,
        items: object,
        weights: Weights,
        constraints: FitOptions[T],
        moves_centers: bool = True,
    ) -> AbstractContextManager[FitSession[T]]:
        return open_session(
            self.distance,
            self.centroid,
            self._settings,
            items,
            weights,
            constraints,
            moves_centers=moves_centers,
        )

    def __repr__(self) -> str:
        functions = (get_name(f) for f in (self.distance, self.centroid))
        keywords = (f"{name}={format_value(value)}" for name, value in self._options.items())
        return f"ParallelKMeans({', '.join([*functions, *keywords])})"
