"""Which URLs may be fetched or opened, and which belong together."""

import ipaddress
import re
from collections.abc import Callable
from enum import IntEnum
from urllib.parse import urlsplit

from attrs import frozen

from ._errors import OAuthError, quoted

# Printable ASCII with no user name, backslash or fragment: parsers and browsers disagree about the host of the rest.
_WEB_URL = re.compile(r"(?i)https?://([a-z0-9._-]+|\[[0-9a-f:.]+\])(:[0-9]{1,5})?([/?][!\"$-\[\]-~]*)?", re.ASCII)
_PRIVATE_NAME = re.compile(r"[^.]*|.*\.(local|internal|localdomain|home\.arpa)")
_NUMERIC_NAME = re.compile(r"(.*\.)?([0-9]+|0x[0-9a-f]*)")  # Resolvers read 127.1 and 0x7f000001 as addresses.


class Reach(IntEnum):
    """How far inside a host is. A server may name hosts that are no further inside than itself."""

    PUBLIC = 0
    PRIVATE = 1
    LOOPBACK = 2
    RESERVED = 3


def reach(url: str) -> Reach:
    host = (urlsplit(url).hostname or "").rstrip(".")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        if host == "localhost" or host.endswith(".localhost"):
            return Reach.LOOPBACK
        if _NUMERIC_NAME.fullmatch(host):
            return Reach.RESERVED
        return Reach.PRIVATE if _PRIVATE_NAME.fullmatch(host) else Reach.PUBLIC
    address = getattr(address, "ipv4_mapped", None) or address
    if address.is_loopback:
        return Reach.LOOPBACK
    if address.is_link_local or address.is_unspecified or address.is_multicast or address.is_reserved:
        return Reach.RESERVED
    return Reach.PUBLIC if address.is_global else Reach.PRIVATE


def origin(url: str) -> tuple[str, str | None, int] | None:
    """Scheme, host and port; or None for anything but a plainly written http or https URL."""
    if not _WEB_URL.fullmatch(url):
        return None
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname, parts.port or {"http": 80, "https": 443}[parts.scheme]
    except ValueError:
        return None


def covers(resource: str, server: str) -> bool:
    """Whether a published resource identifier stands for the server's URL: it is that URL, or lies above it."""
    if origin(resource) is None or origin(resource) != origin(server):
        return False
    above, below = urlsplit(resource), urlsplit(server)
    return (below.path + "/").startswith(above.path.rstrip("/") + "/") and above.query in ("", below.query)


def without_query(url: str) -> str:
    return url.partition("?")[0]


@frozen
class UrlPolicy:
    """Judges the URLs that one MCP server leads to."""

    server: str
    allow_url: Callable[[str], bool | None] | None

    def check(self, url: str, step: str) -> str:
        if objection := self.objection(url):
            raise OAuthError(step, f"{quoted(without_query(url))} {objection}.")
        return url

    def objection(self, url: str) -> str | None:
        if origin(url) is None:
            return "is not a well-formed http or https URL"
        if self.allow_url and (verdict := self.allow_url(url)) is not None:
            return None if verdict else "was refused by allow_url"
        if reach(url) > min(reach(self.server), Reach.LOOPBACK):
            return "is an internal address (if you trust it, permit it with allow_url=)"
        if urlsplit(url).scheme == "http" and reach(url) is not Reach.LOOPBACK:
            return "is plain HTTP (if you trust the network, permit it with allow_url=)"
        return None
