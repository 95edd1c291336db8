"""The event log, the projector loop and embedded PostgreSQL."""
