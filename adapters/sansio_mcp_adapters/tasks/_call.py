"""Calls the unchanged tool through a `Protocol` of its own, so that all the engine's rules apply to it."""

import json
from collections.abc import Callable
from threading import Lock
from typing import Any

from attrs import evolve

from sansio_mcp import CallTool, ErrorCode, Notification, Protocol, Reply, Request, Sealer, Server

from .._io.runtime import ThreadCall, current_runtime
from .._io.workers import Workers
from ._book import TaskLimits
from ._loops import AsyncioLoop, Origin

_MESSAGE_LENGTH = 1000

# A task's `requestState` never leaves the store, and any process must open it: so it needs no secret and no expiry.
_OPEN_SEALER = Sealer([bytes(32)], clock=lambda: 0)


def for_tasks(server: Server, limits: TaskLimits) -> Server:
    """The server that runs a task's call. Observers have seen the client's request, and do not see it twice."""
    room = evolve(server.limits, message_bytes=2 * (limits.call_bytes + limits.result_bytes))
    return evolve(server, observers=(), sealer=_OPEN_SEALER, limits=room)


class Call:
    """`run` has a thread to itself. Any other thread may read `progress`, and `cancel`."""

    def __init__(self, server: Server, caller: str | None, limits: TaskLimits, workers: Workers) -> None:
        self.is_cancelled = False
        self._server, self._limits, self._workers = server, limits, workers
        self._protocol = Protocol(server, caller=caller)
        self._lock = Lock()  # Guards the protocol.
        self._report: Notification | None = None
        self._message: str | None = None
        self._interrupt: Callable[[], object] | None = None

    def run(self, params: dict[str, Any], origin: Origin) -> dict[str, Any] | None:
        """The JSON-RPC response. None if the call was cancelled, or its event loop ended."""
        with self._lock:
            message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            self._protocol.receive_message(json.dumps(message, separators=(",", ":")).encode())
        while True:
            with self._lock:
                event = next(self._protocol.events(), None)
            reply = self._handle(event, origin) if isinstance(event, Request) else event
            if not isinstance(reply, Reply):
                return None
            with self._lock:
                written = self._protocol.send(reply)
            if len(written) > self._limits.result_bytes:
                text = f"The tool ran, but its result is too large: the limit is {self._limits.result_bytes} bytes"
                return {"error": {"code": ErrorCode.INTERNAL_ERROR, "message": text}}
            if written:  # The reply of the server's `lists` writes nothing, and the call itself comes next.
                return dict(json.loads(written))

    def progress(self) -> str | None:
        """The latest report, in words."""
        with self._lock:
            if self._report is not None and (written := self._protocol.send(self._report)):
                report = json.loads(written)["params"]
                figures = " of ".join(str(report[name]) for name in ("progress", "total") if name in report)
                self._message = (report.get("message") or figures)[:_MESSAGE_LENGTH]
            return self._message

    def cancel(self) -> None:
        with self._lock:
            self.is_cancelled = True
            self._protocol.close()
        if self._interrupt is not None:
            self._interrupt()

    def _keep_report(self, notification: Notification) -> None:
        if notification.progress is not None:
            self._report = notification

    def _handle(self, request: Request, origin: Origin) -> Reply | None:
        server = self._server
        is_plain = server.scope is None and isinstance(request, CallTool) and server.application.blocks(request)
        if is_plain or (origin.loop is None and not server.needs_event_loop()):
            return server.handle(request, self._keep_report, origin.context)
        replies: list[Reply] = []
        (origin.loop or AsyncioLoop()).run(lambda: self._handle_async(request, origin.context, replies.append))
        return replies[0] if replies else None

    async def _handle_async(self, request: Request, context: Any, deliver: Callable[[Reply], None]) -> None:
        async def to_thread(function: Callable[[], Any]) -> Any:
            call = ThreadCall(runtime, self._workers, function)
            try:
                return await call.result()
            finally:
                await call.outlast()

        async def work() -> None:
            try:
                deliver(await self._server.handle_async(request, self._keep_report, context, to_thread=to_thread))
            finally:
                ended.set()

        async with current_runtime() as runtime:  # Leaving it cancels the work.
            ended = runtime.event()
            self._interrupt = lambda: runtime.call_soon(ended.set)
            if not self.is_cancelled:
                runtime.spawn(work)
                await ended.wait()
