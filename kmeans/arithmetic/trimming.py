"""The outliers of trimmed k-means (Cuesta-Albertos, Gordaliza and Matrán 1997)."""

from math import ceil, sqrt

import numpy as np
from numpy.typing import NDArray

from kmeans.protocols import Floats, Ints

_SAMPLE_SIZE = 4096


def find_outliers(distances: Floats, weights: Floats | None, trim: float) -> NDArray[np.bool_]:
    """The mask of the farthest items that together hold at most the fraction ``trim`` of weight.

    Ties go to the highest index. An item whose weight exceeds the remaining allowance is skipped.
    At most ``ceil(trim * item_count)`` items are skipped, so that a small remainder is not spent
    on a light item near a center.
    """
    item_count = len(distances)
    total_weight = item_count if weights is None else float(weights.sum())
    max_weight = trim * total_weight * (1 + 1e-12)  # 0.29 * 100 is slightly less than 29.
    outliers = np.zeros(item_count, bool)
    # Only the tail is sorted. A sample estimates its threshold, and it doubles until it suffices.
    sample = np.sort(distances[:: 1 + item_count // _SAMPLE_SIZE])
    size = int(trim * len(sample) + 2 * sqrt(trim * len(sample))) + 1
    while True:
        is_all = size >= len(sample)
        tail = np.arange(item_count) if is_all else np.flatnonzero(distances >= sample[-size])
        tail = tail[np.argsort(distances[tail], kind="stable")[::-1]]
        if weights is None:
            selected = np.arange(min(len(tail), int(max_weight)))
            is_done = len(tail) > max_weight
        else:
            max_skips = ceil(trim * np.count_nonzero(weights))
            selected, is_done = _select_greedily(weights[tail], max_weight, max_skips)
        if is_done or is_all:
            outliers[tail[selected]] = True
            return outliers
        size *= 2


def _select_greedily(weights: Floats, max_weight: float, max_skips: int) -> tuple[Ints, bool]:
    """The indices that fit into ``max_weight`` in order, and whether ``max_skips`` was exceeded."""
    selected = []
    start = 0
    while True:
        totals = weights[start:].cumsum()
        count = int(totals.searchsorted(max_weight, side="right"))
        selected.append(np.arange(start, start + count))
        max_weight -= totals[count - 1] if count else 0
        start += count
        # An item of weight 0 is selected only if its predecessor is.
        is_heavy = weights[start:] > max_weight
        light = np.flatnonzero(~is_heavy & (weights[start:] > 0))
        skip_count = light[0] if len(light) else len(is_heavy)
        max_skips -= int(np.count_nonzero(is_heavy[:skip_count]))
        if max_skips < 0 or not len(light):
            return np.concatenate(selected), max_skips < 0
        start += skip_count
