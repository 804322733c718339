"""Sessions, for what handshake revisions cannot do over HTTP without them."""

import secrets
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from sansio_mcp import Peer


class Session:
    def __init__(self, peer: Peer, caller: str | None, now: float) -> None:
        self.id = secrets.token_urlsafe(32)
        self.peer = peer
        self.caller = caller
        self.last_used = now
        self.exchanges: set[Any] = set()


class Sessions:
    """Give one to an `ASGIApp` to turn sessions on. They live in its process, so route a client to one worker.

    At most `limit` exist. One that has had no open request for `idle_seconds` of `clock` is forgotten.
    """

    def __init__(
        self, *, limit: int = 1000, idle_seconds: float = 1800, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._limit = limit
        self._idle_seconds = idle_seconds
        self._clock = clock
        self._by_id: OrderedDict[str, Session] = OrderedDict()  # Least recently used first.

    def __len__(self) -> int:
        self._expire()
        return len(self._by_id)

    def _open(self, peer: Peer, caller: str | None) -> Session:
        session = Session(peer, caller, self._clock())
        self._by_id[session.id] = session
        return session

    def _find(self, id: str, caller: str | None) -> Session | None:
        """Another caller's session looks like none at all."""
        self._expire()
        session = self._by_id.get(id)
        return session if session is not None and session.caller == caller else None

    def _touch(self, session: Session) -> None:
        if session.id in self._by_id:
            session.last_used = self._clock()
            self._by_id.move_to_end(session.id)

    def _forget(self, session: Session) -> None:
        self._by_id.pop(session.id, None)

    def _expire(self) -> None:
        """On each use, and not on a timer: the app may get no lifespan event to start one in."""
        deadline = self._clock() - self._idle_seconds
        while self._by_id and (oldest := next(iter(self._by_id.values()))).last_used < deadline:
            (self._touch if oldest.exchanges else self._forget)(oldest)
