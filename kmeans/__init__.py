"""k-means for any objects, with your own distance and centroid, in parallel."""

from importlib import import_module
from typing import TYPE_CHECKING

from kmeans.errors import BadItemError, FewerClustersWarning, FunctionError, WorkerError
from kmeans.factory import KMeansFactory
from kmeans.fitting.options import Options
from kmeans.model import ParallelKMeans
from kmeans.protocols import Centroid, Distance, Fold, Vector
from kmeans.results.batch import ClusteringBatch
from kmeans.results.choice import KChoice, Scores
from kmeans.results.clustering import Clustering
from kmeans.results.history import Pass
from kmeans.results.predictor import Predictor
from kmeans.results.profile import Profile
from kmeans.results.stability import Stability
from kmeans.results.traits import Trait

__all__ = [
    "BadItemError",
    "Centroid",
    "Clustering",
    "ClusteringBatch",
    "Distance",
    "FewerClustersWarning",
    "Fold",
    "FunctionError",
    "KChoice",
    "KMeansFactory",
    "Options",
    "ParallelKMeans",
    "Pass",
    "Predictor",
    "Profile",
    "Scores",
    "Stability",
    "Trait",
    "Vector",
    "WorkerError",
]

# Pickles name a class by its module, and only this one is promised to stay.
Predictor.__module__ = __name__

# These need an extra, so they are imported on first use. A type checker that saw `__getattr__`
# would accept every misspelled name.
if TYPE_CHECKING:
    from kmeans import plot as plot
    from kmeans import sklearn as sklearn
else:

    def __getattr__(name: str) -> object:
        if name in ("plot", "sklearn"):
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
