"""A server beside a Django project, as its wsgi.py would have it. Run: gunicorn --threads 8 http_django:app"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection, connections, transaction
from django.http import HttpResponse
from django.urls import path

from sansio_mcp import Request, Server, ServerInfo
from sansio_mcp_adapters.http.wsgi import WSGIApp
from sansio_mcp_adapters.toolbox import Toolbox

# A real project has these in settings.py and urls.py.
DATABASE = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1", "localhost"], DATABASES={"default": DATABASE})
urlpatterns = [path("", lambda request: HttpResponse("The rest of the site."))]

box = Toolbox()


@box.tool
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT %s + %s", [a, b])
        return int(cursor.fetchone()[0])


@contextmanager
def atomic(request: Request, context: Any) -> Iterator[Any]:
    """These requests bypass Django's handler, so nothing else would close their connections."""
    try:
        with transaction.atomic():
            yield context
    finally:
        connections.close_all()


site = get_wsgi_application()
mcp = WSGIApp(Server(ServerInfo("sums", "1.0.0"), box, scope=atomic))


def app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    return (mcp if environ.get("PATH_INFO") in ("/mcp", "/mcp/") else site)(environ, start_response)
