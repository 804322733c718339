"""Soaks both HTTP apps on loopback, and fails unless their memory, threads and descriptors stay flat.

Run on Linux: python tests/soak/web.py [REQUESTS_FOR_EACH_APP]
Among ordinary calls come refusals, and streams, bodies, questions and sessions that their clients abandon.
"""

import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "adapters" / "http"))
sys.path.insert(0, str(Path(__file__).parents[1]))

from web_live import Connection, Live
from web_site import AUTH, MAX_BODY, changes, make_server
from web_wire import GET, HANDSHAKE, LISTEN, call, initialize, post, retry

from sansio_mcp_adapters.http import Sessions
from sansio_mcp_adapters.http.asgi import ASGIApp
from sansio_mcp_adapters.http.wsgi import WSGIApp

CLIENTS, STAGES, MOST_SECONDS, MOST_GROWTH_KIB = 4, 10, 1800, 2048
COMMANDS = {
    "ASGI": "uvicorn web:asgi --fd {} --log-level warning",
    "WSGI": "gunicorn web:wsgi --bind fd://{} --no-control-socket --threads 16 --log-level warning",
}

settings = {"auth": AUTH, "changes": changes, "keep_alive": 0.01}
asgi = ASGIApp(make_server(), sessions=Sessions(idle_seconds=2), **settings)
wsgi = WSGIApp(make_server(), **settings)


class Visitor:
    def __init__(self, port):
        self.port, self.sent = port, Counter()

    def open(self, ask, kind, body=None):
        self.sent[kind] += 1
        return Connection(self.port, "/mcp", ask._replace(headers={"authorization": "ada"} | ask.headers), body)

    def send(self, ask):
        connection = self.open(ask, "completed")
        seen = connection.rest()
        connection.close()
        return seen

    def abandon(self, ask):
        connection = self.open(ask, "abandoned streams")
        assert connection.response.status == 200
        connection.event()
        connection.close()

    def visit(self):
        for ask in call("echo", "hi"), call("echo", "hi", HANDSHAKE), call("count", "hi", progress=True):
            assert self.send(ask).text == "hi"
        assert self.send(retry(self.send(call("interview")), "one")).status == 200
        assert self.send(call("announce")).status == 200
        assert self.send(post(b"{")).status == 400
        assert self.send(call("echo").having(authorization="nobody")).status == 401
        assert self.send(post(b"").having(content_length=str(MAX_BODY + 1))).status == 413
        self.abandon(LISTEN)
        self.abandon(call("hold", "soak", progress=True))
        self.open(call("echo").having(content_length="5000"), "abandoned bodies").close()
        if id := self.send(initialize()).headers.get("mcp-session-id"):
            self.abandon(GET.having(mcp_session_id=id))
            self.abandon(call("interview", revision=HANDSHAKE).having(mcp_session_id=id))
            self.sent["abandoned sessions"] += 1

    def visit_until(self, requests, deadline):
        while self.sent.total() - self.sent["abandoned sessions"] < requests:
            assert time.monotonic() < deadline, "Out of time."
            self.visit()


def held_by(pid):
    """Resident KiB, threads and descriptors of a process and its children."""
    process = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    own = int(status["VmRSS"].split()[0]), int(status["Threads"]), len(list((process / "fd").iterdir()))
    children = (process / "task" / str(pid) / "children").read_text().split()
    return [sum(column) for column in zip(own, *map(held_by, children), strict=True)]


def stays_flat(name, requests):
    samples, deadline = [], time.monotonic() + MOST_SECONDS
    with Live(COMMANDS[name], Path(__file__).parent) as live, ThreadPoolExecutor(CLIENTS) as pool:
        visitors = [Visitor(live.port) for _ in range(CLIENTS)]
        for stage in range(1, STAGES + 1):
            share = requests * stage / STAGES / CLIENTS
            for future in [pool.submit(each.visit_until, share, deadline) for each in visitors]:
                future.result()
            time.sleep(3)  # For the server to notice the last departures.
            samples.append(sample := held_by(live.process.pid))
            print(name, requests * stage // STAGES, "requests: {} KiB, {} threads, {} descriptors".format(*sample))
        log = live.new_log()
    print(name, dict(sum((each.sent for each in visitors), Counter())), f"log: {log[:2000]!r}", flush=True)
    # The first half fills the pools of threads and the allocator's arenas. A pool may still gain a thread later.
    memory, threads, descriptors = (
        last - half for half, last in zip(samples[STAGES // 2 - 1], samples[-1], strict=True)
    )
    return memory <= MOST_GROWTH_KIB and threads <= CLIENTS and descriptors <= 0 and not log


if __name__ == "__main__":
    outcomes = [stays_flat(name, int(sys.argv[1]) if sys.argv[1:] else 100_000) for name in COMMANDS]
    sys.exit(0 if all(outcomes) else "Something grew, or was logged.")
