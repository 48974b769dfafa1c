"""Makes up for two ways in which Wine is not Windows, in each process that the tests start."""

import _winapi
import time

# Wine 8 aborts on this call, which shutil can do without.
vars(_winapi).pop("CopyFile2", None)
# Dask waits until it reads the same time five times, which takes a clock as coarse as Windows'.
time.time = lambda now=time.time_ns: now() // 1_000_000 / 1000
