"""A pump under asyncio or trio, with one task that reads for it and one that writes."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from sansio_mcp import Server

from ._io.files import note_failure
from ._io.runtime import Runtime, Signal
from ._io.workers import Workers
from ._runner import Runner
from .pump import Pump

_OPTIONS = "context", "caller", "changes", "workers", "grace", "patience", "question_timeout", "deadline"


class Stream(Runner):
    def __init__(self, runtime: Runtime, server: Server, whole_messages: bool, options: Mapping[str, Any]) -> None:
        if unknown := options.keys() - _OPTIONS:
            known = ", ".join(_OPTIONS)
            raise TypeError(f"There is no option {min(unknown)!r}. The options are {known}; drive has whole_messages.")
        options = dict(options)
        if not isinstance(workers := options.pop("workers", None), Workers | None):
            raise TypeError(f"workers= takes a sansio_mcp_adapters.Workers, not {workers!r}.")
        self._may_read, self._may_write, self._done = Signal(runtime), Signal(runtime), Signal(runtime)
        self._pump = Pump(server, wake=self._may_write.post, whole_messages=whole_messages, **options)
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
        self._done.set()

    def advance(self) -> None:
        super().advance()
        if self._pump.wants_input:
            self._may_read.set()
        elif self._pump.is_done:
            self.stop()

    async def _read(self, receive: Callable[[], Awaitable[Any]]) -> None:
        try:
            while (data := await receive()) is not None:
                self._pump.receive(data)
                self.advance()
                while not self._pump.wants_input:
                    await self._may_read.wait()
        except Exception as error:
            note_failure(error, "reading")
        finally:
            self._pump.end_input()
            self.advance()

    async def _write(self, send: Callable[[bytes], Awaitable[object]]) -> None:
        pump = self._pump
        try:
            while True:
                await self._may_write.wait()
                while data := pump.output():
                    await send(data)
                    pump.written(len(data))
                    if not pump.wants_input:  # It may have been waiting for the peer, to read on or to end.
                        self.advance()
                if pump.is_done:
                    return
        except Exception as error:
            note_failure(error, "writing")
        finally:  # `send` may also raise a cancellation of its own.
            self.stop()
