"""Moves old events out of the log, into files from which `import` brings them back."""
