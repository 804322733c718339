"""Small words for writing a test as a conversation."""

import json

from sansio_mcp import ALL_REVISIONS, Catalog, Protocol, Request, Server, ServerInfo, Tool, ToolResult
from sansio_mcp.testing import Client

INFO = ServerInfo("test", "1.0")
ANYTHING = {"type": "object"}
TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
ANSWERS_ALL = {"elicitation": {"form": {}, "url": {}}, "sampling": {"tools": {}}, "roots": {}}
MODERN = {VERSION: "2026-07-28", CAPABILITIES: ANSWERS_ALL}
BOTH_ERAS = ["2025-11-25", "2026-07-28"]


def line(**members):
    return json.dumps({"jsonrpc": "2.0", **members}).encode() + b"\n"


def request(id, method, **params):
    return line(id=id, method=method, params=params)


def ping(id):
    return line(id=id, method="ping")


def call(id, name="work", arguments=None, **params):
    return request(id, "tools/call", name=name, arguments=arguments or {}, **params)


def cancel(id, **params):
    return line(method="notifications/cancelled", params={"requestId": id, **params})


def initialize(revision="2025-06-18", capabilities=ANSWERS_ALL):
    info = {"name": "client", "version": "0"}
    return request("init", "initialize", protocolVersion=revision, capabilities=capabilities, clientInfo=info)


def parse(data):
    return [json.loads(each) for each in data.decode().splitlines()]


class OneTool(Catalog):
    """A tool named `work` that does what the test says."""

    def __init__(self, work=None, schema=ANYTHING, **options):
        super().__init__(tools=[Tool("work", "Works.", schema, **options)])
        self.work = work or (lambda request, reporter: ToolResult.text(json.dumps(request.arguments)))

    def call_tool(self, request, reporter, context):
        return self.work(request, reporter)


def server_of(application=None, **options):
    return Server(INFO, application or OneTool(), **{"revisions": ALL_REVISIONS, **options})


def client_of(work, revision=None, **options):
    return Client(server_of(OneTool(work)), revision=revision, **options)


def answers_to(data, server=None):
    return Client(server or server_of()).send(data)


def error_of(data, server=None):
    """The one error that these bytes get, as (id, code, message)."""
    (message,) = answers_to(data, server)
    return message.get("id", "absent"), message["error"]["code"], message["error"]["message"]


def events_of(protocol, data):
    protocol.receive_bytes(data)
    return list(protocol.events())


def open_call(server=None, **params):
    """A protocol with one call in flight, and that call."""
    protocol = Protocol(server or server_of())
    (event,) = events_of(protocol, call(1, **params))
    assert isinstance(event, Request)
    return protocol, event
