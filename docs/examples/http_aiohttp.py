"""A server inside an aiohttp application, which is not ASGI. Run: python -m aiohttp.web http_aiohttp:make_app"""

from aiohttp import web

from sansio_mcp import Server, ServerInfo
from sansio_mcp_adapters import drain_async
from sansio_mcp_adapters.http.driver import drive_exchange
from sansio_mcp_adapters.http.rules import Endpoint, Response
from sansio_mcp_adapters.toolbox import Toolbox

box = Toolbox()


@box.tool
async def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


endpoint = Endpoint(Server(ServerInfo("sums", "1.0.0"), box))


async def serve_mcp(request: web.Request) -> web.StreamResponse:
    output = web.StreamResponse()

    async def begin(response: Response) -> None:
        output.set_status(response.status)
        output.headers.extend(response.headers)
        await output.prepare(request)
        await write(response.body, response.continues)

    async def write(data: bytes, more: bool) -> None:
        await (output.write(data) if more else output.write_eof(data))

    await drive_exchange(endpoint, request.method, request.path, request.headers, request.content.readany, begin, write)
    return output


def make_app(arguments: list[str]) -> web.Application:
    app = web.Application()
    app.add_routes([web.route("*", "/mcp", serve_mcp), web.route("*", "/mcp/", serve_mcp)])
    app.on_shutdown.append(lambda app: drain_async())  # Lets running tasks finish.
    return app
