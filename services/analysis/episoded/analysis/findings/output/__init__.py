"""The files that an analysis writes."""
