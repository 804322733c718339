"""One Server on stdio and on HTTP at once, until the input ends. Run: python http_and_stdio.py PORT"""

import asyncio
import itertools
import sys

import uvicorn

from sansio_mcp import Server, ServerInfo
from sansio_mcp_adapters.asyncio import serve
from sansio_mcp_adapters.http.asgi import ASGIApp
from sansio_mcp_adapters.toolbox import Toolbox

box = Toolbox()
tickets = itertools.count(1)


@box.tool
async def take_ticket() -> int:
    """Returns the next number in the queue."""
    return next(tickets)


async def main(port: int) -> None:
    server = Server(ServerInfo("tickets", "1.0.0"), box)
    web = uvicorn.Server(uvicorn.Config(ASGIApp(server), host="127.0.0.1", port=port, timeout_graceful_shutdown=5))
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(web.serve())
        await serve(server)
        web.should_exit = True


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
