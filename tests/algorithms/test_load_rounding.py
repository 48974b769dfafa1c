"""Loads and size bounds that carry rounding error."""

import numpy as np
import pytest

from kmeans import KMeansFactory
from tests.algorithms.loads import make_points, sum_cluster_loads


def test_decimal_loads_fill_clusters_exactly():
    result = KMeansFactory.euclidean(seed=0).fit(4, make_points(12), loads=[0.1] * 12, max_size=0.3)
    assert result.sizes.tolist() == [3] * 4


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("keyword", ["loads", "weights"])
@pytest.mark.parametrize(
    "pattern", [[0.1] * 10, [0.1, 0.2] * 5, [0.7] * 10, [1 / 3] * 9, [1 / 11] * 11, [0.37] * 100]
)
def test_low_precision_loads_fill_clusters_exactly(dtype, keyword, pattern):
    loads = np.array(pattern * 4)
    rounded = loads.astype(dtype)
    size = round(sum(pattern), 9)
    items = make_points(len(loads))
    model = KMeansFactory.euclidean(seed=0)
    for values, bounds in [
        (rounded, {"max_size": size}),
        (list(rounded), {"min_size": size}),
        (rounded.tolist(), {"min_size": size, "max_size": size}),
        (rounded, {"max_size": rounded.sum() / 4}),
        (loads, {"min_size": dtype(size), "max_size": [dtype(size)] * 3 + [None]}),
    ]:
        result = model.assign(items[:4], items, **{keyword: values}, **bounds)
        assert sum_cluster_loads(result, loads) == pytest.approx([size] * 4)
    with pytest.raises(ValueError, match="max_size"):
        model.assign(items[:4], items, **{keyword: rounded}, max_size=size * 0.99)


def test_float32_loads_give_the_labels_of_float64_loads():
    model = KMeansFactory.euclidean(seed=0)
    expected = model.fit(4, make_points(40), loads=[0.1] * 40, max_size=1)
    result = model.fit(4, make_points(40), loads=np.full(40, 0.1, np.float32), max_size=1)
    assert result.sizes.tolist() == [10] * 4
    assert (result.labels == expected.labels).all()


@pytest.mark.parametrize(
    ("load", "size"),
    [(0.5, 2048), (1 / 4096, 1), (300.25, 4096 * 300.25), (np.float16(0.1), 409.6)],
)
def test_rounding_tolerance_admits_no_extra_item(load, size):
    result = KMeansFactory.euclidean().assign(
        [[0], [1]], np.zeros((5000, 1)), loads=np.full(5000, load), max_size=size
    )
    assert result.sizes.tolist() == [4096, 904]
