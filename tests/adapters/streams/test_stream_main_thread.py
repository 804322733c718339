"""Tools on an application's own thread."""

import json
import socket
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import pytest
from stream_lab import Lab
from stream_rig import each_runtime, in_thread, process, served, text, until

from conversation import call, cancel
from sansio_mcp import Server, ServerInfo
from sansio_mcp.testing import Client
from sansio_mcp_adapters import MainThreadWorkers, drain
from sansio_mcp_adapters.client import connect
from sansio_mcp_adapters.tasks import with_tasks
from sansio_mcp_adapters.toolbox import Depends, Toolbox


def running_jobs(workers, function, *arguments):
    """Calls the function in another thread, and runs the jobs in this one until it returns."""
    outcome = in_thread(function, *arguments)
    while not outcome.done():
        workers.run_pending(0.01)
    return outcome.result()


def test_the_example_runs_its_tools_on_the_main_thread_over_http():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with process(Path(__file__).parents[3] / "docs/examples/main_thread.py", str(port)) as wire:
        assert any(b"running on" in line for line in wire.process.stderr)
        with connect(f"http://127.0.0.1:{port}/mcp") as client:
            client.call_tool("add_object", {"name": "cube"})
            assert client.call_tool("add_object", {"name": "lamp"}).joined_text == "cube, lamp"


@each_runtime
def test_work_waits_for_the_application_and_can_be_cancelled_meanwhile(adapter, lab):
    woken = threading.Semaphore(0)
    workers = MainThreadWorkers(wake=woken.release)
    with served(adapter, lab.server(), workers=workers) as wire:
        wire.send(call(1, "stick"), call(2, "where"))
        assert woken.acquire(timeout=60) and woken.acquire(timeout=60)
        wire.send(cancel(1))
        wire.assert_quiet()
        assert workers.run_pending() == 1
        assert json.loads(text(wire.read()))["thread"] == threading.get_ident()
    assert lab.journal == []


@each_runtime
def test_ctrl_c_in_a_tool_fails_the_call_and_reaches_the_application(adapter):
    workers = MainThreadWorkers()
    with served(adapter, Lab().server(), workers=workers) as wire:
        wire.send(call(1, "raise", {"error": "KeyboardInterrupt"}), call(2, "echo"))
        with pytest.raises(KeyboardInterrupt):
            while True:
                workers.run_pending(60)
        assert "error" in running_jobs(workers, wire.replies, 2)[1]


@each_runtime
def test_a_def_tool_with_an_async_dependency_runs_there_too(adapter):
    box, workers, threads = Toolbox(), MainThreadWorkers(), []

    def document():
        threads.append(threading.get_ident())
        yield "open"
        threads.append(threading.get_ident())

    async def user():
        return "Ann"

    @box.tool
    def edit(document: Annotated[str, Depends(document)], user: Annotated[str, Depends(user)]) -> str:
        """Edits."""
        threads.append(threading.get_ident())
        return f"{user} {document}"

    with served(adapter, Server(ServerInfo("a", "1"), box), workers=workers) as wire:
        reply = running_jobs(workers, wire.ask, call(1, "edit"))
    assert (text(reply), threads) == ("Ann open", [threading.get_ident()] * 3)


@each_runtime
def test_a_cancelled_tool_with_an_async_dependency_never_starts_and_its_generator_is_closed(adapter):
    box, workers, journal = Toolbox(), MainThreadWorkers(), []

    def document():
        try:
            yield
        finally:
            journal.append("closed")

    async def user(): ...

    @box.tool
    def delete(document: Annotated[None, Depends(document)], user: Annotated[None, Depends(user)]) -> None:
        journal.append("deleted")

    with served(adapter, Server(ServerInfo("a", "1"), box), workers=workers) as wire:
        wire.send(call(1, "delete"))
        assert workers.run_pending(60) == 1
        until(lambda: workers._jobs)
        (waiting,) = workers._jobs
        wire.send(cancel(1))
        until(lambda: waiting not in workers._jobs)
        assert workers.run_pending(60) == 1
    assert journal == ["closed"]


def test_jobs_do_not_nest_and_late_ones_wait_for_the_next_turn(caplog):
    journal = []
    workers = MainThreadWorkers(wake=lambda: journal.append("woken"))

    def first():
        workers.submit(lambda: 1 / 0)
        journal.append(workers.run_pending())

    workers.submit(first)
    assert (workers.run_pending(), journal) == (1, ["woken", "woken", 0, "woken"])
    assert (workers.run_pending(), workers.run_pending()) == (1, 0)
    assert "ZeroDivisionError" in caplog.text


def test_a_job_is_not_kept_if_the_application_cannot_be_woken():
    workers = MainThreadWorkers(wake=lambda: 1 / 0)
    with suppress(ZeroDivisionError):
        workers.submit(print)
    assert workers.run_pending() == 0


def test_a_task_runs_on_a_thread_of_its_own_and_can_call_the_main_one():
    box, workers = Toolbox(), MainThreadWorkers()

    @box.tool
    def render() -> str:
        """Says where it ran."""
        with pytest.raises(ZeroDivisionError):
            workers.call(lambda: 1 / 0)
        return json.dumps([threading.get_ident(), workers.call(lambda: workers.call(threading.get_ident))])

    def use(wire):
        with connect((wire.reader.read1, wire.write)) as client:
            result = client.follow_task(client.start_task("render"))
            wire.end()
        return json.loads(result.joined_text)

    with served("asyncio", with_tasks(Server(ServerInfo("a", "1"), box), ["render"]), workers=workers) as wire:
        own, called = running_jobs(workers, use, wire)
    assert own != called == threading.get_ident()


def test_a_task_that_needs_the_main_thread_finishes_while_another_thread_drains():
    box, workers = Toolbox(), MainThreadWorkers()
    box.tool(lambda: workers.call(lambda: "Done"), name="render")
    client = Client(with_tasks(Server(ServerInfo("a", "1"), box), ["render"]))
    id = client.start_task("render")
    until(lambda: workers._jobs)
    running_jobs(workers, drain)
    assert client.follow_task(id).joined_text == "Done"
