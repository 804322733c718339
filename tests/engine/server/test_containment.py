"""What one request may cost: its size, its failure, and its end."""

import asyncio
import os

import greenlet
import pytest

from conversation import (
    MODERN,
    OneTool,
    answers_to,
    call,
    cancel,
    error_of,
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
    Application,
    Catalog,
    ChangesMissed,
    InputRequired,
    Limits,
    Peer,
    Protocol,
    Reply,
    Resource,
    ResourceTemplate,
    ResourceUpdated,
    RootsQuestion,
    RpcError,
    ToolError,
    ToolResult,
    encode_refusal,
)

ASK = InputRequired({"q": RootsQuestion()})


def raising(error):
    def work(*_):
        raise error

    return work


def test_a_number_with_a_point_is_the_integer_in_ids_tokens_and_cancellations():
    protocol = Protocol(server_of())
    (event,) = events_of(protocol, call(1.0, _meta={"progressToken": 2.0}))
    assert (repr(event.id), b'"progressToken":2,' in protocol.send(event.progress(1))) == ("1", True)
    assert events_of(protocol, cancel(1.0))[0].request is event


def test_a_huge_token_is_refused_and_not_sent_back():
    _, code, message = error_of(call(1, _meta={"progressToken": "t" * 2000}))
    assert (code, "limit of 1024 characters" in message, len(message) < 200) == (-32602, True, True)


class TestMemory:
    HEAVY = {"nested": [[]] * 10_000}  # noqa: RUF012

    def test_requests_are_weighed_by_what_parsing_makes_and_one_always_fits(self):
        protocol = Protocol(server_of(limits=Limits(held_bytes=1_000_000)))
        heavy, refusal, pong = events_of(protocol, call(1, arguments=self.HEAVY) + call(2) + ping(3))
        assert protocol.held_bytes == heavy.held_bytes > 1_000_000
        assert ("1000000 bytes" in refusal.error.message, pong.error) == (True, None)
        protocol.send(heavy.reply(ToolResult([])))
        images = events_of(protocol, b"".join(call(n, arguments={"image": "a" * 100_000}) for n in range(4)))
        assert [each.id for each in images] == [0, 1, 2, 3]

    def test_answers_count_too(self):
        protocol = Protocol(server_of(limits=Limits(held_bytes=1_000_000)))
        _, event = events_of(protocol, initialize() + call(1))
        (question,) = parse(protocol.send(event.reply(ASK)))
        (refusal,) = events_of(protocol, line(id=question["id"], result={"roots": [], **self.HEAVY}))
        assert "1000000 bytes" in parse(protocol.send(refusal))[0]["error"]["message"]
        assert protocol.held_bytes == 0

    def test_a_handshake_is_kept_unparsed(self):
        peer, data = Peer(), initialize(capabilities={"experimental": self.HEAVY})
        _, event = events_of(Protocol(server_of(), peer=peer), data + call(1))
        assert (peer.held_bytes, event.client_capabilities) == (len(data) - 1, {"experimental": self.HEAVY})
        assert event.client_info == {"name": "client", "version": "0"}


class NoCode(RpcError):
    def __init__(self):
        pass


class WrongCode(RpcError):
    def __init__(self):
        self.code, self.message, self.data = "denied", None, None


class Unprintable(ToolError):
    def __str__(self):
        raise self


@pytest.mark.parametrize("kind", [NoCode, WrongCode, Unprintable])
@pytest.mark.parametrize("where", ["work", "list", "observer"])
def test_a_broken_error_class_costs_one_request(kind, where):
    class Listless(Application):
        tools = raising(kind())

    options = {"observers": [lambda received: received.id == 1 and raising(kind())()]} if where == "observer" else {}
    server = server_of(Listless() if where == "list" else OneTool(raising(kind())), **options)
    failure, pong = answers_to(call(1) + ping(2), server)
    assert (failure["error"]["code"], pong["result"]) == (-32603, {})


class Stop(BaseException):
    pass


def test_what_a_cancelled_request_raises_is_no_failure_and_a_loops_own_stop_passes(caplog):
    def handle(error, cancelled=True):
        server = server_of(OneTool(raising(error)))
        protocol, event = open_call(server)
        if cancelled:
            protocol.cancel(event)
        return protocol.send(server.handle(event, print))

    assert handle(RuntimeError("as Twisted's CancelledError is")) == b""
    for error, cancelled in (Stop(), True), (asyncio.CancelledError(), True), (greenlet.GreenletExit(), False):
        with pytest.raises(type(error)):
            handle(error, cancelled)
    assert not caplog.records


def test_a_forked_child_gets_no_reply_to_send(monkeypatch):
    def work(*_):
        monkeypatch.setattr(os, "getpid", lambda: -1)  # The adapters' tests fork for real.
        raise SystemExit(3)

    server = server_of(OneTool(work))
    with pytest.raises(SystemExit):
        server.handle(open_call(server)[1], print)
    monkeypatch.undo()
    with pytest.raises(SystemExit):
        asyncio.run(server.handle_async(open_call(server)[1], print))


@pytest.mark.parametrize("give_up", [Protocol.cancel, Protocol.time_out])
def test_a_request_that_was_given_up_asks_nothing_more(give_up):
    protocol = Protocol(server_of())
    _, event = events_of(protocol, initialize() + call(1))
    question = InputRequired({"roots": RootsQuestion()})
    assert b"roots/list" in protocol.send(event.reply(question))
    give_up(protocol, event)
    assert protocol.send(event.reply(question)) == b""


@pytest.mark.parametrize("in_batch", [False, True])
def test_a_cancellation_can_tell_the_client_why(in_batch):
    protocol = Protocol(server_of())
    _, event = events_of(protocol, initialize("2025-03-26") + (b"[%b]\n" % call(1)[:-1] if in_batch else call(1)))
    protocol.cancel(event, error=RpcError(408, "Too slow"))
    assert protocol.send(event.reply(ToolResult.text("late"))) == b""
    reply, cancelled = protocol.events()
    told = {"jsonrpc": "2.0", "id": 1, "error": {"code": 408, "message": "Too slow"}}
    assert (parse(protocol.send(reply)), cancelled.request, event.cancelled) == (
        [[told] if in_batch else told],
        event,
        True,
    )


def test_only_the_exchange_that_a_message_concerns_is_woken():
    server, peer, woken = server_of(), Peer(), []
    first, second, other = (Protocol(server, peer=peer, wake=lambda n=n: woken.append(n)) for n in range(3))
    _, event = events_of(first, initialize() + call(1))
    (question,) = parse(first.send(event.reply(ASK)))
    events_of(second, call(2))
    events_of(other, line(id=question["id"], result={"roots": []}) + cancel(2) + cancel(3))
    assert woken == [0, 1]


@pytest.mark.parametrize("name", ["screen", "screen_tool"])
def test_a_screen_that_nothing_would_await_is_refused(name):
    class Screen:
        async def __call__(self, *_): ...

    for screen in Screen(), Screen().__call__:
        with pytest.raises(TypeError, match="let everything through"):
            Protocol(server_of(), **{name: screen})


def test_a_transport_can_refuse_a_message_unparsed():
    error = RpcError(-32700, "Too large")
    assert parse(encode_refusal(error, call(5)))[0]["id"] == 5
    assert parse(encode_refusal(error))[0]["id"] is None
    assert "id" not in parse(encode_refusal(error, b"{", revision="2026-07-28"))[0]


def test_the_released_constructor_of_a_reply_still_works():
    protocol = Protocol(server_of())
    assert (protocol.send(Reply(None, b"{}")), protocol.send(Reply(None, None))) == (b"{}\n", b"")
    assert repr(Reply(None, None)) == "<Reply Messages>"


class TestWhatAUriMeans:
    LISTS = Catalog(
        resources=[Resource("twin://aB", "first"), Resource("twin://Ab", "second"), Resource("lone://a", "lone")],
        resource_templates=[ResourceTemplate("users://{id}{?a,b}", "user")],
    )
    SERVER = server_of(LISTS, capabilities={"resources": {"subscribe": True, "listChanged": True}})

    @pytest.mark.parametrize(
        ("subscribed", "same", "other"),
        [
            ("users://aB", "USERS://a%42", "users://Ab"),
            ("users://x?a=1&b=2", "users://x?b=2&a=1", "users://x?a=2&b=1"),
            ("twin://aB", "twin://aB", "twin://Ab"),
            ("LONE://a", "lone://A", "lone://b"),
        ],
    )
    @pytest.mark.parametrize("stateless", [False, True])
    def test_it_is_the_same_to_a_read_and_a_subscription(self, subscribed, same, other, stateless):
        listen = request(1, "subscriptions/listen", _meta=MODERN, notifications={"resourceSubscriptions": [subscribed]})
        protocol = Protocol(self.SERVER)
        protocol.send(*events_of(protocol, listen if stateless else request(1, "resources/subscribe", uri=subscribed)))
        assert [each["params"]["uri"] for each in parse(protocol.notify(ResourceUpdated(same)))] == [subscribed]
        assert protocol.notify(ResourceUpdated(other)) == b""

    def test_after_missed_changes_a_client_is_told_of_all_that_it_subscribed_to(self):
        peer = Peer()
        protocol = Protocol(self.SERVER, peer=peer)
        events_of(protocol, initialize() + request(1, "resources/subscribe", uri="users://x"))
        told = [(each["method"], each["params"]) for each in parse(protocol.notify(ChangesMissed()))]
        assert told == [
            ("notifications/resources/list_changed", {}),
            ("notifications/resources/updated", {"uri": "users://x"}),
        ]
        assert peer.held_bytes > len(initialize())
