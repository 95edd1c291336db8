"""Python source as data: its files, names, values and calls. Nothing of it is imported or run."""
