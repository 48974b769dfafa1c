"""Features of the target CPU."""

import numba
from llvmlite import binding

_config = vars(numba.config)  # Its settings are set at import, so they have no types.


def _get_features() -> str:
    """The CPU features that numba compiles for, in LLVM's notation."""
    if _config["CPU_FEATURES"] is not None:
        return str(_config["CPU_FEATURES"])
    try:
        features = binding.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot detect them on this platform.
        return ""
    return ",".join(
        f"+{name}"
        for name, is_present in sorted(features.items())
        if is_present and (_config["ENABLE_AVX"] or not name.startswith("avx"))
    )


TARGET = (
    binding.get_process_triple(),
    _config["CPU_NAME"] or binding.get_host_cpu_name(),
    _get_features(),
)
"""The target triple, CPU name and CPU features, with numba's settings applied."""

_FEATURES = TARGET[2].split(",")

REGISTER_BYTES = 64 if "+avx512bw" in _FEATURES else 32

PAIR_PRODUCTS = (
    "llvm.x86.avx512.pmaddw.d.512"
    if REGISTER_BYTES == 64
    else "llvm.x86.avx2.pmadd.wd"
    if "+avx2" in _FEATURES
    else None
)
"""The intrinsic that multiplies int16 lanes and adds adjacent products, if available."""

PERMUTE = (
    {32: "llvm.x86.avx512.vpermi2var.ps.512", 64: "llvm.x86.avx512.vpermi2var.pd.512"}
    if REGISTER_BYTES == 64
    else {}
)
"""The two-register permute intrinsics, if available, keyed by float bit width."""
