"""The application under test, and `asgi` and `wsgi`, which serve it with other settings at each path."""

import os
import threading
from contextlib import asynccontextmanager

import anyio

from sansio_mcp import (
    ALL_REVISIONS,
    Catalog,
    FormQuestion,
    InputRequired,
    Limits,
    ListChanged,
    Prompt,
    PromptResult,
    Resource,
    ResourceResult,
    ResourceUpdated,
    Sealer,
    Server,
    ServerInfo,
    Tool,
    ToolResult,
)
from sansio_mcp_adapters import Changes, Workers
from sansio_mcp_adapters.http import Auth, Forbidden, Sessions, Unauthorized
from sansio_mcp_adapters.http.asgi import ASGIApp
from sansio_mcp_adapters.http.wsgi import WSGIApp

PATIENCE = 60
SECRET = "private-detail"
NOTE = "notes://today"
MAX_BODY = 100_000
WORD = FormQuestion("A word?", {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]})
MIRRORED = {
    "region": {"type": "string", "x-mcp-header": "Region"},
    "dry": {"type": "boolean", "x-mcp-header": "Dry"},
    "page": {"type": "object", "properties": {"size": {"type": "integer", "x-mcp-header": "Size"}}},
}


class Unusual(BaseException):
    pass


FAILURES = {"error": RuntimeError, "exit": SystemExit, "base": Unusual, "interrupt": KeyboardInterrupt}

changes = Changes()
_marks = set()
_marking = threading.Condition()


def mark(name):
    """Marks are how a test and a tool, perhaps in two processes, wait for each other."""
    with _marking:
        _marks.add(name)
        _marking.notify_all()


def is_marked(name, within=0):
    with _marking:
        return _marking.wait_for(lambda: name in _marks, within)


class Site(Catalog):
    def call_tool(self, request, reporter, context):
        text = request.arguments.get("text", "")
        match request.name:
            case "whoami":
                text = str(context)
            case "count":
                for done in (1, 2, 3):
                    reporter.progress(done, 3, text)
            case "log":
                reporter.log("info", "minor")
                reporter.log("error", "major")
            case "hold" | "flood" | "hang":
                for _ in self.holding(request, reporter):
                    is_marked(f"{text} released", 0.005)
            case "fail":
                raise FAILURES[text](SECRET)
            case "interview":
                said = [
                    *(request.state or []),
                    [os.getpid(), [each.content["word"] for each in request.answers.values()]],
                ]
                return (
                    InputRequired({"it": WORD}, state=said) if len(said) < 3 else ToolResult.structured({"said": said})
                )
            case "fork":
                if (child := os.fork()) == 0:
                    if text == "exit":
                        raise SystemExit(3)
                else:
                    text = str(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            case "mark":
                mark(text)
            case "await":
                text = str(is_marked(text, PATIENCE))
            case "announce":
                changes.announce(ResourceUpdated(text) if text else ListChanged("tools"))
        return ToolResult.text(text)

    def holding(self, request, reporter):
        """Yields until released or, unless it is to hang, cancelled."""
        key, done = request.arguments["text"], 1
        reporter.progress(done, message=str(os.getpid()))
        mark(f"{key} started")
        try:
            while not is_marked(f"{key} released") and (request.name == "hang" or not reporter.cancelled):
                if request.name == "flood":
                    reporter.progress(done := done + 1, message="x" * 500_000)
                yield
        finally:
            mark(f"{key} cancelled" if reporter.cancelled else f"{key} finished")

    def read_resource(self, request, reporter, context):
        return ResourceResult.text(request.uri, "A note.")

    def get_prompt(self, request, reporter, context):
        return PromptResult.text("Hello.")


class AsyncSite(Site):
    async def call_tool(self, request, reporter, context):
        if request.name == "hold":
            steps = self.holding(request, reporter)
            try:
                for _ in steps:
                    await anyio.sleep(0.005)
            finally:
                steps.close()
            return ToolResult.text(request.arguments["text"])
        return super().call_tool(request, reporter, context)


class BrokenList(Site):
    def tools(self):
        raise RuntimeError(SECRET)

    def prompts(self):
        raise Unusual(SECRET)


def broken_scope(request, context):
    raise RuntimeError(SECRET)


def authenticate(headers):
    match token := headers.get("authorization", "").removeprefix("Bearer "):
        case "ada" | "ada-renewed" | "bob":
            return token.removesuffix("-renewed")
        case "guest":
            raise Forbidden("Guests may not", scopes=["notes:read", "notes:write"])
        case _ if token in FAILURES:
            raise FAILURES[token](SECRET)
    raise Unauthorized(f"Unknown token {token}")


AUTH = Auth(
    authenticate,
    str,
    resource="https://notes.example/mcp",
    authorization_servers=["https://login.example"],
    scopes=["notes:read"],
)
NAMES = ["echo", "whoami", "count", "log", "hold", "flood", "hang", "fail", "interview", "mark", "await", "announce"]
TOOLS = [Tool(name, None, {"type": "object"}) for name in NAMES]
TOOLS.append(Tool("fork", None, {"type": "object"}))
TOOLS.append(Tool("route", None, {"type": "object", "properties": MIRRORED}))


def make_server(kind=Site, **settings):
    usual = {
        "revisions": ALL_REVISIONS,
        "capabilities": {"logging": {}, "tools": {"listChanged": True}, "resources": {"subscribe": True}},
        "sealer": Sealer([b"all that the test's workers share"]),
        "limits": Limits(message_bytes=MAX_BODY),
    }
    site = kind(tools=TOOLS, resources=[Resource(NOTE, "note")], prompts=[Prompt("greet")])
    return Server(ServerInfo("site", "1"), site, **usual | settings)


def _routes(app):
    usual = {"changes": changes, "keep_alive": 0.05}
    return {
        "/mcp": app(make_server(), **usual),
        "/tight": app(make_server(), max_requests=2, max_streams=2, **usual),
        "/single": app(make_server(), max_requests=1, **usual),
        "/auth": app(make_server(), auth=AUTH),
        "/broken-list": app(make_server(BrokenList)),
        "/broken-scope": app(make_server(scope=broken_scope)),
    }


_wsgi_routes = _routes(WSGIApp)
_asgi_routes = _routes(ASGIApp) | {
    "/async": ASGIApp(make_server(AsyncSite)),
    "/impatient": ASGIApp(make_server(), max_requests=1, stall_timeout=0.3),
    "/hasty": ASGIApp(make_server(), question_timeout=0.1, sessions=Sessions()),
    "/sessions": ASGIApp(make_server(), sessions=Sessions(), changes=changes),
    "/crowded": ASGIApp(make_server(), sessions=Sessions(), auth=AUTH, max_requests=1, workers=Workers(1)),
}


async def asgi(scope, receive, send):
    await _asgi_routes.get(scope.get("path"), _asgi_routes["/mcp"])(scope, receive, send)


def wsgi(environ, start_response):
    return _wsgi_routes.get(environ["PATH_INFO"], _wsgi_routes["/mcp"])(environ, start_response)


def unwinding():
    """An app whose scope takes a while to leave."""

    @asynccontextmanager
    async def scope(request, context):
        try:
            yield context
        finally:
            await anyio.sleep(0.05)
            print("The scope was left.", flush=True)

    return ASGIApp(make_server(AsyncSite, scope=scope))


def mounted():
    from starlette.applications import Starlette
    from starlette.routing import Route

    app = unwinding()
    return Starlette(routes=[Route("/mcp", app)], lifespan=app.lifespan)
