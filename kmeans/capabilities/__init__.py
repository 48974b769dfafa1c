"""What a distance and a centroid declare, looked up once."""
