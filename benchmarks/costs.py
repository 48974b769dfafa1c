"""Reference costs, recomputed from centers in float64, independently of any benchmarked library."""

import numpy as np

_BLOCK_ENTRIES = 1 << 18


def compute_sse(matrix, centers):
    """The sum of squared distances from each row, dense or sparse, to its nearest center."""
    centers = np.asarray(centers, dtype=np.float64)
    squared_norms = (centers**2).sum(axis=1)
    if not isinstance(matrix, np.ndarray):
        rows = matrix.astype(np.float64)
        return (squared_norms - 2 * (rows @ centers.T)).min(axis=1).sum() + (rows.data**2).sum()
    origin = centers.mean(axis=0)  # Far from the origin, the expanded square would cancel.
    centers = centers - origin
    squared_norms = (centers**2).sum(axis=1)[:, None]
    total = 0.0
    step = _BLOCK_ENTRIES // max(centers.shape)
    for start in range(0, len(matrix), step):
        rows = matrix[start : start + step] - origin
        distances = (-2 * centers) @ rows.T
        distances += squared_norms
        total += distances.min(axis=0).sum() + np.einsum("ij,ij->", rows, rows)
    return total


def make_sse_cost(matrix):
    """Return `compute_sse` on ``matrix`` as the ``cost`` callback of a comparison."""
    return lambda fit, _: compute_sse(matrix, fit.centers)


def sum_nearest_distances(matrix, centers, metric):
    """The sum of SciPy's ``metric`` from each row to its nearest center."""
    from scipy.spatial.distance import cdist

    return cdist(matrix, np.asarray(centers, dtype=np.float64), metric).min(axis=1).sum()


def compute_dtw_sse(series, centers):
    """The sum of squared DTW distances from each series to its nearest center."""
    best = np.full(len(series), np.inf)
    for center in centers:
        previous_row = np.full((series.shape[1] + 1, len(series)), np.inf)
        previous_row[0] = 0
        for value in np.ravel(center):
            steps = (series.T - value) ** 2
            predecessors = np.minimum(previous_row[1:], previous_row[:-1])
            previous_row[0] = np.inf
            for index, step in enumerate(steps):
                previous_row[index + 1] = step + np.minimum(
                    predecessors[index], previous_row[index]
                )
        best = np.minimum(best, previous_row[-1])
    return best.sum()


def has_zero_centroid_index(truth, centers):
    """Return whether the centroid index is 0: the nearest-center map is onto in both directions."""
    distances = ((truth[:, None] - np.asarray(centers)[None]) ** 2).sum(axis=2)
    return len(set(distances.argmin(axis=0))) == len(truth) == len(set(distances.argmin(axis=1)))


def compute_optimality_gaps(measurement, optima):
    """Return each trial's excess over its optimum, in percent, or NaN if it did not run."""
    return 100 * (np.array(measurement.costs or np.nan) / optima - 1)


def score_optimal(gaps):
    """Return 100 for each gap within the rounding of published optima, and 0 for the others."""
    return np.where(np.isnan(gaps), np.nan, 100.0 * (gaps < 1e-4))


def make_gap_note(optima):
    """Return a ``format_note`` callback that reports the optimality gaps of a measurement."""

    def format_note(measurement):
        gaps = compute_optimality_gaps(measurement, optima)
        return f"optimal in {score_optimal(gaps).mean():.0f}%, mean gap {gaps.mean():.3f}%"

    return format_note
