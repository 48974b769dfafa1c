"""Time series of any lengths in one array, as the warping kernels take them."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from kmeans.data.vectors import fill_masked_with_nan, get_item_shape
from kmeans.errors import BadItemError, format_value
from kmeans.protocols import Floats, Ints

_MAX_VALUE = 1e140  # Sums of squares of such values stay finite.
_NO_WINDOW = 1 << 40
# Series may be transposed if they have at least this many channels, and channels per step.
_MIN_SUSPECT_CHANNELS = 16
_MIN_SUSPECT_RATIO = 2
_SAMPLE_SIZE = 20  # The number of series whose values are tested for that.
_LAYOUT_ADVICE = 'DTW takes steps × channels, or channels × steps with channels="first".'


@dataclass(frozen=True, eq=False)
class Series:
    """A batch of concatenated time series: series i is ``values[:, starts[i] : starts[i + 1]]``."""

    values: Floats
    starts: Ints

    @classmethod
    def from_items(cls, items: Sequence[Any], is_channels_first: bool = False) -> Self:
        """Read items that are each a sequence of numbers, or a 2-D array of them."""
        matrices = [_read_series(item, row, is_channels_first) for row, item in enumerate(items)]
        for row, matrix in enumerate(matrices):
            if matrix.shape[1] != matrices[0].shape[1]:
                raise BadItemError(
                    row,
                    f"has {matrix.shape[1]} channels, but the first has {matrices[0].shape[1]}. "
                    f"Give each series the same channels. {_LAYOUT_ADVICE}",
                )
        values = np.concatenate(matrices or [np.empty((0, 1))])
        starts = _compute_starts(np.array([len(matrix) for matrix in matrices], np.intp))
        is_valid = np.abs(values) <= _MAX_VALUE
        if not is_valid.all():
            step, channel = np.argwhere(~is_valid)[0].tolist()
            row = int(np.searchsorted(starts, step, "right")) - 1
            value = values[step, channel]
            advice = (
                "Its square would overflow: scale the series down."
                if np.isfinite(value)
                else "Fill it, or remove it if it is padding: series may differ in length."
            )
            value_text = "NaN" if np.isnan(value) else value
            raise BadItemError(row, f"has {value_text} at step {step - starts[row]}. {advice}")
        return cls(np.ascontiguousarray(values.T), starts)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: Ints | slice, /) -> Self:
        lengths = self.lengths[rows]
        starts = _compute_starts(lengths)
        steps = np.arange(starts[-1]) + np.repeat(self.starts[:-1][rows] - starts[:-1], lengths)
        return type(self)(self.values.take(steps, axis=1), starts)

    @property
    def lengths(self) -> Ints:
        """The number of steps in each series."""
        return np.diff(self.starts)

    def z_normalize(self) -> Self:
        """Each channel of each series with mean 0 and deviation 1; a constant one is all 0."""
        if not len(self):
            return self
        first_steps = self.starts[:-1]
        lengths = self.lengths

        def reduce_per_series(ufunc: np.ufunc, values: Floats) -> Floats:
            return np.repeat(ufunc.reduceat(values, first_steps, axis=1), lengths, axis=1)

        # Offsets from the first step, scaled to 1, so that no sum cancels or underflows.
        offsets = self.values - np.repeat(self.values[:, first_steps], lengths, axis=1)
        max_offsets = reduce_per_series(np.maximum, np.abs(offsets))
        counts = np.repeat(lengths, lengths)
        varies = max_offsets > 4 * np.spacing(reduce_per_series(np.maximum, np.abs(self.values)))
        offsets /= np.where(varies, max_offsets, np.inf)
        offsets -= reduce_per_series(np.add, offsets) / counts
        offsets /= np.where(varies, np.sqrt(reduce_per_series(np.add, offsets**2) / counts), 1)
        return type(self)(np.ascontiguousarray(offsets), self.starts)

    def compute_costs(
        self, centers: "Series", rows: Ints, columns: Ints, limits: Floats, window: int | None
    ) -> Floats:
        """The squared DTW distance of each pair, or a lower bound of it that is above its limit."""
        from kmeans.kernels.dtw import compute_pair_costs

        self.check_channels(centers)
        batches = self.values, self.starts, centers.values, centers.starts
        pairs = rows.astype(np.intp), columns.astype(np.intp), limits
        max_length = int(self.lengths.max(initial=0))
        return compute_pair_costs(*batches, *pairs, to_band_radius(window), max_length)

    def compute_pairwise(self, centers: "Series", window: int | None) -> Floats:
        """The DTW distance from each of these series to each center."""
        columns, rows = np.indices((len(centers), len(self))).reshape(2, -1)
        costs = self.compute_costs(centers, rows, columns, np.full(len(rows), np.inf), window)
        return np.sqrt(costs.reshape(len(centers), len(self)).T, order="C")

    def check_channels(self, centers: "Series") -> None:
        """Raise unless the centers have as many channels as these items."""
        if len(self) and len(centers) and len(self.values) != len(centers.values):
            raise ValueError(
                f"The items have {len(self.values)} channels, but the centers have "
                f"{len(centers.values)}. Give them the same layout, or transpose them. "
                f"{_LAYOUT_ADVICE}"
            )


def to_band_radius(window: int | None) -> int:
    """A warping window as the kernels take it. Raises if it is not one."""
    if window is None:
        return _NO_WINDOW
    if isinstance(window, bool) or not isinstance(window, Integral) or window < 0:
        raise ValueError(
            f"window is {window!r}. Give a whole number of steps, 0 or more, or None for no limit."
        )
    return min(int(window), _NO_WINDOW)


def reject_transposed(items: Sequence[Any]) -> None:
    """Raise if the shapes or values of the series indicate channels × steps."""
    first = get_item_shape(items[0]) if len(items) else ()
    if len(first) != 2:
        return
    shapes = set(map(get_item_shape, items))
    steps, channels = first
    if any(len(shape) != 2 or shape[0] != steps for shape in shapes):
        return
    advice = (
        f"items[0] has shape {first}. If that is channels × steps, use "
        'DTW(channels="first"), or pass items.transpose(0, 2, 1) or each series.T. If it is '
        'steps × channels, use DTW(channels="last").'
    )
    if steps == 1 and all(shape[1] > 1 for shape in shapes):
        raise ValueError(f"Every series has one step, of many channels: {advice}")
    if len(shapes) > 2:  # With two, one series may be invalid, and reading names it.
        raise ValueError(f"The series differ in their channels, but not in steps: {advice}")
    is_wide = channels >= max(_MIN_SUSPECT_CHANNELS, _MIN_SUSPECT_RATIO * steps)
    if len(shapes) == 1 and is_wide and _is_smoother_across_channels(items):
        raise ValueError(f"The series seem to run along their channels, not their steps: {advice}")


def _is_smoother_across_channels(items: Sequence[Any]) -> bool:
    """Whether neighbouring channels are much more alike than any two, and than neighbouring steps.

    A few steps of an embedding are wide too, but its channels have no order.
    """
    rows = range(0, len(items), -(-len(items) // _SAMPLE_SIZE))
    sample = np.array([_read_series(items[row], row) for row in rows])
    with np.errstate(all="ignore"):  # Values that are not finite are rejected when they are read.
        step_variation, channel_variation = (
            np.square(np.diff(sample, axis=axis)).mean() for axis in (1, 2)
        )
        return bool(channel_variation < min(step_variation, sample.var(axis=2).mean()))


def _compute_starts(lengths: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(lengths)])


def _read_series(item: Any, row: int, is_channels_first: bool = False) -> Floats:
    """One series as steps × channels."""
    try:
        array = np.asarray(fill_masked_with_nan(item))
        if array.dtype.kind in "biufO" and array.ndim in (1, 2) and array.size:
            matrix = array.astype(np.float64, copy=False)
            matrix = matrix.T if is_channels_first else matrix
            return matrix.reshape(len(matrix), -1)
    except (TypeError, ValueError, OverflowError):
        pass
    raise BadItemError(
        row,
        f"is {format_value(item)}, which is not a time series. "
        "Give one or more numbers in a sequence, or a steps × channels array.",
    )
