"""Place depots so that the average resident is nearest to one, on a map that crosses 180°."""

import numpy as np

from kmeans import ParallelKMeans
from kmeans.centroids import GeometricMedian, Medoid
from kmeans.distances import Haversine

rng = np.random.default_rng(0)
islands = np.array([[-17.8, 178.0], [-16.6, 179.8], [-21.2, -175.2], [-13.8, -172.1]])
towns = rng.choice(islands, 400) + rng.normal(0, 0.3, (400, 2))  # Latitude, longitude.
towns[:, 1] = (towns[:, 1] + 180) % 360 - 180
population = rng.lognormal(7, 1.3, len(towns)).round()

for description, centroid in (("anywhere", GeometricMedian()), ("in a town", Medoid())):
    result = ParallelKMeans(Haversine(), centroid, seed=0).fit(4, towns, weights=population)
    print(
        f"Depots {description}: {result.cost / population.sum():.1f} km from the average resident"
    )
    for (latitude, longitude), served in zip(result.centers, result.group(population), strict=True):
        print(f"  {latitude:7.2f} {longitude:8.2f} serves {sum(served):9,.0f}")
