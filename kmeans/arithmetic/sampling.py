"""Drawing indices at random, in proportion to scores."""

import numpy as np

from kmeans.protocols import Floats, Ints

_BLOCK_SIZE = 256


def draw_with_replacement(scores: Floats, count: int, rng: np.random.Generator) -> Ints:
    """``count`` independent draws; none if every score is 0."""
    if len(scores) <= _BLOCK_SIZE * (8 + 2 * count):
        cumulative = scores.cumsum(dtype=np.float64)
        if not cumulative[-1] < np.inf:
            raise ValueError("The cost overflows. Rescale the items or weights, nearer to 1.")
        targets = _scale_fractions(rng.random(count if cumulative[-1] > 0 else 0), cumulative[-1])
        return np.asarray(cumulative.searchsorted(targets, side="right"))
    # A cumulative sum is slow, so a block is drawn first, and then an index within it.
    starts = np.arange(0, len(scores), _BLOCK_SIZE)
    blocks = draw_with_replacement(np.add.reduceat(scores, starts), count, rng)
    indices = starts[blocks, None] + np.arange(_BLOCK_SIZE)
    block_scores = np.where(indices < len(scores), scores.take(indices, mode="clip"), 0)
    cumulative = block_scores.cumsum(axis=1, dtype=np.float64)
    targets = _scale_fractions(rng.random((len(indices), 1)), cumulative[:, -1:])
    return np.asarray(indices[:, 0] + (cumulative <= targets).sum(axis=1))


def _scale_fractions(fractions: Floats, totals: Floats) -> Floats:
    """``fractions * totals``, kept below a subnormal total to which it might round."""
    return np.asarray(np.minimum(fractions * totals, np.nextafter(totals, 0)))


def draw_without_replacement(scores: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Up to ``count`` distinct indices of positive score, in the order of their draws."""
    probabilities = scores / scores.sum(dtype=np.float64)
    count = min(count, int(np.count_nonzero(probabilities)))
    return rng.choice(len(scores), count, replace=False, p=probabilities)


def draw_priority_sample(
    scores: Floats, size: int, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """Up to ``size`` ascending indices of positive score, and their inclusion probabilities.

    Dividing by the probabilities makes any subset sum unbiased (Duffield, Lund and Thorup 2007).
    """
    if np.count_nonzero(scores) <= size:
        indices = np.flatnonzero(scores)
        return indices, np.ones(len(indices))
    priorities = scores / (1 - rng.random(len(scores)))
    threshold = np.partition(priorities, -size - 1)[-size - 1]
    indices = np.flatnonzero(priorities > threshold)
    return indices, np.minimum(scores[indices] / threshold, 1)


def draw_from_each_group(scores: Floats, labels: Ints, k: int, rng: np.random.Generator) -> Ints:
    """One index for each of k labels; index 0 for a label that does not occur."""
    # The largest of score / Exp(1) falls on each index in proportion to its score.
    keys = scores / rng.exponential(size=len(scores))
    max_keys = np.zeros(k)
    np.maximum.at(max_keys, labels, keys)
    winners = np.flatnonzero(keys == max_keys[labels])
    indices = np.zeros(k, np.intp)
    indices[labels[winners]] = winners
    return indices
