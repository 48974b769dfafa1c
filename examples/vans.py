"""Vans with a capacity, two existing depots and a list of sites, saved as vans.png. Extra: plot."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.collections import LineCollection

from kmeans import KMeansFactory
from kmeans.distances import Euclidean

VANS = 6
CAPACITY = 300

rng = np.random.default_rng(3)
towns = np.array([[8, 9], [26, 20], [31, 6], [11, 23]])  # Kilometres east and north.
shops = rng.choice(towns, 260, p=[0.52, 0.24, 0.14, 0.1]) + rng.normal(0, 3.2, (260, 2))
parcels = rng.integers(1, 12, len(shops))
depots = np.array([[9.0, 11.0], [28.0, 16.0]])
sites = rng.uniform((0, 0), (38, 28), (40, 2))

model = KMeansFactory.medoids(Euclidean(), seed=0)
free = model.fit(VANS, shops, fixed=depots, candidates=sites)
limited = model.fit(VANS, shops, fixed=depots, candidates=sites, loads=parcels, max_size=CAPACITY)

figure, axes = plt.subplots(1, 2, figsize=(11, 5.2), layout="constrained")
plans = {"Nearest depot": free, f"At most {CAPACITY} parcels a van": limited}
for ax, (name, result) in zip(axes, plans.items(), strict=True):
    centers = np.array(result.centers)
    colours = plt.get_cmap("tab10")(result.labels)
    loads = [int(sum(carried)) for carried in result.group(parcels)]
    title = f"{name}: {result.distances.mean():.1f} km on average"
    print(f"{title}, with loads of {loads}")
    trips = np.stack([shops, centers[result.labels]], axis=1)
    ax.add_collection(LineCollection(trips, colors=colours, linewidths=0.5, alpha=0.4))
    ax.scatter(*shops.T, s=3 * parcels, c=colours, linewidths=0)
    ax.scatter(*sites.T, marker="x", s=18, c="grey", linewidths=1, label="possible site")
    ax.scatter(*depots.T, marker="s", s=90, c="black", ec="white", zorder=3, label="existing depot")
    ax.scatter(
        *centers[2:].T, marker="^", s=130, c="black", ec="white", zorder=3, label="new depot"
    )
    for center, load in zip(centers, loads, strict=True):
        colour = "firebrick" if load > CAPACITY else "black"
        box = {"boxstyle": "round,pad=0.15", "fc": "white", "ec": "none", "alpha": 0.85}
        ax.annotate(
            load, center, (8, 6), textcoords="offset points", c=colour, weight="bold", bbox=box
        )
    ax.set(title=title, aspect="equal", xticks=[], yticks=[])
figure.legend(
    *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
)
figure.savefig("vans.png")
