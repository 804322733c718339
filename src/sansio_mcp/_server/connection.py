"""What a decision on a request may depend on, beside the request itself."""

from collections.abc import Callable

from .._base.json import JsonObject
from .._values.descriptions import Tool
from .ledger import Ledger
from .peer import Handshake
from .server import Server, served_by

Screen = Callable[[str, str, JsonObject], object]
ToolScreen = Callable[[Tool, JsonObject], object]


class Connection:
    def __init__(
        self,
        server: Server,
        handshake: Handshake,
        ledger: Ledger,
        stated_revision: str | None,
        caller: str | None,
        screen: Screen | None,
        screen_tool: ToolScreen | None,
    ) -> None:
        self.server = server
        self.served = served_by(server)
        self.handshake = handshake
        self.ledger = ledger
        self.stated_revision = stated_revision
        self.caller = caller
        self.screen = screen
        self.screen_tool = screen_tool
        self.input_has_ended = False

    @property
    def is_shared(self) -> bool:
        """A transport that states the revision of each message gives each a stream of its own."""
        return self.stated_revision is None
