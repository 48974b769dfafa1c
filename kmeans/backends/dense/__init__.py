"""Float vectors under a distance with a `Fold`, computed by compiled kernels."""
