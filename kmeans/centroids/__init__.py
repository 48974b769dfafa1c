"""The built-in centroids. Each is something that a user could have written."""

from kmeans.centroids.dba import DBA
from kmeans.centroids.geographic_mean import GeographicMean
from kmeans.centroids.geometric_median import GeometricMedian
from kmeans.centroids.mean import Mean
from kmeans.centroids.median import Median
from kmeans.centroids.medoid import Medoid
from kmeans.centroids.mode import Mode
from kmeans.centroids.nearest_to_mean import NearestToMean
from kmeans.centroids.prototype import Prototype
from kmeans.centroids.spherical_mean import SphericalMean

__all__ = [
    "DBA",
    "GeographicMean",
    "GeometricMedian",
    "Mean",
    "Median",
    "Medoid",
    "Mode",
    "NearestToMean",
    "Prototype",
    "SphericalMean",
]

# Pickles name this package, so that they still open after a class moves to another file.
for _name in __all__:
    globals()[_name].__module__ = __name__
