"""Reads the monitor's and PanDA's databases, and appends their rows to the log."""
