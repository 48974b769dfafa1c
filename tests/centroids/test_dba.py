import tracemalloc

import numpy as np
import pytest

from kmeans.centroids import DBA
from kmeans.distances import DTW, Euclidean
from kmeans.distances.series import to_band_radius
from kmeans.kernels.dtw import align_to_center


def make_random_walks(lengths, *channels):
    rng = np.random.default_rng(0)
    return [rng.normal(size=(n, *channels)).cumsum(axis=0) for n in lengths]


def test_shifted_peaks_average_to_one_peak():
    center = DBA()([[0, 4, 0, 0, 0], [0, 0, 0, 6, 0]])
    assert sorted(center) == [0, 0, 0, 0, 5]


def test_without_warping_it_is_the_mean():
    items = make_random_walks([9] * 4, 2)
    weights = np.array([1.0, 2, 3, 4])
    center = DBA().bind(DTW(window=0), 2).weighted(items, weights)
    np.testing.assert_allclose(center, np.average(items, axis=0, weights=weights))


def test_copies_of_one_series_give_it_exactly():
    assert DBA()([[0.1, 0.7, 0.3]] * 3).tolist() == [0.1, 0.7, 0.3]


@pytest.mark.parametrize("window", [None, 0, 3])
@pytest.mark.parametrize("channels", [(), (2,)])
def test_converges_to_a_local_minimum(window, channels):
    items = make_random_walks([12, 1, 20, 15, 9], *channels)
    dtw = DTW(window)

    def cost(center):
        return sum(dtw(item, center) ** 2 for item in items)

    center = DBA(window=window, tol=0, max_steps=200).improve(items[0], items, np.ones(5))
    assert center.shape[1:] == channels
    assert cost(center) < cost(items[0])
    for perturbation in np.eye(center.size).reshape(-1, *center.shape) * 1e-6:
        assert min(cost(center + perturbation), cost(center - perturbation)) >= cost(center) - 1e-10


def test_improve_reinitializes_a_high_cost_center():
    items = [[0, 4, 0, 4, 0], [0, 6, 0, 6, 0]]
    assert DBA().improve([2, 2], items, np.ones(2)).tolist() == [0, 5, 0, 5, 0]


def test_weights_are_repeats():
    a, b, c = make_random_walks([10, 14, 19])
    np.testing.assert_allclose(
        DBA().weighted([a, b, c], np.array([3.0, 1, 2])), DBA()([a, a, a, b, c, c])
    )


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: DBA().bind(Euclidean(), 2), "DTW: DBA"),
        (lambda: DBA(window=2).bind(DTW(3), 2), "distance only"),
        (lambda: DBA(max_steps=0), "max_steps"),
        (lambda: DBA(tol=-1), "tol"),
    ],
)
def test_invalid_arguments_raise(action, message):
    with pytest.raises(ValueError, match=message):
        action()


@pytest.mark.parametrize(
    ("n", "m", "window"),
    [(700, 800, None), (5000, 4000, None), (9000, 9100, 150), (600_000, 600_000, 0)],
)
def test_backtracking_crosses_every_checkpoint(n, m, window):
    """The entries on the backtracked path must sum to the minimum cost."""
    item, center = make_random_walks([n, m])
    # A second channel of tiny squares does not change the path, and is summed along it.
    values = np.stack([item, item**2 * 1e-30])
    channels = np.stack([center, 0 * center])
    cost, (sums, square_sums), total_weights = align_to_center(
        values, np.array([0, n]), np.ones(1), channels, to_band_radius(window)
    )
    assert cost == pytest.approx(DTW(window)(item, center) ** 2, 1e-14)
    assert (
        square_sums * 1e30 - 2 * sums * center + total_weights * center**2
    ).sum() == pytest.approx(cost, 1e-9)


def test_long_series_take_little_memory():
    DBA()(make_random_walks([5, 5]))
    tracemalloc.start()
    try:
        DBA(max_steps=1)(make_random_walks([8000, 8000]))
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
