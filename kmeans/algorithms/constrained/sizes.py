"""The caller's size constraints, and the necessary conditions for their feasibility."""

from typing import NamedTuple

import numpy as np

from kmeans.algorithms.constrained.bounds import RELATIVE_TOLERANCE, CapacityBounds
from kmeans.protocols import Floats

# Bounds that miss the total load by this factor get a hint on units. Less would give false hints.
_UNIT_MISMATCH_FACTOR = 4


class SizeConstraints(NamedTuple):
    """Each item's load, and the bounds: a scalar for all clusters, or one value per cluster."""

    loads: Floats
    lower: Floats
    upper: Floats

    def find_unit(self) -> float | None:
        """Return the greatest common divisor of the loads, if they are equal or integers."""
        loads = self.loads
        if ((loads == loads.max()) | (loads == 0)).all():
            return float(loads.max()) or 1.0
        is_integral = loads.sum() < 2**53 and (loads == np.rint(loads)).all()
        return float(np.gcd.reduce(loads.astype(np.int64))) if is_integral else None

    def create_bounds(self, k: int, unit: float | None, outlier_load: float) -> CapacityBounds:
        """Return the bounds in ``unit``s. Raise if they are infeasible without ``outlier_load``."""
        for name, bound in ("min_size", self.lower), ("max_size", self.upper):
            if bound.ndim and len(bound) != k:
                raise ValueError(
                    f"{name} has {len(bound)} values, but k={k}. "
                    "Pass a scalar, or one value per cluster (not per candidate)."
                )
        lower = np.broadcast_to(self.lower, k)
        upper = np.broadcast_to(self.upper, k)
        self._check_feasibility(lower, upper, outlier_load, "")
        if unit:
            lower = np.ceil(lower / unit * (1 - RELATIVE_TOLERANCE / 2))
            upper = np.floor(upper / unit * (1 + RELATIVE_TOLERANCE / 2))
            note = f" Loads are multiples of {unit:.12g}, so the bounds were rounded inwards."
            self._check_feasibility(lower * unit, upper * unit, outlier_load, note)
        total_load = self.loads.sum() / (unit or 1)
        return CapacityBounds(lower, np.minimum(upper, np.maximum(total_load, lower)))

    def _check_feasibility(
        self, lower: Floats, upper: Floats, outlier_load: float, note: str
    ) -> None:
        loads = self.loads
        k = len(upper)
        total = loads.sum()
        factor = 1 + RELATIVE_TOLERANCE
        is_count = bool(np.isin(loads, (0, 1)).all())
        if (lower > upper).any():
            index = int((lower > upper).argmax())
            problem = (
                f"Cluster {index} has min_size={lower[index]:.12g}, "
                f"which exceeds max_size={upper[index]:.12g}"
            )
            advice = "Decrease min_size or increase max_size"
        elif is_count and 0 < upper.max() < 1:
            problem = f"max_size={upper.max():.12g} is an item count, not a fraction"
            advice = f"Multiply it by {total:.12g}"
        elif loads.max() > max(upper.max(), outlier_load) * factor:
            problem = (
                f"items[{loads.argmax()}] has a load of {loads.max():.12g}, "
                f"which exceeds max_size={upper.max():.12g}"
            )
            advice = "Increase max_size or split that item"
            if len(loads) <= upper.sum() < total / _UNIT_MISMATCH_FACTOR:
                advice = "loads defaults to weights: to bound the item count, set every load to 1"
        elif total > (upper.sum() + outlier_load) * factor:
            problem = (
                f"max_size sums to {upper.sum():.12g} over k={k} clusters, but the total load is "
                f"{total - outlier_load:.12g}{' without outliers' if outlier_load else ''}"
            )
            advice = "Increase max_size or k"
        elif lower.sum() > total * factor:
            problem = (
                f"min_size sums to {lower.sum():.12g} over k={k} clusters, "
                f"but the total load is {total:.12g}"
            )
            advice = "Decrease min_size or k"
            if is_count and lower.sum() > _UNIT_MISMATCH_FACTOR * total:
                advice = "Each item has a load of 1: pass loads to bound another quantity"
        elif np.count_nonzero(loads) < np.count_nonzero(lower):
            problem = (
                f"{np.count_nonzero(lower)} clusters have a positive min_size, "
                f"but only {np.count_nonzero(loads)} items have a positive load"
            )
            advice = "Decrease min_size or k"
        else:
            return
        raise ValueError(f"{problem}.{note} {advice}.")
