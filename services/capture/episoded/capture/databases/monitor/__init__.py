"""The testbed monitor's database."""
