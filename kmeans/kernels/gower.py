"""The compiled form of `Gower.pairwise`, which gives the same bits."""

import numpy as np
from numpy.typing import NDArray

from kmeans.kernels.jit import kernel, unsigned
from kmeans.protocols import Floats

# Items compared at a time: more fill the SIMD lanes, fewer stay in the L1 cache.
_BLOCK_ITEMS = 128


@kernel
def fill_gower(
    numbers: Floats,
    codes: NDArray[np.uint32],
    center_numbers: Floats,
    center_codes: NDArray[np.uint32],
    spans: Floats,
    weights: Floats,
    missing_code: int,
    penalizes_missing: bool,
    out: Floats,
) -> None:
    """Write the items × centers distances. Inputs are fields × records, with numbers first."""
    totals = np.empty(_BLOCK_ITEMS)
    common_weights = np.empty(_BLOCK_ITEMS)
    for start in range(0, len(out), _BLOCK_ITEMS):
        offset = unsigned(start)
        item_count = unsigned(min(_BLOCK_ITEMS, len(out) - start))
        missing_count = 0
        for field in range(len(numbers)):
            for i in range(item_count):
                missing_count += np.isnan(numbers[field, offset + i])
        for field in range(len(codes)):
            for i in range(item_count):
                missing_count += codes[field, offset + i] == missing_code
        for center in range(out.shape[1]):
            total_weight = 0.0  # The common weight of every item, if none lacks a value.
            for i in range(item_count):
                totals[i] = 0.0
                common_weights[i] = 0.0
            for field in range(len(numbers)):
                weight = weights[field]
                span = spans[field]
                number = center_numbers[field, center]
                is_missing = np.isnan(number)
                if is_missing and not penalizes_missing:
                    continue
                total_weight += weight
                if not (missing_count or is_missing):
                    for i in range(item_count):
                        totals[i] += abs(number - numbers[field, offset + i]) / span * weight
                    continue
                for i in range(item_count):
                    value = numbers[field, offset + i]
                    difference = 1.0 if is_missing else abs(number - value) / span
                    totals[i] += 0.0 if np.isnan(value) else difference * weight
                    common_weights[i] += 0.0 if np.isnan(value) else weight
            for field in range(len(codes)):
                weight = weights[len(numbers) + field]
                center_code = center_codes[field, center]
                if center_code == missing_code and not penalizes_missing:
                    continue
                total_weight += weight
                if not missing_count:
                    for i in range(item_count):
                        totals[i] += 0.0 if codes[field, offset + i] == center_code else weight
                    continue
                for i in range(item_count):
                    code = codes[field, offset + i]
                    present_weight = 0.0 if code == missing_code else weight
                    totals[i] += 0.0 if code == center_code else present_weight
                    common_weights[i] += present_weight
            for i in range(item_count):
                common_weight = common_weights[i] if missing_count else total_weight
                totals[i] = totals[i] / common_weight if common_weight > 0 else 1.0
            for i in range(item_count):
                out[offset + i, center] = totals[i]
