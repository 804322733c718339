"""Streamable HTTP as an ASGI app, under asyncio or trio."""

from collections.abc import Awaitable, Callable, MutableMapping
from functools import partial
from inspect import isawaitable, iscoroutinefunction
from typing import Any, Unpack

from sansio_mcp import Server

from .._calls import QUESTION_TIMEOUT, Calls
from .._files import note_failure
from .._runtime import Runtime, ThreadCall, current_runtime
from .._workers import SHARED_WORKERS, Workers
from ._sessions import Sessions
from .rules import KEEP_ALIVE, Answered, Endpoint, Exchange, Response, Settings, as_events

__all__ = ["ASGIApp"]

_Message = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]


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
        self._endpoint = Endpoint(server, sessions=sessions, **settings)
        self._workers = workers or SHARED_WORKERS
        self._stall_timeout = stall_timeout
        self._question_timeout = question_timeout

    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        if scope["type"] != "http":
            return await _not_http(scope, receive, send)
        headers: dict[str, str] = {}
        for raw_name, raw_value in scope["headers"]:
            name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
            headers[name] = f"{headers[name]},{value}" if name in headers else value
        exchange = Exchange(self._endpoint, scope["method"], scope["path"], headers)
        async with current_runtime() as runtime:
            client = _Client(runtime, exchange, receive, send, self._stall_timeout)
            try:
                exchange.check_head()
                context = await self._authenticate(runtime, exchange, headers) if self._endpoint.auth else None
                exchange.admit(context)
                if scope["method"] == "POST":
                    await client.read_body()
                exchange.start()
                await self._converse(runtime, exchange, client, context)
            except Answered as answered:
                await client.begin(answered.response)
            finally:
                exchange.close()

    async def _authenticate(self, runtime: Runtime, exchange: Exchange, headers: dict[str, str]) -> Any:
        assert self._endpoint.auth is not None
        hook = partial(self._endpoint.auth.authenticate, headers)
        try:
            # A plain hook may block, to fetch the issuer's keys.
            context = hook() if iscoroutinefunction(hook) else await ThreadCall(runtime, self._workers, hook).result()
            return await context if isawaitable(context) else context
        except (Exception, SystemExit) as error:
            exchange.deny(error)

    async def _converse(self, runtime: Runtime, exchange: Exchange, client: "_Client", context: Any) -> None:
        calls = Calls(runtime, exchange.server, exchange.protocol, context, self._workers, self._question_timeout)
        exchange.wake = calls.news.set
        changes, stop_listening = self._endpoint.changes, None
        try:
            calls.take_events()
            if changes is not None and exchange.wants_changes:
                stop_listening = changes.listen(calls.outbox.put)
            if calls.is_working:
                await runtime.sleep(0)  # Most calls are over by then, and need no timer and no watcher.
            while not await self._send_news(exchange, client, calls):
                client.watch()
                if not await calls.news.wait(self._endpoint.keep_alive) and client.has_begun:
                    await client.write(KEEP_ALIVE, more=True)
                if exchange.was_ended:
                    calls.cancel_all()
                calls.take_events()
        finally:
            if stop_listening:
                stop_listening()
            await calls.close()

    async def _send_news(self, exchange: Exchange, client: "_Client", calls: Calls) -> bool:
        """True once the response is complete."""
        is_last = exchange.is_over and not calls.is_working
        messages = calls.outbox.take()
        if client.has_begun:
            if messages or is_last:
                await client.write(as_events(messages), more=not is_last)
        elif response := exchange.respond(messages, calls.outbox.last_reply, is_last=is_last):
            await client.begin(response)
        return is_last


class _Client:
    """The ASGI server's side of one request. Once the client has gone or stalled, nothing is sent."""

    has_begun = _has_left = _is_watched = False

    def __init__(self, runtime: Runtime, exchange: Exchange, receive: _Receive, send: _Send, timeout: float) -> None:
        self._runtime, self._exchange, self._receive, self._send = runtime, exchange, receive, send
        self._timeout = timeout

    async def read_body(self) -> None:
        try:
            await self._runtime.within(self._timeout, self._read_pieces())
        except TimeoutError:
            self._exchange.body_failed(408, f"the body did not arrive within the limit of {self._timeout} seconds")

    async def _read_pieces(self) -> None:
        while (message := await self._receive())["type"] == "http.request":
            self._exchange.receive(message.get("body", b""))
            if not message.get("more_body"):
                return
        self._has_left = True
        self._exchange.body_failed(400, "the body was cut short")

    def watch(self) -> None:
        if not self._is_watched:
            self._is_watched = True
            self._runtime.spawn(self._wait_for_departure)

    async def _wait_for_departure(self) -> None:
        try:
            while (await self._receive())["type"] != "http.disconnect":
                await self._runtime.sleep(0)
        except Exception as error:
            note_failure(error, "watching for a client's departure")
        self._leave()

    def _leave(self) -> None:
        self._has_left = True
        self._exchange.client_left()
        self._exchange.wake()

    async def begin(self, response: Response) -> None:
        self.has_begun = True
        headers = [(name.encode(), value.encode()) for name, value in response.headers]
        start = {"type": "http.response.start", "status": response.status, "headers": headers}
        await self.write(response.body, more=response.continues, start=start)

    async def write(self, body: bytes, *, more: bool, start: _Message | None = None) -> None:
        async def send() -> None:
            if start is not None:
                await self._send(start)
            await self._send({"type": "http.response.body", "body": body, "more_body": more})

        if not self._has_left:
            try:
                await self._runtime.within(self._timeout, send())
            except OSError:  # How ASGI 2.4 says that the client has gone. TimeoutError is one too.
                self._leave()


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
