"""Benchmarks of this library against its peers. Run ``python -m benchmarks --help``."""
