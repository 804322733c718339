"""A server that uses every seam of the engine, under each adapter: `python vendor_site.py ADAPTER`."""

import sys

from conversation import TEXT, OneTool, server_of
from sansio_mcp import Catalog, Extension, Method, Tool
from sansio_mcp_adapters.http.asgi import ASGIApp
from sansio_mcp_adapters.http.wsgi import WSGIApp

seen = []


def search(request, reporter, context):
    reporter.notify("example/searching", {"q": request.params["q"]})
    return {"hits": [request.params["q"]], "seen": seen}


server = server_of(
    OneTool(),
    extensions=[Extension("com.example/search", methods=[Method("example/search", search)])],
    lists=lambda *_: Catalog(tools=[Tool("listed", "Came from lists.", TEXT)]),
    observers=[lambda received: lambda outcome: seen.append(f"{received.method} {outcome.kind}")],
)
asgi, wsgi = ASGIApp(server), WSGIApp(server)

if __name__ == "__main__":
    import anyio

    serve = __import__(f"sansio_mcp_adapters.{sys.argv[1]}", fromlist=["serve"]).serve
    serve(server) if sys.argv[1] == "stdio" else anyio.run(serve, server, backend=sys.argv[1])
