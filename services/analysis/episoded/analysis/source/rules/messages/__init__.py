"""Rules on what senders and handlers expect of each other."""
