"""A server inside a Starlette application. Run: uvicorn http_starlette:app"""

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from sansio_mcp import Server, ServerInfo
from sansio_mcp_adapters.http.asgi import ASGIApp
from sansio_mcp_adapters.toolbox import Toolbox

box = Toolbox()


@box.tool
async def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


async def home(request: Request) -> PlainTextResponse:
    return PlainTextResponse("The rest of the site.")


mcp = ASGIApp(Server(ServerInfo("sums", "1.0.0"), box))

# Two routes and no Mount, which would redirect /mcp to /mcp/.
app = Starlette(routes=[Route("/", home), Route("/mcp", mcp), Route("/mcp/", mcp)], lifespan=mcp.lifespan)
