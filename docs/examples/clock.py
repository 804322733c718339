"""A whole MCP server: one tool, on stdio."""

from datetime import UTC, datetime

from sansio_mcp import Application, Server, ServerInfo, Tool, ToolResult
from sansio_mcp_adapters import stdio


class Clock(Application):
    def tools(self):
        no_arguments = {"type": "object", "properties": {}, "additionalProperties": False}
        return [Tool("now", "Returns the current UTC time.", no_arguments)]

    def call_tool(self, request, reporter, context):
        return ToolResult.text(datetime.now(UTC).isoformat())


stdio.serve(Server(ServerInfo("clock", "1.0.0"), Clock()))
