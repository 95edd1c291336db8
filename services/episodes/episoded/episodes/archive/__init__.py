"""Archived episodes: what stays of them in the log and in the tables, and what goes."""
