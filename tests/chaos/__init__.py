"""Kills and freezes the daemon, the database and the broker under load, and checks the record."""
