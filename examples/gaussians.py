"""Six Gaussian clusters: refinement of a poor initialization, and choosing k. Extra: plot.

Saves gaussians.png, and the passes as gaussians.gif.
"""

import matplotlib.pyplot as plt
import numpy as np

from kmeans import KMeansFactory, plot

rng = np.random.default_rng(0)
truth = [(0, 0), (1, 8), (8, 4), (15, 9), (16, 0), (23, 5)]
points = np.concatenate([rng.normal(center, 1.2, (250, 2)) for center in truth])

poor_init = points[[0, 1, 2, 250, 251, 500]]  # Five of the six are in the two leftmost clusters.
stuck = KMeansFactory.euclidean(init=poor_init, refine="none").fit(6, points)
repaired = KMeansFactory.euclidean(init=poor_init, refine="quick", seed=0).fit(6, points)
choice = KMeansFactory.euclidean(seed=0).choose_k(range(2, 11), points)

panels = {
    "A bad start, plain Lloyd": stuck,
    "The same start, repaired": repaired,
    "A guess of k=3": choice[3],
    f"choose_k picks k={choice.k}": choice.best,
}
figure, axes = plt.subplots(2, 2, figsize=(8, 5), layout="constrained")
for ax, (title, result) in zip(axes.flat, panels.items(), strict=True):
    caption = f"{title}: cost {result.cost:,.0f}"
    plot.clusters(result, ax=ax).set(title=caption, xlabel="", ylabel="", xticks=[], yticks=[])
    print(caption)
figure.savefig("gaussians.png")

plot.animate(repaired).save("gaussians.gif")
