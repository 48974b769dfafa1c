"""Compatibility checks between a centroid and a distance."""

from collections.abc import Collection
from typing import Any

from kmeans.capabilities.traits import DistanceTraits, unwrap_distance
from kmeans.errors import format_value
from kmeans.folds.expression import is_difference_power_sum
from kmeans.folds.partial import PartialFold
from kmeans.protocols import Distance

_PAIRS = """\
  Euclidean, Manhattan, Chebyshev, Minkowski: Mean, Median, GeometricMedian, NearestToMean
  Cosine: SphericalMean, NearestToMean
  Haversine: GeographicMean, GeometricMedian, NearestToMean
  Hamming: Mode
  DTW: DBA
  Gower: Prototype
  any distance, including Levenshtein, Jaccard, Precomputed and by(...): Medoid"""


def check_distance_kind(centroid: object, distance: Distance[Any], kinds: Collection[str]) -> None:
    """Raise a `ValueError` if the distance declares a kind that is not one of ``kinds``."""
    kind = DistanceTraits(distance).kind
    if kind is not None and kind not in kinds:
        raise make_incompatibility_error(
            centroid, distance, f"{kind} (its attribute kind is {kind!r})"
        )


def make_incompatibility_error(
    centroid: object, distance: Distance[Any], measures: str
) -> ValueError:
    """The error for an incompatible distance, which lists the compatible pairs."""
    return ValueError(
        f"{type(centroid).__name__} cannot make centers for {format_value(distance)}, which "
        f"measures {measures}. Give a centroid of your own, or use one of these pairs:\n{_PAIRS}"
    )


def skips_missing(distance: Distance[Any]) -> bool:
    """Whether the distance is between vectors that may have NaN in them."""
    return isinstance(DistanceTraits(unwrap_distance(distance)).fold, PartialFold)


def reject_missing(centroid: object, distance: Distance[Any]) -> None:
    """Raise a `ValueError` if the distance skips missing values, which the centroid cannot."""
    if skips_missing(distance):
        raise ValueError(
            f"{type(centroid).__name__} needs every coordinate, but {format_value(distance)} skips "
            "missing ones. Use Mean, Median, NearestToMean or Medoid."
        )


def is_power_sum(distance: Distance[Any], power: float) -> bool:
    """Whether ``distance ** power`` is in proportion to the sum of ``abs(x - c) ** power``.

    The columns may have weights, and missing values may be skipped.
    """
    fold = DistanceTraits(unwrap_distance(distance)).fold
    if fold is None or (fold.root, fold.finish) != (power, None):
        return False
    return isinstance(fold, PartialFold) or is_difference_power_sum(fold, power, any_scale=True)
