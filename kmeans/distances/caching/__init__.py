"""`cached`: a distance whose answers are kept in a file."""

from kmeans.distances.caching.wrapper import Cached, cached

__all__ = ["Cached", "cached"]
