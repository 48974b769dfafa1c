"""The `Backend` that maps a `Shard`'s arithmetic over chunks, on threads, processes or Dask."""
