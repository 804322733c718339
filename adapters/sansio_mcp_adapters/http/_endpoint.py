"""What all requests to one app share: its settings, and the count of what is open."""

import re
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypedDict, Unpack

from sansio_mcp import Server

from .._changes import Changes
from ._auth import Auth
from ._sessions import Sessions

_LOOPBACK_ORIGIN = re.compile(r"https?://(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d{1,5})?", re.A)

Place = Literal["requests", "streams", "spare"]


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


class Endpoint:
    """One for each app. Any thread may use it, unless it has `sessions`: then only one may."""

    auth: Auth | None
    """As given. The binding calls its hook, which may block or need awaiting."""
    keep_alive: float
    """As given. The binding keeps the time."""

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
        self.keep_alive = settings.get("keep_alive", 15.0)
        self._server = server
        self._sessions = sessions
        self._changes = settings.get("changes")
        self._origins = _names(settings.get("origins"), r"[a-z][\w+.-]*://[\w.:\[\]-]+", "https://app.example.com")
        self._hosts = _names(settings.get("hosts"), r"[\w.:\[\]-]+", "mcp.example.com")
        requests, streams = settings.get("max_requests", 1024), settings.get("max_streams", 1024)
        check_positive(keep_alive=self.keep_alive, max_requests=requests, max_streams=streams)
        for value, kind in (self.auth, Auth), (sessions, Sessions), (self._changes, Changes):
            if value is not None and not isinstance(value, kind):
                raise TypeError(f"{kind.__name__.lower()}= takes {kind.__name__}(...), not {value!r}.")
        self._places = Places(requests, streams)

    def _serves_host(self, headers: Mapping[str, str]) -> bool:
        if self._hosts is None:
            return True
        host = headers.get("host", "").lower()
        return host in self._hosts or re.sub(r":\d+\Z", "", host) in self._hosts

    def _allows_origin(self, origin: str) -> bool:
        return bool(_LOOPBACK_ORIGIN.fullmatch(origin)) if self._origins is None else origin in self._origins

    def _server_for(self, context: Any) -> Server:
        if isinstance(self._server, Server):
            return self._server
        if not isinstance(server := self._server(context), Server):
            raise TypeError(f"The function given for a server returned {server!r}, not a Server.")
        return server


class Places:
    """Each exchange holds one, of one kind."""

    def __init__(self, requests: int, streams: int) -> None:
        # A full server still reads a session's messages, which may be the answers or cancellations that free it.
        self._limits: dict[Place, int] = {"requests": requests, "streams": streams, "spare": requests}
        self._free = self._limits.copy()
        self._lock = threading.Lock()

    def trade(self, old: Place | None, new: Place | None) -> bool:
        """False, and no change, if there is no room."""
        with self._lock:
            if new is not None:
                if self._free[new] < 1:
                    return False
                self._free[new] -= 1
            if old is not None:
                self._free[old] += 1
            return True

    def no_room(self, place: Place) -> str:
        return f"The server is at its limit of {self._limits[place]} open {place}"


def check_positive(**settings: float) -> None:
    for name, value in settings.items():
        if not isinstance(value, int | float) or not 0 < value <= threading.TIMEOUT_MAX:
            raise ValueError(f"{name} must be a finite number above zero, not {value!r}.")


def _names(given: Iterable[str] | None, pattern: str, example: str) -> frozenset[str] | None:
    if given is None:
        return None
    names = frozenset(name.lower() for name in given)
    if isinstance(given, str) or not all(re.fullmatch(pattern, name, re.A) for name in names):
        raise ValueError(f"Expected a list like [{example!r}], with no path or wildcard, not {given!r}.")
    return names
