"""Items as validated rows of floats in one precision, which are called their *codes*."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.blocks import Rows, to_indices
from kmeans.arithmetic.threaded import take_rows, transform_rows
from kmeans.backends.dense.encoding import (
    compute_nan_magnitude,
    encode_items,
    reject_non_finite,
    select_precision,
)
from kmeans.backends.dense.sums import sum_moves
from kmeans.backends.shard import Precision, Shard
from kmeans.backends.state import Centers
from kmeans.backends.sums import NO_CHANGE, Moves, PartialSums, Summation
from kmeans.capabilities.objective import Objective
from kmeans.data.items import Items, copy_centers, to_object_array
from kmeans.data.vectors import as_matrix, is_memory_mapped
from kmeans.errors import BadItemError, relocate_error
from kmeans.folds.expression import compute_column_factors
from kmeans.folds.partial import PartialFold
from kmeans.kernels.columns import scale_columns
from kmeans.kernels.formula import build_formula
from kmeans.kernels.jit import get_read_only
from kmeans.kernels.program import Split
from kmeans.kernels.sums import find_max_magnitude
from kmeans.kernels.team import ByRow, get_current_team, map_rows, should_divide
from kmeans.protocols import Floats, Fold, Ints, as_sequence

MAX_COPIED_VALUES = 1 << 27
"""A larger input is never copied whole, and searches run on samples of it."""
VALUE_SECONDS = 4e-10
"""The approximate time to read and write one value. It only sizes jobs."""

_MAGNITUDE_JOB_VALUES = 1 << 18
# Values with NaN whose terms are stored, for native passes. More rows make tasks long enough.
_MAX_STORED_TERMS = 1 << 22


class FloatRows(Shard):
    """Vectors, or items that the distance encodes as such. `compute_magnitude` validates them."""

    precision: np.dtype[Any]
    has_fixed_chunks = True

    def __init__(
        self, objective: Objective, fold: Fold, items: Items, item_indices: Ints | int = 0
    ) -> None:
        super().__init__(objective, items.values, item_indices)
        self.fold = fold
        self.skips_missing = isinstance(fold, PartialFold)
        self.is_large = self.items.size > MAX_COPIED_VALUES
        self._columns = items.columns
        self.column_factors = compute_column_factors(fold)
        # A memmap is searched like any array of its size, but converted a chunk at a time.
        stores_codes = not (self.is_large or items.is_streamed or is_memory_mapped(self.items))
        try:
            if objective.uses_matrices and stores_codes:
                self.items = as_matrix(self.items)
            codes = encode_items(objective, self.items if stores_codes else self.items[:1])
        except BadItemError as error:
            raise BadItemError(self._get_item_index(error.row), error.problem) from None
        self.feature_count = codes.shape[1]
        fold.check_feature_count(self.feature_count)
        self.formula = build_formula(fold, self.feature_count)
        self._set_precision(codes.dtype)
        self._store_codes(codes if stores_codes else None)
        terms = objective.terms
        row: Any = codes[:1]
        self._terms_are_codes = terms is not None and (
            terms is objective.encode
            if objective.encode
            else objective.uses_matrices and terms(row) is row
        )

    def get_codes(self, rows: Rows | None = None) -> Floats:
        """Some rows, or all, as input for the formula: times the fold's column factors."""
        if self._scaled is None:
            return self._scale_codes(self._get_unscaled(rows))
        return _set_read_only(self._scaled if rows is None else self._scaled[rows])

    def encode_query(self, items: NDArray[Any]) -> Floats | None:
        """`get_codes` for other rows; `None` if their dtype, shape or values need validation."""
        if items.dtype != self.precision or items.shape[1:] != self.items.shape[1:]:
            return None
        codes = get_read_only(np.ascontiguousarray(items))
        if self.objective.encode:
            codes = encode_items(self.objective, codes, self.precision)
        low, high = self.get_derived(_find_safe_range)
        return self._scale_codes(codes) if low <= _compute_magnitude(codes) <= high else None

    def take_rows(self, rows: Ints) -> Self:
        codes = self._get_unscaled(rows)
        codes_are_items = self.objective.uses_matrices and not self.objective.encode
        if codes_are_items:
            items = codes
        elif self.objective.uses_matrices and self.divides_rows:
            items = take_rows(self.items, rows)
        else:
            items = self.items[rows]
        shard = self._clone(items, rows)
        shard._store_codes(codes)
        return shard

    def encode_centers(self, centers: Centers) -> Self:
        is_native = centers.dtype == self.precision and centers.flags.c_contiguous
        if is_native and self.objective.encode is None:
            return self.wrap_codes(centers)
        shard = self._clone(centers, None)
        try:
            shard._store_codes(encode_items(self.objective, centers, self.precision))
        except BadItemError as error:
            raise relocate_error(error, "centers") from None
        return shard

    def wrap_codes(self, codes: Floats) -> Self:
        """`encode_centers`, for centers that equal their codes and have this precision."""
        shard = self._clone(codes, None)
        shard._store_codes(codes)
        return shard

    def get_items(self, rows: Ints) -> Centers:
        if self.objective.uses_matrices:
            return np.asarray(as_matrix(self.get_bag(rows)), self.precision)
        return super().get_items(rows)

    def prepare_centers(
        self, centers: Sequence[Any] | NDArray[Any], name: str, rounds: bool
    ) -> tuple[Centers, Precision]:
        is_matrix = isinstance(centers, np.ndarray) and centers.ndim == 2
        given = np.asarray(centers) if is_matrix else to_object_array(centers)
        try:
            codes = encode_items(self.objective, given)
            magnitude = self._validate_codes(given, codes)
        except BadItemError as error:
            raise relocate_error(error, name) from None
        if codes.shape[1] != self.feature_count:
            raise ValueError(
                f"Each item has {self.feature_count} values, but the {name} have {codes.shape[1]}. "
                "Give them the same columns, and put a single item in a list."
            )
        precision = self.select_precision(magnitude) if magnitude > 1 else self.precision
        is_more_precise = codes.itemsize > precision.itemsize
        if is_more_precise and not rounds and (codes != codes.astype(precision)).any():
            precision = codes.dtype
        if self.objective.uses_matrices:
            return as_matrix(given).astype(precision), precision
        return given if self.objective.centroid is None else copy_centers(given), precision

    def compute_magnitude(self, rows: slice) -> float:
        try:
            return self._validate_codes(self.items[rows], self._get_unscaled(rows), self._columns)
        except BadItemError as error:
            index = self._get_item_index(rows.start + error.row)
            raise BadItemError(index, error.problem) from None

    def select_precision(self, magnitude: float) -> np.dtype[Any]:
        return select_precision(
            self.objective, self.fold, self.precision, self.feature_count, magnitude
        )

    def promote_precision(self, precision: Precision) -> Self:
        if precision is None or precision.itemsize <= self.precision.itemsize:
            return self
        shard = self._copy()
        shard._set_precision(precision)
        shard._store_codes(None if self._codes is None else self._codes.astype(precision))
        return shard

    @property
    def divides_rows(self) -> bool:
        return self._codes is not None

    def get_stored_terms(self) -> Floats | None:
        if self._codes is None:
            return None
        if self.objective.terms is None:
            return _set_read_only(np.empty((len(self), 0), self.precision))
        if self.skips_missing and self.objective.is_separable:
            return self.get_derived(_build_terms) if self._codes.size <= _MAX_STORED_TERMS else None
        return self._codes if self._terms_are_codes else None

    def compute_partial_sums(
        self, chunk: slice, moves: Moves, labels: Ints, weights: Floats | None, summation: Summation
    ) -> PartialSums:
        if not len(moves.rows):
            return NO_CHANGE
        # If codes are not stored, encoding the moved rows is faster than encoding their chunk.
        stored = self.get_stored_terms()
        if stored is not None:
            terms = stored[chunk]
        elif self._terms_are_codes and not self.objective.encode:
            terms = self._get_unscaled(chunk)
        else:
            terms = self.compute_terms(moves.rows + chunk.start)
            dtype = np.result_type(terms, self.precision)
            terms = get_read_only(np.ascontiguousarray(terms, dtype))
        can_defer = stored is not None or np.may_share_memory(terms, self.items)
        return sum_moves(terms, chunk.start, moves, labels, weights, summation, can_defer)

    def compute_centroids(self, groups: list[Ints], weights: Floats | None) -> Sequence[Any] | None:
        if self._codes is None or not (self.objective.is_separable and self.objective.power == 1):
            return None
        from kmeans.backends.dense.medians import compute_medians

        medians = compute_medians(self._codes, groups, weights)
        return None if medians is None else as_sequence(medians)

    def validate_results(self, reduced: Floats, rows: Rows, centers: "FloatRows") -> Floats:
        """Return a kernel's results for ``rows``. Raises if the fold failed for one of them."""
        if self.formula.may_fail and reduced.size and not reduced.min() >= 0:
            index = int((reduced >= 0).reshape(len(reduced), -1).all(axis=1).argmin())
            row = to_indices(rows)[index : index + 1]
            with np.errstate(all="ignore"):
                terms = self.fold.terms(self._get_unscaled(row), centers._get_unscaled(None))
            is_valid = np.isfinite(terms) & (self.formula.may_cancel | (terms >= 0))
            center, feature = np.unravel_index(is_valid.argmin(), terms.shape)
            problem = f"has the term {terms[center, feature]} in column {feature}"
            if is_valid.all():
                center = terms.sum(axis=1).argmin()
                problem = f"has terms that add up to {terms[center].sum()}"
            raise self._create_error(problem, int(row[0]), centers, int(center))
        return reduced

    def _set_precision(self, precision: np.dtype[Any]) -> None:
        limits = np.finfo(precision)
        self.precision = precision
        self.relative_error = (self.feature_count + 16) * float(limits.eps)
        # Terms that cancel leave an error that does not shrink with their sum.
        term_error = float(limits.eps if self.formula.may_cancel else limits.tiny)
        if self.fold.weights is not None and self.column_factors is None:
            term_error *= max(1.0, *self.fold.weights)
        self.absolute_error = (self.feature_count * term_error) ** (1 / self.fold.root)

    def _store_codes(self, codes: Floats | None) -> None:
        """Store the codes of all rows; with `None`, rows are encoded on each access."""
        self._codes = codes
        self._scaled = None if codes is None else self._scale_codes(codes)

    def _get_unscaled(self, rows: Rows | None) -> Floats:
        if self._codes is None:
            items = self.items if rows is None else self.items[rows]
            return encode_items(self.objective, items, self.precision)
        if isinstance(rows, np.ndarray):
            return _set_read_only(take_rows(self._codes, rows))
        return _set_read_only(self._codes if rows is None else self._codes[rows])

    def _scale_codes(self, codes: Floats) -> Floats:
        if self.column_factors is None:
            return codes
        scaled = np.empty(codes.shape, codes.dtype)  # `select_precision` handles any overflow.
        factors = self.column_factors.astype(codes.dtype)
        arguments = ByRow(get_read_only(codes)), factors, ByRow(scaled)
        seconds = codes.size * VALUE_SECONDS
        map_rows(scale_columns, *arguments, row_count=len(codes), seconds=seconds)
        return _set_read_only(scaled)

    def _validate_codes(
        self, items: NDArray[Any], codes: Floats, columns: Sequence[object] | None = None
    ) -> float:
        """Return the magnitude of ``codes``. Raises if a value is not finite."""
        if self.skips_missing:
            return compute_nan_magnitude(codes, columns)
        magnitude = _compute_magnitude(codes)
        if not magnitude < np.inf:
            reject_non_finite(items, codes, columns)
        return magnitude


def _build_terms(shard: FloatRows) -> Floats:
    terms = shard.objective.terms
    assert terms is not None
    return _set_read_only(transform_rows(lambda rows: terms(as_sequence(rows)), shard.items))


def _find_safe_range(shard: FloatRows) -> tuple[float, float]:
    """A range of magnitudes for which the shard's own precision suffices; it may be empty."""
    for low, high in (1e-9, 1e9), (1e-3, 1e3):
        with suppress(ValueError):
            if shard.select_precision(low) == shard.precision == shard.select_precision(high):
                return low, high
    return 1, 0


def _set_read_only(codes: Floats) -> Floats:
    if codes.flags.writeable:
        codes.setflags(write=False)  # numba would compile a second kernel for writable arrays.
    return codes


def _compute_magnitude(codes: Floats) -> float:
    bits = codes.reshape(-1).view(f"i{codes.itemsize}")
    seconds = len(bits) * VALUE_SECONDS / 4
    if not should_divide(seconds):
        maxima = np.empty(1, bits.dtype)
        find_max_magnitude(bits, maxima)
    else:
        maxima = np.empty(-(-len(bits) // _MAGNITUDE_JOB_VALUES), bits.dtype)
        call = find_max_magnitude, Split(bits, _MAGNITUDE_JOB_VALUES), Split(maxima, 1)
        get_current_team().run_phase(len(maxima), call, seconds=seconds)
        maxima[0] = maxima.max()
    return float(maxima.view(codes.dtype)[0])
