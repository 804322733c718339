"""A client that lives in memory: real bytes through a real `Protocol`, with no socket, thread or loop."""

import json
from collections.abc import Callable, Coroutine, Iterable, Mapping
from itertools import count
from typing import Any, TypeVar

from ._base.errors import LocalProtocolError, ResourceNotFound, RpcError
from ._base.json import JsonObject
from ._server.events import Notification, Reply, Request
from ._server.protocol import Protocol
from ._server.server import Server
from ._values.changes import LISTS, Change
from ._values.descriptions import Prompt, Resource, ResourceTemplate, Tool
from ._values.questions import Answer
from ._values.results import Completions, PromptResult, ResourceResult, ToolResult
from ._wire.asking import read_question
from ._wire.codec import read, write
from ._wire.meta import CAPABILITIES, CLIENT_INFO, LOG_LEVEL, SERVER_INFO, VERSION, LogLevel
from ._wire.revisions import COLUMNS

__all__ = ["Client"]

_T = TypeVar("_T")

_INFO = {"name": "sansio_mcp.testing", "version": "1"}
_ANSWERS_ANYTHING: JsonObject = {
    "elicitation": {"form": {}, "url": {}},
    "sampling": {"context": {}, "tools": {}},
    "roots": {},
}


class Client:
    """Talks to a `Server` and returns typed results. A JSON-RPC error is raised as `RpcError`.

    `revision` is the newest that the server has, unless given. `answer(question)` returns the answer to
    each question; with it, the client declares every capability, unless `capabilities` says otherwise.
    `run` runs a coroutine (`asyncio.run`, say), for an async application. `context` goes to the work methods.
    Nothing is sent before the first request.
    """

    notifications: list[dict[str, Any]]
    """Every notification received so far, as JSON. Each request asks for progress."""

    def __init__(
        self,
        server: Server,
        *,
        revision: str | None = None,
        answer: Callable[[Any], object] | None = None,
        capabilities: JsonObject | None = None,
        log_level: LogLevel | None = None,
        context: Any = None,
        run: Callable[[Coroutine[Any, Any, Reply]], Reply] | None = None,
    ) -> None:
        self._protocol = Protocol(server)
        if revision not in (None, *server.revisions):
            raise ValueError(f"The server speaks {server.revisions}. Add {revision!r} to Server(revisions=...).")
        if run is None and server.needs_event_loop():
            raise ValueError("The application is async. Say how to run it: Client(server, run=asyncio.run).")
        self.notifications = []
        self._server = server
        self._revision = COLUMNS[revision or server.revisions[-1]]
        self._answer = answer
        self._capabilities = capabilities if capabilities is not None else _ANSWERS_ANYTHING if answer else {}
        self._log_level = log_level
        self._context = context
        self._run = run
        self._ids = count(1)
        self._owes_handshake = not self._revision.stateless

    def list_tools(self) -> list[Tool]:
        """Every page of `tools/list`."""
        return self._list("tools/list", "tools", Tool)

    def list_resources(self) -> list[Resource]:
        """Every page of `resources/list`."""
        return self._list("resources/list", "resources", Resource)

    def list_resource_templates(self) -> list[ResourceTemplate]:
        """Every page of `resources/templates/list`."""
        return self._list("resources/templates/list", "resourceTemplates", ResourceTemplate)

    def list_prompts(self) -> list[Prompt]:
        """Every page of `prompts/list`."""
        return self._list("prompts/list", "prompts", Prompt)

    def call_tool(self, name: str, arguments: JsonObject | None = None) -> ToolResult:
        """Calls a tool."""
        return self._typed("tools/call", {"name": name, "arguments": arguments or {}}, ToolResult)

    def read_resource(self, uri: str) -> ResourceResult:
        """Reads a resource."""
        return self._typed("resources/read", {"uri": uri}, ResourceResult)

    def get_prompt(self, name: str, arguments: Mapping[str, str] | None = None) -> PromptResult:
        """Gets a prompt."""
        return self._typed("prompts/get", {"name": name, "arguments": arguments or {}}, PromptResult)

    def complete(
        self, target: str, argument: str, value: str, *, arguments: Mapping[str, str] | None = None
    ) -> Completions:
        """Completes an argument. `target` is a URI template if it has a `{`, and else a prompt's name."""
        ref = {"type": "ref/resource", "uri": target} if "{" in target else {"type": "ref/prompt", "name": target}
        params = {"ref": ref, "argument": {"name": argument, "value": value}, "context": {"arguments": arguments or {}}}
        return read(self.request("completion/complete", params)["completion"], Completions, "completion")

    def subscribe(self, uris: Iterable[str] = ()) -> None:
        """Subscribes to changes of every list and of these resources, in its revision's way."""
        if self._revision.stateless:
            wanted = {f"{name}ListChanged": True for name in LISTS} | {"resourceSubscriptions": list(uris)}
            self._exchange("subscriptions/listen", {"notifications": wanted})
        else:
            self.request("ping")
            for uri in uris:
                self.request("resources/subscribe", {"uri": uri})

    def notify(self, change: Change) -> None:
        """Announces a change on the server's side. What this client subscribed to lands in `notifications`."""
        self._receive(self._protocol.notify(change))

    def request(self, method: str, params: JsonObject | None = None) -> dict[str, Any]:
        """Sends any request, answers the questions that it leads to, and returns its result as JSON."""
        result = self._exchange(method, params or {})
        while result.get("resultType") == "input_required":
            responses = {key: self._respond(each) for key, each in result.get("inputRequests", {}).items()}
            retry = {**(params or {}), "inputResponses": responses, "requestState": result["requestState"]}
            result = self._exchange(method, retry)
        return result

    def send(self, data: bytes) -> list[Any]:
        """Sends raw bytes as they are (`b""` ends the input), and returns every message that comes back."""
        written: list[bytes] = []

        def write(outgoing: Reply | Notification) -> None:
            written.append(self._protocol.send(outgoing))

        self._protocol.receive_bytes(data)
        for event in self._protocol.events():
            if isinstance(event, Reply):
                write(event)
            elif isinstance(event, Request):
                write(self._handle(event, write))
        return self._receive(b"".join(written))

    def _handle(self, request: Request, emit: Callable[[Notification], None]) -> Reply:
        if self._run is None:
            return self._server.handle(request, emit, self._context)
        return self._run(self._server.handle_async(request, emit, self._context))

    def _receive(self, data: bytes) -> list[Any]:
        messages = [json.loads(line) for line in data.splitlines()]
        self.notifications += [each for each in messages if "method" in each and "id" not in each]
        return messages

    def _post(self, **members: Any) -> list[Any]:
        return self.send(json.dumps({"jsonrpc": "2.0", **members}).encode() + b"\n")

    def _shake_hands(self) -> None:
        self._owes_handshake = False
        params = {"protocolVersion": self._revision.name, "capabilities": self._capabilities, "clientInfo": _INFO}
        offered = self._exchange("initialize", params)["capabilities"]
        self._post(method="notifications/initialized")
        if self._log_level and "logging" in offered:
            self._exchange("logging/setLevel", {"level": self._log_level})

    def _exchange(self, method: str, params: JsonObject) -> dict[str, Any]:
        """One request's result; empty while it stays open."""
        if self._owes_handshake:
            self._shake_hands()
        id = next(self._ids)
        meta: dict[str, Any] = {"progressToken": id}
        if self._revision.stateless:
            meta |= {VERSION: self._revision.name, CAPABILITIES: self._capabilities, CLIENT_INFO: _INFO}
            meta |= {LOG_LEVEL: self._log_level} if self._log_level else {}
        messages = self._post(id=id, method=method, params={**params, "_meta": {**meta, **params.get("_meta", {})}})
        for message in messages:  # It grows as questions are answered.
            if "error" in message:
                raise _as_raised(message["error"])
            if "result" in message:
                return dict(message["result"])
            if "id" in message:
                messages += self._post(id=message["id"], result=self._respond(message))
        return {}

    def _respond(self, posed: JsonObject) -> dict[str, Any]:
        question = read_question(posed)
        answer = None if self._answer is None else self._answer(question)
        if not isinstance(answer, Answer):
            raise LocalProtocolError(
                f"The server asked {question!r}. Client(answer=...) must return an ElicitationAnswer, "
                f"a SamplingAnswer or a RootsAnswer, not {answer!r}."
            )
        return write(answer, self._revision)

    def _typed(self, method: str, params: JsonObject, kind: type[_T]) -> _T:
        result = self.request(method, params)
        # Without the server's stamp, so that one expected value serves every revision.
        meta = {key: value for key, value in result.get("_meta", {}).items() if key != SERVER_INFO}
        return read({**result, "_meta": meta or None}, kind, "result")

    def _list(self, method: str, member: str, kind: type[_T]) -> list[_T]:
        pages = [self.request(method)]
        while "nextCursor" in pages[-1]:
            pages.append(self.request(method, {"cursor": pages[-1]["nextCursor"]}))
        return [read(each, kind, member) for page in pages for each in page[member]]


def _as_raised(shape: JsonObject) -> RpcError:
    """Revisions give a missing resource different codes. One class lets one test serve them all."""
    error = ResourceNotFound()
    if shape["message"] != error.message:
        return RpcError(**shape)
    error.code, error.data = shape["code"], shape.get("data")
    return error
