"""Cluster your own objects with your own two functions, then float vectors with the built-ins."""

from dataclasses import dataclass

import numpy as np

from kmeans import KMeansFactory, ParallelKMeans
from kmeans.distances import assume_metric


@dataclass(frozen=True, slots=True)
class Order:
    number: int
    price: float


def price_distance(order: Order, center: Order) -> float:
    return abs(order.price - center.price)


def median_order(orders: list[Order]) -> Order:
    return sorted(orders, key=lambda order: order.price)[len(orders) // 2]


rng = np.random.default_rng(0)
prices = rng.choice([10, 50, 200], 600) * rng.normal(1, 0.1, 600)
orders = [Order(number, round(price, 2)) for number, price in enumerate(prices.tolist())]

# assume_metric is optional: it lets the fit skip most calls of the distance.
tiers = ParallelKMeans(assume_metric(price_distance), median_order, seed=0).fit(3, orders)
print("Objects:", tiers)
for center, cluster in zip(tiers.centers, tiers.clusters, strict=True):
    print(f"  {len(cluster)} orders like {center}")
print("  an order of 45.00 is like", tiers.centers[tiers.predict([Order(600, 45.0)])[0]])

corners = np.array([[0, 0], [0, 10], [10, 0], [10, 10]])
points = rng.choice(corners, 100_000) + rng.normal(size=(100_000, 2))

# The first run on a machine compiles the vector kernels; later ones load them from disk.
blobs = KMeansFactory.euclidean(seed=0).fit(4, points)
print("Vectors:", blobs)
for point, size in zip(blobs.centers, blobs.sizes, strict=True):
    print(f"  {size} points around ({point[0]:z.1f}, {point[1]:z.1f})")
