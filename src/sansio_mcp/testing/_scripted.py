"""A server for tests of client code, which answers late, wrongly or not at all."""

import json
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .. import ALL_REVISIONS, Catalog, PromptResult, ResourceResult, RpcError, Server, ServerInfo, ToolResult, to_wire
from .._base.envelope import failure

Action = dict[str, Any] | bytes | ConnectionError | None
"""A message to send; raw bytes to send; the loss of the connection; or None, to pass the request to the server."""
_Plan = list[tuple[float, Action]]  # Each action has its delay, in seconds from the request.


class ScriptedServer:
    """Give it to `Client` or `AsyncClient`. Each method says what happens to one request for `method`, in order.

    `server` gets every message that the script says nothing about. By default it has no tools.
    Times are in seconds after the request, on the client's clock: see `Client.advance`.
    """

    server: Server
    """The server behind the script."""
    received: list[dict[str, Any]]
    """Every message from the client so far, as JSON."""

    def __init__(self, server: Server | None = None) -> None:
        info = ServerInfo("scripted", "1")
        self.server = server or Server(info, Catalog(), revisions=ALL_REVISIONS, capabilities={"tools": {}})
        self.received = []
        self._script: dict[str, deque[Callable[[int], _Plan]]] = {}

    def answer(self, method: str, result: object, *, after: float = 0, progress: Iterable[float] = ()) -> None:
        """Answers with a `ToolResult`, `PromptResult` or `ResourceResult`, any result as JSON, or an `RpcError`.

        It reports progress at each of the times in `progress`.
        """

        def plan(id: int) -> _Plan:
            if isinstance(result, RpcError):
                return [*reports(id), (after, json.loads(failure(id, result)))]
            return [*reports(id), (after, {"jsonrpc": "2.0", "id": id, "result": shape})]

        def reports(id: int) -> _Plan:
            head = {"jsonrpc": "2.0", "method": "notifications/progress"}
            return [(time, {**head, "params": {"progressToken": id, "progress": n}}) for n, time in times]

        if not isinstance(result, ToolResult | PromptResult | ResourceResult | Mapping | RpcError):
            raise TypeError(f"Give this result as the JSON that a server sends, not as a {type(result).__name__}.")
        shape = result if isinstance(result, Mapping | RpcError) else to_wire(result)
        times = list(enumerate(progress, 1))
        self._add(method, plan)

    def delay(self, method: str, seconds: float) -> None:
        """Holds the request back, and then gives it to `server`, whose code runs when the call is `run`."""
        self._add(method, lambda id: [(seconds, None)])

    def drop(self, method: str) -> None:
        """Never answers."""
        self._add(method, lambda id: [])

    def garble(self, method: str, data: bytes = b'{"jsonrpc":"2.0","id":$id,"result":{"', *, after: float = 0) -> None:
        """Answers with these bytes, where `$id` stands for the request's id. By default the answer is cut short."""
        self._add(method, lambda id: [(after, data.replace(b"$id", b"%d" % id))])

    def disconnect(self, method: str, *, after: float = 0) -> None:
        """Closes the connection. Every call fails until the client reconnects."""
        self._add(method, lambda id: [(after, ConnectionError("The server closed the connection"))])

    def _add(self, method: str, plan: Callable[[int], _Plan]) -> None:
        self._script.setdefault(method, deque()).append(plan)


def plan_for(scripted: ScriptedServer, data: bytes) -> _Plan:
    """Gives it a message of the client's, and returns what is to happen."""
    scripted.received.append(message := json.loads(data))
    plans = scripted._script.get(message.get("method")) if "id" in message else None  # noqa: SLF001
    return plans.popleft()(message["id"]) if plans else [(0, None)]
