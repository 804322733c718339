"""Concurrent calls under asyncio and trio: where they run, and how they are cancelled."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager, nullcontext

import anyio
import pytest
import trio
from stream_lab import VARIABLE, Lab, nap
from stream_rig import (
    FOR_EVER,
    INTERNAL_ERROR,
    attended,
    each_kind,
    each_runtime,
    progress,
    run,
    serve_async,
    serve_socket,
    served,
    text,
    until,
)

from conversation import call, cancel, initialize, line, ping
from sansio_mcp_adapters import Workers
from sansio_mcp_adapters._io import workers

pytestmark = each_runtime


def async_scope(lab):
    @asynccontextmanager
    async def scope(request, context):
        await nap(0)
        with lab.scope(request, context):
            yield context

    return scope


SCOPES = {
    "plain": lambda lab: lab.scope,
    "async": async_scope,
    "async, behind a lambda": lambda lab: lambda *arguments: async_scope(lab)(*arguments),
}
each_scope = pytest.mark.parametrize("scope", SCOPES.values(), ids=SCOPES)


@each_kind
def test_replies_leave_as_they_finish(adapter, lab, kind):
    with served(adapter, lab.server()) as wire:
        wire.send(call(1, f"{kind}wait"), call(2, f"{kind}echo"))
        assert wire.read()["id"] == 2
        lab.gate.set()
        assert wire.read()["id"] == 1


def test_lines_from_many_threads_are_whole_and_each_calls_are_in_order(adapter, lab):
    with served(adapter, lab.server()) as wire:
        wire.send(*(call(id, "steps", {"count": 100}, _meta=progress(id)) for id in range(20)))
        wire.send(*(call(f"big {id}", "echo", {"text": str(id), "times": 100_000}) for id in range(10)))
        seen = {id: [] for id in range(20)}
        for message in (wire.read() for _ in range(20 * 101 + 10)):
            if "method" in message:
                seen[message["params"]["progressToken"]].append(message["params"]["progress"])
            elif message["id"] in seen:
                assert seen[message["id"]] == list(range(100))
            else:
                assert text(message) == message["id"][-1] * 100_000


def test_context_and_context_variables_reach_both_kinds_and_do_not_leak_between_calls(adapter, lab):
    def serve(connection):
        VARIABLE.set("outer")
        serve_socket(adapter, lab.server(), connection, context="alice")
        return threading.get_ident()

    with attended(serve) as wire:
        seen = [json.loads(text(wire.ask(call(1, name)))) for name in ("where", "async_where") * 2]
    assert {(each["variable"], each["context"]) for each in seen} == {("outer", "alice")}
    assert [each["thread"] == wire.served.result() for each in seen] == [False, True] * 2


def test_workers_bound_the_threads_and_a_queued_call_that_is_cancelled_never_runs(adapter, lab):
    with served(adapter, lab.server(), workers=Workers(2)) as wire:
        wire.send(call(1, "wait"), call(2, "wait"))
        until(lambda: len(lab.journal) == 2)
        wire.send(call(3, "wait"), call(4, "wait"))
        assert wire.ask(call(5, "async_echo"))["id"] == 5
        wire.send(cancel(3))
        wire.assert_quiet()
        assert sorted(lab.journal) == ["1 began", "2 began"]
        lab.gate.set()
        assert wire.replies(3).keys() == {1, 2, 4}
    assert "3 began" not in lab.journal


def test_idle_workers_end_and_others_take_their_place(adapter, lab, monkeypatch):
    monkeypatch.setattr(workers, "_IDLE_SECONDS", 0.01)
    with served(adapter, lab.server(), workers=Workers(1)) as wire:
        worker = json.loads(text(wire.ask(call(1, "where"))))["thread"]
        until(lambda: worker not in {each.ident for each in threading.enumerate()})
        assert text(wire.ask(call(2, "echo", {"text": "again"}))) == "again"


@each_kind
@each_scope
def test_a_cancellation_stops_the_work_unwinds_the_scope_and_silences_the_call(adapter, lab, kind, scope, caplog):
    with served(adapter, lab.server(scope=scope(lab))) as wire:
        assert wire.ask(call(1, f"{kind}wait", _meta=progress(1)))["params"]["progress"] == 1
        wire.send(cancel(1))
        until(lambda: len(lab.journal) == 3)
        assert lab.journal == ["1 began", "1 cancelled", "rolled back"]
        assert text(wire.ask(call(1, f"{kind}echo", {"text": "its id is free"}))) == "its id is free"
        wire.end()
        assert wire.rest() == []
    assert caplog.messages == []


@each_scope
def test_a_scope_is_not_left_while_its_method_runs_in_a_thread(adapter, lab, scope):
    with served(adapter, lab.server(scope=scope(lab))) as wire:
        wire.ask(call(1, "stick", _meta=progress(1)))
        wire.send(cancel(1))
        for _ in range(10):
            wire.assert_quiet()
        assert lab.journal == ["1 began"]
        lab.gate.set()
        until(lambda: len(lab.journal) == 3)
    assert lab.journal == ["1 began", "1 ended", "rolled back"]


def test_an_async_scope_is_not_left_when_its_stuck_thread_is_abandoned(adapter, lab, caplog):
    async def serve(connection):
        await serve_async(adapter, lab.server(scope=async_scope(lab)), connection, grace=0)
        await nap()
        return list(lab.journal)

    with attended(lambda connection: run(adapter, lambda: serve(connection))) as wire:
        wire.ask(call(1, "stick", _meta=progress(1)))
    assert wire.served.result() == ["1 began"]
    assert "its async scope was not left" in caplog.text


def test_a_deadline_in_the_scope_fails_a_def_once_its_thread_is_done(adapter, lab):
    @asynccontextmanager
    async def scope(request, context):
        with lab.scope(request, context), anyio.fail_after(None) as deadline:
            context.append((anyio.lowlevel.current_token(), deadline))
            yield context

    with served(adapter, lab.server(scope=scope), context=(deadlines := [])) as wire:
        wire.ask(call(1, "stick", _meta=progress(1)))
        token, deadline = deadlines[0]
        anyio.from_thread.run_sync(setattr, deadline, "deadline", 0, token=token)
        for _ in range(10):
            wire.assert_quiet()
        assert (deadline.cancel_called, lab.journal) == (True, ["1 began"])
        lab.gate.set()
        assert wire.read()["error"] == INTERNAL_ERROR
        assert lab.journal == ["1 began", "1 ended", "rolled back"]
        assert text(wire.ask(call(2, "echo", {"text": "unharmed"}))) == "unharmed"


@pytest.mark.parametrize("has_passed", [False, True], ids=["before its deadline", "after it"])
@pytest.mark.slow
def test_serving_ends_well_with_a_thread_stuck_inside_a_cancel_scope(adapter, lab, has_passed, caplog):
    @asynccontextmanager
    async def scope(request, context):
        with anyio.CancelScope() as deadline:
            context.append((anyio.lowlevel.current_token(), deadline))
            yield context

    with served(adapter, lab.server(scope=scope), context=(deadlines := []), grace=0) as wire:
        wire.ask(call(1, "stick", _meta=progress(1)))
        if has_passed:
            token, deadline = deadlines[0]
            anyio.from_thread.run_sync(deadline.cancel, token=token)
    assert wire.served.exception() is None
    assert "its async scope was not left" in caplog.text


@each_kind
def test_a_call_cancelled_in_the_same_read_never_starts(adapter, lab, kind):
    with served(adapter, lab.server(), grace=FOR_EVER) as wire:
        wire.send(call(1, f"{kind}wait"), cancel(1))
        wire.end()
        assert wire.rest() == []
    assert lab.journal == []


def tasks(adapter):
    if adapter == "asyncio":
        return asyncio.all_tasks()
    found = [trio.lowlevel.current_root_task()]
    for task in found:
        found += [child for nursery in task.child_nurseries for child in nursery.child_tasks]
    return set(found)


async def cancelling(adapter, serving, when, *, again=False):
    """Runs `serving()` until `when()`, and cancels it."""
    if adapter == "trio":
        async with trio.open_nursery() as nursery:
            nursery.start_soon(serving)
            while not when():
                await nap()
            nursery.cancel_scope.cancel()
        return
    task = asyncio.create_task(serving())
    while not when():
        await nap()
    task.cancel()
    while again and task.cancel():
        await nap(0)
    with pytest.raises(asyncio.CancelledError):
        await task


@pytest.mark.parametrize("again", [False, True], ids=["once", "again and again"])
def test_cancelling_serve_leaves_no_task_and_cancels_all_work(adapter, lab, again, caplog):
    stop = threading.Event()

    async def main(connection):
        before = tasks(adapter)
        await cancelling(adapter, lambda: serve_async(adapter, lab.server(), connection), stop.is_set, again=again)
        return tasks(adapter) - before

    with attended(lambda connection: run(adapter, lambda: main(connection))) as wire:
        wire.ask(initialize())
        assert wire.ask(call(3, "ask"))["method"] == "roots/list"
        wire.send(call(1, "wait"), call(2, "async_wait"))
        until(lambda: len(lab.journal) == 2)
        stop.set()
        assert wire.served.result(60) == set()
    until(lambda: {"1 cancelled", "2 cancelled"} < set(lab.journal))
    assert caplog.messages == []


def test_a_loop_that_ends_around_serve_cancels_the_work_quietly(adapter, lab, caplog):
    async def main(connection):
        async def serve():
            await serve_async(adapter, lab.server(), connection)

        background = trio.lowlevel.spawn_system_task(serve) if adapter == "trio" else asyncio.create_task(serve())
        while len(lab.journal) < 20:
            await nap()
        return background

    with attended(lambda connection: run(adapter, lambda: main(connection))) as wire:
        wire.send(*(call(id, "wait" if id % 2 else "async_wait") for id in range(20)))
        assert wire.rest() == []
    until(lambda: len(lab.journal) == 40)
    assert {f"{id} cancelled" for id in range(20)} < set(lab.journal)
    assert caplog.messages == []


@each_kind
def test_accepted_work_is_finished_after_the_end_of_input(adapter, lab, kind):
    with served(adapter, lab.server(), grace=FOR_EVER) as wire:
        wire.send(call(1, f"{kind}wait"), ping(2).rstrip())
        wire.end()
        assert wire.read()["id"] == 2  # Only the end of input completes that line.
        lab.gate.set()
        assert [each["id"] for each in wire.rest()] == [1]


@each_kind
def test_work_that_outlasts_the_grace_time_is_cancelled(adapter, lab, kind):
    with served(adapter, lab.server(scope=lab.scope), grace=0.01) as wire:
        wire.ask(call(1, f"{kind}wait", _meta=progress(1)))
        wire.end()
        assert wire.rest() == []
    until(lambda: lab.journal == ["1 began", "1 cancelled", "rolled back"])


def test_a_question_that_is_never_answered_times_out(adapter, lab):
    with served(adapter, lab.server(), question_timeout=0.01) as wire:
        wire.ask(initialize())
        question = wire.ask(call(1, "ask"))
        assert wire.read()["params"] == {"requestId": question["id"]}
        assert wire.read()["error"]["message"] == "The client did not answer a question in time"
        wire.send(line(id=question["id"], result={"roots": []}))
        wire.assert_quiet()


def test_a_call_that_takes_a_while_to_unwind_is_waited_for(adapter):
    class Tidy(Lab):
        async def do_async_tidy(self, request, reporter, context):
            try:
                await self.do_async_wait(request, reporter, context)
            finally:
                with trio.CancelScope(shield=True) if adapter == "trio" else nullcontext():
                    await nap(0)
                    self.journal.append("tidied")

    lab = Tidy()
    with served(adapter, lab.server(), grace=0) as wire:
        wire.ask(call(1, "async_tidy", _meta=progress(1)))
    assert lab.journal == ["1 began", "1 cancelled", "tidied"]
