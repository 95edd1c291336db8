"""Which values of a message are its type, episode, sender and time."""
