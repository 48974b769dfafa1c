"""Encoding mixed records by an inferred schema."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kmeans.data.categories import MISSING_CODE, Categories
from kmeans.data.columns import Field
from kmeans.data.records import Names, read_columns
from kmeans.protocols import Floats, Ints

PlainField: TypeAlias = tuple[Any, ...]
"""A `Field` as a plain tuple, which pickles without naming its module."""


class Schema:
    """Reads and encodes records by their inferred fields."""

    def __init__(self, fields: Sequence[PlainField]) -> None:
        self.fields = [Field(*field) for field in fields]
        names = tuple(field.name for field in self.fields)
        self.names: Names = range(len(names)) if names == tuple(range(len(names))) else names
        self._optional = {field.name for field in self.fields if field.optional}
        self.ordered = [field for field in self.fields if field.kind not in (None, "category")]
        self.unordered = [field for field in self.fields if field.kind == "category"]

    def read(self, items: Sequence[Any]) -> dict[Hashable, Sequence[Any]]:
        """The column of values of each field."""
        columns = read_columns(items, self.names, self._optional)
        return dict(zip(self.names, columns, strict=True))

    def encode(self, items: Sequence[Any]) -> "Records":
        """The records as arrays."""
        columns = self.read(items)
        numbers = np.empty((len(self.ordered), len(items)))
        for index, field in enumerate(self.ordered):
            numbers[index] = field.to_floats(columns[field.name])
        for field in self.unordered:
            field.check_types(columns[field.name])
        literals = {field.name: field.literals for field in self.unordered}
        values = [columns[name] for name in literals]
        return Records(numbers, Categories.from_columns(values, literals, len(items)))

    def find_empty(self, items: Sequence[Any]) -> NDArray[np.bool_]:
        """A mask of the records that have no value in any compared field."""
        # One field usually rules out nearly every record, so later fields read only the rest.
        is_empty = np.ones(len(items), bool)
        columns = self.read(items)
        for field in self.ordered + self.unordered:
            values = list(compress(columns[field.name], is_empty.tolist()))
            if not values:
                break
            is_empty[is_empty.copy()] = field.find_missing(values)
        return is_empty


@dataclass(frozen=True, eq=False)
class Records:
    """A batch of records: `Schema.ordered` × items with NaN for missing, and the categories."""

    numbers: Floats
    categories: Categories

    @cached_property
    def is_complete(self) -> bool:
        """Whether no value is missing."""
        return bool(self.find_present().all())

    def find_present(self) -> NDArray[np.bool_]:
        """A fields × items mask of the values that are not missing, with the numbers first."""
        return np.concatenate([~np.isnan(self.numbers), self.categories.codes != MISSING_CODE])

    def __len__(self) -> int:
        return len(self.categories)

    def __getitem__(self, rows: Ints | slice, /) -> Self:
        # Unlike indexing, `take` keeps each field contiguous.
        numbers = self.numbers[:, rows] if isinstance(rows, slice) else self.numbers.take(rows, 1)
        return type(self)(numbers, self.categories[rows])
