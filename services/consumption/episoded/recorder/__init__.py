"""Runs inside agents and reports what they consume."""
