"""Fills every limit of an ASGI app on default settings with the heaviest messages, and fails past 2 GB of memory.

Run on Linux: python tests/soak/web_budget.py
"""

import asyncio
import json
import resource
import sys
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "adapters" / "http"))
sys.path.insert(0, str(Path(__file__).parents[1]))

from web_live import Live
from web_site import Site, make_server
from web_wire import HANDSHAKE, LISTEN, call, initialize, request

from sansio_mcp import Limits, ResourceTemplate
from sansio_mcp_adapters.http import Sessions
from sansio_mcp_adapters.http.asgi import ASGIApp

MOST_BYTES = 2 * 10**9
LARGEST = Limits().message_bytes - 1000


class Waiting(Site):
    def resource_templates(self):
        return [ResourceTemplate("notes://today/{part}", "part")]

    async def call_tool(self, request, reporter, context):
        reporter.progress(1)
        await asyncio.Event().wait()


asgi = ASGIApp(make_server(Waiting, limits=Limits()), sessions=Sessions())


def padded(ask, padding):
    return ask._replace(body=ask.body.replace(b'"PADDING"', padding))


def nested(size):
    """Arrays within arrays, which take the most memory for their size."""
    tower = b"[" * 100 + b"]" * 100
    return b"[%b]" % b",".join([tower] * (size // (len(tower) + 1)))


def wide(size):
    """One wide character makes every character of a string take four bytes."""
    return json.dumps("\U0001f600".ljust(size, "x")).encode()


def fill(live, name, ask, *, stays_open=True):
    count = 0
    while (connection := live.open(ask)).response.status == 200:
        count += 1
        if not stays_open:
            connection.close()
    assert connection.response.status == 503, connection.rest()
    print(f"{count} {name}: {peak_of(live) / 1e6:.0f} MB", flush=True)


def subscribe(live, sessions):
    count = 0
    for session in sessions:
        for number in range(Limits().subscriptions):
            ask = request("resources/subscribe", HANDSHAKE, uri=f"NOTES://today/{number}".ljust(8000, "x"))
            with closing(session.open(ask)) as connection:
                if connection.rest().status == 503:
                    return print(f"{count} subscribed URIs: {peak_of(live) / 1e6:.0f} MB", flush=True)
            count += 1
    raise AssertionError("Sessions kept all that they were given.")


def peak_of(live):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{live.process.pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    opening = initialize(capabilities={"experimental": {"x": {"y": "PADDING"}}})
    waiting = call("echo", "PADDING", progress=True)
    with Live("uvicorn web_budget:asgi --fd {} --log-level warning", Path(__file__).parent) as live:
        session = live.send(initialize()).headers["mcp-session-id"]
        subscribers = [live.session("/mcp") for _ in range(40)]
        fill(live, "sessions", padded(opening, nested(64_000)), stays_open=False)
        subscribe(live, subscribers)
        fill(live, "streams", LISTEN)
        fill(live, "calls of nested arrays", padded(waiting, nested(LARGEST)))
        fill(live, "calls of wide text", padded(waiting, wide(LARGEST)))
        fill(live, "small calls", padded(waiting, nested(300)))
        unfinished = call("echo", revision=HANDSHAKE).having(mcp_session_id=session, content_length=str(LARGEST))
        for _ in range(1024):
            live.open(unfinished, body=bytes(32_000))
        live.send(call("echo"))
        print(f"1024 unfinished bodies: {peak_of(live) / 1e6:.0f} MB")
        return peak_of(live) < MOST_BYTES


if __name__ == "__main__":
    sys.exit(0 if main() else "The server took more than 2 GB.")
