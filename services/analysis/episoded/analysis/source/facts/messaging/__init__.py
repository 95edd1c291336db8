"""Sends, subscriptions and message handlers."""
