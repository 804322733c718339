"""A `Server` as the target. Real messages pass, through queues, to the same adapters that would serve a stream."""

import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

from sansio_mcp import Request, Server
from sansio_mcp.client import Outgoing

from .._io.workers import SHARED_WORKERS
from ..driver import drive
from ..pump import Pump
from ._session import Mailbox, Session, Transport

_Put = Callable[[bytes | None], object]  # Takes a message for the server, or None as the end of its input.

_UNWIND_SECONDS = 2.0


class InMemory(Transport):
    def __init__(self, server: Server, options: dict[str, Any], session: Session) -> None:
        self._server = server
        self._options = {**options, "whole_messages": True, "grace": 0}
        self._session, self._waiting = session, session.waiting
        self._put: _Put = bool
        self._ended = self._waiting.signal()

    def start(self) -> None:
        self._put(None)
        self._ended = self._waiting.signal()
        if self._waiting.is_async:
            inbox: Mailbox[bytes | None] = Mailbox(self._waiting)
            self._waiting.spawn(self._drive, inbox.take, self._ended.set)
            self._put = inbox.put
        else:
            start = self._start_loop if self._server.needs_event_loop() else self._start_pump
            self._put = start(self._ended.set)

    def send(self, outgoing: Outgoing) -> None:
        self._put(outgoing.data)

    async def close(self) -> None:
        self._put(None)
        await self._ended.wait(_UNWIND_SECONDS)

    def _deliver(self, message: bytes) -> None:
        self._session.protocol.receive_message(message)
        self._session.advance()

    async def _drive(self, receive: Callable[[], Awaitable[bytes | None]], ended: Callable[[], None]) -> None:
        async def send(message: bytes) -> None:
            self._waiting.soon(partial(self._deliver, message))

        try:
            await drive(self._server, receive, send, **self._options)
        finally:
            self._waiting.soon(ended)

    def _start_loop(self, ended: Callable[[], None]) -> _Put:
        """The blocking client has no event loop, so an async application gets one of its own."""
        import asyncio

        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(self._drive(inbox.get, ended))

        loop = asyncio.new_event_loop()
        inbox: asyncio.Queue[bytes | None] = asyncio.Queue()
        threading.Thread(target=run, name="sansio-mcp server", daemon=True).start()
        return lambda message: loop.call_soon_threadsafe(inbox.put_nowait, message)

    def _start_pump(self, ended: Callable[[], None]) -> _Put:
        def run() -> None:
            while not pump.is_done:
                with suppress(Empty):
                    if (message := inbox.get(timeout=pump.seconds_to_wait(monotonic()))) is None:
                        pump.end_input()
                    elif message:
                        pump.receive(message)
                for event in pump.events(monotonic()):
                    if isinstance(event, Request):
                        SHARED_WORKERS.submit(partial(pump.run, event))
                while message := pump.output():
                    self._waiting.soon(partial(self._deliver, message))
                    pump.written(len(message))
            self._waiting.soon(ended)

        inbox: SimpleQueue[bytes | None] = SimpleQueue()
        pump = Pump(self._server, wake=partial(inbox.put, b""), **self._options)
        threading.Thread(target=run, name="sansio-mcp server", daemon=True).start()
        return inbox.put
