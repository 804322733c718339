"""Lists that depend on the caller or need I/O."""

import asyncio
from contextlib import contextmanager

import pytest

from conversation import (
    BOTH_ERAS,
    MODERN,
    TEXT,
    OneTool,
    answers_to,
    call,
    cancel,
    events_of,
    initialize,
    parse,
    ping,
    request,
    server_of,
)
from sansio_mcp import (
    CallTool,
    Catalog,
    EndOfInput,
    Limits,
    Protocol,
    RequestCancelled,
    Resource,
    ResourceUpdated,
    RpcError,
    Tool,
    ToolResult,
)
from sansio_mcp.testing import Client

MINE = Catalog(tools=[Tool("mine", "Mine.", TEXT)], resources=[Resource("note://a", "a")])
SUBSCRIBE = {"resources": {"subscribe": True}}


def by_caller(request, reporter, context):
    return MINE if context == "ada" else Catalog()


async def by_caller_async(request, reporter, context):
    return by_caller(request, reporter, context)


@pytest.mark.parametrize("revision", BOTH_ERAS)
@pytest.mark.parametrize(("lists", "run"), [(by_caller, None), (by_caller_async, asyncio.run)])
def test_the_engine_lists_resolves_and_validates_against_what_it_returns(revision, lists, run):
    server = server_of(lists=lists)
    ada, bob = (Client(server, revision=revision, context=name, run=run) for name in ("ada", "bob"))
    assert server.needs_event_loop() == bool(run)
    assert [each.name for each in ada.list_tools()] == ["mine"]
    assert ada.call_tool("mine", {"text": "a"}) == ToolResult.text('{"text": "a"}')
    assert ada.call_tool("mine", {"text": 1}).is_error
    for client, name in (ada, "work"), (bob, "mine"):
        with pytest.raises(RpcError, match="no tool of this server"):
            client.call_tool(name, {"text": "a"})


def test_capabilities_come_from_it_and_the_handshake_does_not_wait_for_it():
    server = server_of(lists=lambda *_: MINE)
    protocol = Protocol(server)
    first, second, pong = events_of(protocol, initialize("2025-03-26") + call(1, "mine") + ping(2))
    assert (first.method, second.revision, pong.request) == ("initialize", "2025-03-26", None)
    assert parse(protocol.send(server.handle(first, print)))[0]["result"]["capabilities"] == {
        "tools": {},
        "resources": {},
    }


def test_the_call_that_follows_is_an_event_like_any_other():
    seen = []
    server = server_of(lists=lambda *_: MINE, limits=Limits(in_flight=1))
    protocol = Protocol(server, screen_tool=lambda tool, arguments: seen.append((tool, arguments)))
    (waiting,) = events_of(protocol, call(1, "mine", {"text": "a"}))
    replies = [server.handle(waiting, print) for _ in range(2)]
    assert [protocol.send(each) for each in replies] == [b"", b""]
    (event,) = protocol.events()
    assert (type(event), event.id, protocol.in_flight) == (CallTool, 1, 1)
    assert seen == [(event.tool, {"text": "a"})]
    assert [each.request for each in events_of(protocol, cancel(1))] == [event]


def test_a_refusal_that_follows_is_the_replys_error():
    protocol = Protocol(server_of(lists=by_caller))
    reply = events_of(protocol, call(1, "unlisted"))[0].reply(MINE)
    assert parse(protocol.send(reply))[0]["error"]["code"] == reply.error.code == -32602


def test_it_can_be_cancelled():
    protocol = Protocol(server_of(lists=by_caller))
    waiting, cancelled = events_of(protocol, call(1, "mine") + cancel(1))
    assert (type(cancelled), waiting.cancelled) == (RequestCancelled, True)
    assert (protocol.send(waiting.reply(MINE)), list(protocol.events())) == (b"", [])


@pytest.mark.parametrize("lists", [lambda *_: 1 / 0, lambda *_: [Tool("a", "A.", TEXT)]])
def test_its_failure_costs_one_request(lists):
    failure, pong = answers_to(request(1, "tools/list") + ping(2), server_of(lists=lists))
    assert (failure["error"]["code"], pong["result"]) == (-32603, {})


def test_it_runs_within_the_scope():
    @contextmanager
    def scope(request, context):
        yield "ada"

    assert len(Client(server_of(lists=by_caller, scope=scope)).list_tools()) == 1


@pytest.mark.parametrize("revision", BOTH_ERAS)
def test_subscriptions_are_to_what_it_lists(revision):
    client = Client(server_of(lists=by_caller, capabilities=SUBSCRIBE), revision=revision, context="ada")
    client.subscribe(["note://a"])
    client.notify(ResourceUpdated("note://a"))
    assert client.notifications[-1]["params"]["uri"] == "note://a"


def test_a_listen_that_outlasts_the_input_ends_at_once():
    protocol = Protocol(server_of(lists=by_caller, capabilities=SUBSCRIBE))
    listen = request(1, "subscriptions/listen", _meta=MODERN, notifications={"resourceSubscriptions": ["note://a"]})
    (waiting,) = events_of(protocol, listen)
    assert [type(each) for each in events_of(protocol, b"")] == [EndOfInput]
    assert parse(protocol.send(waiting.reply(MINE)))[1]["result"]["resultType"] == "complete"
    assert protocol.waiting == protocol.in_flight == 0


def test_a_batch_is_answered_together():
    batch = b"[%b,%b]\n" % (request(1, "tools/list")[:-1], call(2, "mine", {"text": "a"})[:-1])
    _, answers = answers_to(initialize("2025-03-26") + batch, server_of(OneTool(), lists=lambda *_: MINE))
    assert [("result" in each, each["id"]) for each in answers] == [(True, 1), (True, 2)]
