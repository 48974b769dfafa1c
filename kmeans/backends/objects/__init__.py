"""Items of any type, whose distances are computed by calling the distance function."""
