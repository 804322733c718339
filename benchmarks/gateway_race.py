"""Our gateway and FastMCP's proxy, each in front of the same stdio server."""

from statistics import median

import report
from contenders import BLOCKING, QUIET_FASTMCP, Contender
from environments import FASTMCP, OURS
from line_client import LineClient
from processes import running
from rounds import interleaved

_OURS = Contender("sansio-mcp, gateway", OURS, "ours_gateway.py", "uvloop, defaults")
_PROXY = "uvloop, `create_proxy`, no schema middleware; banner, logging and telemetry off"
CONTENDERS = (
    _OURS,
    Contender("FastMCP's proxy", FASTMCP, "fastmcp_proxy.py", _PROXY, QUIET_FASTMCP),
    Contender(
        "FastMCP's proxy, one session",
        FASTMCP,
        "fastmcp_proxy.py",
        f"{_PROXY}; given a connected client, which FastMCP warns may mix callers' contexts",
        QUIET_FASTMCP | {"ONE_SESSION": "1"},
    ),
    Contender(
        "FastMCP's proxy, untuned",
        FASTMCP,
        "fastmcp_proxy.py",
        "`create_proxy`, with no banner or logging, and otherwise defaults",
        {"FASTMCP_LOG_ENABLED": "false", "UNTUNED": "1"},
    ),
)


def _calls_a_second(contender: Contender, seconds: float) -> float:
    with running([*contender.command(), *BLOCKING.command()], contender.variables) as process:
        client = LineClient(process.stdin, process.stdout)
        client.call()
        client.sustain(32, contender.warm_up_seconds)
        calls, elapsed = client.sustain(32, seconds)
        return calls / elapsed


def run(quick: bool) -> None:
    rounds, seconds = (1, 0.3) if quick else (7, 1.5)
    rates = interleaved(CONTENDERS, lambda contender: _calls_a_second(contender, seconds), rounds)
    report.section("Gateway")
    report.table(
        "`echo(text)` on our blocking server, with stdio on both sides of the gateway, 32 calls at a time and every "
        f"answer checked. Medians of {rounds} interleaved rounds of {seconds:g} s, ± half their range.",
        ["Gateway", "Calls a second", "Ours ÷ it"],
        (
            [each.name, report.with_spread(rates[each]), report.figure(median(rates[_OURS]) / median(rates[each]))]
            for each in CONTENDERS
        ),
    )
