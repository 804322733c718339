"""The official Python client meets an extension, `lists` and an observer, under every adapter and in both eras."""

import sys
from pathlib import Path

import anyio
import pytest
from mcp import Client, StdioServerParameters, types
from mcp.client.extension import ClientExtension, NotificationBinding
from pydantic import BaseModel, TypeAdapter
from web_live import COMMANDS, Live

HERE = Path(__file__).parent


class Searching(BaseModel):
    q: str


class Search(ClientExtension):
    identifier = "com.example/search"

    def __init__(self):
        self.heard, self.arrived = [], anyio.Event()

    def notifications(self):
        async def hear(params):
            self.heard.append(params.q)
            self.arrived.set()

        return [NotificationBinding(method="example/searching", params_type=Searching, handler=hear)]


@pytest.fixture(scope="module", params=["stdio", "asyncio", "trio", "uvicorn", "gunicorn"])
def target(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", path := str(HERE.parent))
        if request.param not in COMMANDS:
            arguments = [str(HERE / "vendor_site.py"), request.param]
            yield StdioServerParameters(command=sys.executable, args=arguments, env={"PYTHONPATH": path})
            return
        live = Live(COMMANDS[request.param].replace("web_site", "vendor_site"), HERE)
    with live:
        yield live.url()


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_it_calls_a_vendor_method_and_hears_a_vendor_notification(target, mode):
    async def main():
        async with Client(target, mode=mode, extensions=[search := Search()]) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["listed"]
            assert (await client.call_tool("listed", {"text": 1})).is_error
            assert not (await client.call_tool("listed", {"text": "a"})).is_error
            request = types.Request[dict, str](method="example/search", params={"q": "cats"})
            result = await client.session.send_request(request, TypeAdapter(dict))
            await search.arrived.wait()
        assert result["hits"] == search.heard == ["cats"]
        assert result["seen"][-2:] == ["tools/call tool_error", "tools/call result"]

    anyio.run(main)
