"""The echo tool as a `Catalog`, for every server of ours."""

from sansio_mcp import Catalog, Server, ServerInfo, Tool, ToolResult

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


class Echo(Catalog):
    def call_tool(self, request, reporter, context):
        return ToolResult.text(request.arguments["text"])


class AsyncEcho(Catalog):
    async def call_tool(self, request, reporter, context):
        return ToolResult.text(request.arguments["text"])


def server_of(application):
    return Server(ServerInfo("echo", "1.0.0"), application)


def echo_server(catalog_class, names=("echo",)):
    return server_of(catalog_class(tools=[Tool(name, "Returns its text.", SCHEMA) for name in names]))
