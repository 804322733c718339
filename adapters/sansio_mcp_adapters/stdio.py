"""Serves one stream of lines on the calling thread, one message at a time."""

import threading
from typing import IO, Any

from sansio_mcp import Change, Notification, Protocol, Reply, Request, Server

from ._changes import Changes
from ._files import claim_standard_streams, note_failure, read_some, write_all

__all__ = ["serve"]


def serve(
    server: Server,
    *,
    input: IO[bytes] | None = None,
    output: IO[bytes] | None = None,
    context: Any = None,
    caller: str | None = None,
    changes: Changes | None = None,
) -> None:
    """Serves stdio, or two binary files, until the input ends or a write fails.

    `context` goes to the work methods, and sealed state is bound to `caller`.
    """
    if server.needs_event_loop():
        raise TypeError(
            "This server has async work, which blocking stdio cannot run. "
            "Use sansio_mcp_adapters.asyncio.serve or sansio_mcp_adapters.trio.serve."
        )
    if input is None and output is None:
        input, output = claim_standard_streams()
    if input is None or output is None or hasattr(input, "encoding") or hasattr(output, "encoding"):
        raise TypeError("Give both input= and output=, as binary files, or neither, for stdio.")
    stream = _Stream(Protocol(server, caller=caller), output)
    stop_listening = changes.listen(stream.announce) if changes else None
    try:
        stream.run(server, input, context)
    finally:
        if stop_listening:
            stop_listening()
        stream.close()


class _Stream:
    def __init__(self, protocol: Protocol, output: IO[bytes]) -> None:
        self._protocol = protocol
        self._output = output
        self._closed = False
        self._lock = threading.RLock()  # A tool may report, and the application announce, from any thread.
        self._changes: dict[Change, None] = {}
        self._announcing = threading.Lock()

    def run(self, server: Server, input: IO[bytes], context: Any) -> None:
        while not self._closed:
            try:
                data = read_some(input)
            except OSError as error:
                note_failure(error, "reading")
                data = b""
            self._protocol.receive_bytes(data)
            events = self._protocol.events()
            while True:
                with self._lock:
                    event = next(events, None)
                if event is None:
                    break
                if isinstance(event, Request):
                    self.send(server.handle(event, self.send, context))
                elif isinstance(event, Reply):
                    self.send(event)
            if not data:
                return

    def send(self, outgoing: Reply | Notification | None) -> None:
        with self._lock:
            if self._changes:
                for change in self._changes.copy():
                    del self._changes[change]
                    self._write(self._protocol.notify(change))
            if outgoing is not None:
                self._write(self._protocol.send(outgoing))

    def _write(self, data: bytes) -> None:
        try:
            if data:
                write_all(self._output, data)
        except Exception as error:
            note_failure(error, "writing")
            self.close()

    def close(self) -> None:
        self._closed = True
        self._protocol.close()

    def announce(self, change: Change) -> None:
        """The announcer must not wait for this stream's reader, so a thread of the stream's own writes."""
        self._changes[change] = None
        if self._announcing.acquire(blocking=False):
            threading.Thread(target=self._send_changes, name="sansio-mcp changes", daemon=True).start()

    def _send_changes(self) -> None:
        with self._lock:
            self._announcing.release()
            self.send(None)
