"""Logging calls, log files, and which call wrote which line."""
