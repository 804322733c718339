"""The same echo tool as ASGI apps under uvicorn, loaded by wrk on loopback."""

import socket
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from statistics import median
from subprocess import Popen

import report
from contenders import OURS_ON_HTTP, PEERS_ON_HTTP, Contender
from echo_calls import HANDSHAKE_REVISION, REVISION, EchoCalls
from environments import BENCHMARKS, SERVERS, require
from processes import BenchmarkError, Command, output_of, running
from rounds import interleaved

CONTENDERS = (OURS_ON_HTTP, *PEERS_ON_HTTP)

_HOST, _PATH = "127.0.0.1", "/mcp"
_CONNECTIONS = 32
_STACKS = (("h11", "asyncio"), ("httptools", "uvloop"))
_MEDIA = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
_HEADERS = {
    REVISION: {**_MEDIA, "MCP-Protocol-Version": REVISION, "Mcp-Method": "tools/call", "Mcp-Name": "echo"},
    HANDSHAKE_REVISION: {**_MEDIA, "MCP-Protocol-Version": HANDSHAKE_REVISION},
}


def require_wrk() -> None:
    require("wrk", "Install it (on Debian or Ubuntu: apt install wrk), or leave out the http section.")


def _free_port() -> int:
    with socket.create_server((_HOST, 0)) as listener:
        return listener.getsockname()[1]


def _uvicorn(contender: Contender, parser: str, loop: str, port: int) -> Command:
    return [
        *(contender.environment.python, "-m", "uvicorn", f"{contender.script.removesuffix('.py')}:app"),
        *(f"--app-dir={SERVERS}", f"--host={_HOST}", f"--port={port}", f"--http={parser}", f"--loop={loop}"),
        *("--log-level=warning", "--no-access-log", "--no-proxy-headers", "--no-server-header", "--no-date-header"),
    ]


def _first_answer(process: Popen, port: int, revision: str, body: bytes) -> bytes:
    """Waits for the server to listen."""
    while process.poll() is None:
        try:
            with closing(HTTPConnection(_HOST, port)) as connection:
                connection.request("POST", _PATH, body, _HEADERS[revision])
                return connection.getresponse().read()
        except ConnectionRefusedError:
            time.sleep(0.05)
    raise BenchmarkError("the server ended, or hung, before it listened")


@contextmanager
def serving(contender: Contender) -> Iterator[str]:
    """The URL of a server that listens, on uvicorn's fastest stack."""
    port = _free_port()
    with running(_uvicorn(contender, *_STACKS[-1], port), contender.variables) as process:
        _first_answer(process, port, REVISION, EchoCalls(1, revision=REVISION).lines[0].strip())
        yield f"http://{_HOST}:{port}{_PATH}"


def _load(port: int, revision: str, body: bytes, expected: bytes, seconds: int) -> float:
    command = [
        *("wrk", "--threads=1", f"--connections={_CONNECTIONS}", f"--duration={seconds}s"),
        *(f"--header={name}: {value}" for name, value in _HEADERS[revision].items()),
        *(f"--script={BENCHMARKS / 'http_check.lua'}", f"http://{_HOST}:{port}{_PATH}"),
        *("--", body.decode(), expected.decode()),
    ]
    right, failed, microseconds = map(int, output_of(command).splitlines()[-1].split())
    if failed or not right:
        raise BenchmarkError(f"{right:,} answers were right, and {failed:,} wrong or lost")
    return right / microseconds * 1e6


def _calls_a_second(contender: Contender, revision: str, parser: str, loop: str, seconds: int) -> float:
    port, call = _free_port(), EchoCalls(1, revision=revision)
    body = call.lines[0].strip()
    with running(_uvicorn(contender, parser, loop, port), contender.variables) as process:
        # wrk has no JSON parser, so it compares each answer with one that was checked here.
        expected = _first_answer(process, port, revision, body)
        call.check([expected])
        return _load(port, revision, body, expected, seconds)


def run(quick: bool) -> None:
    rounds, seconds = (1, 1) if quick else (5, 3)
    settings = [(revision, *stack) for revision in _HEADERS for stack in _STACKS]
    entries = [(contender, *setting) for setting in settings for contender in CONTENDERS]
    rates = interleaved(entries, lambda entry: _calls_a_second(*entry, seconds), rounds)

    def row(revision: str, *stack: str) -> list[str]:
        ours, *peers = (rates[contender, revision, *stack] for contender in CONTENDERS)
        ratios = (report.figure(median(ours) / median(peer)) for peer in peers)
        return [revision, " and ".join(stack), *map(report.with_spread, (ours, *peers)), *ratios]

    report.section("HTTP")
    report.table(
        f"Calls a second to one uvicorn process, from wrk on {_CONNECTIONS} connections, with every status and body "
        f"checked. Medians of interleaved rounds ({rounds} of {seconds} s), ± half their range.",
        [
            "Revision",
            "uvicorn with",
            *(each.name for each in CONTENDERS),
            *(f"Ours ÷ {peer.name}" for peer in PEERS_ON_HTTP),
        ],
        (row(*setting) for setting in settings),
        text_columns=2,
    )
