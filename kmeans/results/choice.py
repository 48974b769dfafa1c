"""The result of `ParallelKMeans.choose_k`."""

from dataclasses import dataclass
from math import nan
from typing import Generic, Literal, TypeAlias

from kmeans.errors import format_value
from kmeans.protocols import T
from kmeans.results.clustering import Clustering
from kmeans.results.notebook import render_scores_table

Criterion: TypeAlias = Literal["variance_ratio", "silhouette", "elbow", "stability"]


class _Score:
    """An entry of `Scores`, as an attribute."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, scores: "Scores | None", owner: type) -> float:
        return nan if scores is None else scores.get(self._name, nan)


class Scores(dict[str, float]):
    """The scores of one k. Except for the cost, higher is better, and NaN means undefined.

    It is a dict, so that ``pandas.DataFrame(choice.scores)`` has the names, and each entry is an
    attribute too.

    Attributes:
        cost: The cost of the clustering.
        variance_ratio: The cost saved over a single center, per further center, divided by the
            cost per remaining item. For means, this is the index of Caliński and Harabasz (1974).
            NaN for one cluster, or one for each item. Outliers are left out.
        silhouette: The mean silhouette, on one sample for all k. NaN for one cluster.
        elbow: How far log(cost) lies below the straight line from the smallest k tried to the
            largest, as a fraction of its whole range. It is 0 at both ends. A cost of 0 has no
            logarithm, so the line ends before it. The first such k scores 1 unless it is an end.
        stability: The mean of `ParallelKMeans.stability`; NaN for one cluster. It takes many fits,
            so it has an entry only if it is the criterion.
    """

    cost = _Score()
    variance_ratio = _Score()
    silhouette = _Score()
    elbow = _Score()
    stability = _Score()


@dataclass(frozen=True, eq=False, repr=False)
class KChoice(Generic[T]):
    """The clusterings for several k. ``choice[k]`` is the one for any k that was tried.

    Attributes:
        k: The k that scores highest by the criterion; of equally good ones, the smallest. By
            stability, which merged clusters have too, the largest within 0.05 / k of the best.
        criterion: The field of `Scores` that decided.
        scores: The scores of each k, in ascending order of k.
        sample: How many items the silhouettes were computed on.
    """

    k: int
    criterion: Criterion
    scores: dict[int, Scores]
    sample: int
    _results: dict[int, Clustering[T]]

    # Otherwise Python would iterate by indexing choice[0], choice[1] and so on.
    __iter__ = None

    @property
    def best(self) -> Clustering[T]:
        """The clustering for the chosen k."""
        return self[self.k]

    def __contains__(self, k: object) -> bool:
        return k in self._results

    def __getitem__(self, k: int) -> Clustering[T]:
        if k not in self._results:
            raise KeyError(
                f"k={k!r} was not tried. Use one of {format_value(list(self._results))}."
            )
        return self._results[k]

    def _repr_html_(self) -> str:
        return render_scores_table(repr(self), self.scores, self.k)

    def __repr__(self) -> str:
        ks = list(self.scores)
        tried = f"{len(ks)} from {ks[0]} to {ks[-1]}" if len(ks) > 4 else ks
        return f"KChoice(k={self.k}, criterion={self.criterion!r}, tried={tried})"
