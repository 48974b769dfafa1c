"""The built-in distances. Each is something that a user could have written."""

from kmeans.distances.batching import batched
from kmeans.distances.caching import Cached, cached
from kmeans.distances.cdist import SciPy
from kmeans.distances.compiling import compiled
from kmeans.distances.cosine import Cosine
from kmeans.distances.dtw import DTW
from kmeans.distances.gower import Gower
from kmeans.distances.hamming import Hamming
from kmeans.distances.haversine import Haversine
from kmeans.distances.norms import Chebyshev, Euclidean, Manhattan, Minkowski
from kmeans.distances.precomputed import Precomputed
from kmeans.distances.sets import Jaccard
from kmeans.distances.strings import Levenshtein
from kmeans.distances.wrappers import (
    AssumedMetric,
    AssumedSymmetric,
    By,
    assume_metric,
    assume_symmetric,
    by,
)

__all__ = [
    "DTW",
    "AssumedMetric",
    "AssumedSymmetric",
    "By",
    "Cached",
    "Chebyshev",
    "Cosine",
    "Euclidean",
    "Gower",
    "Hamming",
    "Haversine",
    "Jaccard",
    "Levenshtein",
    "Manhattan",
    "Minkowski",
    "Precomputed",
    "SciPy",
    "assume_metric",
    "assume_symmetric",
    "batched",
    "by",
    "cached",
    "compiled",
]

# Pickles name this package, so that they still open after a class moves to another file.
for _name in __all__:
    globals()[_name].__module__ = __name__
