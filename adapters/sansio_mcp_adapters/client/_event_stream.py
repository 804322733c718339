"""Parses `text/event-stream`, by section 9.2.6 of the HTML standard. No I/O."""

from codecs import BOM_UTF8
from collections.abc import Iterator

from sansio_mcp.client import InvalidResult

_FIELD_ROOM = len(BOM_UTF8 + b"data: ")


def too_long(limit: int) -> InvalidResult:
    return InvalidResult(f"The server sent a message over the limit of {limit} bytes (Limits.message_bytes)")


class EventStream:
    """Parses one event stream, which may be resumed over several connections. `longest` caps an event's bytes."""

    last_id: bytes
    """Of the last complete event, even one without data."""
    retry: float | None
    """The seconds to wait before resuming, if the server said."""

    def __init__(self, longest: int) -> None:
        self.last_id, self.retry = b"", None
        self._longest = longest
        self.restart()

    def restart(self) -> None:
        """A new connection begins. What the old one left unfinished is dropped."""
        self._line = bytearray()
        self._data = bytearray()
        self._kind = b""
        self._id = self.last_id
        self._is_first_line = True
        self._follows_cr = False

    def feed(self, chunk: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Yields the kind and the data of each event that has data. One that is too long raises `InvalidResult`."""
        if not chunk:
            return
        ends_with_cr = chunk.endswith(b"\r")
        if self._follows_cr:
            chunk = chunk.removeprefix(b"\n")
        self._follows_cr = ends_with_cr
        for piece in chunk.splitlines(keepends=True):
            self._line += (text := piece.rstrip(b"\r\n"))
            if len(self._line) > self._longest + _FIELD_ROOM:
                raise too_long(self._longest)
            if len(text) < len(piece) and (event := self._end_line()):
                yield event

    def _end_line(self) -> tuple[bytes, bytes] | None:
        line = bytes(self._line)
        self._line.clear()
        if self._is_first_line:
            line, self._is_first_line = line.removeprefix(BOM_UTF8), False
        if not line:
            return self._end_event()
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            if len(self._data) + len(value) > self._longest:
                raise too_long(self._longest)
            self._data += value + b"\n"
        elif name == b"event":
            self._kind = value
        elif name == b"id" and b"\0" not in value:
            self._id = value
        elif name == b"retry" and value.isdigit():
            self.retry = float(value) / 1000
        return None

    def _end_event(self) -> tuple[bytes, bytes] | None:
        kind, data = self._kind or b"message", bytes(self._data[:-1])
        self.last_id, self._kind = self._id, b""
        self._data.clear()
        return (kind, data) if data and not data.isspace() else None
