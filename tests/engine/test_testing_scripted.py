"""The test clients as full clients, and the scripted server."""

import asyncio
from datetime import date
from inspect import signature

import pytest
from test_testing import CLIENTS

from conversation import BOTH_ERAS, OneTool, server_of
from sansio_mcp import (
    Completions,
    Extension,
    ExtensionResult,
    ListChanged,
    LocalProtocolError,
    Method,
    RpcError,
    ToolResult,
)
from sansio_mcp.client import TASKS, Call, InvalidResult
from sansio_mcp.testing import AsyncClient, Client, ScriptedServer

CALL, HELLO = "tools/call", ToolResult.text("Hello")
DONE = {"taskId": "a", "status": "completed", "result": {"content": [{"type": "text", "text": "Hello"}]}}


@pytest.mark.parametrize("revision", BOTH_ERAS)
def test_each_request_gets_the_next_step_of_the_script(revision):
    server, faults = ScriptedServer(server_of()), []
    server.answer(CALL, HELLO)
    server.answer(CALL, RpcError(7, "Busy"))
    server.garble(CALL)
    server.garble(CALL, b'Ready\n{"jsonrpc":"2.0","id":$id,"result":{"content":5}}')
    server.drop(CALL)
    server.disconnect(CALL, after=1)
    with Client(server, revision=revision, on_fault=faults.append, timeout=10) as client:
        assert client.call_tool("work") == HELLO
        for error, words in [
            (RpcError, "Busy"),
            (InvalidResult, "cannot be read"),
            (InvalidResult, "malformed"),
            (TimeoutError, "10 s"),
            *[(ConnectionError, "closed the connection")] * 2,
        ]:
            with pytest.raises(error, match=words):
                client.call_tool("work")
        client.reconnect()
        assert (client.call_tool("work").joined_text, client.now, len(faults)) == ("{}", 11, 1)
    assert [each["method"] for each in server.received].count("notifications/cancelled") == 1
    with pytest.raises(ConnectionError, match="client is closed"):
        client.list_tools()


@pytest.mark.parametrize("revision", BOTH_ERAS)
def test_by_default_there_are_no_tools(revision):
    assert Client(ScriptedServer(), revision=revision).list_tools() == []


def test_a_value_that_is_no_whole_result_is_refused():
    with pytest.raises(TypeError, match="as the JSON that a server sends, not as a Completions"):
        ScriptedServer().answer("completion/complete", Completions(["a"]))


@pytest.mark.parametrize("value", [date(2026, 1, 1), float("nan")])
def test_arguments_that_are_not_json_fail_as_in_a_real_client(value):
    with pytest.raises(LocalProtocolError, match="JSON"):
        Client(ScriptedServer()).call_tool("work", {"a": value})


def test_the_test_moves_the_clock():
    server = ScriptedServer(server_of())
    server.answer(CALL, HELLO, after=100, progress=[50])
    server.answer(CALL, HELLO, after=100)
    server.delay(CALL, 5)
    client = Client(server)
    reporting, silent, delayed = (client.start(Call.call_tool("work")) for _ in range(3))
    client.advance(4)
    assert delayed.request is None
    client.advance(1)
    assert (delayed.result().joined_text, client.now) == ("{}", 5)
    client.advance(94)
    assert (reporting.done, silent.done, len(client.notifications)) == (False, True, 1)
    client.advance(1)
    assert reporting.done and reporting.result() == HELLO


def test_an_async_client_follows_a_scripted_task():
    async def main():
        async with await AsyncClient(server) as client:
            await client.advance(2)
            return client.server.info.name, await client.call_tool("t"), client.now

    server = ScriptedServer()
    server.answer(CALL, {"resultType": "task", "taskId": "a"})
    server.answer("tasks/get", {"status": "working", "pollIntervalMs": 30_000})
    server.answer("tasks/get", DONE)
    assert asyncio.run(main()) == ("scripted", HELLO, 32)


@pytest.mark.parametrize(("revision", "is_described"), [(None, True), ("2025-06-18", True), ("2026-07-28", False)])
def test_the_server_is_described_as_for_connect(revision, is_described):
    client = Client(server := server_of(), revision=revision)
    assert [getattr(client.server, "info", None) for _ in range(2)] == [server.info if is_described else None] * 2


def test_the_caller_and_its_scopes_reach_the_request():
    server = server_of(OneTool(lambda request, _: ToolResult.text(f"{request.caller} {sorted(request.scopes)}")))
    client = Client(server, caller="ada", scopes=iter(["read"]))
    client.reconnect()
    assert client.call_tool("work").joined_text == "ada ['read']"


class Listeners(list):
    def listen(self, listener):
        self.append(listener)
        return self.clear


@pytest.mark.parametrize("has_tasks", [False, True])
def test_changes_arrive_at_once_unless_a_tasks_thread_could_announce_them(has_tasks):
    server = server_of(capabilities={"tools": {"listChanged": True}}, extensions=[Extension(TASKS.id)] * has_tasks)
    changes, heard = Listeners(), []
    with Client(server, changes=changes, on_notification=heard.append) as client:
        client.subscribe()
        changes[0](ListChanged("tools"))
        assert len(heard) == (not has_tasks)
        client.list_tools()
        assert [each.change for each in heard] == [ListChanged("tools")]
    assert not changes
    with pytest.raises(TypeError, match="changes= takes"):
        Client(server, changes="x")


def test_tasks_are_declared_unless_the_test_gives_the_capabilities():
    def work(request, reporter):
        return ExtensionResult("task", {"taskId": "a"}) if request.declares(TASKS.id) else ToolResult.text("Inline")

    polls = [DONE, {"status": "working"}]
    tasks = Extension(TASKS.id, methods=[Method("tasks/get", lambda *_: polls.pop())], results=["task"])
    server = server_of(OneTool(work), extensions=[tasks])
    client = Client(server)
    assert (client.call_tool("work"), client.now) == (HELLO, 0.005)
    assert Client(server, capabilities={}).call_tool("work").joined_text == "Inline"
    by_hand = Client(server, capabilities={"extensions": {TASKS.id: {}}})
    assert by_hand.request(CALL, {"name": "work"})["taskId"] == "a"


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="calller"):
        Client(server_of(), calller="ada")


@pytest.mark.parametrize("kind", ["blocking", "trio"])
def test_a_task_by_its_id(kind):
    server = ScriptedServer()
    for method, result in (CALL, {"resultType": "task", "taskId": "a"}), ("tasks/get", DONE), ("tasks/cancel", {}):
        server.answer(method, result)
    client = CLIENTS[kind](server)
    task = client.start_task("t")
    client.reconnect()
    assert (task, client.follow_task(task), client.cancel_task(task)) == ("a", HELLO, None)


def test_a_clients_methods_show_their_own_parameters():
    method = Client(server_of()).call_tool
    assert (method.__name__, list(signature(method).parameters)) == ("call_tool", ["name", "arguments", "options"])
