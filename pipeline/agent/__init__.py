"""The tools that an agent calls, through DSH's plugin or MCP."""
