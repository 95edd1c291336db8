"""What the code does, in the terms of the method: entries, state, boundaries, messages and logs."""
