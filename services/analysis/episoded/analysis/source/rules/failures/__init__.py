"""Rules on failures that are not reported."""
