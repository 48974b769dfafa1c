import numpy as np
import pytest

from kmeans.backends.dense.medians import compute_medians
from kmeans.centroids import Median


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 6, 300, 301])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1, 0.1])
def test_weights_are_exactly_numpys_median_of_repeats(count, dtype, scale):
    rng = np.random.default_rng(count)
    rows = rng.normal(size=(count, 20)).astype(dtype)
    weights = rng.integers(1, 4, count)
    repeated = rows.repeat(weights, axis=0)
    for center in (Median()(repeated), Median().weighted(rows, weights * scale)):
        np.testing.assert_array_equal(center, np.median(repeated, axis=0), strict=True)


@pytest.mark.filterwarnings("ignore:All-NaN slice")
@pytest.mark.parametrize("is_weighted", [False, True])
def test_kernel_gives_numpys_medians(is_weighted):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(56_000, 19)).astype(np.float32)
    rows[:, 0].sort()
    rows[:, 1] = rows[:, 1].round()
    rows[:, 2] = -3
    rows[:, 3] = np.nan
    rows[rng.random(len(rows)) < 0.4, 18] = np.nan
    rows.flags.writeable = False
    groups = np.split(np.arange(len(rows)), [1, 3, 6, 10, 110, 1111])
    counts = rng.integers(1, 4 if is_weighted else 2, len(rows))
    expected = [np.nanmedian(rows[group].repeat(counts[group], 0), axis=0) for group in groups]
    actual = compute_medians(rows, groups, counts * 0.1 if is_weighted else None)
    np.testing.assert_array_equal(actual, np.array(expected), strict=True)


def test_a_single_column_is_not_sorted_in_place():
    rows = np.array([[3.0], [1.0], [2.0]])
    assert Median()(rows).tolist() == [2]
    assert rows.ravel().tolist() == [3, 1, 2]


def test_huge_values_do_not_overflow():
    assert Median()([1.5e308, 1.7e308]) == pytest.approx(1.6e308)
