"""The runs of one call on a model, and the conversion of the best run into a result."""

from dataclasses import dataclass, replace
from typing import Generic

import numpy as np

from kmeans.algorithms import defaults
from kmeans.algorithms.constrained.assigner import CapacitatedAssigner
from kmeans.algorithms.driver import Fit, get_min_calls, solve_problem
from kmeans.algorithms.medoid_search import get_max_search_memory, uses_swaps_only
from kmeans.algorithms.partition import evaluate_centers
from kmeans.algorithms.problem import Problem, ProblemOptions, RunConfig, RunResult, Start
from kmeans.arithmetic.blocks import split_range
from kmeans.backends import Backend, Centers, Handle
from kmeans.backends.small_runs import SmallProblem
from kmeans.data.arguments import read_bounded
from kmeans.data.item_cache import clear_item_cache
from kmeans.data.items import Items, is_empty, materialize_array
from kmeans.data.reading import read_items
from kmeans.fitting.options import Settings
from kmeans.fitting.progress import Progress, logger
from kmeans.fitting.recorder import Recorder
from kmeans.fitting.runs import Run, select_cheaper_run, warn_about_run
from kmeans.fitting.small import fit_small_sample, get_small_matrix, replay_run, supports_settings
from kmeans.protocols import Floats, T
from kmeans.results.clustering import Clustering, export_snapshot
from kmeans.results.fingerprint import ModificationDetector
from kmeans.results.history import Pass
from kmeans.results.predictor import Predictor

_RESTART_BATCH_SIZE = 256  # The results of a batch are all held at once.
_RESTART_BATCH_ROWS = 1 << 24


@dataclass(frozen=True)
class FitSession(Generic[T]):
    """A problem, with the settings and the workers to solve it."""

    problem: Problem
    items: Items
    settings: Settings[T]
    seed: int
    progress: Progress
    weights: Floats | None = None
    """The weights as the caller gave them. If all are 1, ``problem`` has none."""
    variant: Problem | None = None
    """The problem under a `Lenient` distance's variant, which then chooses the centers."""
    name: str = ""
    """What warnings call the items, if they are one of several data sets."""

    def fit(self, k: int) -> Clustering[T]:
        """Implement `ParallelKMeans.fit`."""
        self.check_k(k)
        self.check_calls(self.get_min_calls(k))
        return self.create_result(self.run_restarts(k), k)

    def check_k(self, k: int, name: str = "k") -> None:
        """Raise unless there can be k clusters. ``name`` is what the error calls k."""
        problem = self.problem
        fixed_count = problem.fixed_count
        free_name = f"{name}, less the fixed centers," if fixed_count else name
        train_size = self.settings.train_size
        if k < fixed_count:
            raise ValueError(
                f"{name} is {k}, but {fixed_count} centers are fixed, and they count towards k. "
                "Increase it."
            )
        if problem.candidates is not None:
            if k > len(problem.sites):
                raise ValueError(
                    f"{name} is {k}, but there are only {len(problem.sites)} distinct sites among "
                    "the candidates and the fixed centers. Decrease it, or give more candidates."
                )
        elif k - fixed_count > len(problem.backend):
            raise ValueError(
                f"{free_name} is {k - fixed_count}, but there are only {len(problem.backend)} "
                "items. Ask for fewer."
            )
        elif train_size is not None and k - fixed_count > train_size:
            raise ValueError(
                f"{free_name} is {k - fixed_count}, but train_size is only {train_size}. "
                "Train on more items."
            )
        if problem.size_limits is not None:  # The constructor rejects infeasible limits.
            CapacitatedAssigner(problem.size_limits, k, problem.get_host_weights(), problem.trim)

    def check_calls(self, call_count: int) -> None:
        """Raise unless ``max_calls`` allows ``call_count`` more distance calls."""
        budget = self.problem.backend.resources.budget
        if budget.remaining < call_count:
            raise ValueError(
                f"max_calls is {budget.limit}, but one result may take {budget.calls + call_count} "
                "calls. Allow that many, or give fewer items or centers."
            )

    def get_min_calls(self, k: int) -> int:
        """The distance calls that guarantee one result with k centers."""
        backend = self.problem.backend
        train_size = min(self.settings.train_size or len(backend), len(backend))
        # After the run, one pass labels the other items, and two undo a variant.
        final_passes = (train_size < len(backend)) + 2 * (self.variant is not None)
        run_calls = get_min_calls(self.problem, k, train_size)
        return run_calls + final_passes * backend.get_max_pass_calls(k)

    def run_restarts(self, k: int) -> Run:
        """The cheapest of the restarts; of equally cheap ones, the first."""
        count = self.settings.restarts
        if get_small_matrix(self.problem, k, self.settings, 1) is not None:
            if small := self.run_small(k, count, np.random.default_rng(self.seed)):
                return small
        elif count > 1 and get_small_matrix(self.problem, k, self.settings, count - 1) is not None:
            config, rng = self._create_restart(k, 0)
            first = self.run_once(k, config, rng)
            if first.was_stopped:
                return first
            if others := self.run_small(k, count - 1, rng):
                return select_cheaper_run(first, others)
        if self._are_restarts_concurrent(k):
            return self._run_concurrently(k)
        budget = self.problem.backend.resources.budget
        best = None
        for index in range(count):
            if best is not None and budget.remaining < self.get_min_calls(k):
                return best.with_stop_reason("max_calls")
            run = self.run_once(k, *self._create_restart(k, index))
            best = select_cheaper_run(best, run)
            if run.was_stopped:
                break
        assert best is not None
        return best

    def run_small(
        self, k: int, restart_count: int, rng: np.random.Generator, start: Start | None = None
    ) -> Run | None:
        """The cheapest of some compiled runs; `None` if the problem needs the driver.

        The passes are reported after their run, to which ``on_pass`` can then return.
        """
        matrix = get_small_matrix(self.problem, k, self.settings, restart_count)
        if matrix is None:
            return None
        from kmeans.algorithms.small import solve_small_problems

        resources = self.problem.backend.resources
        config = self.create_config(k, rng, start)
        weights = None if self.problem.weights is None else self.problem.get_host_weights()
        objective = self.problem.backend.objective
        problems = [SmallProblem(matrix, weights)]
        batch_size = restart_count if self.settings.on_pass is None else 1
        best = None
        for _ in range(restart_count // batch_size):
            [small_run] = solve_small_problems(
                objective, problems, k, config, batch_size, rng, resources
            )
            if small_run is None:
                continue
            resources.budget.calls += small_run.distance_calls
            recorder = Recorder(self.progress, self.settings.on_pass)
            result = replay_run(self.problem, small_run, recorder)
            run = self._finish_run(Fit(result, small_run.history[0]), recorder.history)
            best = select_cheaper_run(best, run)
            if run.was_stopped:
                break
        return best

    def create_config(
        self, k: int, rng: np.random.Generator, start: Start | None = None
    ) -> RunConfig:
        """The configuration of a run from ``start``, or else from ``init``."""
        settings = self.settings
        init = start or settings.init
        if not (init is None or isinstance(init, str | Start)):
            free_count = k - self.problem.fixed_count
            given: object = init
            if callable(init) and free_count:
                given = init(self.items.as_sequence(), free_count, rng)
            init = self._create_start(given, k)
        # Lloyd's update measures all pairs in a cluster, and a `cached` fit has stored only some.
        is_refit = (
            self.problem.backend.objective.open_store is not None
            and settings.has_initial_centers
            and settings.refine is None
            and uses_swaps_only(self.problem)
        )
        refine = "quick" if is_refit else settings.refinement
        return RunConfig(init, settings.stopping, refine, settings.train_size, is_refit=is_refit)

    def read_centers(self, given: object, name: str) -> Centers:
        """The caller's centers, validated against the items."""
        backend = self.problem.backend
        objective = backend.objective
        centers = read_items(
            materialize_array(read_bounded(given, name)),
            objective.distance,
            self.items.columns,
            name,
            like=self.items.values,
            device="cpu",
        )
        if is_empty(centers):
            raise ValueError(f"{name} is empty. Give at least one center.")
        values = materialize_array(centers.values)
        if objective.check_centers:
            objective.check_centers(values, name)
        return backend.prepare_centers(values, name, rounds=name == "init")

    def run_once(self, k: int, config: RunConfig, rng: np.random.Generator) -> Run:
        """Make one run, and report its passes to the progress bar and to ``on_pass``."""
        recorder = Recorder(self.progress, self.settings.on_pass)
        backend = self.problem.backend
        final_calls = 0 if self.variant is None else 2 * backend.get_max_pass_calls(k)
        with backend.resources.budget.reserve_calls(final_calls):
            fit = solve_problem(self.variant or self.problem, k, config, rng, recorder)
        return self._finish_run(fit, recorder.history)

    def assign_centers(self, centers: Centers) -> Run:
        """A run of no passes, which leaves the centers as they are."""
        self.check_calls(self.problem.backend.get_max_pass_calls(len(centers)))
        snapshot = evaluate_centers(self.problem, centers)
        return Run(RunResult(snapshot, "assigned"), centers, [], snapshot.cost)

    def create_result(self, run: Run, k: int) -> Clustering[T]:
        """The caller's `Clustering` for a run, with a warning if the run went wrong."""
        snapshot, stop_reason, _ = run.result
        backend = self.problem.backend
        objective = backend.objective
        warn_about_run(backend, run, k, f"{self.name}: " if self.name else "")
        labels, distances = export_snapshot(backend, snapshot)
        distance = clear_item_cache(objective.distance)
        predictor: Predictor[T] = Predictor(snapshot.centers, distance, self.items.columns)
        return Clustering(
            predictor=predictor,
            labels=labels,
            distances=distances,
            weights=self.weights,
            cost=snapshot.cost,
            power=objective.power,
            stop_reason=stop_reason,
            history=tuple(run.history),
            distance_calls=backend.resources.budget.calls,
            seed=self.seed,
            _initial_centers=run.initial_centers,
            _items=self.items,
            _distance_cache=backend.cache,
            _caching_distance=objective.distance,
            _trim=self.problem.trim,
            _size_constraints=self.problem.size_limits,
            _workers=_select_later_workers(backend),
            _max_calls=self.settings.max_calls,
            _detector=ModificationDetector(
                self.items, predictor, labels, distances, resources=backend.resources
            ),
        )

    def _create_start(self, init: object, k: int) -> Start:
        """``init`` gives the free centers; or all k, of which the fixed ones replace the first."""
        fixed = self.problem.fixed
        if fixed is not None and len(fixed) == k:
            return Start(fixed)
        centers = self.read_centers(init, "init")
        if fixed is None:
            if len(centers) != k:
                raise ValueError(
                    f"init gives {len(centers)} centers, but k is {k}. Make them agree."
                )
            return Start(centers)
        free_count = k - len(fixed)
        if len(centers) not in (free_count, k):
            raise ValueError(
                f"init gives {len(centers)} centers, but k is {k} and {len(fixed)} are fixed. "
                f"Give the {free_count} that are free."
            )
        return Start(np.concatenate([fixed, centers[-free_count:]]))

    def _create_restart(self, k: int, index: int) -> tuple[RunConfig, np.random.Generator]:
        """The first run is that of restarts=1, so that restarts never raise the cost."""
        rng = np.random.default_rng([self.seed, index])
        config = self.create_config(k, rng)
        if index and self._compiles_samples(k):
            config = replace(config, fit_sample=fit_small_sample)
        return config, rng

    def _compiles_samples(self, k: int) -> bool:
        """Whether restarts would be mostly Python on their samples. No workers affect this."""
        backend = self.problem.backend
        return (
            self.settings.restarts >= defaults.MIN_CONCURRENT_RESTARTS
            and len(backend) >= defaults.SAMPLE_START.min_items
            and supports_settings(backend.objective, self.settings)
            and not self.problem.is_constrained
            and (backend.estimate_pass_seconds(k) or np.inf) < defaults.MAX_SHORT_PASS_SECONDS
        )

    def _are_restarts_concurrent(self, k: int) -> bool:
        """Whether each restart should be one task, because it is too small to divide."""
        backend = self.problem.backend
        settings = self.settings
        if settings.restarts < defaults.MIN_CONCURRENT_RESTARTS:
            return False
        workers = backend.resources.workers
        seconds = backend.estimate_pass_seconds(k) or np.inf
        is_mostly_python = (
            seconds < defaults.MIN_THREAD_REFIT_SECONDS and not self._compiles_samples(k)
        )
        are_many = settings.restarts >= defaults.MIN_RESTARTS_PER_WORKER * workers.count
        return (
            not (is_mostly_python and workers.has_threads)
            and (are_many or seconds < defaults.MAX_SHORT_PASS_SECONDS)
            and len(backend) * k <= defaults.MAX_CONCURRENT_RESTART_ENTRIES
            and backend.is_local
            and backend.objective.fold is not None
            and settings.on_pass is None
            and settings.max_calls is None
        )

    def _run_concurrently(self, k: int) -> Run:
        self.progress.begin_stage("restarts")
        problem = self.variant or self.problem
        backend = problem.backend
        all_items = backend.from_numpy(np.arange(len(backend)))
        options = problem.get_options()
        best: list[tuple[Fit, list[Pass]]] = []
        batch_size = min(max(_RESTART_BATCH_ROWS // len(backend), 1), _RESTART_BATCH_SIZE)
        for batch in split_range(self.settings.restarts, batch_size):
            indices = range(batch.start, batch.stop)
            runs = backend.run_subproblems(
                _run_restart,
                [all_items] * len(indices),
                [(options, k, *self._create_restart(k, index)) for index in indices],
                releases_gil=True,
                min_memory=get_max_search_memory(backend),
            )
            best = [min(best + runs, key=lambda run: run[0].result.snapshot.cost)]
        return self._finish_run(*best[0])

    def _finish_run(self, fit: Fit, history: list[Pass]) -> Run:
        result = fit.result
        cost = result.snapshot.cost
        logger.debug("run ended at cost %g: %s", cost, result.stop_reason)
        if self.variant is not None:  # Label and cost the items under the true distance.
            snapshot = evaluate_centers(self.problem, result.snapshot.centers)
            is_used = (
                self.problem.backend.sum_by_cluster(None, snapshot.labels, len(snapshot.centers))
                > 0
            )
            if not (is_used.all() or self.problem.is_constrained):
                snapshot = evaluate_centers(self.problem, snapshot.centers[is_used])
            result = result._replace(snapshot=snapshot)
        return Run(result, fit.initial_centers, history, cost)


def _select_later_workers(backend: Backend) -> int | None:
    """Later calls, such as predict, are short, so they start workers only if that pays.

    For an async distance, ``workers`` may be the rate limit of a service, so it is kept.
    """
    count = backend.resources.workers.requested_count
    return count if count == 1 or backend.objective.is_async else None


def _run_restart(
    backend: Backend, _: Handle, job: tuple[ProblemOptions, int, RunConfig, np.random.Generator]
) -> tuple[Fit, list[Pass]]:
    options, k, config, rng = job
    recorder = Recorder(Progress(False), None)
    return solve_problem(Problem(backend, *options), k, config, rng, recorder), recorder.history
