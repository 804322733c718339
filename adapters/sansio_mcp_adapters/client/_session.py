"""Joins a `Protocol` to a channel, a clock and the callers who wait. Both clients are built on this."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from sansio_mcp import ErrorCode, RpcError
from sansio_mcp.client import (
    Asked,
    Call,
    Fault,
    Finished,
    Notification,
    Outgoing,
    Progress,
    Protocol,
    Restart,
    Withdrawn,
)

from .._io.files import log_failure
from .._io.forks import PerProcess
from .._io.waiting import Waiting

if TYPE_CHECKING:
    from .rules import HttpRules

_T = TypeVar("_T")

BACKLOG, BACKLOG_BYTES = 10_000, 16 * 1024 * 1024
"""What may wait for a slow callback. Reading cannot pause instead: the callback may be waiting for a result."""
_LAST_CALLBACKS_SECONDS = 1.0
"""How long `close` waits for the queued callbacks. One may be waiting for the code that closes."""

_calling_back: ContextVar["Session | None"] = ContextVar("calling_back", default=None)


class Channel(ABC):
    """Moves messages. It hands what arrives to `session.protocol`, and then calls `session.advance()`."""

    source: "Protocol | HttpRules"
    """What yields the events: the protocol, or the rules that a channel puts around it."""

    def __init__(self, session: "Session") -> None:
        self._session, self.source = session, session.protocol

    def start(self) -> None:  # noqa: B027
        """Starts its tasks, if it has any. Called again when the protocol wants a fresh server."""

    @abstractmethod
    def send(self, outgoing: Any) -> None:
        """Takes what its source has for the server, and returns at once."""

    @abstractmethod
    async def close(self) -> None: ...


class Mailbox(Generic[_T]):
    """A queue with one reader. It adds up the sizes that its items are given."""

    size = 0

    def __init__(self, waiting: Waiting) -> None:
        self.items: deque[tuple[_T, int]] = deque()
        self._arrival = waiting.signal()

    def put(self, item: _T, size: int = 0) -> None:
        self.items.append((item, size))
        self.size += size
        self._arrival.set()

    def discard(self, item: _T) -> None:
        with suppress(ValueError):
            self.items.remove((item, 0))

    async def take(self) -> _T:
        while not self.items:
            await self._arrival.wait()
        item, size = self.items.popleft()
        self.size -= size
        return item


def warn(reason: str) -> None:
    import logging  # Here, because start-up time counts.

    logging.getLogger("sansio_mcp").warning("%s", reason)


class Session:
    def __init__(
        self,
        protocol: Protocol,
        waiting: Waiting,
        make_channel: Callable[["Session"], Channel],
        on_fault: Callable[[str], object],
    ) -> None:
        self.protocol = protocol
        self.waiting = waiting
        self.is_closed = False
        self._owner = PerProcess(object)
        self._owner.get()
        self._on_fault = on_fault
        self._callers: dict[Call[Any], Mailbox[Finished | Progress | Notification | Asked]] = {}
        self._questions: dict[Asked, Callable[[], object]] = {}  # Those that are open, each with how to withdraw it.
        self._answering: set[Asked] = set()  # Those whose callback is running, even if they have been withdrawn.
        self._callbacks: Mailbox[Callable[[], object] | None] = Mailbox(waiting)  # Those that belong to no call.
        self._callbacks_ended = waiting.signal()
        self._has_dropped = False
        self._timer = waiting.signal()
        self._timer_due = math.inf
        self._closed = waiting.signal()
        self._channel = make_channel(self)

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child, which has none of the client's threads, and shares its parent's server."""
        return self._owner.existing() is None

    async def open(self) -> None:
        try:
            self.waiting.spawn(self._run_callbacks)  # First, because `close` waits for it.
            self._channel.start()
            self.waiting.spawn(self._run_timer)
            await self.perform(Call.open())
        except BaseException:
            await self.close()
            raise

    async def perform(self, call: Call[_T]) -> _T:
        """The call's own callbacks run here, so they come in order, and what they raise reaches the caller."""
        self.protocol.start(call)
        mailbox = self._callers[call] = Mailbox(self.waiting)
        try:
            self.advance()
            while not isinstance(event := await mailbox.take(), Finished):
                await (self._answer(event) if isinstance(event, Asked) else self.waiting.call(event.deliver))
        except BaseException:
            self.protocol.cancel(call)
            self.advance()
            raise
        finally:
            del self._callers[call]
        value: _T = event.result()
        return value

    async def close(self) -> None:
        if self.is_closed:
            await self._closed.wait()
            self._closed.set()  # Another caller of `close` may be waiting too.
            return
        with self.waiting.shielded():
            try:
                await self._stop()
                if _calling_back.get() is not self:  # A callback that closes its client cannot wait for itself.
                    await self._callbacks_ended.wait(_LAST_CALLBACKS_SECONDS)
            except KeyboardInterrupt:  # It may have come before the server was told to stop.
                self.waiting.spawn(self._stop)
                raise
            finally:
                self._closed.set()
                await self.waiting.finish()

    async def _stop(self) -> None:
        self.is_closed = True
        self.protocol.close()
        self.advance()
        self._timer.set()
        self._callbacks.put(None)
        await self._channel.close()

    def advance(self) -> None:
        """Acts on whatever the protocol has to say. It never waits."""
        for event in self._channel.source.events(monotonic()):
            if isinstance(event, Outgoing):
                if not self.is_closed:
                    self._channel.send(event)
            elif isinstance(event, Finished):
                if caller := self._callers.get(event.call):
                    caller.put(event)
            elif isinstance(event, Progress | Notification):
                self._route(event)
            elif isinstance(event, Asked):
                self._ask(event)
            elif isinstance(event, Withdrawn):
                if cancel := self._questions.pop(event.asked, None):
                    cancel()
            elif isinstance(event, Fault):
                self._enqueue(self._callbacks, partial(self._on_fault, event.reason), event.reason)
            elif isinstance(event, Restart):
                self._channel.start()
            else:  # An HTTP request, or the abort of one. These go on while the client closes, to end its session.
                self._channel.send(event)
        if self._channel.source.deadline < self._timer_due:
            self._timer_due = self._channel.source.deadline
            self._timer.set()

    def tell(self, method: Callable[..., object], *arguments: object) -> None:
        """Calls a method of the protocol's from any thread, and acts on what follows."""

        def apply() -> None:
            method(*arguments)
            self.advance()

        self.waiting.soon(apply)

    def is_awaited(self, outgoing: Outgoing) -> bool:
        """False for what the client sends in the background, such as a subscription that it opens again."""
        return outgoing.call in self._callers if outgoing.call else bool(self._callers)

    def _route(self, event: Progress | Notification) -> None:
        if event.handler is None:
            return
        content = event.message if isinstance(event, Progress) else (event.method, event.params)
        if event.call in self._callers:
            self._enqueue(self._callers[event.call], event, content)
        else:
            self._enqueue(self._callbacks, event.deliver, content)

    def _enqueue(self, mailbox: Mailbox[Any], item: object, content: object) -> None:
        if len(mailbox.items) < BACKLOG and mailbox.size < BACKLOG_BYTES:
            mailbox.put(item, len(str(content)) if mailbox.items else 0)  # Most wait behind none, and are not measured.
        elif not self._has_dropped:
            self._has_dropped = True
            limit = f"{BACKLOG} notifications" if mailbox.size < BACKLOG_BYTES else f"{BACKLOG_BYTES} bytes"
            warn(f"A callback is {limit} behind the server. More are dropped while it is.")

    def _ask(self, asked: Asked) -> None:
        # A new task can be cancelled if the question is withdrawn. A new thread cannot, so the caller's own answers.
        if not self.waiting.is_async and asked.call in self._callers:
            self._questions[asked] = partial(self._callers[asked.call].discard, asked)
            self._callers[asked.call].put(asked)
        else:
            self._questions[asked] = self.waiting.spawn(self._answer, asked)

    async def _answer(self, asked: Asked) -> None:
        if asked not in self._questions:
            return
        try:
            if len(self._answering.difference(self._questions)) >= (limit := self.protocol.limits.questions):
                why = f"Too many questions: the limit is {limit} withdrawn ones that the client is still answering"
                raise RpcError(ErrorCode.INVALID_REQUEST, why)
            self._answering.add(asked)
            answer = await self.waiting.call(asked.deliver)
        except Exception as error:
            answer = error
        finally:
            self._questions.pop(asked, None)
            self._answering.discard(asked)
        self.protocol.answer(asked, answer)
        self.advance()

    async def _run_callbacks(self) -> None:
        _calling_back.set(self)
        try:
            while deliver := await self._callbacks.take():
                try:
                    await self.waiting.call(deliver)
                except Exception as error:
                    log_failure(error, "running a callback of the client")
        finally:
            self._callbacks_ended.set()

    async def _run_timer(self) -> None:
        while not self.is_closed:
            self._timer_due = self._channel.source.deadline
            await self._timer.wait(None if self._timer_due == math.inf else max(self._timer_due - monotonic(), 0))
            self.advance()
