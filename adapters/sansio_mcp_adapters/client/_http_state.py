"""Streamable HTTP, which falls back to the old HTTP+SSE, as a state machine. No I/O."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from sansio_mcp.client import Event, Fault, InvalidResult, Outgoing, Protocol

from . import _http_rules as rules
from ._event_stream import EventStream, too_long
from ._http_exchange import LINGER_SECONDS, Abort, Exchange, Flow, HttpRequest, Scheduler
from ._http_rules import EVENT_STREAM

_NOTICE_SECONDS = 30.0  # For the server to accept a message that has no answer.
_CLOSING_SECONDS = 2.0
_POLL_SECONDS = 1.0  # An empty GET stream with a `retry` this long is no failure: the server wants to be polled.
_PING_SECONDS = 5.0
_NOTICES = 256  # Being sent at once, beyond which the server's own requests go unanswered.
_PING = b'{"jsonrpc":"2.0","id":"check","method":"ping"}'


class HttpRules:
    """Carries the messages of a `Protocol(http=True)` to a URL. It does no I/O, and is for one thread at a time.

    Use its `events`, `deadline` and `close` in place of the protocol's. `headers` go with every request.
    `is_awaited` says whether a caller is waiting for a message: only then may it lead a person to sign in.
    """

    is_closed: bool
    """Whether `close` has done its work, which takes 4 seconds at most."""

    def __init__(
        self,
        url: str,
        protocol: Protocol,
        *,
        headers: Mapping[str, str] | None = None,
        is_awaited: Callable[[Outgoing], bool] = bool,
    ) -> None:
        self._url, self._protocol, self._is_awaited = url, protocol, is_awaited
        self._headers = rules.checked(headers or {})
        self._scheduler = Scheduler()
        self._session_id: str | None = None
        self._endpoint: str | None = None  # Where to POST, on the old transport.
        self._held: list[Outgoing] | None = None  # While the handshake's last message is on its way.
        self._posts: dict[Outgoing, Exchange] = {}
        self._notices: set[Outgoing] = set()  # Those of the posts that have no answer, until they are accepted.
        self._listener: Exchange | None = None  # The stream that belongs to no request.
        self._listener_events = 0
        self._is_closing = self.is_closed = False

    @property
    def deadline(self) -> float:
        """The time by which `events` must be called again, or `math.inf`."""
        return min(self._protocol.deadline, min(self._scheduler.timers.values(), default=math.inf))

    def events(self, now: float) -> Iterator[Event | HttpRequest | Abort]:
        """Yields the protocol's events, with `HttpRequest` and `Abort` in place of `Outgoing`."""
        scheduler = self._scheduler
        scheduler.now, timers = now, scheduler.timers
        while True:
            for event in self._protocol.events(now):
                if isinstance(event, Outgoing):
                    self._send(event)
                else:
                    yield event
            if scheduler.ready:
                yield scheduler.ready.popleft()
            elif scheduler.inputs:
                scheduler.inputs.popleft()()
            elif due := next((function for function, time in timers.items() if time <= now), None):
                del timers[due]
                due()
            else:
                return

    def close(self) -> None:
        """Fails every call, and ends the session. Go on taking events until `is_closed`."""
        if not self._is_closing:
            self._is_closing = True
            self._protocol.close()
            self._scheduler.inputs.append(self._end_session_soon)

    def _end_session_soon(self) -> None:
        self._scheduler.call_within(_CLOSING_SECONDS if self._notices or self._held else 0, self._end_session)

    def _end_session(self) -> None:
        def delete() -> Flow[None]:
            if rules.SESSION in headers:
                self._scheduler.call_within(_CLOSING_SECONDS, exchange.end)
                with suppress(Exception):  # The client is leaving, whatever the server says.
                    yield from exchange.open("DELETE", self._url, headers)

        def ended() -> None:
            self.is_closed = True

        headers = self._session_headers()
        self._forget_session()
        for each in list(self._posts.values()):
            each.end()
        exchange = Exchange(self._scheduler, ended, mcp_url=self._url, may_sign_in=False)
        exchange.start(delete())

    def _session_headers(self) -> dict[str, str]:
        return self._headers | rules.session_headers(self._protocol.revision, self._session_id)

    def _forget_session(self) -> None:
        if self._listener is not None:
            self._listener.end()
        self._session_id = self._endpoint = self._listener = self._held = None

    def _send(self, outgoing: Outgoing) -> None:
        if outgoing.cancels is not None:
            if self._held and outgoing.cancels in self._held:
                return self._held.remove(outgoing.cancels)
            if given_up := self._posts.get(outgoing.cancels):
                given_up.end()
            if rules.is_stateless(outgoing):  # There, closing the stream is the cancellation.
                return
        if rules.opens(outgoing):
            self._forget_session()
            for earlier, exchange in self._posts.items():
                if earlier.id is not None and not self._protocol.awaits(earlier):
                    exchange.linger()
        if outgoing.method is None and len(self._notices) + len(self._held or ()) >= _NOTICES:
            return
        if self._held is not None:
            return self._held.append(outgoing)
        if outgoing.method == "notifications/initialized":
            self._held = []
        if outgoing.id is None:
            self._notices.add(outgoing)
        self._start_post(outgoing)

    def _start_post(self, outgoing: Outgoing) -> None:
        def ended() -> None:
            if self._posts.get(outgoing) is exchange:  # On the old transport, `initialize` is posted twice.
                del self._posts[outgoing]
            self._notices.discard(outgoing)

        may_sign_in, untimed = outgoing.cancels is None and self._is_awaited(outgoing), partial(self._untimed, outgoing)
        exchange = Exchange(self._scheduler, ended, mcp_url=self._url, may_sign_in=may_sign_in, untimed=untimed)
        self._posts[outgoing] = exchange
        exchange.start(self._post(exchange, outgoing))

    @contextmanager
    def _untimed(self, outgoing: Outgoing) -> Iterator[None]:
        self._protocol.pause(outgoing)
        try:
            yield
        finally:
            self._protocol.resume(outgoing)

    def _post(self, exchange: Exchange, outgoing: Outgoing) -> Flow[None]:
        try:
            own = rules.checked((outgoing.call and outgoing.call.options.get("headers")) or {})
            headers = self._headers | own | rules.session_headers(outgoing.revision, self._session_id)
            if outgoing.id is None or self._endpoint is not None:
                yield from self._hand_over(exchange, outgoing, headers)
            else:
                yield from self._request(exchange, outgoing, headers)
        except Exception as error:
            self._protocol.fail(outgoing, error)

    def _hand_over(self, exchange: Exchange, outgoing: Outgoing, headers: dict[str, str]) -> Flow[None]:
        """Posts a message whose answer, if it has one, does not come in the response."""
        held = self._held if outgoing.method == "notifications/initialized" else None
        try:
            headers = headers | rules.post_headers(outgoing)
            timeout = _NOTICE_SECONDS if outgoing.id is None else None
            yield from exchange.open("POST", self._endpoint or self._url, headers, outgoing.data, timeout)
            if exchange.status >= 400:
                raise exchange.error((yield from exchange.read_up_to()))
        except Exception:
            self._end_notice(outgoing, held)
            raise
        if held is not None and held is self._held and self._endpoint is None and not self._is_closing:
            # Calls wait a little for the stream: what the server announces before it is open is lost.
            self._scheduler.call_within(LINGER_SECONDS, opened := partial(self._end_notice, outgoing, held))
            self._listener = Exchange(self._scheduler, mcp_url=self._url, may_sign_in=False)
            self._listener.start(self._listen(self._listener, opened))
        else:
            self._end_notice(outgoing, held)
        exchange.linger()
        with suppress(ConnectionError):
            yield from exchange.read_up_to()

    def _end_notice(self, notice: Outgoing, held: list[Outgoing] | None) -> None:
        """Sends what was held back for it, if the session is still the same."""
        if held is not None and held is self._held:
            self._held = None
            for outgoing in held:
                if outgoing.id is None or self._protocol.awaits(outgoing):
                    self._send(outgoing)
        self._notices.discard(notice)
        if self._end_session in self._scheduler.timers:
            self._end_session_soon()

    def _request(self, exchange: Exchange, outgoing: Outgoing, headers: dict[str, str]) -> Flow[None]:
        yield from exchange.open("POST", self._url, headers | rules.post_headers(outgoing), outgoing.data)
        status, response_headers = exchange.status, exchange.headers
        if status >= 400:
            return (yield from self._take_refusal(exchange, outgoing, headers))
        if outgoing.method == "initialize":
            self._session_id = rules.session_id(response_headers)
            headers = headers | rules.session_headers(None, self._session_id)
        if rules.media_type(response_headers) == EVENT_STREAM:
            return (yield from self._follow(exchange, outgoing, headers))
        limit = self._protocol.limits.message_bytes
        if len(body := (yield from exchange.read_up_to(limit))) > limit:
            raise too_long(limit)
        if body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[")):
            if not (yield from self._renews_session(exchange, outgoing, headers, body)):
                self._protocol.receive_message(body, outgoing)
            yield from exchange.let_protocol_run()
        if self._protocol.awaits(outgoing):
            error = rules.http_error(status, response_headers, body, ", but with no answer to the request")
            self._protocol.fail(outgoing, error, refused=True)

    def _take_refusal(self, exchange: Exchange, outgoing: Outgoing, headers: dict[str, str]) -> Flow[None]:
        body = yield from exchange.read_up_to()
        status, error = exchange.status, exchange.error(body)
        if rules.SESSION in headers and status == 404:
            return self._protocol.session_lost(outgoing, error)
        if (yield from self._renews_session(exchange, outgoing, headers, body)):
            return
        if rules.is_answer(outgoing, status, body) and not (rules.SESSION in headers and status == 400):
            self._protocol.receive_message(body, outgoing)
        elif outgoing.method == "initialize" and status in (400, 404, 405):  # It may speak the old transport.
            with suppress(ConnectionError):  # If this fails too, the POST's error says more.
                yield from exchange.open_stream(self._url, headers)
                yield from self._read_events(exchange, self._event_stream(), outgoing, headers)
        if exchange is not self._listener:
            self._protocol.fail(outgoing, error, refused=status not in rules.ABOUT_THE_CALLER)

    def _renews_session(
        self, exchange: Exchange, outgoing: Outgoing, headers: dict[str, str], message: bytes
    ) -> Flow[bool]:
        """Some servers report a lost session with an error in place of a 404.

        A tool may have sessions of its own, and must not run twice. So it is believed only if a ping gets it too.
        """
        if rules.SESSION not in headers or outgoing.method == "initialize":
            return False
        if not rules.blames_session(exchange.status, message):
            return False
        error = exchange.error(message)
        with suppress(ConnectionError):
            yield from exchange.open("POST", self._url, headers | rules.post_headers(outgoing), _PING, _PING_SECONDS)
            answer = yield from exchange.read_up_to()
            if rules.media_type(exchange.headers) == EVENT_STREAM:
                answer = b"".join(data for _, data in self._event_stream().feed(answer))
            if exchange.status == 404 or rules.blames_session(exchange.status, answer):
                self._protocol.session_lost(outgoing, error)
                return True
        return False

    def _follow(self, exchange: Exchange, outgoing: Outgoing, headers: dict[str, str]) -> Flow[None]:
        """Reads a request's stream until it is answered. The request itself is never sent again: it may have run."""
        stream, backoff = self._event_stream(), rules.Backoff()
        is_open = True
        while True:
            began, last_id = self._scheduler.now, stream.last_id
            error = ConnectionError("The server ended its response before it had answered.")
            try:
                if not is_open:
                    yield from exchange.open_stream(self._url, headers, stream.last_id)
                yield from self._read_events(exchange, stream, outgoing, headers)
                is_sound = bool(stream.retry)  # The server wants to be polled. The call's timeout bounds that.
            except ConnectionError as broken:
                if not rules.is_transient(broken):
                    raise
                error, is_sound = broken, False
            yield from exchange.let_protocol_run()
            if not self._protocol.awaits(outgoing):
                return
            is_sound = is_sound or stream.last_id != last_id
            delay = backoff.delay(stream.retry, is_sound, self._scheduler.now - began, error)
            if delay is None or not stream.last_id or rules.is_stateless(outgoing):
                raise error
            yield from exchange.sleep(delay)
            is_open = False

    def _listen(self, exchange: Exchange, opened: Callable[[], None]) -> Flow[None]:
        """The GET stream of the handshake revisions. A server need not offer it, so a refusal is no error."""
        headers = self._session_headers()
        stream, backoff = self._event_stream(), rules.Backoff()
        was_offered = False
        while True:
            began, events, is_polled, failure = self._scheduler.now, self._listener_events, False, None
            try:
                yield from exchange.open_stream(self._url, headers, stream.last_id)
                was_offered = True
                opened()
                yield from self._read_events(exchange, stream, None, headers)
                is_polled = (stream.retry or 0) >= _POLL_SECONDS
            except InvalidResult as error:
                self._report(str(error))
                stream = self._event_stream()  # To resume would lead into the same event.
            except Exception as error:
                opened()
                if not rules.is_transient(failure := error):
                    if was_offered:
                        self._report(f"The server's GET stream is closed, so notifications are missed. {error}")
                    return
            is_sound = is_polled or self._listener_events > events
            if (delay := backoff.delay(stream.retry, is_sound, self._scheduler.now - began, failure)) is None:
                return self._report("The server's GET stream keeps failing. Its notifications will be missed.")
            yield from exchange.sleep(delay)

    def _read_events(
        self, exchange: Exchange, stream: EventStream, origin: Outgoing | None, headers: dict[str, str]
    ) -> Flow[None]:
        stream.restart()
        try:
            while chunk := (yield from exchange.read()):
                for kind, data in stream.feed(chunk):
                    self._listener_events += exchange is self._listener
                    if kind == b"message":
                        if not (origin and (yield from self._renews_session(exchange, origin, headers, data))):
                            self._protocol.receive_message(data, origin)
                    elif kind == b"endpoint" and origin is not None and rules.opens(origin):
                        self._use_old_transport(exchange, data.decode(errors="replace"), origin)
                        origin = None
                yield from exchange.let_protocol_run()
                if origin is not None and not self._protocol.awaits(origin):
                    exchange.linger()
        except (ConnectionError, InvalidResult) as error:
            self._end_old_transport(exchange, ConnectionError(str(error)))
            raise
        self._end_old_transport(exchange, ConnectionError("The server ended its event stream."))

    def _use_old_transport(self, exchange: Exchange, reference: str, opening: Outgoing) -> None:
        """From now on this stream carries all that the server says, and messages are posted to its endpoint."""
        endpoint = rules.within_origin(self._url, reference.strip())
        if endpoint is not None and opening.method == "initialize":
            self._endpoint, self._listener = endpoint, exchange
            return self._start_post(opening)
        # A probe that ends here is followed by `initialize`, which opens a stream of its own.
        why = f"its endpoint {reference[:300]!r} is outside of its origin" if endpoint is None else "has no probe"
        error = ConnectionError(f"The server speaks the old HTTP+SSE transport, and {why}.")
        self._protocol.fail(opening, error, refused=True)
        self._scheduler.inputs.appendleft(exchange.end)

    def _end_old_transport(self, exchange: Exchange, error: ConnectionError) -> None:
        if self._endpoint is not None and exchange is self._listener:
            self._protocol.connection_lost(error)

    def _event_stream(self) -> EventStream:
        return EventStream(self._protocol.limits.message_bytes)

    def _report(self, reason: str) -> None:
        self._scheduler.ready.append(Fault(reason))
