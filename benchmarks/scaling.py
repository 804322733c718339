"""How the cost of a call grows, in process. A program of its own, since it runs where the library is installed."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator
from statistics import median

import report
from echo_calls import EchoCalls
from rounds import interleaved
from sansio_mcp import Protocol, Server
from sansio_mcp_adapters.driver import drive
from sansio_mcp_adapters.toolbox import Toolbox
from servers.echo_catalog import AsyncEcho, Echo, echo_server, server_of

Trial = Callable[[], float]
"""Does some work, checks its answers, and returns the seconds that one unit of it took."""


def _tool_names(count: int) -> list[str]:
    """The tool that is called comes last, where a search would be longest."""
    return [*(f"other_{number}" for number in range(count - 1)), "echo"]


def _catalog(tool_count: int) -> Server:
    return echo_server(Echo, _tool_names(tool_count))


def _toolbox(tool_count: int) -> Server:
    box = Toolbox()
    for name in _tool_names(tool_count):

        def echo(text: str) -> str:
            """Returns its text."""
            return text

        echo.__name__ = name
        box.tool(echo)
    return server_of(box)


def _through_engine(server: Server, calls: EchoCalls, pieces: list[bytes], units: int) -> Trial:
    def trial() -> float:
        protocol, answers = Protocol(server), []
        start = time.perf_counter()
        for piece in pieces:
            protocol.receive_bytes(piece)
            # All of a piece's requests are in flight before the first is answered.
            for request in list(protocol.events()):
                answers.append(protocol.send(server.handle(request, answers.append)))
        seconds = time.perf_counter() - start
        calls.check(answers)
        return seconds / units

    return trial


def _one_call(server: Server) -> Trial:
    calls = EchoCalls(1000)
    return _through_engine(server, calls, calls.lines, len(calls.lines))


def _one_long_message(text_length: int, piece_length: int = sys.maxsize) -> Trial:
    calls = EchoCalls(5, text_length=text_length)
    pieces = [line[at : at + piece_length] for line in calls.lines for at in range(0, len(line), piece_length)]
    return _through_engine(_catalog(1), calls, pieces, len(calls.lines))


def _all_in_flight(count: int) -> Trial:
    calls = EchoCalls(count)
    return _through_engine(_catalog(1), calls, [b"".join(calls.lines)], 1)


def _all_in_flight_on_asyncio(count: int) -> Trial:
    calls = EchoCalls(count)

    class WaitsForAll(AsyncEcho):
        arrived = 0

        async def call_tool(self, request, reporter, context):
            self.arrived += 1
            if self.arrived == count:
                self.all_arrived.set()
            await self.all_arrived.wait()
            return await super().call_tool(request, reporter, context)

    server = echo_server(WaitsForAll)

    async def trial() -> float:
        server.application.arrived, server.application.all_arrived = 0, asyncio.Event()
        unread, written = [b"", b"".join(calls.lines)], []

        async def receive() -> bytes:
            return unread.pop()

        async def send(data: bytes) -> None:
            written.append(data)

        start = time.perf_counter()
        await drive(server, receive, send)
        seconds = time.perf_counter() - start
        calls.check(b"".join(written).splitlines())
        return seconds

    return lambda: asyncio.run(trial())


def _comparisons() -> Iterator[tuple[str, Trial, Trial]]:
    yield "A call in a `Catalog`: 10 tools, then 10,000", _one_call(_catalog(10)), _one_call(_catalog(10_000))
    yield "A call in a `Toolbox`: 10 tools, then 10,000", _one_call(_toolbox(10)), _one_call(_toolbox(10_000))
    yield "A call: written by hand, then in a `Toolbox`", _one_call(_catalog(1)), _one_call(_toolbox(1))
    yield "A message in one piece: 100 KB, then 1 MB", _one_long_message(100_000), _one_long_message(1_000_000)
    # The pieces keep their size. With the message's size fixed, even scanning it all for each piece would look linear.
    yield (
        "A message in pieces of 100 bytes: 1,000 pieces, then 10,000",
        _one_long_message(100_000, 100),
        _one_long_message(1_000_000, 100),
    )
    yield "Requests in flight in the engine: 100, then 1,000", _all_in_flight(100), _all_in_flight(1000)
    yield (
        "Requests in flight under asyncio: 100, then 1,000",
        _all_in_flight_on_asyncio(100),
        _all_in_flight_on_asyncio(1000),
    )


def _row(name: str, trials: list[Trial], rounds: int) -> list[str]:
    samples = interleaved(trials, lambda trial: trial(), 1 + rounds)
    # The first round pays for compiling the schema.
    first, second = (median(samples[trial][1:]) * 1e6 for trial in trials)
    return [name, *map(report.figure, (first, second, second / first))]


def run(quick: bool) -> None:
    rounds = 3 if quick else 31
    report.section("Scaling")
    report.table(
        f"In process, from bytes in to bytes out. Medians of {rounds} interleaved rounds. "
        "For ten times the bytes, pieces or requests, a ratio near 10 is linear, and one near 100 is quadratic.",
        ["Comparison", "First, µs", "Second, µs", "Ratio"],
        (_row(name, trials, rounds) for name, *trials in _comparisons()),
    )


if __name__ == "__main__":
    run(quick="--quick" in sys.argv)
