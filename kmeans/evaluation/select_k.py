"""Selecting k: a run for each candidate, warm-started from the previous one, and its scores."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf, isnan, isqrt, nan
from typing import get_args

import numpy as np

from kmeans.algorithms.defaults import PLAIN_CALLS_PER_ENTRY
from kmeans.algorithms.problem import Problem
from kmeans.algorithms.silhouette import (
    compute_shared_silhouettes,
    get_default_sample_size,
    get_unit_weight,
)
from kmeans.algorithms.univariate import can_solve_exactly
from kmeans.algorithms.warm_start import compute_single_center_cost, grow_centers
from kmeans.arithmetic.blocks import take_optional
from kmeans.backends import BudgetExhaustedError, Snapshot
from kmeans.data.arguments import check_choice, check_integer, read_at_most
from kmeans.data.weights import drop_unit_weights
from kmeans.errors import InfeasibleError, format_value
from kmeans.evaluation.budget import divide_calls
from kmeans.evaluation.stability import (
    CONSTRAINED_STABILITY_MESSAGE,
    compute_mean_stabilities,
    compute_reserved_calls,
)
from kmeans.fitting.runs import Run, select_cheaper_run
from kmeans.fitting.session import FitSession
from kmeans.fitting.small import get_small_matrix
from kmeans.protocols import Floats, T
from kmeans.results.choice import Criterion, KChoice, Scores
from kmeans.results.clustering import Clustering

_MAX_K_COUNT = 1 << 14  # A result holds labels for each k, so this many need over 3 GB.
_MIN_SAMPLE_SIZE = 2
# The fraction of a run's call budget up to which earlier calls are free.
_CARRIED_CALL_FRACTION = 0.3

# Two merged clusters are stable too, so the largest stable k wins. Its total similarity may
# be lower by this much, which is far less than splitting one cluster costs.
_STABILITY_TOLERANCE = 0.05


def validate_ks(ks: Iterable[int], criterion: Criterion | None) -> list[int]:
    """The distinct candidates in ascending order, checked together with the criterion."""
    check_choice("criterion", criterion, (None, *get_args(Criterion)))
    if isinstance(ks, str | bytes) or not isinstance(ks, Iterable):
        raise TypeError(
            f"ks must be several integers, such as range(2, 11), but is {format_value(ks)}."
        )
    message = (
        f"ks has more than {_MAX_K_COUNT:,} values, and each takes a fit. Give fewer, such as "
        "range(2, 11), and none above the number of items."
    )
    ks = read_at_most(ks, _MAX_K_COUNT, message)
    distinct = sorted({check_integer(f"ks[{index}]", k, 1) for index, k in enumerate(ks)})
    if not distinct:
        raise ValueError("ks is empty. Give the values of k to try, such as range(2, 11).")
    if criterion == "elbow" and len(distinct) < 3:
        raise ValueError(f"An elbow needs three values of k, but ks has {distinct}. Give more.")
    return distinct


def select_k(
    session: FitSession[T], ks: Sequence[int], criterion: Criterion | None, sample: int | None
) -> KChoice[T]:
    """Implement `ParallelKMeans.choose_k`: run and score each k, and select the best."""
    if criterion == "stability" and session.problem.is_constrained:
        raise ValueError(f"{CONSTRAINED_STABILITY_MESSAGE} Use another criterion.")
    problem = session.problem
    backend = problem.backend
    ks = validate_ks(_select_feasible(session, ks), criterion)
    has_costs_only = backend.objective.kind == "sites"
    if has_costs_only:
        if criterion not in (None, "elbow"):
            raise ValueError(
                f"The criterion {criterion!r} needs distances between items, but the matrix has "
                "only those to sites. Use 'elbow'."
            )
        criterion = "elbow"
        validate_ks(ks, criterion)
    criterion = criterion or ("variance_ratio" if backend.objective.power == 2 else "silhouette")
    scoring_calls, sample = _plan_scoring_budget(session, ks, criterion, sample)
    with backend.resources.budget.reserve_calls(scoring_calls):
        runs = _run_each_k(session, ks)
    results = {k: session.create_result(run, k) for k, run in runs.items()}

    session.progress.begin_stage("scoring")
    snapshots = [run.result.snapshot for run in runs.values()]
    columns = {"cost": [snapshot.cost for snapshot in snapshots]}
    rows = np.arange(0)
    if not has_costs_only:
        labelings = [result._labels for result in results.values()]
        rng = np.random.default_rng(session.seed)
        weights = drop_unit_weights(session.weights)
        rows, silhouettes = compute_shared_silhouettes(backend, labelings, weights, sample, rng)
        columns["variance_ratio"] = _compute_variance_ratios(problem, snapshots)
        columns["silhouette"] = [
            _average_scores(each, take_optional(weights, rows)) for each in silhouettes
        ]
    columns["elbow"] = _compute_elbow_scores(list(runs), columns["cost"])
    if criterion == "stability":
        columns["stability"] = compute_mean_stabilities(session, results)
    scores = {
        k: Scores({name: columns[name][index] for name in columns}) for index, k in enumerate(runs)
    }
    return KChoice(
        _select_best_k(results, scores, criterion), criterion, scores, len(rows), results
    )


def _select_feasible(session: FitSession[T], ks: Sequence[int]) -> Sequence[int]:
    """The ks that the constraints allow. If there is none, raise the error of the largest."""
    if not session.problem.is_constrained:
        session.check_k(ks[-1], "The largest of ks")
        return ks
    feasible = []
    for k in ks:
        with suppress(ValueError):
            session.check_k(k)
            feasible.append(k)
    if not feasible:
        session.check_k(ks[-1], "The largest of ks")
    return feasible


def _plan_scoring_budget(
    session: FitSession[T], ks: Sequence[int], criterion: Criterion, sample: int | None
) -> tuple[int, int]:
    """The distance calls to reserve for scoring, and the silhouette sample size."""
    backend = session.problem.backend
    run_calls = sum(map(session.get_min_calls, ks))
    # The variance ratios need the cost around one center; with outliers, for each k again.
    score_calls = 2 * backend.get_max_pass_calls(1) * (len(ks) if session.problem.trim else 1)
    needed = run_calls + score_calls + _MIN_SAMPLE_SIZE**2
    if criterion == "stability":
        score_calls += compute_reserved_calls(session, ks, needed)
    session.check_calls(needed)
    sample = min(sample or get_default_sample_size(backend), len(backend))
    budget = backend.resources.budget
    if budget.is_limited:  # Silhouettes get a third of what is spare.
        spare_calls = budget.remaining - run_calls - score_calls
        sample = min(sample, max(_MIN_SAMPLE_SIZE, isqrt(int(spare_calls) // 3)))
    return score_calls + sample**2, sample


def _select_best_k(
    results: dict[int, Clustering[T]], scores: dict[int, Scores], criterion: Criterion
) -> int:
    # Past the number of distinct items, each k repeats a clustering, and wins only by rounding.
    center_counts = {k: len(result.centers) for k, result in results.items()}
    eligible = [
        k
        for k in center_counts
        if not any(center_counts[k] <= smaller < k for smaller in center_counts)
    ]
    values = {k: scores[k][criterion] for k in eligible}
    best = max(values, key=lambda k: -inf if isnan(values[k]) else values[k])
    if criterion != "stability":
        return best
    stable = [k for k in eligible if values[k] >= values[best] - _STABILITY_TOLERANCE / k]
    return max(stable, default=best)


def _run_each_k(session: FitSession[T], ks: Sequence[int]) -> dict[int, Run]:
    """A run for each of the ascending ks, or for as many as ``on_pass`` allows."""
    runs: dict[int, Run] = {}
    previous: Snapshot | None = None
    budget = session.problem.backend.resources.budget
    shares = divide_calls(budget, [session.get_min_calls(k) for k in ks])
    for k, share in zip(ks, shares, strict=True):
        try:
            with share:
                run = _run_next_k(session, k, previous)
        except InfeasibleError:  # The total load fits k clusters, but no packing was found.
            if runs or k < ks[-1]:
                continue
            raise
        runs[k] = run
        previous = run.result.snapshot
        if run.was_stopped:
            break
    return runs


def _run_next_k(session: FitSession[T], k: int, previous: Snapshot | None) -> Run:
    """The run for k: warm-started from the ``previous`` clustering if possible."""
    backend = session.problem.backend
    budget = backend.resources.budget
    rng = np.random.default_rng([session.seed, 0, k])
    settings = session.settings
    if settings.init is None and can_solve_exactly(session.problem, k, settings.refinement):
        return session.run_once(k, session.create_config(k, rng), rng)
    start = None
    # A cluster splits only in two, so a warm start can at most double k.
    can_grow = previous and k <= 2 * len(previous.centers) and previous.cost > 0
    if previous and can_grow and not session.problem.is_constrained:
        with budget.reserve_calls(session.get_min_calls(k)), suppress(BudgetExhaustedError):
            matrix = get_small_matrix(session.problem, k, settings, 1)
            start = grow_centers(session.problem, previous, k, rng, matrix)
    if start is None:
        return session.run_restarts(k)
    # The whole sweep should take at most twice the calls of its last run alone.
    spent = max(
        0, budget.calls - int(_CARRIED_CALL_FRACTION * PLAIN_CALLS_PER_ENTRY * len(backend) * k)
    )
    config = replace(session.create_config(k, rng, start), spent_calls=spent)
    run = session.run_small(k, 1, rng, start) or session.run_once(k, config, rng)
    if settings.restarts == 1 or run.was_stopped or budget.remaining < session.get_min_calls(k):
        return run
    return select_cheaper_run(run, session.run_restarts(k))


def _compute_variance_ratios(problem: Problem, snapshots: Sequence[Snapshot]) -> list[float]:
    """`Scores.variance_ratio` for each snapshot. ``total_cost`` is that around one center."""
    ratios: list[float] = []
    total_cost = None
    for snapshot in snapshots:
        k = len(snapshot.centers)
        weights = None if snapshot.weights is None else problem.backend.to_numpy(snapshot.weights)
        if total_cost is None or problem.trim:  # Each k has outliers of its own.
            total_cost = nan
            with problem.backend.resources.budget.reserve_calls(0), suppress(BudgetExhaustedError):
                total_cost = compute_single_center_cost(problem, snapshot)
        count = (
            len(snapshot.labels)
            if weights is None
            else float(weights.sum()) / get_unit_weight(weights)
        )
        if k == 1 or count <= k:
            ratios.append(nan)
        else:
            ratios.append(
                (total_cost / snapshot.cost - 1) * (count - k) / (k - 1) if snapshot.cost else inf
            )
    return ratios


def _average_scores(scores: Floats, weights: Floats | None) -> float:
    scored = np.flatnonzero(~np.isnan(scores))
    return (
        float(np.average(scores[scored], weights=take_optional(weights, scored)))
        if len(scored)
        else nan
    )


def _compute_elbow_scores(ks: Sequence[int], costs: Sequence[float]) -> list[float]:
    """`Scores.elbow` for each k."""
    # In logarithms, or the steep decrease over the first few k would hide every later elbow.
    is_zero = np.array(costs) <= max(costs) * np.finfo(float).eps
    depths = np.zeros(len(ks))
    if not is_zero.all():
        curve = np.array(ks)[~is_zero]
        log_costs = np.log(np.array(costs)[~is_zero])
        chord = np.interp(curve, curve[[0, -1]], log_costs[[0, -1]])
        depths[~is_zero] = (chord - log_costs) / (np.ptp(log_costs) or 1)
    if 0 < (first_zero := is_zero.argmax()) < len(ks) - 1:
        depths[first_zero] = 1  # log(cost) drops to -inf and stays there: the sharpest bend.
    return [float(depth) for depth in depths]
