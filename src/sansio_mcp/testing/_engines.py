"""The two engines behind a test client, and the messages, work and questions between them."""

import json
import logging
import sys
import time
from bisect import insort
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from inspect import isawaitable
from math import inf
from operator import itemgetter
from typing import Any

from attrs import evolve, fields_dict

from .. import Change, LocalProtocolError, Notification, Protocol, Reply, Request, RpcError, Server, ServerInfo, client
from ..client import TASKS, Asked, Call, Finished, Outgoing, ServerDescription
from ..client._opening import describe
from ._scripted import Action, ScriptedServer, plan_for

Emit = Callable[[Notification], None]
Work = Callable[[Server, Request, Emit], Awaitable[Reply]]

_INFO = ServerInfo("sansio_mcp.testing", "1")
_NO_LIMITS = client.Limits(**dict.fromkeys(fields_dict(client.Limits), sys.maxsize) | {"poll_ms": 60_000})
_POLL_MS = 5  # A task runs in a thread of its own, so the wait between its polls cannot be skipped.


class Pending:
    """What one call waits for, and how it ended."""

    def __init__(self, call: Call[Any]) -> None:
        self.call = call
        self.request: Request | None = None
        self.work: list[Request] = []
        self.questions: list[Asked] = []
        self.callbacks: list[Awaitable[object]] = []
        self.finished: Finished | None = None


class Engines:
    """Carries messages between the engines at once, and holds work and questions until a call is moved on.

    What may wait is written once, as coroutines. Under the blocking client they never suspend.
    """

    def __init__(
        self,
        target: Server | ScriptedServer,
        work: Work,
        record: Callable[[list[dict[str, Any]]], object],
        *,
        sleep: Callable[[float], object] | None,
        revision: str | None,
        caller: str | None = None,
        scopes: Iterable[str] = (),
        changes: Any = None,
        on_fault: Callable[[str], object] | None = None,
        **options: Any,
    ) -> None:
        self._script = target if isinstance(target, ScriptedServer) else None
        server = target.server if isinstance(target, ScriptedServer) else target
        scopes = scopes if isinstance(scopes, str) else tuple(scopes)  # The engine refuses a string.
        self._new_server = partial(Protocol, server, caller=caller, scopes=scopes)
        self.server = self._new_server()
        if revision not in (None, *server.revisions):
            raise ValueError(f"The server speaks {server.revisions}. Add {revision!r} to Server(revisions=...).")
        if not (changes is None or hasattr(changes, "listen")):
            raise TypeError(f"changes= takes a sansio_mcp_adapters.Changes, not {changes!r}.")
        if options["answer"] is None and options["capabilities"] is not None:
            options["answer"] = lambda question: None  # A question then says that `answer` is missing.
        has_tasks = any(each.id == TASKS.id for each in server.extensions)
        options["extensions"] = extensions = list(options["extensions"])
        wants_tasks = (has_tasks or self._script) and options["capabilities"] is None
        if wants_tasks and all(each.id != TASKS.id for each in extensions):
            extensions.append(TASKS)
        if self._script is None:  # What the server sends reaches the test as it was sent, and so does each answer.
            options = {"limits": _NO_LIMITS, "check_results": False, "fill_defaults": False, **options}
        if has_tasks and sleep is None:
            limits = options.get("limits") or client.Limits()
            options["limits"], sleep = evolve(limits, poll_ms=min(limits.poll_ms, _POLL_MS)), _sleep_briefly
        self.client = client.Protocol(info=_INFO, revision=revision or server.revisions[-1], **options)
        self.needs_event_loop = server.needs_event_loop
        self.now = 0.0
        self._record = record
        self._listens = options["on_notification"] is not None
        self._work = partial(work, server)
        self._sleep = sleep
        self._on_fault = on_fault or partial(logging.getLogger("sansio_mcp").warning, "%s")
        self._may_discover = revision is None
        self._discovered: ServerDescription | None = None
        self._calls: dict[Call[Any] | None, Pending] = {}
        self._sent: dict[object, Outgoing] = {}
        self._shared = Pending(Call.open())  # What belongs to no call, such as a handshake's work.
        self._scheduled: list[tuple[float, Action, Outgoing]] = []  # By the script, in order of time.
        self._changes: deque[Change] = deque()
        # A task's thread announces changes too, and must not touch the engines. The next `carry` takes those.
        listener = self._changes.append if has_tasks else self.announce
        self._stop_listening = None if changes is None else changes.listen(listener)

    async def describe(self) -> ServerDescription | None:
        """What `connect` learns as it opens. This client has no need of the probe, so it sends one only now."""
        if self.client.server is None and self._discovered is None:
            await self.perform(Call.open())
            if self.client.server is None and self._may_discover:
                self._discovered = describe(await self.perform(Call.request("server/discover")))
        return self.client.server or self._discovered

    async def perform(self, call: Call[Any]) -> Any:
        return (await self.finish(await self.start(call))).result()

    def close(self) -> None:
        if self._stop_listening:
            self._stop_listening()
        self.client.close()
        self.carry()
        self.server.close()

    async def start(self, call: Call[Any]) -> Pending:
        self._calls[self.client.start(call)] = pending = Pending(call)
        try:
            self.carry()
            await self.run(self._shared)
        except BaseException as error:
            self.cancel(pending, error)
            raise
        if self._script is None and pending.finished and isinstance(pending.finished.error, LocalProtocolError):
            await self._send_nan(pending)
        return pending

    async def _send_nan(self, pending: Pending) -> None:
        """The engine will not write NaN or infinity. Other clients do, so a test may want to see the server refuse."""
        message = {"jsonrpc": "2.0", "id": 0, "method": pending.call.method, "params": pending.call.params}
        try:
            json.dumps(message, allow_nan=False)
        except ValueError:
            (refusal,) = await self.send(json.dumps(message).encode() + b"\n")
            pending.finished = Finished(pending.call, None, RpcError(**refusal["error"]))

    def cancel(self, pending: Pending, error: BaseException | None = None) -> None:
        self.client.cancel(pending.call, error)
        self.carry()

    def carry(self, origin: Outgoing | None = None) -> None:
        """Moves messages both ways until neither engine has any."""
        while self._changes:
            self.receive(self.server.notify(self._changes.popleft()))
        self._serve(origin)
        self._play_script()
        for event in self.client.events(self.now):
            if isinstance(event, Outgoing):
                self._sent[event.id] = event
                for delay, action in plan_for(self._script, event.data) if self._script else [(0.0, None)]:
                    insort(self._scheduled, (self.now + delay, action, event), key=itemgetter(0))
                self._play_script()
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
            elif isinstance(event, client.Fault):
                self._on_fault(event.reason)
            else:  # A restart.
                self.server.close()
                self.server, self._scheduled = self._new_server(), []

    def _play_script(self) -> None:
        while self._scheduled and self._scheduled[0][0] <= self.now:
            _, action, outgoing = self._scheduled.pop(0)
            if action is None:
                self.server.receive_bytes(self.client.send(outgoing))
                self._serve(outgoing)
            elif isinstance(action, ConnectionError):
                self.client.connection_lost(action)
            elif isinstance(action, bytes):
                self.client.receive_bytes(action + b"\n")
            else:
                self.receive(json.dumps(action).encode(), outgoing)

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
        self._record([each for each in messages if "method" in each and "id" not in each])
        return messages

    def _deliver(self, event: client.Progress | client.Notification, pending: Pending) -> None:
        try:
            if isawaitable(result := event.deliver()):
                pending.callbacks.append(result)
        except Exception as error:
            if pending is self._shared:
                raise
            self.client.cancel(pending.call, error)

    async def run(self, pending: Pending) -> None:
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
        # A report may come from a tool's own thread. So it is only stored, unless a callback waits for it.
        options = origin.call.options if origin and origin.call else {}
        if isinstance(outgoing, Reply) or self._listens or "progress" in options or "on_notification" in options:
            self.carry(origin)

    def answer(self, pending: Pending, answer: object) -> None:
        if not pending.questions:
            raise LocalProtocolError("This call has no open question. Use run() to let the server ask it.")
        self.client.answer(pending.questions.pop(0), answer)
        self.carry()

    async def finish(self, pending: Pending) -> Finished:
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

    async def _pass_time(self, until: float = inf) -> None:
        """Moves the clock to the next thing that is due, or to `until` if that is earlier."""
        due = min(self.client.deadline, self._scheduled[0][0] if self._scheduled else inf, until)
        if due == inf:
            raise LocalProtocolError("The call can never finish: the server does not answer, and it has no timeout.")
        if self._sleep is not None and isawaitable(waiting := self._sleep(due - self.now)):
            await waiting
        self.now = max(self.now, due)
        self.carry()

    async def advance(self, seconds: float) -> None:
        until = self.now + seconds
        while self.now < until:
            await self._pass_time(until)
            await self.run(self._shared)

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

    def announce(self, change: Change) -> None:
        self._changes.append(change)
        self.carry()

    async def notify(self, change: Change) -> None:
        self.announce(change)
        await self.run(self._shared)


def _sleep_briefly(seconds: float) -> None:
    time.sleep(min(max(seconds, 0), _POLL_MS / 1000))
