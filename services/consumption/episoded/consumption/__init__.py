"""Verdicts, alerts and notifications."""
