"""Compares an episode with another, or with the last intact ones like it."""
