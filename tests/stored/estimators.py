"""Fitted estimators to store. ``python -m tests.stored.estimators VERSION`` adds a release's."""

import pickle
import sys
from collections import namedtuple
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd

from kmeans.distances import Gower, Haversine, by
from kmeans.sklearn import KMeans

DIRECTORY = Path(__file__).parent
Point = namedtuple("Point", "lon lat", module="tests.stored.estimators")
Stop = namedtuple("Stop", "point", module="tests.stored.estimators")

# Three groups on a line, near 0, 10 and 100.
VECTORS = np.column_stack([np.repeat([0.0, 10, 100], 20) + np.arange(60) % 5 / 10, np.ones(60)])
INPUTS = {
    "vectors": VECTORS,
    "frame": pd.DataFrame(VECTORS, columns=["x", "y"]),
    "records": [{"x": x, "group": "far" if x > 50 else "near"} for x in VECTORS[:, 0].tolist()],
    "stops": [Stop(Point(x / 2, 60.0)) for x in VECTORS[:, 0].tolist()],
}
DISTANCES = {"records": Gower(), "stops": by(attrgetter("point"), Haversine())}


def create_estimators():
    for name, items in INPUTS.items():
        yield f"fit-{name}", KMeans(2, distance=DISTANCES.get(name), random_state=0).fit(items)
    if hasattr(KMeans, "partial_fit"):
        estimator = KMeans(2, random_state=0)
        for batch in np.array_split(VECTORS, 3):
            estimator.partial_fit(batch)
        yield "partial_fit-vectors", estimator


if __name__ == "__main__":
    directory = DIRECTORY / sys.argv[1] / "estimators"
    directory.mkdir(parents=True, exist_ok=True)
    from tests.stored import estimators  # So that pickle finds the named tuples' classes.

    for name, estimator in estimators.create_estimators():
        path = directory / f"{name}.pickle"
        if not path.exists():
            path.write_bytes(pickle.dumps(estimator))
