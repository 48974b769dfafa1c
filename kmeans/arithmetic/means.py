"""The ``finish`` functions of `Mergeable` centroids that back ends can run without Python."""

from kmeans.protocols import Floats


def keep_means(means: Floats, /) -> Floats:
    """The means are the centers."""
    return means
