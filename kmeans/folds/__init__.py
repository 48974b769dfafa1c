"""Symbolic analysis of a `Fold`. Nothing here imports numba."""
