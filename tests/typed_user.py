"""A user's code, for mypy --strict. Each `type: ignore` marks a mistake that our types must catch."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sansio_mcp import (
    Application,
    CallTool,
    EndOfInput,
    InputRequired,
    Protocol,
    ReadResource,
    Reply,
    Reporter,
    Request,
    RequestCancelled,
    ResourceResult,
    RootsQuestion,
    Sealer,
    Server,
    ServerInfo,
    TextContent,
    Tool,
    ToolResult,
)
from sansio_mcp.testing import Client
from sansio_mcp_adapters import Changes, stdio
from sansio_mcp_adapters.asyncio import serve
from sansio_mcp_adapters.http.asgi import ASGIApp
from sansio_mcp_adapters.http.wsgi import WSGIApp


class Mixed(Application):
    def tools(self) -> list[Tool]:
        return [Tool("t", "T", {"type": "object"})]

    async def call_tool(self, request: CallTool, reporter: Reporter, context: int) -> ToolResult | InputRequired:
        reporter.log("loud", 1)  # type: ignore[arg-type]
        return ToolResult([TextContent("a")]) if request.answers else InputRequired({"roots": RootsQuestion()})

    def read_resource(self, request: ReadResource, reporter: Reporter, context: Any) -> ResourceResult:
        return ResourceResult.text(request.uri, request.variables["name"])


@contextmanager
def scope(request: Request, context: None) -> Iterator[int]:
    yield 1


async def use(data: bytes) -> None:
    server = Server(ServerInfo("s", "1"), Mixed(), scope=scope, sealer=Sealer([data]), revisions=["2026-07-28"])
    protocol = Protocol(server)
    for event in protocol.events():
        match event:
            case Reply():
                data += protocol.send(event)
            case CallTool():
                event.reply(ResourceResult.text("a:b", "c"))  # type: ignore[arg-type]
                event.reply(ToolResult(["text"]))  # type: ignore[list-item]
            case Request():
                data += protocol.send(await server.handle_async(event, protocol.send, to_thread=asyncio.to_thread))
            case RequestCancelled(request):
                protocol.send(request)  # type: ignore[arg-type]
            case EndOfInput():
                break
    assert Client(server, run=asyncio.run).call_tool("t").joined_text.startswith("a")
    stdio.serve(server, changes=Changes())
    await serve(server, grace=1)
    await serve(server, grace="long")  # type: ignore[arg-type]
    ASGIApp(lambda context: server, origins=["https://example.com"])
    WSGIApp(server, max_requests=5)
