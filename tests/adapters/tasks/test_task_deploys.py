"""Tasks when their process stops, and whose context they run with afterwards."""

import asyncio
import json
import os
import sqlite3
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path
from queue import SimpleQueue

import pytest
from attrs import evolve
from tasks_rig import InMemory, Named, runs, text_of, until

from conversation import ANYTHING, MODERN, TEXT, request, server_of
from sansio_mcp import (
    CallTool,
    Catalog,
    FormQuestion,
    InputRequired,
    RpcError,
    Tool,
    ToolAnnotations,
    ToolError,
    ToolResult,
)
from sansio_mcp_adapters import Changes, drain
from sansio_mcp_adapters._io.process import TERMINATION_SECONDS
from sansio_mcp_adapters.tasks import TaskLimits, with_tasks
from sansio_mcp_adapters.toolbox import Context, Depends, Toolbox

LONG_LEASE = {"lease_ms": 600_000}  # So that nothing here can be the work of a lease that ran out.
WORK = Tool("work", "Works.", ANYTHING, annotations=ToolAnnotations(idempotent_hint=True))


def stop(client, how):
    if how == "end of input":
        client.process.stdin.close()
    elif os.name == "nt":
        pytest.skip("Windows has no SIGTERM")
    else:
        client.process.terminate()


@pytest.mark.parametrize(
    ("kind", "how", "tool"),
    [
        ("stdio", "SIGTERM", "hold"),
        ("stdio", "end of input", "hold_again"),
        ("asyncio", "SIGTERM", "hold_async"),
        ("trio", "end of input", "hold_async"),
        ("asgi", "SIGTERM", "hold_async"),
        ("mounted", "SIGTERM", "hold_async"),
        ("wsgi", "SIGTERM", "hold"),
    ],
)
def test_a_running_task_finishes_and_a_queued_one_is_handed_back_at_once(kind, how, tool, processes, tmp_path):
    settings = {"store": str(tmp_path / "db"), "limits": {**LONG_LEASE, "running": 1, "drain_ms": 600_000}}
    old = processes.server(kind, **settings, **{"async": "async" in tool})
    new = processes.server("asgi" if hasattr(old, "port") else "stdio", **settings)  # Only HTTP names the caller.
    running = old.start(tool, path=str(gate := tmp_path / "running"))
    until(lambda: runs(gate))
    queued = old.start("work", path=str(tmp_path / "queued"), seconds=0)
    stop(old, how)
    assert new.wait(queued)["status"] == "completed"
    assert (new.get(running)["status"], old.process.poll()) == ("working", None)
    gate.touch()
    old.process.wait(60)
    assert text_of(new.get(running)).startswith("Done")
    assert (len(runs(gate)), len(runs(tmp_path / "queued"))) == (1, 1)


@pytest.mark.slow
def test_tasks_that_outlast_the_drain_unwind_and_are_dealt_with_at_once(processes, tmp_path):
    settings = {"store": str(tmp_path / "db"), "limits": {**LONG_LEASE, "drain_ms": 0}, "async": True}
    old, new = (processes.server("asyncio", **settings) for _ in range(2))
    ids = {tool: old.start(tool, path=str(tmp_path / tool)) for tool in ("hold", "hold_async", "hold_again")}
    ids["work"] = old.start("work", path=str(tmp_path / "work"), seconds=600)  # It never checks for a cancellation.
    until(lambda: all(runs(tmp_path / tool) for tool in ids))
    stop(old, "end of input")
    old.process.wait(60)
    assert (tmp_path / "hold.cancelled").exists() and (tmp_path / "hold_async.unwound").exists()
    assert [new.get(id)["status"] for id in ids.values()] == ["failed", "failed", "working", "failed"]
    (tmp_path / "hold_again").touch()
    assert new.wait(ids["hold_again"])["status"] == "completed"


@pytest.mark.parametrize("kind", ["stdio", "asyncio"])
def test_sigterm_after_the_end_of_input_cuts_the_drain_short(kind, processes, tmp_path):
    settings = {"store": str(tmp_path / "db"), "limits": {**LONG_LEASE, "running": 1, "drain_ms": 600_000}}
    old, new = processes.server(kind, **settings), processes.server("stdio", **settings)
    running = old.start("hold", path=str(gate := tmp_path / "gate"))
    until(lambda: runs(gate))
    queued = old.start("work", path=str(tmp_path / "queued"), seconds=0)
    stop(old, "end of input")
    new.wait(queued)  # So the drain has begun.
    stop(old, "SIGTERM")
    old.process.wait(60)
    assert Path(f"{gate}.cancelled").exists() and new.get(running)["status"] == "failed"


def test_sigterm_cuts_the_drain_short_while_a_call_still_runs_after_the_end_of_input(processes, tmp_path):
    old = processes.server("asyncio", store=str(tmp_path / "db"), limits={"drain_ms": 600_000})
    old.start("hold", path=str(task := tmp_path / "task"))
    plain = {"name": "hold", "arguments": {"path": str(call := tmp_path / "call")}, "_meta": MODERN}
    old.process.stdin.write(request("plain", "tools/call", **plain) + request("last", "ping")[:-1])
    stop(old, "end of input")
    assert old._responses.get(timeout=60)["id"] == "last"  # A line with no end is read only at the end of input.
    until(lambda: runs(task) and runs(call))
    stop(old, "SIGTERM")
    old.process.wait(60)
    assert Path(f"{task}.cancelled").exists()


@pytest.mark.slow
def test_the_drain_outlasts_the_time_that_stdio_gives_its_calls_after_sigterm(processes, tmp_path):
    settings = {"store": str(tmp_path / "db"), "limits": {"drain_ms": 600_000}}
    old = processes.server("stdio", **settings)
    id = old.start("work", path=str(path := tmp_path / "work"), seconds=TERMINATION_SECONDS + 2)
    until(lambda: runs(path))
    stop(old, "SIGTERM")
    old.process.wait(60)
    assert processes.server("stdio", **settings).get(id)["status"] == "completed"


class Export(Catalog):
    """Its first run lasts until it is told to stop."""

    def __init__(self):
        super().__init__(tools=[WORK])
        self.contexts = []

    def call_tool(self, request, reporter, context):
        self.contexts.append(context)
        until(lambda: len(self.contexts) > 1 or reporter.cancelled)
        return ToolResult.text(str(context))


def interrupted(store=None, context="north", server_options=(), **options):
    """A server that has been drained while a task ran, and that task's id."""
    limits = TaskLimits(drain_ms=0, retries=1, **LONG_LEASE)
    server = with_tasks(server_of(tool := Export(), **dict(server_options)), ["work"], store, limits=limits, **options)
    id = InMemory(server, context=context).start("work")
    until(lambda: tool.contexts)
    drain()
    return server, id, tool.contexts


def test_a_restarted_task_has_its_creators_context(store):
    server, id, contexts = interrupted(store, save_context=lambda name: [name], load_context=lambda saved: saved * 2)
    assert InMemory(server, context="south").wait(id)["status"] == "completed"
    assert contexts == [["north", "north"]] * 2


def test_a_saved_context_of_none_is_kept_too():
    server, id, _ = interrupted(context=None, save_context=lambda context: context)
    assert text_of(InMemory(server, context="south").wait(id)) == "None"


def test_a_subscription_restarts_a_task_that_has_a_saved_context():
    changes, heard = Changes(), SimpleQueue()
    server, id, _ = interrupted(save_context=str, changes=changes)
    changes.listen(heard.put)
    (subscriber := Named(server, None)).send("subscriptions/listen", notifications={"taskIds": [id]})
    assert text_of(until(lambda: "result" in (task := heard.get(timeout=60).params) and task)) == "north"
    subscriber.protocol.close()


@pytest.mark.parametrize("refusal", [None, RpcError(-32600, "Not for you"), ToolError("Not for you")])
def test_a_poll_that_may_not_use_the_tool_leaves_the_task_to_one_that_may(refusal):
    refused = []

    def lists(request, reporter, context):
        refused.extend([context] * (context == "narrow"))
        return Catalog(tools=[] if context == "narrow" else [WORK])

    @contextmanager
    def scope(request, context):
        if context == "narrow":
            refused.append(context)
            raise refusal
        yield context

    server, id, contexts = interrupted(server_options={"scope": scope} if refusal else {"lists": lists})
    narrow = InMemory(server, context="narrow")
    until(lambda: narrow.get(id)["status"] != "working" or len(refused) > 3)  # More often than it may be retried.
    assert text_of(InMemory(server, context="north").wait(id)) == "north"
    assert contexts == ["north", "north"]


def asks_behind_a_dependency(is_async, **limits):
    """A server whose task waits for an answer, the task's id, and the contexts that the dependency and the tool saw."""
    box, checked, ran = Toolbox(), [], []

    def user(context: Context[str]) -> str:
        checked.append(context)
        if context == "narrow":
            raise ToolError("Not for you")
        return context

    async def async_user(context: Context[str]) -> str:
        return user(context)

    @box.tool
    def work(request: CallTool, name: str = Depends(async_user if is_async else user)) -> str | InputRequired:
        ran.append(name)
        if name == "unlucky":
            raise ToolError("Half done")
        return name if request.answers else InputRequired({"a": FormQuestion("Say.", TEXT)})

    server = with_tasks(server_of(box), ["work"], limits=TaskLimits(**limits))
    creator = InMemory(server, context="north", run=asyncio.run)
    creator.wait(id := creator.start("work"), "input_required")
    return server, id, checked, ran


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(("last", "text"), [("north", "north"), ("unlucky", "Half done")])
def test_a_dependencys_refusal_leaves_the_task_to_another_poll_and_the_tools_own_does_not(is_async, last, text):
    server, id, checked, ran = asks_behind_a_dependency(is_async)
    (narrow := InMemory(server, context="narrow", run=asyncio.run)).update(id, a={"action": "decline"})
    until(lambda: narrow.get(id)["status"] != "working" or len(checked) > 3)
    assert text_of(InMemory(server, context=last, run=asyncio.run).wait(id)) == text
    assert ran == ["north", last]


def test_a_task_that_is_refused_at_every_poll_ends_with_that_refusal():
    server, id, _, _ = asks_behind_a_dependency(False, ttl_ms=3000)
    (narrow := InMemory(server, context="narrow")).update(id, a={"action": "decline"})
    assert "Not for you" in text_of(narrow.wait(id))


def test_where_there_is_no_context_a_dependencys_error_ends_the_task():
    box, tickets = Toolbox(), ["a"]

    def ticket():
        if not tickets:
            raise ToolError("No such ticket")

    @box.tool
    def work(row: None = Depends(ticket)) -> InputRequired:
        return InputRequired({"a": FormQuestion("Say.", TEXT)})

    client = InMemory(with_tasks(server_of(box), ["work"]))
    client.wait(id := client.start("work"), "input_required")
    tickets.clear()
    client.update(id, a={"action": "decline"})
    assert text_of(client.wait(id)) == "No such ticket"


def test_version_0_2_0_which_ignores_a_saved_context_is_not_left_to_restart_a_drained_task(tmp_path):
    interrupted(tmp_path / "db", save_context=str)
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        stored = json.loads(database.execute("SELECT data FROM mcp_tasks").fetchone()[0])
    assert stored["held_until"] > time.time() + 3000


def test_nobody_can_subscribe_to_every_task():
    server = with_tasks(server_of(Export()), ["work"], changes=Changes())
    with pytest.raises(RpcError, match="must be a list of ids"):
        Named(server, None).request("subscriptions/listen", notifications={"taskIds": True})


def test_a_task_whose_tool_has_been_removed_fails(tmp_path):
    _, id, _ = interrupted(tmp_path / "db")
    later = with_tasks(server_of(Catalog(tools=[Tool("other", "Works.", ANYTHING)])), [], tmp_path / "db")
    assert InMemory(later).wait(id)["error"]["code"] == -32602


def test_an_answer_does_not_change_a_saved_context():
    class Asks(Export):
        def call_tool(self, request, reporter, context):
            return ToolResult.text(context) if request.answers else InputRequired({"a": FormQuestion("Say.", TEXT)})

    server = with_tasks(server_of(Asks()), ["work"], save_context=str)
    south = InMemory(server, context="south")
    south.wait(id := InMemory(server, context="north").start("work"), "input_required")
    south.update(id, a={"action": "decline"})
    assert text_of(south.wait(id)) == "north"


def test_a_context_that_cannot_be_saved_or_loaded_names_the_cause(caplog):
    with pytest.raises(RpcError, match="Internal error"):
        InMemory(with_tasks(server_of(Export()), ["work"], save_context=lambda context: {1})).start("work")
    assert "save_context must return JSON data" in caplog.text
    client = InMemory(with_tasks(server_of(Export()), ["work"], save_context=str, load_context=int))
    assert client.wait(client.start("work"))["error"]["code"] == -32603
    assert "invalid literal" in caplog.text


def test_one_caller_cannot_take_every_place():
    gate = threading.Event()

    class Waits(Export):
        def call_tool(self, request, reporter, context):
            return (context == "bob" or gate.wait(100)) and ToolResult.text("Done.")

    server = with_tasks(server_of(Waits()), ["work"], limits=TaskLimits(running=10))
    ada, bob = Named(server, "ada"), Named(server, "bob")
    ids = [ada.start("work") for _ in range(20)]
    assert bob.wait(bob.start("work"))["status"] == "completed"
    gate.set()
    assert {ada.wait(id)["status"] for id in ids} == {"completed"}


class Guarded(Export):
    def __init__(self):
        Catalog.__init__(self, tools=[evolve(WORK, scopes=["export"])])
        self.contexts = []

    def call_tool(self, request, reporter, context):
        return super().call_tool(request, reporter, sorted(request.scopes))


@pytest.mark.parametrize(("save_context", "last"), [(None, "poller"), (str, "creator")])
def test_scopes_guard_a_task_from_its_creation_through_a_restart_to_its_result(save_context, last, tmp_path):
    changes, heard, tool = Changes(), SimpleQueue(), Guarded()
    options = {"changes": changes, "save_context": save_context, "limits": TaskLimits(drain_ms=0)}
    server = with_tasks(server_of(tool), ["work"], tmp_path / "db", **options)
    creator, poller = (Named(server, "ada", scopes=["export", each]) for each in ("creator", "poller"))
    narrow = Named(server, "ada", scopes=["read"])
    id = creator.start("work")
    until(lambda: tool.contexts)
    drain()
    for ask in lambda id: narrow.call("work"), narrow.get, narrow.update, narrow.cancel:
        with pytest.raises(RpcError, match="Insufficient scope"):
            ask(id)
    assert poller.wait(id)["status"] == "completed"
    assert tool.contexts == [["creator", "export"], sorted(["export", last])]
    with pytest.raises(RpcError, match="Insufficient scope"):
        narrow.get(id)
    changes.listen(heard.put)
    for each in narrow, poller:
        each.send("subscriptions/listen", notifications={"taskIds": [id]})
    notice = heard.get(timeout=60)
    assert [bool(each.protocol.notify(notice)) for each in (narrow, poller)] == [False, True]
    for each in narrow, poller:
        each.protocol.close()


def test_a_subscriber_without_the_scopes_leaves_a_drained_task_as_it_is():
    changes, heard, tool = Changes(), SimpleQueue(), Guarded()
    server = with_tasks(server_of(tool), ["work"], changes=changes, limits=TaskLimits(drain_ms=0))
    id = Named(server, "ada", scopes=["export"]).start("work")
    until(lambda: tool.contexts)
    drain()
    changes.listen(heard.put)
    (narrow := Named(server, "ada")).send("subscriptions/listen", notifications={"taskIds": [id]})
    assert "statusMessage" not in heard.get(timeout=60).params
    narrow.protocol.close()
