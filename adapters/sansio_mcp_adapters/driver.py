"""Serves one stream over any async transport, under asyncio or trio: give it `receive` and `send`."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypedDict, Unpack

from sansio_mcp import Protocol, Server

from ._calls import QUESTION_TIMEOUT, Calls
from ._changes import Changes
from ._io.files import READ_SIZE, note_failure
from ._io.runtime import Runtime, Signal, current_runtime
from ._io.workers import Workers

__all__ = ["Options", "drive"]


class Options(TypedDict, total=False):
    """The keyword arguments of `drive`, and of `serve` for asyncio and trio. Times are in seconds."""

    context: Any
    """Goes to the work methods."""
    caller: str | None
    """Who is on the other end. Sealed state is bound to it."""
    changes: Changes | None
    """Where the application announces changes."""
    workers: Workers | None
    """The threads for `def` work."""
    grace: float
    """How long accepted work may go on after the end of input. Default 5."""
    patience: float
    """How long a full server waits for any call to end before it reads on, refusing new calls. Default 5."""
    question_timeout: float
    """How long a handshake revision's client may take over a round of questions. Default 600."""


async def drive(
    server: Server,
    receive: Callable[[], Awaitable[bytes | bytearray | None]],
    send: Callable[[bytes], Awaitable[object]],
    *,
    whole_messages: bool = False,
    **options: Unpack[Options],
) -> None:
    """Serves until the input has ended and its work is done, or until a send fails.

    `receive()` returns the next bytes, and `b""` or None at the end. `send(data)` writes all of it, and
    waits while the peer is behind. Both raise `ConnectionError` for a quiet end. With `whole_messages`,
    each call carries exactly one message, unframed, and only None is the end.
    """
    _check(options)
    async with current_runtime() as runtime:
        await _Stream(runtime, server, whole_messages, options).run(receive, send)


def _check(options: Mapping[str, Any]) -> None:
    """Each of these mistakes would otherwise show only much later, and far from here."""
    if unknown := options.keys() - Options.__annotations__.keys():
        known = ", ".join(Options.__annotations__)
        raise TypeError(f"There is no option {min(unknown)!r}. The options are {known}; drive has whole_messages too.")
    for name, kind in ("changes", Changes), ("workers", Workers):
        if not isinstance(options.get(name), kind | None):
            raise TypeError(f"{name}= takes a sansio_mcp_adapters.{kind.__name__}, not {options[name]!r}.")
    for name in "grace", "patience", "question_timeout":
        if not (isinstance(seconds := options.get(name, 0), int | float) and seconds >= 0):
            raise ValueError(f"{name}= takes seconds, from 0 to math.inf, not {seconds!r}.")


class _Stream:
    def __init__(self, runtime: Runtime, server: Server, whole_messages: bool, options: Options) -> None:
        self._runtime = runtime
        self._whole_messages = whole_messages
        self._changes = options.get("changes")
        self._grace = options.get("grace", 5.0)
        self._patience = options.get("patience", 5.0)
        self._protocol = Protocol(server, caller=options.get("caller"))
        timeout = options.get("question_timeout", QUESTION_TIMEOUT)
        self._calls = Calls(runtime, server, self._protocol, options.get("context"), options.get("workers"), timeout)
        self._ended = Signal(runtime)
        self._advanced = Signal(runtime)
        self._limit = self._pause_at = server.limits.in_flight
        self._writing = self._broken = False

    async def run(self, receive: Callable[[], Awaitable[Any]], send: Callable[[bytes], Awaitable[object]]) -> None:
        calls = self._calls
        stop_listening = self._changes.listen(calls.outbox.put) if self._changes else None
        stop_reading = self._runtime.spawn(self._read, receive)
        stop_writing = self._runtime.spawn(self._write, send)
        try:
            await self._ended.wait()
            stop_reading()
            await calls.until_idle(self._grace, unless=lambda: self._broken)
            calls.cancel_all()
            # Finished answers go out for as long as the peer keeps taking them.
            while not self._broken and (self._writing or not calls.outbox.is_empty):
                if not await self._advanced.wait(max(self._grace, self._patience)):
                    break
        finally:
            if stop_listening:
                stop_listening()
            stop_reading()
            stop_writing()
            calls.cancel_all()
            await calls.close()

    async def _read(self, receive: Callable[[], Awaitable[Any]]) -> None:
        try:
            while True:
                try:
                    data = await receive()
                except Exception as error:
                    note_failure(error, "reading")
                    data = None
                if data is None or not (data or self._whole_messages):
                    break
                (self._protocol.receive_message if self._whole_messages else self._protocol.receive_bytes)(data)
                await self._take_events()
            self._protocol.receive_bytes(b"")
            await self._take_events()
        except Exception as error:
            note_failure(error, "taking in what receive() returned")
        finally:
            self._ended.set()

    async def _take_events(self) -> None:
        calls = self._calls
        while not calls.take_events(until=self._must_pause):
            if calls.outbox.is_full:
                await self._advanced.wait()
            elif not await calls.finished.wait(self._patience):
                # What would free it, a cancellation or an answer, may lie behind more calls. The engine
                # refuses those. It does not count cancelled work that runs on, so pause again if it admits one.
                self._pause_at = calls.running + 1

    def _must_pause(self) -> bool:
        running = self._calls.running
        if running < self._limit:
            self._pause_at = self._limit
        return running >= self._pause_at or self._calls.outbox.is_full

    async def _write(self, send: Callable[[bytes], Awaitable[object]]) -> None:
        try:
            while True:
                await self._calls.news.wait()
                self._writing = True
                for piece in self._pieces(self._calls.outbox.take()):
                    await send(piece)
                    self._advanced.set()
                self._writing = False
                self._advanced.set()
        except Exception as error:
            note_failure(error, "writing")
        finally:  # `send` may also raise a cancellation of its own.
            self._broken = True
            self._calls.cancel_all()
            for signal in (self._ended, self._advanced, self._calls.finished):
                signal.set()

    def _pieces(self, messages: list[bytes]) -> list[bytes]:
        """Lines that are ready together go in one write, cut so that a slow reader is seen to advance."""
        if self._whole_messages or not messages:
            return messages
        data = b"\n".join(messages) + b"\n"
        return [data[start : start + READ_SIZE] for start in range(0, len(data), READ_SIZE)]
