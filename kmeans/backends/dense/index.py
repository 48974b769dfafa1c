"""A flat index of centers, for exact top-k search."""

from math import sqrt

from kmeans.backends.dense.quantizer import IdentityQuantizer, fit_quantizer, should_quantize
from kmeans.backends.dense.rows import FloatRows
from kmeans.kernels.panels import make_panels
from kmeans.kernels.top_k import find_top_k
from kmeans.protocols import Floats, Ints

# Items lie farther out than their clusters' means. One outside even this range is scanned exactly.
_RANGE_FACTOR = 5.0
_MIN_QUANTIZED_CENTERS = 64
_MAX_NEIGHBOR_COUNT = 128


class FlatIndex:
    """The centers, quantized if that is faster. It is immutable."""

    def __init__(self, centers: FloatRows) -> None:
        codes = centers.get_codes()
        quantizer = None
        if len(codes) >= _MIN_QUANTIZED_CENTERS and should_quantize(centers, 1 << 20, len(codes)):
            quantizer = fit_quantizer(centers, codes, codes, _RANGE_FACTOR)
        self._quantizer = quantizer or IdentityQuantizer(centers)
        quantized, error = self._quantizer.quantize_centers(codes)
        self._formula = centers.formula
        self._codes = codes
        self._panels = make_panels(quantized)
        self._error = error if quantizer else sqrt(error**centers.fold.root)
        self._relative_error = self._quantizer.relative_error * max(centers.fold.root, 1)

    def search(self, codes: Floats, neighbor_count: int) -> tuple[Ints, Floats]:
        """`Shard.find_top_k`, for the codes of some items."""
        quantized, error = self._quantizer.quantize_items(codes)
        exact = self._formula, codes, self._codes, self._relative_error
        approximate = self._quantizer.formula, quantized, self._panels, error + self._error
        return find_top_k(*exact, *approximate, neighbor_count)


def can_use_index(shard: FloatRows, neighbor_count: int) -> bool:
    """Whether `FlatIndex` applies: it needs sums that cannot fail or cancel, and few neighbors."""
    is_unsafe = shard.formula.may_fail or shard.formula.may_cancel or shard.skips_missing
    return not is_unsafe and neighbor_count <= _MAX_NEIGHBOR_COUNT
