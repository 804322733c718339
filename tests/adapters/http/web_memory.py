"""Sends a request to the rules, to an ASGI app or to a WSGI app, with no socket."""

import asyncio
import io
from wsgiref.util import setup_testing_defaults
from wsgiref.validate import validator

import anyio
from web_wire import Seen

from sansio_mcp import Reply, Request
from sansio_mcp_adapters.http.rules import Answered, Exchange


def seen(status, headers, body):
    assert len(dict(headers)) == len(headers)
    return Seen(status, dict(headers), body)


def through_rules(endpoint, ask, path="/mcp"):
    """The least that a binding can do: it gathers the whole response."""
    try:
        exchange = Exchange(endpoint, ask.method, path, ask.headers)
        try:
            response = _run(endpoint, exchange, ask)
        finally:
            exchange.close()
    except Answered as answered:
        response = answered.response
    return seen(response.status, response.headers, response.body)


def _run(endpoint, exchange, ask):
    try:
        context = endpoint.auth.authenticate(exchange.headers) if endpoint.auth else None
    except BaseException as error:
        exchange.deny(error)
    exchange.admit(context)
    exchange.receive(ask.body)
    protocol, messages, reply = exchange.start(), [], None

    def emit(outgoing):
        messages.extend(protocol.send_messages(outgoing))

    for event in protocol.events():
        if isinstance(event, Request | Reply):
            emit(reply := event if isinstance(event, Reply) else exchange.server.handle(event, emit, context))
    return exchange.respond(messages, reply, is_last=exchange.is_over)


def scope_of(ask, path="/mcp"):
    headers = [(name.encode(), value.encode("latin-1")) for name, value in ask.headers.items()]
    return {"type": "http", "method": ask.method, "path": path, "headers": headers}


def from_asgi(sent):
    start, *pieces = sent
    assert [each["type"] for each in sent] == ["http.response.start"] + ["http.response.body"] * len(pieces)
    assert [each["more_body"] for each in pieces] == [True] * (len(pieces) - 1) + [False]
    headers = [(name.decode(), value.decode()) for name, value in start["headers"]]
    return seen(start["status"], headers, b"".join(each["body"] for each in pieces))


class Gateway:
    """Gives an ASGI app these messages, and then no more."""

    def __init__(self, *messages):
        self.unread, self.sent = list(messages), []

    async def receive(self):
        return self.unread.pop(0) if self.unread else await anyio.sleep_forever()

    async def send(self, message):
        self.sent.append({"more_body": False} | message)

    async def run(self, app, scope):
        await app(scope, self.receive, self.send)
        return self.sent


def body_of(ask):
    return {"type": "http.request", "body": ask.body}


async def asked(app, ask, path="/mcp"):
    return from_asgi(await Gateway(body_of(ask)).run(app, scope_of(ask, path)))


def through_asgi(app, ask, path="/mcp"):
    return asyncio.run(asked(app, ask, path))


def environ_of(ask, path="/mcp"):
    environ = {"REQUEST_METHOD": ask.method, "SCRIPT_NAME": "", "PATH_INFO": path, "QUERY_STRING": ""}
    for name, value in ({"content-length": str(len(ask.body))} | ask.headers).items():
        prefix = "" if name in ("content-type", "content-length") else "HTTP_"
        environ[prefix + name.upper().replace("-", "_")] = value
    setup_testing_defaults(environ)
    return environ | {"wsgi.input": io.BytesIO(ask.body)}


def through_wsgi(app, ask, path="/mcp", **environ):
    """Under the standard library's checker of PEP 3333."""
    heads = []
    body = validator(app)(environ_of(ask, path) | environ, lambda *head: heads.append(head))
    try:
        data = b"".join(body)
    finally:
        body.close()
    [(status, headers)] = heads
    return seen(int(status[:3]), headers, data)
