import os
import sys

import uvloop
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

upstream = StdioTransport(sys.argv[1], sys.argv[2:])


async def serve(target):
    await create_proxy(target, dereference_schemas=False).run_stdio_async(show_banner=False)


async def serve_on_one_session():
    async with Client(upstream) as client:
        await serve(client)


if "UNTUNED" in os.environ:
    create_proxy(upstream).run(show_banner=False)
else:
    uvloop.run(serve_on_one_session() if "ONE_SESSION" in os.environ else serve(upstream))
