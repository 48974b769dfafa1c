"""Initial centers, chosen under the model's own distance, power and weights."""

from dataclasses import replace
from math import log

import numpy as np

from kmeans.algorithms.coreset import draw_training_sample
from kmeans.algorithms.defaults import (
    COARSE_CORESET_DIVISOR,
    CORESET_MIN_REDUCTION,
    MIN_WIDE_FEATURES,
    WIDE_CORESET_MIN_REDUCTION,
    get_search_size,
)
from kmeans.algorithms.partition import evaluate_centers, pad_centers
from kmeans.algorithms.problem import Observer, Problem, Start
from kmeans.backends import Centers
from kmeans.protocols import Ints

METHODS = "k-means++", "random", "farthest"

_MAX_BATCH_SIZE = 128  # Larger batches of candidates go stale, and most are rejected.
_FIRST_SEED_TRIALS = 15  # With trim, so that the first seed is very unlikely to be an outlier.


def initialize_centers(
    problem: Problem,
    k: int,
    method: str,
    rng: np.random.Generator,
    observer: Observer,
    *,
    is_coarse: bool = False,
) -> Start:
    """k centers by one of the `METHODS`, beginning with the fixed ones.

    If the items are not local, or k-means++ has far more than it needs, they come from a coreset.
    That is smaller if ``is_coarse``, for a start that will be refined.
    """
    if method == "random" or k == problem.fixed_count:
        return Start(pad_centers(_initialize_randomly(problem, k, rng), k))
    sample_size = get_search_size(k) // (COARSE_CORESET_DIVISOR if is_coarse else 1)
    is_wide = is_coarse and problem.backend.feature_count >= MIN_WIDE_FEATURES
    min_reduction = WIDE_CORESET_MIN_REDUCTION if is_wide else CORESET_MIN_REDUCTION
    is_large = len(problem.backend) > min_reduction * sample_size
    is_sampled = not problem.backend.is_local or (method == "k-means++" and is_large)
    if problem.size_limits is not None:
        problem = replace(problem, size_limits=None)
    if is_sampled:
        problem = draw_training_sample(problem, sample_size, k, rng)
    seeder = _Seeder(problem, rng, observer)
    if method == "farthest":
        seeder.add_farthest(k)
    else:
        seeder.add_sampled(k)
    return Start(pad_centers(seeder.get_centers(), k), None if is_sampled else seeder.get_hint())


def _initialize_randomly(problem: Problem, k: int, rng: np.random.Generator) -> Centers:
    """Distinct items drawn by weight; with ``trim``, from the inliers of a first draw."""
    backend = problem.backend
    count = k - problem.fixed_count
    if problem.candidates is not None:
        free_sites = rng.permutation(np.arange(problem.fixed_count, len(problem.sites)))
        return _prepend_fixed(problem, problem.sites.get_centers(free_sites[:count]))
    indices = backend.sample_rows(problem.weights, count, rng, replace=False)
    if problem.trim and count:
        trimmed = Problem(backend, problem.weights, problem.trim)
        inlier_weights = evaluate_centers(trimmed, backend.get_items(indices)).weights
        others = backend.sample_rows(inlier_weights, 2 * count, rng, replace=False)
        # An item of the first draw is an inlier of itself, however remote it is.
        others = others[~np.isin(others, indices)]
        if len(others) >= len(indices):
            indices = others[: len(indices)]
    return _prepend_fixed(problem, backend.get_items(indices))


def _prepend_fixed(problem: Problem, centers: Centers) -> Centers:
    return centers if problem.fixed is None else np.concatenate([problem.fixed, centers])


class _Seeder:
    """Adds seeds one at a time. With candidates, a drawn item proposes its nearest unused one."""

    def __init__(self, problem: Problem, rng: np.random.Generator, observer: Observer) -> None:
        self._problem = problem
        self._backend = problem.backend.with_cache()
        self._sites = None if problem.candidates is None else problem.sites
        self._rng = rng
        self._observer = observer
        self._chosen: list[int] = []
        """The free seeds, as item indices; or as site indices if there are candidates."""
        seeds = problem.fixed
        if seeds is None:
            self._chosen.append(self._draw_first_seed())
            seeds = self._get_columns(np.array(self._chosen))
        self._state = self._backend.create_seeding(seeds, problem.weights, problem.trim)
        self.get_hint = self._state.get_hint

    def get_centers(self) -> Centers:
        """The seeds so far."""
        chosen = np.array(self._chosen, np.intp)
        if self._sites is None:
            return _prepend_fixed(self._problem, self._backend.get_items(chosen))
        return _prepend_fixed(self._problem, self._sites.get_centers(chosen))

    def add_farthest(self, k: int) -> None:
        """Farthest-first traversal (Gonzalez 1985)."""
        while self._count_seeds() < k and len(indices := self._state.select_farthest()):
            candidates = self._propose_candidates(indices)
            self._state.score_candidates(self._get_columns(candidates))
            self._record_seed(candidates.item(self._state.add_center([0])))

    def add_sampled(self, k: int) -> None:
        """Greedy k-means++ (Arthur and Vassilvitskii 2007): the best of a few draws by cost.

        Candidates for several seeds are drawn and scored at once. One whose cost has fallen since
        is rejected with the matching probability, which gives the distribution of sequential draws.
        """
        budget = self._backend.resources.budget
        item_count = len(self._backend)
        # Under max_calls, about a third of the calls go to the initialization.
        affordable_trials = budget.remaining / (4 * item_count * k)
        trial_count = int(min(2 + log(k), max(affordable_trials, 1)))
        while (seed_count := self._count_seeds()) < k:
            later_count = k - seed_count - 1
            lookahead = min(1 + seed_count // 3, 1 + later_count * 3 // 2)
            batch_size = trial_count * min(lookahead, _MAX_BATCH_SIZE // trial_count)
            # Each later seed needs one column of calls at least.
            batch_size = int(min(batch_size, max(budget.remaining / item_count - later_count, 1)))
            indices = self._state.sample_rows(batch_size, self._rng)
            if not len(indices):
                return
            self._add_from_batch(indices, min(trial_count, batch_size), k)

    def _add_from_batch(self, indices: Ints, trial_count: int, k: int) -> None:
        candidates = self._propose_candidates(indices)
        self._state.score_candidates(self._get_columns(candidates))
        thresholds = self._rng.random(len(indices)) * self._state.get_costs(indices)
        max_count = k - self._count_seeds()
        for winner in self._state.add_centers(indices, thresholds, trial_count, max_count):
            self._record_seed(candidates.item(winner))

    def _record_seed(self, candidate: int) -> None:
        self._chosen.append(candidate)
        self._observer.advance()

    def _count_seeds(self) -> int:
        return self._problem.fixed_count + len(self._chosen)

    def _draw_first_seed(self) -> int:
        """A draw by weight; with ``trim``, the one of several that is least like an outlier."""
        count = _FIRST_SEED_TRIALS if self._problem.trim else 1
        indices = self._backend.sample_rows(self._problem.weights, count, self._rng, replace=True)
        candidates = self._propose_candidates(indices)
        if count == 1:
            return int(candidates[0])
        distances = self._backend.compute_pairwise(indices, self._get_columns(candidates))
        return int(candidates[np.median(distances, axis=0).argmin()])

    def _propose_candidates(self, indices: Ints) -> Ints:
        if self._sites is None:
            return indices
        used = np.array([*range(self._problem.fixed_count), *self._chosen], np.intp)
        return self._sites.find_nearest(indices, used)

    def _get_columns(self, candidates: Ints) -> Ints | Centers:
        return candidates if self._sites is None else self._sites.get_centers(candidates)
