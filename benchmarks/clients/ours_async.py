import uvloop

from echo_load import TARGET, load
from sansio_mcp_adapters.client import connect_async


async def main():
    async with connect_async(TARGET) as client:
        await load(client)


uvloop.run(main())
