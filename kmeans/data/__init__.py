"""Reading and checking what the caller gives: items in any container, and weights."""
