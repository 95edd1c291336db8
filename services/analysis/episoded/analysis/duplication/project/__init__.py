"""The scanned project: its descriptor, its files, and the layer of each."""
