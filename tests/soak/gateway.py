"""Soaks the client and the gateway together, and fails unless the memory, threads and descriptors of both stay flat.

Run on Linux: python tests/soak/gateway.py [CALLS_FOR_EACH_ROUTE]
Behind the gateway are a 2026-07-28 server and an older one. Among ordinary calls come questions, errors, calls that
are given up, servers that die, and clients that come and go.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from sansio_mcp import ElicitationAnswer, RpcError
from sansio_mcp_adapters.client import connect, connect_async

UPSTREAM = str(Path(__file__).parents[1] / "adapters" / "gateway" / "gateway_upstream.py")
CALLERS, STAGES, CALLS_A_VISIT, MOST_GROWTH_KIB = 4, 10, 17, 2048


def answer(question):
    return ElicitationAnswer("accept", content={"name": question.message})


def visit(client, name, upstreams):
    for upstream in upstreams:
        reports = []
        assert client.call_tool(f"{upstream}_whoami").joined_text == "child"
        assert client.call_tool(f"{upstream}_ask", {"name": name}).joined_text == f"kept {name}"
        result = client.call_tool(f"{upstream}_report", progress=lambda *report, to=reports: to.append(report))
        assert reports == [(1, 2, "Half")], (upstream, reports, result)
        client.call_tool(f"{upstream}_touch")
        assert client.get_prompt(f"{upstream}_greet", {"who": name}).messages[0].content.text.endswith(name)
        with pytest.raises(RpcError, match="Closed"):
            client.call_tool(f"{upstream}_refuse")
    assert client.read_resource(f"child://item/{name}").contents[0].text == f"child {name}"
    assert len(client.list_tools()) == 22
    assert client.complete("new_greet", "who", name).values[0] == f"{name}-child"
    with pytest.raises(RpcError):
        client.call_tool(f"no such tool {name}")
    with pytest.raises(TimeoutError):
        client.call_tool("new_hang", timeout=0.005)


def until_it_works(function):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(RpcError, ConnectionError, AssertionError):
            return function()
        time.sleep(0.05)
    raise TimeoutError("It never worked")


def kill_upstreams(client):
    def is_back(upstream):
        assert client.call_tool(f"{upstream}_whoami").joined_text == "child"

    for upstream in "new", "old":
        with suppress(RpcError):
            assert client.call_tool(f"{upstream}_exit").is_error
        until_it_works(lambda upstream=upstream: is_back(upstream))


async def come_and_go(target):
    async with connect_async(target) as client:
        await client.subscribe(["child://hours"])
        hanging = asyncio.ensure_future(client.call_tool("new_hang"))
        await asyncio.gather(*(client.call_tool("new_whoami") for _ in range(20)))
        hanging.cancel()


def held_by(pid):
    """Resident KiB, threads and descriptors."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]), int(status["Threads"]), len(os.listdir(f"/proc/{pid}/fd"))


@contextmanager
def over_stdio(command):
    with connect(command, answer=answer, stderr=None) as client:
        children = [each.read_text() for each in Path("/proc/self/task").glob("*/children")]
        yield client, command, int("".join(children))


@contextmanager
def over_http(command):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}/mcp"
    with subprocess.Popen([*command, "--http", str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        try:
            with until_it_works(lambda: connect(url, answer=answer)) as client:
                yield client, url, run.pid
        finally:
            run.terminate()


def stays_flat(route, command, calls):
    samples, visits = [], calls // CALLS_A_VISIT // STAGES
    # Over HTTP each request is another caller's, so the older server's questions can be told apart only one by one.
    callers = CALLERS if route is over_stdio else 1
    with route(command) as (client, target, pid), ThreadPoolExecutor(callers) as pool:
        client.subscribe(["child://hours"])
        for stage in range(1, STAGES + 1):
            kill_upstreams(client)
            list(
                pool.map(lambda number, stage=stage: visit(client, f"{stage}x{number}", ["new", "old"]), range(visits))
            )
            asyncio.run(come_and_go(target))
            time.sleep(4)  # For the gateway to forget the calls that were given up.
            samples.append(sample := (*held_by("self"), *held_by(pid)))
            held = "{} KiB, {} threads, {} descriptors"
            print(
                f"{route.__name__} {stage * visits * CALLS_A_VISIT:,} calls. Client: {held}. Gateway: {held}".format(
                    *sample
                )
            )
    # The first half fills the pools of threads and connections, and the allocator's arenas.
    growth = [last - half for half, last in zip(samples[STAGES // 2 - 1], samples[-1], strict=True)]
    return all(each <= most for each, most in zip(growth, [MOST_GROWTH_KIB, 0, 0] * 2, strict=True))


if __name__ == "__main__":
    servers = {"new": [UPSTREAM], "old": [UPSTREAM, "2025-06-18"]}
    entries = {name: {"command": sys.executable, "args": arguments} for name, arguments in servers.items()}
    with tempfile.NamedTemporaryFile("w", suffix=".json") as config:
        print(json.dumps({"mcpServers": entries}), file=config, flush=True)
        gateway = [sys.executable, "-m", "sansio_mcp_adapters", "gateway", config.name]
        total = int(sys.argv[1]) if sys.argv[1:] else 100_000
        outcomes = [stays_flat(route, gateway, total) for route in (over_stdio, over_http)]
    sys.exit(0 if all(outcomes) else "Something grew.")
