"""What the caller chose, as the pure flow sees it."""

from collections.abc import Callable
from typing import Any

from attrs import field, frozen


@frozen(kw_only=True)
class Settings:
    needs_person: bool
    """True for the authorization code grant, false for the client credentials grant."""
    client_id: str | None = None
    client_secret: str | None = field(default=None, repr=False)
    sign: Callable[[dict[str, Any]], str] | None = field(default=None, repr=False)
    """Makes a signed JWT of some claims."""
    metadata_url: str | None = None
    name: str = "sansio-mcp"
    scopes: tuple[str, ...] = ()
    issuer: str | None = None
    allow_url: Callable[[str], bool | None] | None = None
