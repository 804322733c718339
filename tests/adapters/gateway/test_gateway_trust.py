"""Filters, names and pages; upstreams that misbehave; and callers that must be kept apart."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, asynccontextmanager, closing
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit
from urllib.request import urlopen

import attrs
import pytest
from gateway_rig import (
    COMMAND,
    LEGACY,
    MODERN,
    client_of,
    config,
    entry,
    in_asyncio,
    names,
    report,
    scripted,
    until,
    upstream,
    web,
)
from gateway_upstream import Shop

from conversation import BOTH_ERAS
from sansio_mcp import Catalog, ElicitationAnswer, ResourceNotFound, Root, RootsAnswer, RpcError
from sansio_mcp_adapters.client import Transport, connect, connect_async
from sansio_mcp_adapters.client._group.config import read_upstreams
from sansio_mcp_adapters.client.oauth import OAuth
from sansio_mcp_adapters.gateway import Gateway, Upstream

APPS, PAGE = "io.modelcontextprotocol/ui", "ui://widget/main.html"


@asynccontextmanager
async def before(upstreams, revision=None, single_caller=False, **options):
    upstreams = {name: each if isinstance(each, Upstream) else Upstream(each) for name, each in upstreams.items()}
    async with (
        Gateway(upstreams, single_caller=single_caller) as gateway,
        client_of(gateway, revision, **options) as client,
    ):
        await client.list_tools()
        yield client


# Filters, names and pages


@in_asyncio
async def test_a_tool_that_is_filtered_out_is_neither_listed_nor_called(caplog):
    paged = {"name": "show", "_meta": {"ui": {"resourceUri": PAGE}}}
    command = scripted(tools=["read_a", "read_secret", "wipe", paged])
    filtered = Upstream(command, include_tools=["read_*", "show"], exclude_tools=["read_secret", "wpie"])
    async with before({"a": filtered, "b": Upstream(command, include_tools=[])}) as client:
        assert names(await client.list_tools()) == ["a_read_a", "a_show"]
        assert "a: 'wpie' is excluded, but it has no tool of that name" in caplog.text
        for name in "a_wipe", "a_read_secret", "b_wipe", "wipe":
            with pytest.raises(RpcError, match="no tool of this server"):
                await client.call_tool(name)


@in_asyncio
async def test_names_that_look_alike_or_are_too_long_still_find_their_tools(caplog):
    long = "x" * 50
    async with before(
        {"天气": upstream(Shop("sky")), "地图": upstream(Shop("map")), long * 2: upstream(Shop("long"))}
    ) as client:
        listed = [each for each in names(await client.list_tools()) if each.endswith("whoami")]
        assert [(await client.call_tool(each)).joined_text for each in listed] == ["sky", "map", "long"]
        assert all(each.isascii() and len(each) <= 64 for each in listed)
        assert (await client.call_tool(f"{long * 2}_whoami")).joined_text == "long"
        await client.list_tools()
    assert caplog.text.count("_whoami' is over 64 characters") == 1


def with_page(who, *tools, is_listed):
    meta = {"ui": {"resourceUri": PAGE, "visibility": ["model"]}, "ui/resourceUri": PAGE}
    script = {"resources/read": {"contents": [{"uri": PAGE, "text": who}]}}
    script["resources/list"] = {"resources": [{"uri": PAGE, "name": "page"}] * is_listed}
    return scripted(script, tools=[{"name": "show", "_meta": meta}, *tools], capabilities={"extensions": {APPS: {}}})


@pytest.mark.parametrize("is_listed", [True, False])
@in_asyncio
async def test_each_tool_has_its_own_page_and_a_page_calls_tools_by_their_own_names(is_listed):
    upstreams = {
        "a": with_page("A", is_listed=is_listed),
        "b": with_page("B", "more", is_listed=is_listed),
        "c": scripted(),
    }
    async with before(upstreams) as client:
        await client.reconnect()
        assert APPS in client.server.capabilities["extensions"]
        tools = [each for each in await client.list_tools() if each.meta]
        uris = [each.meta["ui"]["resourceUri"] for each in tools]
        assert uris == [each.meta["ui/resourceUri"] for each in tools] and uris[0] == PAGE
        pages = [(await client.read_resource(uri)).contents[0] for uri in uris]
        assert [(each.uri, each.text) for each in pages] == list(zip(uris, "AB", strict=True))
        seen = report(await client.call_tool("more"))
        assert seen["params"]["name"] == "more" and APPS in seen["capabilities"]["extensions"]
        for name in "show", "look":  # Two pages know the first, and no page the second.
            with pytest.raises(RpcError, match="no tool of this server"):
                await client.call_tool(name)


@in_asyncio
async def test_what_a_host_adds_or_needs_is_handled_for_the_upstream():
    declares = {"name": "own", "inputSchema": {"type": "object", "properties": {"wait_for_previous": {}}}}
    async with before({"a": scripted(tools=["look", declares])}, LEGACY) as client:
        given = {"wait_for_previous": True, "n": 1}
        assert report(await client.call_tool("look", given))["params"]["arguments"] == {"n": 1}
        assert report(await client.call_tool("own", given))["params"]["arguments"] == given
        five = await client.call_tool("look", {"result": {"content": [{"type": "text", "text": "5"}]}})
        assert five.structured_content == {"result": "5"}


@in_asyncio
async def test_a_known_tool_costs_no_list_work_unless_the_user_wraps_the_lists(monkeypatch):
    async def without_secrets(request, reporter, context):
        merged = await gateway.server.lists(request, reporter, context)
        return Catalog(tools=[each for each in merged.tools() if each.name != "pid"])

    async with Gateway({"a": upstream(Shop("a"))}) as gateway, client_of(gateway) as client:
        await client.list_tools()
        async with connect_async(attrs.evolve(gateway.server, lists=without_secrets)) as other:
            with pytest.raises(RpcError, match="no tool of this server"):
                await other.call_tool("pid")
        monkeypatch.delattr(type(gateway.server.lists), "__call__")
        assert (await client.call_tool("whoami")).joined_text == "a"


# One upstream's trouble


@in_asyncio
async def test_a_stalled_upstream_does_not_hold_up_the_search_for_an_unlisted_uri():
    has_it = scripted({"resources/read": {"contents": [{"uri": "x://1", "text": "found"}]}})
    async with before({"stalled": scripted({"resources/read": "hang"}), "no": scripted(), "yes": has_it}) as client:
        assert (await client.read_resource("x://1", timeout=20)).joined_text == "found"


@in_asyncio
async def test_calls_that_are_stuck_at_one_upstream_leave_room_for_another():
    async with before({"bad": scripted({"tools/call": "hang"}), "good": scripted()}) as client:
        stuck = [asyncio.create_task(client.call_tool("bad_look")) for _ in range(1600)]
        await until(lambda: sum(each.done() for each in stuck) == 1600 - 512)
        assert "has too many calls that it has not answered" in stuck[-1].result().joined_text
        assert not (await client.call_tool("good_look")).is_error
        for each in stuck:
            each.cancel()


@in_asyncio
async def test_a_search_for_a_uri_that_nobody_has_ends_although_an_upstream_stalls(monkeypatch):
    monkeypatch.setattr("sansio_mcp_adapters.gateway._router._SEARCH_SECONDS", 0.05)
    async with before({"stalled": scripted({"resources/read": "hang"}), "no": scripted()}) as client:
        with pytest.raises(ResourceNotFound):
            await client.read_resource("x://1", timeout=20)


@in_asyncio
async def test_over_http_two_stuck_upstreams_leave_room_for_a_third(tmp_path):
    def post(message, **headers):
        connection = stack.enter_context(closing(HTTPConnection(urlsplit(url).netloc)))
        headers |= {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        connection.request("POST", "/mcp", json.dumps(message), headers)
        return connection

    stuck, rpc = entry(scripted({"tools/call": "hang"})), {"jsonrpc": "2.0", "id": 0}
    command = [*COMMAND, config(tmp_path / "mcp.json", a=stuck, b=stuck, good=entry(scripted())), "--http", "0"]
    with ExitStack() as stack:
        gateway = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8"))
        stack.callback(gateway.kill)
        url = next(line for line in gateway.stderr if "Serving at" in line).split()[-1]
        async with connect_async(url) as client, asyncio.timeout(60):
            await client.list_tools()
            hello = {"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
            session = post(rpc | {"method": "initialize", "params": hello}).getresponse().headers["Mcp-Session-Id"]
            calls = []
            for name in "a_look", "b_look":
                call = rpc | {"method": "tools/call", "params": {"name": name}}
                for batch in range(16):  # Batches need few sockets.
                    post([call | {"id": f"{name} {batch} {n}"} for n in range(32)], **{"Mcp-Session-Id": session})
                calls.append(asyncio.create_task(client.call_tool(name)))
                while not (await asyncio.wait(calls[-1:], timeout=2))[0]:
                    calls.append(asyncio.create_task(client.call_tool(name)))
                assert "has too many calls" in calls[-1].result().joined_text
            assert not (await client.call_tool("good_look")).is_error
            for each in calls:
                each.cancel()


@in_asyncio
async def test_a_burst_over_the_quota_is_answered_whole(monkeypatch):
    monkeypatch.setattr("sansio_mcp_adapters.gateway._isolation.MAX_CALLS", 4)
    monkeypatch.setattr("sansio_mcp_adapters.gateway._isolation._STALL_SECONDS", 30)
    async with before({"a": upstream(Shop("a")), "b": upstream(Shop("b"))}) as client:
        results = await asyncio.gather(*(client.call_tool("a_whoami") for _ in range(50)))
        assert {each.joined_text for each in results} == {"a"}


@in_asyncio
async def test_a_flood_of_junk_fills_no_log_and_an_unreadable_result_fails_at_once(caplog):
    async with before({"bad": scripted(), "good": scripted()}) as client:
        calls = client.call_tool("bad_look", {"print": "y\n", "times": 50_000}), client.call_tool("good_look")
        assert [each.is_error for each in await asyncio.gather(*calls)] == [False, False]
        assert 0 < len(caplog.records) < 200
        with pytest.raises(RpcError, match="cannot be read"):
            await client.call_tool(
                "bad_look", {"print": '{"jsonrpc":"2.0","id":ID,"result":{"n":NaN}}', "until": "never"}
            )


@in_asyncio
async def test_a_malformed_template_is_left_out():
    templates = [{"uriTemplate": "x://{", "name": "bad"}, {"uriTemplate": "x://{id}", "name": "good"}]
    async with before({"a": scripted({"resources/templates/list": {"resourceTemplates": templates}})}) as client:
        assert names(await client.list_resource_templates()) == ["good"]


@pytest.mark.parametrize(
    ("requests", "cause"),
    [
        ({"q": {"method": "ping"}}, "'method' must be"),
        ({"q": {"method": "elicitation/create"}}, "params"),
        ([1], "list"),
    ],
)
@in_asyncio
async def test_a_malformed_question_fails_only_its_call(requests, cause):
    discovered = {"supportedVersions": [MODERN], "capabilities": {"tools": {}}}
    async with before({"a": scripted({"server/discover": discovered})}) as client:
        with pytest.raises(RpcError, match=f"malformed question.*{cause}"):
            await client.call_tool("look", {"result": {"resultType": "input_required", "inputRequests": requests}})
        assert not (await client.call_tool("look")).is_error


@in_asyncio
async def test_half_an_emoji_costs_one_character():
    broken = scripted(instructions="tea \ud83d", tools=[{"name": "look", "description": "\ud83d"}])
    async with before({"a": broken, "b": scripted()}) as client:
        await client.reconnect()
        assert client.server.instructions == "a: tea \ufffd"
        result = await client.call_tool("a_look", {"result": {"content": [{"type": "text", "text": "3 \ud83d!"}]}})
        assert result.joined_text == "3 \ufffd!"


@in_asyncio
async def test_a_call_that_the_upstreams_own_timeout_ends_says_so():
    async with before({"a": Upstream(scripted({"tools/call": "hang"}), timeout=0.05)}) as client:
        assert (await client.call_tool("look")).joined_text.endswith("did not answer in time")


# Recovering


def old_server(message, **headers):
    if "id" not in message:
        return 202 if message else 405, {}, None
    hello = {"protocolVersion": LEGACY, "capabilities": {"tools": {}}, "serverInfo": {"name": "web", "version": "1"}}
    results = {"initialize": hello, "tools/list": {"tools": [{"name": "look", "inputSchema": {"type": "object"}}]}}
    result = results.get(message["method"], {"content": [{"type": "text", "text": "ok"}]})
    return 200, headers, {"jsonrpc": "2.0", "id": message["id"], "result": result}


@pytest.mark.parametrize(("status", "told"), [(429, "a rate limit. Try again in 7 s"), (503, "is not available")])
@in_asyncio
async def test_a_refusal_is_told_to_its_caller_and_ends_no_other_call(status, told):
    def respond(path, query, message, headers):
        if "slow" in str(message):
            is_limited.set()
            may_answer.wait(30)
        elif is_limited.is_set():
            return status, {"Retry-After": 7}, None
        return old_server(message)

    is_limited, may_answer = threading.Event(), threading.Event()
    with web(respond) as url:
        async with before({"a": Upstream(url, revision=LEGACY)}) as client:
            slow = asyncio.create_task(client.call_tool("look", {"slow": 1}))
            await until(is_limited.is_set)
            assert (await client.call_tool("look")).joined_text.endswith(told)
            assert names(await client.list_tools()) == ["look"]
            may_answer.set()
            assert (await slow).joined_text == "ok"


@in_asyncio
async def test_a_lost_session_that_is_reported_with_status_200_is_renewed():
    def respond(path, query, message, headers):
        if message.get("method") == "initialize":
            return old_server(message, **{"Mcp-Session-Id": session[0]})
        if "id" in message and headers["Mcp-Session-Id"] != session[0]:
            return (
                200,
                {},
                {"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32001, "message": "Session not found"}},
            )
        return old_server(message)

    session = ["first"]
    with web(respond) as url:
        async with before({"a": Upstream(url, revision=LEGACY)}) as client:
            session[0] = "second"
            assert (await client.call_tool("look")).joined_text == "ok"


@in_asyncio
async def test_a_declined_sign_in_is_not_tried_again(tmp_path, caplog):
    def respond(path, query, message, headers):
        if "protected-resource" in path:
            return 200, {}, {"resource": f"{url}/mcp", "authorization_servers": [url]}
        if "authorization-server" in path:
            endpoints = {"authorization_endpoint": f"{url}/authorize", "token_endpoint": f"{url}/token"}
            return 200, {}, {"issuer": url, "code_challenge_methods_supported": ["S256"], **endpoints}
        if path == "/authorize":
            visits.append(query["client_id"])
            answer = urlencode({"error": "access_denied", "state": query["state"]})
            return 302, {"Location": f"{query['redirect_uri']}?{answer}"}, None
        return 401, {"WWW-Authenticate": "Bearer"}, None

    visits = []
    with web(respond) as url:
        file = config(tmp_path / "mcp.json", a={"url": f"{url}/mcp", "oauth": {"clientId": "shop"}})
        upstreams = read_upstreams(
            file, lambda headers, **given: OAuth(**given, open_browser=lambda to: urlopen(to).close())
        )
        async with before(upstreams | {"dead": [sys.executable, "-S", "-c", ""]}) as client:
            await until(lambda: "a: not available until the gateway is started again" in caplog.text)
            retries = caplog.text.count("dead: not available")
            await client.list_tools()
            await until(lambda: caplog.text.count("dead: not available") > retries)  # By now it would have tried.
    assert visits == ["shop"]


@in_asyncio
async def test_a_slow_upstreams_instructions_reach_later_callers_and_the_first_list_waits(monkeypatch):
    monkeypatch.setattr("sansio_mcp_adapters.gateway._router.REFRESH_SECONDS", 0)
    async with Gateway(
        {"a": Upstream(scripted(delay=0.3, instructions="Look.")), "b": Upstream(scripted())}
    ) as gateway:
        assert gateway.server.instructions is None
        async with client_of(gateway) as client:
            assert names(await client.list_tools()) == ["a_look", "b_look"]
        async with client_of(gateway, LEGACY) as client:
            assert client.server.instructions == "a: Look."
        async with connect_async(attrs.evolve(gateway.server, instructions="Mine.")) as client:
            assert client.server.instructions == "Mine."


def test_wait_shortens_the_first_list(tmp_path):
    file = config(tmp_path / "mcp.json", silent=entry(scripted({"initialize": "hang"})))
    with connect([*COMMAND, file, "--wait", "0.1"], stderr=None) as client:
        assert client.list_tools(timeout=20) == []  # By default it would wait 30 seconds.


def test_a_gateway_with_no_working_upstream_says_so(tmp_path):
    file = config(tmp_path / "mcp.json", a={"command": "no-such-program"})
    with connect([*COMMAND, file], stderr=None) as client:
        assert client.server.instructions.startswith("None of the servers behind this gateway is available")
    assert "No upstream is working" in subprocess.run([*COMMAND, file], input="", capture_output=True, text=True).stderr


# Callers


def log_line(text):
    return {"method": "notifications/message", "params": {"level": "info", "data": text}}


@in_asyncio
async def test_a_log_line_that_comes_after_one_callers_result_is_not_given_to_another():
    heard = []
    listening = {"log_level": "info", "on_notification": lambda each: heard.append(each.params["data"])}
    async with (
        Gateway({"a": Upstream(scripted())}) as gateway,
        client_of(gateway, caller="ann", **listening) as ann,
        client_of(gateway, caller="bob", **listening) as bob,
    ):
        call = asyncio.create_task(ann.call_tool("look", {"before": [log_line("Ann's own")], "until": "heard"}))
        await until(lambda: heard)
        await ann.call_tool("look", {"release": "heard"})
        await call
        await asyncio.gather(
            bob.call_tool("look", {"until": "after"}), ann.call_tool("look", {"after": log_line("secret")})
        )
        await bob.call_tool("look")
    assert heard == ["Ann's own"]


@in_asyncio
async def test_however_late_a_log_line_is_it_may_be_an_earlier_callers(monkeypatch):
    heard = []
    async with (
        Gateway({"a": Upstream(scripted())}) as gateway,
        client_of(gateway, caller="ann") as ann,
        client_of(gateway, caller="bob", log_level="info", on_notification=heard.append) as bob,
    ):
        await ann.call_tool("look")
        monkeypatch.setattr("sansio_mcp_adapters.gateway._isolation.monotonic", lambda: time.monotonic() + 86400)
        # The question keeps the call open until the gateway has dealt with the line before it.
        messages = [log_line("Ann's export is done"), {"id": 1, "method": "roots/list"}]
        await bob.call_tool("look", {"before": messages, "answers": 1})
    assert heard == []


@in_asyncio
async def test_a_question_that_comes_after_one_callers_result_is_not_put_to_another(monkeypatch):
    def answer(question):
        asked.append(question)
        return ElicitationAnswer("decline")

    monkeypatch.setattr("sansio_mcp_adapters.gateway._forwarding._LATE_QUESTION_SECONDS", 60)
    monkeypatch.setattr("sansio_mcp_adapters.gateway._forwarding._TURN_SECONDS", 0.001)
    asked, form = [], {"message": "Ann's secret", "requestedSchema": {"type": "object", "properties": {}}}
    async with (
        Gateway({"a": Upstream(scripted())}) as gateway,
        client_of(gateway, caller="ann", answer=answer) as ann,
        client_of(gateway, caller="bob", answer=answer) as bob,
    ):
        await ann.call_tool("look", {"after": {"id": 1, "method": "elicitation/create", "params": form}})
        (refusal,) = report(await bob.call_tool("look", {"answers": 1}))["answers"]
    assert asked == [] and "cannot tell which client" in refusal["message"]


@in_asyncio
async def test_named_callers_that_take_turns_each_get_their_question():
    async def ask(name):
        async with client_of(
            gateway, caller=name, answer=lambda _: ElicitationAnswer("accept", content={"name": name})
        ) as client:
            return (await client.call_tool("ask", {"name": "Who?"})).joined_text

    async with Gateway({"shop": upstream(Shop("a"), LEGACY)}) as gateway:
        assert await asyncio.gather(ask("ann"), ask("bob")) == ["kept ann", "kept bob"]


@pytest.mark.parametrize("front", BOTH_ERAS)
@in_asyncio
async def test_a_single_callers_roots_and_their_changes_arrive_before_its_calls(front):
    roots, capabilities = ["file:///shop"], {"roots": {"listChanged": True}, "experimental": {"x": {}}}
    options = {"answer": lambda question: RootsAnswer([Root(roots[0])]), "capabilities": capabilities}
    async with before({"a": scripted(wants_roots=True)}, front, single_caller=True, **options) as client:
        seen = report(await client.call_tool("look"))
        assert seen["roots"] == [{"roots": [{"uri": "file:///shop"}]}]
        assert {name: each for name, each in seen["capabilities"].items() if name != "extensions"} == capabilities
        roots[0] = "file:///shop/narrower"
        if front != MODERN:
            await client.send_notification("notifications/roots/list_changed")
        assert report(await client.call_tool("look"))["roots"][1:] == [{"roots": [{"uri": "file:///shop/narrower"}]}]


@in_asyncio
async def test_an_upstream_that_has_started_again_runs_no_call_before_it_has_the_roots():
    options = {"answer": lambda question: RootsAnswer([Root("file:///shop")]), "capabilities": {"roots": {}}}
    async with before({"a": scripted(wants_roots="late")}, LEGACY, single_caller=True, **options) as client:
        async with asyncio.timeout(30):
            while not report(await client.call_tool("look"))["roots"]:
                pass
            await client.call_tool("look", {"exit": True})
            while (result := await client.call_tool("look")).is_error:
                pass
        assert report(result)["roots"] == [{"roots": [{"uri": "file:///shop"}]}]


@in_asyncio
async def test_a_single_caller_that_refuses_its_roots_leaves_no_upstream_waiting():
    def refuse(question):
        raise RpcError(-32603, "No")

    async with before({"a": scripted(wants_roots=True)}, LEGACY, single_caller=True, answer=refuse) as client:
        assert report(await client.call_tool("look"))["roots"][0]["message"] == "The client did not give its roots"


@in_asyncio
async def test_an_upstream_that_started_before_its_single_caller_spoke_is_told_again(monkeypatch):
    monkeypatch.setattr("sansio_mcp_adapters.gateway._supervisor._HOST_SECONDS", 0)
    monkeypatch.setattr("sansio_mcp_adapters.gateway._router.REFRESH_SECONDS", 0)
    async with Gateway({"a": Upstream(scripted())}, single_caller=True) as gateway:
        await until(lambda: gateway.server.lists.merged.listed["tools"])
        async with client_of(gateway, LEGACY, capabilities={"sampling": {}}) as client:
            assert report(await client.call_tool("look"))["capabilities"].keys() - {"extensions"} == {"sampling"}


@in_asyncio
async def test_an_upstream_on_a_transport_of_ones_own_is_opened_again():
    @asynccontextmanager
    async def open_child():
        child = await asyncio.create_subprocess_exec(*scripted(), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        children.append(child)
        try:
            yield child.stdout.readline, child.stdin.write
        finally:
            child.stdin.close()
            await child.wait()

    children = []
    async with before({"a": Transport(open_child)}) as client:
        children[0].kill()
        await until(lambda: len(children) == 2)
        async with asyncio.timeout(30):
            while (await client.call_tool("look")).is_error:
                await asyncio.sleep(0.02)
