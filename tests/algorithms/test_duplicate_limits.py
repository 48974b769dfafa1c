"""Size limits on data with many equal rows."""

import numpy as np
import pytest
from scipy.optimize import linprog

from kmeans import KMeansFactory

K = 5


def solve_merged_transport(costs, counts, min_size, max_size):
    """The optimal cost of ``counts`` copies of each row of ``costs``, by linear programming."""
    row_sums = np.kron(np.eye(len(costs)), np.ones(K))
    sizes = np.tile(np.eye(K), len(costs))
    limits = [max_size] * K + [-min_size] * K
    return linprog(costs.ravel(), np.vstack([sizes, -sizes]), limits, row_sums, counts).fun


@pytest.mark.parametrize("distinct_count", [3, 12, 200])
@pytest.mark.parametrize(("min_size", "max_size"), [(0, 310), (300, 300), (250, 1500)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_labels_of_duplicate_rows_are_feasible_and_optimal(
    distinct_count, min_size, max_size, is_weighted
):
    rng = np.random.default_rng(distinct_count)
    points = rng.normal(size=(distinct_count, 2))
    indices = (distinct_count * rng.random(1500) ** 2).astype(int)
    weights = rng.integers(1, 3, 1500) if is_weighted else np.ones(1500, int)
    result = KMeansFactory.euclidean(seed=0, max_passes=5).fit(
        K,
        points[indices],
        weights=weights,
        loads=np.ones(1500),
        min_size=min_size,
        max_size=max_size,
    )
    sizes = np.bincount(result.labels, minlength=K)
    assert min_size <= sizes.min() <= sizes.max() <= max_size
    groups, counts = np.unique([indices, weights], axis=1, return_counts=True)
    costs = ((points[groups[0], None] - result.center_matrix) ** 2).sum(axis=2) * groups[1, :, None]
    assert result.cost == pytest.approx(solve_merged_transport(costs, counts, min_size, max_size))
