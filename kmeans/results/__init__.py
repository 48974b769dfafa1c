"""The result types that the public methods return."""
