"""Compiled code: arrays in, arrays out. Only `flow_network` and `deferral` need no numba."""

import threading

TIE_TOLERANCE = 1e-12
"""Relative. Weights such as 0.1 tie in exact arithmetic, but their float sums differ by rounding.

The kernels and their NumPy forms share it, so that they select the same median or mode.
"""

compiling = threading.Event()
"""Set while a kernel is being compiled, for the progress bar to display."""
