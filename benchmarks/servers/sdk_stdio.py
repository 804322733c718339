import uvloop
from mcp.server.stdio import stdio_server

from sdk_echo import server


async def main():
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


uvloop.run(main())
