"""Plots of results, with Matplotlib. This needs the extra ``plot``.

Each function draws on ``ax``, or else on a new figure, and returns the axes; `animate` returns
the animation. Many items are drawn as a sample, which the result's seed decides.
"""

from kmeans.errors import import_optional

import_optional("matplotlib", "plot")

from kmeans.plot.animation import PassAnimation, animate  # noqa: E402
from kmeans.plot.curves import choice, costs, silhouettes  # noqa: E402
from kmeans.plot.heatmap import profiles  # noqa: E402
from kmeans.plot.scatter import clusters  # noqa: E402
from kmeans.plot.traces import series  # noqa: E402

__all__ = [
    "PassAnimation",
    "animate",
    "choice",
    "clusters",
    "costs",
    "profiles",
    "series",
    "silhouettes",
]
