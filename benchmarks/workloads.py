"""Work of a real size: the same typed functions under each library's decorators, over real pipes."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import partial
from itertools import count
from statistics import median
from subprocess import Popen
from typing import Any

import environments
import report
from contenders import QUIET_FASTMCP, Contender
from echo_calls import META, REVISION
from line_client import LineClient
from processes import BenchmarkError, processor_seconds, running
from rounds import interleaved
from servers.typed_functions import FUNCTIONS, import_tickets, log, tickets

OURS = Contender("sansio-mcp, toolbox", environments.OURS, "ours_typed.py", "defaults, blocking")
PEERS = (
    Contender("Python SDK, MCPServer", environments.PYTHON_SDK, "sdk_typed.py", "uvloop; no output schema for text"),
    Contender(
        "FastMCP, typed",
        environments.FASTMCP,
        "fastmcp_typed.py",
        "uvloop, no worker threads, no schema middleware; no output schema for text; banner, logging and telemetry off",
        QUIET_FASTMCP,
    ),
)
CONTENDERS = (OURS, *PEERS)

_LAUNCH = f"From launch to a list of {len(FUNCTIONS)} typed tools"
_WARM_UP_CALLS = 5


@dataclass(frozen=True, eq=False)
class _Workload:
    name: str
    tool: str
    arguments: dict[str, Any]
    is_right: Callable[[dict[str, Any]], bool]


def _workloads() -> list[_Workload]:
    many, megabyte = tickets(1000), 1_000_000
    sent = [asdict(each) | {"opened": each.opened.isoformat()} for each in many]
    return [
        _Workload("Return 20 records of seven fields", "list_tickets", {"count": 20}, _holds_tickets(20)),
        _Workload("Return 1,000 of them", "list_tickets", {"count": 1000}, _holds_tickets(1000)),
        _Workload("Take 1,000 of them", "import_tickets", {"tickets": sent}, partial(_says, import_tickets(many))),
        _Workload("Return 1 MB of text", "read_log", {"length": megabyte}, partial(_says, log(megabyte))),
    ]


def _says(text: str, result: dict[str, Any]) -> bool:
    return result["content"] == [{"type": "text", "text": text}]


def _holds_tickets(number: int) -> Callable[[dict[str, Any]], bool]:
    expected = [asdict(each) for each in tickets(number)]

    def is_right(result: dict[str, Any]) -> bool:
        page, (block,) = result["structuredContent"], result["content"]
        # Some write UTC as "Z", and some as "+00:00".
        given = [each | {"opened": datetime.fromisoformat(each["opened"])} for each in page["tickets"]]
        return given == expected and json.loads(block["text"]) == page

    return is_right


def _lists_every_tool(result: dict[str, Any]) -> bool:
    return sorted(tool["name"] for tool in result["tools"]) == sorted(each.__name__ for each in FUNCTIONS)


def _ask(client: LineClient, id: int, method: str, params: dict[str, Any]) -> bytes:
    message = {"jsonrpc": "2.0", "id": id, "method": method, "params": params | {"_meta": META}}
    client.write(json.dumps(message, separators=(",", ":")).encode() + b"\n")
    return client.read_lines(1)[0]


def _check(answer: bytes, id: int, is_right: Callable[[dict[str, Any]], bool]) -> None:
    try:
        message = json.loads(answer)
        passed = message["id"] == id and not message["result"].get("isError") and is_right(message["result"])
    except (ValueError, LookupError, TypeError):
        passed = False
    if not passed:
        raise BenchmarkError(f"wrong answer: {answer[:300]!r}")


@contextmanager
def _launched(contender: Contender) -> Iterator[tuple[Popen, LineClient]]:
    with running(contender.command(), contender.variables) as process:
        yield process, LineClient(process.stdin, process.stdout)


def _launch_milliseconds(contender: Contender) -> float:
    start = time.perf_counter()
    with _launched(contender) as (_, client):
        answer = _ask(client, 1, "tools/list", {})
        seconds = time.perf_counter() - start
        _check(answer, 1, _lists_every_tool)
    return seconds * 1e3


def _call_milliseconds(
    workload: _Workload, process: Popen, client: LineClient, ids: Iterator[int], seconds: float
) -> float:
    """Calls until the server has worked for that long, since Linux counts its time in hundredths of a second."""

    def call() -> None:
        id = next(ids)
        answer = _ask(client, id, "tools/call", {"name": workload.tool, "arguments": workload.arguments})
        _check(answer, id, workload.is_right)

    for _ in range(_WARM_UP_CALLS):
        call()
    calls, before = 0, processor_seconds(process)
    while (spent := processor_seconds(process) - before) < seconds:
        call()
        calls += 1
    return spent / calls * 1e3


def run(quick: bool) -> None:
    launch_rounds, call_rounds, seconds = (1, 1, 0.3) if quick else (11, 7, 1.0)
    workloads = _workloads()

    def measure(contender: Contender) -> dict[str, float]:
        ids = count(1)
        with _launched(contender) as (process, client):
            return {each.name: _call_milliseconds(each, process, client, ids, seconds) for each in workloads}

    calls = interleaved(CONTENDERS, measure, call_rounds)  # First, so that it fills the disk cache for the launches.
    samples = {
        workload.name: {each: [figures[workload.name] for figures in calls[each]] for each in CONTENDERS}
        for workload in workloads
    }
    samples[_LAUNCH] = interleaved(CONTENDERS, _launch_milliseconds, launch_rounds)

    report.section("Workloads")
    report.table(
        f"The same typed functions over pipes, on {REVISION}, one call at a time, with every answer checked. "
        "Milliseconds of the server's processor time for a call, and of elapsed time for the launch. Medians of "
        f"interleaved rounds ({call_rounds} of {seconds:g} s, and {launch_rounds} launches), ± half their range.",
        ["Work", *(each.name for each in CONTENDERS), "The better peer's time ÷ ours"],
        (
            [name, *(report.with_spread(figures[each]) for each in CONTENDERS), _ratio(figures)]
            for name, figures in samples.items()
        ),
    )


def _ratio(figures: dict[Contender, list[float]]) -> str:
    return report.figure(min(median(figures[peer]) for peer in PEERS) / median(figures[OURS]))
