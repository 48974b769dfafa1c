"""Choosing k and measuring stability: evaluations that need further fits."""
