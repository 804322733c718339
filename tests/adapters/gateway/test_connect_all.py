"""Several servers through one client."""

import asyncio
import subprocess
import sys

import httpx2
import pytest
import trio
from gateway_rig import config, entry, names, report, scripted, upstream
from gateway_upstream import Shop

from conversation import server_of
from sansio_mcp import ResourceNotFound, RpcError
from sansio_mcp_adapters.client import connect_all, connect_all_async
from sansio_mcp_adapters.gateway import Upstream
from sansio_mcp_adapters.http.wsgi import WSGIApp


def test_a_file_with_filters_and_a_server_that_fails(tmp_path, caplog):
    both = scripted(tools=["look", "wipe"])
    file = config(
        tmp_path / "mcp.json", a=entry(both, excludeTools=["wipe"]), gone={"command": "no-such-program"}, b=entry(both)
    )
    with connect_all(file) as servers:
        assert report(servers.call_tool("b_wipe"))["params"]["name"] == "wipe"  # Nothing was listed yet.
        assert names(servers.list_tools()) == ["a_look", "b_look", "b_wipe"]
        assert list(servers.clients) == ["a", "b"] and "no-such-program" in str(servers.failures["gone"])
        with pytest.raises(RpcError, match="'a_wipe' is not among the tools"):
            servers.call_tool("a_wipe")
        servers.clients["a"].close()
        assert names(servers.list_tools()) == ["a_look", "b_look", "b_wipe"]
        assert not servers.call_tool("b_look").is_error
    assert "gone: not available" in caplog.text and "a: could not list its tools" in caplog.text
    with pytest.raises(ConnectionError, match="closed"):
        servers.call_tool("b_look")
    with pytest.raises(ConnectionError, match="closed"):
        servers.list_tools()


def test_prompts_and_resources():
    with connect_all({"a": Shop("a").server(), "b": upstream(Shop("b"))}) as servers:
        assert names(servers.list_prompts()) == ["a_greet", "b_greet"]
        assert servers.get_prompt("b_greet", {"who": "Ann"}).joined_text == "b greets Ann"
        assert [each.uri for each in servers.list_resources()] == ["a://hours", "b://hours"]
        assert [servers.read_resource(uri).joined_text for uri in ("b://hours", "b://item/7")] == ["b hours", "b 7"]
        with pytest.raises(ResourceNotFound):
            servers.read_resource("c://hours")


@pytest.mark.parametrize("run", [lambda main: asyncio.run(main()), trio.run], ids=["asyncio", "trio"])
def test_the_async_twin(run):
    async def main():
        async with connect_all_async(
            {"a": Shop("a").server(), "b": scripted(), "gone": ["no-such-program"]}
        ) as servers:
            assert list(servers.clients) == ["a", "b"] and list(servers.failures) == ["gone"]
            assert names(await servers.list_tools())[-1] == "b_look"
            assert names(await servers.list_prompts()) == ["a_greet"]
            assert names(await servers.list_resources()) == ["hours"]
            assert (await servers.get_prompt("a_greet")).joined_text == "a greets None"
            assert (await servers.read_resource("a://hours")).joined_text == "a hours"
            return (await servers.call_tool("a_whoami")).as_text()

    assert run(main) == "a"


def test_options_apply_to_a_files_servers_too(tmp_path):
    file = config(tmp_path / "mcp.json", a=entry(scripted(), env={"OTHER": "1"}))
    with connect_all(file, env={"SHOP": "tea"}, cwd=tmp_path) as servers:
        seen = report(servers.call_tool("look"))
    assert seen["shop"] == "tea" and tmp_path.samefile(seen["cwd"])


def test_each_option_goes_to_the_servers_that_can_take_it():
    app, seen = WSGIApp(server_of()), []
    hooks = {"request": [lambda request: seen.append(request.headers["authorization"])]}
    targets = {"a": scripted(), "web": "http://localhost/mcp", "own": Shop("own").server()}
    with (
        httpx2.Client(transport=httpx2.WSGITransport(app), event_hooks=hooks) as web,
        connect_all(targets, env={"SHOP": "tea"}, auth="key", http_client=web, caller="u1") as servers,
    ):
        assert list(servers.clients) == ["a", "web", "own"]
        assert report(servers.call_tool("a_look"))["shop"] == "tea"
    assert set(seen) == {"Bearer key"}


def test_a_mistake_in_the_arguments_is_raised():
    with pytest.raises(TypeError, match="no option 'time_out'"):
        connect_all({"a": scripted(), "b": Upstream(scripted(), time_out=1)})


def test_a_wrong_value_is_raised_from_a_dict_and_not_from_a_file(tmp_path):
    with pytest.raises(ValueError, match=r"(?s)Give a command as a list.*'p'"):
        connect_all({"a": scripted(), "p": "pantry.py:server"})
    with connect_all(config(tmp_path / "mcp.json", a=entry(scripted()), p={"url": "http://"})) as servers:
        assert list(servers.clients) == ["a"] and list(servers.failures) == ["p"]


def test_a_single_client_does_not_load_it():
    script = "import sys, sansio_mcp_adapters.client; print([each for each in sys.modules if '_group' in each])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
