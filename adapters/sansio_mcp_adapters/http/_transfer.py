"""Reads one request's body and writes its response through a web stack's functions, with a timeout on each wait."""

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
_CUT_SHORT_SECONDS = 0.05
_LAST_WRITE_SECONDS = 1.0
_PEEK_SECONDS = 0.2


class Transfer:
    """Writing stops only once a write fails or stalls: middleware raises if a client that left gets no response."""

    def __init__(self, runtime: Runtime, timeout: float, body: bytes | Read, begin: Begin, write: Write | None) -> None:
        self._runtime, self._timeout = runtime, timeout
        self._body, self._begin, self._write = body, begin, write
        self.has_begun = self._is_broken = False
        self._on_disconnect: Callable[[], object] | None = None

    async def read_body(self, exchange: Exchange) -> None:
        if not callable(self._body):
            return exchange.receive(self._body)
        try:
            await self._runtime.within(self._timeout, _read_pieces(self._runtime, self._body, exchange))
        except TimeoutError:
            exchange.refuse_body(408, f"the body did not arrive within the limit of {self._timeout} seconds")

    async def peek_at_body(self) -> bytes:
        """The body's first piece, if it arrives promptly."""
        if not callable(self._body):
            return self._body
        read, piece = self._body, bytearray()

        async def peek() -> None:
            piece.extend(await read())

        with suppress(Exception):
            await self._runtime.within(_PEEK_SECONDS, peek())
        return bytes(piece)

    def watch(self, has_left: HasLeft | None, on_disconnect: Callable[[], object]) -> None:
        async def wait(has_left: HasLeft) -> None:
            try:
                if not await has_left():
                    return
            except Exception as error:
                note_failure(error, "watching for a client's disconnection")
            on_disconnect()

        self._on_disconnect = on_disconnect
        if self._is_broken:
            on_disconnect()
        elif has_left is not None:
            self._runtime.spawn(wait, has_left)

    def begin(self, response: Response) -> Awaitable[None]:
        self.has_begun = True
        if len(response.body) <= PIECE_BYTES or self._write is None:
            return self._send(response.continues, self._begin, response)
        return self._begin_in_pieces(response)

    async def _begin_in_pieces(self, response: Response) -> None:
        await self._send(True, self._begin, evolve(response, body=response.body[:PIECE_BYTES], continues=True))
        await self.write(response.body[PIECE_BYTES:], more=response.continues)

    async def write(self, data: bytes, *, more: bool) -> None:
        assert self._write is not None  # Or no response would continue.
        for start in range(0, len(data), PIECE_BYTES):
            has_more = more or start + PIECE_BYTES < len(data)
            await self._send(has_more, self._write, data[start : start + PIECE_BYTES], has_more)

    async def write_last(self, data: bytes) -> None:
        self._timeout = _LAST_WRITE_SECONDS
        with self._runtime.shielded():
            await self.write(data, more=False)

    async def _send(self, more: bool, send: Callable[..., Awaitable[object]], *arguments: Any) -> None:
        if self._is_broken:
            return
        try:
            sending = self._call_in_task(send, *arguments) if more else send(*arguments)
            await self._runtime.within(self._timeout, sending)
        except Exception as error:
            # ASGI 2.4 says by an OSError that the client has gone, and TimeoutError is one too.
            # Some servers raise errors of their own instead, so those get one line and no traceback.
            if not isinstance(error, OSError):
                logging.getLogger("sansio_mcp").warning("Gave up a response, as sending it raised %r", error)
            self._is_broken = True
            if self._on_disconnect is not None:
                self._on_disconnect()

    async def _call_in_task(self, function: Callable[..., Awaitable[object]], *arguments: Any) -> None:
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


async def _read_pieces(runtime: Runtime, read: Read, exchange: Exchange) -> None:
    while True:
        try:
            data = await read()
        except Exception:  # Each web stack has its own for this.
            # The web server may be sending its own 400. Hypercorn on trio exits if a response ends meanwhile.
            await runtime.sleep(_CUT_SHORT_SECONDS)
            exchange.refuse_body(400, "the body was cut short")
        if not data:
            return
        exchange.receive(data)
