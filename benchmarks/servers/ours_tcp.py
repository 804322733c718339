"""Serves each connection to a free loopback port, which it prints."""

import asyncio

from echo_catalog import AsyncEcho, echo_server
from sansio_mcp_adapters.asyncio import serve

server = echo_server(AsyncEcho)


async def serve_connection(reader, writer):
    try:
        await serve(server, input=reader, output=writer)
    finally:
        writer.close()


async def main():
    listener = await asyncio.start_server(serve_connection, "127.0.0.1", 0)
    print(listener.sockets[0].getsockname()[1], flush=True)
    await listener.serve_forever()


asyncio.run(main())
