"""The medians and modes of all clusters of records at once, on threads without the GIL."""

from collections.abc import Callable

import numpy as np

from kmeans.data.categories import MISSING_CODE, Categories, Codes
from kmeans.kernels.deferral import try_fast_path
from kmeans.protocols import Floats, Ints

_MIN_VALUES = 1 << 13  # NumPy is as fast on fewer.
_MEDIAN_SECONDS = 8e-9
_MODE_SECONDS = 2e-9


def find_center_rows(
    numbers: Floats | None, categories: Categories, groups: list[Ints], weights: Floats | None
) -> Ints | None:
    """For each group and field, the first row that holds its median or its mode.

    With ``numbers``, those fields come first, and missing values are skipped. Returns `None` where
    the kernels would not repay their compilation.
    """
    codes = categories.codes
    code_count = len(categories.code_by_key)
    boundaries = np.cumsum([0, *map(len, groups)])
    row_count = int(boundaries[-1])
    value_count = row_count * (len(codes) + (0 if numbers is None else len(numbers)))
    is_sparse = code_count * len(groups) > 16 * row_count  # Most bins would stay empty.
    if value_count < _MIN_VALUES or is_sparse:
        return None

    def run_kernels() -> Ints:
        from kmeans.kernels.records import fill_median_rows, fill_mode_rows
        from kmeans.kernels.team import ByRow, map_rows

        rows = np.concatenate(groups, dtype=np.intp)
        row_weights = np.ones(row_count) if weights is None else weights.take(rows).astype(float)

        def find_rows(
            kernel: Callable[..., None], value_seconds: float, fields: Floats | Codes, *options: int
        ) -> Ints:
            out = np.empty(len(groups) * len(fields), np.intp)
            if len(fields):
                arguments = rows, row_weights, boundaries, ByRow(np.arange(len(out))), ByRow(out)
                seconds = value_seconds * row_count * len(fields)
                map_rows(kernel, fields, *options, *arguments, row_count=len(out), seconds=seconds)
            return out.reshape(len(groups), len(fields))

        options = code_count, -1 if numbers is None else MISSING_CODE
        modes = find_rows(fill_mode_rows, _MODE_SECONDS, np.ascontiguousarray(codes), *options)
        if numbers is None:
            return modes
        return np.hstack([find_rows(fill_median_rows, _MEDIAN_SECONDS, numbers), modes])

    key = "center rows", codes.dtype, numbers is None
    return try_fast_path(key, value_count * _MEDIAN_SECONDS, run_kernels)
