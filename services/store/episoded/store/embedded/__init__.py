"""A PostgreSQL server of our own, for use where no database is configured."""
