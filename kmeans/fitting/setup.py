"""The start of one call on a model: read and validate the input, and start the workers."""

from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Generic

import numpy as np

from kmeans.algorithms.constrained.sizes import SizeConstraints
from kmeans.algorithms.problem import Problem
from kmeans.arithmetic.blocks import take_optional
from kmeans.backends import Backend, Centers, Resources
from kmeans.backends.chunked.backend import create_backend
from kmeans.backends.skipping import exclude_skipped
from kmeans.capabilities.objective import Objective
from kmeans.capabilities.traits import CentroidTraits, DistanceTraits, prepare_distance
from kmeans.data.alignment import align_by_index, get_pandas_index
from kmeans.data.item_cache import enable_item_cache
from kmeans.data.items import Items, require_nonempty
from kmeans.data.reading import read_items
from kmeans.data.size_constraints import SizeOptions, check_keywords, read_size_constraints
from kmeans.data.weights import Weights, buffer_weights, drop_unit_weights, read_weights
from kmeans.distances.compiling import wrap_jitted
from kmeans.errors import FunctionError, format_value, get_name
from kmeans.fitting.axioms import check_distance
from kmeans.fitting.options import Options, Settings
from kmeans.fitting.progress import Progress
from kmeans.fitting.session import FitSession
from kmeans.parallel import Workers
from kmeans.protocols import Centroid, Distance, Floats, T
from kmeans.results.predictor import Rows


class FitOptions(SizeOptions, Generic[T], total=False):
    """The keywords that constrain a fit. `ParallelKMeans.fit` describes them."""

    fixed: Iterable[T] | Rows | None
    candidates: Iterable[T] | Rows | None


def check_model_arguments(distance: object, centroid: object, options: Options[T]) -> None:
    """Raise `TypeError` for a function that is not callable, or for an unknown keyword."""
    for name, function, example in (
        ("distance", distance, "Manhattan() or Precomputed(matrix)"),
        ("centroid", centroid, "Mean() or Medoid()"),
    ):
        if isinstance(function, type) or not callable(function):
            raise TypeError(
                f"{name} must be a function or an instance, but is {format_value(function)}. "
                f"Built-in ones are in kmeans.{name}s: call the class, as in {example}."
            )
    if unknown := options.keys() - Options.__optional_keys__:
        name = min(unknown)
        advice = " Give that one to fit." if name in FitOptions.__optional_keys__ else ""
        raise TypeError(
            f"ParallelKMeans has no keyword {name!r}. "
            f"It takes {', '.join(Options.__annotations__)}.{advice}"
        )


def prepare_objective(
    given: Distance[T],
    distance: Distance[T],
    centroid: Centroid[T],
    settings: Settings[T],
    items: Items,
    weights: Weights,
) -> Objective:
    """The two functions, after the distance has learned from the items if it is `Prepared`.

    ``distance`` is the one that the model was ``given``, or a copy that caches the items' keys.
    """
    prepare = DistanceTraits(distance).prepare
    if prepare is not None:
        examples = items.sample_items(settings.executor, distance)
        sample_weights = take_optional(
            read_weights(weights, examples.total, items.index), examples.rows
        )
        # A sample may have missed every item of positive weight.
        is_usable = sample_weights is not None and sample_weights.any()
        distance = prepare_distance(
            prepare, examples.items, drop_unit_weights(sample_weights) if is_usable else None
        )
    follow = CentroidTraits(centroid).follow
    if distance is not given and follow is not None:
        centroid = follow(given, distance)
    return Objective(distance, centroid, settings.power)


@contextmanager
def open_resources(
    settings: Settings[T], workers: Workers | None = None
) -> Iterator[tuple[Resources, Progress]]:
    """The workers and the progress bar of one call. All but given ``workers`` stop on any exit."""
    resources = Resources(workers or Workers(settings.workers, settings.executor), settings.memory)
    resources.auditor.max_calls = settings.max_calls
    with nullcontext() if workers else resources, Progress(settings.progress) as progress:
        yield resources, progress


@contextmanager
def open_session(
    distance: Distance[T],
    centroid: Centroid[T],
    settings: Settings[T],
    items: object,
    weights: Weights,
    constraints: FitOptions[T],
    *,
    moves_centers: bool = True,
    workers: Workers | None = None,
) -> Iterator[FitSession[T]]:
    """Validate the input of a call. Without ``moves_centers``, the call only assigns items."""
    check_keywords(constraints, FitOptions.__optional_keys__)
    has_candidates = constraints.get("candidates") is not None
    data = require_nonempty(read_items(items, distance, device=settings.resolve_device()))
    is_large = isinstance(data.values, np.ndarray) and data.values.nbytes > settings.memory // 4
    if is_large and not moves_centers:
        data = replace(data, is_streamed=True)  # With few passes, a converted copy gains little.
    cached_distance, data = enable_item_cache(wrap_jitted(distance), data)
    weights = buffer_weights(weights)
    # Its threads compute the statistics of the columns. They start only if there is such work.
    with nullcontext() if workers or settings.executor else Workers(settings.workers, None):
        objective = prepare_objective(distance, cached_distance, centroid, settings, data, weights)
    has_sites = has_candidates or _get_fixed(constraints) is not None
    list_sites = getattr(objective.distance, "_list_sites", None)
    all_sites = None
    if list_sites and moves_centers and objective.picks_least_cost and not has_candidates:
        all_sites = list_sites()
    if objective.kind == "sites" and moves_centers and not (has_sites or all_sites):
        raise ValueError(
            f"The distance {get_name(distance)} measures items against sites, and not against each "
            "other. Give fit the sites as candidates, or give a square matrix."
        )
    if has_candidates and not objective.picks_least_cost:
        raise ValueError(
            f"candidates were given, but the centroid {get_name(objective.centroid)} makes centers "
            "of its own. Use Medoid(), as KMeansFactory.medoids(distance) does."
        )
    with open_resources(settings, workers) as (resources, progress), _explain_row_errors(data):
        backend: Backend = create_backend(objective, data, resources)
        item_weights = exclude_skipped(backend, read_weights(weights, len(backend), data.index))
        if item_weights is not None and moves_centers:
            _check_weights(objective, item_weights, were_given=weights is not None)
        has_zero_diagonal = _check_axioms(backend, has_candidates or not moves_centers)
        resources.budget.limit = settings.max_calls or np.inf
        if objective.is_symmetric and has_zero_diagonal:
            backend.assume_zero_diagonal()
        if objective.picks_least_cost and moves_centers:
            backend = backend.with_cache()
        problem = Problem.create(backend, item_weights, float(settings.trim))
        seed = settings.draw_seed(distance)
        # The result keeps the items, whose columns would take memory and could become stale.
        kept = replace(data, transposed=None) if data.transposed else data
        session = FitSession(problem, kept, settings, seed, progress, item_weights)
        problem = _add_constraints(session, constraints, all_sites)
        variant = _create_variant(problem, data, settings) if moves_centers else None
        yield replace(session, problem=problem, variant=variant)


def _add_constraints(
    session: FitSession[T], constraints: FitOptions[T], all_sites: list[int] | None
) -> Problem:
    backend = session.problem.backend
    given_fixed = _get_fixed(constraints)
    fixed = None if given_fixed is None else session.read_centers(given_fixed, "fixed")
    if constraints.get("candidates") is not None:
        candidates: Centers | None = session.read_centers(constraints["candidates"], "candidates")
    elif all_sites:
        candidates = backend.prepare_centers(all_sites, "candidates")
    else:
        candidates = fixed if backend.objective.kind == "sites" else None
    for sites in (fixed, candidates):
        if sites is not None:
            backend.cache_sites(sites)
    if fixed is not None:
        constraints = _align_bounds(constraints, given_fixed, fixed, backend.objective)
    limits = read_size_constraints(
        constraints, session.weights, len(backend), session.items.index, backend.find_skipped()
    )
    problem = replace(
        session.problem,
        size_limits=limits and SizeConstraints(*limits),
        fixed=fixed,
        candidates=candidates,
    )
    init = session.settings.init
    if isinstance(init, str) and init == "bisecting" and problem.restricts_centers:
        raise ValueError(
            "init='bisecting' splits the items, and takes no account of fixed centers or "
            "candidates. Leave it out."
        )
    return problem


def _get_fixed(constraints: FitOptions[T]) -> object:
    """The fixed centers as they were given; `None` for an empty collection."""
    fixed = constraints.get("fixed")
    is_empty = isinstance(fixed, Sized) and not hasattr(fixed, "nnz") and not len(fixed)
    return None if is_empty else fixed


def _align_bounds(
    constraints: FitOptions[T], given_fixed: object, fixed: Centers, objective: Objective
) -> FitOptions[T]:
    """Put a Series with a size bound for each fixed center in the order of those centers."""
    index = get_pandas_index(given_fixed)
    if index is None and objective.kind in ("positions", "sites"):
        index = read_items(fixed, objective.distance, name="fixed").index or fixed
    aligned = constraints.copy()
    for name in ("min_size", "max_size"):
        bound = constraints.get(name)
        if index is not None and np.shape(get_pandas_index(bound)) == (len(fixed),):
            aligned[name] = align_by_index(bound, list(index), name)
    return aligned


def _check_axioms(backend: Backend, are_centers_given: bool) -> bool:
    """`check_distance`. Given centers may be of another class, so an item need not pass as one."""
    if backend.objective.kind == "sites":
        return False
    try:
        return check_distance(backend)
    except FunctionError as error:
        if are_centers_given and error.__cause__ and not backend.objective.is_symmetric:
            return False
        raise


def _check_weights(objective: Objective, weights: Floats, were_given: bool) -> None:
    if not objective.takes_weights:
        reason = "weights were given" if were_given else "Skipped items get weights of 0"
        raise ValueError(
            f"{reason}, but the centroid {format_value(objective.centroid)} cannot take them. "
            "Give it a parameter named weights, or use a built-in centroid."
        )
    if not weights.any():
        raise ValueError(
            f"{format_value(objective.distance)} skips every item that counts. Give other items."
        )


def _create_variant(problem: Problem, items: Items, settings: Settings[T]) -> Problem | None:
    """The problem under the distance's variant for choosing medoids, if it needs one."""
    objective = problem.backend.objective
    if not (objective.picks_least_cost and objective.for_medoids):
        return None
    distance = objective.for_medoids(
        items.sample_items(settings.executor, objective.distance).items
    )
    if distance is None:
        return None
    variant = Objective(distance, objective.centroid, objective.power)
    return replace(problem, backend=create_backend(variant, items, problem.backend.resources))


@contextmanager
def _explain_row_errors(items: Items) -> Iterator[None]:
    """Add advice to the error of a function that looked up a column name in an array row."""
    try:
        yield
    except FunctionError as error:
        is_numeric_table = (
            items.columns is not None
            and isinstance(items.values, np.ndarray)
            and items.dtypes is None
        )
        if is_numeric_table and isinstance(error.__cause__, IndexError | AttributeError):
            error.args = (
                f"{error} The rows of a DataFrame of numbers are arrays. For names, pass "
                "its rows as dicts, as with frame.to_dict('records'), or use frame.itertuples().",
            )
        raise
