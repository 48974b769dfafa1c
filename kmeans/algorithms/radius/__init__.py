"""Clustering by radius: the leader algorithm, with exact nearest-center labels."""
