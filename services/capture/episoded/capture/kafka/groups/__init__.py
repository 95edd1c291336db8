"""Watches the consumer groups that read the recorded topics, without joining them."""
