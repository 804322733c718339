"""What is known of a client: from one request's `_meta`, or from its handshake."""

from typing import Any

from .._base.envelope import optional, required
from .._base.errors import invalid_params, quoted
from .._base.json import JsonObject
from .._wire.meta import CAPABILITIES, CLIENT_INFO, LOG_LEVEL, LOG_LEVELS


class Terms:
    """What a client declared, and the least severe log message that it wants."""

    __slots__ = ("capabilities", "info", "log_level")

    def __init__(self, capabilities: JsonObject | None, info: JsonObject | None, log_level: str | None) -> None:
        self.capabilities = capabilities
        self.info = info
        self.log_level = log_level


def terms_from_meta(meta: JsonObject) -> Terms:
    capabilities = required(meta, CAPABILITIES, dict, "_meta.")
    if (info := optional(meta, CLIENT_INFO, dict, "_meta.")) is not None:
        check_client_info(info, CLIENT_INFO)
    log_level = None if meta.get(LOG_LEVEL) is None else read_log_level(meta, LOG_LEVEL, "_meta.")
    return Terms(capabilities, info, log_level)


def check_client_info(info: JsonObject, member: str) -> None:
    if type(info.get("name")) is not str or type(info.get("version")) is not str:
        raise invalid_params(f"'{member}' must have the strings 'name' and 'version'")


def read_log_level(members: JsonObject, name: str, within: str = "") -> str:
    level: str = required(members, name, str, within)
    if level not in LOG_LEVELS:
        raise invalid_params(f"'{within}{name}' must be one of {', '.join(LOG_LEVELS)}, not {quoted(level)}")
    return level


class Peer:
    """What handshake revisions tie to a stream: revision, capabilities, log level and subscriptions.

    A `Protocol` makes its own. A transport that spreads one client over many exchanges (an HTTP
    session) gives the same `Peer` to a `Protocol` for each, and closes each when it is over.
    An answer or a cancellation that one of them receives is then an event of the one that it concerns.
    `revision` is the one to assume until `initialize` chooses.
    """

    def __init__(self, *, revision: str | None = None) -> None:
        self._revision = revision
        self._terms = Terms(None, None, None)
        self._offered: JsonObject = {}
        self._subscriptions: dict[str, str] = {}  # Canonical URI: the client's spelling.
        self._questions_asked = 0
        self._protocols: dict[Any, None] = {}

    @property
    def initialized(self) -> bool:
        """Whether an `initialize` has succeeded."""
        return self._terms.capabilities is not None
