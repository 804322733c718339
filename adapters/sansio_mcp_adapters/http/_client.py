"""The client of one exchange, as a web stack's functions reach it: every wait on them has a time limit."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from attrs import evolve

from .._io.files import note_failure
from .._io.runtime import Runtime
from ._exchange import Exchange
from ._responses import Response

Read = Callable[[], Awaitable[bytes]]
Begin = Callable[[Response], Awaitable[object]]
Write = Callable[[bytes, bool], Awaitable[object]]
HasLeft = Callable[[], Awaitable[bool]]

# A web server takes a write of any size at once, and would hold all of it for a client that does not read.
PIECE_BYTES = 256 * 1024
_FAREWELL_SECONDS = 1.0
_GLANCE_SECONDS = 0.2


class Client:
    """One that has left is still sent its response, since middleware raises if there is none.

    Only a write that fails or stalls is the last.
    """

    has_begun = False
    _is_broken = False
    _on_departure: Callable[[], object] | None = None

    def __init__(self, runtime: Runtime, timeout: float, body: bytes | Read, begin: Begin, write: Write | None) -> None:
        self._runtime, self._timeout, self._body, self._begin, self._write = runtime, timeout, body, begin, write

    async def read_body(self, exchange: Exchange) -> None:
        if not callable(self._body):
            return exchange.receive(self._body)
        try:
            await self._runtime.within(self._timeout, _read_pieces(self._body, exchange))
        except TimeoutError:
            exchange.refuse_body(408, f"the body did not arrive within the limit of {self._timeout} seconds")

    async def glance_at_body(self) -> bytes:
        """Its first piece, if that is about to come."""
        if not callable(self._body):
            return self._body
        with suppress(Exception):
            return bytes(await self._runtime.within(_GLANCE_SECONDS, _call(self._body)))
        return b""

    def watch(self, has_left: HasLeft | None, on_departure: Callable[[], object]) -> None:
        async def wait(has_left: HasLeft) -> None:
            try:
                if not await has_left():
                    return
            except Exception as error:
                note_failure(error, "watching for a client's departure")
            on_departure()

        self._on_departure = on_departure
        if self._is_broken:
            on_departure()
        elif has_left is not None:
            self._runtime.spawn(wait, has_left)

    async def begin(self, response: Response) -> None:
        self.has_begun = True
        if len(response.body) <= PIECE_BYTES or self._write is None:
            return await self._send(response.continues, self._begin, response)
        await self._send(True, self._begin, evolve(response, body=response.body[:PIECE_BYTES], continues=True))
        await self.write(response.body[PIECE_BYTES:], more=response.continues)

    async def write(self, data: bytes, *, more: bool) -> None:
        assert self._write is not None  # Or no response would continue.
        for start in range(0, len(data), PIECE_BYTES):
            has_more = more or start + PIECE_BYTES < len(data)
            await self._send(has_more, self._write, data[start : start + PIECE_BYTES], has_more)

    async def say_farewell(self, data: bytes) -> None:
        self._timeout = _FAREWELL_SECONDS
        with self._runtime.shielded():
            await self.write(data, more=False)

    async def _send(self, more: bool, send: Callable[..., Awaitable[object]], *arguments: Any) -> None:
        if self._is_broken:
            return
        try:
            await self._runtime.within(self._timeout, (self._call_apart if more else _call)(send, *arguments))
        except Exception as error:
            # ASGI 2.4 says by an OSError that the client has gone, and TimeoutError is one too.
            # Some servers raise errors of their own instead, so those get one line and no traceback.
            if not isinstance(error, OSError):
                logging.getLogger("sansio_mcp").warning("Gave up a response, as sending it raised %r", error)
            self._is_broken = True
            if self._on_departure is not None:
                self._on_departure()

    async def _call_apart(self, function: Callable[..., Awaitable[object]], *arguments: Any) -> None:
        """In a task that can be left behind: some servers shield their writes from a timeout."""
        done, failures = self._runtime.event(), []

        async def call() -> None:
            try:
                await function(*arguments)
            except Exception as error:
                failures.append(error)
            done.set()

        self._runtime.spawn(call)
        await done.wait()
        if failures:
            raise failures.pop()


async def _call(function: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
    """`within` needs a coroutine, and a web stack's function may return any awaitable."""
    return await function(*arguments)


async def _read_pieces(read: Read, exchange: Exchange) -> None:
    while True:
        try:
            data = await read()
        except Exception:  # Each web stack has its own for this.
            exchange.refuse_body(400, "the body was cut short")
        if not data:
            return
        exchange.receive(data)
