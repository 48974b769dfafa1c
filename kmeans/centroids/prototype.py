"""The centroid of records that mix numbers, dates and categories."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.blocks import SelectedItems
from kmeans.arithmetic.quantiles import find_quantile_bounds
from kmeans.capabilities.traits import DistanceTraits, is_wrapper
from kmeans.centroids.compatibility import check_distance_kind, make_incompatibility_error
from kmeans.centroids.grouped import find_center_rows
from kmeans.data.records import build_record
from kmeans.data.schema import PlainField, Records, Schema
from kmeans.data.schema_inference import infer_fields
from kmeans.distances.wrappers import By
from kmeans.protocols import Batch, Distance, Floats, Ints

Record = TypeVar("Record")


@dataclass(frozen=True)
class Prototype:
    """The median of each number, date or ordinal and the mode of each category, for `Gower`.

    The center has the type of the items, and each of its values occurs in the cluster: the lower
    of two middle values, and the first of equally frequent ones. Missing values are skipped.
    A field is `None` if it is ignored, or if no item of the cluster has a value in it.

    Attributes:
        fields: Set by `bind`, from the model's `Gower`. Without them, kinds are inferred per call.
    """

    fields: tuple[PlainField, ...] = field(default=(), repr=False, kw_only=True)

    releases_gil: ClassVar[bool] = True

    def __call__(self, items: list[Record], /) -> Record:
        return self.weighted(items, np.ones(len(items)))

    def weighted(self, items: list[Record], weights: Floats, /) -> Record:
        """The record with the minimum weighted sum of Gower distances from the items."""
        schema = Schema(self.fields or infer_fields(items, {}, {}, ()))
        return _compute_prototype(schema, items, schema.encode(items), weights)

    def _compute_from_codes(self, items: list[Record], codes: Batch, weights: Floats, /) -> Record:
        """The same as `weighted`, but faster where the codes are those of the bound `Gower`."""
        if self.fields and isinstance(codes, Records):
            return _compute_prototype(Schema(self.fields), items, codes, weights)
        return self.weighted(items, weights)

    def _compute_for_groups(
        self, items: NDArray[Any], codes: object, groups: list[Ints], weights: Floats | None, /
    ) -> list[Any] | None:
        """The center of each group of rows, if the codes are those of the bound `Gower`."""
        if not (self.fields and isinstance(codes, Records)):
            return None
        schema = Schema(self.fields)
        if not codes.is_complete:
            weights = _adjust_weights(schema, codes, 1.0 if weights is None else weights)
        center_rows = find_center_rows(codes.numbers, codes.categories, groups, weights)
        if center_rows is None:
            return None
        # Of a matrix, one row shows the type of all.
        examples = [SelectedItems(items, rows if items.ndim == 1 else rows[:1]) for rows in groups]
        return _build_prototypes(schema, items, codes, center_rows, examples)

    def bind(self, distance: Distance[Any], power: float, /) -> Self:
        """A copy that treats each field as the distance does."""
        check_distance_kind(self, distance, ("records",))
        inner: Any = distance
        while is_wrapper(inner) and not isinstance(inner, By):
            inner = inner.distance
        if isinstance(inner, By):
            raise make_incompatibility_error(self, distance, "only a key of each item")
        is_gower = DistanceTraits(inner).kind == "records"
        return replace(self, fields=getattr(inner, "fields", ())) if is_gower else self

    def power_for(self, distance: Distance[Any], /) -> float | None:
        """1 for a distance between records."""
        return 1.0 if DistanceTraits(distance).kind == "records" else None


def _compute_prototype(
    schema: Schema, items: list[Record], batch: Records, weights: Floats
) -> Record:
    """The record that takes each field from the row with its median or its mode."""
    weights = _adjust_weights(schema, batch, weights)
    medians = _find_medians(batch.numbers, weights)
    rows: list[int] = (batch.numbers == medians[:, None]).argmax(axis=1).tolist()
    rows += batch.categories.find_mode_rows(weights, skip_missing=True)
    return cast("Record", _build_prototypes(schema, items, batch, np.array([rows]), [items])[0])


def _adjust_weights(schema: Schema, batch: Records, weights: Floats | float) -> Floats:
    """Gower averages over an item's present values, so each weighs more in an item that has few."""
    field_weights = [field.weight for field in schema.ordered + schema.unordered]
    present_weights = np.einsum("f,fi->i", field_weights, batch.find_present())
    return weights / np.where(present_weights > 0, present_weights, np.inf)


def _build_prototypes(
    schema: Schema,
    items: Sequence[Any] | NDArray[Any],
    batch: Records,
    center_rows: Ints,
    clusters: Sequence[Sequence[Any]],
) -> list[Any]:
    """A record of each cluster's type, with the fields of the items that ``center_rows`` names."""
    fields = schema.ordered + schema.unordered
    is_present = batch[center_rows.ravel()].find_present().tolist()
    columns = schema.read([items[row] for row in center_rows.ravel().tolist()])
    records = []
    for start, cluster in zip(count(0, len(fields)), clusters, strict=False):
        values = {
            field.name: columns[field.name][start + index]
            for index, field in enumerate(fields)
            if is_present[index][start + index]
        }
        records.append(build_record(cluster, schema.names, list(map(values.get, schema.names))))
    return records


def _find_medians(numbers: Floats, weights: Floats) -> Floats:
    """Each row's lower weighted median of the numbers that are not NaN; NaN if there are none."""
    if weights.min() < weights.max() or np.isnan(numbers).any():
        return find_quantile_bounds(numbers, weights, 0.5)[0]
    middle = (len(weights) - 1) // 2
    return np.partition(numbers, middle)[:, middle]  # Faster than a sort.
