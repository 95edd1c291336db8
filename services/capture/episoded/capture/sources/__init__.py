"""Live sources: each appends what it receives to the log, unread."""
