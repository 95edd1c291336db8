"""Serves the page, its script and its style."""
