"""A tool as a task, within one process."""

import asyncio
import json
import sqlite3
import stat
import sys
import threading
from contextlib import asynccontextmanager, closing, contextmanager
from queue import SimpleQueue
from types import SimpleNamespace
from typing import Annotated

import anyio
import pytest
import trio
from tasks_rig import META, TASKS, Caller, InMemory, Named, result_of, text_of, until

from conversation import ANSWERS_ALL, ANYTHING, INFO, TEXT, OneTool, events_of, parse, request, server_of
from sansio_mcp import (
    Catalog,
    FormQuestion,
    InputRequired,
    Protocol,
    Reporter,
    RpcError,
    SamplingMessage,
    SamplingQuestion,
    Server,
    ServerInfo,
    TextContent,
    Tool,
    ToolAnnotations,
    ToolError,
    ToolResult,
)
from sansio_mcp_adapters import Changes
from sansio_mcp_adapters.tasks import CeleryWorkers, TaskLimits, with_tasks
from sansio_mcp_adapters.toolbox import Context, Depends, Toolbox
from systems import IS_WINDOWS

FORM = FormQuestion("Say something.", TEXT)


def said(text):
    return {"action": "accept", "content": {"text": text}}


def tasks_of(work=None, store=None, scope=None, **options):
    return with_tasks(server_of(OneTool(work), scope=scope), ["work"], store=store, **options)


def refusal(function, *arguments, **options):
    with pytest.raises(RpcError) as caught:
        function(*arguments, **options)
    return caught.value


def test_a_task_reports_and_ends_with_the_result_of_an_ordinary_call(store):
    gate = threading.Event()

    def work(request, reporter):
        reporter.progress(1, 4)
        gate.wait(60)
        return ToolResult.text(request.arguments["text"])

    server = tasks_of(work, store)
    client = InMemory(server)
    id = client.start("work", text="é\ud7ff")
    until(lambda: client.get(id).get("statusMessage") == "1 of 4")
    gate.set()
    task = client.wait(id)
    assert (task["status"], task["resultType"]) == ("completed", "complete")
    assert task["result"] == InMemory(server, capabilities={}).call("work", text="é\ud7ff")
    assert client.cancel(id)["resultType"] == "complete"
    assert client.get(id) == task


@pytest.mark.parametrize("options", [{"capabilities": ANSWERS_ALL}, {"revision": "2025-11-25"}])
def test_other_clients_get_an_ordinary_call_unless_a_task_is_required(options):
    client = InMemory(tasks_of(), **options)
    assert client.call("work")["content"][0]["text"] == "{}"
    for method in "tasks/get", "tasks/update", "tasks/cancel":
        assert TASKS in refusal(client.request, method, taskId="a").message
    assert TASKS in refusal(InMemory(tasks_of(required=["work"]), **options).call, "work").message


def test_a_refusal_names_the_missing_extension():
    client = InMemory(tasks_of(required=["work"]), capabilities={})
    listening = refusal(client.request, "subscriptions/listen", notifications={"taskIds": ["a"]})
    for error in refusal(client.call, "work"), refusal(client.get, "a"), listening:
        assert (error.code, error.data) == (-32021, {"requiredCapabilities": {"extensions": {TASKS: {}}}})


@pytest.mark.parametrize(
    ("raised", "status", "shown"),
    [
        (ToolError("No."), "completed", {"isError": True}),
        (RpcError(7, "No.", [1]), "failed", {"code": 7, "message": "No.", "data": [1]}),
        (ValueError("secret"), "failed", {"code": -32603, "message": "Internal error"}),
        (SystemExit("secret"), "failed", {"code": -32603}),
        (KeyboardInterrupt("secret"), "failed", {"code": -32603}),
    ],
)
def test_only_a_json_rpc_error_fails_a_task(raised, status, shown):
    def work(request, reporter):
        raise raised

    client = InMemory(tasks_of(work))
    task = client.wait(client.start("work"))
    assert task["status"] == status
    assert shown.items() <= (task.get("result") or task["error"]).items()
    assert "secret" not in json.dumps(task)


def test_arguments_and_results_are_checked_as_in_any_call():
    client = InMemory(with_tasks(server_of(OneTool(schema=TEXT, output_schema=TEXT)), ["work"]))
    assert client.call("work", text=1)["isError"]
    assert client.wait(client.start("work", text="not structured"))["status"] == "failed"


def test_questions_are_answered_bit_by_bit_and_through_any_server(tmp_path):
    def work(request, reporter):
        heard = (request.state or []) + [answer.content["text"] for answer in request.answers.values()]
        if len(heard) == 3:
            return ToolResult.text(" ".join(heard))
        return InputRequired({"a": FORM} if heard else {"a": FORM, "b": FORM}, state=heard)

    first, second = (InMemory(tasks_of(work, tmp_path / "tasks.db")) for _ in range(2))
    id = first.start("work")
    assert list(first.wait(id, "input_required")["inputRequests"]) == ["a", "b"]
    assert "does not fit the form" in refusal(first.update, id, a=said(1)).message
    assert refusal(first.update, id, a=said("lost"), b=[]).code == -32602
    first.update(id, a=said("one"), unknown=1)
    assert list(second.get(id)["inputRequests"]) == ["b"]
    second.update(id, a=said("ignored"), b=said("two"))
    (key,) = first.wait(id, "input_required")["inputRequests"]
    assert key not in ("a", "b")
    first.update(id, **{key: said("three")})
    assert text_of(second.wait(id)) == "one two three"


@pytest.mark.parametrize("block", [{"type": "video"}, {"type": "text", "text": "", "annotations": {"priority": 2}}])
def test_a_bad_sampled_answer_is_refused_and_the_task_waits_for_a_better_one(block):
    def work(request, reporter):
        if request.answers:
            return ToolResult(request.answers["a"].content)
        return InputRequired({"a": SamplingQuestion([SamplingMessage("user", TextContent("Hello?"))], max_tokens=9)})

    client = InMemory(tasks_of(work))
    id = client.start("work")
    client.wait(id, "input_required")
    answer = {"role": "assistant", "model": "m"}
    assert "'inputResponses.a.content.0." in refusal(client.update, id, a=answer | {"content": block}).message
    client.update(id, a=answer | {"content": {"type": "text", "text": "Hello."}})
    assert text_of(client.wait(id)) == "Hello."


def test_a_round_without_questions_goes_on_by_itself_up_to_the_limit():
    def work(request, reporter):
        done = request.state or 0
        return ToolResult.text("Done.") if done == request.arguments["rounds"] else InputRequired({}, state=done + 1)

    client = InMemory(tasks_of(work))
    assert text_of(client.wait(client.start("work", rounds=3))) == "Done."
    assert "16 rounds" in client.wait(client.start("work", rounds=99))["error"]["message"]


def test_a_question_that_the_client_cannot_answer_fails_the_task():
    client = InMemory(tasks_of(lambda *_: InputRequired({"a": FORM})), capabilities={"extensions": {TASKS: {}}})
    assert client.wait(client.start("work"))["error"]["code"] == -32021


def test_the_scope_wraps_the_run_alone_and_does_not_commit_after_a_cancellation(store):
    seen, gate = SimpleQueue(), threading.Event()

    @contextmanager
    def scope(request, context):
        seen.put(f"enter {request.name} for {context}")
        try:
            yield context
            seen.put("commit")
        except RpcError:
            seen.put("roll back")

    def work(request, reporter):
        gate.wait(60)
        seen.put(reporter.cancelled)
        return ToolResult.text("Too late.")

    client = InMemory(tasks_of(work, store, scope), context="ada")
    id = client.start("work")
    assert seen.get(timeout=60) == "enter work for ada"
    client.cancel(id)
    gate.set()
    assert [seen.get(timeout=60), seen.get(timeout=60)] == [True, "roll back"]
    assert client.get(id)["status"] == "cancelled"
    assert client.wait(client.start("work"))["status"] == "completed"
    assert [seen.get_nowait() for _ in range(seen.qsize())] == ["enter work for ada", False, "commit"]


def test_tasks_wait_their_turn_and_one_that_is_cancelled_meanwhile_never_runs():
    gate, ran = threading.Event(), []

    def work(request, reporter):
        ran.append(request.arguments["number"])
        gate.wait(60)
        return ToolResult.text("Done.")

    client = InMemory(tasks_of(work, limits=TaskLimits(running=1)))
    ids = [client.start("work", number=number) for number in range(3)]
    client.cancel(ids[1])
    gate.set()
    assert [client.wait(id)["status"] for id in ids] == ["completed", "cancelled", "completed"]
    assert ran == [0, 2]


@pytest.mark.slow
def test_running_and_waiting_tasks_outlive_their_lease_their_record_and_their_time_to_live(tmp_path, monkeypatch):
    for module in "_task", "_run":
        monkeypatch.setattr(f"sansio_mcp_adapters.tasks.{module}.RECORD_SECONDS", 1)
    gate = threading.Event()
    limits = TaskLimits(running=1, lease_ms=2000, ttl_ms=500)
    server, elsewhere = (
        tasks_of(lambda *_: gate.wait(60) and ToolResult.text("Done."), tmp_path / "db", limits=limits)
        for _ in range(2)
    )
    ids, client = [InMemory(server).start("work") for _ in range(2)], InMemory(elsewhere)
    until(lambda: all(client.get(id)["ttlMs"] > 7100 for id in ids))
    assert [client.get(id)["status"] for id in ids] == ["working", "working"]
    gate.set()


class Sleeper(Catalog):
    def __init__(self, **options):
        super().__init__(tools=[Tool("work", "Works.", ANYTHING, **options)])
        self.seen = SimpleQueue()

    async def call_tool(self, request, reporter, context):
        self.seen.put(threading.get_ident())
        try:
            await anyio.sleep(request.arguments["seconds"])
        except anyio.get_cancelled_exc_class():
            self.seen.put("cancelled")
            raise
        return ToolResult.text(str(context))


@asynccontextmanager
async def async_scope(request, context):
    yield "scoped"


@pytest.mark.parametrize("run", [asyncio.run, lambda coroutine: trio.run(lambda: coroutine)])
def test_an_async_tool_outlives_the_loop_of_the_testing_client(run):
    client = InMemory(with_tasks(server_of(Sleeper(), scope=async_scope), ["work"]), run=run)
    assert text_of(client.wait(client.start("work", seconds=0.05))) == "scoped"


def test_a_plain_tool_runs_within_an_async_scope():
    server = tasks_of(scope=async_scope)
    assert server.needs_event_loop()
    client = InMemory(server, run=asyncio.run)
    assert text_of(client.wait(client.start("work"))) == "{}"


class OnLoop(Caller):
    """Handles each request as an adapter does: on a loop that goes on running, with threads for what blocks."""

    def __init__(self, server, portal):
        self.server, self.portal = server, portal

    def request(self, method, **params):
        (event,) = events_of(protocol := Protocol(self.server), request(1, method, _meta=META, **params))
        reply = self.portal.call(lambda: self.server.handle_async(event, print, to_thread=anyio.to_thread.run_sync))
        return result_of(*parse(protocol.send(reply)))


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_an_async_tool_runs_on_the_servers_loop_until_it_is_cancelled_or_the_loop_ends(backend):
    server = with_tasks(server_of(tool := Sleeper()), ["work"])
    with anyio.from_thread.start_blocking_portal(backend) as portal:
        client = OnLoop(server, portal)
        id = client.start("work", seconds=600)
        assert tool.seen.get(timeout=60) == portal.call(threading.get_ident)
        client.cancel(id)
        assert tool.seen.get(timeout=60) == "cancelled"
        id = client.start("work", seconds=600)
        tool.seen.get(timeout=60)
    assert "stopped before it finished" in InMemory(server, run=asyncio.run).wait(id)["statusMessage"]


def test_an_old_trio_that_something_imported_does_not_break_tasks(monkeypatch):
    monkeypatch.setitem(sys.modules, "trio.lowlevel", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "trio", SimpleNamespace(lowlevel=SimpleNamespace()))
    client = InMemory(tasks_of(scope=async_scope), run=asyncio.run)
    assert text_of(client.wait(client.start("work"))) == "{}"


@pytest.mark.parametrize("is_async", [False, True])
def test_a_dependency_wraps_the_run_alone_and_sees_its_cancellation(is_async):
    box, seen = Toolbox(), SimpleQueue()

    @contextmanager
    def transaction(user):
        seen.put("open")
        try:
            yield user.upper()
            seen.put("commit")
        except BaseException:
            seen.put("roll back")
            raise

    def session(user: Context[str]):
        with transaction(user) as opened:
            yield opened

    async def async_session(user: Context[str]):
        with transaction(user) as opened:
            yield opened

    @box.tool
    def work(
        waits: bool, reporter: Reporter, db: Annotated[str, Depends(async_session if is_async else session)]
    ) -> str:
        seen.put("work")
        until(lambda: not waits or reporter.cancelled)
        return db

    server = with_tasks(server_of(box), ["work"], save_context=str)
    client = InMemory(server, context="ada", run=asyncio.run)
    assert text_of(client.wait(client.start("work", waits=False))) == "ADA"
    id = client.start("work", waits=True)
    assert [seen.get(timeout=60) for _ in range(5)] == ["open", "work", "commit", "open", "work"]
    client.cancel(id)
    assert seen.get(timeout=60) == "roll back"


def test_an_idempotent_tool_starts_again_a_bounded_number_of_times():
    class Interrupted(Sleeper):
        async def call_tool(self, request, reporter, context):
            self.seen.put("run")
            for task in asyncio.all_tasks():  # As `asyncio.run` does when it ends.
                task.cancel()
            await asyncio.sleep(60)

    tool = Interrupted(annotations=ToolAnnotations(idempotent_hint=True))
    client = InMemory(with_tasks(server_of(tool), ["work"]), run=asyncio.run)
    assert client.wait(client.start("work"))["status"] == "failed"
    assert tool.seen.qsize() == 3


def test_the_tools_come_from_lists_and_observers_see_each_request_once():
    def lists(request, reporter, context):
        return Catalog(tools=[Tool("private", "Works.", ANYTHING)] if context == "ada" else [])

    methods = []
    server = server_of(lists=lists, observers=[lambda received: methods.append(received.method)])
    server = with_tasks(server, ["private"])
    ada = Named(server, "ada")
    assert text_of(ada.wait(ada.start("private", a=1))) == '{"a": 1}'
    assert methods.count("tools/call") == 1
    assert refusal(Named(server, "bob").call, "private").code == -32602


def test_another_callers_task_looks_like_an_unknown_one(store):
    server = tasks_of(lambda *_: InputRequired({"a": FORM}), store)
    ada, other_server = Named(server, "ada"), with_tasks(Server(ServerInfo("other", "1"), OneTool()), [], store=store)
    id = ada.start("work")
    unknown = refusal(ada.get, "0" * 40)
    assert unknown.code == -32602
    for other in Named(server, "bob"), Named(server, None), Named(other_server, "ada"):
        for ask in other.get, other.update, other.cancel:
            assert refusal(ask, id).args == unknown.args
    for odd in "", "\ud800", "*", "x" * 100_000:
        assert refusal(ada.get, odd).args == unknown.args
    assert "must be a string" in refusal(ada.get, [id]).message
    assert ada.wait(id, "input_required")["status"] == "input_required"


def test_tasks_are_capped_for_each_caller_until_they_expire(store):
    server = tasks_of(store=store, limits=TaskLimits(per_caller=2))
    ada = Named(server, "ada")
    assert ada.start("work") != ada.start("work")
    assert "the limit is 2 for each caller" in refusal(ada.call, "work").message
    bob = Named(tasks_of(store=store, limits=TaskLimits(ttl_ms=50)), "bob")
    id = bob.start("work")
    assert "expired" in refusal(until, lambda: not bob.get(id)).message


def test_calls_answers_and_results_are_capped():
    def work(request, reporter):
        return ToolResult.text("x" * 5000) if request.answers else InputRequired({"a": FORM})

    client = InMemory(tasks_of(work, limits=TaskLimits(call_bytes=1000, result_bytes=4000)))
    assert "the limit is 1000 bytes" in refusal(client.call, "work", text="x" * 1000).message
    client.wait(id := client.start("work"), "input_required")
    assert "the limit is 1000 bytes" in refusal(client.update, id, a=said("x" * 1000)).message
    client.update(id, a=said("x"))
    assert "the limit is 4000 bytes" in client.wait(id)["statusMessage"]


def test_a_subscriber_hears_of_its_own_task_even_if_that_has_ended():
    changes, heard = Changes(), SimpleQueue()
    server = tasks_of(changes=changes)
    ada, bob = Named(server, "ada"), Named(server, "bob")
    task = ada.wait(id := ada.start("work"))
    changes.listen(heard.put)
    for each in bob, ada:
        (acknowledgement,) = each.send("subscriptions/listen", notifications={"taskIds": [id]})
        assert acknowledgement["params"]["notifications"] == {"taskIds": [id]}
    notice = heard.get(timeout=60)
    (message,) = parse(ada.protocol.notify(notice))
    assert message["method"] == "notifications/tasks"
    assert message["params"]["result"] == task["result"]
    assert bob.protocol.notify(notice) == b""
    for each in bob, ada:
        each.protocol.close()
    until(lambda: "sansio-mcp task notices" not in [thread.name for thread in threading.enumerate()])


@pytest.mark.parametrize("lists", [None, lambda *_: OneTool()])
def test_a_change_is_announced_once_however_many_subscribe(lists):
    changes, heard = Changes(), SimpleQueue()
    server = server_of(OneTool(lambda *_: InputRequired({"a": FORM})), lists=lists)
    server = with_tasks(server, ["work"], changes=changes)
    subscribers = [Named(server, "ada") for _ in range(3)]
    ada = subscribers[0]
    ids = [ada.wait(ada.start("work"), "input_required")["taskId"] for _ in range(2)]
    changes.listen(lambda notice: heard.put((notice.key, notice.params["status"])))
    for each in subscribers:
        each.send("subscriptions/listen", notifications={"taskIds": ids})
        assert [heard.get(timeout=60) for _ in ids] == [(id, "input_required") for id in ids]
    for id in ids:
        ada.cancel(id)
        assert heard.get(timeout=60) == (id, "cancelled")
    for each in subscribers:
        each.protocol.close()


def test_a_broken_file_gives_a_clear_error_until_it_is_mended(tmp_path, caplog):
    client = InMemory(tasks_of(store=(file := tmp_path / "tasks.db")))
    if not IS_WINDOWS:  # There, a file takes its permissions from its folder.
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
    file.write_bytes(b"Not a database. " * 100)
    for error in refusal(client.call, "work"), refusal(client.get, "0" * 40):
        assert (error.code, error.message) == (-32603, "The task store is unavailable. Try again later")
    assert caplog.text.count("Failed while using the task store") == 1
    file.write_bytes(b"")
    assert client.wait(client.start("work"))["status"] == "completed"


def test_a_task_is_stored_before_its_id_is_sent_and_its_arguments_go_when_it_ends(tmp_path):
    gate = threading.Event()
    client = InMemory(tasks_of(lambda *_: gate.wait(60) and ToolResult.text("Done."), tmp_path / "tasks.db"))
    id = client.start("work", text="private")
    with closing(sqlite3.connect(tmp_path / "tasks.db")) as database:
        query = "SELECT id, instr(data, 'private') > 0 FROM mcp_tasks"
        assert database.execute(query).fetchall() == [(id, True)]
        gate.set()
        client.wait(id)
        assert database.execute(query).fetchall() == [(id, False)]


def test_a_result_waits_for_redis_to_come_back(redis):
    gate, started = threading.Event(), threading.Event()

    def work(request, reporter):
        started.set()
        gate.wait(60)
        return ToolResult.text("Done.")

    client = InMemory(tasks_of(work, redis.url))
    id = client.start("work")
    assert started.wait(60)
    redis.close()
    gate.set()
    for error in refusal(client.call, "work"), refusal(client.get, id), refusal(client.cancel, id):
        assert error.message == "The task store is unavailable. Try again later"
    redis.start()
    assert text_of(client.wait(id)) == "Done."


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: with_tasks(OneTool(), ["work"]), "takes a Server"),
        (lambda: with_tasks(server_of(), "work"), "a list of the names"),
        (lambda: with_tasks(server_of(), ["wrok"]), "no tool 'wrok'"),
        (lambda: with_tasks(tasks_of(), ["work"]), "one call"),
        (lambda: with_tasks(Server(INFO, OneTool(), revisions=["2025-06-18"]), ["work"]), "2026-07-28"),
        (lambda: tasks_of(store="postgres://localhost"), "redis://"),
        (lambda: tasks_of(store=":memory:"), "None for memory"),
        (lambda: tasks_of(workers=4), "CeleryWorkers"),
        (lambda: CeleryWorkers("redis://"), "takes an application"),
        (lambda: tasks_of(load_context=dict), "needs save_context"),
        (lambda: tasks_of(save_context=asyncio.sleep), "a plain def"),
        (lambda: TaskLimits(running=0), "TaskLimits.running"),
    ],
)
def test_a_mistake_in_the_settings_names_its_cure(make, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        make()
