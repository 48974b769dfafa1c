"""Conversion of a SciPy sparse matrix for the kernels, and checks of distance and centroid."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from kmeans.arithmetic.threaded import map_row_blocks
from kmeans.capabilities.objective import Objective
from kmeans.data.vectors import check_finite, get_float_dtype, is_sparse
from kmeans.errors import BadItemError, format_value
from kmeans.folds.expression import compute_column_factors, is_difference_power_sum
from kmeans.folds.partial import PartialFold
from kmeans.kernels.jit import get_read_only
from kmeans.kernels.sparse import Csr
from kmeans.parallel.scope import map_blocks
from kmeans.protocols import Fold

Matrix: TypeAlias = Any
"""A CSR matrix or array. SciPy is optional, so its types are not named."""

_DENSE_ADVICE = "or make the items dense with .toarray()."
_BLOCK_NONZEROS = 1 << 18
_NONZERO_SECONDS = 5e-9


def get_fold(objective: Objective) -> Fold:
    """The distance's fold, which must be a sum of squared differences."""
    fold = objective.fold
    if isinstance(fold, PartialFold):
        raise ValueError(
            f"The distance {format_value(objective.distance)} skips missing values, but the "
            f"implicit entries of a sparse row are zero, not missing. Omit missing, {_DENSE_ADVICE}"
        )
    if fold is None or not is_difference_power_sum(fold, 2):
        raise _create_distance_error(objective)
    return fold


def canonicalize_matrix(matrix: Matrix) -> Matrix:
    """Float values, with sorted indices and no duplicates. ``matrix`` is never modified."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or not matrix.shape[1]:
        raise ValueError(
            f"items is a sparse matrix of {matrix.dtype} with shape {matrix.shape}. "
            "Give it rows, at least one column, and real numbers."
        )
    # A new object over the same arrays, as SciPy caches its format checks on the matrix.
    values = matrix.data.astype(get_float_dtype(matrix.dtype), copy=False)
    matrix = type(matrix)((values, matrix.indices, matrix.indptr), shape=matrix.shape)
    if matrix.nnz and not 0 <= matrix.indices.min() <= matrix.indices.max() < matrix.shape[1]:
        raise ValueError(
            f"items is a sparse matrix with indices outside its {matrix.shape[1]} columns. "
            "Build it again with the right shape."
        )
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def get_arrays(matrix: Matrix) -> Csr:
    """Read-only views of a matrix's arrays."""
    arrays = matrix.indptr, matrix.indices, matrix.data
    return Csr(*[get_read_only(np.ascontiguousarray(array)) for array in arrays])


def find_largest_row(matrix: Matrix) -> int:
    """The row with the largest absolute value. Raises for the first NaN or infinity."""
    if not matrix.nnz:
        return 0
    values = matrix.data
    blocks = map_row_blocks(lambda block: block.start + abs(values[block]).argmax(), len(values))
    index = blocks[abs(values[blocks]).argmax()]
    if not np.isfinite(values[index]):
        index = np.isfinite(values).argmin()
    row = int(matrix.indptr.searchsorted(index, side="right")) - 1
    try:
        check_finite(matrix[row : row + 1].toarray())
    except BadItemError as error:
        raise BadItemError(row, error.problem) from None
    return row


def encode_matrix(objective: Objective, matrix: Matrix) -> Matrix:
    """The distance's codes for the rows, which must be sparse too, times its column factors."""
    fold = get_fold(objective)
    if objective.encode is not None:
        if not _keeps_sparse(objective.encode, matrix):
            raise _create_distance_error(objective)
        matrix = _encode_blocks(objective.encode, matrix)
    factors = compute_column_factors(fold)
    if factors is None:
        return matrix
    fold.check_feature_count(matrix.shape[1])
    # The codes serve as the centroid's terms.
    if objective.terms is not None and objective.terms is objective.encode:
        raise ValueError(
            f"The centroid {format_value(objective.centroid)} cannot summarise sparse rows under a "
            f"Fold with weights. Use Mean or Medoid, {_DENSE_ADVICE}"
        )
    with np.errstate(all="ignore"):
        values = matrix.data * factors.astype(matrix.dtype)[matrix.indices]
    if not np.isfinite(values).all():
        raise ValueError(
            f"The items' {matrix.dtype} overflows under the weights of "
            f"{format_value(objective.distance)}. Rescale the items or the weights, nearer to 1."
        )
    return type(matrix)((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def check_centroid(objective: Objective, matrix: Matrix) -> None:
    """Raise unless the centroid works on sparse rows."""
    if objective.centroid is None or objective.picks_least_cost:
        return
    if not (objective.uses_matrices and objective.terms and _keeps_sparse(objective.terms, matrix)):
        raise ValueError(
            f"The centroid {format_value(objective.centroid)} cannot summarise sparse rows. Use "
            "Mean, SphericalMean, Medoid or a Mergeable centroid whose terms stay sparse, "
            f"{_DENSE_ADVICE}"
        )


def _encode_blocks(encode: Callable[[Matrix], Matrix], matrix: Matrix) -> Matrix:
    """``encode(matrix)`` in canonical format, by blocks of rows on the current threads."""

    def encode_block(rows: slice) -> Matrix:
        try:
            return canonicalize_matrix(encode(_view_rows(matrix, rows)))
        except BadItemError as error:
            raise BadItemError(rows.start + error.row, error.problem) from None

    row_count = matrix.shape[0]
    block_size = max(1, row_count * _BLOCK_NONZEROS // max(matrix.nnz, 1))
    blocks = map_blocks(encode_block, row_count, block_size, matrix.nnz * _NONZERO_SECONDS)
    if len(blocks) == 1:
        return blocks[0]
    starts = np.cumsum([0, *(block.nnz for block in blocks)])
    indptr = np.concatenate(
        [[0], *(b.indptr[1:] + s for b, s in zip(blocks, starts, strict=False))]
    )
    index_type = np.promote_types(matrix.indptr.dtype, np.min_scalar_type(-starts[-1] - 1))
    values = np.empty(starts[-1], blocks[0].dtype)
    indices = np.empty(starts[-1], index_type)

    def copy_block(span: slice) -> None:
        entries = slice(starts[span.start], starts[span.stop])
        values[entries] = blocks[span.start].data
        indices[entries] = blocks[span.start].indices

    map_blocks(copy_block, len(blocks), 1, matrix.nnz * _NONZERO_SECONDS)
    arrays = values, indices, indptr.astype(index_type)
    return type(matrix)(arrays, shape=(row_count, blocks[0].shape[1]))


def _view_rows(matrix: Matrix, rows: slice) -> Matrix:
    indptr = matrix.indptr[rows.start : rows.stop + 1]
    entries = slice(indptr[0], indptr[-1])
    arrays = matrix.data[entries], matrix.indices[entries], indptr - indptr[0]
    return type(matrix)(arrays, shape=(len(indptr) - 1, matrix.shape[1]))


def _keeps_sparse(function: Callable[[Matrix], object], matrix: Matrix) -> bool:
    """Probe with one synthetic row, so that a function that densifies never gets the matrix."""
    row = type(matrix)(([1.0], [0], [0, 1]), shape=(1, matrix.shape[1]), dtype=matrix.dtype)
    try:
        return is_sparse(function(row))
    except (TypeError, ValueError, LookupError, AttributeError):
        return False


def _create_distance_error(objective: Objective) -> ValueError:
    return ValueError(
        f"The distance {format_value(objective.distance)} cannot measure sparse rows. Use "
        f"Euclidean, Cosine or another Fold that sums squared differences, {_DENSE_ADVICE}"
    )
