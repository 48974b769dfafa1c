"""Projection of vectors onto a few axes. BLAS would start threads that compete with the fit's."""

import numpy as np

from kmeans.kernels.jit import inlined_reduction, kernel
from kmeans.protocols import Floats


@kernel
def project_to_unit_ball(vectors: Floats, origin: Floats, axes: Floats) -> Floats:
    """Return the float32 components of ``vectors - origin``, scaled to a norm of at most 1."""
    projected = np.empty((len(vectors), len(axes)), np.float32)
    offset = np.empty(len(origin))
    components = np.empty(len(axes))
    for i in range(len(vectors)):
        for c in range(len(origin)):
            offset[c] = vectors[i, c] - origin[c]
        for j in range(len(axes)):
            components[j] = _compute_dot(offset, axes[j])
        scale = 1 / max(np.sqrt(_compute_dot(components, components)), 1.0)
        for j in range(len(axes)):
            projected[i, j] = components[j] * scale
    return projected


@inlined_reduction
def _compute_dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for c in range(len(a)):
        total += a[c] * b[c]
    return total
