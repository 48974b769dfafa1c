"""Reduce a photo to a few colours, and save colours.png. Extras: plot, sklearn (for the photo)."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image

from kmeans import KMeansFactory

photo = load_sample_image("china.jpg")
pixels = photo.reshape(-1, 3)

figure, axes = plt.subplots(1, 3, figsize=(12, 3), layout="constrained")
axes[0].imshow(photo)
axes[0].set_title("The photo")
for ax, k in zip(axes[1:], (16, 4), strict=True):
    result = KMeansFactory.euclidean(seed=0).fit(k, pixels)
    palette = np.asarray(result.centers).round().astype(np.uint8)
    ax.imshow(palette[result.labels].reshape(photo.shape))
    ax.set_title(f"{k} colours")
    print(f"{k} colours: root mean square error {(result.cost / pixels.size) ** 0.5:.1f} of 255")
for ax in axes:
    ax.set_axis_off()
figure.savefig("colours.png")
