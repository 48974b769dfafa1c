"""A drop-in replacement for scikit-learn's ``KMeans``. Needs the extra ``sklearn``."""

from kmeans.errors import import_optional

import_optional("sklearn", "sklearn")

from kmeans.sklearn.estimator import KMeans  # noqa: E402

__all__ = ["KMeans"]

# Pickles name a class by its module, and only this one is a stable path.
KMeans.__module__ = __name__
