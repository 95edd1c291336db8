"""The work behind the commands: import, backfill, health, backup and archive."""
