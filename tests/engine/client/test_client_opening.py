"""Finding the server's revision, and finding it again."""

from math import inf

import pytest
from client_script import DISCOVERED, FORM, NEW, OLD, Script, greeting, opened, text

from conversation import CAPABILITIES, VERSION, line
from sansio_mcp import ALL_REVISIONS, RpcError, ServerInfo
from sansio_mcp.client import Call, Restart, ServerDescription, Withdrawn

HANDSHAKE = ["initialize", "notifications/initialized"]
DIED = ConnectionError("It exited with status 3")
EXPIRED = ConnectionError("404")


def probing(**options):
    script = Script(**options)
    return script, script.start(Call.open())


def test_a_modern_server_is_probed_once_and_asked_for_nothing_else():
    script, opening = probing(info=ServerInfo("host", "2"))
    assert script.protocol.revision is None
    assert script.params["_meta"] == {
        VERSION: NEW,
        CAPABILITIES: {},
        "io.modelcontextprotocol/clientInfo": {"name": "host", "version": "2"},
    }
    stamp = {"io.modelcontextprotocol/serverInfo": {"name": "s", "version": "1"}}
    script.replies({**DISCOVERED, "instructions": "Be kind.", "_meta": stamp})
    assert script.result(opening) is None
    assert (script.methods, script.protocol.revision) == (["server/discover"], NEW)
    assert script.protocol.server == ServerDescription(ServerInfo("s", "1"), {"tools": {}}, "Be kind.")


@pytest.mark.parametrize("revision", ALL_REVISIONS[:-1])
@pytest.mark.parametrize("code", [-32601, -32602, -32600, -32000, 0])
def test_any_error_but_a_modern_one_leads_to_the_handshake(code, revision):
    script, opening = probing()
    script.refuses(code)
    assert (script.params["protocolVersion"], script.last.revision) == (OLD, None)
    script.replies(greeting(revision))
    script.result(opening)
    assert script.methods == ["server/discover", *HANDSHAKE]
    assert script.protocol.revision == script.events[-2].revision == revision


@pytest.mark.parametrize(
    ("result", "wanted"), [({}, OLD), ([], OLD), ({"supportedVersions": ["2025-03-26", "2024-11-05"]}, "2025-03-26")]
)
def test_a_probe_that_finds_no_modern_revision_leads_to_the_handshake(result, wanted):
    script, _ = probing()
    script.replies(result)
    assert script.params["protocolVersion"] == wanted


def test_silence_leads_to_the_handshake_and_the_probe_is_not_cancelled():
    script, opening = probing()
    script.wait(4.9)
    assert script.methods == ["server/discover"]
    script.wait(0.1)
    script.replies(greeting())
    script.result(opening)
    assert script.methods == ["server/discover", *HANDSHAKE]


@pytest.mark.parametrize("code", [-32022, -32601])
def test_a_slow_modern_server_is_probed_again(code):
    script, opening = probing()
    probe = script.last
    script.wait(30)
    script.replies(DISCOVERED, to=probe)
    script.refuses(code)
    script.replies(DISCOVERED)
    script.result(opening)
    assert (script.protocol.revision, script.faults) == (NEW, [])


def test_a_silent_server_that_refuses_the_handshake_is_reported_with_that_refusal():
    script, opening = probing()
    script.wait(5)
    script.refuses(-32000, "No licence")
    script.wait(5)
    with pytest.raises(RpcError, match="No licence"):
        script.result(opening)


def test_a_failed_opening_fails_the_calls_that_wait_and_the_next_call_tries_again():
    script = Script()
    calls = [script.start(Call.list_tools()) for _ in range(2)]
    script.refuses(-32601)
    script.refuses(-32000, "Not yet")
    for call in calls:
        with pytest.raises(RpcError, match="Not yet"):
            script.result(call)
    assert script.outcome(Call.list_tools(), DISCOVERED, {}) == []


def test_an_unsupported_revision_is_tried_again_once_if_the_server_lists_it():
    script, opening = probing()
    script.refuses(-32022, supported=[NEW])
    script.refuses(-32022, supported=[NEW])
    with pytest.raises(RpcError, match="-32022"):
        script.result(opening)
    assert script.methods == ["server/discover"] * 2


def test_an_unsupported_revision_leads_to_one_that_the_server_lists():
    script, _ = probing()
    script.refuses(-32022, supported=["2099-01-01", "2025-06-18"])
    assert script.params["protocolVersion"] == "2025-06-18"


@pytest.mark.parametrize("code", [-32020, -32021, -32022])
def test_a_modern_error_never_leads_to_the_handshake(code):
    script, opening = probing()
    script.refuses(code)
    with pytest.raises(RpcError, match=str(code)):
        script.result(opening)


@pytest.mark.parametrize("results", [[{"supportedVersions": ["2099-01-01"]}], [{}, greeting("2099-01-01")]])
def test_no_revision_in_common_names_both_sides(results):
    with pytest.raises(ConnectionError, match=r"2099-01-01.*2024-11-05"):
        Script().outcome(Call.open(), *results)


def test_a_pinned_revision_skips_the_probe():
    script, opening = probing(revision=NEW)
    assert (script.result(opening), script.sent, script.protocol.server) == (None, [], None)
    script, opening = probing(revision="2025-03-26")
    script.refuses(-32022)
    assert script.methods == ["initialize"]
    assert script.is_done(opening)


def test_a_sloppy_greeting_is_no_reason_to_refuse_a_server():
    script = Script(revision=OLD)
    script.outcome(Call.open(), {"protocolVersion": OLD, "capabilities": [], "serverInfo": 5, "instructions": 5})
    assert script.protocol.server == ServerDescription(None, {}, None)


def test_the_log_level_is_set_where_the_server_logs_and_a_refusal_is_only_reported():
    assert opened(OLD, log_level="info").protocol.revision == OLD
    script, opening = probing(revision=OLD, log_level="info")
    script.replies(greeting(capabilities={"logging": {}}))
    assert script.params == {"level": "info"}
    script.refuses(-32601)
    script.result(opening)
    assert "logging/setLevel" in script.faults[0]


def test_the_first_start_has_its_own_limit():
    script = Script(timeout=1)
    call = script.start(Call.call_tool("work"))
    script.wait(100)
    script.replies(greeting())
    script.wait(0.9)
    assert not script.is_done(call)
    script.wait(0.1)
    assert script.is_done(call)

    script, opening = probing(startup_timeout=4)
    script.wait(4)
    with pytest.raises(TimeoutError, match=r"4 s.*startup_timeout"):
        script.result(opening)
    assert script.methods == ["server/discover", "initialize"]


@pytest.mark.parametrize("silence", [0, 5])
def test_a_server_that_dies_of_the_probe_is_started_again_once(silence):
    script, opening = probing()
    script.wait(silence)
    script.receive_bytes(b'{"half": ')
    script.connection_lost(DIED, can_restart=True)
    assert isinstance(script.events[-2], Restart) and script.methods[-1] == "initialize"
    script.replies(greeting())
    script.result(opening)

    script, opening = probing()
    for _ in range(2):
        script.connection_lost(DIED, can_restart=True)
    assert len(script.all(Restart)) == 1
    with pytest.raises(ConnectionError, match="status 3"):
        script.result(opening)


def test_a_lost_server_fails_every_call_at_once_and_later_ones_too():
    script = opened()
    answered, waiting = script.start(Call.call_tool("a")), script.start(Call.call_tool("b"))
    script.protocol.receive_bytes(line(id=1, result=text("last words")).strip())
    script.connection_lost(DIED, can_restart=True)
    script.receive_bytes(b"")
    assert script.result(answered).joined_text == "last words"
    for call in (waiting, script.start(Call.list_tools())):
        with pytest.raises(ConnectionError, match="status 3"):
            script.result(call)
    assert script.methods == ["tools/call"] * 2


def test_reconnecting_revives_a_lost_connection_but_not_a_closed_one():
    script = opened(OLD)
    script.receive_bytes(b"")
    reconnecting = script.start(Call.reconnect())
    script.wait(100)
    script.replies(greeting())
    script.result(reconnecting)
    assert isinstance(script.events[0], Restart)
    call = script.start(Call.call_tool("work"))
    script.close()
    script.close()
    for each in (call, script.start(Call.reconnect())):
        with pytest.raises(ConnectionError, match="closed"):
            script.result(each)
    assert script.methods == [*HANDSHAKE, "tools/call"]


def test_reconnecting_fails_what_is_in_flight_and_takes_over_an_opening():
    script = opened(OLD)
    call = script.start(Call.call_tool("work"))
    first, second = script.start(Call.reconnect()), script.start(Call.reconnect())
    script.replies(greeting())
    assert script.result(first) is script.result(second) is None
    with pytest.raises(ConnectionError, match="reconnected"):
        script.result(call)


def test_http_may_refuse_the_probe_but_a_network_failure_says_nothing_of_the_revision():
    script, opening = probing(http=True)
    script.fail(script.last, ConnectionError("400"), refused=True)
    script.fail(script.last, ConnectionError("405"), refused=True)
    assert script.methods == ["server/discover", "initialize"]
    with pytest.raises(ConnectionError, match="405"):
        script.result(opening)

    script, opening = probing(http=True)
    script.fail(script.last, ConnectionError("401"))
    with pytest.raises(ConnectionError, match="401"):
        script.result(opening)


@pytest.mark.parametrize("id", [None, "server-error"])
def test_an_error_in_a_requests_own_response_answers_it_whatever_its_id(id):
    script, _ = probing(http=True)
    probe = script.last
    script.receive_message(line(id=id, error={"code": -32000, "message": "No session"}), probe)
    script.fail(probe, ConnectionError("400"))
    assert script.methods == ["server/discover", "initialize"]
    assert script.awaits(script.last) and not script.awaits(probe)


def test_signing_in_does_not_count_against_the_probe():
    script, opening = probing(http=True)
    script.wait(1)
    for _ in range(2):
        script.pause(script.last)
    script.wait(1000)
    for _ in range(2):
        script.resume(script.last)
    script.wait(3.9)
    script.replies(DISCOVERED)
    script.result(opening)
    script.wait(10_000)
    assert script.protocol.deadline == inf


def test_a_lost_session_is_renewed_once_for_all_and_each_request_is_sent_once_more():
    script = opened(OLD, http=True)
    script.outcome(Call.subscribe(["a://1"]), {})
    script.events.clear()
    calls, requests = zip(*((script.start(Call.call_tool(name)), script.last) for name in "abc"), strict=True)
    for request in requests[:2]:
        script.session_lost(request, EXPIRED)
    script.replies(greeting())
    script.replies({})
    script.session_lost(requests[2], EXPIRED)
    assert script.methods[3:] == [*HANDSHAKE, "resources/subscribe", *["tools/call"] * 3]
    again = script.events[-3:]
    script.replies(text("a"), to=again[0])
    script.session_lost(again[1], EXPIRED)
    assert script.result(calls[0]).joined_text == "a"
    with pytest.raises(ConnectionError, match="404"):
        script.result(calls[1])
    script.cancel(calls[2])
    assert script.methods[-1] == "initialize"  # The id means nothing in the new session, so it is not cancelled.


def test_a_session_that_is_lost_as_it_opens_starts_no_other():
    script, opening = probing(revision=OLD, log_level="info")
    script.replies(greeting(capabilities={"logging": {}}))
    script.session_lost(script.events[1], EXPIRED)
    script.session_lost(script.last, EXPIRED)
    with pytest.raises(ConnectionError, match="404"):
        script.result(opening)
    assert script.methods == [*HANDSHAKE, "logging/setLevel"]
    assert script.faults == ["Could not send notifications/initialized: 404"]


def test_a_new_session_withdraws_the_questions_of_the_old_one():
    script = opened(OLD, answer=print)
    script.says(id=1, **FORM)
    script.session_lost(None, EXPIRED)
    assert script.all(Withdrawn)[0].asked is script.asked
    script.answer(script.asked, {"action": "cancel"})
    assert script.methods == ["initialize"]
