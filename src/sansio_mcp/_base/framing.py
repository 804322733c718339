"""Cuts a byte stream into lines, in bounded memory."""

from codecs import BOM_UTF8
from collections import deque

from .json import WHITESPACE


class Lines:
    """Hands over the lines that are not blank, without their endings.

    A line that is too long is handed over as soon as that is certain, as zeros that are just too many,
    so that decoding refuses it like any other message. The rest of it is dropped as it arrives.
    """

    def __init__(self, longest: int) -> None:
        self._longest = longest + len(BOM_UTF8) + len(b"\r")
        self._chunks: deque[bytes] = deque()
        self._complete: deque[bytes] = deque()
        self._unfinished = bytearray()
        self._dropping = False

    def store(self, data: bytes) -> None:
        self._chunks.append(data)

    def clear(self) -> None:
        self._chunks.clear()
        self._complete.clear()
        self._unfinished.clear()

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

    def _cut(self, chunk: bytes) -> None:
        first, *later = chunk.split(b"\n")
        self._extend(first)
        if later:
            self._complete.append(bytes(self._unfinished))
            self._unfinished.clear()
            self._dropping = False
            last = later.pop()
            self._complete.extend(later)
            self._extend(last)

    def _extend(self, piece: bytes) -> None:
        if not self._dropping:
            self._unfinished += piece
            if len(self._unfinished) > self._longest:
                self._unfinished.clear()
                self._complete.append(bytes(self._longest + 1))
                self._dropping = True
