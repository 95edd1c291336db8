"""Rules on timeouts and on the order of concurrent work."""
