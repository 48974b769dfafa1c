"""The result of `ParallelKMeans.stability`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Generic

import numpy as np

from kmeans.protocols import Floats, T
from kmeans.results.clustering import Clustering
from kmeans.results.notebook import render_metrics_table
from kmeans.results.separation import compute_separations


@dataclass(frozen=True, eq=False, repr=False)
class Stability(Generic[T]):
    """How well clusters are reproduced in fits of resampled items, from 0 to 1.

    Above 0.85 a cluster is stable. Below 0.75 its boundary is uncertain, and below 0.6 it is
    unreliable. A split of uniform noise may be reproduced every time: see `separation`.

    Attributes:
        result: The clustering of all the items, whose clusters are evaluated.
        similarities: Resamples × clusters: the Jaccard similarity between the cluster's items in
            the resample and the most similar cluster found there. NaN if it had no item there.
    """

    result: Clustering[T]
    similarities: Floats

    @property
    def clusters(self) -> Floats:
        """Each cluster's mean similarity, by label; 0 for one that was in no resample."""
        counts = np.count_nonzero(~np.isnan(self.similarities), axis=0)
        return np.asarray(np.nansum(self.similarities, axis=0) / np.maximum(counts, 1))

    @property
    def mean(self) -> float:
        """The mean of `clusters`, in which a small cluster counts as much as a large one."""
        return float(self.clusters.mean())

    @cached_property
    def separation(self) -> Floats:
        """By label, the relative drop in density towards the least separated neighboring cluster.

        It is 1 if no item lies between them, and 0 if they are as dense there as within.
        It measures a sample against the centers when first read, outside any ``max_calls``.
        """
        return compute_separations(self.result._to_host())

    def _repr_html_(self) -> str:
        metrics = {"items": self.result.sizes, "stability": self.clusters.round(2)}
        return render_metrics_table(repr(self), metrics)

    def __repr__(self) -> str:
        values = [f"{value:.2f}" for value in self.clusters]
        summary = ", ".join(values if len(values) <= 12 else [*values[:11], "…"])
        return f"Stability(mean={self.mean:.2f}, clusters=[{summary}])"
