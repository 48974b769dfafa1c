"""The model's errors and warnings, in scikit-learn's terms."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from sklearn.exceptions import ConvergenceWarning

from kmeans.errors import BadItemError, FewerClustersWarning, relocate_error, warn

_ARGUMENT_NAMES = {"items": "X", "weights": "sample_weight"}


class _ClusterCountWarning(FewerClustersWarning, ConvergenceWarning):  # type: ignore[misc]
    """One warning that filters written for either library catch."""


def warn_fewer_clusters(cluster_count: int, k: int) -> None:
    """Warn with scikit-learn's message, by which programs filter this warning."""
    text = (
        f"Number of distinct clusters ({cluster_count}) found smaller than n_clusters "
        f"({k}). Possibly due to duplicate points in X. Decrease n_clusters."
    )
    warn(_ClusterCountWarning(text))


@contextmanager
def suppress_fewer_clusters_warning() -> Iterator[None]:
    """Suppress the model's warning, which `warn_fewer_clusters` replaces."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "k is", FewerClustersWarning)
        yield


@contextmanager
def rename_error_arguments() -> Iterator[None]:
    """Rewrite an error about an item or a weight with the estimator's argument name."""
    try:
        yield
    except BadItemError as error:
        if error.where not in _ARGUMENT_NAMES:
            raise
        raise relocate_error(error, _ARGUMENT_NAMES[error.where]) from error.__cause__
