"""Included toolboxes, filtered views, completers and apps."""

import asyncio
import gc
import json
import sys
import threading
import weakref
from pathlib import Path
from typing import Literal

import mcp
import pytest
from mcp.server.apps import APP_MIME_TYPE
from toolbox_rig import INFO, client_of

from sansio_mcp import CallTool, Completions, GetCompletions, Protocol, ResourceResult, RpcError, Server, ToolError
from sansio_mcp.testing import Client
from sansio_mcp_adapters.toolbox import Context, Toolbox

APP = Path(__file__).parents[3] / "docs" / "examples" / "dice_app.py"


def names(box):
    return [each.name for each in box.tools()]


def saying(text):
    return lambda: text


@pytest.fixture
def billing():
    box = Toolbox()
    box.add_type(complex, schema={"type": "string"}, read=complex, write=str)

    @box.tool(tags=["money"])
    async def charge(amounts: list[int], twist: complex, request: CallTool) -> str:
        return f"{request.name} {sum(amounts)} {twist.imag}"

    @box.prompt(tags=["money", "admin"])
    @box.resource("bills://{tone}", tags=["admin"])
    def remind(tone: Literal["kind", "firm"]) -> str:
        return tone

    return box


def test_what_is_included_keeps_working_under_its_prefix(billing):
    middle, box = Toolbox(), Toolbox()
    middle.include(billing, prefix="billing_")
    box.include(middle, prefix="eu_")
    assert box.needs_event_loop()
    client = client_of(box, run=asyncio.run)
    assert client.call_tool("eu_billing_charge", {"amounts": "[1, 2]", "twist": "2j"}).joined_text == "charge 3 2.0"
    assert client.get_prompt("eu_billing_remind", {"tone": "kind"}).joined_text == "kind"
    assert client.complete("eu_billing_remind", "tone", "f").values == ("firm",)
    assert client.read_resource("bills://firm").joined_text == "firm"
    assert client.complete("bills://{tone}", "tone", "k").values == ("kind",)
    with pytest.raises(RpcError, match="no tool"):
        client.call_tool("charge")

    billing.remove_tool("charge")
    billing.tool(saying("later"), name="refund")
    assert names(box) == ["eu_billing_refund"]
    assert client.call_tool("eu_billing_refund").joined_text == "later"
    assert not box.needs_event_loop()


def test_a_clash_is_refused_by_name_and_changes_nothing(billing):
    box = Toolbox()
    box.prompt(saying(""), name="b_remind")
    with pytest.raises(ValueError, match="prompt 'b_remind' already"):
        box.include(billing, prefix="b_")
    assert names(box) == []
    box.include(billing)
    box.tool(saying("mine"), name="mine")
    with pytest.raises(ValueError, match="'mine' already in a toolbox that includes"):
        billing.tool(saying("theirs"), name="mine")
    with pytest.raises(ValueError, match="'charge' already"):
        box.tool(saying("mine"), name="charge")
    with pytest.raises(ValueError, match="include itself"):
        billing.include(box, prefix="again_")
    assert (names(billing), names(box)) == (["charge"], ["charge", "mine"])
    with pytest.warns(UserWarning, match="'my charge'"):
        Toolbox().include(billing, prefix="my ")


def test_an_includer_may_replace_a_tool_for_itself(billing):
    box = Toolbox()
    box.include(billing)
    box.remove_tool("charge")
    box.tool(saying("free"), name="charge")
    billing.remove_tool("charge")
    assert client_of(box).call_tool("charge").joined_text == "free"


def test_an_includer_is_not_kept_alive(billing):
    box = Toolbox()
    box.include(billing)
    reference = weakref.ref(box)
    del box
    gc.collect()
    assert reference() is None


def test_a_subclass_keeps_its_guard_when_included_or_filtered():
    class Guarded(Toolbox):
        def call_tool(self, request, reporter, context):
            raise ToolError(f"No {request.name}.")

    guarded, box = Guarded(), Toolbox()
    guarded.tool(saying("ran"), name="run")
    box.include(guarded, prefix="x_")
    assert client_of(box).call_tool("x_run").joined_text == "No run."
    assert client_of(guarded.filtered()).call_tool("run").joined_text == "No run."


def test_a_view_shows_and_serves_only_what_its_tags_select(billing):
    billing.tool(saying("hi"), name="greet")
    assert names(billing.filtered(["money", "other"])) == ["charge"]
    assert names(billing.filtered([])) == []
    view = billing.filtered(without=["money", "admin"])
    assert view is billing.filtered(without={"admin", "money"})
    assert not view.needs_event_loop()
    client = client_of(view)
    assert client.call_tool("greet").joined_text == "hi"
    for ask in (
        lambda: client.call_tool("charge"),
        lambda: client.get_prompt("remind", {"tone": "kind"}),
        lambda: client.read_resource("bills://kind"),
    ):
        with pytest.raises(RpcError, match=r"-32602|-32002"):
            ask()
    billing.tool(saying(""), name="wave"), billing.tool(saying(""), name="wipe", tags=["admin"])
    assert names(view) == ["greet", "wave"]
    with pytest.raises(TypeError, match="read-only"):
        view.remove_tool("greet")
    with pytest.raises(TypeError, match=r"as in \['admin'\]"):
        billing.filtered(without="admin")


def test_a_view_gives_each_caller_its_own_lists(billing):
    billing.tool(saying("hi"), name="greet", tags=["guest"])
    server = Server(INFO, billing, lists=lambda request, reporter, role: billing.filtered([role]))
    clerk, guest = (Client(server, context=role, run=asyncio.run) for role in ("money", "guest"))
    arguments = {"amounts": ["4"], "twist": "1j"}
    assert clerk.call_tool("charge", arguments).joined_text == "charge 4 1.0"
    assert [each.name for each in guest.list_tools()] == ["greet"]
    with pytest.raises(RpcError, match="no tool"):
        guest.call_tool("charge", arguments)


# Completers.


def test_a_completer_gets_the_text_the_context_and_the_other_arguments():
    box, outer = Toolbox(), Toolbox()

    def rooms(typed: str, floor: int, hotel: Context[str], request: GetCompletions) -> list[str]:
        return [f"{hotel} {floor + 1}{typed} {request.target.name}"]

    complete = {"room": rooms, "floor": lambda typed: range(200), "view": lambda typed: Completions(["sea"], total=9)}

    @box.prompt(complete=complete)
    @box.resource("rooms://{floor}/{room}/{view}", complete=complete)
    def book(floor: int, room: str, view: bool) -> str: ...

    outer.include(box, prefix="x_")
    client = client_of(outer, context="Ritz")
    for target in ("x_book", "rooms://{floor}/{room}/{view}"):
        assert client.complete(target, "room", "07", arguments={"floor": "2", "view": "?"}).values == ("Ritz 307 book",)
        assert client.complete(target, "room", "07").values == ()
        floors = client.complete(target, "floor", "")
        assert (floors.values[:2], len(floors.values), floors.has_more) == (("0", "1"), 100, True)
        assert client.complete(target, "view", "").total == 9


def test_only_a_plain_completer_goes_to_a_thread():
    box = Toolbox()

    def plain(typed: str) -> list[str]:
        return [threading.current_thread().name]

    async def awaited(typed: str) -> list[str]:
        return plain(typed)

    @box.prompt(complete={"a": plain, "b": awaited})
    def both(a: str, b: str) -> str: ...

    assert box.needs_event_loop()
    server = Server(INFO, box)
    for name in ("a", "b"):
        protocol = Protocol(server)
        params = {"ref": {"type": "ref/prompt", "name": "both"}, "argument": {"name": name, "value": ""}}
        message = {"jsonrpc": "2.0", "id": 1, "method": "completion/complete", "params": params}
        protocol.receive_message(json.dumps(message).encode())
        (request,) = protocol.events()
        reply = asyncio.run(server.handle_async(request, print, to_thread=asyncio.to_thread))
        assert reply.error is None
        assert ("MainThread" in repr(reply)) == (name == "b")


@pytest.mark.parametrize(
    ("complete", "advice"),
    [
        ({"town": lambda typed: []}, r"maps any of \['city'\]"),
        ({"city": ["Oslo"]}, "to a function"),
        ({"city": lambda: []}, "the text typed"),
        ({"city": lambda typed, country: []}, "the text typed"),
    ],
)
def test_a_completer_that_cannot_work_is_refused(complete, advice):
    def visit(city: str) -> str: ...

    with pytest.raises(TypeError, match=f"the completer of .*{advice}"):
        Toolbox().prompt(visit, complete=complete)


# Apps.


@pytest.mark.parametrize("value", ["text", b"bytes", ResourceResult.text("ui://a", "text", ttl_ms=5)])
def test_a_resources_meta_and_mime_type_reach_its_contents(value):
    box, meta = Toolbox(), {"ui": {"prefersBorder": True}}
    box.resource("ui://a", name="a", meta=meta)(saying(value))
    (contents,) = client_of(box).read_resource("ui://a").contents
    assert (contents.meta, contents.mime_type) == (meta, "text/html;profile=mcp-app")


def test_an_app_is_hard_to_get_wrong():
    box = Toolbox()
    with pytest.raises(TypeError, match="no page here"):
        box.tool(saying(""), name="show", ui="ui://a")
    with pytest.warns(UserWarning, match="profile=mcp-app"):
        box.resource("ui://a", name="a", mime_type="text/html")(saying(""))
    box.tool(saying(""), name="show", ui="ui://a", meta={"ui": {"visibility": ["app"]}, "x": 1})
    assert next(iter(box.tools())).meta == {"ui": {"visibility": ["app"], "resourceUri": "ui://a"}, "x": 1}


def test_the_official_client_finds_the_example_apps_page():
    async def use():
        async with mcp.Client(mcp.StdioServerParameters(command=sys.executable, args=[str(APP)])) as client:
            (tool,) = (await client.list_tools()).tools
            (page,) = (await client.read_resource(tool.meta["ui"]["resourceUri"])).contents
            return page, await client.call_tool("roll", {"count": 3})

    page, result = asyncio.run(use())
    assert (page.mime_type, page.meta) == (APP_MIME_TYPE, {"ui": {"prefersBorder": True}})
    assert page.text.startswith("<!doctype html>")
    assert len(result.structured_content["faces"]) == 3
