"""The daemon's HTTP server, its access check and its metrics."""
