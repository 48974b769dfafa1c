"""The distance between time series."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from kmeans.data.arguments import check_choice
from kmeans.distances.series import Series, reject_transposed, to_band_radius
from kmeans.protocols import Floats, Ints


@dataclass(frozen=True, repr=False)
class DTW:
    """Dynamic time warping: the root of the summed squares along the best alignment.

    An item is a sequence of numbers, or a steps × channels array. Lengths may differ. This is
    symmetric, but not a metric.

    Attributes:
        window: How many steps apart two aligned steps may be (Sakoe and Chiba 1978), beyond the
            difference in length. `None` sets no limit; 0 gives series of one length their
            Euclidean distance.
        normalize: Whether each channel of each series, centers included, is first shifted and
            scaled to mean 0 and standard deviation 1, so that only its shape counts.
        channels: The channel axis of a 2-D item or center: ``"last"`` for steps × channels, or
            ``"first"`` for channels × steps. `None` is ``"last"``, but a fit raises if the shapes
            or values indicate channels × steps.
    """

    window: int | None = None
    normalize: bool = field(default=False, kw_only=True)
    channels: Literal["first", "last"] | None = field(default=None, kw_only=True)

    kind: ClassVar[str] = "series"
    releases_gil: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_choice("normalize", self.normalize, (False, True))
        check_choice("channels", self.channels, (None, "first", "last"))
        if self.window is not None:
            object.__setattr__(self, "window", to_band_radius(self.window))

    def __repr__(self) -> str:
        options = ", normalize=True" if self.normalize else ""
        options += f", channels={self.channels!r}" if self.channels else ""
        return f"{type(self).__qualname__}(window={self.window}{options})"

    def __call__(self, item: ArrayLike, center: ArrayLike, /) -> float:
        return float(self.pairwise(self.encode([item]), self.encode([center]))[0, 0])

    def prepare(self, items: Sequence[Any], /) -> Self:
        """Itself. Unless ``channels`` is given, it rejects series that look transposed."""
        if self.channels is None:
            reject_transposed(items)
        return self

    def encode(self, items: Sequence[Any], /) -> Series:
        """The items concatenated in one array."""
        series = Series.from_items(items, self.channels == "first")
        return series.z_normalize() if self.normalize else series

    def pairwise(self, items: Series, centers: Series, /) -> Floats:
        """The items × centers matrix of distances."""
        return items.compute_pairwise(centers, self.window)

    def pairs(
        self, items: Series, centers: Series, rows: Ints, columns: Ints, limits: Floats, /
    ) -> Floats:
        """The distances of chosen pairs, or lower bounds where those are above the limits."""
        order = np.lexsort((items.lengths[rows], columns))
        # With a margin for rounding, so that the root of a bound is still above the limit.
        with np.errstate(over="ignore"):
            squared_limits = np.square(limits[order], dtype=np.float64) * (1 + 1e-12)
        costs = np.empty(len(rows))
        costs[order] = items.compute_costs(
            centers, rows[order], columns[order], squared_limits, self.window
        )
        return np.sqrt(costs)
