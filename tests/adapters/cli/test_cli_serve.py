"""`serve`, on stdio and over HTTP."""

import json
import re
import signal
import socket
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from cli_rig import TIMEOUT, assert_one_line_failure, read_until, run, started

from systems import IS_WINDOWS, wine_fault

CALL = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "t"}})
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "c", "version": "1"}}
INITIALIZE = json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": HELLO})


def source(result="'done'", *, first="", define="def", body="pass"):
    return f"""{first}
from sansio_mcp import *

class App(Catalog):
    {define} call_tool(self, request, reporter, context):
        {body}
        return ToolResult.text({result})

app = App(tools=[Tool("t", "Does it.", {{"type": "object", "properties": {{}}}})])
server = Server(ServerInfo("named", "1"), app, capabilities={{"tools": {{"listChanged": True}}}})
if __name__ == "__main__":
    raise SystemExit("The main block ran")
"""


def converse(target):
    ran = run("serve", target, input=f"{INITIALIZE}\n{CALL}\n")
    assert ran.code == 0, ran.err
    hello, reply = (json.loads(line)["result"] for line in ran.out.splitlines())
    return hello["serverInfo"]["name"], reply["content"][0]["text"], ran.err


def test_nothing_that_a_module_prints_reaches_the_host(folder):
    child = "subprocess.run([sys.executable, '-c', 'print(\"child\" + open(0).read())'])"
    banners = f"import os, subprocess, sys; print('print'); os.write(1, b'write\\n'); {child}"
    (folder / "noisy.py").write_text(source("repr(sys.argv)", first=banners, body="print('tool', end='')"))
    assert converse("noisy.py") == ("named", "['noisy.py']", "print\nwrite\nchild\ntool")


def test_a_server_of_plain_functions_loads_no_event_loop_and_no_client(folder):
    (folder / "time.py").write_text(source("' '.join(sys.modules)", first="import sys, time; time.monotonic()"))
    name, loaded, _ = converse("time.py:app")
    assert name == "time" and "sansio_mcp_adapters.stdio" in loaded.split()
    assert {"asyncio", "logging", "subprocess", "sansio_mcp.client"}.isdisjoint(loaded.split())


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_async_work_gets_its_event_loop(folder, loop):
    (folder / "package").mkdir()
    (folder / "package/words.py").write_text("WORD = 'slept'")
    first = f"import {loop}; from .words import WORD"
    (folder / "package/app.py").write_text(
        source("WORD", first=first, define="async def", body=f"await {loop}.sleep(0)")
    )
    assert converse("package.app:server") == ("named", "slept", "")


def test_a_path_with_spaces_and_a_colon_and_a_sibling(cli, folder):
    (home := folder / ("My Servers" if IS_WINDOWS else "C:\\My Servers")).mkdir()
    (home / "words.py").write_text("WORD = 'sibling'")
    (home / "my app.py").write_text(source("WORD", first="from words import WORD; print('banner')"))
    (folder / "argparse.py").write_text("raise SystemExit('The current folder hid a module')")
    assert cli("call", f"{home if IS_WINDOWS else home.name}/my app.py:app", "t") == (0, "sibling\n", "banner\n")


@pytest.mark.parametrize(
    ("target", "complaint"),
    [
        ("missing.py:app", "there is no file missing.py."),
        ("missing.module:app", "there is no module 'missing.module'."),
        ("shop.py:sever", "shop.py has no 'sever'. Did you mean shop.py:app or shop.py:server?"),
        ("shop:App", "must be a Server or an instance of an Application"),
    ],
)
def test_a_wrong_target_is_told_once(cli, folder, target, complaint):
    (folder / "shop.py").write_text(source())
    assert_one_line_failure(
        cli("list", target, "--revision", "2025-06-18") if "miss" in target else cli("list", target), complaint
    )


def test_a_module_that_fails_shows_only_its_own_frames(folder):
    (folder / "shop.py").write_text("import not_installed")
    ran = run("serve", "shop.py")
    assert (ran.code, ran.out) == (2, "") and ran.err.endswith("No module named 'not_installed'\n")
    assert re.findall(r'File "(.*)"', ran.err) == [str(folder / "shop.py")]


def post(url, body, **headers):
    connection = HTTPConnection(urlsplit(url).netloc, timeout=TIMEOUT)
    connection.request("POST", "/mcp", body, {"Content-Type": "application/json", **headers})
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def test_http_is_on_loopback_and_ends_at_ctrl_c(cli, folder):
    (folder / "shop.py").write_text(source("'é'", define="async def"), "utf-8")
    with started("serve", "shop.py:app", "--http", "0") as process:
        url = read_until(process.stderr, r"^Serving at (http://127.0.0.1:\d+/mcp)\n")[1]
        assert cli("call", url, "t") == cli("call", url, "t", "--revision", "2025-06-18") == (0, "é\n", "")
        assert cli("check", url, "--strict", "--slow", "0.0001", "--revision", "2026-07-28").code == 0
        assert post(url, INITIALIZE, Origin="https://example.com")[0] == 403
        if not IS_WINDOWS:  # It lacks signals that one process can send to another.
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=TIMEOUT), process.returncode) == ((b"", b""), 130)


def test_a_port_that_is_taken(folder):
    (folder / "shop.py").write_text(source())
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = run("serve", "shop.py", "--http", str(taken.getsockname()[1]))
    assert_one_line_failure(ran, "cannot listen on port", "" if IS_WINDOWS else "already in use")


@wine_fault("it cannot send the Ctrl-C with which uvicorn restarts a server")
def test_reload_follows_a_file_through_a_mistake(cli, folder):
    (folder / "app").mkdir()
    (file := folder / "app/shop.py").write_text("server = None")
    with started("serve", "app/shop.py", "--http", "0", "--reload", "--host", "localhost") as process:
        url = read_until(process.stderr, r"Serving at (http://localhost:\d+/mcp)\n")[1]
        read_until(process.stderr, "must be a Server.*\nWaiting for a file to change.")
        seconds = 1
        while cli("call", url, "t", "--timeout", str(seconds)).out != "mended\n":
            assert process.poll() is None, process.stderr.read().decode()
            file.write_text(source("'mended'"))  # Each time, because uvicorn misses a change as it starts.
            seconds *= 2  # Or each change could cut a slow start short.
        process.terminate()
        assert b"Traceback" not in process.communicate(timeout=TIMEOUT)[1]


def test_the_modules_changes_reach_the_client(folder):
    first = "from sansio_mcp_adapters import Changes; changes = Changes()"
    (folder / "shop.py").write_text(source(first=first, body="changes.announce(ListChanged('tools'))"))
    initialized = '{"jsonrpc": "2.0", "method": "notifications/initialized"}'
    assert "tools/list_changed" in run("serve", "shop.py", input=f"{INITIALIZE}\n{initialized}\n{CALL}\n").out
