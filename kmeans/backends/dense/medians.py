"""The medians of many clusters of dense rows, in one native phase."""

from math import ceil

import numpy as np

from kmeans.arithmetic.blocks import take_optional
from kmeans.arithmetic.quantiles import compute_midpoint
from kmeans.kernels.centroids import MEDIAN_COLUMNS, fill_medians
from kmeans.kernels.program import Split
from kmeans.kernels.team import get_current_team
from kmeans.protocols import Floats, Ints

_MIN_VALUES = 1 << 20  # For fewer, NumPy takes less time than compiling the kernel would.
_MAX_CLUSTER_SIZE = 1 << 18  # Each thread copies some columns of a cluster, and rereads them.
_VALUE_SECONDS = 2e-9


def compute_medians(matrix: Floats, groups: list[Ints], weights: Floats | None) -> Floats | None:
    """Each column's median in each group of rows, which have positive weights.

    The result is `None` if the centroid itself is faster.
    """
    sizes = list(map(len, groups))
    if matrix.size < _MIN_VALUES or max(sizes) > _MAX_CLUSTER_SIZE:
        return None
    rows = np.concatenate(groups)
    feature_count = matrix.shape[1]
    bounds = np.empty((2, len(groups), feature_count), matrix.dtype)
    inputs = matrix, rows, np.cumsum([0, *sizes]), take_optional(weights, rows)
    get_current_team().run_phase(
        len(groups) * ceil(feature_count / MEDIAN_COLUMNS),
        (fill_medians, Split(0, 1), *inputs, bounds),
        seconds=len(rows) * feature_count * _VALUE_SECONDS,
    )
    return compute_midpoint(*bounds)
