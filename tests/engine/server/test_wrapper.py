"""One application in front of another."""

import asyncio

import pytest
from attrs import evolve

from conversation import ANYTHING, open_call, server_of
from sansio_mcp import (
    Catalog,
    Completions,
    Prompt,
    PromptArgument,
    PromptResult,
    Resource,
    ResourceResult,
    RpcError,
    Tool,
    ToolResult,
    Wrapper,
)
from sansio_mcp.client import Call
from sansio_mcp.testing import Client


class Inner(Catalog):
    def prepare_arguments(self, tool, arguments):
        return {"mended for": tool.name}

    async def call_tool(self, request, reporter, context):
        return ToolResult.structured({"name": request.name, **request.arguments})

    def read_resource(self, request, reporter, context):
        return ResourceResult.text(request.uri, "read")

    def get_prompt(self, request, reporter, context):
        return PromptResult.text(request.name)

    def get_completions(self, request, reporter, context):
        return Completions([request.target.name])


INNER = Inner(
    tools=[Tool("work", "Works.", ANYTHING)],
    resources=[Resource("a:b", "b")],
    prompts=[Prompt("ask", arguments=[PromptArgument("topic")])],
)


class Prefixed(Wrapper):
    def tools(self):
        return [evolve(each, name=f"my_{each.name}") for each in super().tools()]

    def prompts(self):
        return [evolve(each, name=f"my_{each.name}") for each in super().prompts()]

    def inner_name(self, name):
        return name.removeprefix("my_")


@pytest.mark.parametrize(("kind", "prefix"), [(Wrapper, ""), (Prefixed, "my_")])
def test_the_inner_application_runs_as_it_would_unwrapped(kind, prefix):
    server = server_of(kind(INNER))
    client = Client(server, run=asyncio.run)
    assert server.needs_event_loop()
    assert client.call_tool(f"{prefix}work").structured_content == {"name": "work", "mended for": "work"}
    assert client.read_resource("a:b").joined_text == "read"
    assert client.get_prompt(f"{prefix}ask").joined_text == "ask"
    assert client.complete(f"{prefix}ask", "topic", "").values == ("ask",)


def test_a_renamed_request_is_the_same_request():
    protocol, event = open_call()
    twin = event.renamed("other")
    twin.arguments = {"added": 1}
    assert (twin.name, event.name, event.arguments) == ("other", "work", {"added": 1})
    assert protocol.send(twin.reply(ToolResult([]))) != b""
    assert protocol.in_flight == 0


def test_a_prompt_can_be_renamed_too():
    event = Client(server_of(INNER), run=asyncio.run).start(Call.get_prompt("ask")).request
    assert (event.renamed("other").name, event.name) == ("other", "ask")


def test_a_tool_is_found_under_its_outer_name():
    server = server_of(Prefixed(INNER))
    assert (server.find_tool("my_work").description, server.find_tool("work")) == ("Works.", None)


def test_forwarding_by_hand_fails_in_a_test_as_it_would_under_an_adapter(caplog):
    class ByHand(Catalog):
        def call_tool(self, request, reporter, context):
            return INNER.call_tool(request, reporter, context)

    with pytest.raises(RpcError, match="Internal error"):
        Client(server_of(ByHand(tools=INNER.tools())), run=asyncio.run).call_tool("work")
    assert "should be a Wrapper" in caplog.text


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="instance of an Application"):
        Wrapper(Inner)
    with pytest.raises(TypeError, match="async scope"):

        class Awaiting(Wrapper):
            async def call_tool(self, request, reporter, context): ...
