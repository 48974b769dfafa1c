"""One field of mixed records: the types of its values, and their conversion to floats."""

import datetime as dt
import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from numbers import Real
from operator import indexOf
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kmeans.data.categories import MISSING_CODE, Categories, get_category_key
from kmeans.data.dates import has_timezone, is_period, is_temporal, to_seconds
from kmeans.data.records import is_missing
from kmeans.data.tables import FloatColumn
from kmeans.data.text import Literals, is_missing_marker, parse_category, parse_date, parse_number
from kmeans.errors import BadItemError, format_value
from kmeans.protocols import Floats

Kind: TypeAlias = Literal["number", "date", "ordinal", "category"]

TEMPORAL_FAMILIES = ("date", "time", "duration")
"""The type families of the kind ``"date"``."""
_FAMILIES: dict[str, tuple[type, ...]] = {
    "text": (str,),
    "date": (dt.date, np.datetime64),
    "time": (dt.time,),
    "duration": (dt.timedelta, np.timedelta64),
    "number": (Real, Decimal, np.bool_),
}


def get_type_family(cls: type) -> str:
    """The name of the family of types whose values are comparable with those of ``cls``."""
    if is_period(cls):
        return "date"
    return next((name for name, types in _FAMILIES.items() if issubclass(cls, types)), "object")


def find_first_row_by_type(column: Sequence[Any]) -> dict[type, int]:
    """The first row index of each type, in row order. Missing values are excluded."""
    first_rows = {}
    classes = {float} if isinstance(column, FloatColumn) and column else set(map(type, column))
    for cls in classes - {type(None)}:
        rows = range(indexOf(map(type, column), cls), len(column))
        present = (row for row in rows if type(column[row]) is cls and not is_missing(column[row]))
        if (row := next(present, None)) is not None:
            first_rows[cls] = row
    return dict(sorted(first_rows.items(), key=lambda pair: pair[1]))


def find_distinct_texts(column: Sequence[Any]) -> list[str]:
    """The distinct strings in a column, in order of first occurrence."""
    try:
        column = list(dict.fromkeys(column))
    except TypeError:  # An unhashable value, which is reported when it is encoded.
        return []
    return [value for value in column if isinstance(value, str)]


def find_category_types(column: Sequence[Any], literals: Literals) -> dict[str, str]:
    """A type name for each type family of the categories, both as given and as parsed."""
    parsed = [parse_category(text, literals) for text in find_distinct_texts(column)]
    classes = [*find_first_row_by_type(column), *find_first_row_by_type(parsed)]
    return {get_type_family(cls): cls.__name__ for cls in classes}


def parse_column(column: Sequence[Any], parse: Callable[[str], object]) -> Sequence[Any]:
    """Apply ``parse`` to each text. Missing-value markers become `None`; invalid texts remain."""
    parsed: dict[str, object] = {}
    for text in find_distinct_texts(column):
        value = parse(text)
        parsed[text] = text if value is None and not is_missing_marker(text) else value
    if not parsed:
        return column
    return [parsed[value] if isinstance(value, str) else value for value in column]


class Field(NamedTuple):
    """One field of the records. It is pickled as a plain tuple, so add attributes only at the end.

    Attributes:
        name: Its name or index.
        kind: How it is compared; `None` if it is ignored, or had no value in the fit.
        weight: Its weight in a distance, relative to the other fields.
        span: The maximum minus the minimum; in seconds for dates, and 0 for categories.
        optional: Whether a record may omit it.
        types: A type name for each type family in the fit. Later values must be in one of them.
        levels: The values of an ordinal field, ascending.
        clip_bounds: For a robust scale, the interval that values are clipped to.
        is_timezone_aware: Whether its times had a timezone in the fit; `None` if unknown.
        literals: For a category, the texts that are compared as written.
    """

    name: Hashable
    kind: Kind | None
    weight: float = 1.0
    span: float = 0.0
    optional: bool = True
    types: tuple[tuple[str, str], ...] = ()
    levels: tuple[Hashable, ...] = ()
    clip_bounds: tuple[float, float] | None = None
    is_timezone_aware: bool | None = None
    literals: Literals = None

    def parse_texts(self, column: Sequence[Any]) -> Sequence[Any]:
        """The column with its texts parsed as numbers or dates, if the field holds those."""
        families = dict(self.types)
        if self.kind == "ordinal" and families and "text" not in families:
            return parse_column(column, parse_number if "number" in families else parse_date)
        if self.kind in ("number", "date"):
            return parse_column(column, parse_number if self.kind == "number" else parse_date)
        return column

    def check_types(self, column: Sequence[Any]) -> None:
        """Raise for a value that is not comparable with the values of the fit."""
        families = dict(self.types)
        classes = set(map(type, column)) - {type(None)}
        is_compatible = not families or families.keys() >= set(map(get_type_family, classes))
        values = column
        if not is_compatible and "text" not in families:
            values = [parse_category(value, self.literals) for value in column]
        self._check_timezones(values)
        if is_compatible:
            return
        for cls, row in find_first_row_by_type(values).items():
            family = get_type_family(cls)
            # Text that is not a number or date is reported when it is converted.
            is_converted = family == "text" and self.kind in ("number", "date")
            is_number = family == self.kind == "number"
            if family not in families and not is_converted and not is_number:
                fitted = " or ".join(f"{family} ({name})" for family, name in self.types)
                raise BadItemError(
                    row,
                    f"has the {family} {format_value(column[row])} ({cls.__name__}) in field "
                    f"{self.name!r}, where the fit had {fitted}. Give the field one type in both.",
                )

    def _check_timezones(self, column: Sequence[Any]) -> None:
        if self.is_timezone_aware is None:
            return
        is_mismatch = _map_distinct(
            lambda value: has_timezone(value) != self.is_timezone_aware and is_temporal(value),
            column,
            np.bool_,
        )
        if is_mismatch.any():
            row = int(is_mismatch.argmax())
            actual = "no timezone" if self.is_timezone_aware else "a timezone"
            expected = "one" if self.is_timezone_aware else "none"
            raise BadItemError(
                row,
                f"has the time {column[row]} with {actual} in field {self.name!r}, where the first "
                f"fitted value has {expected}. Give every value a timezone, as with "
                "tz_localize, or give none a timezone.",
            )

    def find_missing(self, column: Sequence[Any]) -> NDArray[np.bool_]:
        """A mask of the column's missing values."""
        if self.kind != "category":
            return np.isnan(self.to_floats(column))
        categories = Categories.from_columns([column], {self.name: self.literals}, len(column))
        return np.asarray(categories.codes[0] == MISSING_CODE)

    def to_floats(self, column: Sequence[Any]) -> Floats:
        """A column of numbers, dates or levels as floats, with NaN for missing values."""
        if (
            self.kind == "number"
            and isinstance(column, FloatColumn)
            and not np.isinf(column.array).any()
        ):
            return column.array.copy()
        classes = set(map(type, column))
        if any(issubclass(cls, str) for cls in classes):
            column = self.parse_texts(column)
            classes = set(map(type, column))
        if self.kind == "number" and classes <= {float, int, type(None)}:
            with suppress(OverflowError):  # The general conversion finds the row.
                numbers = np.array(column, np.float64)
                if not np.count_nonzero(np.isinf(numbers)):
                    return numbers
        self.check_types(column)
        convert = self._make_rank_function() if self.levels else _to_float

        def convert_value(value: object) -> float:
            try:
                return math.nan if is_missing(value) else convert(value)
            except (TypeError, ValueError, OverflowError):
                return math.inf

        numbers = _map_distinct(convert_value, column, np.float64)
        if np.isinf(numbers).any():
            row = int(np.isinf(numbers).argmax())
            raise BadItemError(
                row,
                f"has {format_value(column[row])} in field {self.name!r}, which is not "
                f"{self._describe_valid_values()}. Convert it, or write None for a missing value.",
            )
        return numbers

    def _describe_valid_values(self) -> str:
        if self.levels:
            return f"one of {format_value(self.levels)}"
        if self.kind == "date":
            return "a date or time in ISO 8601 format, such as '2024-08-24' or '15:30'"
        return "a finite number"

    def _make_rank_function(self) -> Callable[[Any], float]:
        """Map a level to its rank. An unseen number or date is interpolated between ranks."""
        ranks = {level: rank for rank, level in enumerate(self.levels)}
        markers = frozenset(
            str(level).casefold() for level in ranks if is_missing_marker(str(level))
        )
        ranks = {get_category_key(level, markers): rank for level, rank in ranks.items()} | ranks
        try:
            positions = np.array([_to_float(level) for level in self.levels])
        except TypeError:
            positions = np.empty(0)
        is_ascending = len(positions) and (np.diff(positions) > 0).all()
        is_interpolated = is_ascending and not isinstance(self.levels[0], Enum)

        def get_rank(value: Any) -> float:
            key = value if value in ranks else get_category_key(value, markers)
            if key is None or key in ranks:
                return ranks.get(key, math.nan)
            if not is_interpolated:
                return math.inf
            return float(np.interp(_to_float(value), positions, np.arange(len(positions))))

        return get_rank


def _map_distinct(
    function: Callable[[object], object], column: Sequence[Any], dtype: type[np.generic]
) -> NDArray[Any]:
    """``function`` of each value, called once for each object: a table's equal dates share one."""
    values = list(column)  # The references keep the ids unique.
    ids = list(map(id, values))
    results = {key: function(value) for key, value in dict(zip(ids, values, strict=True)).items()}
    return np.fromiter(map(results.__getitem__, ids), dtype, len(ids))


def _to_float(value: Any) -> float:
    """A number, or a date in seconds. Raises `TypeError` for any other value."""
    if isinstance(value, str):
        raise TypeError
    return to_seconds(value) if is_temporal(value) else float(value)
