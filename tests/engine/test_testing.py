"""The in-memory clients."""

import asyncio
from contextlib import contextmanager
from math import inf

import pytest
import trio
from attrs import evolve

import showcase
from conversation import ANYTHING, BOTH_ERAS, OneTool, client_of, ping, request, server_of
from sansio_mcp import (
    ALL_REVISIONS,
    Application,
    Catalog,
    Extension,
    InputRequired,
    ListChanged,
    LocalProtocolError,
    Method,
    ResourceUpdated,
    RootsAnswer,
    RootsQuestion,
    RpcError,
    Tool,
    ToolResult,
)
from sansio_mcp.client import Call, Cancelled
from sansio_mcp.testing import AsyncClient, Client

ROOTS = RootsAnswer([])
WORK = "work"


def asks(request, reporter):
    return ToolResult.text("thanks") if request.answers else InputRequired({"q": RootsQuestion()})


def reports(request, reporter):
    for step in range(3):
        if request.cancelled:
            break
        reporter.progress(step)
    return ToolResult.text(str(step))


class Awaited:
    """Runs each method of an `AsyncClient` in a loop of its own."""

    def __init__(self, run, *arguments, **options):
        self.run, self.client = run, AsyncClient(*arguments, **options)

    def __getattr__(self, name):
        member = getattr(self.client, name)
        return (lambda *given, **options: self.run(lambda: member(*given, **options))) if callable(member) else member


CLIENTS = {
    "blocking": Client,
    "asyncio": lambda *given, **options: Awaited(lambda main: asyncio.run(main()), *given, **options),
    "trio": lambda *given, **options: Awaited(trio.run, *given, **options),
}


@pytest.mark.parametrize("revision", ALL_REVISIONS)
@pytest.mark.parametrize("kind", CLIENTS)
def test_every_method_on_every_revision(kind, revision):
    heard, notices, steps = [], [], []
    said = Method("x/said", lambda request, reporter, context: heard.append((request.params["n"], context)))
    server = evolve(showcase.server, extensions=[Extension("com.example/x", notifications=[said])])
    client = CLIENTS[kind](
        server, revision=revision, context="c", answer=lambda _: ROOTS, on_notification=notices.append
    )
    assert [len(each) for each in (client.list_tools(), client.list_prompts())] == [6, 3]
    assert [len(each) for each in (client.list_resources(), client.list_resource_templates())] == [3, 3]
    assert client.call_tool("ask", {"kind": "roots"}).joined_text == f"kept: {ROOTS!r}"
    assert client.read_resource("diary://monday").joined_text == "monday"
    assert client.get_prompt("greet", {"name": "Ann"}).messages[0].content.text == "Greet Ann"
    assert client.complete("greet", "name", "A").values[0] == "A0"
    assert client.request("tools/list")["nextCursor"]
    client.call_tool("report", progress=lambda done, total, message: steps.append((done, total)))
    client.send_notification("x/said", {"n": 1})
    client.subscribe(["note://today"])
    client.notify(ResourceUpdated("note://today"))
    client.unsubscribe(["note://today"])
    client.notify(ResourceUpdated("note://today"))
    client.notify(ListChanged("tools"))
    assert [each.change for each in notices if each.change] == [ResourceUpdated("note://today"), ListChanged("tools")]
    assert (steps, heard, client.revision) == ([(1, 2), (2, 2)], [(1, "c")], revision)
    assert client.notifications[0]["method"] == "notifications/progress"
    assert client.send(ping("p"))[0]["id"] == "p"


@pytest.mark.parametrize("revision", BOTH_ERAS)
def test_lists_are_served(revision):
    server = server_of(lists=lambda request, reporter, context: Catalog(tools=[Tool(context, "", ANYTHING)]))
    client = Client(server, revision=revision, context="mine")
    call = client.start(Call.call_tool("mine", {"a": 1}))
    assert [each.name for each in client.list_tools()] == ["mine"]
    assert call.result().joined_text == '{"a": 1}'


@pytest.mark.parametrize("revision", BOTH_ERAS)
def test_calls_overlap_and_finish_in_any_order(revision):
    order = []
    client = client_of(lambda request, _: order.append(request.arguments["n"]) or ToolResult.text(str(order)), revision)
    first, second = (client.start(Call.call_tool(WORK, {"n": n})) for n in (1, 2))
    assert (order, first.request.arguments, first.question) == ([], {"n": 1}, None)
    second.run()
    assert (first.done, second.done) == (False, True)
    assert (first.result().joined_text, second.result().joined_text) == ("[2, 1]", "[2]")
    assert client.start(Call.call_tool("missing")).request is None


@pytest.mark.parametrize("revision", BOTH_ERAS)
@pytest.mark.parametrize("when", ["before the work", "during it"])
def test_a_cancelled_call_does_not_commit(revision, when):
    log = []

    @contextmanager
    def transaction(request, context):
        log.append("begin")
        yield
        log.append("commit")

    client = Client(server_of(OneTool(reports), scope=transaction), revision=revision)
    call = client.start(Call.call_tool(WORK, progress=lambda *_: call.cancel()))
    if when == "before the work":
        call.cancel()
    with pytest.raises(Cancelled):
        call.result()
    assert (call.request.cancelled, log, len(client.notifications)) == (True, ["begin"], when == "during it")


@pytest.mark.parametrize("revision", BOTH_ERAS)
def test_a_question_is_answered_by_hand(revision):
    call = client_of(asks, revision, capabilities={"roots": {}}).start(Call.call_tool(WORK))
    with pytest.raises(LocalProtocolError, match=r"run\(\)"):
        call.answer(ROOTS)
    call.run()
    assert call.question == RootsQuestion()
    call.answer(ROOTS)
    assert (call.question, call.done) == (None, False)
    assert call.result().joined_text == "thanks"


@pytest.mark.parametrize(("end", "why"), [("time", "in time"), ("input", "input has ended")])
def test_a_question_may_go_unanswered(end, why):
    client = client_of(asks, "2025-11-25", capabilities={"roots": {}})
    call = client.start(Call.call_tool(WORK))
    call.run()
    call.time_out() if end == "time" else client.send(b"")
    assert call.question is None
    with pytest.raises(RpcError, match=why):
        call.result()


def test_a_stateless_server_has_no_question_to_time_out():
    call = client_of(asks, capabilities={"roots": {}}).start(Call.call_tool(WORK))
    call.run()
    with pytest.raises(LocalProtocolError, match="2026-07-28"):
        call.time_out()


@pytest.mark.parametrize("revision", BOTH_ERAS)
@pytest.mark.parametrize("callback", ["answer", "progress"])
def test_what_a_callback_raises_is_raised(revision, callback):
    def fail(*_):
        raise RpcError(1, "Mine")

    client = client_of(asks if callback == "answer" else reports, revision, capabilities={"roots": {}})
    with pytest.raises(RpcError, match="Mine"):
        client.call_tool(WORK, **{callback: fail})


def test_what_a_callback_of_no_call_raises_is_raised():
    client = Client(showcase.server, on_notification=lambda _: 1 / 0)
    client.subscribe()
    with pytest.raises(ZeroDivisionError):
        client.notify(ListChanged("tools"))


def test_a_call_after_the_end_of_input_says_so():
    client = client_of(None)
    client.send(b"")
    with pytest.raises(LocalProtocolError, match="end of input"):
        client.list_tools()


def test_time_passes_at_once_or_through_sleep():
    slept = []
    client_of(None).perform(Call.sleep(1000))
    client_of(None, sleep=slept.append).perform(Call.sleep(1000))
    assert sum(slept) == 1000
    with pytest.raises(LocalProtocolError, match="never finish"):
        client_of(None).perform(Call.steps((step for step in [Call.sleep(inf)]), timeout=inf))
    with pytest.raises(LocalProtocolError, match="AsyncClient"):
        client_of(None, sleep=lambda _: asyncio.sleep(0)).perform(Call.sleep(1))


class Slow(OneTool):
    def __init__(self, sleep):
        super().__init__()
        self.sleep, self.requests = sleep, []

    async def call_tool(self, request, reporter, context):
        self.requests.append(request)
        reporter.progress(1)
        await self.sleep(request.arguments["seconds"])
        return asks(request, reporter)


def test_a_wrapper_that_forgets_blocks_fails_as_under_a_real_adapter():
    class Forgetful(Application):
        inner = Slow(asyncio.sleep)

        def tools(self):
            return self.inner.tools()

        def call_tool(self, request, reporter, context):
            return self.inner.call_tool(request, reporter, context)

    for client in (Client(server_of(Forgetful()), run=asyncio.run), CLIENTS["trio"](server_of(Forgetful()))):
        with pytest.raises(RpcError, match="-32603"):
            client.call_tool(WORK, {"seconds": 0})


@pytest.mark.parametrize("revision", BOTH_ERAS)
def test_async_calls_overlap_even_during_a_handshake_that_waits(revision):
    application, steps = Slow(asyncio.sleep), []

    async def lists(request, reporter, context):
        await asyncio.sleep(0)
        return application

    async def answer(question):
        await asyncio.sleep(0)
        return ROOTS

    async def progress(done, total, message):
        steps.append(done)

    async def main():
        client = AsyncClient(server_of(application, lists=lists), revision=revision, answer=answer, sleep=asyncio.sleep)
        calls = [client.call_tool(WORK, {"seconds": 0}, progress=progress) for _ in range(3)]
        results = await asyncio.gather(*calls)
        await client.perform(Call.sleep(0.001))
        return results

    assert asyncio.run(main()) == [ToolResult.text("thanks")] * 3
    assert len(application.requests) == 6 and len(steps) >= 3


def test_cancelling_a_task_cancels_its_call():
    application = Slow(trio.sleep)

    async def main():
        client = AsyncClient(server_of(application), capabilities={"roots": {}})
        with trio.CancelScope() as scope:
            await client.call_tool(WORK, {"seconds": 1000}, progress=lambda *_: scope.cancel())
        call = await client.start(Call.call_tool(WORK, {"seconds": 0}))
        await call.run()
        call.answer(ROOTS)
        return await call.result()

    assert trio.run(main).joined_text == "thanks"
    assert [each.cancelled for each in application.requests] == [True, False, False]


def test_a_tool_is_listed_as_it_was_published_and_a_fault_is_logged(caplog):
    application = OneTool(schema={"type": "object", "properties": {"a": {"type": "text"}}})
    client = Client(server_of(application))
    assert client.list_tools() == list(application.tools())
    client.perform(Call.reconnect())
    client.subscribe(["a://1"])
    assert "no notices" in caplog.text


def test_a_setup_that_cannot_work_is_refused():
    with pytest.raises(ValueError, match="revisions"):
        AsyncClient(server_of(revisions=["2025-06-18"]), revision="2026-07-28")
    with pytest.raises(ValueError, match=r"asyncio\.run"):
        Client(server_of(Slow(asyncio.sleep)))


def test_a_handshake_that_was_interrupted_is_finished_by_the_next_call():
    interrupts = [KeyboardInterrupt()]

    def lists(request, reporter, context):
        if interrupts:
            raise interrupts.pop()
        return OneTool()

    client = Client(server_of(lists=lists), revision="2025-11-25")
    with pytest.raises(KeyboardInterrupt):
        client.call_tool(WORK)
    assert [each.name for each in client.list_tools()] == [WORK]
    assert client.send(request("raw", "tools/call", name=WORK))[0]["result"]["content"][0]["text"] == "{}"


@pytest.mark.parametrize("revision", BOTH_ERAS)
def test_what_is_not_json_is_refused(revision):
    client = client_of(None, revision)
    with pytest.raises(RpcError, match="-32700"):
        client.call_tool(WORK, {"a": inf})
    with pytest.raises(TypeError, match="set"):
        client.call_tool(WORK, {"a": {1}})
    with pytest.raises(LocalProtocolError, match="must be a Call"):
        client.perform(Call.steps(step for step in [None]))
