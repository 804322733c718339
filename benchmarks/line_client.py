"""A client of one stream of lines. While the clock runs, it only moves bytes and counts line endings."""

import os
import time
from typing import Protocol

from echo_calls import EchoCalls
from processes import BenchmarkError

_BURST_SECONDS = 0.25


class HasDescriptor(Protocol):
    def fileno(self) -> int: ...


class LineClient:
    def __init__(self, to_server: HasDescriptor, from_server: HasDescriptor) -> None:
        self._to_server, self._from_server = to_server.fileno(), from_server.fileno()
        self._next_id = 1

    def prepare(self, count: int) -> EchoCalls:
        calls = EchoCalls(count, first_id=self._next_id)
        self._next_id += count
        return calls

    def write(self, data: bytes) -> None:
        while data:
            data = data[os.write(self._to_server, data) :]

    def _read(self) -> bytes:
        if chunk := os.read(self._from_server, 65536):
            return chunk
        raise BenchmarkError("the server ended, or hung, before it had answered")

    def read_lines(self, count: int) -> list[bytes]:
        chunks = []
        while count > 0:
            chunks.append(self._read())
            count -= chunks[-1].count(b"\n")
        return b"".join(chunks).splitlines()

    def call(self, count: int = 1, *, in_flight: int = 1) -> float:
        """The seconds that the calls took. Each answer lets one more call go."""
        calls = self.prepare(count)
        lines, chunks, sent, answered = calls.lines, [], 0, 0
        start = time.perf_counter()
        while answered < count:
            self.write(b"".join(lines[sent : answered + in_flight]))
            sent = answered + in_flight
            chunks.append(self._read())
            answered += chunks[-1].count(b"\n")
        seconds = time.perf_counter() - start
        calls.check(b"".join(chunks).splitlines())
        return seconds

    def sustain(self, in_flight: int, seconds: float) -> tuple[int, float]:
        """The calls made and their time. Bursts follow the rate so far, since rates differ a hundredfold."""
        calls, elapsed = 0, 0.0
        shortest = burst = 8 * in_flight  # In a shorter one, filling and draining the pipeline would count.
        while elapsed < seconds:
            elapsed += self.call(burst, in_flight=in_flight)
            calls += burst
            burst = max(shortest, int(calls / elapsed * _BURST_SECONDS))
        return calls, elapsed
