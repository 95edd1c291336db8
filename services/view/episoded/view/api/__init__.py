"""The JSON routes and the live stream."""
