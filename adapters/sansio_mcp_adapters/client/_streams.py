"""Transports that carry lines: any pair of streams, and a child process's pipes."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from sansio_mcp.client import Outgoing

from ._session import BACKLOG, Session, Transport
from ._waiting import Receive, Send

if TYPE_CHECKING:
    from ._process import Process

_FLUSH_SECONDS = 2.0


class _Lines:
    """One connection. A task reads and another writes, so that a server that stops reading holds up no caller."""

    def __init__(self, session: Session) -> None:
        self.is_over = False
        self._session = session
        self._unsent: list[bytes] = []
        self._news = session.waiting.signal()

    def put(self, outgoing: Outgoing) -> None:
        # A server that asks without reading the answers must not make them pile up.
        if outgoing.method is not None or len(self._unsent) < BACKLOG:
            self._unsent.append(self._session.protocol.send(outgoing))
            self._news.set()

    def end(self) -> None:
        """What is unsent still goes out. Whatever arrives from now on is dropped."""
        self.is_over = True
        self._news.set()

    async def read(self, receive: Receive) -> None:
        while data := await receive():
            if not self.is_over:
                self._session.protocol.receive_bytes(data)
                self._session.advance()

    async def write(self, send: Send) -> None:
        while self._unsent or not self.is_over:
            if self._unsent:
                lines, self._unsent = self._unsent, []
                await send(b"".join(lines))
            else:
                await self._news.wait()

    def lose(self, error: ConnectionError, *, can_restart: bool = False) -> None:
        if not self.is_over:
            self.end()
            self._session.protocol.connection_lost(error, can_restart=can_restart)
            self._session.advance()


class Pair(Transport):
    """The streams are their owner's to close."""

    def __init__(self, receive: Callable[[], object], send: Callable[[bytes], object], session: Session) -> None:
        self._session = session
        self._receive, self._send = partial(session.waiting.call, receive), partial(session.waiting.call, send)
        self._lines = _Lines(session)
        self._flushed = session.waiting.signal()
        self._has_started = False

    def start(self) -> None:
        if self._lines.is_over:
            self._session.protocol.connection_lost(ConnectionError("A pair of streams cannot be opened again."))
        elif not self._has_started:
            self._has_started = True
            self._session.waiting.spawn(self._read)
            self._session.waiting.spawn(self._write)

    def send(self, outgoing: Outgoing) -> None:
        self._lines.put(outgoing)

    async def close(self) -> None:
        self._lines.end()
        await self._flushed.wait(_FLUSH_SECONDS)

    async def _read(self) -> None:
        async def receive() -> bytes:
            return b"" if self._lines.is_over else await self._receive()

        try:
            await self._lines.read(receive)
        except Exception as error:
            self._fail(error, "Reading from")
        self._lines.lose(ConnectionError("The server closed the connection."))

    async def _write(self) -> None:
        try:
            await self._lines.write(self._send)
        except Exception as error:
            self._fail(error, "Writing to")
        self._flushed.set()

    def _fail(self, cause: Exception, doing: str) -> None:
        error = ConnectionError(f"{doing} the server failed: {cause!r}")
        error.__cause__ = cause
        self._lines.lose(error)


class Child(Transport):
    def __init__(self, launch: Callable[[Callable[[], object]], "Process"], session: Session) -> None:
        self._launch = launch
        self._session = session
        self._lives: list[_Life] = []  # The last is the current one. Any others are being stopped.

    def start(self) -> None:
        self._lives = [life for life in self._lives if not life.has_stopped]
        for life in self._lives:
            self._session.waiting.spawn(life.stop)
            life.lines.end()
            self._session.protocol.receive_bytes(b"\n")  # It may have left a line unfinished.
        try:
            self._lives.append(_Life(self._launch, self._session))
        except ConnectionError as error:
            self._session.protocol.connection_lost(error)

    def send(self, outgoing: Outgoing) -> None:
        if self._lives:
            self._lives[-1].lines.put(outgoing)

    async def close(self) -> None:
        for life in reversed(self._lives):
            await life.stop()


class _Life:
    """One run of the child."""

    def __init__(self, launch: Callable[[Callable[[], object]], "Process"], session: Session) -> None:
        self.lines = _Lines(session)
        self.has_stopped = False
        self._waiting = waiting = session.waiting
        self._trouble = waiting.signal()
        self._output_ended = waiting.signal()
        self._process = launch(partial(waiting.soon, self._trouble.set))
        for job in self._read, self._write, self._watch:
            waiting.spawn(job)

    async def stop(self) -> None:
        self.lines.end()  # The writer then closes the child's stdin.
        self._trouble.set()
        await self._waiting.block(self._process.stop)
        self.has_stopped = True

    async def _read(self) -> None:
        try:
            with self._process.stdout as pipe, self._waiting.reading(pipe) as receive:
                await self.lines.read(receive)
        finally:
            self._output_ended.set()
            self._trouble.set()

    async def _write(self) -> None:
        try:
            with self._process.stdin as pipe:
                await self.lines.write(partial(self._waiting.write, pipe))
        except OSError:
            self._trouble.set()

    async def _watch(self) -> None:
        await self._trouble.wait()
        if not self.lines.is_over:
            await self._output_ended.wait(0.2)  # Its last answers may still be in the pipe.
            self.lines.lose(ConnectionError(await self._waiting.block(self._process.epitaph)), can_restart=True)
            await self.stop()
