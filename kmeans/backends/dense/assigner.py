"""Assignment of vectors with Hamerly's, Yinyang or Elkan's bounds, as the memory allows."""

from math import ceil
from typing import NamedTuple

import numpy as np

from kmeans.backends.assigner import Assigner, Bounds, ChunkResult, PairedFunction
from kmeans.backends.dense.panels import CenterPanels, PanelUpdate
from kmeans.backends.dense.quantizer import (
    IdentityQuantizer,
    Int16Quantizer,
    estimate_saving,
    fit_quantizer_to_rows,
    should_quantize,
    should_quantize_once,
)
from kmeans.backends.dense.rows import FloatRows
from kmeans.backends.sums import Moves, find_moves
from kmeans.kernels.hamerly import CENTER_ERROR, assign_hamerly
from kmeans.kernels.jit import get_read_only
from kmeans.kernels.panels import allocate_aligned, get_panel_size
from kmeans.kernels.program import Call, Phase, Split
from kmeans.kernels.quantized import count_words, resolve_near_ties
from kmeans.kernels.team import Team, get_serial_team
from kmeans.kernels.yinyang import assign_yinyang
from kmeans.protocols import Floats, Ints

_MAX_COPY_FRACTION = 0.75  # Of the memory budget, for the quantized items. Bounds get the rest.


class RowPass(NamedTuple):
    """The phase that assigns some rows, and the outputs that `kmeans.kernels.hamerly` names."""

    phase: Phase
    moved: Ints
    sources: Ints
    counts: Ints
    """A row for each job."""
    upper: Floats


class DenseAssigner(Assigner):
    """Assigns ``item_count`` dense items. The quantizer is fitted to ``rows`` of the shard.

    A chunk stores its upper bounds, its lower bounds and its quantized rows.

    With missing values, bounds apply to the unscaled distance over an item's present columns. A
    center's move changes that by at most the move's length. While a center has a missing value
    too, no bound is valid, and every item is scanned.
    """

    uses_hint = False
    min_job_seconds = 400e-6  # For a full scan. With bounds, a typical pass takes far less.

    def __init__(self, shard: FloatRows, rows: slice, item_count: int, memory: int) -> None:
        self._shard: FloatRows | None = shard
        self._rows = rows
        self._item_count = item_count
        self._memory = memory
        self._saving = 0.0
        """The work that quantization saved in recent passes."""
        self._max_saving = 0.0
        """The work that it would save in a pass without bounds."""
        self._scans_all = True
        self.team = get_serial_team()
        """The threads that update the panels."""
        self._update: PanelUpdate | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_shard": None, "team": None, "_update": None}

    @property
    def is_resident(self) -> bool:
        """Whether the bounds and any quantized rows are stored, so that a pass needs no buffers."""
        if self._scans_all or not self._panels.keeps_bounds:
            return False
        return self._keeps_copy or not isinstance(self._panels.quantizer, Int16Quantizer)

    @property
    def max_ambiguous_count(self) -> float:
        """Quantization is certain to be kept until this many more rows have been ambiguous."""
        assert self._shard is not None
        if self._saving < 0 or self._panels.errors[CENTER_ERROR] == np.inf:
            return -1
        return self._saving / -estimate_saving(self._shard, len(self.centers), 0, 1, 0)

    def get_update(self) -> PanelUpdate:
        """The update of the current panels."""
        self._update = self._update or PanelUpdate(self._panels, self.centers.formula, self.team)
        return self._update

    def set_centers(self, centers: FloatRows, compute_paired: PairedFunction | None) -> bool:
        had_bounds = not self._scans_all
        self.centers = centers
        self._scans_all = centers.skips_missing and bool(np.isnan(centers.get_codes()).any())
        if self._scans_all:
            self.fields = []
            return had_bounds
        if had_bounds and self._saving >= 0 and self._panels.errors[CENTER_ERROR] < np.inf:
            self.get_update().set_centers(centers.get_codes())
            if self._panels.errors[CENTER_ERROR] < np.inf:
                return False
        self._plan_layout(centers.get_codes(), can_quantize=self._saving >= 0)
        return True

    def record_saving(self, saving: float) -> None:
        # Capped at one full pass, which is the cost of abandoning quantization.
        self._saving = min(self._saving + saving, self._max_saving)

    def reset_bounds(self, bounds: Bounds, distances: Floats | None) -> None:
        bounds.quantization_error[0] = 0
        if not self._scans_all and self._panels.keeps_bounds:
            bounds.arrays[0][:] = np.inf

    def assign_rows(self, shard: FloatRows, rows: slice, bounds: Bounds) -> ChunkResult:
        labels = bounds.labels
        k = len(self.centers)
        if self._scans_all:
            nearest = shard.find_nearest(rows, self.centers)[0]
            moves = find_moves(labels, nearest)
            labels[:] = nearest
            return ChunkResult(moves, len(labels) * k)
        team = get_serial_team()
        row_pass = self.plan_pass(shard, rows, bounds, len(labels), team)
        team.run_phase(1, *row_pass.phase.calls)
        shard.validate_results(row_pass.upper, rows, self.centers)
        moved_count, calls, ambiguous_count = row_pass.counts[0].tolist()
        moves = Moves(row_pass.moved[:moved_count].astype(np.intp), row_pass.sources[:moved_count])
        saving = self.estimate_saving(shard, len(labels), calls, ambiguous_count)
        return ChunkResult(moves, calls, saving)

    def plan_pass(
        self, shard: FloatRows, rows: slice, bounds: Bounds, step: int, team: Team
    ) -> RowPass:
        """Quantize the rows if that is due, and plan their assignment in jobs of ``step`` rows."""
        layout = self._panels
        quantizer = layout.quantizer
        row_count = len(bounds.labels)
        codes = shard.get_codes(rows)
        quantized, item_error = self._quantize_rows(codes, bounds, team)
        if layout.keeps_bounds:
            upper = bounds.arrays[0]
            lower = bounds.arrays[1].ravel()
        else:
            upper = allocate_aligned(row_count + get_panel_size(quantizer.dtype), quantizer.dtype)
            lower = allocate_aligned(len(upper), quantizer.dtype)
            upper[:] = np.inf
        moved = np.empty(row_count, np.int32)
        sources = np.empty(row_count, np.int32)
        counts = np.zeros((ceil(row_count / step), 3), np.int64)

        items = quantizer.formula, Split(quantized, step)
        centers = get_read_only(layout.quantized), layout.panels
        drift = layout.drift, layout.safe_radii, layout.bound_drift
        state = layout.errors, item_error, Split(bounds.labels, step), Split(upper, step)
        outputs = Split(moved, step), Split(sources, step), Split(counts, 1)
        lower_bounds = Split(lower, step * layout.bound_count)
        arguments = *items, *centers, *drift, *state, lower_bounds, *outputs
        calls: list[Call]
        if layout.bound_count == 1:
            calls = [(assign_hamerly, *arguments, int(layout.prefetches), layout.narrow)]
        else:
            calls = [(assign_yinyang, *arguments, layout.group_count, layout.bound_indices)]
        if isinstance(quantizer, Int16Quantizer):
            formula = shard.formula.unscaled or shard.formula
            exact = formula, Split(codes, step), get_read_only(layout.centers)
            calls.append((resolve_near_ties, *exact, *items, layout.panels, *state, *outputs))
        return RowPass(Phase(len(counts), calls), moved, sources, counts, upper[:row_count])

    def estimate_saving(
        self, shard: FloatRows, row_count: int, calls: int, ambiguous_count: int
    ) -> float:
        """The work that quantization saved in a pass over ``row_count`` rows."""
        if not isinstance(self._panels.quantizer, Int16Quantizer):
            return 0.0
        k = len(self.centers)
        quantized_count = 0 if self._keeps_copy else row_count
        return estimate_saving(shard, k, calls / k, ambiguous_count, quantized_count)

    def _quantize_rows(self, codes: Floats, bounds: Bounds, team: Team) -> tuple[Floats, Floats]:
        """The chunk's quantized rows and their error, computed only once if a copy is kept."""
        quantizer = self._panels.quantizer
        if not (self._keeps_copy and isinstance(quantizer, Int16Quantizer)):
            quantized, error = quantizer.quantize_items(codes)
            return quantized, np.array([error])
        stored = bounds.arrays[-1]
        if not bounds.quantization_error.item(0):
            bounds.quantization_error[0] = quantizer.fill_items(codes, stored, team)
        return get_read_only(stored), bounds.quantization_error

    def _plan_layout(self, centers: Floats, can_quantize: bool) -> None:
        """Divide the memory budget between the quantized items and the bounds."""
        shard = self._shard
        assert shard is not None
        item_count = self._item_count
        word_count = count_words(shard.feature_count, shard.skips_missing)
        copy_bytes = 4 * item_count * word_count
        copy_fits = copy_bytes <= _MAX_COPY_FRACTION * self._memory
        is_faster = should_quantize if copy_fits else should_quantize_once
        quantizer = None
        if can_quantize and is_faster(shard, item_count, len(centers)):
            quantizer = fit_quantizer_to_rows(shard, self._rows, centers)
        self._keeps_copy = copy_fits and quantizer is not None
        self._saving = 0.0
        self._max_saving = estimate_saving(shard, len(centers), item_count, 0, 0)
        prunes = shard.objective.allows_pruning or shard.skips_missing
        memory = self._memory - copy_bytes * self._keeps_copy if prunes else 0
        layout = CenterPanels(item_count, centers, quantizer or IdentityQuantizer(shard), memory)
        self._panels = layout
        self._update = None
        dtype = layout.quantizer.dtype
        bounds = [((), dtype), ((layout.bound_count,), dtype)] * layout.keeps_bounds
        self.fields = bounds + [((word_count,), dtype)] * self._keeps_copy


def predict_quantized(shard: FloatRows, rows: slice, centers: FloatRows) -> Ints:
    """The labels of some rows, from one pass that stores no bounds."""
    labels = np.full(rows.stop - rows.start, -1, np.int32)
    assigner = DenseAssigner(shard, rows, len(labels), memory=0)
    assigner.set_centers(centers, None)
    assigner.assign_rows(shard, rows, Bounds(labels, (), np.zeros(1)))
    return labels
