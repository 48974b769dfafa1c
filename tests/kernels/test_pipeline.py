"""The trimmed compiler changes no result, and leaves numba as it was."""

import logging
import sys

import numba
import numpy as np
from numba.core.registry import cpu_target

from kmeans.kernels.jit import helper
from kmeans.kernels.pipeline import KernelCompiler


@helper
def clip_value(value, limit):
    return min(max(value, 0), limit)


def sum_clipped(values):
    buffer = np.empty(len(values))
    for index in range(len(values)):
        buffer[index] = clip_value(values[index], 2)
    return buffer[0] + buffer[-1] + min(len(values), 1)


def add_with_closure(value):
    def add_value(other):
        return value + other

    return add_value(2)


def test_kernel_with_a_helper_needs_no_fallback(caplog):
    caplog.set_level(logging.DEBUG, "kmeans")
    compiled = numba.njit(pipeline_class=KernelCompiler)(sum_clipped)
    assert compiled(np.array([0.5, -1, 7])) == 3.5
    assert not caplog.messages


def test_closure_falls_back_to_the_full_pipeline():
    assert numba.njit(pipeline_class=KernelCompiler)(add_with_closure)(1) == 3
    assert "refresh" not in vars(cpu_target.target_context)
    assert "resolve_function_type" not in vars(cpu_target.typing_context)


def exercise_lowering(matrix, other, out):
    """Each operation that `kmeans.kernels.lowering` emits, with its edge cases."""
    buffer = np.empty((2, np.int32(3)), matrix.dtype)
    for row in range(-2, 0):
        for column in range(np.uint64(3)):
            buffer[row, column] = matrix[row, column] * 2 + row
    total = 0
    for index in range(5, 2):
        total += 1000 * index
    for index in range(7, -1, -3):
        total += index
    if total:
        other = buffer[1]
    out[0] = total + index
    out[1] = other[-1] + matrix[:, 1][-1]
    out[2] = max(matrix[0, 0], np.nan) + min(np.int32(-3), 2.5)
    out[-1] = max(np.nan, 1.0)
    return buffer


def test_lowering_matches_the_interpreter(caplog):
    caplog.set_level(logging.DEBUG, "kmeans")
    compiled = numba.njit(pipeline_class=KernelCompiler)(exercise_lowering)
    inputs = np.arange(12, dtype=np.float32).reshape(4, 3), np.ones(3, np.float32)
    actual, expected = np.zeros((2, 4))
    reference_counts = [*map(sys.getrefcount, inputs)]
    np.testing.assert_array_equal(compiled(*inputs, actual), exercise_lowering(*inputs, expected))
    np.testing.assert_array_equal(actual, expected)
    assert [*map(sys.getrefcount, inputs)] == reference_counts
    assert not caplog.messages
