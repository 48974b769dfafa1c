"""The layout of centers for the assignment kernels, and the drift that updates the bounds.

An item has one lower bound (Hamerly 2010), one per group of centers (Yinyang, Ding et al. 2015),
or one per center (Elkan 2003).
"""

from functools import cached_property
from math import ceil

import numpy as np

from kmeans.backends.dense.quantizer import IdentityQuantizer, Int16Quantizer
from kmeans.backends.dense.rows import VALUE_SECONDS
from kmeans.kernels.formula import Formula
from kmeans.kernels.hamerly import move_centers, update_drift
from kmeans.kernels.jit import get_read_only
from kmeans.kernels.narrow import get_narrow_flag
from kmeans.kernels.pairwise import fill_nearest
from kmeans.kernels.panels import allocate_aligned, fill_panels, get_panel_size, make_panels
from kmeans.kernels.program import Call, Phase, Program, Split, create_cursor
from kmeans.kernels.team import Team
from kmeans.protocols import Floats, Ints

_GROUP_ROWS = 100  # Panel rows per group, so that its scan outweighs its horizontal reduction.
_MAX_UNGROUPED_ROWS = 320  # With so few panel rows in total, groups cost more than they save.
# From this many features, a distance costs far more than reading a bound for each center.
_MIN_ELKAN_FEATURES = 80
_MIN_ELKAN_FEATURES_PER_PANEL = 12  # With many centers, most of those bounds prune nothing new.
_MAX_SAFE_RADIUS_FEATURES = 48  # In more dimensions, distances between centers prune little.
_AXIS_SAMPLE_SIZE = 64  # Centers. More give no better groups.
# Rows that exceed the cache are prefetched, unless the hardware prefetcher detects the stream.
_CACHE_BYTES = 16 << 20
_PREFETCHED_ROW_BYTES = range(32, 512)


class CenterPanels:
    """Centers in SIMD panels and in groups. ``memory`` is the budget for the items' bounds.

    Its arrays are the arguments that `kmeans.kernels.hamerly` describes.
    """

    def __init__(
        self, item_count: int, centers: Floats, quantizer: IdentityQuantizer, memory: int
    ) -> None:
        k = len(centers)
        dtype = quantizer.dtype
        feature_count = quantizer.feature_count
        lanes = get_panel_size(dtype)
        panel_count = ceil(k / lanes)
        max_bounds = memory // (item_count * dtype.itemsize) - 1
        self.keeps_bounds = max_bounds > 0
        self.group_count, self.bound_count = _plan_groups(
            panel_count, lanes, feature_count, max(max_bounds, 1)
        )

        # Nearby centers share a group, so that most groups are far from any one item.
        if item_count > 6 * k:
            groups = _bisect_centers(centers, np.arange(k), self.group_count)
        else:  # With so few items, that would take longer than it saves.
            groups = np.array_split(np.arange(k), self.group_count)
        group_size = ceil(panel_count / self.group_count) * lanes
        order = np.full(self.group_count * group_size, -1)
        slots = np.empty(k, np.int64)
        for group, members in enumerate(groups):
            group_slots = group * group_size + np.arange(len(members))
            order[group_slots] = np.sort(members)  # Within a lane, ties go to the first slot.
            slots[order[group_slots]] = group_slots
        is_elkan = self.bound_count > self.group_count
        self.order = order
        self.bound_indices = slots if is_elkan else slots // group_size

        self.quantizer = quantizer
        self.centers = centers.copy()
        quantized, error = quantizer.quantize_centers(centers)
        self.quantized = quantized.copy() if isinstance(quantizer, Int16Quantizer) else self.centers
        self.panels = make_panels(quantized, order)
        self.errors = np.array(
            [quantizer.relative_error, error, quantizer.absolute_error, quantizer.distance_scale]
        )
        length = 1 + max(k, 2 * lanes)  # The kernels' gather reads two whole registers.
        self.drift, self.safe_radii = np.zeros((2, length), dtype)
        self.bound_drift = allocate_aligned(self.bound_count + lanes, dtype)
        self.bound_drift[self.bound_count :] = -np.inf

        row_bytes = feature_count * dtype.itemsize
        exceeds_cache = item_count * row_bytes > _CACHE_BYTES
        self.prefetches = exceeds_cache and row_bytes in _PREFETCHED_ROW_BYTES
        is_quantized = isinstance(quantizer, Int16Quantizer)
        self.narrow = None if is_quantized else get_narrow_flag(feature_count)
        self.uses_safe_radii = (
            self.keeps_bounds
            and feature_count < _MAX_SAFE_RADIUS_FEATURES
            and item_count > max(200 * k, 1 << 14)  # They take k × k distances per pass.
        )


class PanelUpdate:
    """The phases that write ``new_centers`` to the panels, and record each center's drift.

    They stop their program if a center is out of the quantizer's range.
    """

    def __init__(self, layout: CenterPanels, formula: Formula, team: Team) -> None:
        k = len(layout.centers)
        dtype = layout.centers.dtype
        self.new_centers = layout.centers.copy()
        self.cursor = create_cursor()
        self.step = team.get_job_size(k, 3 * layout.centers.size * VALUE_SECONDS)
        """The number of centers in each job of the first phase."""
        self._layout = layout
        self._formula = formula
        self._team = team
        self._distances = np.empty(k)

        new = get_read_only(self.new_centers)
        arrays = [Split(array, self.step) for array in (new, layout.centers, self._distances)]
        calls: list[Call] = [(move_centers, formula, *arrays)]
        errors: Floats = np.empty((0, 2))
        if isinstance(layout.quantizer, Int16Quantizer):
            call, errors = layout.quantizer.plan_call(
                new, layout.quantized, self.step, are_centers=True
            )
            calls.append(call)
        self.phases = [
            Phase(ceil(k / self.step), calls),
            self._plan_packing(layout.quantized, layout.order, layout.panels),
        ]
        separations = np.empty(0, dtype)
        # An item with missing values may be near two centers, however far apart those are.
        if layout.uses_safe_radii and formula.unscaled is None:
            separations = np.empty(k, dtype)
            self.phases += self._plan_separations(separations)
        inputs = self._distances, separations, errors, layout.bound_indices, layout.errors
        outputs = layout.drift, layout.safe_radii, layout.bound_drift, layout.bound_drift.copy()
        self.phases.append(Phase(1, [(update_drift, *inputs, *outputs, self.cursor)]))

    def set_centers(self, centers: Floats) -> None:
        """Run the phases for the codes of other centers."""
        self.new_centers[:] = centers
        self._team.run(self._program)

    @cached_property
    def _program(self) -> Program:
        return Program(self.phases, self.cursor)

    def _plan_packing(self, centers: Floats, order: Ints, panels: Floats) -> Phase:
        step = self._team.get_job_size(len(panels), 2 * panels.size * VALUE_SECONDS)
        arrays = get_read_only(centers), Split(order, step * panels.shape[2]), Split(panels, step)
        return Phase(ceil(len(panels) / step), [(fill_panels, *arrays, self._distances)])

    def _plan_separations(self, separations: Floats) -> list[Phase]:
        centers = get_read_only(self._layout.centers)
        k, feature_count = centers.shape
        panels = self._layout.panels
        phases = []
        if isinstance(self._layout.quantizer, Int16Quantizer):
            panels = make_panels(centers)
            phases.append(self._plan_packing(centers, np.arange(k), panels))
        step = self._team.get_job_size(k, k * panels.size * VALUE_SECONDS / 16, 64)
        results = np.empty(k, np.int32), np.empty_like(separations), separations
        inputs = self._formula, Split(centers, step), panels, get_narrow_flag(feature_count)
        call = fill_nearest, *inputs, *(Split(array, step) for array in results)
        return [*phases, Phase(ceil(k / step), [call])]


def _plan_groups(
    panel_count: int, lanes: int, feature_count: int, max_bounds: int
) -> tuple[int, int]:
    """The number of groups of panels, and the number of lower bounds per item."""
    min_features = max(_MIN_ELKAN_FEATURES, _MIN_ELKAN_FEATURES_PER_PANEL * panel_count)
    if panel_count > 1 and feature_count >= min_features and panel_count * lanes <= max_bounds:
        return panel_count, panel_count * lanes
    panel_rows = feature_count + 4  # Including the comparison of a panel's reduced distances.
    if panel_count * panel_rows <= _MAX_UNGROUPED_ROWS:
        return 1, 1
    panels_per_group = max(ceil(_GROUP_ROWS / panel_rows), ceil(panel_count / max_bounds))
    group_count = ceil(panel_count / panels_per_group)
    return group_count, group_count


def _bisect_centers(centers: Floats, members: Ints, group_count: int) -> list[Ints]:
    """Groups of equal size, by recursive splits along the first principal component."""
    if group_count == 1:
        return [members]
    sample = centers[members[:: ceil(len(members) / _AXIS_SAMPLE_SIZE)]]
    offsets = sample - np.add.reduce(sample) / len(sample)
    offsets /= np.abs(offsets).max() or 1
    axis = offsets[np.einsum("ij,ij->i", offsets, offsets).argmax()]
    for _ in range(2):  # Power iteration.
        axis = np.einsum("i,ij->j", np.einsum("ij,j->i", offsets, axis), offsets)
    projections = np.einsum("ij,j->i", centers[members], axis / (np.abs(axis).max() or 1))
    ordered = members[projections.argsort()]
    half = group_count // 2
    left = ordered[: len(members) * half // group_count]
    right = ordered[len(left) :]
    left_groups = _bisect_centers(centers, left, half)
    return left_groups + _bisect_centers(centers, right, group_count - half)
