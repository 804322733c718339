"""What one caller can hold, calls that take long, and shutdown."""

import json
import signal
from contextlib import suppress

import anyio
import pytest
from web_live import Live
from web_memory import Gateway, asked, body_of, environ_of, from_asgi, scope_of, through_rules
from web_site import NOTE, PATIENCE, AsyncSite, Site, is_marked, make_server, mark
from web_wire import DELETE, ERAS, HANDSHAKE, LISTEN, answer, call, initialize, notification, post, request

import conversation
from sansio_mcp import Limits, Request, ResourceTemplate
from sansio_mcp_adapters import Workers
from sansio_mcp_adapters.http import Auth, Sessions, _sessions
from sansio_mcp_adapters.http.asgi import ASGIApp
from sansio_mcp_adapters.http.rules import Answered, Endpoint, Exchange
from sansio_mcp_adapters.http.wsgi import WSGIApp

ECHO = call("echo", "hi")
NAMED = Auth(lambda headers: headers["authorization"], str)
NESTED = call("echo", arguments={"text": "hi", "more": [[[]]] * 3000})
NESTED_WEIGHT = Limits().weigh(NESTED.body)


def opened(endpoint, ask, who=None):
    """An exchange whose work is left unanswered, and its events. None if it is refused."""
    with suppress(Answered):
        exchange = Exchange(endpoint, ask.method, "/mcp", ask.headers)
        try:
            exchange.admit(who)
            exchange.receive(ask.body)
            protocol = exchange.start()
        except Answered:
            exchange.close()
            raise
        exchange.events, exchange.protocol = list(protocol.events()), protocol
        if not any(getattr(event, "error", None) for event in exchange.events[:1]):
            return exchange
        exchange.close()


def fill(endpoint, ask, who=None):
    return list(iter(lambda: opened(endpoint, ask, who), None))


async def until(condition):
    with anyio.fail_after(PATIENCE):
        while not condition():
            await anyio.sleep(0.005)


# Shares


@pytest.mark.parametrize(
    ("ask", "settings"),
    [(ECHO, {"max_requests": 50}), (LISTEN, {"max_streams": 50}), (NESTED, {"max_held_bytes": 50 * NESTED_WEIGHT})],
    ids=["requests", "streams", "memory"],
)
@pytest.mark.slow
def test_a_named_caller_gets_nearly_all_and_leaves_room_for_the_next(ask, settings):
    assert len(fill(Endpoint(make_server(), **settings), ask)) == 50
    endpoint = Endpoint(make_server(), auth=NAMED, **settings)
    greedy = fill(endpoint, ask, "ada")
    assert len(greedy) == 47
    others = [opened(endpoint, ask, who) for who in ("bob", "cy", "di")]
    assert all(others) and not opened(endpoint, ask, "eve")
    for exchange in greedy + others:
        exchange.close()
    assert len(fill(endpoint, ask, "ada")) == 47


def test_so_it_is_with_sessions():
    endpoint = Endpoint(make_server(), auth=NAMED, sessions=Sessions(limit=50))
    statuses = [through_rules(endpoint, initialize().having(authorization=who)).status for who in "a" * 50 + "b"]
    assert statuses == [200] * 47 + [503] * 3 + [200]


@pytest.mark.anyio
async def test_so_it_is_with_threads(key):
    app = ASGIApp(make_server(), auth=NAMED, workers=Workers(10))
    async with anyio.create_task_group() as tasks:
        for number in range(20):
            tasks.start_soon(asked, app, call("hold", f"{key} {number}").having(authorization="ada"))
        await until(lambda: sum(is_marked(f"{key} {number} started") for number in range(20)) >= 9)
        with anyio.fail_after(PATIENCE):
            assert (await asked(app, ECHO.having(authorization="bob"))).text == "hi"
        tasks.cancel_scope.cancel()


def test_a_batch_counts_as_its_calls():
    endpoint = Endpoint(make_server(), max_requests=3)
    batch = opened(endpoint, post([json.loads(conversation.call(id, "echo")) for id in range(5)], "2025-03-26"))
    assert [isinstance(event, Request) for event in batch.events] == [True] * 3 + [False] * 2
    assert "3 open requests" in batch.events[-1].error.message
    assert through_rules(endpoint, ECHO).status == 503
    batch.close()
    assert len(fill(endpoint, ECHO)) == 3


# Memory


def test_a_full_budget_refuses_heavy_messages_under_their_id_and_still_serves_small_ones():
    endpoint = Endpoint(make_server(), max_held_bytes=NESTED_WEIGHT)
    [holder] = fill(endpoint, NESTED)
    seen = through_rules(endpoint, NESTED)
    assert (seen.status, seen.headers["retry-after"], seen.messages[0]["id"]) == (503, "1", 1)
    assert f"{NESTED_WEIGHT} bytes" in seen.error["message"]
    assert through_rules(endpoint, ECHO).text == "hi"
    holder.close()
    assert through_rules(endpoint, NESTED).text == "hi"


def test_bodies_count_while_they_are_read():
    endpoint = Endpoint(make_server(), max_held_bytes=100_000)
    first, second = (Exchange(endpoint, "POST", "/mcp", ECHO.headers) for _ in range(2))
    for exchange in first, second:
        exchange.admit(None)
        exchange.receive(b" " * 50_000)
    with pytest.raises(Answered) as answered:
        second.receive(b" ")
    assert answered.value.response.status == 503


def test_a_message_heavier_than_the_budget_is_served_when_it_is_alone(serve):
    assert serve(max_held_bytes=40_000)(NESTED).text == "hi"


@pytest.mark.anyio
@pytest.mark.parametrize("progress", [False, True])
async def test_a_large_answer_leaves_in_pieces_and_counts_until_it_has(progress):
    class Reading(Gateway):
        async def send(self, message):
            await super().send(message)
            if len(self.sent) == 3:
                others.append((await asked(app, ECHO)).status)

    app, others = ASGIApp(make_server(limits=Limits()), max_requests=1), []
    ask = call("count", "x" * 1_000_000, progress=progress)
    sent = await Reading(body_of(ask)).run(app, scope_of(ask))
    assert from_asgi(sent).text == "x" * 1_000_000
    assert max(len(each["body"]) for each in sent[1:]) == 256 * 1024
    assert (others, (await asked(app, ECHO)).status) == ([503], 200)


def test_a_hundred_images_fit_the_default_budget():
    endpoint, image = Endpoint(make_server(limits=Limits())), call("echo", "A" * 2_000_000)
    held = [opened(endpoint, image) for _ in range(100)]
    assert all(held)


def test_what_sessions_keep_has_a_budget(monkeypatch):
    heavy = initialize(capabilities={"experimental": {"x": {"y": "z" * 40_000}}})
    monkeypatch.setattr(_sessions, "_KEPT_BYTES", Limits().weigh(heavy.body) + 60_000)
    endpoint = Endpoint(make_server(), sessions=(sessions := Sessions()))
    first, second, third = (through_rules(endpoint, heavy) for _ in range(3))
    assert (first.status, second.status, third.status, len(sessions)) == (200, 200, 503, 2)
    assert through_rules(endpoint, initialize()).status == 200
    through_rules(endpoint, DELETE.having(mcp_session_id=first.headers["mcp-session-id"]))
    assert through_rules(endpoint, heavy).status == 200


def test_subscriptions_count_towards_it(monkeypatch):
    class Wide(Site):
        def resource_templates(self):
            return [ResourceTemplate(NOTE + "/{part}", "part")]

    monkeypatch.setattr(_sessions, "_KEPT_BYTES", 1_000_000)
    endpoint = Endpoint(make_server(Wide), sessions=Sessions())

    def subscriptions_taken():
        id = through_rules(endpoint, initialize()).headers["mcp-session-id"]
        asks = (request("resources/subscribe", HANDSHAKE, uri=f"{NOTE}/{n}".ljust(8000, "x")) for n in range(30))
        return sum(through_rules(endpoint, ask.having(mcp_session_id=id)).status == 200 for ask in asks)

    taken = [subscriptions_taken() for _ in range(6)]
    assert taken[0] == 30 and sum(taken) < 1_000_000 / 8000


def test_a_message_in_a_session_wakes_only_the_exchange_that_it_concerns():
    endpoint, woken = Endpoint(make_server(), sessions=Sessions()), []
    session = {"mcp_session_id": through_rules(endpoint, initialize()).headers["mcp-session-id"]}
    exchanges = [opened(endpoint, post(conversation.call(id, "interview")).having(**session)) for id in range(5)]
    for id, exchange in enumerate(exchanges):
        exchange.listen(print, lambda id=id: woken.append(id))
    asking = exchanges[1]
    [question] = asking.protocol.send_messages(asking.server.handle(asking.events[0], print))
    for ask in notification("initialized"), post(conversation.cancel(3)), answer(json.loads(question), "yes"):
        assert through_rules(endpoint, ask.having(**session)).status == 202
    assert woken == [3, 1]


# Quiet calls


@pytest.mark.parametrize("revision", ERAS)
def test_a_quiet_call_is_kept_alive(live, key, revision):
    held = live.open(call("hold", key, revision))
    assert [held.event(), held.event()] == [None, None]
    live.release(key)
    assert held.rest().text == key


@pytest.mark.anyio
@pytest.mark.parametrize(("accept", "settings"), [("application/json", {}), ("*/*", {"can_stream": False})])
async def test_unless_there_can_be_no_stream(key, accept, settings):
    async def release():
        await until(lambda: is_marked(f"{key} started"))
        await anyio.sleep(0.02)
        mark(f"{key} released")

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(release)
        seen = await asked(
            ASGIApp(make_server(), keep_alive=0.001, **settings), call("hold", key).having(accept=accept)
        )
    assert (seen.text, seen.is_stream) == (key, False)


def test_under_wsgi_leaving_a_quiet_call_cancels_it(key):
    body = WSGIApp(make_server(), keep_alive=0.01)(environ_of(call("hold", key)), lambda *head: None)
    assert next(iter(body)).startswith(b":") and is_marked(f"{key} started", PATIENCE)
    body.close()
    assert is_marked(f"{key} cancelled")


# Deadlines


@pytest.mark.anyio
@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("progress", [False, True])
async def test_at_the_deadline_the_client_is_told_while_a_def_runs_on_in_its_place(key, revision, progress):
    app = ASGIApp(make_server(), max_requests=1, deadline=lambda request: 0.2 if request.name == "hang" else None)
    gateway = Gateway(body_of(ask := call("hang", key, revision, progress=progress)))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(gateway.run, app, scope_of(ask))
        await until(lambda: gateway.sent[1:] and not gateway.sent[-1]["more_body"])
        assert from_asgi(gateway.sent).result["isError"]
        if is_marked(f"{key} started"):  # On a very busy machine the deadline can come first.
            assert (await asked(app, ECHO)).status == 503
        mark(f"{key} released")
    assert not is_marked(f"{key} finished")
    assert (await asked(app, ECHO)).text == "hi"


@pytest.mark.anyio
async def test_a_deadline_cancels_async_work(key):
    assert (await asked(ASGIApp(make_server(AsyncSite), deadline=0.05), call("hold", key))).result["isError"]
    assert not is_marked(f"{key} finished")


def test_wsgi_has_no_deadline():
    with pytest.raises(TypeError, match=r"deadline= needs an event loop.*ASGIApp"):
        WSGIApp(make_server(), deadline=1)


# Shutdown


@pytest.mark.parametrize("app", ["unwinding", "mounted"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
@pytest.mark.slow
def test_past_the_graceful_limit_a_scope_is_still_left(key, app, number):
    with Live(f"uvicorn web_site:{app} --factory --fd {{}} --timeout-graceful-shutdown 0") as live:
        assert live.open(call("hold", key, progress=True)).message()
        live.process.send_signal(number)
        live.process.wait(PATIENCE)
        assert "The scope was left." in live.new_log()
