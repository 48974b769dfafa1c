"""The back end for dense vectors on a torch device, in device-independent operations."""
