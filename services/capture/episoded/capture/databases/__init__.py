"""The monitor's and PanDA's databases: their rows into the log, and those events into episodes."""
