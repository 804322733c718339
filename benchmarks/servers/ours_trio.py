import trio

from echo_catalog import AsyncEcho, echo_server
from sansio_mcp_adapters.trio import serve

trio.run(serve, echo_server(AsyncEcho))
