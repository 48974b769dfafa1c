import numpy as np
import pytest

from kmeans import ParallelKMeans
from kmeans.centroids import DBA, Medoid
from kmeans.distances import DTW, assume_symmetric
from kmeans.errors import BadItemError


def compute_reference_dtw(a, b, window):
    n = len(a)
    m = len(b)
    matrix = np.full((n + 1, m + 1), np.inf)
    matrix[0, 0] = 0
    squares = ((a[:, None] - b) ** 2).sum(axis=2)
    for i, j in np.ndindex(n, m):
        if window is None or min(0, m - n) - window <= j - i <= max(0, m - n) + window:
            matrix[i + 1, j + 1] = squares[i, j] + min(
                matrix[i, j], matrix[i, j + 1], matrix[i + 1, j]
            )
    return np.sqrt(matrix[n, m])


def make_random_walks(lengths, channels):
    rng = np.random.default_rng(0)
    return [rng.normal(size=(n, channels)).cumsum(axis=0) for n in lengths]


def test_known_values():
    assert DTW()([0, 1, 1, 2], [0, 1, 2]) == 0
    assert DTW()([0, 0, 5], [0, 5, 5]) == 0
    assert DTW(window=0)([0, 0, 5], [0, 5, 5]) == 5
    assert DTW()(np.uint8([10]), np.uint8([250])) == 240


@pytest.mark.parametrize("window", [None, 0, 1, 2, 7, 100])
@pytest.mark.parametrize("channels", [1, 3])
def test_agrees_with_the_textbook_recurrence(window, channels):
    items = make_random_walks([1, 2, 3, 8, 21, 21, 40], channels)
    dtw = DTW(window)
    matrix = dtw.pairwise(dtw.encode(items), dtw.encode(items))
    np.testing.assert_allclose(
        matrix, [[compute_reference_dtw(a, b, window) for b in items] for a in items]
    )
    assert [[dtw(b, a) for b in items] for a in items] == matrix.tolist()
    batch = dtw.encode(items)
    rows = np.array([6, 0, 3])
    assert dtw.pairwise(batch[rows], batch[2:5]).tolist() == matrix[rows, 2:5].tolist()


@pytest.mark.parametrize("window", [None, 0, 4])
@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("fraction", [0, 0.3, 0.9, 1 - 1e-15, 1, 2, np.inf])
def test_pairs_are_exact_within_the_limit_and_bounds_beyond_it(window, channels, fraction):
    dtw = DTW(window)
    batch = dtw.encode(make_random_walks([50] * 6 + [1, 17, 33, 64], channels))
    rows, columns = np.random.default_rng(1).integers(10, size=(2, 200))
    exact = dtw.pairwise(batch, batch)[rows, columns]
    limits = np.where(exact > 0, exact, 1) * fraction
    actual = dtw.pairs(batch, batch, rows, columns, limits)
    assert np.where(exact <= limits, actual == exact, (limits < actual) & (actual <= exact)).all()
    if fraction == 0.3:
        assert (actual < exact).mean() > 0.5


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([1, np.nan], "NaN at step 1"),
        (np.ma.array([1, 2], mask=[0, 1]), "NaN at step 1"),
        ([1e200], "overflow"),
        ([], "not a time series"),
        ("12", "not a time series"),
        ([[1, 2], [3]], "not a time series"),
        ([[1, 2]], "2 channels"),
    ],
)
def test_an_invalid_item_is_named(bad, message):
    with pytest.raises(BadItemError, match=rf"items\[1\].*{message}"):
        DTW().encode([[1, 2, 3], bad])


def test_centers_need_the_channels_of_the_items():
    with pytest.raises(ValueError, match="centers have 2"):
        DTW()([1, 2], [[1, 2]])


@pytest.mark.parametrize("window", [-1, 0.1, True])
def test_a_window_is_a_whole_number(window):
    with pytest.raises(ValueError, match="whole number"):
        DTW(window)


def test_transposed_series_are_rejected_unless_the_layout_is_given():
    items = np.transpose(make_random_walks([40] * 6, 3), (0, 2, 1))
    with pytest.raises(ValueError, match=r'\(3, 40\).*channels="first".*channels="last"'):
        ParallelKMeans(DTW(), Medoid()).fit(2, items)
    result = ParallelKMeans(DTW(channels="last"), Medoid()).fit(1, items)
    expected = [compute_reference_dtw(item, result.centers[0], None) for item in items]
    np.testing.assert_allclose(result.distances, expected)


@pytest.mark.parametrize("centroid", [DBA(), Medoid()])
@pytest.mark.parametrize("channels", [1, 3])
def test_channels_first_gives_the_transposed_result(centroid, channels):
    items = make_random_walks([20, 25, 30, 20, 22, 28], channels)
    transposed = [item.T for item in items]
    expected = ParallelKMeans(DTW(), centroid, seed=0).fit(2, items)
    distance = assume_symmetric(DTW(channels="first"))
    actual = ParallelKMeans(distance, centroid, seed=0).fit(2, transposed)
    assert actual.cost == expected.cost
    assert actual.predict(transposed).tolist() == expected.labels.tolist()
    np.testing.assert_array_equal(actual.centers[0].T, expected.centers[0])
