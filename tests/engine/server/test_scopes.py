"""The scope and the context, for every way of running a work method."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager

import pytest

from conversation import MODERN, OneTool, open_call, parse, server_of
from sansio_mcp import InputRequired, RootsQuestion, RpcError, ToolError, ToolResult
from sansio_mcp.testing import Client


class Plain(OneTool):
    def call_tool(self, request, reporter, context):
        return self.work(request, context)


class Async(OneTool):
    async def call_tool(self, request, reporter, context):
        return self.work(request, context)


def as_async(scope):
    @asynccontextmanager
    async def async_scope(request, context):
        with scope(request, context) as inner:
            yield inner

    return async_scope


def as_unknown_async(scope):
    return lambda request, context: as_async(scope)(request, context)


def as_plain(scope):
    return scope


def blocking(server, event):
    return server.handle(event, print, "caller")


def on_loop(server, event):
    return asyncio.run(server.handle_async(event, print, "caller"))


def threaded(server, event):
    return asyncio.run(server.handle_async(event, print, "caller", to_thread=asyncio.to_thread))


@pytest.fixture(
    params=[
        (blocking, Plain, as_plain),
        (on_loop, Plain, as_plain),
        (threaded, Plain, as_plain),
        (threaded, Plain, as_async),
        (threaded, Plain, as_unknown_async),
        (threaded, Async, as_plain),
        (threaded, Async, as_async),
    ],
    ids=lambda way: "-".join(each.__name__ for each in way),
)
def run(request):
    handle, application, adapt = request.param

    def run(work, scope=None, cancelled=False, **params):
        server = server_of(application(work), scope=scope and adapt(contextmanager(scope)))
        protocol, event = open_call(server, **params)
        if cancelled:
            protocol.cancel(event)
        return next(iter(parse(protocol.send(handle(server, event)))), None)

    return run


def raising(error):
    def work(request, context):
        raise error

    return work


def done(request, context):
    return ToolResult.text(context)


def recording(log):
    def scope(request, context):
        try:
            yield f"{context} in scope {request.id}"
        except BaseException:
            log.append("rollback")
            raise
        log.append("commit")

    return scope


def test_the_context_arrives_untouched_or_as_the_scope_yields_it(run):
    log = []
    assert run(done)["result"]["content"][0]["text"] == "caller"
    assert run(done, recording(log))["result"]["content"][0]["text"] == "caller in scope 1"
    assert log == ["commit"]


@pytest.mark.parametrize(
    "work",
    [
        raising(ToolError("no")),
        raising(RpcError(1, "no")),
        raising(KeyError()),
        raising(SystemExit()),
        lambda *_: ToolResult.text("no", is_error=True),
        lambda *_: ToolResult.text("\udce9"),
        lambda *_: "text",
        lambda *_: InputRequired({"undeclared": RootsQuestion()}),
    ],
)
def test_nothing_commits_while_the_client_is_told_of_an_error(run, work):
    log = []
    answer = run(work, recording(log))
    assert "error" in answer or answer["result"]["isError"]
    assert (log, answer) == (["rollback"], run(work))


def test_nor_after_a_cancellation(run):
    log = []
    assert (run(done, recording(log), cancelled=True), log) == (None, ["rollback"])


def test_it_is_entered_for_each_run(run):
    log = []
    work = lambda request, context: done(request, context) if request.answers else InputRequired({"q": RootsQuestion()})  # noqa: E731
    answer = run(work, recording(log), _meta=MODERN, inputResponses={"q": {"roots": []}})
    assert (answer["result"]["resultType"], log) == ("complete", ["commit", "commit"])


def test_an_early_answer_that_is_invalid_commits_nothing(run):
    log = []
    answer = run(
        lambda *_: InputRequired({"q": RootsQuestion()}), recording(log), _meta=MODERN, inputResponses={"q": 1}
    )
    assert (answer["error"]["code"], log) == (-32602, ["rollback"])


def test_a_failure_on_entering_or_leaving_fails_the_request(run):
    def locked(request, context):
        raise RpcError(1, "locked")
        yield

    def conflict(request, context):
        yield ""
        raise OSError

    assert run(done, locked)["error"]["code"] == 1
    assert run(done, conflict)["error"]["code"] == -32603


def test_a_scope_can_translate_a_failure_but_not_hide_it(run):
    def translating(request, context):
        try:
            yield
        except KeyError:
            raise ToolError("no such key") from None
        except RpcError:
            pass

    assert run(raising(KeyError()), translating)["result"]["content"][0]["text"] == "no such key"
    assert run(raising(RpcError(1, "no")), translating)["error"]["code"] == 1


@pytest.mark.parametrize(("application", "elsewhere"), [(Plain, True), (Async, False)])
def test_a_plain_scope_is_made_and_entered_on_the_methods_thread(application, elsewhere):
    threads = []

    def here(*_):
        threads.append(threading.current_thread())
        return ToolResult.text("")

    @contextmanager
    def manager(_):
        yield here()
        here()

    server = server_of(application(here), scope=lambda *_: manager(here()))
    threaded(server, open_call(server)[1])
    assert threads == threads[:1] * 4
    assert (threads[0] is not threading.current_thread()) == elsewhere


@pytest.mark.parametrize(("may_wait", "expected"), [(True, ["method ended", "left"]), (False, ["method ended"])])
def test_an_async_scope_is_never_left_while_its_method_runs_in_a_thread(may_wait, expected):
    log, jobs, started, release = [], [], threading.Event(), threading.Event()

    class Scope:
        def __init__(self, request, context):
            pass

        async def __aenter__(self):
            pass

        async def __aexit__(self, *details):
            log.append("left")

    def work(request, context):
        started.set()
        release.wait(10)
        log.append("method ended")

    async def to_thread(function):
        jobs.append(function)
        if len(jobs) == 2:  # The cancellation has arrived, and the engine is about to wait.
            release.set()
            if not may_wait:
                raise asyncio.CancelledError
        return await asyncio.to_thread(function)

    async def main():
        server = server_of(Plain(work), scope=Scope)
        task = asyncio.create_task(server.handle_async(open_call(server)[1], print, to_thread=to_thread))
        await asyncio.to_thread(started.wait, 10)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert log == expected


def test_a_method_that_waited_for_a_thread_does_not_start_once_its_scope_is_left():
    runs, queued = [], []

    @asynccontextmanager
    async def scope(request, context):
        yield

    async def cancelled_in_the_queue(function):
        queued.append(function)
        raise asyncio.CancelledError

    server = server_of(Plain(lambda *_: runs.append("late")), scope=scope)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(server.handle_async(open_call(server)[1], print, to_thread=cancelled_in_the_queue))
    (job,) = queued
    job()
    assert runs == []


@pytest.mark.parametrize("application", [Plain, Async])
def test_a_refusal_passes_through_a_task_group_as_it_is(application):
    @asynccontextmanager
    async def scope(request, context):
        async with asyncio.TaskGroup(), asyncio.TaskGroup() as group:
            yield group

    def outcome(result):
        def work(request, context):
            if isinstance(result, Exception):
                raise result
            return result

        server = server_of(application(work), scope=scope)
        protocol, event = open_call(server)
        return parse(protocol.send(threaded(server, event)))[0]

    refusal = {"content": [{"type": "text", "text": "sold out"}], "isError": True}
    assert outcome(ToolError("sold out"))["result"] == refusal
    assert outcome(ToolResult.text("sold out", is_error=True))["result"] == refusal
    assert outcome(RpcError(7, "no"))["error"] == {"code": 7, "message": "no"}
    assert outcome(ValueError("private"))["error"] == {"code": -32603, "message": "Internal error"}


def test_async_work_is_refused_in_words_where_nothing_can_await_it(caplog):
    async_scope = as_async(contextmanager(recording([])))
    for server, words in [
        (server_of(Async(done)), "returned a coroutine"),
        (server_of(Plain(done), scope=async_scope), "only async adapters"),
    ]:
        assert server.needs_event_loop()
        assert blocking(server, open_call(server)[1]).error.code == -32603
        assert words in caplog.text
        with pytest.raises(ValueError, match=r"run=asyncio\.run"):
            Client(server)
        assert not Client(server, run=asyncio.run, context="c").call_tool("work").is_error


def test_one_server_serves_many_threads_at_once():
    barrier = threading.Barrier(8, timeout=10)

    def work(request, context):
        barrier.wait()
        return ToolResult.text(context)

    server = server_of(Plain(work))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda name: Client(server, context=name).call_tool("work"), "abcdefgh"))
    assert results == [ToolResult.text(name) for name in "abcdefgh"]
