"""The alerts, accounts and progress that stay when episodes are archived, and the rows that go."""
