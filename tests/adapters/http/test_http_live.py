"""Both apps under real servers: streams, caps, faults and signals."""

import asyncio
import signal
import socket
import sys
from contextlib import suppress

import mcp
import pytest
from mcp.types import ElicitResult
from web_live import COMMANDS, Live
from web_site import MAX_BODY, NOTE, PATIENCE, SECRET
from web_wire import ERAS, HANDSHAKE, LISTEN, MODERN, call, eventually, request, retry

from systems import needs_fork, needs_signals

ECHO = call("echo", "hi")
INTERNAL_ERROR = {"code": -32603, "message": "Internal error"}


def has_room(live, path):
    return eventually(lambda: live.send(ECHO, path).status == 200)


def admitted(live, ask, path):
    """A place is freed just after its response has gone, so the last test's may still be taken."""

    def attempt():
        connection = live.open(ask, path)
        return connection.response.status == 200 and connection

    return eventually(attempt)


# Conversations


@pytest.mark.parametrize(("mode", "revision"), [("auto", MODERN), ("legacy", "2025-11-25")])
def test_the_official_client(live, servers, mode, revision):
    has_sessions, steps = live is not servers.get("gunicorn"), []

    async def on_progress(done, total, message):
        steps.append(done)

    async def on_question(context, params):
        return ElicitResult(action="accept", content={"word": "yes"})

    async def converse():
        url = live.url("/sessions" if has_sessions and mode == "legacy" else "/mcp")
        async with mcp.Client(url, mode=mode, elicitation_callback=on_question) as client:
            assert client.protocol_version == revision
            assert "route" in [tool.name for tool in (await client.list_tools()).tools]
            assert not (await client.call_tool("route", {"region": "é", "page": {"size": 3}})).is_error
            counted = await client.call_tool("count", {"text": "hi"}, progress_callback=on_progress)
            assert counted.content[0].text == "hi"
            assert (await client.read_resource(NOTE)).contents[0].text == "A note."
            assert (await client.get_prompt("greet")).messages[0].content.text == "Hello."
            if has_sessions or revision == MODERN:
                said = (await client.call_tool("interview")).structured_content["said"]
                assert [words for _, words in said] == [[], ["yes"], ["yes"]]
            else:
                with pytest.raises(mcp.MCPError, match="sessions"):
                    await client.call_tool("interview")

    asyncio.run(converse())
    assert steps == [1, 2, 3]


@pytest.mark.parametrize("revision", ERAS)
def test_progress_and_comments_arrive_while_the_tool_runs(live, key, revision):
    held = live.open(call("hold", key, revision, progress=True))
    assert held.event()["method"] == "notifications/progress"
    assert held.event() is None
    live.release(key)
    assert held.rest().text == key


def test_a_subscription_hears_of_changes(live):
    listening = live.open(LISTEN)
    assert listening.message()["method"] == "notifications/subscriptions/acknowledged"
    live.send(call("announce"))
    assert listening.message()["method"] == "notifications/tools/list_changed"


def test_each_round_of_a_question_can_go_to_another_kind_of_server(servers):
    asked = servers["uvicorn"].send(call("interview"))
    asked = servers["gunicorn"].send(retry(asked, "one"))
    pids, words = zip(
        *servers["hypercorn-trio"].send(retry(asked, "two")).result["structuredContent"]["said"], strict=True
    )
    assert (len(set(pids)), words) == (3, ([], ["one"], ["two"]))


def test_two_workers_behind_one_port_share_only_the_key(key):
    with Live("gunicorn web_site:wsgi --bind fd://{} --no-control-socket --workers 2 --timeout 0") as live:
        # Each worker serves one request at a time, so to keep one busy is to choose the other.
        def occupy():
            held = live.open(call("hold", key, progress=True))
            return held, int(held.message()["params"]["message"])

        first_hold, first = occupy()
        asked = live.send(call("interview"))
        second_hold, second = occupy()
        first_hold.close()
        asked = live.send(retry(asked, "one"))
        occupy()
        second_hold.close()
        said = live.send(retry(asked, "two")).result["structuredContent"]["said"]
    assert first != second
    assert said == [[second, []], [first, ["one"]], [second, ["two"]]]


def test_a_caller_is_challenged_or_known(live):
    assert "resource_metadata=" in live.send(ECHO, "/auth").headers["www-authenticate"]
    assert live.send(call("whoami").having(authorization="Bearer bob"), "/auth").text == "bob"


# Caps


def test_a_body_at_the_cap_is_served_declared_or_chunked(live):
    body = ECHO.body.ljust(MAX_BODY)
    assert live.send(ECHO, body=body).text == "hi"
    assert live.send(ECHO, body=iter([body[:10], body[10:]])).text == "hi"
    assert live.send(ECHO, body=iter([body, b" "])).refusal == (413, -32700)


def test_a_body_past_the_cap_is_refused_before_its_end(live):
    assert live.send(ECHO.having(content_length=str(MAX_BODY + 1)), body=b"").refusal == (413, -32700)
    endless = live.open(ECHO.having(transfer_encoding="chunked"), body=b"")
    with suppress(ConnectionError):  # The server may hang up as soon as it has refused.
        endless.socket.sendall(b"%x\r\n%b" % (10**9, b" " * 140_000))
    assert endless.response.status == 413


def test_requests_and_streams_have_a_cap_each(live, key):
    streams = [admitted(live, LISTEN, "/tight") for _ in range(2)]
    refusals = {"2 open streams": live.send(LISTEN, "/tight")}
    calls = [admitted(live, call("hold", key, progress=True), "/tight") for _ in range(2)]
    refusals["2 open requests"] = live.send(ECHO, "/tight")
    for cause, seen in refusals.items():
        assert (seen.status, seen.headers["retry-after"]) == (503, "1")
        assert cause in seen.error["message"]
    live.release(key)
    assert [each.rest().text for each in calls] == [key, key]
    streams[0].close()
    assert admitted(live, LISTEN, "/tight").message()["method"] == "notifications/subscriptions/acknowledged"


# A client that goes away


def vanish(connection):
    connection.close()


def reset(connection):
    connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, (1).to_bytes(4, "little") + bytes(4))
    connection.close()


def half_close(connection):
    connection.socket.shutdown(socket.SHUT_WR)


@pytest.mark.parametrize("leave", [vanish, reset, half_close])
@pytest.mark.parametrize("framing", [{"content_length": "5000"}, {"transfer_encoding": "chunked"}], ids=list)
def test_leaving_within_the_body_runs_nothing_and_frees_the_place(live, key, leave, framing):
    ask = call("hold", key).having(**framing)  # Were it run, it would keep the only place.
    body = ask.body if "content_length" in framing else b"%x\r\n%b\r\n" % (len(ask.body), ask.body)

    def take_the_place():
        connection = live.open(ask, "/single", body)
        if any(live.send(ECHO, "/single").status == 503 for _ in range(5)):
            return connection
        connection.close()

    leave(eventually(take_the_place))
    assert has_room(live, "/single")


def test_the_server_outlives_clients_that_half_close_and_reset_within_the_body(live_asgi):
    for _ in range(50):  # It is a race, which one try may miss.
        leaving = live_asgi.open(ECHO.having(content_length="5000"))
        assert live_asgi.send(ECHO).text == "hi"
        half_close(leaving)
        reset(leaving)


@pytest.mark.parametrize("leave", [vanish, reset])
def test_leaving_a_stream_cancels_a_modern_call(live, key, leave):
    leave(admitted(live, call("hold", key, progress=True), "/single"))
    assert live.saw(f"{key} cancelled")
    assert has_room(live, "/single")


@pytest.mark.parametrize("leave", [vanish, reset, half_close])
@pytest.mark.parametrize("path", ["/mcp", "/async"])
def test_under_asgi_leaving_before_any_response_cancels_it_too(live_asgi, key, leave, path):
    held = live_asgi.open(call("hold", key), path)
    assert live_asgi.saw(f"{key} started")
    leave(held)
    assert live_asgi.saw(f"{key} cancelled")


def test_under_wsgi_a_half_closed_client_still_gets_its_reply(servers, key):
    live = servers["gunicorn"]
    half_close(held := live.open(call("hold", key, progress=True)))
    assert held.message()["method"] == "notifications/progress"
    live.release(key)
    assert held.rest().text == key


@pytest.mark.parametrize("leave", [vanish, reset, half_close])
@pytest.mark.parametrize("progress", [False, True])
def test_leaving_does_not_cancel_a_handshake_call(live, key, leave, progress):
    old = live.open(call("hold", key, HANDSHAKE, progress=progress))
    assert live.saw(f"{key} started")
    leave(old)
    # By the time that a later departure has been noticed, so has that one.
    admitted(live, call("hold", f"{key} later", progress=True), "/mcp").close()
    assert live.saw(f"{key} later cancelled")
    live.release(key)
    assert live.saw(f"{key} finished")


def test_a_stalled_body_gets_408(live_asgi):
    assert has_room(live_asgi, "/impatient")
    stalled = ECHO.having(content_length="5000")
    seen = eventually(lambda: (seen := live_asgi.send(stalled, "/impatient")).status != 503 and seen)
    assert seen.refusal == (408, -32700)
    assert has_room(live_asgi, "/impatient")


def test_a_reader_that_stalls_is_given_up(live_asgi, key):
    admitted(live_asgi, call("flood", key, progress=True), "/impatient")
    assert live_asgi.saw(f"{key} cancelled")
    assert has_room(live_asgi, "/impatient")


def test_a_reader_that_stalls_harms_no_other_and_is_freed_when_it_leaves(live, key):
    stalled = admitted(live, call("flood", key, progress=True), "/single")
    assert live.send(ECHO).text == "hi"
    stalled.close()
    assert live.saw(f"{key} cancelled")
    assert has_room(live, "/single")


# An application that fails


@pytest.mark.parametrize(
    ("path", "ask", "status"),
    [
        *(("/mcp", call("fail", how), 200) for how in ("error", "exit", "base", "interrupt")),
        *(("/mcp", call("fail", how, HANDSHAKE, progress=True), 200) for how in ("exit", "base", "interrupt")),
        ("/broken-list", request("tools/list"), 200),
        ("/broken-list", ECHO, 200),
        ("/broken-list", request("prompts/list"), 200),
        ("/broken-scope", ECHO, 200),
        *(("/auth", ECHO.having(authorization=how), 500) for how in ("error", "exit", "base", "interrupt")),
    ],
)
def test_a_failure_is_logged_and_not_revealed_and_harms_no_other(live, key, path, ask, status):
    bystander = admitted(live, call("hold", key, progress=True), "/mcp")
    seen = live.send(ask, path)
    assert SECRET in live.new_log()
    assert (seen.status, seen.error) == (status, INTERNAL_ERROR)
    live.release(key)
    assert bystander.rest().text == key


@pytest.mark.parametrize("how", ["error", "exit", "base"])
def test_so_is_a_failure_on_the_event_loop(live_asgi, how):
    assert live_asgi.send(call("fail", how), "/async").error == INTERNAL_ERROR
    assert SECRET in live_asgi.new_log()


@pytest.mark.parametrize(("ending", "status"), [("exit", "3"), ("return", "0")])
@pytest.mark.parametrize("progress", [False, True])
@needs_fork
def test_a_forked_child_does_not_go_on_serving(live, ending, status, progress):
    assert live.send(call("fork", ending, progress=progress)).text == status


def test_a_tool_that_hangs_keeps_its_place_until_it_ends(live, key):
    admitted(live, call("hang", key, progress=True), "/single").close()
    assert live.send(ECHO).text == "hi"
    assert live.send(ECHO, "/single").status == 503
    live.release(key)
    assert has_room(live, "/single")


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
@pytest.mark.slow
@needs_signals
def test_a_signal_ends_the_server_despite_an_open_stream_and_a_hung_tool(name, number, key):
    # It is hypercorn's supervisor that handles signals for its trio worker.
    with Live(COMMANDS[name].replace("--workers 0", "--workers 1")) as live:
        listening, hung = live.open(LISTEN, "/sessions"), live.open(call("hang", key, progress=True))
        assert listening.message() and hung.message()
        live.process.send_signal(number)
        if name == "hypercorn" and sys.version_info >= (3, 12):
            live.hang_up()  # There it awaits asyncio's `wait_closed` before its own timeout, whatever the app.
        assert live.process.wait(PATIENCE) in (0, -number), live.new_log()
        if name == "uvicorn":
            assert listening.message()["result"]["resultType"] == "complete"


@pytest.mark.slow
def test_ctrl_c_does_not_wait_for_a_hung_tool_under_a_worker_of_one_thread(key):
    command = "gunicorn web_site:wsgi --bind fd://{} --no-control-socket --timeout 0 --graceful-timeout 600"
    with Live(command) as live:
        assert live.open(call("hang", key, HANDSHAKE, progress=True)).message()
        live.process.send_signal(signal.SIGINT)
        assert live.process.wait(PATIENCE) == 0
