"""An episode as a file for another program."""
