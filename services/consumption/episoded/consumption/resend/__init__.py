"""Publishes lost messages again. Nothing else in episoded publishes to a bus."""
