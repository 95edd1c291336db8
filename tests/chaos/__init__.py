"""Strikes the daemon, its clock, the database and the broker under load, and checks the record."""
