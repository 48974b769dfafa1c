"""The input sizes at which the algorithms switch strategy, each with what it trades."""

import math
from typing import NamedTuple


class SampleStart(NamedTuple):
    """When a default fit starts from a fit of a sample, and its default tolerances then."""

    min_items: int
    min_items_per_center: int
    min_sample_size: int
    """A smaller sample saves no time that matters, and finds worse centers."""
    max_sample_size_per_center: float
    """More items per center do not improve the start."""
    sample_tol: float
    """Further passes on the sample would only fit its noise."""
    final_tol: float
    """Passes from trained centers gain little each."""


class SmallFit(NamedTuple):
    """The largest Euclidean problem whose whole run is one compiled call."""

    max_items: int
    max_pass_bytes: int
    """Items × (centers + 8) × (columns + 4) × the bytes of a value."""


SAMPLE_START = SampleStart(1 << 16, 1500, 1 << 14, 1000, 0.01, 0.005)
"""Gives up about 1% of the cost for a several times shorter fit."""
WIDE_SAMPLE_START = SampleStart(1 << 16, 400, 1 << 12, 256, 0.01, 0.05)
"""Gives up about 0.5% more, where passes over all items would take most of the time."""
MIN_WIDE_FEATURES = 16
"""A pass over shorter rows is fast, and so is a larger sample of them."""
CAPACITATED_SAMPLE_START = SampleStart(72_000, 1200, 1 << 14, math.inf, 0.02, 0.08)
"""Clusters of equal size drift for many passes at almost no gain, so they stop sooner."""
SAMPLE_FRACTION = 1 / 6
"""A larger sample lowers the cost slightly, and takes proportionally longer."""
MAX_SAMPLE_VALUES = 1 << 26
"""Bounds the memory of the sample, which is a copy."""

HIERARCHICAL_MIN_CENTERS = 1000
"""With fewer centers, a top-down start saves too little time for its few percent more cost."""
HIERARCHICAL_MIN_WORK = 1 << 30
"""The same for items × centers × (columns + 8), or × 64 for a distance that is not compiled."""
HIERARCHICAL_ITEMS_PER_CENTER = 256
"""Either level is fitted on a sample. A larger one lowers the cost slightly, and takes longer."""
HIERARCHICAL_TOL = 0.08
"""A pass over all centers takes about as long as the whole top-down start."""

DISTINCT_SAMPLE_SIZE = 1 << 13
"""Reveals whether a long column has few distinct values, which a smaller sample might miss."""

CORESET_MIN_ITEMS_PER_CENTER = 16
"""A smaller weighted sample might hold fewer than k useful items, so a uniform one is drawn."""
CORESET_MIN_REDUCTION = 4
"""k-means++ uses a coreset if that is so many times smaller. Otherwise sampling takes longer."""
WIDE_CORESET_MIN_REDUCTION = 1.5
"""The same for wide rows, whose distances take far longer than sampling."""
COARSE_CORESET_DIVISOR = 4
"""Before quick refinement, a coreset so many times smaller gives the same final cost sooner."""

SPLIT_ITEMS_PER_CLUSTER = 100
"""More items give better estimates of splits and merges, and take proportionally longer."""
MIN_SPLIT_ITEMS = 1000
"""A smaller sample for those estimates saves no time that matters."""

MAX_RANDOM_SWAPS = 2500
"""Deep refinement tries at most this many swaps, which bounds its time for a large k."""

MAX_SINGLE_MOVE_SEARCH_SIZES = 4
"""In units of `get_search_size`. With more items, moving a single one gains almost nothing."""

SMALL_FIT = SmallFit(1 << 14, 48 << 20)
"""Beyond this, the driver's bounds and samples save more time than its Python takes."""
SMALL_FIT_FROM_CENTERS = SmallFit(1 << 14, 16 << 20)
"""Without seeding, the driver has less Python."""
SMALL_CONCURRENT_FITS = SmallFit(1 << 15, 96 << 20)
"""For restarts and resamples. Each may take half as long again, but they need no GIL."""

MIN_CONCURRENT_RESTARTS = 4
"""Fewer restarts as tasks would leave workers idle, so each is divided among them instead."""
MAX_CONCURRENT_RESTART_ENTRIES = 1 << 24
"""Items × centers. Larger runs keep the workers busy alone, and in less memory."""
MAX_SHORT_PASS_SECONDS = 0.01
"""A run with a faster pass is too serial to divide. Others are tasks only if there are many."""
MIN_RESTARTS_PER_WORKER = 3
"""With fewer long restarts as tasks, the last ones would leave workers idle."""
MAX_CONCURRENT_REFIT_ITEMS = 1 << 19
"""A larger refit for stability keeps the workers busy alone, and only one is held in memory."""
MIN_THREAD_REFIT_SECONDS = 1e-3
"""A refit with a faster pass is mostly Python, so concurrent threads contend for the GIL."""
MIN_THREAD_REFIT_PAIRS = 1 << 18
"""The same for a cheap batched distance, in items × centers."""

# The distance calls of a swap search, for each item and medoid. More calls lower the cost.
PLAIN_CALLS_PER_ENTRY = 24
"""For a plain function, whose calls are most of the time. This ends about 0.2% above FasterPAM."""
COMPILED_CALLS_PER_ENTRY = 50
"""For a compiled function. Its simpler search has less overhead, and needs more calls."""
CHEAP_CALLS_PER_ENTRY = 100
"""For a built-in or batched distance."""
MIN_CHEAP_CALLS = 100_000_000
"""Such a distance computes this many in about a second, so a small input gets the whole matrix."""
MAX_PLAIN_CANDIDATE_ENTRIES = 2_000_000
"""The same for a plain function and candidates, whose costs cannot be approximated."""
DEEP_CALL_FACTOR = 4
"""Deep refinement may make this many times as many calls."""

MIN_COMPILED_SWAP_ITEMS = 100
"""A smaller cost matrix is searched in less time than numba takes to import."""


def get_search_size(k: int) -> int:
    """The size of a sample that stands in for all items in a search for k centers."""
    return max(1 << 13, 64 * k)


def get_max_exact_values(k: int, has_sums: bool) -> int:
    """The number of distinct values up to which one column is solved faster exactly than by passes.

    Passes take longer for a larger k, and far longer if centers do not come from sums.
    """
    return min((1 << 17) + k * (1 << 10 if has_sums else 1 << 16), 1 << 22)
