"""The client's end of one connection: calls and bytes in, events out."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

from .._base.errors import ErrorCode, LocalProtocolError, RpcError, excerpt, internal_error
from .._base.framing import Lines
from .._base.json import JsonObject
from .._base.wire_log import wire_log
from .._values.descriptions import ServerInfo
from .._wire.codec import to_wire
from .._wire.meta import LogLevel
from .._wire.revisions import ALL_REVISIONS
from .._wire.schemas import Validator, default_validator
from ._calls import AnswerCallback, Call, Notification, PlannedCall
from ._errors import Cancelled, SessionLost
from ._events import Asked, Event, Finished, Observer, Outgoing, Restart
from ._flows import FLOWS
from ._opening import NEWEST_WITH_HANDSHAKE, reopen
from ._reading import Reader
from ._settings import Extension, Limits, ServerDescription, Settings
from ._state import Run, State

_T = TypeVar("_T")
_MAX_TIMEOUT = float(3600)  # Told from a caller's 3600.0 by identity, and Python may share equal literals.
_DEFAULT_LIMITS = Limits()


class Protocol:
    """The client's end of one connection. It does no I/O, keeps no time, and is for one thread at a time.

    Its methods only store what they are told. The work is done in `events(now)`, so call that after any of them.

    Without `revision`, it finds the server's. It never calls `answer` or `on_notification` itself: events
    carry them. With `answer`, it declares every capability, unless `capabilities` says otherwise.
    Each observer is called with each call as it starts, and may return a function to call with its `Finished`.
    Timeouts are in seconds, and `math.inf` turns one off. With `fill_defaults`, an accepted form gets the
    defaults of the fields that were left out. With `http`, each `Outgoing` says what its headers repeat.
    With `replace_surrogates`, each lone surrogate in the server's text becomes U+FFFD, so that UTF-8 can encode it.
    """

    def __init__(
        self,
        *,
        info: ServerInfo | None = None,
        revision: str | None = None,
        answer: AnswerCallback | None = None,
        on_notification: Callable[[Notification], object] | None = None,
        capabilities: JsonObject | None = None,
        log_level: LogLevel | None = None,
        extensions: Iterable[Extension] = (),
        observers: Iterable[Observer] = (),
        timeout: float = 60.0,
        max_timeout: float = _MAX_TIMEOUT,
        startup_timeout: float = 120.0,
        probe_timeout: float = 5.0,
        check_results: bool = True,
        fill_defaults: bool = True,
        validator: Validator = default_validator,
        limits: Limits = _DEFAULT_LIMITS,
        http: bool = False,
        replace_surrogates: bool = False,
    ) -> None:
        if revision not in (None, *ALL_REVISIONS):
            raise ValueError(f"revision must be one of {ALL_REVISIONS}, or None to find the server's: {revision!r}.")
        if not isinstance(limits, Limits):
            raise TypeError(f"A client's limits are a sansio_mcp.client.Limits, not {limits!r}.")
        for extension in (extensions := tuple(extensions)):
            if not isinstance(extension, Extension):
                raise TypeError(f"A client's extension is a sansio_mcp.client.Extension, not {type(extension)!r}.")
        if max_timeout is _MAX_TIMEOUT:  # One that was given is honoured, even below `timeout`.
            max_timeout = max(max_timeout, _seconds("timeout", timeout))
        settings = Settings(
            info={"name": "sansio-mcp", "version": "1"} if info is None else to_wire(info),
            revision=revision,
            answer=answer,
            on_notification=on_notification,
            capabilities=capabilities,
            log_level=log_level,
            extensions=extensions,
            timeout=_seconds("timeout", timeout),
            max_timeout=_seconds("max_timeout", max_timeout),
            startup_timeout=_seconds("startup_timeout", startup_timeout),
            # It leaves time for the handshake that follows a probe that gets no answer.
            probe_timeout=min(_seconds("probe_timeout", probe_timeout), startup_timeout / 2),
            check_results=check_results,
            fill_defaults=fill_defaults,
            validator=validator,
            limits=limits,
            http=http,
            replace_surrogates=replace_surrogates,
            observers=tuple(observers),
        )
        for callback in answer, on_notification, *settings.observers:
            if not (callback is None or callable(callback)):
                raise TypeError(f"answer, on_notification and each observer are functions, not {callback!r:.100}.")
        self._state = State(settings, FLOWS)
        self._reader = Reader(self._state)
        self._lines = Lines(limits.message_bytes)
        self._inputs: deque[tuple[Any, ...]] = deque()  # Each is a function and its arguments.
        self._runs: dict[Call[Any], Run | None] = {}
        self._paused: dict[Outgoing, Run] = {}
        self._closed: Exception | None = None

    @property
    def revision(self) -> str | None:
        """The revision in use, once it is known."""
        return self._state.revision or self._state.settings.revision

    @property
    def server(self) -> ServerDescription | None:
        """What the server said of itself. It is never asked if `revision="2026-07-28"` was given."""
        return self._state.server

    @property
    def limits(self) -> Limits:
        """The caps on what the server sends."""
        return self._state.settings.limits

    @property
    def deadline(self) -> float:
        """The time by which `events` must be called again, or `math.inf`. It may be earlier than it need be."""
        return self._state.deadline

    def events(self, now: float) -> Iterator[Event]:
        """Yields what the stored input and the time amount to. `now` is in seconds, from any steady clock."""
        state, inputs = self._state, self._inputs
        ready, runnable = state.ready, state.runnable
        state.now = now
        while True:
            if ready:
                event = ready.popleft()
                if wire_log and isinstance(event, Outgoing):
                    wire_log("client ->", event.data)
                yield event
            elif runnable:
                run, value, error = runnable.popleft()
                run.resume(value, error)
            elif (line := self._lines.take()) is not None:
                self._reader.read(line)
            elif inputs:
                function, *arguments = inputs.popleft()
                function(*arguments)
            elif state.now >= state.deadline:  # Last, so that an answer that is already here is not late.
                state.wake()
            else:
                return

    def send(self, outgoing: Outgoing) -> bytes:
        """The bytes to write to a stream for this message."""
        return outgoing.data + b"\n"

    # Calls

    def start(self, call: Call[_T]) -> Call[_T]:
        """Starts a call, and returns it. One `Finished` event follows, sooner or later."""
        if not isinstance(call, PlannedCall):
            raise LocalProtocolError(f"Start a Call, such as Call.list_tools(), not {call!r:.100}.")
        if call in self._runs:
            raise LocalProtocolError(f"{call!r} is already under way. Make a new Call for each start.")
        settings, options = self._state.settings, call.options
        timeout, total = options.get("timeout"), options.get("max_timeout")
        longest = settings.max_timeout if timeout is None else max(settings.max_timeout, _seconds("timeout", timeout))
        timeout = settings.timeout if timeout is None else timeout
        total = longest if total is None else _seconds("max_timeout", total)
        on_finish = settings.observers and [observer(call) for observer in settings.observers]
        self._runs[call] = None
        self._inputs.append((self._start, call, timeout, total, on_finish))
        return call

    def _start(self, call: PlannedCall[Any], timeout: float, max_timeout: float, on_finish: Iterable[Any]) -> None:
        if self._closed is not None:
            return self._finish(call, on_finish, None, self._closed.with_traceback(None))
        self._runs[call] = run = self._state.start(call, timeout, max_timeout)
        run.waiters.append(partial(self._finish, call, on_finish))

    def _finish(self, call: Call[Any], on_finish: Iterable[Any], value: Any, error: BaseException | None) -> None:
        run = self._runs.pop(call)
        finished = Finished(call, value, error, request_id=run.first_id if run else None, revision=self._state.revision)
        self._state.ready.append(finished)
        for callback in on_finish:
            try:
                if callback is not None:
                    callback(finished)
            except Exception as failure:
                internal_error(failure, "telling an observer how a call ended")

    def cancel(self, call: Call[Any], error: BaseException | None = None) -> None:
        """Gives a call up, and tells the server. It finishes with `error` or `Cancelled`, unless it has finished."""
        self._inputs.append((self._cancel, call, error or Cancelled("The call was cancelled")))

    def _cancel(self, call: Call[Any], error: BaseException) -> None:
        if run := self._runs.get(call):
            run.abort(error, "The client cancelled it")

    def answer(self, asked: Asked, answer: object) -> None:
        """Answers a question with an `Answer` or its JSON. An exception fails the call that it belongs to.

        On a revision with a handshake, an `RpcError` goes to the server instead, which decides how the call ends.
        """
        self._inputs.append((self._answer, asked, answer))

    def _answer(self, asked: Asked, answer: object) -> None:
        if run := self._state.questions.get(asked):
            run.resume(error=answer) if isinstance(answer, BaseException) else run.resume(answer)

    # What a transport tells it

    def receive_bytes(self, data: bytes | bytearray | memoryview) -> None:
        """Stores bytes of a stream of lines, split anywhere. `b""` means that the connection is lost."""
        if data := _as_bytes(data):
            self._inputs.append((self._lines.store, data))
        else:
            self.connection_lost(ConnectionError("The server closed the connection"))

    def receive_message(self, data: bytes | bytearray | memoryview, origin: Outgoing | None = None) -> None:
        """Stores one whole message. Over HTTP, `origin` is the request in whose response it came."""
        self._inputs.append((self._reader.read, _as_bytes(data), origin))

    def awaits(self, outgoing: Outgoing) -> bool:
        """Whether this is a request whose response is still wanted."""
        return outgoing.id in self._state.requests

    def fail(self, outgoing: Outgoing, error: Exception, *, refused: bool = False) -> None:
        """Says that a message was not delivered, or that its response will never come. Only its call fails.

        `refused` means that the server turned it down, as an old one does the probe, and is no network failure.
        If the error has an HTTP `status` or `retry_after` seconds, they decide whether and when a task is polled again.
        """
        if refused and outgoing.method == "server/discover" and outgoing.call is None:
            error = RpcError(ErrorCode.METHOD_NOT_FOUND, str(error))
        self._inputs.append((self._fail, outgoing, error))

    def _fail(self, outgoing: Outgoing, error: Exception) -> None:
        if run := self._state.requests.get(outgoing.id):
            run.resume(error=error)
        elif outgoing.id is None and self._state.may_report():
            self._state.report(f"Could not send {outgoing.method or 'an answer'}: {excerpt(str(error), 300)}")

    def session_lost(self, outgoing: Outgoing | None, error: Exception) -> None:
        """Says that the server has forgotten the session, and so refused this message, if one is given.

        One new handshake serves all the calls. A request is sent once more, and the next time fails with `error`.
        """
        self._inputs.append((self._renew, outgoing, error))

    def _renew(self, outgoing: Outgoing | None, error: Exception) -> None:
        state = self._state
        # Only a request or the lack of one starts a handshake. If `initialized` did, that could go on for ever.
        if outgoing is not None and outgoing.id is None:
            return self._fail(outgoing, error)
        if state.is_open and (outgoing is None or outgoing.session == state.session):
            reopen(state)
        if outgoing is not None:
            self._fail(outgoing, SessionLost(error))

    def pause(self, outgoing: Outgoing) -> None:
        """Stops the clock of a request's call until `resume`: while the user signs in, say."""
        self._inputs.append((self._pause, outgoing))

    def _pause(self, outgoing: Outgoing) -> None:
        if (run := self._state.requests.get(outgoing.id)) and outgoing not in self._paused:
            self._paused[outgoing] = run
            run.pause()

    def resume(self, outgoing: Outgoing) -> None:
        """Starts the clock that `pause` stopped."""
        self._inputs.append((self._resume, outgoing))

    def _resume(self, outgoing: Outgoing) -> None:
        if run := self._paused.pop(outgoing, None):
            run.unpause()

    def connection_lost(self, error: Exception, *, can_restart: bool = False) -> None:
        """Fails every call with `error`, now and until `Call.reconnect()`.

        But if the transport `can_restart` its server, and the probe may have killed that, `Restart` follows.
        """
        self._inputs.append((self._lines.store, b"\n"))  # The last line may lack its ending.
        self._inputs.append((self._lose, error, can_restart))

    def _lose(self, error: Exception, can_restart: bool) -> None:
        state = self._state
        if can_restart and state.opening is not None and state.was_probed:
            state.ready.append(Restart())
            reopen(state, NEWEST_WITH_HANDSHAKE)
            return
        state.end_session(None if error is self._closed else error)
        state.lost = state.lost or error
        for run in list(state.runs):
            run.abort(error)

    def close(self) -> None:
        """Fails every call with a `ConnectionError`, now and for good. Nothing more is sent."""
        self._inputs.append((self._close,))

    def _close(self) -> None:
        self._closed = self._state.lost = ConnectionError("The client is closed")
        self._lose(self._closed, False)


def _seconds(name: str, value: float) -> float:
    if not (isinstance(value, int | float) and value >= 0):
        raise ValueError(f"{name} must be a number of seconds, or math.inf for no limit, not {value!r}.")
    return value


def _as_bytes(data: object) -> bytes:
    if not isinstance(data, (bytes, bytearray, memoryview)):
        raise LocalProtocolError(f"The engine receives bytes, not {type(data).__name__}. Encode text as UTF-8.")
    return bytes(data)
