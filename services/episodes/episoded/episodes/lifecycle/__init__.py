"""Which episode each message belongs to, and each episode's totals and status."""
