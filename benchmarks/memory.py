"""What a huge line, idle streams and a flood of calls do to the memory of our servers."""

import json
import resource
import socket
import threading
import time
from contextlib import ExitStack

import report
from contenders import BLOCKING, OURS_ON_STDIO, Contender
from environments import OURS, SERVERS
from line_client import LineClient
from processes import BenchmarkError, peak_resident_bytes, resident_bytes, running
from stdio_race import launched

_LINE_MEGABYTES = 200
_IDLE_STREAMS = 1000
_SMALL_FLOOD = 1000
_PARSE_ERROR = -32700


def _rise_from_huge_line() -> int:
    with launched(BLOCKING) as (process, client):
        before = peak_resident_bytes(process)
        for _ in range(_LINE_MEGABYTES):
            client.write(b"x" * 1_000_000)
        client.write(b"\n")
        answers = client.read_lines(1)
        if [json.loads(answer).get("error", {}).get("code") for answer in answers] != [_PARSE_ERROR]:
            raise BenchmarkError(f"the huge line was not refused once: {answers!r:.300}")
        client.call()  # Its answer shows that the whole line has been read.
        return peak_resident_bytes(process) - before


def _allow_open_files(count: int) -> None:
    """Many systems start at 1,024. The server inherits the new limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(count, hard)), hard))


def _bytes_for_each_idle_stream() -> float:
    _allow_open_files(2 * _IDLE_STREAMS)
    with ExitStack() as streams, running(OURS.command(SERVERS / "ours_tcp.py")) as process:
        port = int(LineClient(process.stdin, process.stdout).read_lines(1)[0])

        def open_stream() -> None:
            stream = streams.enter_context(socket.create_connection(("127.0.0.1", port)))
            LineClient(stream, stream).call()

        open_stream()  # The first pays for imports and for compiling the schema.
        before = resident_bytes(process)
        for _ in range(_IDLE_STREAMS):
            open_stream()
        return (resident_bytes(process) - before) / _IDLE_STREAMS


def _peak_in_flood(contender: Contender, count: int, stall_seconds: float) -> int:
    with launched(contender) as (process, client):
        calls = client.prepare(count)
        threading.Thread(target=client.write, args=[b"".join(calls.lines)], daemon=True).start()
        time.sleep(stall_seconds)
        calls.check(client.read_lines(count))
        return peak_resident_bytes(process)


def run(quick: bool) -> None:
    large_flood, stall_seconds = (10_000, 0.3) if quick else (100_000, 2.0)

    def flood_row(contender: Contender) -> list[str]:
        small, large = (_peak_in_flood(contender, count, stall_seconds) for count in (_SMALL_FLOOD, large_flood))
        return [contender.name, *map(report.figure, (small / 1e6, large / 1e6, large / small))]

    report.section("Memory")
    report.table(
        "Resident memory of the server's process. The kernel's socket buffers are not part of it.",
        ["Measure", "Cost"],
        [
            [
                f"Rise in the peak from one line of {_LINE_MEGABYTES} MB, on blocking stdio",
                f"{report.figure(_rise_from_huge_line() / 1e6)} MB",
            ],
            [
                f"Each of {_IDLE_STREAMS:,} asyncio TCP streams, idle after one call",
                f"{report.figure(_bytes_for_each_idle_stream() / 1e3)} KB",
            ],
        ],
    )
    report.table(
        f"Peak memory in MB with all calls piped at once, and no answer read for the first {stall_seconds:g} s.",
        ["Server", f"{_SMALL_FLOOD:,} calls", f"{large_flood:,} calls", "Ratio"],
        map(flood_row, OURS_ON_STDIO),
    )
