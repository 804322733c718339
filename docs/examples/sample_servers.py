"""Two small servers, for the examples that show an event loop. Neither knows which loop will serve it."""

import asyncio

from sansio_mcp import Reporter, Server, ServerInfo
from sansio_mcp_adapters.toolbox import Toolbox

text_tools, scene_tools = Toolbox(), Toolbox()
scene = []


@text_tools.tool
def shout(text: str) -> str:
    """Returns the text in capitals."""
    return text.upper()


@scene_tools.tool
def count() -> str:
    """Counts the cubes."""
    return f"{len(scene)} cubes"


@scene_tools.tool
async def build(cubes: int, reporter: Reporter) -> str:
    """Adds cubes, one a tick."""
    for done in range(1, cubes + 1):
        scene.append("cube")
        reporter.progress(done, cubes)
        await asyncio.sleep(0)  # Until the next tick. This only yields, so it needs no asyncio loop.
    return count()


shouter = Server(ServerInfo("shout", "1.0.0"), text_tools)
editor = Server(ServerInfo("editor", "1.0.0"), scene_tools)
