"""Distances that are looked up in a matrix."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any, ClassVar, Self, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kmeans.arithmetic.blocks import slice_if_consecutive, split_range
from kmeans.arithmetic.threaded import find_maximum
from kmeans.data.alignment import get_pandas_index
from kmeans.data.tensors import to_host
from kmeans.data.vectors import is_sparse
from kmeans.errors import BadItemError, format_value
from kmeans.protocols import Floats, Ints

_NEGATIVE_TOLERANCE = 1e-6  # 1 − cosine can round to this far below zero.
_MIN_SENTINEL_RATIO = 1 << 24  # A smaller ratio to the other entries loses few digits in sums.
_MAX_SENTINEL = 1e100  # Sums of its square stay finite.
_TILE_SIZE = 256  # Two tiles of a matrix fit in the CPU cache.
_INTEGER_PATTERN = re.compile(r"\s*(-?\d+)(\.0*)?\s*")


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Precomputed:
    """``matrix[item, center]``, where items are row numbers: fit on ``range(len(matrix))``.

    Its centroid is `Medoid`. If the matrix is not square, its columns are sites that are not items,
    and by default all are ``candidates``. Items and centers are positions, also in a DataFrame:
    an argument that could as well be a list of its labels is an error.

    Attributes:
        matrix: Finite and not negative; it need not be symmetric. An array of any real
            type is used in place, so do not change it afterwards. Rounding errors below 0 are
            set to 0 in a copy. A triangular matrix, and one of similarities, are refused.
            Unreachable pairs may share one value of any size, as from `numpy.nan_to_num`. If it
            is above 1e100, it is read as 1e100.
        is_metric: Whether the matrix is symmetric, has a zero diagonal and obeys the triangle
            inequality.
    """

    matrix: NDArray[Any]
    is_metric: bool
    _is_stored: ClassVar[bool] = True
    releases_gil: ClassVar[bool] = True

    # The position of each integer label, for an axis where some label is not its own position.
    _row_positions: Mapping[int, int] | None = None
    _column_positions: Mapping[int, int] | None = None
    # The labels of a DataFrame's rows and columns, unless they are the positions.
    _labels: tuple[Sequence[str], Sequence[str]] = ((), ())
    # The largest entry below the sentinel, if the matrix has one for unreachable pairs.
    _max_reachable: float | None = None
    _weight_ratio: float = 1.0  # The fitted items' total weight over their minimum weight.
    _ceiling: float | None = None  # The value that larger entries are clipped to.

    def __init__(self, matrix: ArrayLike, *, is_metric: bool = False) -> None:
        row_names, column_names = _read_labels(matrix)
        row_labels = [*map(_parse_label, row_names)]
        column_labels = [*map(_parse_label, column_names)]
        values = _read_matrix(matrix)
        if row_labels != column_labels and _is_permutation(row_labels, column_labels):
            positions = {label: index for index, label in enumerate(column_labels)}
            values = values[:, [positions[label] for label in row_labels]]
            column_labels = row_labels
            column_names = row_names
        values, max_entry = _validate_entries(values)
        max_reachable = _find_max_reachable(values, max_entry)
        has_sentinel = max_reachable is not None and max_reachable < _MAX_SENTINEL**0.5
        vars(self).update(
            matrix=values,
            is_metric=bool(is_metric),
            _row_positions=_index_integer_labels(row_labels),
            _column_positions=_index_integer_labels(column_labels),
            _labels=(_drop_positions(row_names), _drop_positions(column_names)),
            _max_reachable=max_reachable,
            _ceiling=_MAX_SENTINEL if has_sentinel else None,
        )
        if is_metric and self.kind == "sites":
            raise ValueError(
                f"is_metric=True needs a square matrix, but its shape is {self.matrix.shape}."
            )

    @property
    def kind(self) -> str:
        """``"positions"``, or ``"sites"`` if the columns cannot be the items."""
        return "positions" if len(self.matrix) == self.matrix.shape[1] else "sites"

    def __repr__(self) -> str:
        row_count, column_count = self.matrix.shape
        return f"Precomputed(<{row_count} × {column_count} matrix>, is_metric={self.is_metric})"

    def __call__(self, item: int, center: int, /) -> float:
        return float(self._convert_entries(self.matrix[item, center]))

    def prepare(self, items: Sequence[int], /, weights: Floats | None = None) -> Self:
        """Check that the items are not row labels. The copy reads later items as positions too."""
        _reject_labels(items, self._row_positions, "items", "index")
        if self._row_positions is None and self._max_reachable is None:
            return self
        ratio = len(items) if weights is None else weights.sum() / weights[weights > 0].min()
        return self._replace(_row_positions=None, _weight_ratio=float(ratio))

    @property
    def for_medoids(self) -> Callable[[Sequence[int]], Self] | None:
        """Gives a variant with a smaller sentinel, whose sums neither overflow nor lose digits.

        One unreachable item still costs more than all reachable items together.
        """
        if self._max_reachable is None:
            return None
        ceiling = 2 * self._weight_ratio * self._max_reachable
        return lambda items: self._replace(_ceiling=ceiling, _max_reachable=None)

    def encode(self, items: Sequence[int], /) -> Ints:
        """The row numbers in an array."""
        _reject_labels(items, self._row_positions, "items", "index")
        size = max(self.matrix.shape)
        is_valid = set(map(type, items)) == {int} and min(items) >= 0 and max(items) < size
        for row, item in enumerate(() if is_valid else items):
            if not _is_position(item, size):
                raise BadItemError(
                    row,
                    f"is {format_value(item)}, which is not a row number of the matrix. "
                    f"With Precomputed, the items are integers from range({size}); "
                    "np.flatnonzero converts a mask to those.",
                )
        return np.array(items, dtype=np.intp)

    def pairwise(self, items: Ints, centers: Ints, /) -> Floats:
        """The items × centers matrix of distances."""
        self._check_bounds(items, centers)
        rows = slice_if_consecutive(items)
        columns = slice_if_consecutive(centers)
        is_scattered = not (isinstance(rows, slice) or isinstance(columns, slice))
        return self._convert_entries(self.matrix[items[:, None] if is_scattered else rows, columns])

    def pairs(
        self, items: Ints, centers: Ints, rows: Ints, columns: Ints, limits: Floats, /
    ) -> Floats:
        """The exact distances of the chosen pairs."""
        self._check_bounds(items, centers)
        return self._convert_entries(self.matrix[items[rows], centers[columns]])

    def _list_sites(self) -> list[int] | None:
        """Every column, as the default candidates of a matrix that is not square."""
        if self.kind != "sites":
            return None
        _reject_embedded_labels(self.matrix)
        return [*range(self.matrix.shape[1])]

    def _get_view(self, items: NDArray[Any], centers: NDArray[Any], /) -> NDArray[Any] | None:
        """The matrix itself, if it is that of ``items`` and ``centers`` and kernels can read it."""
        matrix = self.matrix
        positions = [*range(len(matrix))], [*range(matrix.shape[1])]
        is_readable = (
            matrix.flags.aligned and matrix.dtype.isnative and matrix.dtype.char not in "?eg"
        )
        if not is_readable or self._ceiling or (items.tolist(), centers.tolist()) != positions:
            return None
        if matrix.flags.c_contiguous:
            return matrix
        # A DataFrame's values are usually in column-major order.
        return matrix.T if matrix.flags.f_contiguous and _is_symmetric(matrix) else None

    def _check_centers(self, centers: Sequence[int], name: str, /) -> None:
        _reject_labels(centers, self._column_positions, name, "columns")

    def _get_labels(self, positions: Sequence[object], axis: int, /) -> list[str] | None:
        """The labels of valid row (``axis`` 0) or column (1) positions, if the axis has any."""
        labels = self._labels[axis]
        if not labels:
            return None
        selected = [labels[index] for index in positions if _is_position(index, len(labels))]
        return selected if len(selected) == len(positions) else None

    def _check_bounds(self, items: Ints, centers: Ints) -> None:
        """`encode` cannot tell items from centers, so it allows the larger of the two ranges."""
        row_count, column_count = self.matrix.shape
        if row_count == column_count:
            return
        max_item = items.max(initial=0)
        max_center = centers.max(initial=0)
        if max_item >= row_count or max_center >= column_count:
            raise ValueError(
                f"The matrix has rows for the items in range({row_count}), and columns for the "
                f"centers in range({column_count}), but item {max_item} and center {max_center} "
                "were requested. If the sites are its rows, transpose it."
            )

    def _convert_entries(self, entries: NDArray[Any]) -> Floats:
        distances = entries.astype(np.float64, copy=False)
        return distances if self._ceiling is None else np.minimum(distances, self._ceiling)

    def _replace(self, **changes: object) -> Self:
        """A copy that shares the matrix, without validating it again."""
        changed = copy(self)
        vars(changed).update(changes)
        return changed


def _is_position(value: object, size: int) -> TypeGuard[int]:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        return False
    return 0 <= int(value) < size


def _drop_positions(labels: list[Hashable]) -> list[str]:
    """The labels as text; an empty list if they are the positions."""
    names = [*map(str, labels)]
    return [] if names == [*map(str, range(len(labels)))] else names


def _read_labels(matrix: object) -> tuple[list[Hashable], list[Hashable]]:
    """The row and column labels of a DataFrame; an axis without labels gives an empty list."""
    index = get_pandas_index(matrix)
    columns = getattr(matrix, "column_names", getattr(matrix, "columns", ()))
    return [] if index is None else list(index), list(columns)


def _parse_label(label: Hashable) -> Hashable:
    """An `int` for a label such as ``"3"``, which is how a CSV header is read, or ``3.0``."""
    match = _INTEGER_PATTERN.fullmatch(str(label))
    return int(match[1]) if match else label


def _is_permutation(first: list[Hashable], second: list[Hashable]) -> bool:
    return len(first) == len(second) == len(set(first)) and set(first) == set(second)


def _index_integer_labels(labels: list[Hashable]) -> dict[int, int] | None:
    """The position of each integer label; `None` if each of them is its own position."""
    positions = {label: index for index, label in enumerate(labels) if isinstance(label, int)}
    return positions if any(label != index for label, index in positions.items()) else None


def _reject_labels(
    values: Sequence[int], positions: Mapping[int, int] | None, name: str, axis_name: str
) -> None:
    """Raise if all values are labels of an axis, and would select other entries as positions."""
    if positions is None:
        return
    if not all(isinstance(value, int | np.integer) and value in positions for value in values):
        return
    for value in values:
        if positions[value] != value:
            raise ValueError(
                f"Precomputed takes positions, but every value of {name} is also a label in the "
                f"DataFrame's {axis_name}, where the label {value} is at position "
                f"{positions[value]}. Pass frame.to_numpy() to Precomputed, and convert any labels "
                f"to positions with frame.{axis_name}.get_indexer(labels)."
            )


def _read_matrix(matrix: ArrayLike) -> NDArray[Any]:
    """A view of a dense 2-D array of real numbers."""
    if is_sparse(matrix):
        raise ValueError(
            "The matrix is sparse, so each pair that it omits would be at distance 0. Give a "
            "dense one with every distance: scipy.sparse.csgraph.shortest_path fills in a graph."
        )
    values = np.asarray(to_host(matrix)).view()
    if values.ndim != 2 or not values.size:
        raise ValueError(
            f"The matrix has shape {values.shape}. Give a dense one, with a row for each item and "
            "a column for each center; scipy.spatial.distance.squareform expands a condensed one."
        )
    if values.dtype.kind not in "biuf" or np.ma.is_masked(matrix):
        raise ValueError(
            f"The matrix ({values.dtype}) must hold a real number in every entry. If a file has "
            "labels in its first column, read it with read_csv(..., index_col=0)."
        )
    return values


def _validate_entries(matrix: NDArray[Any]) -> tuple[NDArray[Any], np.generic]:
    """Return a read-only matrix of valid distances, and its maximum."""
    max_entry = _find_unsigned_max(matrix)
    if np.signbit(max_entry) or not np.isfinite(max_entry):
        matrix = _clip_negative(matrix)
        max_entry = matrix.max()
    if len(matrix) == matrix.shape[1]:
        _reject_triangular(matrix)
        _reject_similarities(matrix)
    matrix.flags.writeable = False
    return matrix, max_entry


def _find_unsigned_max(matrix: NDArray[Any]) -> Any:
    """The entry with the highest bit pattern: in one pass, any invalid one or else the maximum."""
    if not matrix.dtype.isnative or matrix.itemsize > 8:
        return np.nan
    return find_maximum(matrix.view(f"u{matrix.itemsize}")).view(matrix.dtype)


def _clip_negative(matrix: NDArray[Any]) -> NDArray[Any]:
    """Set rounding errors below 0 to 0, in a copy, and raise for any other invalid entry."""
    # NaN propagates to the row extremes, so no boolean matrix is allocated.
    minima = matrix.min(axis=1)
    is_valid = (minima >= -_NEGATIVE_TOLERANCE) & np.isfinite(matrix.max(axis=1))
    if not is_valid.all():
        row = is_valid.argmin()
        column = ((matrix[row] >= -_NEGATIVE_TOLERANCE) & np.isfinite(matrix[row])).argmin()
        raise ValueError(
            f"matrix[{row}, {column}] is {matrix[row, column]}. Distances must be finite and not "
            "negative: give unreachable pairs a large number, and convert similarities first."
        )
    return np.maximum(matrix, 0) if minima.min() < 0 else matrix


def _find_max_reachable(matrix: NDArray[Any], max_entry: np.generic) -> float | None:
    """The largest entry below ``max_entry``, if that is so much larger as to be a sentinel."""
    threshold = max_entry.item() / _MIN_SENTINEL_RATIO
    max_reachable = 0.0
    for row in matrix:
        max_reachable = max(max_reachable, float(row.max(where=row < max_entry, initial=0)))
        if max_reachable >= threshold:
            return None
    return max_reachable or (1.0 if threshold > 1 else None)


def _reject_triangular(matrix: NDArray[Any]) -> None:
    for side, oriented in (("below", matrix), ("above", matrix.T)):
        rows = range(len(oriented))
        is_zero = not any(oriented[row, :row].any() for row in rows)
        if is_zero and any(oriented[row, row + 1 :].any() for row in rows):
            raise ValueError(
                f"Every entry {side} the diagonal is 0, so this is only one triangle of a matrix. "
                "Fill in the other half: matrix + matrix.T."
            )


def _is_symmetric(matrix: NDArray[Any]) -> bool:
    tiles = combinations_with_replacement(split_range(len(matrix), _TILE_SIZE), 2)
    return len(matrix) == matrix.shape[1] and all(
        (matrix[rows, columns] == matrix[columns, rows].T).all() for rows, columns in tiles
    )


def _reject_embedded_labels(matrix: NDArray[Any]) -> None:
    """Raise for what may be a square matrix that was read with its row or column of labels."""
    for name, oriented, index in (("column", matrix, ":, 1:"), ("row", matrix.T, "1:")):
        row_count, column_count = oriented.shape
        if column_count == row_count + 1 > 2 and not oriented.diagonal(1).any():
            raise ValueError(
                f"The matrix has shape {matrix.shape}, and without its first {name} it is square "
                f"with a zero diagonal. If that {name} holds labels, read the file with "
                f"read_csv(..., index_col=0), or pass numpy.asarray(matrix)[{index}]. If all "
                f"columns are sites, give fit candidates=range({matrix.shape[1]})."
            )


def _reject_similarities(matrix: NDArray[Any]) -> None:
    """Travel times may have a diagonal above 0, but not one that is mostly above the row mean."""
    diagonal = matrix.diagonal()
    if not diagonal.any():
        return
    with np.errstate(over="ignore"):  # Sentinels may sum to infinity, which compares correctly.
        means = matrix.mean(axis=1, dtype=np.float64)
        is_above_mean = diagonal > means + _NEGATIVE_TOLERANCE * diagonal
    if is_above_mean.mean() > 0.75:
        row = int(is_above_mean.argmax())
        column = int(matrix[row].argmin())
        raise ValueError(
            f"Items are farther from themselves than from others: matrix[{row}, {row}] is "
            f"{diagonal[row]:g}, but matrix[{row}, {column}] is {matrix[row, column]:g}. If these "
            "are similarities, convert them to distances, as with matrix.max() - matrix."
        )
