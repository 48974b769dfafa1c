"""Verification that worker processes compute the caller's results, for every item.

A pickle cannot carry all state: not the settings of an installed package, the environment of an
executor's processes, or attributes that an item omits from its pickle. So before a runner gets its
first task, the workers and the caller each evaluate the distance and the centroid once per item.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from kmeans.backends.shard import Shard
from kmeans.backends.state import Centers
from kmeans.data.items import to_object_array
from kmeans.errors import format_value, get_name
from kmeans.protocols import Floats, Ints

if TYPE_CHECKING:
    from kmeans.backends.budget import DistanceBudget
    from kmeans.backends.chunked.sources import Source
    from kmeans.parallel import Workers
    from kmeans.parallel.remote import RemoteRunner

_CHUNK_SIZE = 1024
_CLUSTER_SIZE = 32
_PROBE_COUNT = 4
_RELATIVE_TOLERANCE = 1e-6  # Native libraries may sum in another order in a worker.
_FAILED = -1.0  # The value of an evaluation that raised.
# A function may be nondeterministic, so the largest differences are evaluated again on both sides.
_MAX_RECHECKED_ROWS = 16
_REPEAT_COUNT = 12


class _Failure(NamedTuple):
    """The exception that an evaluation raised."""

    description: str


_Output: TypeAlias = tuple[Ints, Any]
"""Some indices, and either a result for each or one `_Failure`."""


@dataclass(frozen=True)
class _Check:
    """One form of the distance or centroid. Each index stands for ``stride`` consecutive items."""

    subject: str
    compute: Callable[[Shard, Ints], Any]
    stride: int = 1
    returns_centers: bool = False
    valid_rows: Ints | None = None
    """Rows for which ``compute`` succeeds in the calling process."""


class Auditor:
    """Verifies each registered source once for each runner that leaves the calling process."""

    centers: Centers | None = None
    """The latest centers that did not come from the items. They may be of another type."""
    max_calls: int | None = None

    def __init__(self) -> None:
        self._sources: list[tuple[weakref.ref[Source], set[object]]] = []

    def register_source(self, source: Source, workers: Workers, budget: DistanceBudget) -> None:
        """Have ``source`` verified before the next task that ``workers`` sends to a process."""
        self._sources = [entry for entry in self._sources if entry[0]() is not None]
        self._sources.append((weakref.ref(source), set()))
        workers.auditor = partial(self._verify_sources, budget)

    def _verify_sources(self, budget: DistanceBudget, runner: RemoteRunner) -> None:
        key = id(runner), runner.by_value
        for reference, verified in self._sources:
            source = reference()
            if source is None or key in verified:
                continue
            if self._verify_shard(source.shard, budget, runner):
                verified.add(key)

    def _verify_shard(self, shard: Shard, budget: DistanceBudget, runner: RemoteRunner) -> bool:
        """Return False if the items cannot be measured until the caller supplies centers."""
        from kmeans.parallel.pickling import UnsendableError

        def charge_calls(count: int) -> None:
            if self.max_calls is None:
                return
            # Charged calls would change the result, which workers=None must never do.
            if runner.is_optional or budget.calls + count > self.max_calls:
                raise UnsendableError(
                    f"max_calls={self.max_calls} does not cover the {count} calls that verify the "
                    "worker processes. Increase max_calls, or use workers=1 or a "
                    "ThreadPoolExecutor."
                )
            budget.calls += count

        # Under max_calls, no call is spent on a pickle that carries all the state that it needs.
        if self.max_calls is not None and runner.serialize_shared(shard).message.is_self_contained:
            return True
        distance_checks = self._select_distance_checks(shard, charge_calls)
        if not distance_checks:
            return False
        for check in distance_checks + _make_centroid_checks(shard):
            _run_check(check, shard, runner, charge_calls)
        return True

    def _select_distance_checks(
        self, shard: Shard, charge_calls: Callable[[int], None]
    ) -> list[_Check]:
        """Return checks against the first kind of center that the distance accepts, if any."""
        rows = np.unique(np.arange(_PROBE_COUNT) * len(shard) // _PROBE_COUNT)
        candidates: list[Centers | int] = list(rows.tolist())
        if self.centers is not None:
            is_fit = shard.objective.centroid is not None
            candidates.insert(len(candidates) if is_fit else 0, self.centers)
        for centers in candidates:
            checks = _make_distance_checks(shard, centers)
            for row in rows[:, None]:
                charge_calls(1)
                [(_, result)] = _evaluate(checks[0], shard, row)
                if not isinstance(result, _Failure):
                    return [replace(checks[0], valid_rows=row), *checks[1:]]
        return []


def _make_distance_checks(shard: Shard, centers: Centers | int) -> list[_Check]:
    """``centers`` is either some centers, or the index of an item that serves as one."""
    objective = shard.objective
    forms = [_measure_pairs] if objective.is_plain else [_measure_column]
    if objective.pairs is not None and objective.fold is None:
        forms.append(_measure_pairs)
    subject = f"the distance {get_name(objective.distance)}"
    return [_Check(subject, partial(form, centers)) for form in forms]


def _measure_column(centers: Centers | int, shard: Shard, rows: Ints) -> Floats:
    center = shard.get_items(np.array([centers])) if isinstance(centers, int) else centers[:1]
    return shard.objective.reduced_to_distances(
        shard.compute_pairwise(rows, shard.encode_centers(center))[:, 0]
    )


def _measure_pairs(centers: Centers | int, shard: Shard, rows: Ints) -> Floats:
    if not isinstance(centers, int):
        return shard.compute_paired(rows, shard.encode_centers(centers), rows % len(centers))
    # A rotation makes each item a center once. Bisection isolates a pair that raises, and its
    # item is then measured against the center that is known to be valid.
    if len(rows) == 1:
        return shard.compute_paired(rows, shard, np.array([centers]))
    return shard.compute_paired(rows, shard, (rows + len(shard) // 2) % len(shard))


def _make_centroid_checks(shard: Shard) -> list[_Check]:
    objective = shard.objective
    is_built_in = type(objective.centroid).__module__.startswith("kmeans.")
    if objective.centroid is None or objective.picks_least_cost or is_built_in:
        return []
    subject = f"the centroid {get_name(objective.centroid)}"
    if objective.terms is not None:
        return [_Check(subject, _project_terms)]
    weightings = [False, True] if objective.weighted and not objective.improve else [False]
    return [
        _Check(subject, partial(_compute_centers, is_weighted), _CLUSTER_SIZE, returns_centers=True)
        for is_weighted in weightings
    ]


def _project_terms(shard: Shard, rows: Ints) -> Floats:
    terms = shard.compute_terms(rows)
    return np.asarray(terms @ np.random.default_rng(0).uniform(1, 2, terms.shape[1]))


def _compute_centers(is_weighted: bool, shard: Shard, first_rows: Ints) -> list[object]:
    objective: Any = shard.objective
    centers = []
    for first_row in first_rows:
        rows = np.arange(first_row, min(first_row + _CLUSTER_SIZE, len(shard)))
        items = shard.get_bag(rows)
        weights = np.ones(len(rows))
        if objective.improve is not None:
            centers.append(objective.improve(shard.get_items(rows[:1])[0], items, weights))
        else:
            centers.append(
                objective.weighted(items, weights) if is_weighted else objective.centroid(items)
            )
    return centers


def _measure_centers(centers_by_row: dict[int, object], shard: Shard, first_rows: Ints) -> Floats:
    """Return the distance from the first item of each cluster to the center of that cluster."""
    centers = to_object_array([centers_by_row[row] for row in first_rows.tolist()])
    checked, _ = shard.prepare_centers(centers, "centers", rounds=True)
    return shard.compute_paired(first_rows, shard.encode_centers(checked), np.arange(len(centers)))


def _evaluate(check: _Check, shard: Shard, rows: Ints) -> list[_Output]:
    """Evaluate ``check``. After an exception, bisect ``rows`` to isolate those that raise."""
    try:
        return [(rows, check.compute(shard, rows))]
    except Exception as error:
        if len(rows) == 1:
            return [(rows, _Failure(format_value(error.__cause__ or error)))]
    halves = np.array_split(rows, 2)
    return [output for half in halves for output in _evaluate(check, shard, half)]


def _evaluate_job(shard: Shard, job: Ints, check: _Check) -> list[_Output]:
    outputs: list[_Output] = []
    for start in range(0, len(job), _CHUNK_SIZE):
        chunk_outputs = _evaluate(check, shard, job[start : start + _CHUNK_SIZE])
        outputs += chunk_outputs
        if check.valid_rows is None or not _all_failed(chunk_outputs):
            continue
        # Exceptions are slow, so stop once a mismatch is certain.
        if _all_failed(_evaluate(check, shard, check.valid_rows)):
            return [*outputs, (job[start + _CHUNK_SIZE :], chunk_outputs[0][1])]
    return outputs


def _all_failed(outputs: list[_Output]) -> bool:
    return all(isinstance(result, _Failure) for _, result in outputs)


def _repeat_job(shard: Shard, job: Ints, check: _Check) -> list[_Output]:
    return [output for _ in range(_REPEAT_COUNT) for output in _evaluate_job(shard, job, check)]


def _to_values(check: _Check, shard: Shard, outputs: list[_Output]) -> Floats:
    """Reduce each result to one number, in the calling process."""
    values = []
    for rows, result in outputs:
        if isinstance(result, _Failure):
            values.append(np.full(len(rows), _FAILED))
        elif check.returns_centers:
            centers = dict(zip(rows.tolist(), result, strict=True))
            measure = _Check(check.subject, partial(_measure_centers, centers))
            values.append(_to_values(measure, shard, _evaluate(measure, shard, rows)))
        else:
            values.append(result)
    return np.asarray(np.nan_to_num(np.concatenate(values), nan=_FAILED))


def _run_check(
    check: _Check, shard: Shard, runner: RemoteRunner, charge_calls: Callable[[int], None]
) -> None:
    """Raise `MismatchError` if a worker's result differs reproducibly from the caller's."""
    rows = np.arange(0, len(shard), check.stride)
    jobs = np.array_split(rows, min(runner.worker_count, len(rows)))
    local: list[_Output] = []

    def evaluate_locally() -> None:
        for job in jobs:
            local.extend(_evaluate_job(shard, job, check))

    charge_calls(2 * len(rows))
    remote = runner.run_jobs(_evaluate_job, shard, jobs, (check,), evaluate_locally)
    expected = _to_values(check, shard, local)
    actual = _to_values(check, shard, [output for outputs in remote for output in outputs])
    differences = _compute_relative_difference(expected, actual)
    mismatches = np.flatnonzero(differences > _RELATIVE_TOLERANCE)
    if len(mismatches):
        mismatches = mismatches[
            np.argsort(-differences[mismatches], kind="stable")[:_MAX_RECHECKED_ROWS]
        ]
        charge_calls(len(mismatches) * _REPEAT_COUNT * (runner.worker_count + 1))
        _recheck_rows(check, shard, runner, rows[mismatches])


def _compute_relative_difference(first: Floats, second: Floats) -> Floats:
    scale = np.maximum(np.maximum(np.abs(first), np.abs(second)), np.finfo(first.dtype).tiny)
    return np.asarray(np.abs(first / scale - second / scale))


def _recheck_rows(check: _Check, shard: Shard, runner: RemoteRunner, rows: Ints) -> None:
    """Raise `MismatchError` if a worker's and the caller's repeated results do not overlap."""
    from kmeans.parallel.remote import MismatchError

    shape = _REPEAT_COUNT, len(rows)
    expected = _to_values(check, shard, _repeat_job(shard, rows, check)).reshape(shape)
    for outputs in runner.run_jobs(_repeat_job, shard, [rows] * runner.worker_count, (check,)):
        actual = _to_values(check, shard, outputs).reshape(shape)
        is_above = actual.min(axis=0) > expected.max(axis=0)
        is_below = actual.max(axis=0) < expected.min(axis=0)
        is_large = _compute_relative_difference(expected[0], actual[0]) > _RELATIVE_TOLERANCE
        for index in np.flatnonzero((is_above | is_below) & is_large):
            row = rows[index]
            result = next(result for indices, result in outputs if row in indices)
            finding = f"gives {actual[0, index]:.7g} instead of {expected[0, index]:.7g}"
            if isinstance(result, _Failure):
                finding = f"raises {result.description}"
            subject = "the cluster that starts with" if check.returns_centers else "the item"
            raise MismatchError(
                f"In a worker process, {check.subject} {finding} for {subject} "
                f"{format_value(shard.items[row])}. Workers import installed packages afresh, and "
                "get items through pickle, so they lack a package's settings and any state that a "
                "pickle drops. Put that state in the function's closure or the items' pickles, or "
                "use workers=1 or a ThreadPoolExecutor."
            )
