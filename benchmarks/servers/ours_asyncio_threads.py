import asyncio

from echo_catalog import Echo, echo_server
from sansio_mcp_adapters.asyncio import serve

asyncio.run(serve(echo_server(Echo)))
