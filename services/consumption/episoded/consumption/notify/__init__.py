"""Sends notices of alerts: to the log, and through an outbox to Apprise URLs."""
