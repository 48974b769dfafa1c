"""The state of dense rows in this process, whose passes are phases of a native `Program`.

It makes the same kernel calls as `ChunkedState`, and sums the same blocks, so the two agree to the
bit. A pass that it cannot make, as when the bounds do not fit in memory, is left to that class.
"""

from collections.abc import Sequence
from functools import partial
from math import ceil
from time import perf_counter_ns

import numpy as np

from kmeans.arithmetic.means import keep_means
from kmeans.arithmetic.threaded import map_row_blocks, transform_rows
from kmeans.backends.assigner import Bounds
from kmeans.backends.chunked.assignment import Assignment, InitialLabels
from kmeans.backends.chunked.distances import ChunkedItems
from kmeans.backends.chunked.state import ChunkedState
from kmeans.backends.dense.assigner import DenseAssigner, RowPass
from kmeans.backends.dense.shard import DenseShard
from kmeans.backends.dense.sums import Segments, estimate_sum_seconds, plan_sums
from kmeans.backends.host import get_weights
from kmeans.backends.shard import Shard
from kmeans.backends.state import MAX_BATCH_SECONDS, Centers, Handle, Iteration
from kmeans.backends.sums import TERMS, PartialSums, compile_loop, summarize_changes, update_peaks
from kmeans.kernels.columns import scale_columns
from kmeans.kernels.iterations import FINISHED, record_iteration, update_means
from kmeans.kernels.jit import get_read_only
from kmeans.kernels.program import Call, Phase, Program, Split
from kmeans.kernels.scheduler import STOP
from kmeans.kernels.team import Team, get_current_team
from kmeans.protocols import Floats, Ints

_MAX_BATCH_SIZE = 16
_MAX_BATCH_BYTES = 1 << 19  # Of centers. Any one iteration's record keeps them all alive.
# Trimming replaces the weights often. So few take less time to copy than new programs to encode.
_MAX_COPIED_WEIGHTS = 1 << 14
_MOVED_FRACTION = 0.05  # Of the rows, in a typical pass.


def create_native_state(
    backend: ChunkedItems, centers: Centers, weights: Handle | None
) -> "NativeState | None":
    """`None` unless the items, their codes and their terms are matrices in this process."""
    shard = backend.shard
    if not (backend.mapper.is_native and isinstance(shard, DenseShard)):
        return None
    terms = shard.get_stored_terms()
    if terms is None:
        return None
    assignment = NativeAssignment(backend, shard, terms, len(centers), get_current_team())
    return NativeState(backend, assignment, centers, weights)


class NativeAssignment(Assignment):
    """Assigns all the rows in one phase."""

    assigner: DenseAssigner

    def __init__(
        self, backend: ChunkedItems, shard: DenseShard, terms: Floats, k: int, team: Team
    ) -> None:
        super().__init__(backend.mapper, k, backend.resources.memory, None, is_budgeted=False)
        self.assigner.team = team
        self.shard = shard
        self.team = team
        self.row_pass: RowPass | None = None
        """The plan of a pass, while the current bounds allow a native one."""
        self._terms = terms
        self._step = shard.get_job_size(k)
        self._budget = backend.resources.budget
        self._sum_key: tuple[object, ...] = ()
        self._weight_buffer = np.empty(min(len(shard), _MAX_COPIED_WEIGHTS))

    def get_sum_phases(self, weights: Floats | None, sums: Floats) -> list[Phase]:
        """The phases that apply the moves of `row_pass` to ``sums``."""
        row_pass = self.row_pass
        assert row_pass is not None
        if weights is not None and len(weights) <= _MAX_COPIED_WEIGHTS:
            self._weight_buffer[:] = weights
            weights = self._weight_buffer
        key = id(row_pass.moved), id(weights), id(sums)
        if key != self._sum_key:
            step = self._step
            starts = np.arange(0, len(self.shard), step)
            layout = starts, row_pass.counts, self._summation.block_size // step, step
            segments = Segments(row_pass.moved, row_pass.sources, *layout)
            seconds = estimate_sum_seconds(_MOVED_FRACTION * len(self.shard), self._terms)
            job_count = self.team.count_jobs(seconds, jobs_per_thread=1)
            labels = self.get_labels()
            self._sum_phases = plan_sums(self._terms, segments, labels, weights, sums, job_count)
            self._sum_program = Program(self._sum_phases)
            self._sum_key = key
            self._sum_weights = weights  # While it is alive, no other array has its id.
        return self._sum_phases

    def compute_distances(self) -> Floats:
        self._budget.calls += len(self.shard)
        rows = slice(0, len(self.shard))
        reduced = self.shard.compute_paired(rows, self.assigner.centers, self.get_labels())
        return transform_rows(self.shard.objective.reduced_to_distances, reduced)

    def record_pass(self, calls: int, ambiguous_count: int) -> None:
        """Count the distance calls of a native pass, and the work that quantization saved."""
        self._budget.calls += calls
        saving = self.assigner.estimate_saving(self.shard, len(self.shard), calls, ambiguous_count)
        self.assigner.record_saving(saving)

    def _assign_chunks(
        self, weights: Floats | None, reset: InitialLabels | Shard | None
    ) -> Sequence[PartialSums]:
        if not self.assigner.is_resident:
            self.row_pass = None
            return super()._assign_chunks(weights, reset)
        rows = slice(0, len(self.shard))
        if isinstance(reset, InitialLabels):
            labels, _, errors, _, *arrays = self._scratch[0]
            bounds = Bounds(labels, arrays, errors)
            map_row_blocks(partial(self._reset_block, bounds, reset.labels), len(labels), 2)
            self.row_pass = self.assigner.plan_pass(self.shard, rows, bounds, self._step, self.team)
            self._program = Program([self.row_pass.phase])
        assert self.row_pass is not None
        seconds = len(self.shard) * self.shard.estimate_row_seconds(self._summation.k)
        self.team.run(self._program, seconds)
        self.shard.validate_results(self.row_pass.upper, rows, self.assigner.centers)
        moved_count, calls, ambiguous_count = self.row_pass.counts.sum(axis=0).tolist()
        self.record_pass(calls, ambiguous_count)
        column_count = TERMS + self._terms.shape[1]
        return [PartialSums(moved_count, column_count, partial(self._add_moves, weights))]

    def _reset_block(self, bounds: Bounds, labels: Ints, block: slice) -> None:
        bounds.labels[block] = np.broadcast_to(labels, bounds.labels.shape)[block]
        arrays = [array[block] for array in bounds.arrays]
        self.assigner.reset_bounds(bounds._replace(arrays=arrays), None)

    def _add_moves(self, weights: Floats | None, sums: Floats) -> None:
        self.get_sum_phases(weights, sums)
        self.team.run(self._sum_program)


class NativeState(ChunkedState):
    """Runs many iterations in one native call, if the centers are plain means."""

    _assignment: NativeAssignment
    _sum_phases: list[Phase] | None = None
    _program: Program
    # The arrays that `kmeans.kernels.iterations` describes.
    _means: Floats
    _history: Floats
    _log: Ints
    _fingerprints: Floats
    _limits: Floats

    def run_iterations(self, max_count: int, tol: float) -> list[Iteration]:
        if not self._can_run_program():
            return super().run_iterations(max_count, tol)
        iterations = self._run_program(max_count, tol)
        if self._program.cursor[STOP] != FINISHED:
            # A new center needs validation or another quantizer.
            iterations += super().run_iterations(1, tol)
        return iterations

    def _can_run_program(self) -> bool:
        assignment = self._assignment
        objective = self._backend.objective
        return (
            objective.finish is keep_means
            and objective.uses_matrices
            and assignment.row_pass is not None
            and assignment.assigner.max_ambiguous_count >= 0
            and objective.encode is None
            and self.centers.dtype == assignment.shard.precision
            and not assignment.shard.formula.may_fail
            and not len(self._backend.offset_columns)
        )

    def _run_program(self, max_count: int, tol: float) -> list[Iteration]:
        assignment = self._assignment
        assigner = assignment.assigner
        sum_phases = assignment.get_sum_phases(get_weights(self.weights), self._sums)
        if sum_phases is not self._sum_phases:
            self._plan_program(sum_phases)
        max_count = min(max_count, len(self._fingerprints))
        history = np.empty((max_count, *self.centers.shape), self.centers.dtype)
        self._program.replace_array(self._history, history)
        self._history = history
        self._log[:] = 0
        if assignment.shard.column_factors is not None:
            self._means[:] = self.centers
        start_time = perf_counter_ns()
        deadline = start_time + 1e9 * MAX_BATCH_SECONDS
        max_magnitude = 2 * self._backend.magnitude
        self._limits[:] = tol, assigner.max_ambiguous_count, deadline, max_count, max_magnitude
        assignment.team.run(self._program)

        iterations = []
        for index, record in enumerate(self._log[: self._log[-1, 0]].tolist()):
            reassigned_count, calls, ambiguous_count, moved_count, end_time = record
            assignment.record_pass(calls, ambiguous_count)
            seconds = (end_time - start_time) / 1e9
            fingerprint = self._fingerprints[index].tobytes()
            self.centers = history[index]
            iterations.append(
                Iteration(self.centers, reassigned_count, moved_count, seconds, fingerprint)
            )
            start_time = end_time
        if iterations:
            assigner.centers = assignment.shard.encode_centers(self.centers)
            self._distances = None
            self._read_summary()
        return iterations

    def _plan_program(self, sum_phases: list[Phase]) -> None:
        assignment = self._assignment
        assert assignment.row_pass is not None
        update = assignment.assigner.get_update()
        k = len(self.centers)
        sums = self._sums
        batch_size = min(max(_MAX_BATCH_BYTES // self.centers.nbytes, 1), _MAX_BATCH_SIZE)
        self._history = np.empty((0, 0, 0), self.centers.dtype)
        self._log = np.empty((batch_size + 1, 5), np.int64)
        self._fingerprints = np.empty((batch_size, k, 2))
        self._limits = np.empty(5)
        is_moved = np.empty(k, np.int64)
        control = self._limits, update.cursor

        factors = assignment.shard.column_factors
        self._means = update.new_centers if factors is None else self.centers.copy()
        arrays = [Split(array, update.step) for array in (sums, self._means, is_moved)]
        means = update_means, Split(0, update.step), *arrays, self._history, self._log, *control
        calls: list[Call] = [means]
        if factors is not None:
            unscaled = Split(get_read_only(self._means), update.step)
            codes = Split(update.new_centers, update.step)
            calls.append((scale_columns, unscaled, factors.astype(self.centers.dtype), codes))
        *summing, merging = sum_phases
        step = ceil(k / merging.job_count)
        peaks = compile_loop(update_peaks), Split(sums, step), Split(self._peaks, step)
        summary = compile_loop(summarize_changes), sums, self._peaks, self._changed, self._summary
        results = sums, self._summary, assignment.row_pass.counts, is_moved
        record = record_iteration, *results, self._log, self._fingerprints, *control
        phases = [
            Phase(ceil(k / update.step), calls),
            *update.phases,
            assignment.row_pass.phase,
            *summing,
            Phase(merging.job_count, [*merging.calls, peaks]),
            Phase(1, [summary, record]),
        ]
        self._program = Program(phases, update.cursor, repeats=True)
        self._sum_phases = sum_phases
