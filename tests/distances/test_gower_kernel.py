"""Large Gower matrices, which a kernel computes, and the fits that run it on threads."""

import numpy as np
import pytest

from kmeans import ParallelKMeans
from kmeans.centroids import Medoid, Prototype
from kmeans.distances import Gower


def make_records(row_count, missing_fraction):
    rng = np.random.default_rng(0)
    columns = {
        "income": rng.lognormal(size=row_count).tolist(),
        "age": rng.integers(90, size=row_count).tolist(),
        "constant": [1.5] * row_count,
        "city": rng.choice(["Rome", "Oslo", "Lima"], row_count).tolist(),
        "is_member": (rng.random(row_count) < 0.3).tolist(),
    }
    return [
        {
            name: None if row > 130 and rng.random() < missing_fraction else values[row]
            for name, values in columns.items()
        }
        for row in range(row_count)
    ]


@pytest.mark.parametrize("scale", ["range", "robust"])
@pytest.mark.parametrize("missing_fraction", [0, 0.4])
def test_a_large_matrix_equals_its_pairs(scale, missing_fraction):
    records = make_records(300, missing_fraction)
    gower = Gower(weights={"age": 0.3, "city": 2.1}, scale=scale).prepare(records)
    for distance in gower, gower.for_medoids(records) or gower:
        items = distance.encode(records)
        centers = distance.encode(records[100:200])
        rows, columns = np.divmod(np.arange(300 * 100), 100)
        limits = np.full(len(rows), np.inf)
        expected = distance.pairs(items, centers, rows, columns, limits).reshape(300, 100)
        assert np.array_equal(distance.pairwise(items, centers), expected)


@pytest.mark.parametrize("centroid", [Prototype(), Medoid()])
def test_a_fit_does_not_depend_on_workers(centroid):
    records = make_records(1500, 0.1)
    serial, threaded = (
        ParallelKMeans(Gower(), centroid, seed=0, workers=workers).fit(6, records)
        for workers in (1, 3)
    )
    assert (threaded.centers, threaded.cost) == (serial.centers, serial.cost)
    assert threaded.distance_calls == serial.distance_calls
