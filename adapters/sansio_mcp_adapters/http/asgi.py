"""Streamable HTTP as an ASGI app, under asyncio or trio."""

import logging
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from functools import partial
from inspect import isawaitable, iscoroutinefunction
from typing import Any, Unpack

from sansio_mcp import Protocol, Server

from .._calls import QUESTION_TIMEOUT, Calls
from .._io.files import note_failure
from .._io.runtime import Runtime, ThreadCall, current_runtime
from .._io.workers import Workers
from ._auth import Auth
from ._endpoint import check_positive
from ._sessions import Sessions
from .rules import Answered, Endpoint, Exchange, Response, Settings

__all__ = ["ASGIApp"]

_Message = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]

# Apart from the tools' threads: when those are all busy, the request that cancels one must still get in.
_HOOK_WORKERS = Workers(40)
_FAREWELL_SECONDS = 1.0


class ASGIApp:
    """Serves a `Server`, or the one that a function returns for each caller's context, at any path.

    `stall_timeout` is how many seconds a client may take to send its body, or to take one write.
    `workers` and `question_timeout` are as for the driver; `settings` are those of `rules.Settings`.
    """

    def __init__(
        self,
        server: Server | Callable[[Any], Server],
        *,
        sessions: Sessions | None = None,
        workers: Workers | None = None,
        stall_timeout: float = 30,
        question_timeout: float = QUESTION_TIMEOUT,
        **settings: Unpack[Settings],
    ) -> None:
        check_positive(stall_timeout=stall_timeout, question_timeout=question_timeout)
        self._endpoint = Endpoint(server, sessions=sessions, **settings)
        self._workers = workers
        self._stall_timeout = stall_timeout
        self._question_timeout = question_timeout

    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        """The ASGI 3 entry."""
        if scope["type"] != "http":
            return await _not_http(scope, receive, send)
        async with current_runtime() as runtime:
            client = _Client(runtime, receive, send, self._stall_timeout)
            try:
                await self._serve(runtime, client, scope)
            except Answered as answered:
                await client.begin(answered.response)

    async def _serve(self, runtime: Runtime, client: "_Client", scope: _Message) -> None:
        auth = self._endpoint.auth
        exchange = Exchange(self._endpoint, scope["method"], scope["path"], _read_headers(scope["headers"]))
        try:
            context = None if auth is None else await _authenticate(runtime, exchange, auth)
            exchange.admit(context)
            if scope["method"] == "POST":
                await client.read_body(exchange)
            protocol = exchange.start()
            calls = Calls(runtime, exchange.server, protocol, context, self._workers, self._question_timeout)
            try:
                calls.take_events()
                exchange.listen(calls.outbox.put, calls.news.set)
                if calls.is_working:
                    await runtime.sleep(0)  # Most calls are over by then, and need no timer and no watcher.
                if not await _send_news(exchange, calls, client):
                    await self._follow(exchange, protocol, calls, client)
            finally:
                await calls.close()
        finally:
            exchange.close()

    async def _follow(self, exchange: Exchange, protocol: Protocol, calls: Calls, client: "_Client") -> None:
        """The rest of a response that has to wait."""

        def note_departure() -> None:
            with calls.outbox.lock:
                exchange.client_left()
            calls.news.set()

        client.watch(note_departure)
        while True:
            try:
                has_news = await calls.news.wait(self._endpoint.keep_alive)
            except GeneratorExit:
                raise
            except BaseException:  # The server is shutting down. A subscription is owed its closing result.
                with calls.outbox.lock:
                    protocol.receive_bytes(b"")
                calls.take_events()
                await client.say_farewell(exchange.frame(calls.outbox.take()))
                raise
            if not has_news and client.has_begun:
                await client.write(exchange.frame([]), more=True)
            calls.take_events()
            if await _send_news(exchange, calls, client):
                return


def _read_headers(pairs: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for raw_name, raw_value in pairs:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers


async def _authenticate(runtime: Runtime, exchange: Exchange, auth: Auth) -> Any:
    try:
        if iscoroutinefunction(auth.authenticate):
            return await auth.authenticate(exchange.headers)
        # A plain hook may block, to fetch the issuer's keys.
        context = await ThreadCall(runtime, _HOOK_WORKERS, partial(auth.authenticate, exchange.headers)).result()
        return await context if isawaitable(context) else context
    except BaseException as error:
        exchange.deny(error)


async def _send_news(exchange: Exchange, calls: Calls, client: "_Client") -> bool:
    """True once the response is complete."""
    is_last = exchange.is_over and not calls.is_working
    messages = calls.outbox.take()
    response = None if client.has_begun else exchange.respond(messages, calls.outbox.last_reply, is_last=is_last)
    if is_last:
        exchange.close()  # Now, so that a client that stalls on the last write holds nothing.
    if response is not None:
        await client.begin(response)
    elif client.has_begun and (messages or is_last):
        await client.write(exchange.frame(messages), more=not is_last)
    return is_last


class _Client:
    """The ASGI server's side of one request.

    A client that has left is still sent its response, since middleware raises if there is none.
    Only a write that fails or stalls is the last.
    """

    def __init__(self, runtime: Runtime, receive: _Receive, send: _Send, timeout: float) -> None:
        self._runtime, self._receive, self._send, self._timeout = runtime, receive, send, timeout
        self.has_begun = self._is_broken = self._has_whole_body = False
        self._on_departure: Callable[[], object] = bool

    async def read_body(self, exchange: Exchange) -> None:
        try:
            await self._runtime.within(self._timeout, self._read_pieces(exchange.receive))
        except TimeoutError:
            exchange.refuse_body(408, f"the body did not arrive within the limit of {self._timeout} seconds")
        if not self._has_whole_body:
            exchange.refuse_body(400, "the body was cut short")

    async def _read_pieces(self, take: Callable[[bytes], object]) -> None:
        while not self._has_whole_body and (message := await self._receive())["type"] == "http.request":
            take(message.get("body", b""))
            self._has_whole_body = not message.get("more_body")

    def watch(self, on_departure: Callable[[], object]) -> None:
        self._on_departure = on_departure
        if self._is_broken:
            on_departure()
        else:
            self._runtime.spawn(self._wait_for_departure)

    async def _wait_for_departure(self) -> None:
        try:
            await self._read_pieces(bool)  # A GET's body has not been read.
            if self._has_whole_body and (await self._receive())["type"] != "http.disconnect":
                return  # Middleware that replays the body would do so for ever, and never tell.
        except Exception as error:
            note_failure(error, "watching for a client's departure")
        self._on_departure()

    def begin(self, response: Response) -> Awaitable[None]:
        self.has_begun = True
        headers = [(name.encode(), value.encode()) for name, value in response.headers]
        start = {"type": "http.response.start", "status": response.status, "headers": headers}
        return self.write(response.body, more=response.continues, start=start)

    async def write(self, body: bytes, *, more: bool, start: _Message | None = None) -> None:
        if not self._is_broken:
            send = self._send_apart if more else self._send_all
            try:
                await self._runtime.within(self._timeout, send(start, body, more))
            except Exception as error:
                # ASGI 2.4 says by an OSError that the client has gone, and TimeoutError is one too.
                # Some servers raise errors of their own instead, so those get one line and no traceback.
                if not isinstance(error, OSError):
                    logging.getLogger("sansio_mcp").warning("Gave up a response, as sending it raised %r", error)
                self._is_broken = True
                self._on_departure()

    async def _send_all(self, start: _Message | None, body: bytes, more: bool) -> None:
        if start is not None:
            await self._send(start)
        await self._send({"type": "http.response.body", "body": body, "more_body": more})

    async def _send_apart(self, start: _Message | None, body: bytes, more: bool) -> None:
        """In a task that can be left behind: some servers shield their writes from a timeout."""
        done, failures = self._runtime.event(), []

        async def send() -> None:
            try:
                await self._send_all(start, body, more)
            except Exception as error:
                failures.append(error)
            done.set()

        self._runtime.spawn(send)
        await done.wait()
        if failures:
            raise failures.pop()

    async def say_farewell(self, body: bytes) -> None:
        if self.has_begun:
            self._timeout = _FAREWELL_SECONDS
            with self._runtime.shielded():
                await self.write(body, more=False)


async def _not_http(scope: _Message, receive: _Receive, send: _Send) -> None:
    if scope["type"] == "websocket":
        await send({"type": "websocket.close"})
    elif scope["type"] == "lifespan":  # Nothing depends on it: a mounted app may get it never, or twice.
        step = ""
        while step != "lifespan.shutdown":
            step = (await receive())["type"]
            await send({"type": f"{step}.complete"})
    else:
        raise ValueError(f"ASGIApp serves HTTP, not {scope['type']!r}.")
