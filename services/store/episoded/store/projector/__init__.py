"""Applies the log to the projections, and rebuilds them."""
