"""Turns events into messages, records and rows. Pure: no clock and no database."""
