"""A read-only MCP server over the views. Only `server` and `endpoint` use the SDK, which is slow to load."""
