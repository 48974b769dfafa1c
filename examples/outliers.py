"""Mean, median, medoid and trimming on data with outliers, saved as outliers.png. Extra: plot."""

import matplotlib.pyplot as plt
import numpy as np

from kmeans import KMeansFactory, plot
from kmeans.distances import Euclidean

rng = np.random.default_rng(0)
truth = np.array([[0, 0], [8, 0], [4, 7]])
outliers = rng.uniform((15, -10), (45, 30), (15, 2))
points = np.concatenate([*(rng.normal(center, 1, (150, 2)) for center in truth), outliers])

models = {
    "Euclidean, mean": KMeansFactory.euclidean(seed=0),
    "Manhattan, median": KMeansFactory.manhattan(seed=0),
    "Euclidean, medoid": KMeansFactory.medoids(Euclidean(), seed=0),
    "Euclidean, mean, trim=0.035": KMeansFactory.euclidean(seed=0, trim=0.035),
}
results = {name: model.fit(3, points) for name, model in models.items()}

figure, axes = plt.subplots(1, len(models), figsize=(14, 3.6), layout="constrained")
for ax, (name, result) in zip(axes, results.items(), strict=True):
    plot.clusters(result, ax=ax).set(title=name, xlabel="", ylabel="")
    max_error = result.transform(truth).min(axis=1).max()
    print(f"{name}: every true center is within {max_error:.1f} of a found one")
figure.savefig("outliers.png")
