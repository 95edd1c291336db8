"""Recordings: reading them into events, and writing events back."""
