"""The official Python client, over real pipes, uses every feature under each stream adapter, in both eras."""

import sys
from base64 import b64decode
from datetime import datetime
from pathlib import Path

import anyio
import pytest
from mcp import Client, MCPError, StdioServerParameters, types

ROOT = Path(__file__).parent.parent

# The client warns of each feature that 2026-07-28 deprecates, and that is what is under test.
pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")


def child(script, *arguments):
    return StdioServerParameters(command=sys.executable, args=[str(ROOT / script), *arguments])


@pytest.mark.parametrize(("mode", "revision"), [("legacy", "2025-06-18"), ("auto", "2026-07-28")])
def test_the_clock(mode, revision):
    async def main():
        async with Client(child("docs/examples/clock.py"), mode=mode) as client:
            assert (client.protocol_version, client.server_info.name) == (revision, "clock")
            assert client.server_capabilities.model_dump(exclude_none=True) == {"tools": {}}
            assert [tool.name for tool in (await client.list_tools()).tools] == ["now"]
            assert datetime.fromisoformat((await client.call_tool("now")).content[0].text).tzinfo

    anyio.run(main)


async def elicit(context, params):
    return types.ElicitResult(action="accept", content=None if params.mode == "url" else {"name": "Ann"})


async def sample(context, params):
    content = types.TextContent(type="text", text=f"{params.system_prompt}, so: hello")
    return types.CreateMessageResult(role="assistant", content=content, model="small")


async def list_roots(context):
    return types.ListRootsResult(roots=[types.Root(uri="file:///project")])


async def lists(client):
    assert client.instructions == "Try everything."
    for member, size in [("tools", 6), ("resources", 3), ("resource_templates", 3), ("prompts", 3)]:
        pages = [await getattr(client, f"list_{member}")()]
        while pages[-1].next_cursor:
            pages.append(await getattr(client, f"list_{member}")(cursor=pages[-1].next_cursor))
        items = [item for page in pages for item in getattr(page, member)]
        assert (len(items), len(pages)) == (size, (size + 1) // 2)
        assert (items[0].title, items[0].icons[0].sizes, items[0].meta) == ("Shown", ["48x48"], {"com.example/k": 1})


async def tools(client):
    assert (await client.call_tool("add", {"a": 1, "b": 2})).structured_content == {"sum": 3}
    assert (await client.call_tool("add", {"a": "1"})).is_error
    assert (await client.call_tool("refuse")).content[0].text == "sold out"
    text, image, audio, link, embedded = (await client.call_tool("blocks")).content
    assert (text.annotations.priority, link.name) == (0.5, "today")
    assert list(map(b64decode, (image.data, audio.data, embedded.resource.blob))) == [b"image", b"audio", b"blob"]


async def resources_and_prompts(client, modern):
    today = await client.read_resource("note://today")
    assert (today.contents[0].text, today.ttl_ms == 1000) == ("today", modern)
    assert b64decode((await client.read_resource("note://raw")).contents[0].blob) == b"blob"
    assert (await client.read_resource("diary://May%201")).contents[0].text == "May 1"
    with pytest.raises(MCPError) as missing:
        await client.read_resource("other://x")
    assert missing.value.code == (-32602 if modern else -32002)
    assert (await client.get_prompt("greet", {"name": "Ann"})).messages[0].content.text == "Greet Ann"
    with pytest.raises(MCPError, match=r"arguments\.name"):
        await client.get_prompt("greet")
    for ref, name in [
        (types.PromptReference(name="greet"), "name"),
        (types.ResourceTemplateReference(uri="diary://{day}"), "day"),
    ]:
        completion = (await client.complete(ref, {"name": name, "value": "x"})).completion
        assert (completion.values[0], len(completion.values), completion.has_more) == ("x0", 100, True)


async def questions(client):
    for kind, words in [("form", "Ann"), ("url", "accept"), ("sampling", "Be brief, so"), ("roots", "file:///project")]:
        text = (await client.call_tool("ask", {"kind": kind})).content[0].text
        assert text.startswith("kept") and words in text
    assert "Ann" in (await client.read_resource("note://private")).contents[0].text
    assert "Ann" in (await client.get_prompt("interview")).messages[0].content.text


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize("adapter", ["stdio", "asyncio", "trio"])
def test_every_feature(adapter, mode):
    modern = mode == "auto"

    async def main():
        put, heard = anyio.create_memory_object_stream(100)

        async def on_progress(*report):
            put.send_nowait(report)

        async def on_log(params):
            put.send_nowait((params.level, params.logger, params.data))

        async def on_message(message):
            if not modern and message.method.endswith(("list_changed", "updated")):
                put.send_nowait(message.method)

        callbacks = {"elicitation_callback": elicit, "sampling_callback": sample, "list_roots_callback": list_roots}
        client = Client(
            child("tests/showcase.py", adapter),
            mode=mode,
            log_level="info",
            logging_callback=on_log,
            message_handler=on_message,
            **callbacks,
        )
        with put, heard, anyio.fail_after(90):
            async with client:
                assert client.protocol_version == ("2026-07-28" if modern else "2025-11-25")
                await lists(client)
                await tools(client)
                await resources_and_prompts(client, modern)
                await questions(client)

                if not modern:
                    await client.set_logging_level("info")
                await client.call_tool("report", progress_callback=on_progress)
                reports = [await heard.receive() for _ in range(3)]
                assert sorted(reports, key=str) == [
                    ("error", "store", {"disk": "full"}),
                    (1, 2, "step 1"),
                    (2, 2, "step 2"),
                ]

                if modern:
                    async with client.listen(
                        tools_list_changed=True, resource_subscriptions=["note://today"]
                    ) as events:
                        await client.call_tool("change")
                        first, second = await anext(events), await anext(events)
                        assert (type(first).__name__, second.uri) == ("ToolsListChanged", "note://today")
                else:
                    await client.subscribe_resource("note://today")
                    await client.call_tool("change")
                    notices = {await heard.receive(), await heard.receive()}
                    assert notices == {"notifications/tools/list_changed", "notifications/resources/updated"}

    anyio.run(main)
