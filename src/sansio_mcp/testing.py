"""Both ends of a connection, joined in memory: real bytes through both engines, with no socket, thread or loop."""

import json
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import partial
from inspect import isawaitable
from typing import Any, Generic, TypeVar

from attrs import fields_dict

from . import Change, LocalProtocolError, LogLevel, Notification, Protocol, Reply, Request, Server, ServerInfo, client
from ._base.json import JsonObject
from .client import Asked, Call, Finished, Outgoing

__all__ = ["AsyncClient", "AsyncOpenCall", "Client", "OpenCall"]

_T = TypeVar("_T")
_Emit = Callable[[Notification], None]
_Observer = Callable[[Call[Any]], Callable[[Finished], object] | None]

_INFO = ServerInfo("sansio_mcp.testing", "1")
_NO_LIMITS = client.Limits(**dict.fromkeys(fields_dict(client.Limits), sys.maxsize))


class _Pending:
    """What one call waits for, and how it ended."""

    def __init__(self, call: Call[Any]) -> None:
        self.call = call
        self.request: Request | None = None
        self.work: list[Request] = []
        self.questions: list[Asked] = []
        self.callbacks: list[Awaitable[object]] = []
        self.finished: Finished | None = None


class _Link:
    """Carries messages between the engines at once, and holds work and questions until a call is moved on.

    What may wait is written once, as coroutines. Under the blocking client they never suspend.
    """

    def __init__(
        self,
        server: Server,
        work: Callable[[Request, _Emit], Awaitable[Reply]],
        note: Callable[[list[dict[str, Any]]], object],
        sleep: Callable[[float], object] | None,
        revision: str | None,
        **options: Any,
    ) -> None:
        self.server = Protocol(server)
        if revision not in (None, *server.revisions):
            raise ValueError(f"The server speaks {server.revisions}. Add {revision!r} to Server(revisions=...).")
        if options["answer"] is None and options["capabilities"] is not None:
            options["answer"] = lambda question: None  # A question then says that `answer` is missing.
        # What the server sends reaches the test as it was sent, and so does each answer.
        options |= {"limits": _NO_LIMITS, "check_results": False, "fill_defaults": False}
        self.client = client.Protocol(info=_INFO, revision=revision or server.revisions[-1], **options)
        self._note = note
        self._work = work
        self._sleep = sleep
        self._now = 0.0
        self._calls: dict[Call[Any] | None, _Pending] = {}
        self._sent: dict[object, Outgoing] = {}
        self._shared = _Pending(Call.open())  # What belongs to no call, such as a handshake's work.

    async def start(self, call: Call[Any]) -> _Pending:
        self._calls[self.client.start(call)] = pending = _Pending(call)
        try:
            self.carry()
            await self.run(self._shared)
        except BaseException as error:
            self.cancel(pending, error)
            raise
        return pending

    def cancel(self, pending: _Pending, error: BaseException | None = None) -> None:
        self.client.cancel(pending.call, error)
        self.carry()

    def carry(self, origin: Outgoing | None = None) -> None:
        """Moves messages both ways until neither engine has any."""
        self._serve(origin)
        for event in self.client.events(self._now):
            if isinstance(event, Outgoing):
                self._sent[event.id] = event
                self.server.receive_bytes(self.client.send(event))
                self._serve(event)
            elif isinstance(event, Finished):
                self._calls.pop(event.call).finished = event
                self._sent = {id: each for id, each in self._sent.items() if self.client.awaits(each)}
            elif isinstance(event, Asked):
                self._calls.get(event.call, self._shared).questions.append(event)
            elif isinstance(event, client.Withdrawn):
                for pending in (*self._calls.values(), self._shared):
                    pending.questions = [each for each in pending.questions if each is not event.asked]
            elif isinstance(event, client.Progress | client.Notification):
                self._deliver(event, self._calls.get(event.call, self._shared))

    def _serve(self, origin: Outgoing | None) -> None:
        for event in self.server.events():
            if isinstance(event, Reply):
                self.receive(self.server.send(event), origin)
            elif isinstance(event, Request):
                sent = None if event.id is None else self._sent.get(event.id)
                pending = self._calls.get(sent.call if sent else None, self._shared)
                pending.request = event
                pending.work.append(event)

    def receive(self, data: bytes, origin: Outgoing | None = None) -> None:
        self.record(data)
        for line in data.splitlines():
            self.client.receive_message(line, origin)

    def record(self, data: bytes) -> list[Any]:
        messages = [json.loads(line) for line in data.splitlines()]
        self._note([each for each in messages if "method" in each and "id" not in each])
        return messages

    def _deliver(self, event: client.Progress | client.Notification, pending: _Pending) -> None:
        try:
            if isawaitable(result := event.deliver()):
                pending.callbacks.append(result)
        except Exception as error:
            if pending is self._shared:
                raise
            self.client.cancel(pending.call, error)

    async def run(self, pending: _Pending) -> None:
        """Does the work that the server holds for a call, and the work that belongs to none."""
        shared = self._shared
        while shared.work or shared.callbacks or pending.work or pending.callbacks:
            owner = shared if shared.work or shared.callbacks else pending
            if owner.callbacks:
                await owner.callbacks.pop(0)
                continue
            request = owner.work[0]
            origin = None if request.id is None else self._sent.get(request.id)
            # No wait works under every loop. So each call that needs the handshake does its work, and the first wins.
            if origin is None or origin.call is not None:
                owner.work.remove(request)
            self._write(origin, await self._work(request, partial(self._write, origin)))
            if origin is not None and origin.call is None and request in owner.work:
                owner.work.remove(request)

    def _write(self, origin: Outgoing | None, outgoing: Reply | Notification) -> None:
        self.receive(self.server.send(outgoing), origin)
        self.carry(origin)

    def answer(self, pending: _Pending, answer: object) -> None:
        if not pending.questions:
            raise LocalProtocolError("This call has no open question. Use run() to let the server ask it.")
        self.client.answer(pending.questions.pop(0), answer)
        self.carry()

    async def finish(self, pending: _Pending) -> Finished:
        try:
            await self.run(pending)
            while pending.finished is None:
                if pending.questions:
                    answer = pending.questions[0].deliver()
                    self.answer(pending, await answer if isawaitable(answer) else answer)
                else:
                    await self._pass_time()
                await self.run(pending)
        except BaseException as error:
            self.cancel(pending, error)
            raise
        return pending.finished

    async def _pass_time(self) -> None:
        deadline = self.client.deadline
        if deadline == float("inf"):
            raise LocalProtocolError("The call can never finish: the server does not answer, and it has no timeout.")
        if self._sleep is not None and isawaitable(waiting := self._sleep(deadline - self._now)):
            await waiting
        self._now = max(self._now, deadline)
        self.carry()

    async def send(self, data: bytes) -> list[Any]:
        written: list[bytes] = []

        def write(outgoing: Reply | Notification) -> None:
            written.append(self.server.send(outgoing))

        self.server.receive_bytes(data)
        for event in self.server.events():
            if isinstance(event, Reply):
                write(event)
            elif isinstance(event, Request):
                write(await self._work(event, write))
        if not data and self._calls:  # Open calls learn how the end of input ended them.
            self.client.receive_bytes(b"".join(written) or b"\n")
            self.carry()
        return self.record(b"".join(written))

    async def notify(self, change: Change) -> None:
        self.receive(self.server.notify(change))
        self.carry()
        await self.run(self._shared)


def _at_once(coroutine: Coroutine[Any, Any, _T]) -> _T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        value: _T = stop.value
        return value
    coroutine.close()
    raise LocalProtocolError("A callback waited for an event loop. Use AsyncClient for async callbacks.")


async def _inline(function: Callable[[], _T]) -> _T:
    """Stands for an adapter's worker thread, so that work which says that it blocks cannot await."""
    return function()


class _OpenCall(Generic[_T]):
    def __init__(self, link: _Link, pending: _Pending) -> None:
        self._link = link
        self._pending = pending

    @property
    def done(self) -> bool:
        """Whether the call has finished, in whatever way."""
        return self._pending.finished is not None

    @property
    def request(self) -> Request | None:
        """The server's `Request` for it, or None if the engine answered by itself."""
        return self._pending.request

    @property
    def question(self) -> Any:
        """The question that the server waits to have answered, or None."""
        return next((each.question for each in self._pending.questions if not self.done), None)

    def answer(self, answer: object) -> None:
        """Answers the open question. The server does not work on it until `run` or `result`."""
        self._link.answer(self._pending, answer)

    def cancel(self) -> None:
        """Cancels the call, and tells the server. Work that has not run yet can still be run, to see how it stops."""
        self._link.cancel(self._pending)

    def time_out(self) -> None:
        """Lets the open question time out, as an adapter's timer does. On 2026-07-28 a server has no such timer."""
        if self._pending.request is None or not self._link.server.awaits_answers(self._pending.request):
            raise LocalProtocolError("The server is not waiting for an answer. It never does on revision 2026-07-28.")
        self._link.server.time_out(self._pending.request)
        self._link.carry()


class OpenCall(_OpenCall[_T]):
    """A call that the server has received, and that moves on only when the test says so. See `Client.start`."""

    def run(self) -> None:
        """Lets the server work on it, until it answers or asks a question."""
        _at_once(self._link.run(self._pending))

    def result(self) -> _T:
        """Runs the call to its end, and returns its value or raises its error."""
        value: _T = _at_once(self._link.finish(self._pending)).result()
        return value


class AsyncOpenCall(_OpenCall[_T]):
    """An `OpenCall` of an `AsyncClient`."""

    async def run(self) -> None:
        """Lets the server work on it, until it answers or asks a question."""
        await self._link.run(self._pending)

    async def result(self) -> _T:
        """Runs the call to its end, and returns its value or raises its error."""
        value: _T = (await self._link.finish(self._pending)).result()
        return value


class Client(client.Methods):
    """Talks to a `Server` and returns typed results. A JSON-RPC error is raised as `RpcError`.

    `revision` is the newest that the server has, unless given. `answer(question)` returns the answer to
    each question; with it, the client declares every capability, unless `capabilities` says otherwise.
    `run` runs a coroutine (`asyncio.run`, say), for an async application. `context` goes to the work methods.
    `on_notification`, `extensions` and `observers` are those of `sansio_mcp.client.Protocol`.
    Where a call waits, as between the polls of a task, time passes at once, or through `sleep(seconds)`.
    Nothing is sent before the first request.
    """

    notifications: list[dict[str, Any]]
    """Every notification received so far, as JSON. Each request asks for progress."""

    def __init__(
        self,
        server: Server,
        *,
        revision: str | None = None,
        answer: Callable[[Any], object] | None = None,
        capabilities: JsonObject | None = None,
        log_level: LogLevel | None = None,
        context: Any = None,
        run: Callable[[Coroutine[Any, Any, Reply]], Reply] | None = None,
        on_notification: Callable[[client.Notification], object] | None = None,
        extensions: Iterable[client.Extension] = (),
        observers: Iterable[_Observer] = (),
        sleep: Callable[[float], object] | None = None,
    ) -> None:
        async def work(request: Request, emit: _Emit) -> Reply:
            if run is None:
                return server.handle(request, emit, context)
            return run(server.handle_async(request, emit, context, to_thread=_inline))

        self.notifications = []
        self._link = _Link(
            server,
            work,
            lambda messages: self.notifications.extend(messages),
            sleep,
            revision,
            answer=answer,
            capabilities=capabilities,
            log_level=log_level,
            on_notification=on_notification,
            extensions=extensions,
            observers=observers,
        )
        if run is None and server.needs_event_loop():
            raise ValueError("The application is async. Say how to run it: Client(server, run=asyncio.run).")

    @property
    def revision(self) -> str:
        """The revision in use."""
        return str(self._link.client.revision)

    def perform(self, call: Call[_T]) -> _T:
        """Runs any `Call` to its end, and returns its value or raises its error."""
        return self.start(call).result()

    def start(self, call: Call[_T]) -> OpenCall[_T]:
        """Sends a call, such as `Call.call_tool("slow")`, and leaves it open: the server has not worked on it yet."""
        return OpenCall(self._link, _at_once(self._link.start(call)))

    def notify(self, change: Change) -> None:
        """Announces a change on the server's side. What this client subscribed to lands in `notifications`."""
        _at_once(self._link.notify(change))

    def send(self, data: bytes) -> list[Any]:
        """Sends raw bytes as they are (`b""` ends the input), and returns every message that comes back."""
        return _at_once(self._link.send(data))


class AsyncClient(client.AsyncMethods):
    """`Client` for a test that already runs in an event loop, of any kind. Calls may overlap, and be cancelled.

    The server's work runs in the caller's task. Callbacks and `sleep` may be async.
    """

    notifications: list[dict[str, Any]]
    """Every notification received so far, as JSON. Each request asks for progress."""

    def __init__(
        self,
        server: Server,
        *,
        revision: str | None = None,
        answer: Callable[[Any], object] | None = None,
        capabilities: JsonObject | None = None,
        log_level: LogLevel | None = None,
        context: Any = None,
        on_notification: Callable[[client.Notification], object] | None = None,
        extensions: Iterable[client.Extension] = (),
        observers: Iterable[_Observer] = (),
        sleep: Callable[[float], object] | None = None,
    ) -> None:
        self.notifications = []
        self._link = _Link(
            server,
            lambda request, emit: server.handle_async(request, emit, context, to_thread=_inline),
            lambda messages: self.notifications.extend(messages),
            sleep,
            revision,
            answer=answer,
            capabilities=capabilities,
            log_level=log_level,
            on_notification=on_notification,
            extensions=extensions,
            observers=observers,
        )

    @property
    def revision(self) -> str:
        """The revision in use."""
        return str(self._link.client.revision)

    async def perform(self, call: Call[_T]) -> _T:
        """Runs any `Call` to its end, and returns its value or raises its error."""
        return await (await self.start(call)).result()

    async def start(self, call: Call[_T]) -> AsyncOpenCall[_T]:
        """Sends a call, such as `Call.call_tool("slow")`, and leaves it open: the server has not worked on it yet."""
        return AsyncOpenCall(self._link, await self._link.start(call))

    async def notify(self, change: Change) -> None:
        """Announces a change on the server's side. What this client subscribed to lands in `notifications`."""
        await self._link.notify(change)

    async def send(self, data: bytes) -> list[Any]:
        """Sends raw bytes as they are (`b""` ends the input), and returns every message that comes back."""
        return await self._link.send(data)
