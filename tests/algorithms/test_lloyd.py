"""Lloyd iteration: stopping criteria, pass history and reseeding of empty clusters."""

import numpy as np
import pytest

from kmeans import KMeansFactory, ParallelKMeans
from tests import textbook
from tests.textbook import absolute_difference, average, make_blobs


def test_history_matches_hand_computed_passes():
    records = []
    model = ParallelKMeans(absolute_difference, average, init=[0, 2], on_pass=records.append)
    result = model.fit(2, [0, 2, 4, 12])
    steps = [(step.number, step.centers, step.reassigned) for step in records]
    assert steps == [(1, [0, 6], 1), (2, [1, 8], 1), (3, [2, 12], 0)]
    assert list(result.history) == records
    assert (result.start, result.cost, result.stop_reason) == ([0, 2], 4, "converged")


def test_only_changed_clusters_are_recomputed():
    clusters = []

    def record_and_average(cluster):
        clusters.append(cluster)
        return average(cluster)

    ParallelKMeans(absolute_difference, record_and_average, init=[0, 2, 100], workers=1).fit(
        3, [101, 0, 2, 4, 12, 99]
    )
    assert [cluster for cluster in clusters if 99 in cluster] == [[101, 99]]


@pytest.mark.parametrize("passes", [0, 1, 3])
def test_result_is_consistent_at_max_passes(means, passes):
    matrix = make_blobs(200)
    labels, centers, _ = textbook.run_lloyd(matrix, matrix[:8], passes=passes)
    result = means(init=matrix[:8], max_passes=passes).fit(8, matrix)
    assert (result.stop_reason, result.converged, result.passes) == ("max_passes", False, passes)
    assert result.labels.tolist() == labels.tolist() == result.predict(matrix).tolist()
    assert result.cost == pytest.approx(
        (textbook.compute_distance_matrix(matrix, centers).min(1) ** 2).sum()
    )


def test_on_pass_stops_restarts_and_refinement(means):
    matrix = make_blobs(200)
    records = []

    def stop_at_second_pass(step):
        records.append(step)
        return step.number == 2

    result = means(on_pass=stop_at_second_pass, restarts=3, refine="deep").fit(8, matrix)
    assert (result.stop_reason, result.passes, len(records)) == ("on_pass", 2, 2)
    assert np.array_equal(result.centers, records[-1].centers)
    assert np.array_equal(result.labels, result.predict(matrix))


def test_on_pass_exception_propagates():
    with pytest.raises(ZeroDivisionError):
        ParallelKMeans(absolute_difference, average, on_pass=lambda _: 1 / 0).fit(1, [1, 2])


def test_tol_is_scale_invariant():
    matrix = make_blobs(5000)
    small, large, exact = (
        KMeansFactory.euclidean(init=scaled[:9], tol=tol).fit(9, scaled)
        for scaled, tol in ((matrix / 2**30, 0.02), (matrix * 2**30, 0.02), (matrix, 0))
    )
    assert (small.stop_reason, small.converged) == ("tol", True)
    assert small.passes == large.passes < exact.passes


def test_cycle_returns_lowest_cost_state():
    centers_by_cluster = {(0,): 4, (0, 5): -20, (5, 9): 9, (9,): 9}
    model = ParallelKMeans(
        absolute_difference,
        lambda cluster: centers_by_cluster.get(tuple(cluster), 6),
        init=[0, 9],
        workers=1,
    )
    with pytest.warns(UserWarning, match="cycle.*does not suit"):
        result = model.fit(2, [0, 5, 9])
    assert (result.stop_reason, result.converged) == ("cycle", False)
    assert result.cost == 5


def test_cost_increase_warns_and_stops():
    model = ParallelKMeans(absolute_difference, lambda cluster: max(cluster) + 10, init=[1, 101])
    with pytest.warns(UserWarning, match="cost rose.*does not suit"):
        result = model.fit(2, [0, 1, 2, 100, 101, 102])
    assert (result.stop_reason, result.centers, result.cost) == ("cost_rose", [12, 112], 66)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("options", [{}, {"max_passes": 1}, {"refine": "deep"}, {"init": "random"}])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.usefixtures("short_deep_search")
def test_centers_are_always_centroid_outputs(seed, options):
    rng = np.random.default_rng(seed)
    sites = rng.random(40).tolist()
    items = (rng.random(60) ** 3).tolist()

    def find_best_site(cluster):
        return min(sites, key=lambda site: sum(absolute_difference(item, site) for item in cluster))

    result = ParallelKMeans(
        absolute_difference, find_best_site, seed=seed, workers=1, **options
    ).fit(10, items)
    assert set(result.centers) <= set(sites)
    assert result.labels.tolist() == result.predict(items).tolist()


def test_empty_clusters_are_reseeded_among_duplicate_items(means):
    rng = np.random.default_rng(0)
    values = rng.permutation(40)[:, None] * 10.0
    initial_centers = np.concatenate([values[:20] + rng.random((20, 1)) * 4, np.full((20, 1), 1e4)])
    result = means(init=initial_centers).fit(40, values.repeat(25, axis=0))
    assert (len(result.centers), result.cost) == (40, 0)


def test_reseeding_that_empties_another_cluster_keeps_k_centers(means):
    values = np.arange(30.0)[:, None] * 100
    initial_centers = values + np.random.default_rng(0).random((30, 1))
    initial_centers[-1] = 1e6
    items = np.concatenate([values[:-1], values[:1] + 0.001]).repeat(2, axis=0)
    initial_centers[0] = 0
    assert len(means(init=initial_centers).run(30, items)) == 30


def test_mean_rounding_error_is_not_a_cost_increase():
    assert average([0.1] * 3) != 0.1
    result = ParallelKMeans(absolute_difference, average, init=[0.1, 5]).fit(2, [0.1, 0.1, 0.1, 5])
    assert (result.centers, result.cost, result.converged) == ([0.1, 5], 0, True)
