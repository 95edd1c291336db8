"""What agents and the broker report, and the sessions that follow from it."""
