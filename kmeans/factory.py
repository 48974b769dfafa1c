"""Ready-made models."""

from typing import Unpack

from kmeans.centroids import Mean, Median, Medoid, SphericalMean
from kmeans.distances import Cosine, Euclidean, Manhattan
from kmeans.distances.scales import Scale
from kmeans.fitting.options import Options
from kmeans.model import ParallelKMeans
from kmeans.protocols import DistanceFunction, T, Vector


class KMeansFactory:
    """Models whose centroid suits their distance. Each takes the keywords of `ParallelKMeans`."""

    @staticmethod
    def euclidean(
        *, scale: Scale = None, **options: Unpack[Options[Vector]]
    ) -> ParallelKMeans[Vector]:
        """k-means proper, for float vectors: the least sum of squared distances.

        ``scale`` is as for `Euclidean`: ``"std"`` standardizes the columns.
        """
        return ParallelKMeans(Euclidean(scale=scale), Mean(), **options)

    @staticmethod
    def manhattan(
        *, scale: Scale = None, **options: Unpack[Options[Vector]]
    ) -> ParallelKMeans[Vector]:
        """k-medians, for float vectors: the least sum of Manhattan distances.

        ``scale`` is as for `euclidean`.
        """
        return ParallelKMeans(Manhattan(scale=scale), Median(), **options)

    @staticmethod
    def cosine(**options: Unpack[Options[Vector]]) -> ParallelKMeans[Vector]:
        """Spherical k-means, for directions such as embeddings. The centers are unit vectors."""
        return ParallelKMeans(Cosine(), SphericalMean(), **options)

    @staticmethod
    def medoids(distance: DistanceFunction[T], **options: Unpack[Options[T]]) -> ParallelKMeans[T]:
        """k-medoids, for any items and any distance. The centers are items."""
        return ParallelKMeans(distance, Medoid(), **options)
