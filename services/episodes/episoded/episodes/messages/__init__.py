"""Stored messages, their deliveries and their receipts."""
