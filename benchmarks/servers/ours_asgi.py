from echo_catalog import AsyncEcho, echo_server
from sansio_mcp_adapters.http.asgi import ASGIApp

app = ASGIApp(echo_server(AsyncEcho))
