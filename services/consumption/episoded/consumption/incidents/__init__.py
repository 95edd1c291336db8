"""Groups alerts into incidents."""
