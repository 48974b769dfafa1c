"""Cluster a Dask array on a Dask cluster, without gathering it. Extra: dask."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from kmeans import KMeansFactory

if __name__ == "__main__":  # Dask's worker processes import this file.
    rng = da.random.default_rng(0)
    shape = (200_000, 2)
    chunks = (50_000, 2)
    points = 10 * rng.integers(2, size=shape, chunks=chunks) + rng.normal(size=shape, chunks=chunks)

    # For a real cluster, give Client the address of its scheduler instead.
    local = LocalCluster(host="127.0.0.1", n_workers=2, dashboard_address=None)
    with local, Client(local) as client:
        result = KMeansFactory.euclidean(seed=0, executor=client).fit(4, points)

    print(result)
    print(np.round(result.centers, 1))
