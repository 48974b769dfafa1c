"""The distance between records that mix numbers, dates and categories."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Literal, Self, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.blocks import split_range
from kmeans.data.arguments import check_choice
from kmeans.data.categories import MISSING_CODE, Codes
from kmeans.data.columns import Kind
from kmeans.data.schema import PlainField, Records, Schema
from kmeans.data.schema_inference import find_schema_rows, infer_fields
from kmeans.errors import format_value
from kmeans.kernels.deferral import try_fast_path
from kmeans.protocols import Floats, Ints

Mask: TypeAlias = NDArray[np.bool_]

# A fit with smaller matrices ends before numba would be imported.
_MIN_COMPILED_ENTRIES = 1 << 13
_SAVED_FIELD_SECONDS = 1e-5  # The NumPy calls for one field of a small matrix.
_MAX_MATRIX_FOR_PAIRS = 1 << 12  # The kernel fills it faster than NumPy compares a few pairs.
_BLOCK_PAIRS = 1 << 14  # Their temporaries stay in the CPU cache.


@dataclass(frozen=True, repr=False)
class Gower:
    """The weighted mean difference over the fields that both records have a value in (Gower 1971).

    Categories differ by 0 or 1. Numbers, dates and the ranks of ordinal values differ by their
    absolute difference divided by the field's range, which a fit learns and its result keeps: a
    later value outside the range can differ by more than 1. Categories are compared without letter
    case or extra whitespace, and text equals the boolean, number or ISO 8601 date that it denotes.

    Missing values (`None`, NaN, NaT, ``pandas.NA``, blank text) are skipped, which breaks the
    triangle inequality, so this is not declared a metric. Records with no common field differ by 1,
    and a record with no value gets label -1. While medoids are chosen, a value that the center
    lacks counts as a difference of 1.

    Items are rows of a table or other records, whose fields are matched by name, or tuples, lists
    and array rows, whose fields are named by position. A field that all the fitted items had must
    be there in later ones, with values of a compatible type; extra fields are ignored.

    Attributes:
        kinds: ``"number"``, ``"date"``, ``"ordinal"`` or ``"category"`` for any field. Others are
            inferred, and shown in the ``repr``: a categorical column is ordinal if it is ordered;
            numbers and dates, also as decimal or ISO 8601 text, are recognized by value; integers
            as text and formatted text such as ``"30%"`` raise; and all else, booleans included,
            are categories. An ordinal field needs values that have an order: those of an ordered
            column, numbers, dates, or the members of an `Enum`.
        weights: The weight of any field whose weight is not 1.
        ignore: Fields to exclude, such as an identifier.
        scale: With ``"robust"``, the range of numbers and dates ends at most 1.5 interquartile
            ranges beyond their quartiles, and a value outside it counts as its end. Outliers
            then do not compress the differences between other values.
        fields: Set by `prepare`: each field's name, kind, weight, range, types and levels, and
            whether a record may lack it.
    """

    _: KW_ONLY
    kinds: Mapping[Any, Kind] = field(default_factory=dict, hash=False)
    weights: Mapping[Any, float] = field(default_factory=dict, hash=False)
    ignore: Collection[Hashable] = ()
    scale: Literal["range", "robust"] = "range"
    fields: tuple[PlainField, ...] = ()

    kind: ClassVar[str] = "records"
    _compares_records: ClassVar[bool] = True
    _is_cheap: ClassVar[bool] = True
    releases_gil: ClassVar[bool] = True
    _penalizes_missing: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_choice("scale", self.scale, ("range", "robust"))
        for option, example in ("kinds", "category"), ("weights", 2):
            if not hasattr(given := getattr(self, option), "items"):
                raise TypeError(
                    f"{option} is {format_value(given)}. Give a dict by field, as in "
                    f"{option}={{'year': {example!r}}}. The fields of tuples are 0, 1 and so on."
                )
        for name, kind in self.kinds.items():
            if kind not in get_args(Kind):
                raise ValueError(f"kinds[{name!r}] is {kind!r}. Use one of {get_args(Kind)}.")
        for name, weight in self.weights.items():
            if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
                raise ValueError(f"weights[{name!r}] is {weight!r}. Use a finite number from 0 up.")
        ignore = (self.ignore,) if isinstance(self.ignore, str) else tuple(self.ignore)
        object.__setattr__(self, "ignore", ignore)
        object.__setattr__(self, "kinds", dict(self.kinds))
        object.__setattr__(self, "weights", {name: float(w) for name, w in self.weights.items()})

    def __repr__(self) -> str:
        kinds = {name: kind for name, kind, *_ in self.fields if kind} or self.kinds
        scale = "" if self.scale == "range" else f", scale={self.scale!r}"
        return f"Gower(kinds={kinds!r}, weights={self.weights!r}, ignore={self.ignore!r}{scale})"

    def __call__(self, item: Any, center: Any, /) -> float:
        batch = self.encode([item, center])
        return float(self.pairwise(batch[:1], batch[1:])[0, 0])

    def prepare(self, items: Sequence[Any], /, weights: Floats | None = None) -> Self:
        """A copy with the kinds and ranges of these items. A prepared distance is unchanged."""
        if self.fields:
            return self
        fields = infer_fields(
            items,
            self.kinds,
            self.weights,
            self.ignore,
            warn_identifiers=True,
            is_robust=self.scale == "robust",
            item_weights=weights,
        )
        return replace(self, fields=fields)

    def _select_extremes(self, items: Sequence[Any], /) -> list[int]:
        """The indices of the items that determine the kinds and ranges."""
        return list(find_schema_rows(items, self.kinds))

    def for_medoids(self, items: Sequence[Any], /) -> "Gower | None":
        """The variant in which a center differs by 1 where it lacks a value, if any item does."""
        schema = self._get_schema()
        columns = schema.read(items)
        fields = schema.ordered + schema.unordered
        if not any(field.find_missing(columns[field.name]).any() for field in fields):
            return None
        return _MedoidGower(**vars(self))

    def skips(self, items: Sequence[Any], /) -> Mask:
        """A mask of the records that have no value in any compared field."""
        return self._get_schema().find_empty(items)

    def encode(self, items: Sequence[Any], /) -> Records:
        """The items as arrays."""
        return self._get_schema().encode(items)

    def pairwise(self, items: Records, centers: Records, /) -> Floats:
        """The items × centers distance matrix."""
        schema = self._get_schema()
        items = _clip_numbers(schema, items)
        centers = _clip_numbers(schema, centers)
        compute = partial(_compute_compiled, schema, items, centers, self._penalizes_missing)
        if len(items) * len(centers) >= _MIN_COMPILED_ENTRIES:
            return compute()
        compiled = try_fast_path("gower", len(self.fields) * _SAVED_FIELD_SECONDS, compute)
        if compiled is not None:
            return compiled
        # Centers × items, so that NumPy's inner loop is the long one.
        center_codes = items.categories.translate(centers.categories)
        matrix = self._compare_fields(
            schema,
            (items.numbers, items.categories.codes),
            (centers.numbers[:, :, None], center_codes[:, :, None]),
            (len(centers), len(items)),
        )
        return np.ascontiguousarray(matrix.T)

    def pairs(
        self, items: Records, centers: Records, rows: Ints, columns: Ints, limits: Floats, /
    ) -> Floats:
        """The exact distances of chosen pairs."""
        if len(items) * len(centers) <= _MAX_MATRIX_FOR_PAIRS:
            return self.pairwise(items, centers)[rows, columns]
        schema = self._get_schema()
        centers = _clip_numbers(schema, centers)
        center_codes = items.categories.translate(centers.categories)
        distances = np.empty(len(rows))
        for block in split_range(len(rows), _BLOCK_PAIRS):
            batch = _clip_numbers(schema, items[rows[block]])
            distances[block] = self._compare_fields(
                schema,
                (batch.numbers, batch.categories.codes),
                (centers.numbers.take(columns[block], 1), center_codes.take(columns[block], 1)),
                (len(batch),),
            )
        return distances

    def _compare_fields(
        self,
        schema: Schema,
        items: tuple[Floats, Codes],
        centers: tuple[Floats, Codes],
        shape: tuple[int, ...],
    ) -> Floats:
        """The distances between numbers and codes whose fields broadcast to ``shape``."""
        total = np.zeros(shape)
        differences = np.empty(shape)
        # The weight of the fields present in both: a scalar, until a value is missing.
        common_weight: Floats = np.zeros(())

        def add_field(weight: float, item_mask: Mask, center_mask: Mask) -> None:
            """Add one field's ``differences`` to the total, where both values are present."""
            nonlocal common_weight
            if self._penalizes_missing:
                np.copyto(differences, 1, where=~center_mask)
                center_mask = np.ones_like(center_mask)
            if weight != 1:
                np.multiply(differences, weight, out=differences)
            present_count = np.count_nonzero(item_mask) + np.count_nonzero(center_mask)
            if present_count == item_mask.size + center_mask.size:
                np.add(total, differences, out=total)
                common_weight += weight
            else:
                pair_mask = center_mask & item_mask
                np.add(total, differences, out=total, where=pair_mask)
                common_weight = common_weight + pair_mask * weight

        for column, x, c in zip(schema.ordered, items[0], centers[0], strict=True):
            np.abs(np.subtract(c, x, out=differences), out=differences)
            # A field that was constant in the fit contributes 0.
            np.divide(differences, column.span or math.inf, out=differences)
            add_field(column.weight, ~np.isnan(x), ~np.isnan(c))
        for column, x, c in zip(schema.unordered, items[1], centers[1], strict=True):
            differences[:] = c != x
            add_field(column.weight, x != MISSING_CODE, c != MISSING_CODE)
        return np.divide(total, common_weight, out=np.ones_like(total), where=common_weight > 0)

    def _get_schema(self) -> Schema:
        if not self.fields:
            raise ValueError(
                "Gower has not learned the ranges of the fields. A fit does that; "
                "to call it yourself, use Gower().prepare(items)."
            )
        return Schema(self.fields)


class _MedoidGower(Gower):
    """The mean difference over the fields that the item has a value in."""

    _penalizes_missing = True


def _clip_numbers(schema: Schema, batch: Records) -> Records:
    """The batch, with its numbers within the bounds of a robust scale."""
    if not any(column.clip_bounds for column in schema.ordered):
        return batch
    bounds = np.array([column.clip_bounds or (-np.inf, np.inf) for column in schema.ordered])
    return replace(batch, numbers=batch.numbers.clip(bounds[:, :1], bounds[:, 1:]))


def _compute_compiled(
    schema: Schema, items: Records, centers: Records, penalizes_missing: bool
) -> Floats:
    from kmeans.kernels.gower import fill_gower

    matrix = np.empty((len(items), len(centers)))
    fill_gower(
        np.array(items.numbers, order="C"),
        items.categories.codes.astype(np.uint32, order="C"),
        np.array(centers.numbers, order="C"),
        items.categories.translate(centers.categories).astype(np.uint32, order="C"),
        np.array([column.span or math.inf for column in schema.ordered], float),
        np.array([column.weight for column in schema.ordered + schema.unordered], float),
        MISSING_CODE,
        penalizes_missing,
        matrix,
    )
    return matrix
