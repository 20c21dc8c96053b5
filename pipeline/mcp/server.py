"""Serves the agent's read-only tools on standard input and output."""

import asyncio
from typing import Any

from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from pipeline import __version__
from pipeline.agent.context import AgentContext
from pipeline.agent.tools import TOOLS
from pipeline.archive.ownership import open_store
from pipeline.notices.errors import ColdstoreError, InvalidInputError, describe_error
from pipeline.policy.layers import GlobalOptions

_TOOLS = {tool.name: tool for tool in TOOLS if tool.read_only}
_READ_ONLY = types.ToolAnnotations(read_only_hint=True, open_world_hint=False)


def serve_stdio(options: GlobalOptions, cwd: str) -> None:
    """Serve MCP until standard input closes. `cwd` is the agent's directory, to which agentScope applies."""

    def run_tool(name: str, arguments: dict[str, Any]) -> str:
        if name not in _TOOLS:
            raise InvalidInputError(f"There is no such tool. There are {' and '.join(_TOOLS)}.")
        # The store is opened for each call, so that a change to agentScope applies immediately.
        return _TOOLS[name].call_tool(AgentContext(open_store(options), cwd), arguments)

    async def list_tools(_context: Any, _page: Any) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(name=name, description=tool.description, input_schema=tool.schema, annotations=_READ_ONLY)
                for name, tool in _TOOLS.items()
            ]
        )

    async def call_tool(_context: Any, request: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            text, failed = await asyncio.to_thread(run_tool, request.name, request.arguments or {}), False
        except (ColdstoreError, OSError) as error:
            text, failed = describe_error(error), True
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=failed)

    async def run_server() -> None:
        server = Server("coldstore", version=__version__, on_list_tools=list_tools, on_call_tool=call_tool)
        async with stdio_server() as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    asyncio.run(run_server())
