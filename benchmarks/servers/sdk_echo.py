"""The echo tool on the official Python SDK's low-level server."""

from mcp.server.lowlevel import Server
from mcp_types import CallToolResult, ListToolsResult, TextContent, Tool

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOLS = ListToolsResult(tools=[Tool(name="echo", description="Returns its text.", input_schema=SCHEMA)])


async def list_tools(context, params):
    return TOOLS


async def call_tool(context, params):
    return CallToolResult(content=[TextContent(type="text", text=params.arguments["text"])])


# Without get_tool_input_schema, each HTTP call would also run list_tools, to check its headers.
server = Server("echo", on_call_tool=call_tool, on_list_tools=list_tools, get_tool_input_schema={"echo": SCHEMA}.get)
server.middleware.clear()  # By default it opens an OpenTelemetry span for each message.
