"""The metrics of SciPy, by name."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from kmeans.data.vectors import check_finite
from kmeans.distances.norms import Point, as_float64_matrix
from kmeans.errors import BadItemError, format_value, import_optional
from kmeans.protocols import Floats

# SciPy's aliases for its metrics.
_ALIASES = {
    alias: name
    for name, aliases in {
        "chebyshev": "chebychev cheby cheb ch",
        "cityblock": "cblock cb c",
        "correlation": "co",
        "cosine": "cos",
        "euclidean": "euclid eu e",
        "hamming": "matching hamm ha h",
        "jaccard": "jacc ja j",
        "jensenshannon": "js",
        "mahalanobis": "mahal mah",
        "minkowski": "mi m pnorm",
        "seuclidean": "se s",
        "sqeuclidean": "sqe sqeuclid",
    }.items()
    for alias in aliases.split()
}
_METRICS = {
    *("canberra", "chebyshev", "cityblock", "euclidean", "hamming", "jaccard", "jensenshannon"),
    *("mahalanobis", "minkowski", "rogerstanimoto", "seuclidean", "sokalsneath"),
}
# The keyword that each metric learns in a fit.
_LEARNED_PARAMETERS = {"seuclidean": "V", "mahalanobis": "VI"}
# These give NaN only as 0 / 0, or as the root of a sum that rounds to just below 0.
_NAN_MEANS_ZERO = {"braycurtis", "dice", "jensenshannon", "mahalanobis", "sokalsneath"}
_MAX_SAFE_VALUE = 1e100  # Above it, NaN may come from an overflow.
_JENSEN_SHANNON_NOISE = 1e-7  # The square root of the divergence's rounding error.
_NOISE_ULPS = 4  # A standard deviation of this many units in the last place is rounding noise.
_MIN_EIGENVALUE_RATIO = 1e-12


class SciPy:
    """A metric of ``scipy.spatial.distance.cdist``, by name. Needs the extra ``scipy``.

    It is declared a metric where it is one. Unless they are given, a fit learns ``V`` for
    ``"seuclidean"`` and ``VI`` for ``"mahalanobis"`` from all its items, and its result keeps them.

    Attributes:
        name: The metric's name.
        parameters: Its keywords, such as ``p`` or ``w``, with any that were learned.
    """

    releases_gil: ClassVar[bool] = True

    def __init__(self, name: str, **parameters: ArrayLike) -> None:
        if not isinstance(name, str):
            raise TypeError(
                f"SciPy takes a metric's name, not {format_value(name)}. A function needs no "
                "wrapper."
            )
        self.name = _ALIASES.get(name.lower(), name.lower())
        self.parameters: dict[str, Any] = {
            key: np.array(value, np.float64).tolist()
            for key, value in parameters.items()
            if value is not None
        }
        if not self.parameters.get("p", 1) > 0:
            raise ValueError(f"The p of {self} must be positive.")
        if not np.all(np.greater(self.parameters.get("V", 1), 0)):
            raise ValueError(
                f"Every variance in V of {self} must be positive. Omit V, and a fit learns it "
                "and ignores constant columns."
            )
        # Have SciPy itself check the name and the keywords, on a few rows of the right length.
        feature_count = max(
            (len(v) for v in self.parameters.values() if isinstance(v, list)), default=1
        )
        rows = np.eye(feature_count + 1, feature_count)
        try:
            self._call_cdist(rows, rows)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{self} is rejected by SciPy: {str(error).splitlines()[0].rstrip('.')}. Use a "
                "name and parameters of scipy.spatial.distance.cdist, such as "
                "SciPy('minkowski', p=3)."
            ) from None

    def __call__(self, item: Point, center: Point, /) -> float:
        return float(self.pairwise(self.encode([item]), self.encode([center]))[0, 0])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SciPy) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        keywords = "".join(
            f", {key}={format_value(value)}" for key, value in self.parameters.items()
        )
        return f"SciPy({self.name!r}{keywords})"

    @property
    def is_metric(self) -> bool:
        """Whether the triangle inequality holds."""
        if "VI" in self.parameters:
            precision_matrix = np.array(self.parameters["VI"])
            eigenvalues = np.linalg.eigvalsh(precision_matrix + precision_matrix.T)
            return bool(eigenvalues[0] >= -_MIN_EIGENVALUE_RATIO * eigenvalues[-1])
        return self.name in _METRICS and self.parameters.get("p", 1) >= 1

    @property
    def _is_numeric(self) -> bool:
        """Whether it treats the columns as numbers, and not as category codes."""
        return self.name != "hamming"

    @property
    def _is_cheap(self) -> bool:
        """Whether an entry takes only a few operations for each coordinate."""
        return self.name not in ("jensenshannon", "mahalanobis", "minkowski")

    def prepare(self, items: Sequence[Point], /, weights: Floats | None = None) -> "SciPy":
        """A copy with the items' variances or covariances, if it needs them."""
        key = self._missing_parameter
        if key is None:
            return self
        rows = self.encode(items)
        weights = np.ones(len(rows)) if weights is None else weights
        rows = rows[weights > 0]
        weights = weights[weights > 0]
        means = np.average(rows, axis=0, weights=weights)
        offsets = rows - means
        # SciPy divides by n - 1. If the minimum weight is below 1, it counts as one repeat.
        fractions = weights / (weights.sum() - min(1, weights.min()) or 1)
        variances = np.einsum("i,ij->j", fractions, offsets**2)
        noise = _estimate_rounding_noise(rows, np.sqrt(means**2 + variances))
        is_constant = np.ptp(rows, axis=0) == 0
        varies = ~is_constant & (np.sqrt(variances) > noise)
        # A constant column distinguishes no centers. Its divisor must only not magnify its noise.
        variances = np.where(varies, variances, np.where(is_constant, 1, np.maximum(means**2, 1)))
        if key == "V":
            return SciPy(self.name, **self.parameters, V=variances)
        # Inverted as correlations, so that units do not decide which directions are degenerate.
        factors = varies / np.sqrt(variances)
        scores = offsets * factors
        correlations = np.einsum("ij,ik->jk", scores * fractions[:, None], scores)
        inverse = _invert_correlations(correlations, noise * factors)
        return SciPy(self.name, **self.parameters, VI=inverse * np.outer(factors, factors))

    def encode(self, items: Sequence[Point], /) -> Floats:
        """The items as a float64 matrix."""
        rows = as_float64_matrix(items)
        check_finite(rows)
        for key, value in self.parameters.items():
            if isinstance(value, list) and len(value) != rows.shape[1]:
                problem = f"has {rows.shape[1]} values, but {key} of {self} is for {len(value)}."
                raise BadItemError(0, f"{problem} Make them equally long.")
        return rows

    def pairwise(self, items: Floats, centers: Floats, /) -> Floats:
        """The items × centers matrix of distances."""
        if self._missing_parameter:
            raise ValueError(
                f"{self} has not learned {self._missing_parameter}. A fit does that; to call it "
                f"yourself, use {self}.prepare(items)."
            )
        if items.shape[1] != centers.shape[1]:
            raise ValueError(
                f"The items have {items.shape[1]} values each, but the centers have "
                f"{centers.shape[1]}. Make them equally long."
            )
        distances = self._call_cdist(items, centers)
        if self.name == "jensenshannon":
            distances[distances < _JENSEN_SHANNON_NOISE] = 0
        if not distances.max(initial=0) < np.inf:
            self._resolve_undefined(distances, items, centers)
        return distances

    def _resolve_undefined(self, distances: Floats, items: Floats, centers: Floats) -> None:
        """Set the non-finite entries whose true value is 0. The caller reports any others."""
        max_value = max(np.abs(items).max(), np.abs(centers).max())
        is_semidefinite = self.name != "mahalanobis" or self.is_metric
        if self.name in _NAN_MEANS_ZERO and is_semidefinite and max_value < _MAX_SAFE_VALUE:
            distances[np.isnan(distances)] = 0
        for column in np.flatnonzero(~np.isfinite(distances).all(axis=0)):
            is_identical = (items == centers[column]).all(axis=1)
            distances[is_identical & ~np.isfinite(distances[:, column]), column] = 0

    @property
    def _missing_parameter(self) -> str | None:
        """The keyword that `prepare` has yet to learn, if there is one."""
        key = _LEARNED_PARAMETERS.get(self.name)
        return None if key in self.parameters else key

    def _call_cdist(self, items: Floats, centers: Floats) -> Floats:
        cdist: Callable[..., Floats] = import_optional("scipy.spatial.distance", "scipy").cdist
        keywords = {
            key: np.array(value) if isinstance(value, list) else value
            for key, value in self.parameters.items()
        }
        return cdist(items, centers, self.name, **keywords)


def _estimate_rounding_noise(rows: Floats, magnitudes: Floats) -> Floats:
    """The largest standard deviation that rounding explains in each column.

    The precision is inferred from the values, since a table or a list may have widened float32.
    """
    with np.errstate(over="ignore"):
        is_float32 = (rows.astype(np.float32) == rows).all(axis=0)
    is_exact_integer = ((rows == rows.round()) & (np.abs(rows) < 1 << 24)).all(axis=0)
    extra_bits = np.finfo(np.float64).nmant - np.finfo(np.float32).nmant
    ulps = np.ldexp(np.spacing(magnitudes), extra_bits * (is_float32 & ~is_exact_integer))
    return np.asarray(_NOISE_ULPS * ulps)


def _invert_correlations(correlations: Floats, noise: Floats) -> Floats:
    """The pseudoinverse, without the directions whose variance the columns' ``noise`` explains."""
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    noise_variances = noise**2 @ eigenvectors**2
    is_kept = eigenvalues > np.maximum(noise_variances, _MIN_EIGENVALUE_RATIO * eigenvalues[-1])
    basis = eigenvectors[:, is_kept]
    return np.asarray(basis / eigenvalues[is_kept] @ basis.T)
