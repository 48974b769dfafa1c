"""The `SeedingState` of a chunked back end whose items are local."""

import numpy as np

from kmeans.backends.chunked.distances import ChunkedItems
from kmeans.backends.host import are_indices
from kmeans.backends.seeding import HostSeeding
from kmeans.backends.shard import Captures, join_captures
from kmeans.backends.state import Centers
from kmeans.protocols import Floats, Ints


class ChunkedSeeding(HostSeeding):
    """Scores the candidates on the workers, and prunes pairs by the triangle inequality."""

    _backend: ChunkedItems

    def __init__(
        self, backend: ChunkedItems, seeds: Ints | Centers, weights: Floats | None, trim: float
    ) -> None:
        self._seed_rows: list[int] | None = seeds[:1].tolist() if are_indices(seeds) else None
        """The seeds' item indices, while all seeds are items. Pruning needs them."""
        super().__init__(backend, seeds, weights, trim)

    def score_candidates(self, candidates: Ints | Centers) -> None:
        backend = self._backend
        shard = backend.shard
        if are_indices(candidates):
            columns = shard.take_rows(candidates)
        else:
            columns = shard.encode_centers(candidates)
            self._seed_rows = None
        thresholds = None
        if (
            self._seed_rows
            and self._objective.allows_pruning
            and shard.prunes_seeding(self._seed_count)
        ):
            # A candidate cannot capture an item if it is over twice as far from that item's seed.
            seeds = shard.take_rows(np.array(self._seed_rows))
            root = self._objective.fold.root if self._objective.fold else 1
            thresholds = backend.mapper.compute_pairwise(seeds, columns)
            thresholds = thresholds * ((1 - 2 * shard.relative_error) / 2) ** root
        jobs = [
            (partition, rows, self._labels[span], self._reduced[span])
            for partition, rows, span in backend.mapper.plan_kernel_chunks(
                "score_candidates", len(candidates)
            )
        ]
        entry_count = len(backend) * len(candidates)
        chunks: list[Captures] = backend.mapper.map_pruned(
            "score_candidates",
            jobs,
            columns,
            thresholds,
            max_calls=entry_count,
            entry_count=entry_count,
        )
        self._candidates = candidates
        self._set_captures(chunks)

    def add_center(self, contenders: list[int]) -> int:
        winner = super().add_center(contenders)
        if self._seed_rows:
            self._seed_rows.append(self._candidates.item(winner))
        return winner


class CompiledSeeding(ChunkedSeeding):
    """Selects the seeds of a batch in one kernel call."""

    def add_centers(
        self, indices: Ints, thresholds: Floats, trial_count: int, max_count: int
    ) -> list[int]:
        from kmeans.kernels.candidates import add_seeds
        from kmeans.kernels.team import get_serial_team

        captures = join_captures(self._chunks)
        costs = captures.reduced
        if self._costs is not self._reduced:
            captures = captures.compact()
            costs = self._objective.reduced_to_costs(captures.reduced)
        weights = np.empty(0) if self._weights is None else np.require(self._weights, None, "W")
        winners = np.full(max_count, -1)
        selection = indices, thresholds, trial_count, weights, np.array([self._max_cost])
        state = self._seed_count, self._labels, self._reduced, self._costs
        get_serial_team().run_phase(1, (add_seeds, *captures, costs, *selection, *state, winners))
        winners = winners[winners >= 0]
        self._seed_count += len(winners)
        if self._seed_rows:
            self._seed_rows += self._candidates[winners].tolist()
        positions: list[int] = winners.tolist()
        return positions
