"""The rules of Streamable HTTP, for both eras, with no I/O. `asgi` and `wsgi` drive them; so can any web stack.

Make one `Endpoint`. For each request make an `Exchange`, and call in order: `admit`, `receive` for each piece
of the body, `start`, `respond` until it gives a response, `frame` while that continues, and always `close`.
Making it, and any step before `respond`, may raise `Answered`, whose response is then the whole answer.
"""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from attrs import evolve

from sansio_mcp import ALL_REVISIONS, Change, Peer, Protocol, Reply, RpcError, Server

from .._io.files import log_failure
from .._io.interrupts import is_interruption
from . import _auth, _headers, _responses
from ._auth import Forbidden, Unauthorized
from ._endpoint import Endpoint, Place, Settings
from ._headers import EVENT_STREAM, JSON
from ._responses import (
    HEADER_MISMATCH,
    INTERNAL_ERROR,
    INVALID_REQUEST,
    PARSE_ERROR,
    UNSUPPORTED_REVISION,
    Answered,
    Headers,
    Response,
)
from ._sessions import Session

__all__ = ["Answered", "Endpoint", "Exchange", "Response", "Settings"]

_STATELESS = frozenset(each for each in ALL_REVISIONS if each >= "2026-07-28")
_WITH_SESSIONS = frozenset(each for each in ALL_REVISIONS if each >= "2025-03-26") - _STATELESS
_WITHOUT_NULL_ID = frozenset(each for each in ALL_REVISIONS if each >= "2025-11-25")
_WITH_BATCHES = "2025-03-26"

_NO_SESSION = "The session is unknown or has ended: initialize again, without Mcp-Session-Id"


class Exchange:
    """One HTTP request. `headers` are named in lower case, with repeated ones joined by a comma."""

    server: Server
    """The caller's server, once admitted."""

    # Before the body

    def __init__(self, endpoint: Endpoint, method: str, path: str, headers: Mapping[str, str]) -> None:
        self._endpoint, self._method, self._headers = endpoint, method, headers
        self._stated = headers.get("mcp-protocol-version", "").strip() or None
        has_sessions = endpoint._sessions is not None and self._stated not in _STATELESS
        self._session_id = headers.get("mcp-session-id") if has_sessions else None
        self._common: Headers = []
        self._body = bytearray()
        self._protocol: Protocol | None = None
        self._revision: str | None = None  # Known once the engine has found a well-formed request in the body.
        self._forced_status: int | None = None
        self._place: Place | None = None
        self._caller: str | None = None
        self._session: Session | None = None
        self._wake: Callable[[], object] = bool
        self._stop_listening: Callable[[], object] = bool
        self._is_cancelled = self._has_woken_others = False
        self._check_origin()
        if method == "OPTIONS":
            raise Answered(Response(204, [*self._common, self._allow(), *_headers.PREFLIGHT], b""))
        if "/.well-known/" in path:  # Clients probe here, and must not take the endpoint for a document.
            if document := method in ("GET", "HEAD") and endpoint.auth and _auth.metadata(endpoint.auth, path):
                self._answer(_responses.whole(200, self._common, document))
            self._refuse(404, "There is no such document")
        if method != "POST" and (method not in ("GET", "DELETE") or self._session_id is None):
            self._refuse_method()
        place: Place = "streams" if method == "GET" else "requests"
        if not self._take(place) and not (place == "requests" and self._session_id and self._take("spare")):
            self._refuse(503, endpoint._places.no_room(place))

    def _check_origin(self) -> None:
        if not self._endpoint._serves_host(self._headers):
            self._refuse(403, "This Host is not served. The server's hosts= setting lists those that are")
        if (origin := self._headers.get("origin")) is not None:
            if not self._endpoint._allows_origin(origin := origin.lower()):
                self._refuse(403, "This Origin is not allowed. The server's origins= setting lists those that are")
            self._common = _headers.cors(origin)

    @property
    def headers(self) -> Mapping[str, str]:
        """For the hook: they are found by a name in any case."""
        return _auth.AnyCase(self._headers)

    def deny(self, error: BaseException) -> NoReturn:
        """Refuses the request, because the hook raised this. Ctrl-C and a task's cancellation are raised again."""
        if is_interruption(error):
            raise error
        auth = self._endpoint.auth
        if auth is None or not isinstance(error, Unauthorized | Forbidden):
            log_failure(error, "admitting a caller, who got 500. For 401, raise Unauthorized")
            self._refuse(500, "Internal error", INTERNAL_ERROR)
        status, reason = (401, "Unauthorized") if isinstance(error, Unauthorized) else (403, "Forbidden")
        self._common.append(("www-authenticate", _auth.challenge(auth, error, "authorization" in self._headers)))
        self._refuse(status, str(error)[:300] or reason)

    def admit(self, context: Any) -> None:
        """Takes what the hook returned (None where there is no hook), and checks the rest of the head."""
        endpoint = self._endpoint
        try:
            if endpoint.auth is not None:
                self._caller = _auth.caller(endpoint.auth, context)
            self.server = endpoint._server_for(context)
        except BaseException as error:
            self.deny(error)
        self._takes_json, self._takes_events = _headers.accepted(self._headers.get("accept", ""))
        if endpoint._sessions is not None and self._session_id is not None:
            self._join(endpoint._sessions._find(self._session_id, self._caller))
        if self._method == "POST":
            self._check_post()

    def _check_post(self) -> None:
        if not self._takes_json and not self._takes_events:
            self._refuse(406, f"Accept must allow {JSON} or {EVENT_STREAM}")
        if _headers.media_type(self._headers.get("content-type", "")) != JSON:
            self._refuse(415, f"Content-Type must be {JSON}")
        if self._headers.get("content-encoding", "identity").lower() != "identity":
            self._refuse(415, "The body must have no Content-Encoding")
        if (declared := self._headers.get("content-length", "")).isdecimal():
            self._check_size(float(declared))  # `int` refuses thousands of digits.

    def _join(self, session: Session | None) -> None:
        if session is None:
            self._refuse(404, _NO_SESSION)
        if refusal := self._refusal_of_revision():  # Before the engine can act on an answer or a cancellation.
            raise Answered(refusal)
        if self._method == "DELETE":
            session.end()
            for other in session.exchanges:
                other._cancel()
            raise Answered(Response(204, self._common, b""))
        if self._method == "GET":
            self._check_get()
            for other in session.exchanges:
                if other._method == "GET":  # A notice goes to one stream: the newest.
                    other._cancel()
        self._session = session
        session.exchanges.add(self)

    def _check_get(self) -> None:
        declared = (self.server.capabilities.get(name, {}) for name in ("tools", "prompts", "resources"))
        if self._endpoint._changes is None or not any(any(flags.values()) for flags in declared):
            self._refuse_method()  # A stream that can carry nothing hangs clients.
        if not self._takes_events:
            self._refuse(406, f"Accept must allow {EVENT_STREAM}")

    # The body

    def receive(self, data: bytes) -> None:
        """Takes a piece of a POST's body."""
        self._check_size(len(self._body) + len(data))
        self._body += data

    def _check_size(self, size: float) -> None:
        if size > (limit := self.server.limits.message_bytes):
            self.refuse_body(413, f"the message is over the limit of {limit} bytes")

    def refuse_body(self, status: int, why: str) -> NoReturn:
        """Refuses a body that cannot be read whole."""
        self._refuse(status, f"Parse error: {why}", PARSE_ERROR)

    def start(self) -> Protocol:
        """A `Protocol` that has received the body. Its events are the binding's to run."""
        if self._session is None:
            assumed = None if self._stated else min(_WITH_SESSIONS.intersection(self.server.revisions), default=None)
            self._peer = Peer(revision=assumed)
        elif self._session.has_ended:  # While the body was on its way.
            self._refuse(404, _NO_SESSION)
        else:
            self._peer = self._session.peer
        self._protocol = Protocol(
            self.server,
            caller=self._caller,
            revision=self._stated,
            screen=self._screen,
            peer=self._peer,
            replies_only=not self._takes_events,
        )
        if self._method == "POST":
            self._protocol.receive_message(self._body)
            self._body.clear()
        return self._protocol

    def _screen(self, revision: str, method: str, params: Mapping[str, Any]) -> None:
        self._revision = revision
        endpoint, stateless = self._endpoint, revision in _STATELESS
        if problem := _headers.mismatch(self._headers, self.server, method, params, required=stateless):
            self._reject(400, f"Header mismatch: {problem}", HEADER_MISMATCH)
        if self._place == "spare" and not self._take("requests"):
            self._reject(503, endpoint._places.no_room("requests"))
        if method == "subscriptions/listen" and stateless:
            if not self._takes_events:
                self._reject(406, f"Accept must allow {EVENT_STREAM}")
            if not self._take("streams"):
                self._reject(503, endpoint._places.no_room("streams"))
        opens_session = method == "initialize" and not stateless and self._session is None
        if opens_session and endpoint._sessions is not None and not endpoint._sessions._has_room():
            self._reject(503, f"The server is at its limit of {endpoint._sessions._limit} sessions")

    def _reject(self, status: int, message: str, code: int = INVALID_REQUEST) -> NoReturn:
        """Through the engine, which knows the request's id and its revision's codes."""
        self._forced_status = status
        raise RpcError(code, message)

    # The response

    def listen(self, on_change: Callable[[Change], object], wake: Callable[[], object]) -> None:
        """Call it once the body's events have been taken, and before any waiting.

        On a stream of notices, `on_change` gets each change to send, on the announcing thread.
        In a session, `wake` is called when another exchange may have given this one an event, or ended it.
        """
        self._wake = wake
        if self._place == "streams" and self._endpoint._changes is not None:
            self._stop_listening = self._endpoint._changes.listen(on_change)

    @property
    def is_over(self) -> bool:
        """Whether the protocol has nothing more to send."""
        if self._is_cancelled or self._protocol is None:
            return self._is_cancelled
        return self._method == "POST" and not self._protocol.in_flight and not self._protocol.waiting

    def respond(self, messages: list[bytes], reply: Reply | None, *, is_last: bool) -> Response | None:
        """The response, given the first messages to send and the last `Reply` among them. None: not yet."""
        if self._session is not None:
            if self._session.has_ended and is_last:
                return self._refusal(404, RpcError(INVALID_REQUEST, _NO_SESSION))
            self._wake_others(self._session)
        elif self._endpoint._sessions is not None and self._peer.initialized:
            self._common.append(("mcp-session-id", Session(self._endpoint._sessions, self._peer, self._caller).id))
        if not messages and self._method == "POST":
            if not is_last:
                return None
            if self._revision is None or not self._takes_events:  # Else a cancelled request: an empty stream.
                return self._refusal_of_revision() or _responses.whole(202, self._common, b"")
        if is_last and len(messages) == 1 and reply is not None:
            status = 200 if reply.error is None or messages[0].startswith(b"[") else self._status(reply.error)
            if self._takes_json or status != 200:
                return _responses.whole(status, self._common, messages[0])
        return _responses.stream(self._common, messages, continues=not is_last)

    def _wake_others(self, session: Session) -> None:
        """Unless the body was one request, it may have held an answer or a cancellation for one of them."""
        if not self._has_woken_others and self._revision in (None, _WITH_BATCHES):
            self._has_woken_others = True
            for other in session.exchanges:
                if other is not self and other._method == "POST":
                    other._wake()

    def _status(self, error: RpcError) -> int:
        if self._revision is None:
            return 400
        statuses = _responses.STATELESS_STATUSES if self._revision in _STATELESS else {}
        return self._forced_status or statuses.get(error.code, 200)

    def frame(self, messages: list[bytes]) -> bytes:
        """The next piece of a response that continues: these messages as events, or a comment if there are none."""
        return _responses.events(messages)

    def client_left(self) -> None:
        """On 2026-07-28 that cancels the work. On handshake revisions it does not, but no question can be asked."""
        if self._revision in _STATELESS or self._method == "GET":
            self._cancel()
        elif self._protocol is not None:
            self._protocol.receive_bytes(b"")

    def _cancel(self) -> None:
        self._is_cancelled = True
        if self._protocol is not None:
            self._protocol.close()
        self._wake()

    def close(self) -> None:
        """Cancels what is in flight, and frees all that the exchange held. Call it however the exchange ended."""
        if self._place is None:
            return
        self._stop_listening()
        self._wake = self._stop_listening = bool
        self._cancel()
        self._protocol = None  # It refers back to `_screen`, and a cycle would keep the body until a collection.
        self._take(None)
        if self._session is not None:
            self._session.exchanges.discard(self)
            self._session.touch()

    def _take(self, place: Place | None) -> bool:
        if has_room := self._endpoint._places.trade(self._place, place):
            self._place = place
        return has_room

    # Answers that need no engine

    def _refusal_of_revision(self) -> Response | None:
        """For what is no request. The engine checks the revision of those."""
        if self._stated is None or self._stated in self.server.revisions:
            return None
        supported = self.server.revisions[::-1]
        code = UNSUPPORTED_REVISION if supported[0] in _STATELESS else INVALID_REQUEST
        message = f"MCP-Protocol-Version must be one of {', '.join(supported)}"
        return self._refusal(400, RpcError(code, message, {"supported": supported, "requested": self._stated[:80]}))

    def _allow(self) -> tuple[str, str]:
        if self._session_id is None:
            return "allow", "POST, OPTIONS"
        may_get = self._endpoint._changes is not None and self._method != "GET"
        return "allow", "GET, POST, DELETE, OPTIONS" if may_get else "POST, DELETE, OPTIONS"

    def _refuse_method(self) -> NoReturn:
        self._common.append(self._allow())
        self._refuse(405, "Send MCP messages with POST")

    def _refuse(self, status: int, message: str, code: int = INVALID_REQUEST) -> NoReturn:
        self._answer(self._refusal(status, RpcError(code, message)))

    def _refusal(self, status: int, error: RpcError) -> Response:
        return _responses.refusal(status, self._common, error, null_id=self._stated not in _WITHOUT_NULL_ID)

    def _answer(self, response: Response) -> NoReturn:
        raise Answered(evolve(response, body=b"") if self._method == "HEAD" else response)
