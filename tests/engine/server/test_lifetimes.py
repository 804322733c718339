"""A request from its arrival to its end: replies, progress, logs and cancellation."""

import asyncio

import pytest

from conversation import (
    MODERN,
    OneTool,
    answers_to,
    call,
    cancel,
    events_of,
    initialize,
    line,
    open_call,
    parse,
    ping,
    request,
    server_of,
)
from sansio_mcp import (
    CallTool,
    EndOfInput,
    Limits,
    LocalProtocolError,
    Peer,
    Protocol,
    RequestCancelled,
    ResourceResult,
    RpcError,
    ToolResult,
)
from sansio_mcp.testing import Client

DONE = ToolResult.text("done")
TOKEN = {"progressToken": "t"}


def test_a_request_says_what_it_is():
    protocol = Protocol(server_of())
    info = {"name": "c", "version": "1"}
    meta = {**MODERN, "io.modelcontextprotocol/clientInfo": info}
    bare, _, old, new = events_of(
        protocol, call(1) + initialize(capabilities={"roots": {}}) + call(2) + call(3, _meta=meta)
    )
    assert (old.revision, old.client_capabilities, old.meta) == ("2025-06-18", {"roots": {}}, {})
    assert (new.revision, new.client_info, new.meta, new.answers, new.state) == ("2026-07-28", info, meta, {}, None)
    assert (bare.revision, repr(bare)) == ("2025-11-25", "<CallTool 'work' id=1>")
    assert isinstance(new, CallTool)
    assert (old.method, old.params) == ("tools/call", {"name": "work", "arguments": {}})


@pytest.mark.parametrize(("info", "cause"), [({"name": "c"}, "'version'"), ("c", "clientInfo")])
def test_a_client_must_give_its_name_and_version(info, cause):
    meta = {**MODERN, "io.modelcontextprotocol/clientInfo": info}
    (refusal,) = events_of(Protocol(server_of()), call(1, _meta=meta))
    assert (refusal.error.code, cause in refusal.error.message) == (-32602, True)


def test_only_a_request_can_be_handled():
    server = server_of()
    (pong,) = events_of(Protocol(server), ping(1))
    with pytest.raises(LocalProtocolError, match=r"goes to Protocol\.send"):
        server.handle(pong, print)
    with pytest.raises(LocalProtocolError, match=r"goes to Protocol\.send"):
        asyncio.run(server.handle_async(pong, print))


def test_requests_are_answered_in_any_order_and_once():
    protocol = Protocol(server_of())
    first, second, pong = events_of(protocol, call(1) + call("1") + ping(2))
    assert [parse(protocol.send(each.reply(DONE)))[0]["id"] for each in (second, first)] == ["1", 1]
    assert (repr(pong), pong.request, pong.error) == ('<Reply {"jsonrpc":"2.0","id":2,"result":{}}>', None, None)
    assert protocol.send(pong) != b""
    assert protocol.send(first.reply(DONE)) == protocol.send(pong) == b""
    assert protocol.in_flight == 0


def test_a_message_belongs_to_its_request_and_not_to_the_id():
    protocol, old = open_call(_meta=TOKEN)
    cancelled, new = events_of(protocol, cancel(1, reason="bored" * 100) + call(1, _meta=TOKEN))
    assert (cancelled.request, old.cancelled, new.cancelled) == (old, True, False)
    assert cancelled.reason == "bored" * 40 + "..."
    assert protocol.send(old.progress(1)) == protocol.send(old.reply(DONE)) == b""
    protocol.cancel(old)
    assert protocol.send(new.reply(DONE)) != b""


def test_an_id_in_flight_is_refused_and_its_owner_unharmed():
    protocol, first = open_call()
    (refusal,) = events_of(protocol, ping(1))
    assert (refusal.error.code, parse(protocol.send(refusal))[0]["id"]) == (-32600, 1)
    assert "result" in parse(protocol.send(first.reply(DONE)))[0]


def test_the_limit_on_requests_in_flight_spares_what_needs_no_work():
    protocol = Protocol(server_of(limits=Limits(in_flight=2)))
    _, _, refusal, pong, _, accepted = events_of(protocol, call(1) + call(2) + call(3) + ping(4) + cancel(1) + call(5))
    assert "limit is 2" in refusal.error.message
    assert (pong.error, accepted.id, protocol.in_flight) == (None, 5, 2)


def test_requests_outlive_the_end_of_input():
    protocol, event = open_call()
    assert [type(each) for each in events_of(protocol, b"")] == [EndOfInput]
    assert protocol.send(event.reply(DONE)) != b""


def test_close_cancels_all_and_nothing_more_is_read_or_sent():
    protocol = Protocol(server_of())
    event, pong = events_of(protocol, call(1) + ping(2))
    protocol.receive_bytes(call(3))
    protocol.close()
    protocol.receive_bytes(call(4))
    protocol.receive_message(call(5))
    (cancelled,) = protocol.events()
    assert (type(cancelled), event.cancelled, protocol.in_flight) == (RequestCancelled, True, 0)
    assert protocol.send(event.reply(DONE)) == protocol.send(pong) == b""


def test_close_keeps_a_cancellation_that_was_not_yet_taken():
    protocol = Protocol(server_of())
    first, second = events_of(protocol, call(1) + call(2))
    protocol.cancel(second, reason="enough")
    protocol.close()
    assert [(each.request, each.reason) for each in protocol.events()] == [(second, "enough"), (first, None)]


def test_a_builder_fails_where_the_mistake_is_and_changes_nothing():
    protocol, event = open_call(_meta=TOKEN)
    for mistake, words in [
        (lambda: event.reply(ResourceResult.text("a:b", "")), "takes a ToolResult, not ResourceResult"),
        (lambda: event.reply(ToolResult([], structured_content={"x": float("nan")})), "finite numbers"),
        (lambda: event.reply(ToolResult([], meta={"x": {1}})), "set is no JSON type"),
        (lambda: event.reply(ToolResult.text("caf\udce9")), "lone surrogate"),
        (lambda: event.fail("no"), "RpcError"),
        (lambda: event.fail(RpcError(1, "no", object())), "JSON"),
        (lambda: event.progress("1"), "two numbers"),
        (lambda: event.progress(float("inf")), "finite"),
        (lambda: event.log("loud", "x"), "'debug'"),
    ]:
        with pytest.raises(LocalProtocolError, match=words):
            mistake()
    assert protocol.send(event.reply(DONE)) != b""


def test_progress_is_sent_when_asked_for_while_it_rises_and_before_the_response():
    protocol, event = open_call(_meta={"progressToken": "\udce9"})
    late = event.progress(9)
    sent = parse(b"".join(protocol.send(event.progress(*each)) for each in [(0,), (2, 4, "half"), (2,), (1,), (2.5,)]))
    assert [each["params"] for each in sent] == [
        {"progressToken": "\udce9", "progress": 0},
        {"progressToken": "\udce9", "progress": 2, "total": 4, "message": "half"},
        {"progressToken": "\udce9", "progress": 2.5},
    ]
    protocol.send(event.reply(DONE))
    assert (event.wants_reports, protocol.send(late)) == (True, b"")
    protocol, event = open_call()
    assert (event.wants_reports, protocol.send(event.progress(1))) == (False, b"")


def chatter(request, reporter):
    reporter.log("debug", "quiet")
    reporter.log("warning", {"disk": None}, logger="store")
    return DONE


@pytest.mark.parametrize("revision", ["2025-06-18", "2026-07-28"])
@pytest.mark.parametrize(
    ("declared", "level", "heard"),
    [(True, "debug", 2), (True, "warning", 1), (True, "error", 0), (True, None, 0), (False, "debug", 0)],
)
def test_log_messages_need_the_declaration_and_the_clients_wish(revision, declared, level, heard):
    server = server_of(OneTool(chatter), capabilities={"logging": {}} if declared else {})
    client = Client(server, revision=revision, log_level=level)
    client.call_tool("work")
    every = [{"level": "debug", "data": "quiet"}, {"level": "warning", "data": {"disk": None}, "logger": "store"}]
    assert [each["params"] for each in client.notifications] == every[2 - heard :]


def test_a_streams_log_level_does_not_reach_stateless_requests():
    server = server_of(OneTool(chatter), capabilities={"logging": {}})
    messages = answers_to(request(1, "logging/setLevel", level="debug") + call(2, _meta=MODERN), server)
    assert [each["id"] for each in messages] == [1, 2]
    assert answers_to(request(1, "logging/setLevel", level="debug"))[0]["error"]["code"] == -32601


def test_a_report_that_cannot_be_sent_does_not_fail_the_work(caplog):
    def work(request, reporter):
        reporter.progress(1, message=request.arguments["name"])
        return ToolResult.text(str(reporter.cancelled))

    assert Client(server_of(OneTool(work))).call_tool("work", {"name": "\udce9"}) == ToolResult.text("False")
    assert "lone surrogate" in caplog.text


class TestTransportsOfExchanges:
    def test_the_screen_sees_requests_before_dispatch(self):
        seen = []

        def screen(revision, method, params):
            seen.append((revision, method, params.get("name")))
            raise RpcError(-32020, "Header mismatch")

        protocol = Protocol(server_of(), screen=screen)
        new, old = events_of(protocol, call(1, _meta=MODERN) + line(id=2, method="x") + cancel(1))
        assert seen == [("2026-07-28", "tools/call", "work"), ("2025-11-25", "x", None)]
        assert (new.error.code, old.error.code) == (-32020, -32600)

    def test_replies_only(self):
        protocol = Protocol(server_of(), replies_only=True)
        (event,) = events_of(protocol, call(1, _meta=TOKEN))
        assert protocol.send(event.progress(1)) == b""

    def test_exchanges_share_a_handshake_and_a_cancellation_finds_its_own(self):
        server, peer = server_of(), Peer()
        first, second, third, other = (Protocol(server, peer=peer) for _ in range(4))
        assert not peer.initialized
        events_of(other, initialize("2025-03-26"))
        calls = [events_of(protocol, call(id))[0] for protocol, id in [(first, 1), (second, 1), (third, 2)]]
        assert (peer.initialized, calls[0].revision) == (True, "2025-03-26")
        assert events_of(other, cancel(1) + cancel(2)) == []
        assert [each.cancelled for each in calls] == [False, False, True]
        assert next(third.events()).request is calls[2]
        second.close()
        events_of(other, cancel(1))
        assert calls[0].cancelled
