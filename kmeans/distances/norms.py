"""Distances between vectors that are norms of their difference."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kmeans.data.arguments import check_choice, check_real
from kmeans.data.vectors import as_matrix
from kmeans.distances.scales import ColumnStatistics, Scale, read_scale
from kmeans.folds.norm import NormFold
from kmeans.folds.partial import PartialFold
from kmeans.protocols import Floats, Fold, Vector

Point: TypeAlias = Vector | NDArray[np.integer[Any]] | Sequence[float] | float
"""Anything that is read as a `Vector`. A plain number has one coordinate."""

_L2_FOLD = Fold(lambda x, c: (x - c) ** 2, root=2)
_L1_FOLD = Fold(lambda x, c: abs(x - c))
_MAX_FOLD = Fold(_L1_FOLD.term, combine="max")
_MAX_DIRECT_POWER = 8  # Differences from 1e-38 to 1e38 can be raised to it in float64.


def as_float64_matrix(items: Sequence[Point]) -> Floats:
    """The items as a float64 matrix."""
    return as_matrix(items).astype(np.float64, copy=False)


def _compute_norm(fold: Fold, item: Point, center: Point) -> float:
    first, second = as_float64_matrix([item, center])
    differences = first - second
    # Scaling by a power of two is exact, and keeps the terms from overflowing or underflowing.
    _, exponent = math.frexp(np.abs(differences).max())
    return math.ldexp(float(fold.between(np.ldexp(differences, -exponent), np.zeros(1))), exponent)


def _find_empty_rows(items: Sequence[Point]) -> NDArray[np.bool_]:
    matrix = as_matrix(items)
    is_empty: NDArray[np.bool_] = np.isnan(matrix[:, 0])
    is_empty[is_empty] = np.isnan(matrix[is_empty]).all(axis=1)
    return is_empty


class _FoldAttribute:
    """On the class, the plain fold; on an object, the fold for its options."""

    def __get__(self, norm: "_ScaledNorm | None", owner: "type[_ScaledNorm]") -> Fold:
        return owner._base_fold if norm is None else norm._fold


@dataclass(frozen=True, kw_only=True, repr=False)
class _ScaledNorm:
    """The base class of `Euclidean` and `Manhattan`."""

    scale: Scale = field(default=None, hash=False)
    missing: Literal["error", "skip"] = "error"
    _deviations: tuple[float, ...] | None = None
    """Each column's standard deviation, which is learned if missing values are skipped."""
    _penalizes_missing: bool = False
    """Whether this is the variant for medoids, in which a center's missing values are penalized."""

    kind: ClassVar[str] = "vectors"
    fold: ClassVar[_FoldAttribute] = _FoldAttribute()
    _base_fold: ClassVar[Fold]

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ("error", "skip"))
        object.__setattr__(self, "scale", read_scale(self.scale))

    def __call__(self, item: Point, center: Point, /) -> float:
        if self._needs_scales:
            self._raise_unprepared([item, center])
        if self._fold is self._base_fold:
            return _compute_norm(self.fold, item, center)
        return float(self._fold.between(*as_float64_matrix([item, center])))

    def __repr__(self) -> str:
        options = [] if self.scale is None else [f"scale={self.scale!r}"]
        if self.missing == "skip":
            options.append("missing='skip'")
        return f"{type(self).__qualname__}({', '.join(options)})"

    def __getstate__(self) -> dict[str, object]:
        # Omit options with default values, and the cached fold, which holds lambdas.
        defaults = {option.name: option.default for option in fields(_ScaledNorm)}
        defaults["_fold"] = self._fold
        state = vars(self).items()
        return {key: value for key, value in state if key not in defaults or value != defaults[key]}

    @property
    def is_metric(self) -> bool:
        """Skipping missing values breaks the triangle inequality."""
        return self.missing == "error"

    @property
    def names_columns(self) -> bool:
        """Whether `prepare` needs the names of a table's columns."""
        return isinstance(self.scale, dict)

    @property
    def prepare(self) -> Callable[..., Self] | None:
        """Returns a copy with the statistics of weighted items, if it needs any."""
        needs_deviations = self.missing == "skip" and self._deviations is None
        return self._learn_statistics if self._needs_scales or needs_deviations else None

    @property
    def encode(self) -> Callable[[Sequence[Any]], NoReturn] | None:
        """Raises until the scales are learned. After that, rows need no encoding."""
        return self._raise_unprepared if self._needs_scales else None

    @property
    def for_medoids(self) -> Callable[[Sequence[Any]], Self | None] | None:
        """Returns the variant that penalizes a center's missing values, if the items have any."""
        return self._make_medoid_variant if self.missing == "skip" else None

    @property
    def skips(self) -> Callable[[Sequence[Point]], NDArray[np.bool_]] | None:
        """Marks the rows that have no value, if missing values are skipped."""
        return _find_empty_rows if self.missing == "skip" else None

    @property
    def _needs_scales(self) -> bool:
        return isinstance(self.scale, str | dict)

    @cached_property
    def _fold(self) -> Fold:
        base = self._base_fold
        scales = np.array(self.scale if isinstance(self.scale, tuple) else 1.0)
        weights = scales**-base.root if scales.ndim else None
        if self.missing == "error":
            return base if weights is None else replace(base, weights=weights)
        expected = None
        if self._deviations is not None:
            # Two items differ by sqrt(2) deviations, as a root mean square.
            terms = (math.sqrt(2) * np.array(self._deviations) / scales) ** base.root
            expected = tuple(terms.tolist())
        fold = PartialFold(base.term, root=base.root, weights=weights, expected_terms=expected)
        return fold.with_missing_penalty() if self._penalizes_missing else fold

    def _learn_statistics(self, items: Sequence[Any], weights: Floats | None = None) -> Self:
        columns = ColumnStatistics(items, weights)
        deviations = None
        if self.missing == "skip":
            deviations = tuple(np.nan_to_num(columns.deviations).tolist())
        scale = columns.compute_scales(self.scale)
        if scale is not None:
            fold = replace(self._base_fold, weights=np.ones(len(scale)))
            fold.check_feature_count(columns.feature_count)
        return replace(self, scale=scale, _deviations=deviations)

    def _make_medoid_variant(self, items: Sequence[Any]) -> Self | None:
        has_missing = ColumnStatistics(items).has_missing()
        return replace(self, _penalizes_missing=True) if has_missing else None

    def _raise_unprepared(self, _items: Sequence[Any]) -> NoReturn:
        raise ValueError(
            f"{self!r} has not learned the scales of the columns. A fit does that; to use it "
            f"yourself, call {self!r}.prepare(items), or give a list with a number for each column."
        )


@dataclass(frozen=True, repr=False)
class Euclidean(_ScaledNorm):
    """The L2 norm of the difference of two vectors. Its centroid is `Mean`.

    Attributes:
        scale: What each column's differences are divided by. ``"std"`` is its standard deviation
            and ``"robust"`` its interquartile range, which a fit learns and its result keeps. Or
            give a number for each column; or a mapping by name, in which others are 1. Centers
            stay in the items' own units.
        missing: With ``"skip"``, two vectors are measured in the columns where neither is NaN,
            and the sum is scaled up to all the columns. That is not a metric. Vectors with no
            common column are as far apart as the fitted items typically are. A row with no value
            gets label -1.
    """

    _base_fold = _L2_FOLD
    _is_immutable = True


@dataclass(frozen=True, repr=False)
class Manhattan(_ScaledNorm):
    """The sum of the absolute differences of two vectors. Its centroid is `Median`.

    ``scale`` and ``missing`` are as for `Euclidean`.
    """

    _base_fold = _L1_FOLD
    _is_immutable = True


@dataclass(frozen=True)
class Chebyshev:
    """The largest absolute difference of two vectors in any one coordinate."""

    kind: ClassVar[str] = "vectors"
    is_metric: ClassVar[bool] = True
    fold: ClassVar[Fold] = _MAX_FOLD

    def __call__(self, item: Point, center: Point, /) -> float:
        return _compute_norm(self.fold, item, center)


@dataclass(frozen=True)
class Minkowski:
    """``sum(abs(item - center) ** p) ** (1 / p)``, for any positive ``p``.

    1 is `Manhattan`, 2 is `Euclidean` and ``math.inf`` is `Chebyshev`. Below 1 it is not a metric.
    """

    p: float
    kind: ClassVar[str] = "vectors"

    def __post_init__(self) -> None:
        check_real("p", self.p, "positive or math.inf", lambda p: p > 0)

    def __call__(self, item: Point, center: Point, /) -> float:
        return _compute_norm(self.fold, item, center)

    @property
    def is_metric(self) -> bool:
        """Whether the triangle inequality holds."""
        return bool(self.p >= 1)

    @property
    def fold(self) -> Fold:
        """The formula, in its cheapest form for this ``p``."""
        p = float(self.p)
        if _MAX_DIRECT_POWER < p < math.inf:
            return NormFold(_L1_FOLD.term, order=p)
        special_cases = {1.0: _L1_FOLD, 2.0: _L2_FOLD, math.inf: _MAX_FOLD}
        return special_cases.get(p) or Fold(lambda x, c: abs(x - c) ** p, root=p)
