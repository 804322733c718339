"""A server inside a FastAPI application. Run: uvicorn http_fastapi:app"""

from fastapi import FastAPI
from fastapi.responses import PlainTextResponse
from starlette.routing import Route

from sansio_mcp import Server, ServerInfo
from sansio_mcp_adapters.http.asgi import ASGIApp
from sansio_mcp_adapters.toolbox import Toolbox

box = Toolbox()


@box.tool
async def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


mcp = ASGIApp(Server(ServerInfo("sums", "1.0.0"), box))
app = FastAPI(lifespan=mcp.lifespan)
app.routes.extend([Route("/mcp", mcp), Route("/mcp/", mcp)])  # app.mount() would redirect /mcp to /mcp/.


@app.get("/", response_class=PlainTextResponse)
async def home() -> str:
    return "The rest of the site."
