"""Joins a `Protocol` to a transport, a clock and the callers who wait. Both clients are this, behind a thin face."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any, Generic, TypeVar, cast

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
from ._waiting import Waiting

_T = TypeVar("_T")

BACKLOG = 10_000
"""Events that may wait for a slow callback. Reading cannot pause instead: the callback may be waiting for a result."""


class Transport(ABC):
    """Moves messages. It hands what arrives to `session.protocol`, and then calls `session.advance()`."""

    @abstractmethod
    def start(self) -> None:
        """Starts its tasks. Called again when the protocol wants a fresh server."""

    @abstractmethod
    def send(self, outgoing: Outgoing) -> None:
        """Takes a message to send, and returns at once."""

    @abstractmethod
    async def close(self) -> None: ...


class Mailbox(Generic[_T]):
    """A queue with one reader."""

    def __init__(self, waiting: Waiting) -> None:
        self.items: deque[_T] = deque()
        self._arrival = waiting.signal()

    def put(self, item: _T) -> None:
        self.items.append(item)
        self._arrival.set()

    async def take(self) -> _T:
        while not self.items:
            await self._arrival.wait()
        return self.items.popleft()


def warn(reason: str) -> None:
    import logging  # Here, because start-up time counts.

    logging.getLogger("sansio_mcp").warning("%s", reason)


class Session:
    def __init__(
        self,
        protocol: Protocol,
        waiting: Waiting,
        make_transport: Callable[["Session"], Transport],
        on_fault: Callable[[str], object],
    ) -> None:
        self.protocol = protocol
        self.waiting = waiting
        self.is_closed = False
        self._on_fault = on_fault
        self._callers: dict[Call[Any], Mailbox[Finished | Progress | Notification | Asked]] = {}
        self._questions: dict[Asked, Callable[[], object] | None] = {}  # With how to cancel its task, if it has one.
        self._news: Mailbox[Callable[[], object] | None] = Mailbox(waiting)  # For callbacks outside of any call.
        self._has_dropped = False
        self._alarm = waiting.signal()
        self._alarm_time = math.inf
        self._closed = waiting.signal()
        self._transport = make_transport(self)

    async def open(self) -> None:
        try:
            self._transport.start()
            self.waiting.spawn(self._keep_time)
            self.waiting.spawn(self._deliver_news)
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
        return cast(_T, event.result())

    async def close(self) -> None:
        if self.is_closed:
            await self._closed.wait()
            self._closed.set()  # For the next who closes.
            return
        self.is_closed = True
        with self.waiting.shielded():
            try:
                self.protocol.close()
                self.advance()
                self._alarm.set()
                self._news.put(None)
                await self._transport.close()
            finally:
                self._closed.set()
                await self.waiting.finish()

    def advance(self) -> None:
        """Acts on whatever the protocol has to say. It never waits."""
        for event in self.protocol.events(monotonic()):
            match event:
                case Outgoing():
                    if not self.is_closed:
                        self._transport.send(event)
                case Finished():
                    if caller := self._callers.get(event.call):
                        caller.put(event)
                case Progress() | Notification():
                    self._route(event)
                case Asked():
                    self._ask(event)
                case Withdrawn():
                    if cancel := self._questions.pop(event.asked, None):
                        cancel()
                case Fault():
                    self.report(event.reason)
                case Restart():
                    self._transport.start()
        if self.protocol.deadline < self._alarm_time:
            self._alarm_time = self.protocol.deadline
            self._alarm.set()

    def is_awaited(self, outgoing: Outgoing) -> bool:
        """False for what the client sends in the background, such as a subscription that it opens again."""
        return outgoing.call in self._callers if outgoing.call else bool(self._callers)

    def report(self, reason: str) -> None:
        self._offer(self._news, partial(self._on_fault, reason))

    def _route(self, event: Progress | Notification) -> None:
        if event.handler is None:
            return
        if event.call in self._callers:
            self._offer(self._callers[event.call], event)
        else:
            self._offer(self._news, event.deliver)

    def _offer(self, mailbox: Mailbox[Any], item: object) -> None:
        if len(mailbox.items) < BACKLOG:
            mailbox.put(item)
        elif not self._has_dropped:
            self._has_dropped = True
            warn(f"A callback is {BACKLOG} notifications behind the server. More are dropped while it is.")

    def _ask(self, asked: Asked) -> None:
        # A task of its own can be cancelled if the question is withdrawn. A thread cannot, and the caller's is better.
        if not self.waiting.is_async and asked.call in self._callers:
            self._questions[asked] = None
            self._callers[asked.call].put(asked)
        else:
            self._questions[asked] = self.waiting.spawn(self._answer, asked)

    async def _answer(self, asked: Asked) -> None:
        if asked not in self._questions:
            return
        try:
            answer = await self.waiting.call(asked.deliver)
        except Exception as error:
            answer = error
        finally:
            self._questions.pop(asked, None)
        self.protocol.answer(asked, answer)
        self.advance()

    async def _deliver_news(self) -> None:
        while deliver := await self._news.take():
            try:
                await self.waiting.call(deliver)
            except Exception as error:
                log_failure(error, "running a callback of the client")

    async def _keep_time(self) -> None:
        while not self.is_closed:
            self._alarm_time = self.protocol.deadline
            await self._alarm.wait(None if self._alarm_time == math.inf else max(self._alarm_time - monotonic(), 0))
            self.advance()
