"""One call on a model, from the caller's items and options to a result."""
