"""Tells people of alerts: the log, and Apprise URLs through an outbox."""
