"""The medoid of one cluster, in time linear in its size (Baharav and Tse 2019)."""

from collections.abc import Callable
from typing import SupportsInt

import numpy as np

from kmeans.arithmetic.blocks import split_rows
from kmeans.protocols import Floats, Ints

CostFunction = Callable[[Ints, Ints], Floats]
"""Entry (i, j) of its result is the unweighted cost of ``rows[i]`` with center ``columns[j]``."""

_MAX_EXACT_SIZE = 400  # Up to this size, sampling saves too few calls.
# Larger values miss the medoid less often, and take proportionally more calls.
_FIRST_SAMPLE_SIZE = 128
_FINALIST_COUNT = 32
_MAX_BLOCK_ENTRIES = 1 << 21


def find_medoid(
    compute_costs: CostFunction,
    weights: Floats,
    find_incumbent: Callable[[], SupportsInt] | None = None,
    shortlist: Ints | None = None,
) -> int:
    """The index of the medoid among the members; the lowest of ties.

    A large cluster is searched by correlated sequential halving. The finalists and the incumbent
    are scored on all members, so the cost never rises. With an ascending ``shortlist``, only those
    members are candidates.
    """
    members = np.arange(len(weights))
    candidates = members if shortlist is None else shortlist
    finalist_count = _FINALIST_COUNT if shortlist is None else _FINALIST_COUNT // 4
    if len(members) > _MAX_EXACT_SIZE:
        rng = np.random.default_rng(0)  # Fixed, because a centroid depends on its members alone.
        sample_size = _FIRST_SAMPLE_SIZE
        while sample_size < len(members) and len(candidates) > finalist_count:
            drawn = rng.choice(len(members), sample_size, p=weights / weights.sum())
            rows, counts = np.unique(drawn, return_counts=True)
            scores = _compute_scores(compute_costs, rows, counts.astype(float), candidates)
            kept_count = max(finalist_count, len(candidates) // 6)
            candidates = np.sort(candidates[np.argsort(scores, kind="stable")[:kept_count]])
            sample_size *= 3
        if find_incumbent is not None:
            candidates = np.union1d(candidates, [int(find_incumbent())])
    return int(candidates[_compute_scores(compute_costs, members, weights, candidates).argmin()])


def _compute_scores(
    compute_costs: CostFunction, rows: Ints, weights: Floats, candidates: Ints
) -> Floats:
    blocks = split_rows(len(candidates), len(rows), _MAX_BLOCK_ENTRIES)
    # einsum, not BLAS, whose sums depend on its thread count.
    return np.concatenate(
        [np.einsum("i,ij->j", weights, compute_costs(rows, candidates[block])) for block in blocks]
    )
