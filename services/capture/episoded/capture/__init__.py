"""Sources into the log, and the log into episodes."""
