"""Streamable HTTP as a WSGI app: `def` work only, and no sessions."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from http import HTTPStatus
from inspect import isawaitable, iscoroutinefunction
from typing import Any, Unpack
from wsgiref.types import StartResponse, WSGIEnvironment

from sansio_mcp import Reply, Request, Server

from .._files import READ_SIZE
from .._outbox import Outbox
from .rules import KEEP_ALIVE, Answered, Endpoint, Exchange, Response, Settings, as_events

__all__ = ["WSGIApp"]

_USE_ASGI = "which WSGI cannot run. Use sansio_mcp_adapters.http.asgi.ASGIApp."


class WSGIApp:
    """Serves a `Server`, or the one that a function returns for each caller's context, at any path.

    `settings` are those of `rules.Settings`.
    """

    def __init__(self, server: Server | Callable[[Any], Server], **settings: Unpack[Settings]) -> None:
        if "sessions" in settings:
            raise TypeError(f"Sessions need an event loop, {_USE_ASGI}")
        self._endpoint = Endpoint(server, sessions=None, **settings)
        if isinstance(server, Server) and server.needs_event_loop():
            raise TypeError(f"This server has async work, {_USE_ASGI}")
        if self._endpoint.auth and iscoroutinefunction(self._endpoint.auth.authenticate):
            raise TypeError(f"The hook is async, {_USE_ASGI}")

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        headers = {
            name.removeprefix("HTTP_").replace("_", "-").lower(): value
            for name, value in environ.items()
            if name.startswith("HTTP_") or (value and name in ("CONTENT_TYPE", "CONTENT_LENGTH"))
        }
        path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
        exchange = Exchange(self._endpoint, environ["REQUEST_METHOD"], path, headers)
        body = _Body(self._endpoint, exchange)
        try:
            try:
                exchange.check_head()
                context = self._authenticate(exchange, headers)
                exchange.admit(context)
                _read_body(exchange, environ, headers)
                exchange.start()
                response = body.begin(context)
            except Answered as answered:
                response = answered.response
            start_response(f"{response.status} {HTTPStatus(response.status).phrase}", response.headers)
        except BaseException:
            body.close()
            raise
        if response.continues:
            return body
        body.close()
        return [response.body]

    def _authenticate(self, exchange: Exchange, headers: dict[str, str]) -> Any:
        try:
            context = self._endpoint.auth.authenticate(headers) if self._endpoint.auth else None
            if isawaitable(context):
                raise TypeError(f"The hook returned an awaitable, {_USE_ASGI}")
        except (Exception, SystemExit) as error:
            exchange.deny(error)
        return context


def _read_body(exchange: Exchange, environ: WSGIEnvironment, headers: dict[str, str]) -> None:
    declared = headers.get("content-length", "")
    # PEP 3333: never read past the declared length. A server that sets `input_terminated` ends the input itself.
    reads_to_end = not declared.isdecimal() and environ.get("wsgi.input_terminated")
    if not declared.isdecimal() and not reads_to_end and "transfer-encoding" in headers:
        exchange.body_failed(411, "this WSGI server needs a Content-Length")
    left = float(declared) if declared.isdecimal() else float("inf") if reads_to_end else 0
    try:
        while left and (data := environ["wsgi.input"].read(int(min(left, READ_SIZE)))):
            exchange.receive(data)
            left -= len(data)
    except OSError:
        exchange.body_failed(400, "the body was cut short")
    if left and not reads_to_end:
        exchange.body_failed(400, "the body was cut short")


class _Body:
    """Runs an exchange's work, and yields its event stream. The WSGI server calls `close`, however it ends."""

    def __init__(self, endpoint: Endpoint, exchange: Exchange) -> None:
        self._endpoint, self._exchange = endpoint, exchange
        self._outbox: Outbox | None = None
        self._thread: threading.Thread | None = None
        self._stop_listening: Callable[[], object] = bool

    def begin(self, context: Any) -> Response:
        exchange, news = self._exchange, threading.Event()
        outbox = self._outbox = Outbox(exchange.protocol, news.set)
        self._news = news
        requests = []
        for event in exchange.protocol.events():
            if isinstance(event, Reply):
                outbox.put(event)
            elif isinstance(event, Request):
                requests.append(event)
        if self._endpoint.changes is not None and exchange.wants_changes:
            self._stop_listening = self._endpoint.changes.listen(outbox.put)

        def work() -> None:
            for request in requests:
                try:
                    if not request.cancelled:
                        outbox.put(exchange.server.handle(request, outbox.put, context))
                except KeyboardInterrupt as error:
                    if self._thread is None:
                        raise
                    outbox.put(request.fail(error))  # In a thread, it can only be the tool's own.
            news.set()

        # Work stays on the server's thread, with its thread-locals, unless this one must be free to stream.
        if any(request.wants_reports for request in requests):
            self._thread = threading.Thread(target=copy_context().run, args=[work], daemon=True)
            self._thread.start()
        else:
            work()
        while True:
            messages, is_last = self._take(outbox, None)
            if response := exchange.respond(messages, outbox.last_reply, is_last=is_last):
                self._first = response.body
                return response

    def _take(self, outbox: Outbox, timeout: float | None) -> tuple[list[bytes], bool]:
        self._news.wait(timeout)
        with outbox.lock:
            self._news.clear()
            return outbox.take(), self._exchange.is_over

    def __iter__(self) -> Iterator[bytes]:
        assert self._outbox is not None
        yield self._first
        is_last = False
        while not is_last:
            messages, is_last = self._take(self._outbox, self._endpoint.keep_alive)
            yield as_events(messages) or (b"" if is_last else KEEP_ALIVE)

    def close(self) -> None:
        self._stop_listening()
        if self._outbox is not None:
            with self._outbox.lock:
                self._exchange.client_left()
        try:
            if self._thread is not None:
                self._thread.join()  # So that the server's own count of busy threads bounds ours.
        finally:
            self._exchange.close()
