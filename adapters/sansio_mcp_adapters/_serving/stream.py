"""A pump under asyncio or trio, with one task that reads for it and one that writes."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from sansio_mcp import Reply, Request, Server

from .._io.files import note_failure
from .._io.runtime import Runtime, Signal
from .._io.workers import Workers
from ..pump import Pump
from .runner import Runner

_OPTIONS = "context", "caller", "scopes", "changes", "workers", "grace", "patience", "question_timeout", "deadline"


class Stream(Runner):
    def __init__(self, runtime: Runtime, server: Server, whole_messages: bool, options: Mapping[str, Any]) -> None:
        if unknown := options.keys() - _OPTIONS:
            known = ", ".join(_OPTIONS)
            raise TypeError(f"There is no option {min(unknown)!r}. The options are {known}; drive has whole_messages.")
        options = dict(options)
        if not isinstance(workers := options.pop("workers", None), Workers | None):
            raise TypeError(f"workers= takes a sansio_mcp_adapters.Workers, not {workers!r}.")
        self.write_now: Callable[[bytes], int | None] | None = None
        """If the transport has one: a write that never waits, and says how many bytes it took."""
        self.has_input_ended = False
        """For a stream of lines."""
        self._is_writing = False  # Or about to: new output will be seen without a signal.
        self._may_read, self._may_write, self._done = Signal(runtime), Signal(runtime), Signal(runtime)
        self._pump = Pump(server, wake=self._wake_writer, whole_messages=whole_messages, **options)
        super().__init__(runtime, server, self._pump, options.get("context"), workers, options.get("caller"))

    async def serve(self, receive: Callable[[], Awaitable[Any]], send: Callable[[bytes], Awaitable[object]]) -> None:
        stop_reading = self.runtime.spawn(self._read, receive)
        stop_writing = self.runtime.spawn(self._write, send)
        try:
            await self._done.wait()
        finally:
            self._pump.close()
            stop_reading()
            stop_writing()
            await self.close()

    def stop(self) -> None:
        """Has `serve` cancel all work and return."""
        self._pump.close()
        self._done.set()

    def advance(self) -> None:
        super().advance()
        if self._pump.wants_input:
            self._may_read.set()
        elif self._pump.is_done:
            self.stop()

    def receive_now(self, data: bytes) -> bool:
        """Takes input without a turn of the reading task, if it can. If not, `receive` must return that input."""
        if not self._pump.wants_input:
            return False
        self._pump.receive(data)
        self.advance()
        return True

    async def _read(self, receive: Callable[[], Awaitable[Any]]) -> None:
        try:
            while (data := await receive()) is not None:
                self.has_input_ended = not data
                self._pump.receive(data)
                self.advance()
                while not self._pump.wants_input:
                    await self._may_read.wait()
        except Exception as error:
            note_failure(error, "reading")
        finally:
            self._pump.end_input()
            self.advance()

    def _wake_writer(self) -> None:
        if not self._is_writing:
            self._is_writing = True
            self._may_write.post()

    def _mark_writer_idle(self) -> None:
        self._is_writing = False
        if self._pump.output():  # In this order, or output from another thread could go unnoticed.
            self._wake_writer()

    async def _write(self, send: Callable[[bytes], Awaitable[object]]) -> None:
        pump = self._pump
        try:
            while True:
                await self._may_write.wait()
                self._is_writing = True
                while data := pump.output():
                    await send(data)
                    pump.written(len(data))
                    if not pump.wants_input:  # It may have been waiting for the peer, to read on or to end.
                        self.advance()
                self._mark_writer_idle()
                if pump.is_done:
                    return
        except Exception as error:
            note_failure(error, "writing")
        finally:  # `send` may also raise a cancellation of its own.
            self.stop()

    def _finish_last(self, request: Request, reply: Reply | None) -> bool:
        """A reply that has no others to wait for is written at once. A turn of the loop costs a tenth of a call."""
        pump = self._pump
        if self._is_writing or self.write_now is None or not pump.wants_input:
            return super()._finish_last(request, reply)
        self._is_writing = True
        has_news = super()._finish_last(request, reply)
        try:
            if data := pump.output():
                pump.written(self.write_now(data) or 0)
        except OSError as error:
            note_failure(error, "writing")
            self.stop()
        self._mark_writer_idle()
        return has_news
