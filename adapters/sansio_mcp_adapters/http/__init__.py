"""Streamable HTTP: `rules` decides, and `asgi` and `wsgi` move the bytes."""

from ._auth import Auth, Forbidden, Unauthorized
from ._sessions import Sessions

__all__ = ["Auth", "Forbidden", "Sessions", "Unauthorized"]
