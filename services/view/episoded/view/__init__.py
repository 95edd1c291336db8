"""The HTTP API, the lane view and exports. Reads the public views only."""
