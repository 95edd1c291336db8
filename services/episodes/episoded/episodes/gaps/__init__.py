"""Periods in which a source was blind."""
