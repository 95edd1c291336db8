"""Writes the log, and nothing else. Each source has a folder."""
