"""The rules of Streamable HTTP, for both eras, with no I/O. `asgi` and `wsgi` drive them; so can any web stack.

For each request, make an `Exchange`, and call in order: `check_head`, `admit` (with what the hook returned),
`receive` for each piece of the body, `start`, `respond`, and at last `close`.
Any step before `respond` may raise `Answered`, whose response is then the whole answer.
"""

import json
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, NoReturn, TypedDict, Unpack

from sansio_mcp import ALL_REVISIONS, Peer, Protocol, Reply, RpcError, Server

from .._changes import Changes
from .._files import log_failure
from . import _auth, _headers
from ._auth import Auth, Forbidden, Unauthorized
from ._headers import EVENT_STREAM, JSON
from ._sessions import Session, Sessions

__all__ = ["KEEP_ALIVE", "Answered", "Endpoint", "Exchange", "Response", "Settings", "as_events"]

KEEP_ALIVE = b": keep-alive\n\n"
"""A comment, for an event stream that has been quiet."""

_FIRST_WITH_THIS_TRANSPORT, _FIRST_WITHOUT_NULL_ID, _FIRST_STATELESS = "2025-03-26", "2025-11-25", "2026-07-28"
_PARSE_ERROR, _INVALID_REQUEST, _INTERNAL_ERROR, _HEADER_MISMATCH = -32700, -32600, -32603, -32020
# A handshake revision has every error of a well-formed request travel with 200: there, 404 ends a session.
_STATUSES = {_PARSE_ERROR: 400, _INVALID_REQUEST: 400, _HEADER_MISMATCH: 400, -32022: 400}
_STATELESS_STATUSES = {**_STATUSES, -32601: 404, -32602: 400, -32021: 400}

_STREAM_HEADERS = [("content-type", EVENT_STREAM), ("cache-control", "no-cache"), ("x-accel-buffering", "no")]
_RETRY = ("retry-after", "1")
# The wildcard is for Mcp-Param-*: to echo the names that a browser asks for would put its text in a header.
_CORS_HEADERS = "Authorization, Content-Type, MCP-Protocol-Version, Mcp-Method, Mcp-Name, Mcp-Session-Id, *"


class Settings(TypedDict, total=False):
    """The keyword arguments of `Endpoint`, `ASGIApp` and `WSGIApp`."""

    origins: Iterable[str]
    """The web pages that may call, such as `https://app.example.com`. It drives CORS too. Default: loopback."""
    hosts: Iterable[str]
    """The values of `Host` to serve, each with or without a port. Default: any."""
    auth: Auth
    """How to learn who is calling. Without it anyone may, and the context is None."""
    changes: Changes
    """Where the application announces changes."""
    max_requests: int
    """Requests in flight in this process. Default 1,024."""
    max_streams: int
    """Open `subscriptions/listen` and GET streams in this process. Default 1,024."""
    keep_alive: float
    """Seconds of quiet on an event stream before a comment is sent. Default 15."""


class Response(NamedTuple):
    """What to send. If `continues`, the body is only the start of an event stream."""

    status: int
    headers: list[tuple[str, str]]
    body: bytes
    continues: bool = False


class Answered(Exception):
    """The request goes no further: send `response`."""

    def __init__(self, response: Response) -> None:
        self.response = response


def as_events(messages: list[bytes]) -> bytes:
    """Messages as server-sent events. The engine's JSON never holds a raw line break."""
    return b"".join(b"event: message\ndata: %b\n\n" % message for message in messages)


class Endpoint:
    """What all requests to one app share: its settings, and the count of what is open."""

    auth: Auth | None
    changes: Changes | None
    keep_alive: float

    def __init__(
        self,
        server: Server | Callable[[Any], Server],
        *,
        sessions: Sessions | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        if unknown := settings.keys() - Settings.__annotations__.keys():
            raise TypeError(f"There is no setting {min(unknown)!r} here. See {', '.join(Settings.__annotations__)}.")
        if not isinstance(server, Server) and not callable(server):
            raise TypeError(f"Give a Server, or a function from the context to one, not {server!r}.")
        self.auth = settings.get("auth")
        self.changes = settings.get("changes")
        self.keep_alive = settings.get("keep_alive", 15.0)
        self._server = server
        self._sessions = sessions
        self._origins = _names(settings.get("origins"), r"[a-z][\w+.-]*://[\w.:\[\]-]+", "https://app.example.com")
        self._hosts = _names(settings.get("hosts"), r"[\w.:\[\]-]+", "mcp.example.com")
        self._most = {"requests": settings.get("max_requests", 1024), "streams": settings.get("max_streams", 1024)}
        # A full server still reads a session's POSTs, which may be the answers or cancellations that free it.
        self._most["spare"] = self._most["requests"]
        self._open = dict.fromkeys(self._most, 0)
        self._lock = threading.Lock()

    def _move(self, old: str | None, new: str | None) -> bool:
        """Trades one place for another. False, and no change, if there is no room."""
        with self._lock:
            if new is not None:
                if self._open[new] >= self._most[new]:
                    return False
                self._open[new] += 1
            if old is not None:
                self._open[old] -= 1
            return True


def _names(given: Iterable[str] | None, pattern: str, example: str) -> frozenset[str] | None:
    if given is None:
        return None
    names = frozenset(name.lower() for name in given)
    if isinstance(given, str) or not all(re.fullmatch(pattern, name, re.A) for name in names):
        raise ValueError(f"Expected a list like [{example!r}], with no path or wildcard, not {given!r}.")
    return names


class Exchange:
    """One HTTP request. `headers` are named in lower case, with repeated ones joined by a comma."""

    server: Server
    """The caller's server, once admitted."""
    protocol: Protocol
    """The exchange's own, once started."""
    wake: Callable[[], object] = bool
    """With sessions, set this: it is called when another exchange may have given `protocol` an event."""

    _place: str | None = None
    _session: Session | None = None
    _forced_status: int | None = None
    _caller: str | None = None
    _ended = _screened = _is_batch = False

    def __init__(self, endpoint: Endpoint, method: str, path: str, headers: Mapping[str, str]) -> None:
        self._endpoint, self._method, self._path, self._headers = endpoint, method, path, headers
        self._stated = headers.get("mcp-protocol-version", "").strip() or None
        self._stateless = self._stated in ALL_REVISIONS and self._stated >= _FIRST_STATELESS
        self._session_id = None if self._stateless or endpoint._sessions is None else headers.get("mcp-session-id")
        self._common: list[tuple[str, str]] = []
        self._body = bytearray()

    # Before the body

    def check_head(self) -> None:
        """All that needs neither the caller nor the body."""
        self._check_origin()
        method, auth = self._method, self._endpoint.auth
        if method == "OPTIONS":
            allowed = [
                ("access-control-allow-methods", "GET, POST, DELETE"),
                ("access-control-allow-headers", _CORS_HEADERS),
            ]
            self._answer(204, [("allow", self._allowed_methods()), *allowed])
        if "/.well-known/" in self._path:  # Clients probe here, and must not take the endpoint for a document.
            if document := auth and method == "GET" and _auth.metadata(auth, self._path):
                self._answer(200, [("content-type", JSON)], document)
            self._refuse(404, "There is no such document")
        if method != "POST" and (method not in ("GET", "DELETE") or self._session_id is None):
            self._refuse_method()
        if not self._take("streams" if method == "GET" else "requests") and not (
            method != "GET" and self._session_id and self._take("spare")
        ):
            self._refuse(503, self._no_room("streams" if method == "GET" else "requests"), _RETRY)

    def _check_origin(self) -> None:
        origins, hosts = self._endpoint._origins, self._endpoint._hosts
        if hosts is not None:
            host = self._headers.get("host", "").lower()
            if host not in hosts and re.sub(r":\d+$", "", host) not in hosts:
                self._refuse(403, "This Host is not served. The server's hosts= setting lists those that are")
        if (origin := self._headers.get("origin")) is not None:
            origin = origin.lower()
            if not (_headers.LOOPBACK_ORIGIN.fullmatch(origin) if origins is None else origin in origins):
                self._refuse(403, "This Origin is not allowed. The server's origins= setting lists those that are")
            exposed = ("access-control-expose-headers", "Mcp-Session-Id, WWW-Authenticate, Retry-After")
            self._common += [("access-control-allow-origin", origin), exposed, ("vary", "Origin")]

    def deny(self, error: BaseException) -> NoReturn:
        """Refuses the request, because the hook raised this."""
        auth = self._endpoint.auth
        if auth is None or not isinstance(error, Unauthorized | Forbidden):
            log_failure(error, "admitting a caller")
            self._refuse(500, "Internal error", code=_INTERNAL_ERROR)
        status, reason = (401, "Unauthorized") if isinstance(error, Unauthorized) else (403, "Forbidden")
        challenge = _auth.challenge(auth, error, "authorization" in self._headers)
        self._refuse(status, str(error)[:300] or reason, ("www-authenticate", challenge))

    def admit(self, context: Any) -> None:
        """Takes what the hook returned (None where there is no hook), and checks the rest of the head."""
        endpoint = self._endpoint
        try:
            if endpoint.auth is not None:
                self._caller = endpoint.auth.identify(context)
                if not isinstance(self._caller, str):
                    raise TypeError(f"Auth's identify must return a string, not {type(self._caller).__name__}.")
            self.server = endpoint._server if isinstance(endpoint._server, Server) else endpoint._server(context)
            if not isinstance(self.server, Server):
                raise TypeError(f"The function given for a server returned {self.server!r}, not a Server.")
        except Exception as error:
            self.deny(error)
        self._stateless = self._stateless and self._stated in self.server.revisions
        self._takes_json, self._takes_events = _headers.accepted(self._headers.get("accept", ""))
        if endpoint._sessions is not None and self._session_id is not None:
            self._session = endpoint._sessions._find(self._session_id, self._caller)
            if self._session is None:
                self._refuse(404, "The session is unknown or has ended: initialize again, without Mcp-Session-Id")
            self._session.exchanges.add(self)
        if self._method == "POST":
            self._check_post()
        else:
            self._check_session_request()

    def _check_post(self) -> None:
        if not self._takes_json and not self._takes_events:
            self._refuse(406, f"Accept must allow {JSON} or {EVENT_STREAM}")
        if _headers.media_type(self._headers.get("content-type", "")) != JSON:
            self._refuse(415, f"Content-Type must be {JSON}")
        if self._headers.get("content-encoding", "identity").lower() != "identity":
            self._refuse(415, "The body must have no Content-Encoding")
        declared = self._headers.get("content-length", "")
        if declared.isdecimal():
            self._check_size(float(declared))

    def _check_session_request(self) -> None:
        assert self._session is not None and self._endpoint._sessions is not None
        self._check_stated_revision()
        if self._method == "DELETE":
            self._endpoint._sessions._forget(self._session)
            self._end_others(lambda other: True)
            self._answer(204, [])
        declared = (self.server.capabilities.get(name, {}) for name in ("tools", "prompts", "resources"))
        if self._endpoint.changes is None or not any(any(flags.values()) for flags in declared):
            self._refuse_method()  # A stream that can carry nothing hangs clients.
        if not self._takes_events:
            self._refuse(406, f"Accept must allow {EVENT_STREAM}")
        self._end_others(lambda other: other._method == "GET")  # A notice goes to one stream: the newest.

    def _check_stated_revision(self) -> None:
        if self._stated is not None and self._stated not in self.server.revisions:
            self._refuse(400, f"MCP-Protocol-Version must be one of {', '.join(self.server.revisions)}")

    def _end_others(self, chosen: Callable[["Exchange"], bool]) -> None:
        for other in self._session.exchanges if self._session else ():
            if other is not self and chosen(other):
                other._ended = True
                other.wake()

    # The body

    def receive(self, data: bytes) -> None:
        """Takes a piece of the body."""
        self._check_size(len(self._body) + len(data))
        self._body += data

    def _check_size(self, size: float) -> None:
        if size > (limit := self.server.limits.message_bytes):
            self._refuse(413, f"Parse error: the message is over the limit of {limit} bytes", code=_PARSE_ERROR)

    def body_failed(self, status: int, why: str) -> NoReturn:
        """Refuses a body that did not arrive whole."""
        self._refuse(status, f"Parse error: {why}", code=_PARSE_ERROR)

    def start(self) -> None:
        """Hands the body to a new `protocol`. Its events are the binding's to run."""
        assumed = next(
            (each for each in self.server.revisions if _FIRST_WITH_THIS_TRANSPORT <= each < _FIRST_STATELESS), None
        )
        self._stateless = self._stateless or self.server.revisions[0] >= _FIRST_STATELESS
        self._peer = self._session.peer if self._session else Peer(revision=assumed)
        self.protocol = Protocol(
            self.server,
            caller=self._caller,
            revision=self._stated,
            screen=self._screen,
            peer=self._peer,
            replies_only=not self._takes_events,
        )
        if self._method == "POST":
            self.protocol.receive_message(self._body)
            self._is_batch = self._session is not None and self._body.lstrip().startswith(b"[")
            self._body.clear()

    def _screen(self, revision: str, method: str, params: Mapping[str, Any]) -> None:
        self._screened = True
        stateless = revision >= _FIRST_STATELESS
        if problem := _headers.mismatch(self._headers, self.server, method, params, required=stateless):
            self._reject(400, f"Header mismatch: {problem}", _HEADER_MISMATCH)
        if self._place == "spare" and not self._take("requests"):
            self._reject(503, self._no_room("requests"))
        if method == "subscriptions/listen" and stateless:
            if not self._takes_events:
                self._reject(406, f"Accept must allow {EVENT_STREAM}")
            if not self._take("streams"):
                self._reject(503, self._no_room("streams"))
        sessions = self._endpoint._sessions
        if method == "initialize" and sessions is not None and not self._session and len(sessions) >= sessions._limit:
            self._reject(503, f"The server is at its limit of {sessions._limit} sessions")

    def _reject(self, status: int, message: str, code: int = _INVALID_REQUEST) -> NoReturn:
        """Through the engine, which knows the request's id and its revision's codes."""
        self._forced_status = status
        raise RpcError(code, message)

    # The response

    @property
    def wants_changes(self) -> bool:
        """Whether this is a stream of change notices, once the events of its body have been taken."""
        return self._place == "streams"

    @property
    def is_over(self) -> bool:
        """Whether it has nothing more to send, or its session has ended it."""
        return self._ended or not (self._method == "GET" or self.protocol.in_flight or self.protocol.waiting)

    @property
    def was_ended(self) -> bool:
        """Whether its session has ended it, so that its work is to be cancelled."""
        return self._ended

    def respond(self, messages: list[bytes], reply: Reply | None, *, is_last: bool) -> Response | None:
        """The response, given the first messages to send and the last `Reply` among them. None: not yet."""
        if self._session is not None and (self._is_batch or not self._screened):
            self._is_batch = False
            for other in self._session.exchanges - {self}:  # An answer or a cancellation concerns one of them.
                other.wake()
        if not messages and not is_last and self._method == "POST":
            return None
        headers = self._common
        if self._session is None and self._endpoint._sessions is not None and self._peer.initialized:
            headers = [*headers, ("mcp-session-id", self._endpoint._sessions._open(self._peer, self._caller).id)]
        if not messages and is_last and not (self._screened and self._takes_events):
            return self._accepted()
        if is_last and len(messages) == 1 and reply is not None:
            status = 200 if messages[0].startswith(b"[") else self._status(reply)
            if self._takes_json or status != 200:
                headers = [*headers, ("content-type", JSON), ("content-length", str(len(messages[0])))]
                return Response(status, [*headers, _RETRY] if status == 503 else headers, messages[0])
        return Response(200, [*headers, *_STREAM_HEADERS], as_events(messages) or KEEP_ALIVE, not is_last)

    def _accepted(self) -> Response:
        try:
            self._check_stated_revision()
            self._answer(202, [])
        except Answered as answered:
            return answered.response

    def _status(self, reply: Reply) -> int:
        if reply.error is None:
            return 200
        if self._stateless:
            return self._forced_status or _STATELESS_STATUSES.get(reply.error.code, 200)
        return self._forced_status or (200 if reply.request else _STATUSES.get(reply.error.code, 200))

    def client_left(self) -> None:
        """On 2026-07-28 that cancels the work. On handshake revisions it does not, but no question can be asked."""
        if not hasattr(self, "protocol"):
            return
        if self._stateless or self._method == "GET":
            self._ended = True
            self.protocol.close()
        else:
            self.protocol.receive_bytes(b"")

    def close(self) -> None:
        """Frees all that the exchange held. Call it however the exchange ended."""
        self._take(None)
        if hasattr(self, "protocol"):
            self.protocol.close()
        if self._session is not None and self._endpoint._sessions is not None:
            self._session.exchanges.discard(self)
            self._endpoint._sessions._touch(self._session)

    # Answers that need no engine

    def _take(self, place: str | None) -> bool:
        if moved := self._endpoint._move(self._place, place):
            self._place = place
        return moved

    def _no_room(self, place: str) -> str:
        return f"The server is at its limit of {self._endpoint._most[place]} open {place}"

    def _allowed_methods(self) -> str:
        return "POST, OPTIONS" if self._session_id is None else "POST, DELETE, OPTIONS"

    def _refuse_method(self) -> NoReturn:
        self._refuse(405, "Send MCP messages with POST", ("allow", self._allowed_methods()))

    def _refuse(self, status: int, message: str, *headers: tuple[str, str], code: int = _INVALID_REQUEST) -> NoReturn:
        omits_id = self._stated in ALL_REVISIONS and self._stated >= _FIRST_WITHOUT_NULL_ID
        body = {"jsonrpc": "2.0", **({} if omits_id else {"id": None}), "error": {"code": code, "message": message}}
        self._answer(status, [("content-type", JSON), *headers], json.dumps(body).encode())

    def _answer(self, status: int, headers: list[tuple[str, str]], body: bytes = b"") -> NoReturn:
        length = [] if status == 204 else [("content-length", str(len(body)))]
        raise Answered(Response(status, [*self._common, *headers, *length], b"" if self._method == "HEAD" else body))
