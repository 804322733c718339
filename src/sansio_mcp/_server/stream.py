"""What a decision on a request may depend on, beside the request itself."""

from collections.abc import Callable

from .._base.envelope import RequestId
from .._base.json import JsonObject
from .changes import Listen
from .peer import Peer
from .server import Server

Screen = Callable[[str, str, JsonObject], object]


class Stream:
    def __init__(
        self, server: Server, peer: Peer, stated_revision: str | None, caller: str | None, screen: Screen | None
    ) -> None:
        self.server = server
        self.peer = peer
        self.stated_revision = stated_revision
        self.caller = caller
        self.screen = screen
        self.listens: dict[RequestId, Listen] = {}

    @property
    def is_shared(self) -> bool:
        """A transport that states the revision of each message gives each a stream of its own."""
        return self.stated_revision is None
