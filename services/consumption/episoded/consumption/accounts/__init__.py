"""Keeps the account of each episode: its counts, its absent agents and its integrity."""
