"""Inputs that take a predictor through each of its compiled paths."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans.capabilities.traits import DistanceTraits
from kmeans.data.reading import takes_vector_columns
from kmeans.data.vectors import as_matrix

# A batch of this size is quantized, if one of any size is.
_MIN_BATCH_ROWS = 1 << 10
_MIN_BATCH_VALUES = 1 << 15
_MIN_BATCH_ENTRIES = 1 << 14  # A distance matrix of this size is searched by a kernel.


def generate_examples(
    traits: DistanceTraits, centers: NDArray[Any]
) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """A few items and a batch, made of the centers, for each precision that the distance takes."""
    if traits.kind == "places":  # Coordinates without names are valid only if they are the centers.
        yield centers, centers
    elif traits.fold is not None and takes_vector_columns(traits):
        matrix = as_matrix(centers)
        row_count = max(_MIN_BATCH_ROWS, _MIN_BATCH_VALUES // matrix.shape[1])
        batch = matrix[np.arange(row_count) % len(matrix)]
        fits_float32 = np.abs(matrix[np.isfinite(matrix)]).max() <= np.finfo(np.float32).max
        for dtype in (np.float32, np.float64) if fits_float32 else (np.float64,):
            yield batch[:1].astype(dtype), batch.astype(dtype)
    elif not (traits.is_plain or traits.is_stored):
        row_count = _MIN_BATCH_ENTRIES // len(centers) + 1 if traits.is_cheap else 1
        yield centers[:1], centers[np.arange(row_count) % len(centers)]
