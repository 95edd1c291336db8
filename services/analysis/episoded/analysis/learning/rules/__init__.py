"""What can be expected of messages whose type and episode are known."""
