"""Messages that name no episode, and join one by a link, a recorded cause, or as the copy of another."""
