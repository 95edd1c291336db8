"""Declaring tables with SQLAlchemy Core, and running statements on asyncpg."""
