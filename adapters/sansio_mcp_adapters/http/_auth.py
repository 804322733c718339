"""Who is calling: the hook, its refusals, and what the specification has a refusal point to."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from inspect import isasyncgen, isawaitable, isgenerator
from typing import Any
from urllib.parse import unquote, urlsplit

from attrs import field, frozen

_METADATA_PATH = "/.well-known/oauth-protected-resource"
_QUOTABLE = r"[!#-\[\]-~]+"  # RFC 6750, section 3: what may stand in a challenge without escapes.


def _quotable(texts: Iterable[str]) -> tuple[str, ...]:
    kept = tuple(texts)
    if isinstance(texts, str) or not all(re.fullmatch(_QUOTABLE, each) for each in kept):
        raise ValueError(f"Expected a list of ASCII strings with no space, quote or backslash, not {texts!r}.")
    return kept


class Unauthorized(Exception):
    """Raise it from the hook when credentials are missing or invalid: 401. The client sees the message."""


class Forbidden(Exception):
    """Raise it from the hook when a known caller is not allowed: 403. The client sees the message."""

    scopes: tuple[str, ...]
    """All the scopes that the request needs, for the client to ask its user for. Empty if none would help."""

    def __init__(self, message: str = "", *, scopes: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.scopes = _quotable(scopes)


@frozen
class Auth:
    """How an HTTP app learns who is calling. Verifying a token is the hook's job."""

    authenticate: Callable[[Mapping[str, str]], Any]
    """Turns a request's headers into the context, or raises to refuse. Under ASGI it may be `async def`."""
    identify: Callable[[Any], str]
    """Names the caller of a context, the same across tokens. Sealed state and sessions are bound to that."""
    resource: str | None = field(default=None, kw_only=True)
    """The public URL of this endpoint. With it, the metadata of RFC 9728 is served and pointed to."""
    authorization_servers: tuple[str, ...] = field(default=(), converter=_quotable, kw_only=True)
    """The issuers that a client can get a token from."""
    scopes: tuple[str, ...] = field(default=(), converter=_quotable, kw_only=True)
    """The scopes that a client should ask for."""

    def __attrs_post_init__(self) -> None:
        if not callable(self.authenticate) or not callable(self.identify):
            raise TypeError("Auth takes two functions: from headers to a context, and from that to the caller's name.")
        if (self.resource is None) != (not self.authorization_servers):
            raise ValueError("Give Auth both resource= and authorization_servers=, for OAuth, or neither.")
        if self.resource is not None and not re.fullmatch(rf"(?!.*[?#])https?://{_QUOTABLE}", self.resource):
            raise ValueError(f"resource must be a URL like 'https://example.com/mcp', not {self.resource!r}.")


class AnyCase(Mapping[str, str]):
    """Headers, found however a hook spells their names."""

    def __init__(self, in_lower_case: Mapping[str, str]) -> None:
        self._headers = in_lower_case

    def __getitem__(self, name: str) -> str:
        return self._headers[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._headers)

    def __len__(self) -> int:
        return len(self._headers)


def caller(auth: Auth, context: Any) -> str:
    # Each of these is how hooks refuse elsewhere. To take one for a context would let everybody in.
    if context is None or isinstance(context, bool | BaseException) or context is Unauthorized or context is Forbidden:
        raise TypeError(f"The hook returned {context!r}. Return who is calling, or raise Unauthorized to refuse.")
    if isawaitable(context) or isgenerator(context) or isasyncgen(context):
        raise TypeError(f"The hook returned {context!r}, so its checks have not run. Await it, and do not yield.")
    if not isinstance(name := auth.identify(context), str):
        raise TypeError(f"Auth's identify must return a string, not {type(name).__name__}.")
    return name


def metadata(auth: Auth, path: str) -> bytes | None:
    """The protected resource's metadata, if this is one of the two paths where clients look for it."""
    if auth.resource is None:
        return None
    # A web stack hands a path over as it came, or decoded as UTF-8 (ASGI) or as Latin-1 (WSGI).
    advertised = _metadata_path(auth.resource)
    spellings = _METADATA_PATH, advertised, unquote(advertised), unquote(advertised, "latin-1")
    if not any(path.rstrip("/").endswith(each.rstrip("/")) for each in spellings):
        return None
    document = {
        "resource": auth.resource,
        "authorization_servers": auth.authorization_servers,
        "bearer_methods_supported": ["header"],
    }
    return json.dumps(document | ({"scopes_supported": auth.scopes} if auth.scopes else {})).encode()


def challenge(auth: Auth, refusal: Unauthorized | Forbidden, authorization: str) -> str:
    """The value of `WWW-Authenticate`. The refusal's message may quote the peer, so it stays out."""
    parameters = {}
    if isinstance(refusal, Forbidden):
        if scopes := refusal.scopes:  # With none, a client would send its user to sign in again, to no end.
            parameters["error"] = "insufficient_scope"
    else:
        scopes = auth.scopes
        # RFC 6750, section 3.1: no error code for a request with no credentials, or with another scheme's.
        if re.match(r"\s*bearer\s+\S", authorization, re.I):
            parameters["error"] = "invalid_token"
    if scopes:
        parameters["scope"] = " ".join(scopes)
    if auth.resource is not None:
        url = urlsplit(auth.resource)
        parameters["resource_metadata"] = f"{url.scheme}://{url.netloc}{_metadata_path(auth.resource)}"
    return "Bearer " + ", ".join(f'{name}="{value}"' for name, value in (parameters or {"realm": "mcp"}).items())


def _metadata_path(resource: str) -> str:
    return _METADATA_PATH + urlsplit(resource).path.rstrip("/")
