"""Finds labels, tab ids, routes and message types in text."""
