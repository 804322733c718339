"""Cuts a byte stream into lines, in bounded memory."""

from codecs import BOM_UTF8
from collections import deque

from .envelope import EDGE_BYTES, id_may_come_last
from .json import WHITESPACE


class Lines:
    """Hands over the lines that are not blank, without their endings.

    A line that is too long may be handed over with zeros in place of its middle, which is dropped as it arrives.
    Decoding refuses it like any other message, and `id_of_oversize` finds the same id as in the whole line.
    It is handed over as soon as its length is certain, unless its id may come last.
    """

    def __init__(self, longest: int) -> None:
        self._longest = longest + len(BOM_UTF8) + len(b"\r")
        self._edge = min(EDGE_BYTES, longest)
        self._chunks: deque[bytes] = deque()
        self._complete: deque[bytes] = deque()
        self._unfinished = bytearray()
        self._head: bytes | None = None  # The start of the unfinished line, once that is too long.

    def store(self, data: bytes) -> None:
        self._chunks.append(data)

    def take(self) -> bytes | None:
        while True:
            while self._complete:
                line = self._complete.popleft()
                if len(line) > self._longest:
                    return line
                if line.removeprefix(BOM_UTF8).strip(WHITESPACE):
                    return line.removesuffix(b"\r")
            if not self._chunks:
                return None
            self._cut(self._chunks.popleft())

    def _abridged(self, head: bytes, tail: bytes) -> bytes:
        return head.ljust(self._longest + 1, b"\0") + tail

    def _cut(self, chunk: bytes) -> None:
        ended = chunk.split(b"\n")
        last = ended.pop()
        if ended and (self._unfinished or self._head is not None):
            self._extend(ended.pop(0))
            if self._head is None:
                self._complete.append(bytes(self._unfinished))
            elif id_may_come_last(self._head):
                self._complete.append(self._abridged(self._head, bytes(self._unfinished)))
            self._unfinished.clear()
            self._head = None
        self._complete.extend(ended)
        if last:
            self._extend(last)

    def _extend(self, piece: bytes) -> None:
        self._unfinished += piece
        if self._head is None and len(self._unfinished) > self._longest:
            self._head = bytes(self._unfinished[: self._edge])
            if not id_may_come_last(self._head):
                self._unfinished.clear()
                self._complete.append(self._abridged(self._head, b""))
        if self._head is not None:
            del self._unfinished[: -self._edge]
