"""Weiszfeld's iteration for the geometric median, in Euclidean space or on the unit sphere."""

import math

import numpy as np

from kmeans.kernels.jit import helper, kernel
from kmeans.protocols import Floats

_MAX_STEPS = 1000
# Iteration stops when the gradient's norm is at most this fraction of the total weight.
_GRADIENT_TOLERANCE = 1e-9
# Within this angle of the antipode, in radians, the bearing is rounding noise and is replaced.
_ANTIPODE_TOLERANCE = 1e-9


@helper
def _compute_norm(vector: Floats) -> float:
    total = 0.0
    for value in vector:
        total += value * value
    return math.sqrt(total)


@helper
def _map_to_tangent_plane(center: Floats, offsets: Floats, norms: Floats) -> None:
    """Replace chords from ``center`` by their logarithmic map, which keeps bearing and distance."""
    axis = 0 if abs(center[0]) < 0.5 else 1
    for i in range(len(norms)):
        radial = offsets[0, i] * center[0] + offsets[1, i] * center[1] + offsets[2, i] * center[2]
        squared_sine = 0.0
        for j in range(3):
            offsets[j, i] -= radial * center[j]
            squared_sine += offsets[j, i] * offsets[j, i]
        sine = math.sqrt(squared_sine)
        norms[i] = math.atan2(sine, 1 + radial)
        if radial < -1 and sine < _ANTIPODE_TOLERANCE:
            sine = math.sqrt(1 - center[axis] * center[axis])
            for j in range(3):
                offsets[j, i] = (j == axis) - center[axis] * center[j]
        scale = norms[i] / sine if sine > 0 else 0.0
        for j in range(3):
            offsets[j, i] *= scale


@helper
def _sum_products(first: Floats, second: Floats) -> float:
    """A dot product in four interleaved sums, which are the same on every CPU."""
    a = b = c = d = 0.0
    stop = len(first) & ~3
    for i in range(0, stop, 4):
        a += first[i] * second[i]
        b += first[i + 1] * second[i + 1]
        c += first[i + 2] * second[i + 2]
        d += first[i + 3] * second[i + 3]
    for i in range(stop, len(first)):
        a += first[i] * second[i]
    return (a + b) + (c + d)


@kernel
def run_weiszfeld(points: Floats, fractions: Floats, is_spherical: bool, center: Floats) -> int:
    """Move ``center`` to the median of features × items. Return the item that it is at, or -1.

    Weiszfeld bounds each distance by a parabola, which is singular at an item. Here the nearest
    item's term stays exact, so the center can both reach that item and leave it. On the sphere, a
    step on the tangent plane lowers the cost too, since wrapping only shortens paths.
    """
    feature_count, item_count = points.shape
    offsets = np.empty((feature_count, item_count))
    norms = np.empty(item_count)
    coefficients = np.empty(item_count)
    step = np.empty(feature_count)
    item_index = -1
    for _ in range(_MAX_STEPS):
        for i in range(item_count):
            norms[i] = 0.0
        for j in range(feature_count):
            origin = center[j]
            for i in range(item_count):
                offset = points[j, i] - origin
                offsets[j, i] = offset
                norms[i] += offset * offset
        for i in range(item_count):
            norms[i] = math.sqrt(norms[i])
        if is_spherical:
            _map_to_tangent_plane(center, offsets, norms)
        nearest = 0
        min_norm = np.inf
        for i in range(item_count):
            if norms[i] < min_norm:
                min_norm = norms[i]
                nearest = i
        for i in range(item_count):
            coefficients[i] = fractions[i] / norms[i]
        anchor_weight = 0.0
        coefficient_sum = 0.0
        for i in range(item_count):
            is_at_anchor = norms[i] == min_norm
            for j in range(feature_count if is_at_anchor and min_norm > 0 else 0):
                is_at_anchor &= offsets[j, i] == offsets[j, nearest]
            if is_at_anchor:
                anchor_weight += fractions[i]
                coefficients[i] = 0.0
            coefficient_sum += coefficients[i]
        for j in range(feature_count):
            step[j] = _sum_products(coefficients, offsets[j])
            step[j] -= coefficient_sum * offsets[j, nearest]
        direction_norm = _compute_norm(step)
        if direction_norm <= anchor_weight:
            item_index = nearest
            if min_norm == 0:
                break
            for j in range(feature_count):
                center[j] = points[j, nearest]
            continue

        item_index = -1
        factor = (1 - anchor_weight / direction_norm) / coefficient_sum
        for j in range(feature_count):
            step[j] = offsets[j, nearest] + step[j] * factor
        length = _compute_norm(step)
        is_rotation = is_spherical and length > 0
        center_factor = math.cos(length) if is_rotation else 1.0
        step_factor = math.sin(length) / length if is_rotation else 1.0
        for j in range(feature_count):
            center[j] = center_factor * center[j] + step_factor * step[j]
        radius = _compute_norm(center) if is_spherical else 1.0
        for j in range(feature_count):
            center[j] /= radius
        if length * coefficient_sum <= _GRADIENT_TOLERANCE:
            break
    return item_index
