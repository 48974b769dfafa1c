"""Reading the estimator's ``X`` and ``sample_weight`` by scikit-learn's conventions."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from kmeans.capabilities.traits import VECTOR_KINDS, DistanceTraits
from kmeans.data.alignment import align_by_index, get_pandas_index
from kmeans.data.coordinates import order_coordinate_names
from kmeans.data.embeddings import read_vector_column
from kmeans.data.items import is_dask
from kmeans.data.reading import read_items, takes_vector_columns
from kmeans.data.small_batches import read_small_matrix
from kmeans.data.tables import Table, get_column_names
from kmeans.data.tensors import get_device, is_tensor, to_host
from kmeans.data.weights import Weights
from kmeans.protocols import Distance


class InputValidator(BaseEstimator):  # type: ignore[misc]
    """A base class that records the form of ``X`` in a fit, and checks later input against it."""

    init: object
    distance_: Distance[Any]
    cluster_centers_: NDArray[Any]
    # Whether ``X`` has longitude first, unlike the predictor, whose centers have latitude first.
    _reverses_columns = False

    def _read_fit_input(self, X: Any, distance: Distance[Any]) -> Any:
        """Read the items of a fit, and decide whether ``X`` is a numeric matrix."""
        for name in ("distance_", "n_features_in_", "feature_names_in_", "_reverses_columns"):
            self.__dict__.pop(name, None)
        kind = DistanceTraits(distance).kind
        X = _stack_vector_column(_compute_frame(X), distance)
        if _is_frame(X):
            if kind == "places" and (table := Table.from_items(X, "X")):
                ordered_names = order_coordinate_names(table.names)
                self._reverses_columns = ordered_names not in (None, table.names)
                self._check_init_columns(distance)
            self._takes_vectors = kind in VECTOR_KINDS or (
                kind is None and read_items(X, distance).values.ndim == 2
            )
            return self._read_input(X, reset=True)
        # In an array, a named tuple would lose the names that the user's functions read.
        first = X[0] if isinstance(X, list | tuple) and X else None
        self._takes_vectors = kind in VECTOR_KINDS or not (kind or hasattr(first, "_fields"))
        try:
            return self._read_input(X, reset=True)
        except (TypeError, ValueError):
            if kind is not None:
                raise
        self._takes_vectors = False  # A plain function may take anything.
        return self._read_input(X, reset=True)

    def _check_init_columns(self, distance: Distance[Any]) -> None:
        """Raise if ``init`` could be in either column order: that of ``X``, or latitude first."""
        if not self._reverses_columns or isinstance(self.init, str | None) or callable(self.init):
            return
        if read_items(self.init, distance, name="init").columns is None:
            raise ValueError(
                "X has longitude before latitude, and init has no column names, so its order is "
                "ambiguous. Pass init as a DataFrame with the columns of X."
            )

    def _read_input(self, X: Any, reset: bool = False) -> Any:
        """``X`` as the model takes it. Its columns are checked, or with ``reset`` recorded."""
        if is_tensor(X) and X.ndim == 2 and get_device(X) != "cpu":
            return validate_data(self, X, reset=reset, skip_check_array=True)
        if self._takes_vectors:
            has_tensor_rows = isinstance(X, list | tuple) and X and is_tensor(X[0])
            X = list(map(to_host, X)) if has_tensor_rows else to_host(X)
        X = _compute_frame(X)
        if not reset:
            if _is_frame(X) and self._has_fitted_names(X):
                return X  # The checks below take longer than labeling a small batch.
            X = _stack_vector_column(X, self.distance_)
            if self._takes_vectors and isinstance(X, list | tuple):
                matrix = read_small_matrix(X, None)
                X = X if matrix is None else matrix
        # The model gets the frame itself, to match ``init`` by name and ``sample_weight`` by index.
        if _is_frame(X) or (hasattr(X, "columns") and not self._takes_vectors):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        if not self._takes_vectors:
            return X if hasattr(X, "__len__") else list(X)
        is_ready = type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "iuf"
        is_unnamed = not (reset or hasattr(self, "feature_names_in_"))
        if is_ready and is_unnamed and X.shape[1] == self.cluster_centers_.shape[1]:
            return X  # The checks below take a third as long as labeling a small batch.
        # The model looks for NaN and converts the values itself, so neither is done here.
        return validate_data(
            self,
            X,
            reset=reset,
            skip_check_array=is_ready,
            accept_sparse="csr",
            ensure_all_finite=False,
        )

    def _has_fitted_names(self, frame: Any) -> bool:
        names = getattr(self, "feature_names_in_", None)
        return names is not None and tuple(names) == get_column_names(frame)


def _compute_frame(X: Any) -> Any:
    """A Dask DataFrame as one in memory, as scikit-learn's estimators read it; else ``X``."""
    return X.compute() if hasattr(X, "columns") and is_dask(X) else X


def _stack_vector_column(X: Any, distance: Distance[Any]) -> Any:
    """A column of vectors, or a table of only that column, as a matrix; else ``X``."""
    shape = getattr(X, "shape", ())
    if isinstance(X, np.ndarray | list) or shape[1:] not in ((), (1,)) or is_dask(X):
        return X
    if not takes_vector_columns(DistanceTraits(distance)):
        return X
    table = Table.from_items(X, "X")
    matrix = read_vector_column(X[table.names[0]] if table and table.names else X, "X")
    return X if matrix is None else matrix


def _is_frame(X: object) -> bool:
    """Whether ``X`` is a table in memory, and not one that scikit-learn reads as sparse."""
    return hasattr(X, "columns") and not hasattr(X, "sparse")


def count_samples(items: Any, k: int) -> int:
    """The number of items, or an error if it is below k."""
    sample_count: int = items.shape[0] if hasattr(items, "shape") else len(items)
    if sample_count < k:
        raise ValueError(
            f"n_samples={sample_count} should be >= n_clusters={k}. Decrease n_clusters."
        )
    return sample_count


def broadcast_weights(sample_weight: Any, sample_count: int, X: object) -> Weights:
    """The weights in the order of ``X``. In scikit-learn, one number may be given for all items."""
    if isinstance(sample_weight, Real):
        return np.full(sample_count, sample_weight)
    aligned: Weights = align_by_index(sample_weight, get_pandas_index(X), "sample_weight")
    return aligned
