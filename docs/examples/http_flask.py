"""A server inside a Flask application. Run: gunicorn --threads 8 http_flask:app"""

from flask import Flask

from sansio_mcp import Server, ServerInfo
from sansio_mcp_adapters.http.wsgi import WSGIApp
from sansio_mcp_adapters.toolbox import Toolbox

box = Toolbox()


@box.tool
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


mcp = WSGIApp(Server(ServerInfo("sums", "1.0.0"), box))
app = Flask(__name__)


@app.get("/")
def home() -> str:
    return "The rest of the site."


@app.route("/mcp/", methods=["GET", "POST", "DELETE", "OPTIONS"], strict_slashes=False)
def serve_mcp() -> WSGIApp:
    return mcp  # Flask runs a WSGI app that a view returns. Nothing may have read the request's body.
