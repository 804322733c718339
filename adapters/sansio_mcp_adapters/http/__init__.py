"""Streamable HTTP: `rules` decides, and `asgi`, `wsgi` and `driver` move the bytes."""

from .._public import claim
from ._auth import Auth, Forbidden, Unauthorized
from ._sessions import Sessions

__all__ = ["Auth", "Forbidden", "Sessions", "Unauthorized"]

claim(globals())
