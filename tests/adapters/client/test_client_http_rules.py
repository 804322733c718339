"""The client's HTTP rules with no socket and no clock, and the example that follows them on aiohttp."""

import ast
import asyncio
import json
import runpy
from pathlib import Path

import aiohttp
import pytest
from client_rig import LEGACY, MODERN, text_result, until

from sansio_mcp import RpcError
from sansio_mcp.client import Call, Finished, Protocol
from sansio_mcp_adapters import client
from sansio_mcp_adapters.client import HttpError
from sansio_mcp_adapters.client.rules import Abort, HttpRequest, HttpRules

EXAMPLE = Path(__file__).parents[3] / "docs/examples/aiohttp_client.py"
STREAM = {"Content-Type": "text/event-stream"}


class Driver:
    def __init__(self, revision=LEGACY):
        self.protocol = Protocol(http=True, revision=revision)
        self.rules = HttpRules("https://example.com/mcp", self.protocol)
        self.now, self.aborted, self.finished = 0.0, [], {}

    def take(self, after=0):
        """The new requests."""
        self.now += after
        events = list(self.rules.events(self.now))
        self.aborted += [each.request for each in events if isinstance(each, Abort)]
        self.finished |= {each.call: each for each in events if isinstance(each, Finished)}
        return [each for each in events if isinstance(each, HttpRequest)]

    def reply(self, request, status, body=b"", headers=()):
        request.receive_head(status, dict(headers))
        if body:
            request.receive_body(body)
        request.receive_body(b"")
        return self.take()

    def answer(self, request, result, headers=()):
        return self.reply(request, 200, response(request, result=result), headers)

    def shake_hands(self, initialize, session="one"):
        """Returns the GET, for which the calls wait."""
        hello = {"protocolVersion": LEGACY, "capabilities": {}}
        (initialized,) = self.answer(initialize, hello, {"Mcp-Session-Id": session})
        (get,) = self.reply(initialized, 202)
        return get

    def call(self, **options):
        call = self.protocol.start(Call.call_tool("t", **options))
        (request,) = self.take()
        if b'"initialize"' in request.body:
            (request,) = self.reply(self.shake_hands(request), 405)
        return call, request


def response(request, **members):
    return json.dumps({"jsonrpc": "2.0", "id": json.loads(request.body)["id"], **members}).encode()


def test_a_stream_is_resumed_when_the_server_says_and_no_sooner_than_retry_after():
    driver = Driver()
    call, post = driver.call()
    assert driver.reply(post, 200, "id: é\nretry: 2000\n\n".encode(), STREAM) == driver.take(after=1.9) == []
    (get,) = driver.take(after=0.1)
    assert (get.method, get.headers["last-event-id"], get.headers["mcp-session-id"]) == ("GET", "é", "one")
    assert driver.reply(get, 429, headers={"Retry-After": "7"}) == [] and driver.rules.deadline == driver.now + 7
    (get,) = driver.take(after=7)
    driver.reply(get, 200, b"data: %b\n\n" % response(post, result=text_result("ok")), STREAM)
    assert driver.finished[call].result().joined_text == "ok"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:30 GMT", "date": "Wed, 21 Oct 2015 07:28:00 GMT"}, 30),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:30 GMT"}, 0),
        *(({"retry-after": odd}, None) for odd in ("", "-1", "nan", "²", "soon")),
    ],
)
def test_a_429_fails_its_own_call_and_says_how_long_to_wait(headers, seconds):
    driver = Driver()
    (first, admitted), (second, limited) = driver.call(), driver.call()
    assert driver.reply(limited, 429, b"Too many calls in this session", headers) == []
    driver.answer(admitted, text_result("ok"))
    assert (driver.finished[second].error.status, driver.finished[second].error.retry_after) == (429, seconds)
    assert driver.finished[first].error is None


def refuse(driver, request, form):
    error = response(request, error={"code": -32000, "message": "Session not found"})
    forms = {"200": (200, error), "400": (400, b"No valid session"), "stream": (200, b"data: %b\n\n" % error, STREAM)}
    return driver.reply(request, *forms[form])


@pytest.mark.parametrize("form", ["200", "400", "stream"])
def test_a_session_that_is_lost_without_a_404_is_renewed_once(form):
    driver = Driver()
    call, post = driver.call()
    (ping,) = refuse(driver, post, form)
    assert (json.loads(ping.body)["method"], ping.headers["mcp-session-id"]) == ("ping", "one")
    (initialize,) = refuse(driver, ping, form)
    (again,) = driver.reply(driver.shake_hands(initialize, "two"), 405)
    assert (json.loads(again.body)["method"], again.headers["mcp-session-id"]) == ("tools/call", "two")
    (ping,) = refuse(driver, again, form)
    assert not [each for each in refuse(driver, ping, form) if b"tools/call" in each.body]
    assert isinstance(driver.finished[call].error, HttpError)


@pytest.mark.parametrize("form", ["200", "stream"])
@pytest.mark.parametrize("ping_fails", [False, True])
def test_a_tools_own_error_about_a_session_does_not_run_it_twice(form, ping_fails):
    driver = Driver()
    call, post = driver.call()
    (ping,) = refuse(driver, post, form)
    ping.fail(ConnectionError()) if ping_fails else driver.answer(ping, {})
    assert driver.take() == [] and isinstance(driver.finished[call].error, RpcError)


def test_a_call_that_times_out_while_it_is_held_back_is_neither_sent_nor_cancelled():
    driver = Driver()
    driver.protocol.start(Call.call_tool("t", timeout=0.1))
    get = driver.shake_hands(*driver.take())
    assert driver.take(after=0.2) == driver.reply(get, 405) == [] and driver.finished


def test_giving_up_aborts_the_request():
    driver = Driver(MODERN)
    _, post = driver.call(timeout=3)
    assert driver.take(after=3) == [] and driver.aborted == [post] and not post.receive_head(200, {})


def test_closing_ends_though_the_server_is_silent():
    driver = Driver()
    _, post = driver.call()
    driver.protocol.start(Call.send_notification("example/bye"))
    (notice,) = driver.take()
    driver.rules.close()
    assert driver.take() == []
    (delete,) = driver.take(after=2)
    assert delete.method == "DELETE" and not driver.rules.is_closed
    assert driver.take(after=2) == [] and driver.rules.is_closed and driver.aborted[-3:] == [post, notice, delete]


@pytest.mark.parametrize("binding", ["_http.py", "oauth/_httpx.py"])
def test_the_httpx2_bindings_use_only_the_public_rules(binding):
    tree = ast.parse((Path(client.__file__).parent / binding).read_text("utf-8"))
    inner = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.level}
    assert inner - {"_extras", "_proxies", "_session", "_io.waiting", "_io.loop"} == {"rules"}


def test_the_example_resumes_a_stream_and_gives_a_call_up(site):
    answers = []

    def start(exchange):
        answers.append(b"data: %b\n\n" % exchange.response(text_result("ok")))
        exchange.stream(b"id: 1\nretry: 1\n\n") if len(answers) == 1 else exchange.hang()

    async def main():
        async with aiohttp.ClientSession() as web:
            example = runpy.run_path(str(EXAMPLE))["Client"](web, site.url)
            assert (await example.call_tool("t")).joined_text == "ok"
            second = asyncio.create_task(example.call_tool("t"))
            await asyncio.to_thread(until, lambda: len(answers) == 2)
            second.cancel()
            await asyncio.to_thread(until, lambda: site.hung_up and site.all("notifications/cancelled"))
            await example.aclose()

    site.on["tools/call"] = start
    site.on["GET"] = lambda each: each.stream(*answers) if each.headers["last-event-id"] else each.behave()
    asyncio.run(main())
    assert site.seen[-1].what == "DELETE" and len(EXAMPLE.read_text("utf-8").splitlines()) < 80


def test_closing_during_the_old_transports_handshake_aborts_both_requests():
    driver = Driver()
    driver.protocol.start(Call.open())
    (get,) = driver.reply(*driver.take(), 405)
    get.receive_head(200, STREAM)
    get.receive_body(b"event: endpoint\ndata: /messages\n\n")
    (post,) = driver.take()
    driver.rules.close()
    assert driver.take() == [] and driver.aborted == [get, post]


def test_a_session_id_that_is_no_plain_text_is_never_sent():
    driver = Driver()
    call = driver.protocol.start(Call.open())
    driver.answer(*driver.take(), {}, {"Mcp-Session-Id": "a\0b"})
    driver.rules.close()
    assert driver.take() == [] and "mcp-session-id" in str(driver.finished[call].error)
    assert type(driver.finished[call].error) is ConnectionError  # The server's fault, and not the caller's.
