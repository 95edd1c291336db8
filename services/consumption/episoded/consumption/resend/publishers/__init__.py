"""A publisher for each kind of broker."""
