"""The command against the official SDK and a real authorization server."""

import json
import runpy
import shlex
import socket
import subprocess
import sys

import pytest
from cli_rig import ROOT, assert_one_line_failure, run, started

OFFICIAL = [sys.executable, str(ROOT / "tests/adapters/client/official_server.py")]


@pytest.fixture(scope="module")
def official():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        descriptor = listener.fileno()
        with started(str(descriptor), command=OFFICIAL, pass_fds=[descriptor], stderr=subprocess.DEVNULL):
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"


def test_the_official_server_on_stdio(folder):
    ran = run("call", shlex.join(OFFICIAL), "ask", "--root", ".", input="Ada\n\nHello\n")
    assert (ran.code, ran.out) == (0, f"Ada 30 Hello {folder.as_uri()}\n"), ran.err


@pytest.mark.parametrize("revision", [[], ["--revision", "2025-06-18"]], ids=["newest", "older"])
def test_the_official_server_over_http(cli, official, revision):
    listed = cli("list", official, *revision).out
    for line in "Try everything.", "  add(a: integer, b: integer)", "  notes://bytes/{name} (raw)", "  greet(name)":
        assert line in listed.splitlines()
    assert cli("call", official, "add", "a=-5", "b=007", *revision) == (0, "2\n", "")
    assert cli("call", official, "report", *revision) == (0, "done\n", "[1/2] half\n[error] careful\n")
    assert cli("call", official, "fail", *revision).code == 1
    assert cli("read", official, "notes://today", *revision) == (0, "sunny\n", "")
    assert_one_line_failure(cli("read", official, "notes://never", *revision), "notes://never")
    ran = cli("check", official, "--json", *revision)
    assert (ran.code, {each["rule"] for each in json.loads(ran.out)["findings"]}) == (0, {"no-description"})


BROWSER = f"""#!{sys.executable} -S
import sys, urllib.request
print("Opening in an existing browser session.")
urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open(sys.argv[1])
"""


def test_a_person_signs_in_once_through_the_browser(cli, folder):
    (browser := folder / "browser").write_text(BROWSER)
    browser.chmod(0o700)
    with runpy.run_path(str(ROOT / "tests/adapters/oauth/oauth_site.py"))["running_site"]() as site:
        ran = run("call", site.url, "scopes", env={"BROWSER": str(browser)})
        assert (ran.code, ran.out) == (0, "read\n") and f"go to:\n{site.issuer}/authorize?" in ran.err
        assert cli("call", site.url, "scopes") == (0, "read\n", "")
        assert site.grant_types == ["authorization_code"]
        (folder / "config/sansio-mcp/tokens.json").unlink()
        (token,) = site.access_tokens
        assert cli("call", site.url, "scopes", "--header", f"Authorization: Bearer {token}") == (0, "read\n", "")
        assert_one_line_failure(cli("list", site.url, "--header", "authorization: Bearer wrong"), "401")
