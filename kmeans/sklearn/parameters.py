"""The estimator's parameters, as the options of a model."""

from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np

from kmeans.centroids import (
    DBA,
    GeographicMean,
    Mean,
    Median,
    Medoid,
    Mode,
    Prototype,
    SphericalMean,
)
from kmeans.data.arguments import check_integer
from kmeans.distances import Euclidean
from kmeans.errors import format_value
from kmeans.fitting.options import Init
from kmeans.parallel.cores import get_usable_core_count
from kmeans.protocols import Centroid, Distance


def resolve_functions(
    distance: Distance[Any] | None, centroid: Centroid[Any] | None
) -> tuple[Distance[Any], Centroid[Any]]:
    """The distance and the centroid, with a default for either one that is missing."""
    distance = Euclidean() if distance is None else distance
    return distance, _select_centroid(distance) if centroid is None else centroid


def convert_random_state(random_state: object) -> int | np.random.Generator:
    """The model's ``seed``. `None` draws one from NumPy's global state, as in scikit-learn."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(1 << 31))
    return check_integer("random_state", random_state, 0)


def convert_init(init: Any) -> Init[Any] | None:
    """The model's ``init``. A function is still called as scikit-learn calls it."""
    if not callable(init):
        given: Init[Any] | None = init  # The model checks it.
        return given
    return lambda items, k, rng: init(
        items, k, random_state=np.random.RandomState(rng.integers(1 << 32))
    )


def convert_n_init(n_init: object, init: object) -> int:
    """The model's ``restarts``."""
    if not (isinstance(n_init, str) and n_init == "auto"):
        return check_integer("n_init", n_init, 1)
    is_random = callable(init) or (isinstance(init, str) and init == "random")
    return 10 if is_random else 1


def convert_n_jobs(n_jobs: object) -> int | None:
    """The model's ``workers``."""
    if n_jobs is None or n_jobs == -1:
        return None
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(
            f"n_jobs must be None or a nonzero integer, but is {format_value(n_jobs)}."
        )
    return int(n_jobs) if int(n_jobs) > 0 else max(1, get_usable_core_count() + 1 + int(n_jobs))


def _select_centroid(distance: Distance[Any]) -> Centroid[Any]:
    """The built-in centroid that is known to lower the cost under a distance, and accepts it."""
    centroids = Mean(), Median(), SphericalMean(), GeographicMean(), Mode(), Prototype(), DBA()
    for centroid in centroids:
        power = centroid.power_for(distance)
        if power:
            with suppress(ValueError):
                centroid.bind(distance, power)
                return centroid
    return Medoid()
