"""Per-column scales of vectors: given by the caller, or estimated from the data."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.blocks import split_rows, take_optional
from kmeans.arithmetic.threaded import map_row_blocks
from kmeans.data.dispersion import FLOAT32_TOLERANCE, compute_quartiles, is_rounding_error
from kmeans.data.items import NamedRows
from kmeans.data.vectors import as_matrix, is_sparse
from kmeans.errors import format_value
from kmeans.protocols import Floats

Scale: TypeAlias = (
    Literal["std", "robust"] | Sequence[float] | NDArray[Any] | Mapping[Any, float] | None
)

_BLOCK_ENTRIES = 1 << 18  # Converted to floats at a time, so that a large input is never copied.
_MAX_QUARTILE_ENTRIES = 1 << 25  # The quartiles of a larger matrix are computed on a sample.
_MIN_SCALE = 1e-150  # The square of a scale must be a finite, normal float.
_MAX_SCALE = 1e150


def read_scale(scale: Any) -> Scale:
    """The caller's ``scale`` as `None`, a method's name, or a tuple or dict of floats."""
    if scale is None:
        return None
    if isinstance(scale, str) and scale in ("std", "robust"):
        return "std" if scale == "std" else "robust"
    if hasattr(scale, "items"):  # A mapping, or a Series of pandas.
        return {name: _validate_scale(name, value) for name, value in scale.items()}
    if isinstance(scale, str | bytes | set) or not isinstance(scale, Iterable):
        raise ValueError(
            f'scale is {format_value(scale)}. Give "std", "robust", a list with a number '
            "for each column, or a mapping from column names to numbers."
        )
    return tuple(_validate_scale(index, value) for index, value in enumerate(scale))


def _validate_scale(column: Hashable, value: object) -> float:
    if not isinstance(value, Real) or not (
        _MIN_SCALE < float(value) < _MAX_SCALE or float(value) == math.inf
    ):
        raise ValueError(
            f"scale[{column!r}] is {format_value(value)}. Give a positive number, from "
            f"{_MIN_SCALE} to {_MAX_SCALE}, to divide the column by; or math.inf to exclude it."
        )
    return float(value)


class ColumnStatistics:
    """Statistics of the columns of some vectors, with frequency weights.

    Non-finite values are ignored.
    """

    def __init__(self, items: Sequence[Any] | NamedRows, weights: Floats | None = None) -> None:
        rows: Any = items.rows if isinstance(items, NamedRows) else items
        self._names = items.names if isinstance(items, NamedRows) else None
        is_matrix = isinstance(rows, np.ndarray) and rows.ndim == 2 and rows.dtype.kind in "biuf"
        self._rows: Any = rows if is_matrix else as_matrix(rows)
        self._weights = weights
        self._row_count, self.feature_count = self._rows.shape
        if not self._row_count:
            raise ValueError("There are no items to learn the columns from. Give at least one.")

    def has_missing(self) -> bool:
        """Whether any value is NaN."""
        return any(np.isnan(as_matrix(self._rows[block])).any() for block in self._split_rows())

    def compute_scales(self, scale: Scale) -> tuple[float, ...] | None:
        """A number for each column. A constant column gets 1, and one with no value infinity."""
        if isinstance(scale, Mapping):
            return self._match_names(scale)
        if not isinstance(scale, str):
            return None if scale is None else tuple(scale)
        spreads = self.deviations if scale == "std" else self._compute_interquartile_ranges()
        spreads = np.where(np.isnan(spreads), np.inf, np.where(spreads > 0, spreads, 1))
        return tuple(spreads.tolist())

    @cached_property
    def deviations(self) -> Floats:
        """Each column's standard deviation; 0 if it is constant, and NaN if it has no value."""
        origins, (counts, sums, squares) = self._compute_moments()
        with np.errstate(all="ignore"):
            deviations = np.sqrt(np.maximum(squares / counts - (sums / counts) ** 2, 0))
        if (overflows := np.isinf(squares)).any() or ((squares == 0) & (sums != 0)).any():
            raise ValueError(
                f"The variance of a column would {'overflow' if overflows.any() else 'underflow'}. "
                "Rescale the items, so that they are nearer to 1."
            )
        is_small = (deviations > 0) & (deviations <= FLOAT32_TOLERANCE * np.abs(origins))
        for index in np.flatnonzero(is_small).tolist():
            values = self._get_column(index)
            if is_rounding_error(values.min(), values.max(), values):
                deviations[index] = 0
        return np.asarray(deviations)

    def _get_column(self, index: int) -> Floats:
        """The finite values of positive weight in one column."""
        column = self._rows[:, [index]]
        values = (column.toarray() if is_sparse(column) else column)[:, 0].astype(np.float64)
        is_counted = np.isfinite(values) & (self._weights is None or self._weights > 0)
        return np.asarray(values[is_counted])

    @cached_property
    def _normalized_weights(self) -> Floats | None:
        """The weights divided by their maximum, so that they cannot overflow a sum."""
        return None if self._weights is None else self._weights / self._weights.max()

    def _compute_moments(self) -> tuple[Floats, Floats]:
        """An origin for each column, and the count, sum and sum of squares of offsets from it."""
        from kmeans.kernels.columns import add_moments

        if is_sparse(self._rows):
            return self._compute_sparse_moments()
        origins = np.full(self.feature_count, np.nan)

        def sum_block(block: slice) -> Floats:
            rows = as_matrix(self._rows[block])
            weights = take_optional(self._normalized_weights, block)
            if weights is not None and not weights.all():  # An origin must have positive weight.
                rows = rows[weights > 0]
                weights = weights[weights > 0]
            moments = np.zeros((3, self.feature_count))
            add_moments(rows, weights, origins, moments)
            return moments

        total = np.zeros((3, self.feature_count))
        blocks = self._split_rows()
        while blocks and not np.isfinite(origins).all():  # Until then, the kernel writes to them.
            total += sum_block(blocks.pop(0))
        if blocks:  # Each counts as one row of that many entries, and so is a task.
            parts = map_row_blocks(
                lambda job: sum_block(blocks[job.start]), len(blocks), _BLOCK_ENTRIES
            )
            total += np.sum(parts, axis=0)
        return origins, total

    def _compute_sparse_moments(self) -> tuple[Floats, Floats]:
        matrix = self._rows.tocsr(copy=True)
        matrix.sum_duplicates()
        values = np.nan_to_num(matrix.data.astype(np.float64), posinf=0, neginf=0)
        row_weights = self._normalized_weights
        if row_weights is None:
            row_weights = np.ones(self._row_count)
        columns = matrix.indices
        weights = row_weights.repeat(np.diff(matrix.indptr))
        total = row_weights.cumsum()[-1]  # In bincount's order, so a full column has no zeros.
        means = np.bincount(columns, weights * values, self.feature_count) / total
        offsets = values - means[columns]
        zero_weights = total - np.bincount(columns, weights, self.feature_count)
        sums = [
            np.bincount(columns, weights * offsets**p, self.feature_count)
            + zero_weights * (-means) ** p
            for p in (1, 2)
        ]
        return means, np.array([np.full(self.feature_count, total), *sums])

    def _compute_interquartile_ranges(self) -> Floats:
        """Each column's interquartile range; or its standard deviation, where that range is 0."""
        if is_sparse(self._rows):
            raise ValueError(
                'scale="robust" needs dense rows: the quartiles of a sparse column are mostly '
                'zero. Use scale="std", or make the items dense with .toarray().'
            )
        rows = self._rows
        weights = self._weights
        max_rows = max(_MAX_QUARTILE_ENTRIES // self.feature_count, 1000)
        if self._row_count > max_rows:
            eligible = np.arange(self._row_count) if weights is None else np.flatnonzero(weights)
            rng = np.random.default_rng(0)
            sample = np.sort(rng.choice(eligible, min(max_rows, len(eligible)), replace=False))
            rows = rows[sample]
            weights = take_optional(weights, sample)
        columns = np.empty((self.feature_count, len(rows)), as_matrix(rows[:1]).dtype)
        for block in split_rows(len(rows), self.feature_count, _BLOCK_ENTRIES // 8):
            columns[:, block] = rows[block].T
        ranges = np.zeros(self.feature_count)
        for index, column in enumerate(columns):
            low, high = compute_quartiles(column, weights)
            has_range = high > low and not is_rounding_error(low, high, column)
            ranges[index] = high - low if has_range else self.deviations[index]
        return ranges

    def _match_names(self, scale: Mapping[Any, float]) -> tuple[float, ...]:
        names = self._names or range(self.feature_count)
        if unknown := [name for name in scale if name not in set(names)]:
            available = (
                f"the columns {format_value(list(names))}" if self._names else "no column names"
            )
            raise ValueError(
                f"scale names the column {unknown[0]!r}, but the items have {available}. "
                "Correct the name, or give a list with a number for each column."
            )
        return tuple(scale.get(name, 1.0) for name in names)

    def _split_rows(self) -> list[slice]:
        return split_rows(self._row_count, self.feature_count, _BLOCK_ENTRIES)
