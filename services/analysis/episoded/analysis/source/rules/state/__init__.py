"""Rules on state keys and settings."""
