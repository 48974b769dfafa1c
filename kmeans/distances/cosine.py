"""The distance between directions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, cast

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.blocks import split_range
from kmeans.data.arguments import check_choice
from kmeans.data.vectors import as_matrix, get_float_dtype, is_sparse
from kmeans.distances.norms import Euclidean, Point, as_float64_matrix
from kmeans.errors import BadItemError
from kmeans.protocols import Floats, Fold

_BLOCK_ROWS = 1 << 10  # Sparse rows per block, so that a block fits in the CPU cache.


@dataclass(frozen=True, kw_only=True, repr=False)
class Cosine:
    """One minus the cosine of the angle between two vectors. Its centroid is `SphericalMean`.

    It runs from 0 to 2. It is not a metric, but it is half the squared Euclidean distance between
    the unit vectors, so triangle-inequality pruning applies.

    Attributes:
        zero: A zero vector has no direction, and is an error. With ``"skip"``, such an item gets
            label -1 and costs nothing.
    """

    zero: Literal["error", "skip"] = "error"

    kind: ClassVar[str] = "directions"
    is_metric: ClassVar[bool] = False
    _is_immutable: ClassVar[bool] = True
    _normalizes_rows: ClassVar[bool] = True
    fold: ClassVar[Fold] = Fold(
        Euclidean.fold.term, root=2, finish=lambda chord: chord**2 / 2, root_is_metric=True
    )

    def __post_init__(self) -> None:
        check_choice("zero", self.zero, ("error", "skip"))

    def __call__(self, item: Point, center: Point, /) -> float:
        vectors = as_float64_matrix([item, center])
        if self.zero == "skip" and not vectors[0].any():
            return 0.0
        return float(self.fold.between(*_normalize_dense(vectors)))

    def __repr__(self) -> str:
        option = "" if self.zero == "error" else f"zero={self.zero!r}"
        return f"{type(self).__qualname__}({option})"

    @property
    def encode(self) -> Callable[[Sequence[Point]], Floats]:
        """Returns a copy of the rows with unit norm, in their precision; CSR if they are sparse."""
        return _normalize_nonzero_rows if self.zero == "skip" else _normalize_rows

    @property
    def skips(self) -> Callable[[Sequence[Point]], NDArray[np.bool_]] | None:
        """Marks the zero vectors, if they are to be skipped."""
        return _find_zero_rows if self.zero == "skip" else None


def _normalize_rows(items: Sequence[Point], /, allow_zeros: bool = False) -> Floats:
    if is_sparse(items):
        return _normalize_sparse(items, allow_zeros)
    return _normalize_dense(as_matrix(items), allow_zeros)


def _normalize_nonzero_rows(items: Sequence[Point], /) -> Floats:
    return _normalize_rows(items, allow_zeros=True)


def _find_zero_rows(items: Any, /) -> NDArray[np.bool_]:
    if is_sparse(items):
        return np.asarray(np.diff(_copy_canonical_csr(items).indptr) == 0)
    return np.asarray(~as_matrix(items).any(axis=1))


def _normalize_dense(matrix: Floats, allow_zeros: bool = False) -> Floats:
    """The rows with unit norm. A row whose squares overflow or underflow is rescaled first."""
    with np.errstate(over="ignore", under="ignore"):
        squares = np.einsum("ij,ij->i", matrix, matrix)
    limits = np.finfo(matrix.dtype)
    extreme_rows = np.flatnonzero((squares < limits.tiny / limits.eps) | np.isinf(squares))
    squares[extreme_rows] = 1
    units: Floats = matrix / np.sqrt(squares)[:, None]
    if len(extreme_rows):
        maxima = np.abs(matrix[extreme_rows]).max(axis=1, keepdims=True)
        if not (allow_zeros or maxima.all()):
            raise _make_zero_vector_error(extreme_rows[maxima.argmin()])
        is_nonzero = maxima[:, 0] != 0
        rows = extreme_rows[is_nonzero]
        with np.errstate(invalid="ignore"):  # An infinite value gives NaN, which is rejected later.
            units[rows] = _normalize_dense(matrix[rows] / maxima[is_nonzero])
    return units


def _copy_canonical_csr(matrix: Any) -> Any:
    """A float CSR copy that stores no zero, and no duplicate entry."""
    copy = matrix.tocsr().astype(get_float_dtype(matrix.dtype), copy=True)
    copy.sum_duplicates()
    copy.eliminate_zeros()
    return copy


def _normalize_sparse(matrix: Any, allow_zeros: bool) -> Floats:
    units = _copy_canonical_csr(matrix)
    counts = np.diff(units.indptr)
    if not (allow_zeros or counts.all()):
        raise _make_zero_vector_error(counts.argmin())
    starts = units.indptr[:-1][counts > 0]
    counts = counts[counts > 0]
    for rows in split_range(len(starts), _BLOCK_ROWS):
        offsets = starts[rows] - starts[rows.start]
        sizes = counts[rows]
        values = units.data[starts[rows.start] :][: sizes.sum()]
        values /= np.repeat(np.maximum.reduceat(np.abs(values), offsets), sizes)
        values /= np.repeat(np.sqrt(np.add.reduceat(values**2, offsets)), sizes)
    return cast("Floats", units)


def _make_zero_vector_error(row: np.integer[Any]) -> BadItemError:
    return BadItemError(
        int(row), 'is a zero vector, which has no direction. Drop it, or use Cosine(zero="skip").'
    )
