"""Size limits, fixed centers and candidate sites. These searches run on the host."""
