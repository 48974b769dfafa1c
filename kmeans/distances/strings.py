"""The distance between strings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kmeans.data.arguments import check_choice
from kmeans.data.items import to_object_array
from kmeans.errors import BadItemError, format_value, import_optional
from kmeans.protocols import Floats, Ints

Strings: TypeAlias = NDArray[np.object_]


@dataclass(frozen=True)
class Levenshtein:
    """The fewest insertions, deletions and substitutions that turn one string into another.

    Needs RapidFuzz, from the extra ``text``. Its centroid is `Medoid`.

    Attributes:
        normalize: Divide by the length of the longer string, giving 0 to 1. That is not a
            metric: "ab" is 1 from "ba", but both are 1/3 from "aba".
    """

    normalize: bool = False
    kind: ClassVar[str] = "strings"
    releases_gil: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_choice("normalize", self.normalize, (False, True))

    def __call__(self, item: str, center: str, /) -> float:
        return float(_load_scorer(self.normalize)(item, center))

    @property
    def is_metric(self) -> bool:
        """Whether the triangle inequality holds."""
        return not self.normalize

    def encode(self, items: Sequence[str], /) -> Strings:
        """The strings in an array. Bytes, and lists or tuples of tokens, are accepted too."""
        for row, item in enumerate(items):
            if not isinstance(item, str | bytes | list | tuple):
                raise BadItemError(
                    row, f"is {format_value(item)}, which is not a string. Drop it, or convert it."
                )
        return to_object_array(items)

    def pairwise(self, items: Strings, centers: Strings, /) -> Floats:
        """The items × centers matrix of distances."""
        return self._call_rapidfuzz("cdist", items, centers)

    def pairs(
        self, items: Strings, centers: Strings, rows: Ints, columns: Ints, limits: Floats, /
    ) -> Floats:
        """The exact distances of the chosen pairs."""
        return self._call_rapidfuzz("cpdist", items[rows], centers[columns])

    def _call_rapidfuzz(self, function_name: str, items: Strings, centers: Strings) -> Floats:
        function: Callable[..., Floats] = getattr(
            import_optional("rapidfuzz.process", "text"), function_name
        )
        scorer = _load_scorer(self.normalize)
        return function(items.tolist(), centers.tolist(), scorer=scorer, dtype=np.float64)


@cache
def _load_scorer(normalize: bool) -> Callable[[str, str], float]:
    module = import_optional("rapidfuzz.distance.Levenshtein", "text")
    scorer: Callable[[str, str], float] = (
        module.normalized_distance if normalize else module.distance
    )
    return scorer
