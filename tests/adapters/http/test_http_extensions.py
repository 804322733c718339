"""Extensions and lists that need I/O, through the rules and both apps."""

import asyncio
import json

import anyio
import pytest
from web_memory import Gateway, asked, body_of, environ_of, from_asgi, scope_of, through_asgi, through_rules
from web_site import AUTH, TOOLS, is_marked, make_server, mark
from web_wire import ERAS, GET, HANDSHAKE, LISTEN, MODERN, call, initialize, notification, post, read_event, request

import conversation
from sansio_mcp import Catalog, Extension, ListChanged, Method, Notice, RpcError, Tool
from sansio_mcp_adapters import Changes
from sansio_mcp_adapters.http import Sessions
from sansio_mcp_adapters.http.asgi import ASGIApp
from sansio_mcp_adapters.http.rules import Endpoint
from sansio_mcp_adapters.http.wsgi import WSGIApp


def search(request, reporter, context):
    if request.params.get("tell"):
        reporter.notify("example/hit", {"n": 1})
    return {"index": request.params["index"]}


def hear(request, reporter, context):
    mark(request.params["key"])


SEARCH = Extension(
    "com.example/search",
    methods=[Method("example/search", search, name_member="index")],
    notifications=[Method("notifications/example", hear)],
    topics=["indexes"],
)
EXTENDED = make_server(extensions=[SEARCH], capabilities={})
ZONED = Tool("echo", None, {"type": "object", "properties": {"text": {"type": "string", "x-mcp-header": "Text"}}})


def lists(request, reporter, context):
    if context == "bob":
        raise RpcError(-32000, "The database is away")
    return Catalog(tools=[ZONED, *TOOLS[1:3]])


LISTING = make_server(lists=lists)


def first_notice(kind, server, ask, changes, change):
    """What a stream is sent after its start, once `change` has been announced."""
    if kind is WSGIApp:
        body = WSGIApp(server, changes=changes)(environ_of(ask), lambda *head: None)
        pieces = iter(body)
        next(pieces)
        changes.announce(change)
        piece = next(pieces)
        body.close()
        return read_event(piece.strip())

    class Announcing(Gateway):
        async def send(self, message):
            await super().send(message)
            if len(self.sent) == 2:
                changes.announce(change)
            elif len(self.sent) == 3:
                scope.cancel()

    async def listen():
        nonlocal scope
        with anyio.CancelScope() as scope:
            await gateway.run(
                server if isinstance(server, ASGIApp) else ASGIApp(server, changes=changes), scope_of(ask)
            )

    scope, gateway = None, Announcing(body_of(ask))
    asyncio.run(listen())
    return read_event(gateway.sent[2]["body"].strip())


# Extensions


def test_mcp_name_mirrors_the_member_that_a_method_names(serve):
    send, ask = serve(EXTENDED), request("example/search", index="books")
    assert send(ask.having(mcp_name="books")).result["index"] == "books"
    assert [send(ask.having(mcp_name=name)).refusal for name in (None, "films")] == [(400, -32020)] * 2


@pytest.mark.parametrize("revision", ERAS)
def test_a_notification_within_a_request_goes_on_its_stream(serve, revision):
    seen = serve(EXTENDED)(request("example/search", revision, index="a", tell=True).having(mcp_name="a"))
    assert [each.get("method") for each in seen.messages] == ["example/hit", None]


@pytest.mark.parametrize("revision", [*ERAS, None])
def test_a_clients_notification_is_handled_and_gets_202(serve, key, revision):
    seen = serve(EXTENDED, keep_alive=1e-6)(notification("example", revision, key=key))
    assert (seen.status, seen.body, is_marked(key)) == (202, b"", True)


@pytest.mark.parametrize("headers", [{"mcp_protocol_version": "2099-01-01"}, {"mcp_method": "tools/call"}])
def test_one_that_is_refused_is_not_handled(serve, key, headers):
    assert serve(EXTENDED)(notification("example", MODERN, key=key).having(**headers)).status == 400
    assert not is_marked(key)


@pytest.mark.parametrize("kind", [ASGIApp, WSGIApp])
def test_a_topics_notice_reaches_a_subscription(kind):
    ask = request("subscriptions/listen", notifications={"indexes": ["books"]})
    notice = Notice("example/indexed", {}, topic="indexes", key="books")
    assert first_notice(kind, EXTENDED, ask, Changes(), notice)["method"] == "example/indexed"


def test_a_topic_makes_a_sessions_stream_worth_opening():
    app = ASGIApp(EXTENDED, sessions=Sessions(), changes=(changes := Changes()))
    id = through_asgi(app, initialize(capabilities={"extensions": {SEARCH.id: {}}})).headers["mcp-session-id"]
    notice = Notice("example/indexed", {}, topic="indexes")
    assert first_notice(ASGIApp, app, GET.having(mcp_session_id=id), changes, notice)["method"] == "example/indexed"


# Lists


@pytest.mark.parametrize("revision", ERAS)
def test_only_what_lists_gives_is_listed_and_called(serve, revision):
    send = serve(LISTING)
    assert len(send(request("tools/list", revision)).result["tools"]) == 3
    assert len(send(call("count", "hi", revision, progress=True)).messages) == 4
    assert send(call("mark", "", revision)).refusal == (400 if revision == MODERN else 200, -32602)


def test_arguments_are_mirrored_by_the_tool_that_lists_gave(serve):
    send, ask = serve(LISTING), call("echo", "hi")
    assert send(ask.having(mcp_param_text="hi")).text == "hi"
    assert [send(ask.having(mcp_param_text=text)).refusal for text in (None, "ho")] == [(400, -32020)] * 2


def test_a_batch_is_served_under_lists(serve):
    batch = post([json.loads(conversation.call(id, "echo", {"text": str(id)})) for id in range(3)], "2025-03-26")
    [answers] = serve(LISTING, max_requests=3)(batch).messages
    assert sorted(each["result"]["content"][0]["text"] for each in answers) == ["0", "1", "2"]


@pytest.mark.parametrize("kind", [ASGIApp, WSGIApp])
def test_so_is_a_subscription(kind):
    notice = first_notice(kind, LISTING, LISTEN, Changes(), ListChanged("tools"))
    assert notice["method"] == "notifications/tools/list_changed"


def test_an_initialize_whose_lists_fail_makes_no_session_and_keeps_no_place():
    endpoint = Endpoint(LISTING, auth=AUTH, sessions=(sessions := Sessions(limit=1)))
    failed = through_rules(endpoint, initialize().having(authorization="bob"))
    assert (failed.refusal, "mcp-session-id" in failed.headers, len(sessions)) == ((200, -32000), False, 0)
    assert "mcp-session-id" in through_rules(endpoint, initialize().having(authorization="ada")).headers


@pytest.mark.anyio
async def test_a_slow_initialize_holds_its_place_and_names_its_session():
    async def slow(request, reporter, context):
        if request.method == "initialize":
            await anyio.sleep(0.02)
            others.append((await asked(app, initialize())).status)
        return Catalog(tools=TOOLS)

    app, others = ASGIApp(make_server(lists=slow), sessions=Sessions(limit=1), keep_alive=0.001), []
    seen = from_asgi(await Gateway(body_of(initialize())).run(app, scope_of(initialize())))
    assert others == [503]
    ask = call("echo", "hi", HANDSHAKE).having(mcp_session_id=seen.headers["mcp-session-id"])
    assert (await asked(app, ask)).text == "hi"
