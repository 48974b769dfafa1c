"""Schema inference for mixed records: the kind, range and levels of each field."""

import math
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from itertools import chain, repeat
from operator import is_
from typing import Any

import numpy as np

from kmeans.arithmetic.blocks import take_optional
from kmeans.data.columns import (
    TEMPORAL_FAMILIES,
    Field,
    Kind,
    find_category_types,
    find_distinct_texts,
    find_first_row_by_type,
    get_type_family,
    parse_column,
)
from kmeans.data.dates import has_timezone, is_temporal
from kmeans.data.dispersion import FLOAT32_TOLERANCE, compute_quartiles, is_rounding_error
from kmeans.data.records import Names, get_field_keys, is_missing, read_columns
from kmeans.data.schema import PlainField
from kmeans.data.tables import ColumnType, TableRows, check_not_row_index
from kmeans.data.text import infer_literals, infer_text_format, parse_date, parse_number
from kmeans.errors import BadItemError, format_value, warn
from kmeans.protocols import Floats

# A text field is reported as an identifier from this many distinct values, and this fraction.
_MIN_IDENTIFIER_COUNT = 10
_MIN_IDENTIFIER_FRACTION = 0.9


class _IntegerTextError(ValueError):
    """A field holds integers as text. The argument is an example."""


def infer_fields(
    items: Sequence[Any],
    kinds: Mapping[Any, Kind],
    weights: Mapping[Any, float],
    ignore: Collection[Hashable],
    *,
    warn_identifiers: bool = False,
    is_robust: bool = False,
    item_weights: Floats | None = None,
) -> tuple[PlainField, ...]:
    """The fields of the items. Kinds that are not in ``kinds`` are inferred from the values."""
    if not len(items):
        raise ValueError("There are no items to learn the fields from. Give at least one.")
    columns, optional = read_all_columns(items)
    for name in chain(kinds, weights, ignore):
        if name not in columns:
            raise ValueError(
                f"Gower was given the field {name!r}, but the items have only "
                f"{', '.join(map(repr, columns))}. Correct the name or leave it out."
            )
    fields = []
    integer_examples: dict[Hashable, str] = {}
    for name, column in columns.items():
        weight = float(weights.get(name, 1))
        field = Field(_to_builtin(name), kinds.get(name), weight, optional=name in optional)
        if name in ignore or not weight or all(map(_is_blank, column)):
            fields.append(Field(field.name, kind=None, weight=0.0))
            continue
        if name not in kinds:
            check_not_row_index(field.name, column, f"Gower(ignore=[{field.name!r}])")
        column_type = get_column_type(items, name)
        try:
            field = _infer_field(field, column, column_type, is_robust, item_weights)
        except _IntegerTextError as error:  # Report all such fields in one message.
            integer_examples[field.name] = format_value(error.args[0])
        fields.append(field)
        is_inferred = name not in kinds and not column_type.is_categorical
        if warn_identifiers and is_inferred and field.kind == "category":
            _warn_if_identifier(field.name, column)
    if integer_examples:
        listed = ", ".join(f"{name!r} ({text})" for name, text in integer_examples.items())
        raise ValueError(
            f"These fields have integers as text, which may be numbers or codes: {listed}. "
            f"Pass Gower(kinds={dict.fromkeys(integer_examples, 'number')!r}), with 'category' for "
            "each field that holds codes."
        )
    if not any(field.kind for field in fields):
        raise ValueError("Every field is ignored or empty. Keep at least one that has values.")
    return tuple(map(tuple, fields))


def find_schema_rows(items: Sequence[Any], kinds: Mapping[Any, Kind]) -> Iterator[int]:
    """The rows that hold each field's extremes, types and levels, and one missing value."""
    for name, column in read_all_columns(items)[0].items():
        yield from find_first_row_by_type(column).values()
        yield int(np.argmax([_is_blank(value) for value in column]))
        # An invalid field is reported later, unless it is ignored.
        with suppress(ValueError, TypeError):
            if kinds.get(name) == "ordinal":
                yield from {value: row for row, value in enumerate(column)}.values()
                continue
            field = _infer_field(Field(name, kinds.get(name)), column, get_column_type(items, name))
            if field.kind != "category":
                numbers = field.to_floats(column)
                yield from (int(np.nanargmin(numbers)), int(np.nanargmax(numbers)))


def read_all_columns(items: Sequence[Any]) -> tuple[dict[Hashable, Sequence[Any]], set[Hashable]]:
    """The values of each field that any item has, and the fields that some dicts lack."""
    names: Names = get_field_keys(items[0])
    optional: set[Hashable] = set()
    is_regular = isinstance(items, TableRows) and items.is_regular
    if not is_regular and all(issubclass(cls, Mapping) for cls in set(map(type, items))):
        layouts = dict.fromkeys(map(tuple, items))
        names = tuple(dict.fromkeys(chain.from_iterable(layouts)))
        optional = set(names) - set(names).intersection(*layouts)
    return dict(zip(names, read_columns(items, names, optional), strict=True)), optional


def attach_column_types(rows: TableRows, keys: list[Any]) -> list[Any]:
    """The keys that `by` takes from a table's rows, with the types of categorical columns.

    A field of the keys gets a column's type if it holds the same objects as that column.
    """
    if not rows or not any(dtype.is_categorical for dtype in rows.dtypes.values()):
        return keys
    try:
        key_columns = read_all_columns(keys)[0]
        row_columns = read_all_columns(rows)[0]
    except BadItemError:  # The keys are not records.
        return keys
    dtypes = {
        field: dtype
        for field, values in key_columns.items()
        for name, dtype in rows.dtypes.items()
        if dtype.is_categorical and all(map(is_, values, row_columns[name]))
    }
    return TableRows(keys, dtypes, is_regular=False)


def get_column_type(items: Sequence[Any], name: Hashable) -> ColumnType:
    """The type of a column, if the items are the rows of a table."""
    dtypes: Mapping[Hashable, ColumnType] = getattr(items, "dtypes", {})
    return dtypes.get(name, ColumnType())


def _is_blank(value: object) -> bool:
    return not value.strip() if isinstance(value, str) else is_missing(value)


def _to_builtin(value: Hashable) -> Hashable:
    return value.item() if isinstance(value, np.str_ | np.integer | np.floating) else value


def _infer_field(
    field: Field,
    column: Sequence[Any],
    column_type: ColumnType,
    is_robust: bool = False,
    item_weights: Floats | None = None,
) -> Field:
    """Complete a field with its kind, types, levels and span."""
    kind = field.kind
    if kind is None and column_type.is_categorical:
        kind = "ordinal" if column_type.levels else "category"
    first_rows = find_first_row_by_type(column)
    texts = find_distinct_texts(column) if "text" in map(get_type_family, first_rows) else []
    values = column
    if texts and kind != "category" and not (kind == "ordinal" and column_type.levels):
        values = _parse_texts(field.name, kind, column, texts)
        first_rows = find_first_row_by_type(values)
    if kind in (None, "date"):
        _check_single_kind(field.name, column, first_rows)
    is_declared = kind is not None
    first_value = values[min(first_rows.values(), default=0)]
    types = {get_type_family(cls): cls.__name__ for cls in first_rows}
    field = field._replace(
        kind=kind or _get_default_kind(type(first_value)),
        types=tuple(types.items()),
        is_timezone_aware=has_timezone(first_value) if is_temporal(first_value) else None,
    )
    if field.kind == "category":
        literals = infer_literals(field.name, texts, is_declared)
        types = find_category_types(texts, literals) | types
        return field._replace(literals=literals, types=tuple(types.items()))
    if kind == "ordinal":
        field = field._replace(levels=column_type.levels or _sort_levels(field.name, values))
    return _infer_span(field, field.to_floats(values), is_robust, item_weights)


def _parse_texts(
    name: Hashable, kind: Kind | None, column: Sequence[Any], texts: list[str]
) -> Sequence[Any]:
    """Parse a column's texts as its declared ``kind``, or else by their inferred format."""
    if kind in ("number", "date"):
        return Field(name, kind).parse_texts(column)
    text_format, example = infer_text_format(texts)
    if text_format == "label":
        return column
    if kind is None and text_format == "integer":
        raise _IntegerTextError(example)
    if kind is None and text_format == "formatted":
        raise ValueError(
            f"Field {name!r} has formatted numbers or dates as text, such as "
            f"{format_value(example)}. "
            "Convert them to numbers or dates, as with pandas.to_numeric or pandas.to_datetime; "
            f"or pass Gower(kinds={{{name!r}: 'category'}}) to compare them as labels."
        )
    return parse_column(column, parse_date if text_format == "date" else parse_number)


def _infer_span(field: Field, numbers: Floats, is_robust: bool, weights: Floats | None) -> Field:
    is_counted = ~np.isnan(numbers) if weights is None else ~np.isnan(numbers) & (weights > 0)
    rows = np.flatnonzero(is_counted)
    if not len(rows):
        return field
    numbers = numbers[rows]
    low = float(numbers.min())
    high = float(numbers.max())
    if math.isinf(high - low):
        raise ValueError(f"The range of field {field.name!r} overflows. Scale its values down.")
    if low == high or (field.kind == "number" and is_rounding_error(low, high, numbers)):
        return field
    if is_robust and field.kind != "ordinal":
        low, high = _compute_tukey_fences(numbers, take_optional(weights, rows))
        field = field._replace(clip_bounds=(low, high))
    return field._replace(span=high - low)


def _compute_tukey_fences(numbers: Floats, weights: Floats | None) -> tuple[float, float]:
    """The range of a non-constant column, clipped at 1.5 interquartile ranges (Tukey 1977)."""
    low, high = compute_quartiles(numbers, weights)
    if is_rounding_error(low, high, numbers):
        # Most values are equal, such as zeros, so the others determine the scale.
        is_near = np.isclose(numbers, low, rtol=FLOAT32_TOLERANCE, atol=0)
        nearby = numbers[is_near]
        if not is_rounding_error(nearby.min(), nearby.max(), nearby):
            is_near = numbers == low
        others = np.flatnonzero(~is_near)
        first, third = compute_quartiles(numbers[others], take_optional(weights, others))
        low = min(first, low)
        high = max(third, high)
    margin = 1.5 * (high - low)
    return max(low - margin, float(numbers.min())), min(high + margin, float(numbers.max()))


def _get_default_kind(cls: type) -> Kind:
    if get_type_family(cls) in TEMPORAL_FAMILIES:
        return "date"
    is_number = get_type_family(cls) == "number" and not issubclass(cls, bool | np.bool_ | Enum)
    return "number" if is_number else "category"


def _check_single_kind(
    name: Hashable, column: Sequence[Any], first_rows: Mapping[type, int]
) -> None:
    """Raise if a field mixes kinds. ``first_rows`` has the first row of each parsed type."""
    rows: dict[str, int] = {}
    for cls, row in first_rows.items():
        kind = _get_default_kind(cls)
        rows.setdefault(get_type_family(cls) if kind == "date" else kind, row)
    if len(rows) > 1:
        first, other, *_ = rows.values()
        raise BadItemError(
            other,
            f"has {format_value(column[other])} in field {name!r}, where an earlier item has "
            f"{format_value(column[first])}. Give the field one type and format (ISO 8601 for "
            "dates and times, None for missing values), or pass "
            f"Gower(kinds={{{name!r}: 'category'}}).",
        )


def _sort_levels(name: Hashable, column: Sequence[Any]) -> tuple[Hashable, ...]:
    """The distinct values in ascending order: as numbers, as dates, or as in their `Enum`."""
    values: list[Any] = list({_to_builtin(value): 0 for value in column if not is_missing(value)})
    if len(set(map(type, values))) == 1 and isinstance(values[0], Enum):
        return tuple(type(values[0]))
    if not any(isinstance(value, str) for value in values):
        with suppress(TypeError):
            return tuple(sorted(values))
    raise ValueError(
        f"Field {name!r} is ordinal, but the order of its values {format_value(values)} is not "
        "known. Give them as numbers, as an Enum, or as an ordered pandas.Categorical."
    )


def _warn_if_identifier(name: Hashable, column: Sequence[Any]) -> None:
    """Warn if nearly all texts of a categorical field are distinct."""
    texts = find_distinct_texts(column)
    if len(texts) < _MIN_IDENTIFIER_COUNT:
        return
    text_count = sum(map(isinstance, column, repeat(str)))
    if len(texts) >= _MIN_IDENTIFIER_FRACTION * text_count:
        message = (
            f"Field {name!r} has {len(texts)} different texts among {text_count} values, such as "
            f"{format_value(texts[0])}, and Gower treats each as a category. Exclude an identifier "
            f"with ignore=[{name!r}], or confirm with kinds={{{name!r}: 'category'}}."
        )
        warn(UserWarning(message))
