"""What agents report of themselves, and the sessions that follow from it."""
