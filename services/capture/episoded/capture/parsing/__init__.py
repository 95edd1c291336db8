"""JSON, times and names as other programs write them. Pure."""
