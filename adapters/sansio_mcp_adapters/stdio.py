"""Serves one stream of lines on the calling thread, one message at a time."""

import threading
from typing import IO, Any

from sansio_mcp import Notification, Protocol, Reply, Request, Server

from ._changes import Changes
from ._io.files import claim_standard_streams, note_failure, read_some, write_all
from ._outbox import Outbox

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
    protocol = Protocol(server, caller=caller)
    if server.needs_event_loop():
        raise TypeError(
            "This server has async work, which blocking stdio cannot run. "
            "Use sansio_mcp_adapters.asyncio.serve or sansio_mcp_adapters.trio.serve."
        )
    if input is None and output is None:
        input, output = claim_standard_streams()
    if input is None or output is None or hasattr(input, "encoding") or hasattr(output, "encoding"):
        raise TypeError("Give both input= and output=, as binary files, or neither, for stdio.")
    stream = _Stream(protocol, output)
    stop_listening = changes.listen(stream.notices.put) if changes else None
    try:
        stream.run(server, input, context)
    finally:
        if stop_listening:
            stop_listening()
        stream.close()


class _Stream:
    """A tool may report, and the application announce, from any thread."""

    def __init__(self, protocol: Protocol, output: IO[bytes]) -> None:
        self.notices = Outbox(protocol, self._start_announcer)
        self._protocol = protocol
        self._output = output
        self._closed = False
        self._using_protocol = self.notices.lock
        self._writing = threading.RLock()  # Taken first, and the only one that is held while the peer is behind.
        self._announcer_waits = threading.Lock()

    def run(self, server: Server, input: IO[bytes], context: Any) -> None:
        data = None
        while data != b"" and not self._closed:
            try:
                data = read_some(input)
            except OSError as error:
                note_failure(error, "reading")
                data = b""
            with self._using_protocol:
                self._protocol.receive_bytes(data)
            self._answer(server, context)
        with self._writing:  # The announcer must not be left half-way through a line.
            self.send(None)
            self.close()

    def _answer(self, server: Server, context: Any) -> None:
        events = self._protocol.events()
        while True:
            with self._using_protocol:
                event = next(events, None)
            if isinstance(event, Request):
                self.send(server.handle(event, self.send, context))
            elif isinstance(event, Reply):
                self.send(event)
            elif event is None:
                return

    def send(self, outgoing: Reply | Notification | None) -> None:
        with self._writing:
            with self._using_protocol:
                messages = [] if self.notices.is_empty else self.notices.take()
                if outgoing is not None:
                    messages += self._protocol.send_messages(outgoing)
            try:
                if messages and not self._closed:
                    write_all(self._output, b"\n".join(messages) + b"\n")
            except BaseException as error:
                self.close()  # After Ctrl-C too: half a line is out, and a tool may catch that and go on.
                if not isinstance(error, Exception):
                    raise
                note_failure(error, "writing")

    def close(self) -> None:
        with self._using_protocol:
            self._closed = True
            self._protocol.close()

    def _start_announcer(self) -> None:
        """Whoever announces must not wait for this stream's peer, so a thread of the stream's own writes."""
        if self._announcer_waits.acquire(blocking=False):
            threading.Thread(target=self._announce, name="sansio-mcp changes", daemon=True).start()

    def _announce(self) -> None:
        with self._writing:
            self._announcer_waits.release()
            self.send(None)
