"""Sessions, for what handshake revisions cannot do over HTTP without them."""

import secrets
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from sansio_mcp import Peer


class Session:
    def __init__(self, owner: "Sessions", peer: Peer, caller: str | None) -> None:
        self.id = secrets.token_urlsafe(32)
        self.peer = peer
        self.caller = caller
        self.exchanges: set[Any] = set()
        self.has_ended = False
        self._owner = owner
        owner._by_id[self.id] = self
        self.touch()

    def touch(self) -> None:
        if not self.has_ended:
            self.last_used = self._owner._clock()
            self._owner._by_id.move_to_end(self.id)

    def end(self) -> None:
        self.has_ended = True
        del self._owner._by_id[self.id]


class Sessions:
    """Give one to an `ASGIApp` to turn sessions on. They live in its process, so route a client to one worker.

    At most `limit` exist, and `len()` says how many do. One that has had no open request for `idle_seconds`
    of `clock` is forgotten.
    """

    def __init__(
        self, *, limit: int = 1000, idle_seconds: float = 1800, clock: Callable[[], float] = time.monotonic
    ) -> None:
        if not (limit > 0 and idle_seconds > 0):
            raise ValueError(f"limit and idle_seconds must be above zero, not {limit!r} and {idle_seconds!r}.")
        self._limit = limit
        self._idle_seconds = idle_seconds
        self._clock = clock
        self._by_id: OrderedDict[str, Session] = OrderedDict()  # Least recently used first.

    def __len__(self) -> int:
        return len(self._by_id)

    def _has_room(self) -> bool:
        self._expire()
        return len(self._by_id) < self._limit

    def _find(self, id: str, caller: str | None) -> Session | None:
        """Another caller's session looks like none at all."""
        self._expire()
        session = self._by_id.get(id)
        return session if session is not None and session.caller == caller else None

    def _expire(self) -> None:
        """On each use, and not on a timer: the app may get no lifespan event to start one in."""
        deadline = self._clock() - self._idle_seconds
        while self._by_id and (oldest := next(iter(self._by_id.values()))).last_used < deadline:
            if oldest.exchanges:
                oldest.touch()
            else:
                oldest.end()
