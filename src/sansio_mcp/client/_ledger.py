"""The state of a connection, and of each piece of work on it.

A piece of work is written as a generator, its *flow*, which reads like blocking code. It asks its `Run`
for something (a response, an answer, a pause), and yields. The run resumes it with what came.
"""

from collections import deque
from collections.abc import Callable, Generator, Mapping
from math import inf
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeVar

from .._base.envelope import RequestId, notification
from .._base.errors import contain
from .._base.json import encode
from .._values.descriptions import Tool
from ._events import Asked, Event, Fault, Outgoing, Withdrawn
from ._settings import Options, ServerDescription, Settings

if TYPE_CHECKING:
    from ._calls import Call

_T = TypeVar("_T")
Flow = Generator[None, Any, _T]

NO_PARAMETERS: Mapping[str, str] = MappingProxyType({})
# Cancellation: a client must not cancel `initialize`. An old server is best sent nothing more about the probe.
_NEVER_CANCELLED = ("initialize", "server/discover")


class Plan:
    """A flow that has not started, and its arguments."""

    flow: Callable[..., Flow[Any]]
    given: tuple[Any, ...]


class Ledger:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.now = 0.0
        self.deadline = inf  # No later than the earliest time at which a run is due.
        self.ready: deque[Event] = deque()
        self.runnable: deque[tuple[Run, Any, BaseException | None]] = deque()

        self.revision: str | None = None
        self.server: ServerDescription | None = None
        self.session = 0
        self.is_open = False
        self.opening: Run | None = None
        self.was_probed = False  # Whether this opening has sent a probe that may kill the server.
        self.lost: Exception | None = None
        self.last_id = 0
        self.last_unreadable = ""

        self.runs: dict[Run, None] = {}
        self.requests: dict[int | None, Run] = {}
        self.questions: dict[Asked, Run] = {}
        self.answering: dict[RequestId, Run] = {}
        self.listens: dict[Run, dict[str, Any]] = {}
        self.subscribed: dict[str, None] = {}
        self.tools: dict[str, Tool] = {}  # As they were last listed.
        self.tools_have_changed = False

    def post(
        self, data: bytes, method: str | None, call: "Call[Any] | None" = None, cancels: Outgoing | None = None
    ) -> None:
        """Sends a message that gets no response."""
        self.ready.append(Outgoing(data, None, method, self.revision, call, None, NO_PARAMETERS, cancels, self.session))

    def end_opening(self, value: Any, error: BaseException | None) -> None:
        self.opening = None

    def report(self, reason: str) -> None:
        self.ready.append(Fault(reason))

    def wake_by(self, time: float) -> None:
        if time < self.deadline:
            self.deadline = time

    def wake(self) -> None:
        """Attends to the runs that are due, and finds the next deadline."""
        self.deadline = inf
        for run in list(self.runs):
            if run in self.runs and not run.pauses:
                run.check_time()


class Run:
    """One flow under way, with its clock: a call, or work that the client does by itself."""

    # Most runs never change these, so they cost nothing to set up.
    awaited: Outgoing | None = None
    asked: Asked | None = None
    received_bytes = 0
    pauses = 0
    _paused_at = 0.0
    _timeout = _max_timeout = _silent_until = _ends_at = _alarm = inf

    def __init__(self, ledger: Ledger, call: "Call[Any] | None", flow: Callable[..., Flow[Any]], *given: Any) -> None:
        self.ledger = ledger
        self.call = call
        self.options: Options = {} if call is None else call.options
        self.waiters: list[Callable[[Any, BaseException | None], object]] = []
        self._flow = flow(self, *given)
        ledger.runs[self] = None
        ledger.runnable.append((self, None, None))

    # Moving on

    def resume(self, value: Any = None, error: BaseException | None = None) -> None:
        """Runs the flow until it next waits. What it waited for is awaited no more."""
        if self not in self.ledger.runs:
            return
        self._stop_waiting()
        try:
            self._flow.send(value) if error is None else self._flow.throw(error)
        except StopIteration as stop:
            del self.ledger.runs[self]
            self.settle(stop.value, None)
        except BaseException as failure:
            del self.ledger.runs[self]
            self.settle(None, failure)
            if failure is not error and not isinstance(failure, Exception):
                raise

    def resume_soon(self, value: Any = None, error: BaseException | None = None) -> None:
        """The same, for use inside another flow."""
        self.ledger.runnable.append((self, value, error))

    def settle(self, value: Any, error: BaseException | None) -> None:
        """Gives the outcome to whatever waits for it."""
        waiters, self.waiters = self.waiters, []
        for waiter in waiters:
            waiter(value, error)

    def abort(self, error: BaseException, reason: str | None = None) -> None:
        """Ends the flow wherever it is. With a reason, the server is told."""
        if self not in self.ledger.runs:
            return
        del self.ledger.runs[self]
        if reason is not None:
            self.cancel_request(reason)
            if self.call is not None and isinstance(cleanup := self.call.cleanup, Plan):
                self.call.cleanup = None
                Run(self.ledger, cleanup, cleanup.flow, *cleanup.given).start_clock(self._timeout, self._timeout)
        if self.asked is not None:
            self.ledger.ready.append(Withdrawn(self.asked))
        self._stop_waiting()
        try:
            self._flow.close()
        except Exception as failure:
            contain(failure, "stopping the steps of a call")
        self.settle(None, error)

    def cancel_request(self, reason: str) -> None:
        request = self.awaited
        # An id means nothing in a later session.
        if request and request.method not in _NEVER_CANCELLED and request.session == self.ledger.session:
            method = "notifications/cancelled"
            params = encode({"requestId": request.id, "reason": reason})
            self.ledger.post(notification(method, params), method, self.call, request)

    def _stop_waiting(self) -> None:
        self._alarm = inf
        if self.awaited is not None:
            del self.ledger.requests[self.awaited.id]
            self.awaited = None
        if self.asked is not None:
            del self.ledger.questions[self.asked]
            self.asked = None

    # What a flow can wait for

    def send(self, request: Outgoing) -> None:
        self.awaited = request
        self.ledger.requests[request.id] = self
        self.ledger.ready.append(request)

    def ask(self, asked: Asked) -> None:
        self.asked = asked
        self.ledger.questions[asked] = self
        self.ledger.ready.append(asked)

    def set_alarm(self, seconds: float) -> None:
        """The flow is resumed with None after this time, unless something else resumes it first."""
        self._alarm = self._time() + seconds
        self.ledger.wake_by(self._alarm)

    # The clock

    def start_clock(self, timeout: float, max_timeout: float) -> None:
        self._timeout, self._max_timeout = timeout, max_timeout
        self._silent_until, self._ends_at = self.ledger.now + timeout, self.ledger.now + max_timeout
        self.ledger.wake_by(min(self._silent_until, self._ends_at))

    def extend(self, seconds: float = 0.0) -> None:
        """Starts the timeout again, this long from now."""
        self._silent_until = self._time() + seconds + self._timeout
        self.ledger.wake_by(self._silent_until)

    def pause(self) -> None:
        self._paused_at = self._time()
        self.pauses += 1

    def unpause(self) -> None:
        self.pauses -= 1
        if not self.pauses:
            paused_for = self.ledger.now - self._paused_at
            self._silent_until += paused_for
            self._ends_at += paused_for
            self._alarm += paused_for
            self.ledger.wake_by(min(self._silent_until, self._ends_at, self._alarm))

    def check_time(self) -> None:
        ledger = self.ledger
        if ledger.now >= min(self._silent_until, self._ends_at):
            self.abort(TimeoutError(self._why_late()), "The client stopped waiting")
        elif ledger.now >= self._alarm:
            self.resume_soon()
        ledger.wake_by(min(self._silent_until, self._ends_at, self._alarm) if self in ledger.runs else inf)

    def _time(self) -> float:
        return self._paused_at if self.pauses else self.ledger.now

    def _why_late(self) -> str:
        if self is self.ledger.opening:
            why = f"The server did not start within {self._timeout:g} s. Raise startup_timeout if it needs longer."
        elif self._silent_until <= self._ends_at:
            why = f"The server did not answer within {self._timeout:g} s. Raise timeout if it needs longer."
        else:
            why = f"The server did not finish within {self._max_timeout:g} s. Raise max_timeout if it needs longer."
        return f"{why} {self.ledger.last_unreadable}".rstrip()
