"""The MCP server, for agents other than DSH's."""
