"""The values of scikit-learn's estimator tags that depend on the distance and the centroid."""

from typing import Any

from kmeans.capabilities.traits import CentroidTraits, DistanceTraits, unwrap_distance
from kmeans.centroids.compatibility import is_power_sum, skips_missing
from kmeans.protocols import Centroid, Distance


def accepts_nan(distance: Distance[Any]) -> bool:
    """Whether ``X`` may have missing values."""
    kind = DistanceTraits(unwrap_distance(distance)).kind
    return skips_missing(distance) or kind in ("records", "categories")


def accepts_sparse(distance: Distance[Any], centroid: Centroid[Any]) -> bool:
    """Whether ``X`` may be a sparse matrix."""
    distance_traits = DistanceTraits(distance)
    kind = distance_traits.kind if distance_traits.fold else None
    is_robust = getattr(unwrap_distance(distance), "scale", None) == "robust"
    is_euclidean = kind == "vectors" and is_power_sum(distance, 2) and not skips_missing(distance)
    traits = CentroidTraits(centroid)
    has_sparse_centroid = traits.picks_least_cost or (bool(traits.terms) and traits.takes_arrays)
    return has_sparse_centroid and not is_robust and (is_euclidean or kind == "directions")


def get_preserved_dtypes(distance: Distance[Any]) -> list[str]:
    """The dtypes of ``X`` that ``transform`` returns unchanged."""
    kind = DistanceTraits(unwrap_distance(distance)).kind
    is_float64_only = DistanceTraits(distance).fold is None or kind == "places"
    return ["float64"] if is_float64_only else ["float64", "float32"]
