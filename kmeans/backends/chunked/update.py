"""The update step: new centers for some clusters, from their sums or from their items."""

from collections.abc import Callable, Sequence
from itertools import compress, count, repeat
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from kmeans.arithmetic.blocks import SelectedItems, find_changed_rows, take_optional
from kmeans.arithmetic.means import keep_means
from kmeans.arithmetic.medoid import find_medoid
from kmeans.arithmetic.selection import group_by_label
from kmeans.arithmetic.threaded import copy_array, map_row_blocks, transform_rows
from kmeans.backends.base import Backend
from kmeans.backends.chunked.distances import ChunkedItems, Origins
from kmeans.backends.host import get_weights, mask_labels
from kmeans.backends.state import Centers, Handle
from kmeans.backends.sums import TERMS, WEIGHT, merge_sums
from kmeans.errors import BadItemError, FunctionError, format_value, get_name
from kmeans.protocols import Floats, Ints

_MAX_TASK_FRACTION = 1 / 24  # Of the items. A larger cluster as one task would idle other workers.
_MAX_SERIAL_VALUES = 1 << 18
_MIN_NATIVE_VALUES = 1 << 16  # For smaller centers, a kernel does not repay its compilation.
_MEAN_SECONDS = 1e-9


class _Job(NamedTuple):
    center: Centers
    """The cluster's current center, alone in an array."""
    weights: Floats | None


class _Member(NamedTuple):
    """A center that is one of the cluster's items. An index, so that no copy replaces the item."""

    position: int


def update_centers(
    backend: ChunkedItems,
    centers: Centers,
    clusters: Ints,
    sums: Floats,
    get_labels: Callable[[], Handle],
    weights: Handle | None,
) -> tuple[Centers, int]:
    """A copy of ``centers`` with non-empty ``clusters`` recomputed, and how many moved."""
    if backend.objective.finish is None:
        members = group_by_label(mask_labels(get_labels(), weights), len(centers))
        groups = [members[cluster] for cluster in clusters]
        results = _apply_centroid(backend, centers[clusters], groups, get_weights(weights))
        return _replace_centers(backend, centers, clusters, results)
    if update := _update_natively(backend, centers, clusters, sums):
        return update
    means = compute_means(backend, clusters, sums, get_labels, weights)
    return finish_centers(backend, centers, clusters, means)


def _update_natively(
    backend: ChunkedItems, centers: Centers, clusters: Ints, sums: Floats
) -> tuple[Centers, int] | None:
    """`update_centers` in one phase, for large plain or normalized means that are all valid."""
    objective = backend.objective
    is_known = objective.finish is keep_means or objective.normalizes_means
    is_large = objective.uses_matrices and centers.size > _MIN_NATIVE_VALUES
    has_same_width = sums.shape[1] - TERMS == centers.shape[-1]
    if not (is_known and is_large and has_same_width) or len(backend.offset_columns):
        return None
    from kmeans.kernels.centroids import fill_means
    from kmeans.kernels.jit import get_read_only
    from kmeans.kernels.team import ByRow, map_rows

    updated = np.empty(centers.shape, centers.dtype)
    moved = np.zeros(len(centers))
    moved[clusters] = 1
    inputs = ByRow(sums), ByRow(get_read_only(np.ascontiguousarray(centers)))
    options = int(objective.normalizes_means), np.array([2 * backend.magnitude])
    outputs = ByRow(moved), ByRow(updated)
    seconds = centers.size * _MEAN_SECONDS
    map_rows(fill_means, *inputs, *options, *outputs, row_count=len(centers), seconds=seconds)
    return (updated, int(moved.sum())) if moved.sum() >= 0 else None


def compute_means(
    backend: ChunkedItems,
    clusters: Ints,
    sums: Floats,
    get_labels: Callable[[], Handle],
    weights: Handle | None,
) -> Floats:
    """The weighted mean of the terms in each of some non-empty clusters."""
    k = len(sums)
    means = np.empty((len(clusters), sums.shape[1] - TERMS))

    def divide_sums(block: slice) -> None:
        rows = sums.take(clusters[block], axis=0)
        np.divide(rows[:, TERMS:], rows[:, WEIGHT, None], out=means[block])

    map_row_blocks(divide_sums, *means.shape)
    columns = backend.offset_columns
    if len(columns):
        # The residuals from these approximate means are small, so their sums are accurate.
        origins = Origins(columns, np.zeros((k, len(columns))))
        origins.values[clusters] = means[:, columns]
        labels = np.asarray(get_labels())
        parts = backend.compute_partial_sums(labels, get_weights(weights), k, origins=origins)
        residuals = merge_sums(None, parts, k)
        means[:, columns] += residuals[clusters, TERMS:] / residuals[clusters, WEIGHT, None]
    return means


def finish_centers(
    backend: ChunkedItems, centers: Centers, clusters: Ints, means: Floats
) -> tuple[Centers, int]:
    """`update_centers`, from the mean terms of a `Mergeable` centroid."""
    objective = backend.objective
    assert objective.finish is not None
    finish: Any = objective.finish
    # The first row shows whether the results are a matrix.
    is_matrix = (
        objective.uses_matrices
        and means.size > _MAX_SERIAL_VALUES
        and _has_same_layout(finish(means[:1].copy()), means[:1])
    )
    results: Any = transform_rows(finish, means) if is_matrix else finish(means)
    if len(results) != len(clusters):
        raise FunctionError(
            f"{format_value(objective.centroid)}.finish returned {len(results)} centers for "
            f"{len(clusters)} clusters. It must return one for each row."
        )
    if (
        objective.uses_matrices
        and _has_same_layout(results, means)
        and means.shape[1] == centers.shape[1]
    ):
        updated = copy_array(centers)

        def replace_rows(block: slice) -> float:
            """Returns how many centers moved; NaN if a value is out of range."""
            if not np.abs(results[block]).max(initial=0) < min(2 * backend.magnitude, max_value):
                return np.nan
            rows = results[block].astype(centers.dtype, copy=False)
            updated[clusters[block]] = rows
            is_moved = (rows != centers.take(clusters[block], axis=0)).any(axis=1)
            return int(np.count_nonzero(is_moved))

        max_value = float(np.finfo(centers.dtype).max)
        moved_count = sum(map_row_blocks(replace_rows, *means.shape))
        if moved_count >= 0:  # Otherwise some value needs validation.
            return updated, int(moved_count)
    return _replace_centers(backend, centers, clusters, results)


def _has_same_layout(results: object, means: Floats) -> bool:
    if type(results) is not np.ndarray:
        return False
    return bool(results.shape == means.shape and results.dtype == means.dtype)


def _replace_centers(
    backend: ChunkedItems, centers: Centers, clusters: Ints, results: Sequence[Any]
) -> tuple[Centers, int]:
    """Validate the centroid's results, and put them into a copy of ``centers``."""
    centroid = backend.objective.centroid
    precision = backend.shard.precision
    updated = centers.copy()
    try:
        validated = backend.prepare_centers(results, "centroid's results", rounds=True)
    except BadItemError as error:
        raise FunctionError(
            f"The centroid {format_value(centroid)} returned a center for cluster "
            f"{clusters[error.row]} that {error.problem}"
        ) from None
    if precision is not None and backend.shard.precision != precision:
        raise FunctionError(
            f"The centroid {format_value(centroid)} returned centers too large for the items' "
            f"{precision}: {format_value(results)}. Keep them to the items' scale, or pass the "
            "items as float64."
        )
    updated[clusters] = validated
    return updated, int(np.count_nonzero(find_changed_rows(centers, updated)))


def _apply_centroid(
    backend: ChunkedItems, centers: Centers, groups: list[Ints], weights: Floats | None
) -> Sequence[Any]:
    """The centroid of each group of items."""
    centroids = backend.shard.compute_centroids(groups, weights) if backend.is_local else None
    if centroids is not None:
        return centroids
    objective = backend.objective
    is_medoid = objective.picks_least_cost
    task: Callable[[Backend, Handle, _Job], object] = _find_medoid if is_medoid else _call_centroid
    jobs = [
        _Job(centers[[index]], take_optional(weights, rows)) for index, rows in enumerate(groups)
    ]
    # A small cluster is one task. A large one runs here, and divides its work among the workers.
    is_divisible = is_medoid or (
        objective.improve_in_parallel and backend.resources.workers.has_threads
    )
    fraction = _MAX_TASK_FRACTION
    if objective.distance_releases_gil:  # The result and the calls are the same either way.
        fraction = 0.5 / backend.resources.workers.count
    max_size = len(backend) * fraction if is_divisible and backend.is_local else np.inf
    small = [index for index, rows in enumerate(groups) if len(rows) <= max_size]
    small.sort(key=lambda index: -len(groups[index]))  # A long task must not start last.
    small_results = backend.run_subproblems(
        task,
        [groups[index] for index in small],
        [jobs[index] for index in small],
        releases_gil=objective.distance_releases_gil
        if is_medoid
        else objective.centroid_releases_gil,
    )
    finished = dict(zip(small, small_results, strict=True))
    results = [
        finished[index] if index in finished else task(backend, rows, jobs[index])
        for index, rows in enumerate(groups)
    ]
    members = {
        index: groups[index][result.position]
        for index, result in enumerate(results)
        if isinstance(result, _Member)
    }
    if members:
        items = backend.get_items(np.array([*members.values()]))
        for index, item in zip(members, items, strict=True):
            results[index] = item
    return results


def _call_centroid(backend: Backend, indices: Handle, job: _Job) -> object:
    assert isinstance(backend, ChunkedItems)
    shard = backend.shard
    objective = backend.objective
    rows = np.asarray(indices)
    codes = shard.get_batch(rows) if objective.compute_from_codes is not None else None
    is_lazy = codes is not None and shard.items.ndim == 1  # The centroid reads only a few items.
    bag = SelectedItems(shard.items, rows) if is_lazy else shard.get_bag(rows)
    items: Any = list(bag) if isinstance(bag, list) else bag  # The centroid may sort its list.
    weights = np.ones(len(rows)) if job.weights is None else job.weights
    try:
        if objective.improve_in_parallel is not None:
            center = objective.improve_in_parallel(
                job.center[0], items, weights, backend.resources.map_threads
            )
        elif objective.improve is not None:
            center = objective.improve(job.center[0], items, weights)
        elif objective.compute_from_codes is not None and codes is not None:
            center = objective.compute_from_codes(items, codes, weights)
        elif objective.weighted is not None and job.weights is not None:
            center = objective.weighted(items, weights)
        else:
            center = objective.centroid(items) if objective.centroid is not None else None
    except Exception as error:
        raise FunctionError(
            f"The centroid {get_name(objective.centroid)} raised {format_value(error)} for the "
            f"cluster of {len(rows)} that starts with {format_value(bag[0])}. "
            "It must return a center for every list of items."
        ) from error
    if center is None and not any(item is None for item in bag):
        raise FunctionError(
            f"The centroid {get_name(objective.centroid)} returned None for the cluster of "
            f"{len(rows)} that starts with {format_value(bag[0])}. "
            "It must return a center of the items' own type."
        )
    if shard.items.ndim == 1 and not is_lazy:
        for position in compress(count(), map(is_, shard.items[rows], repeat(center))):
            return _Member(position)
    return center


def _find_medoid(backend: Backend, indices: Handle, job: _Job) -> _Member:
    rows = np.asarray(indices)

    def compute_costs(members: Ints, candidates: Ints) -> Floats:
        return backend.compute_pairwise_costs(rows[members], rows[candidates])

    def find_incumbent() -> np.intp:
        return backend.compute_pairwise(rows, job.center).argmin()

    weights = np.ones(len(rows)) if job.weights is None else job.weights
    return _Member(find_medoid(compute_costs, weights, find_incumbent))
