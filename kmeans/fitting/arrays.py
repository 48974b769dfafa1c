"""Fits of small arrays without a session, whose setup would take longer than the fit.

The results are those of a session. Any input that is invalid or unusual is left to one.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, TypeGuard

import numpy as np
from numpy.typing import NDArray

from kmeans.algorithms.problem import RunConfig, Start
from kmeans.backends import Resources
from kmeans.backends.small_runs import SmallProblem, SmallRun
from kmeans.capabilities.objective import Objective
from kmeans.capabilities.traits import is_immutable
from kmeans.data.items import Items
from kmeans.data.tensors import is_tensor, to_host
from kmeans.data.vectors import as_matrix, get_float_dtype
from kmeans.data.weights import Weights, read_weights
from kmeans.fitting.options import Settings
from kmeans.fitting.small import is_small, supports_settings
from kmeans.protocols import Centroid, Distance, Floats, Ints, T
from kmeans.results.clustering import Clustering
from kmeans.results.fingerprint import ModificationDetector
from kmeans.results.history import Pass, make_read_only
from kmeans.results.predictor import Predictor

_get_cached_objective: Callable[..., Objective] = lru_cache(maxsize=8)(Objective)


@dataclass
class SmallResult(Generic[T]):
    """A compiled run of an array. It is a `DeferredClustering`."""

    run: SmallRun
    problem: SmallProblem
    distance: Distance[T]
    power: float
    settings: Settings[T]
    seed: int
    _device: str | None
    """That of the items, if they are a tensor."""

    @property
    def center_matrix(self) -> Floats:
        return self.run.centers

    @property
    def _labels(self) -> Ints:
        return self.run.labels

    @property
    def cost(self) -> float:
        return self.run.cost

    def build(self) -> Clustering[T]:
        """The result, whose items may have been modified since the run."""
        from kmeans.kernels.checksum import compute_row_checksums

        matrix = as_matrix(self.problem.matrix)
        [checksum] = compute_row_checksums(matrix, np.array([0, len(matrix)]))
        return self.create_clustering(was_modified=checksum != self.run.checksum)

    def create_clustering(self, *, was_modified: bool) -> Clustering[T]:
        """The result, as `FitSession.create_result` makes it."""
        run = self.run
        items = Items(make_read_only(self.problem.matrix.view()), tensor_device=self._device)
        predictor = Predictor(run.centers, self.distance)
        detector = ModificationDetector(items, predictor, run.labels, run.distances, was_modified)
        return Clustering(
            predictor=predictor,
            labels=run.labels,
            distances=run.distances,
            weights=self.problem.weights,
            cost=run.cost,
            power=self.power,
            stop_reason=run.stop_reason,
            history=tuple(_generate_passes(run)),
            distance_calls=run.distance_calls,
            seed=self.seed,
            _initial_centers=run.history[0],
            _items=items,
            _distance_cache=None,
            _trim=0.0,
            _workers=1 if self.settings.workers == 1 else None,
            _detector=detector,
        )


def fit_small_arrays(
    distance: Distance[T],
    centroid: Centroid[T],
    settings: Settings[T],
    k: int,
    datasets: Sequence[tuple[object, Weights]],
    resources: Resources,
    *,
    is_deferred: bool,
) -> dict[int, SmallResult[T]]:
    """The results for those data sets, each with its weights, that need no session, by index."""
    # Binding another centroid may run the caller's code, which needs a prepared distance.
    is_built_in = is_immutable(centroid)
    if settings.on_pass or settings.max_calls or settings.device or not is_built_in:
        return {}
    groups = _group_problems(datasets, k, settings)
    if not groups:
        return {}
    create_objective = _get_cached_objective if is_immutable(distance) else Objective
    objective = create_objective(distance, centroid, settings.power)
    if not supports_settings(objective, settings):
        return {}
    from kmeans.algorithms.small import solve_small_problems

    seed = settings.draw_seed(distance)
    results = {}
    for (_, feature_count), group in groups.items():
        start = None
        if settings.has_initial_centers:
            if not _is_numeric_matrix(settings.init) or settings.init.shape != (k, feature_count):
                continue
            start = Start(settings.init)
        config = RunConfig(start, settings.stopping, settings.refinement)
        rng = np.random.default_rng(seed)
        runs = solve_small_problems(
            objective,
            [*group.values()],
            k,
            config,
            settings.restarts,
            rng,
            resources,
            has_checksums=is_deferred,
        )
        for (index, problem), run in zip(group.items(), runs, strict=True):
            if run is not None:
                device = None if datasets[index][0] is problem.matrix else "cpu"
                results[index] = SmallResult(
                    run, problem, distance, objective.power, settings, seed, device
                )
    return results


def _group_problems(
    datasets: Sequence[tuple[object, Weights]], k: int, settings: Settings[T]
) -> dict[tuple[type, int], dict[int, SmallProblem]]:
    """The small arrays with valid weights, by precision and width, and then by index."""
    groups: dict[tuple[type, int], dict[int, SmallProblem]] = defaultdict(dict)
    keys: dict[object, tuple[type, int] | None] = {}  # Most data sets have the same layout.
    for index, (items, weights) in enumerate(datasets):
        if type(items) is not np.ndarray and is_tensor(items):
            with suppress(TypeError):  # It is sparse.
                items = to_host(items) if items.is_cpu else None
        if not _is_numeric_matrix(items):
            continue
        layout = items.shape, items.dtype
        if layout not in keys:
            dtype = get_float_dtype(items.dtype)
            is_suitable = is_small(items.shape, np.dtype(dtype).itemsize, k, settings)
            keys[layout] = (dtype, items.shape[1]) if is_suitable else None
        key = keys[layout]
        if key is None:
            continue
        if weights is None:
            groups[key][index] = SmallProblem(items, None)
        elif isinstance(weights, np.ndarray | list):
            with suppress(ValueError):
                problem = SmallProblem(items, read_weights(weights, len(items)))
                groups[key][index] = problem
    return groups


def _generate_passes(run: SmallRun) -> Iterator[Pass[Any]]:
    for number, (reassigned_count, moved_count) in enumerate(run.changes.tolist(), 1):
        yield Pass(
            number,
            "lloyd" if number <= run.first_pass_count else "refine",
            reassigned_count,
            moved_count,
            run.pass_seconds,
            run.history[number],
        )


def _is_numeric_matrix(value: object) -> TypeGuard[NDArray[Any]]:
    return type(value) is np.ndarray and value.ndim == 2 and value.dtype.kind in "biuf"
