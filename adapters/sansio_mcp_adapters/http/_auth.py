"""Who is calling: the hook, and what the specification has a refusal point to."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from inspect import isasyncgen, isawaitable, isgenerator
from typing import Any
from urllib.parse import unquote, urlsplit

from attrs import field, frozen

from ._refusals import QUOTABLE, Forbidden, Refused, Unauthorized, quotable

_METADATA_PATH = "/.well-known/oauth-protected-resource"
_REFUSALS = Unauthorized, Forbidden, Refused


@frozen
class Auth:
    """How an HTTP app learns who is calling. `Auth.jwt` makes one that verifies bearer tokens."""

    authenticate: Callable[[Mapping[str, str]], Any]
    """Turns a request's headers into the context, or raises to refuse. Under ASGI it may be `async def`."""
    identify: Callable[[Any], str]
    """Names the caller of a context, the same across tokens. Sealed state and sessions are bound to that."""
    resource: str | None = field(default=None, kw_only=True)
    """The public URL of this endpoint. With it, the metadata of RFC 9728 is served and pointed to."""
    authorization_servers: tuple[str, ...] = field(default=(), converter=quotable, kw_only=True)
    """The issuers that a client can get a token from."""
    scopes: tuple[str, ...] = field(default=(), converter=quotable, kw_only=True)
    """The scopes that a client should ask for at first. To require one, give a tool `scopes=`."""
    granted: Callable[[Any], Iterable[str]] | None = field(default=None, kw_only=True)
    """Gives the scopes that the caller of a context has. Without it, no caller has any."""

    def __attrs_post_init__(self) -> None:
        if not callable(self.authenticate) or not callable(self.identify):
            raise TypeError("Auth takes two functions: from headers to a context, and from that to the caller's name.")
        if self.granted is not None and not callable(self.granted):
            raise TypeError(f"granted= takes a function from the context to the caller's scopes, not {self.granted!r}.")
        if (self.resource is None) != (not self.authorization_servers):
            raise ValueError("Give Auth both resource= and authorization_servers=, for OAuth, or neither.")
        if self.resource is not None and not re.fullmatch(rf"(?!.*[?#])https?://{QUOTABLE}", self.resource):
            raise ValueError(f"resource must be a URL like 'https://example.com/mcp', not {self.resource!r}.")

    @classmethod
    def jwt(
        cls,
        issuer: str,
        *,
        audience: str,
        jwks_url: str | None = None,
        context: Callable[[dict[str, Any]], Any] | None = None,
        identify: Callable[[Any], str] | None = None,
        scopes: Iterable[str] = (),
        resource: str | None = None,
    ) -> "Auth":
        """Verifies bearer tokens that `issuer` signed for `audience`. It needs the extra `jwt`.

        The keys are found through the issuer's metadata, or at `jwks_url`. The context is the token's claims, or what
        `context(claims)` returns; that function may be async, and may refuse as a hook does. The caller's name is the
        token's subject, or `identify(context)`. `resource` is this endpoint's public URL, if that is not the audience.
        """
        from ._jwt import IssuerKeys, verify

        if not isinstance(audience, str) or not audience:
            raise TypeError(f"audience= takes this server's name in its tokens, usually its URL, not {audience!r}.")
        if resource is None and not audience.startswith(("http://", "https://")):
            raise ValueError("This audience is no URL, so give resource= too, such as 'https://example.com/mcp'.")
        if context is not None and not callable(context):
            raise TypeError(f"context= takes a function of the token's claims, not {context!r}.")
        keys = IssuerKeys(issuer, jwks_url)

        def authenticate(headers: Mapping[str, str]) -> Any:
            claims = verify(headers.get("authorization", ""), keys, audience)
            if isinstance(headers, RequestHeaders):
                headers.claims = claims
            return claims if context is None else context(claims)

        return cls(
            authenticate,
            identify or _subject,
            resource=resource or audience,
            authorization_servers=[issuer],
            scopes=scopes,
            granted=_token_scopes,
        )


def _subject(claims: Mapping[str, Any]) -> Any:
    return claims["sub"]


def _token_scopes(claims: Mapping[str, Any]) -> list[str]:
    """RFC 9068 has `scope`, as one string. Some issuers write `scp`, and some give a list."""
    given = claims.get("scope", claims.get("scp"))
    scopes = given.split(" ") if isinstance(given, str) else given if isinstance(given, list) else []
    return [each for each in scopes if isinstance(each, str) and each]


class RequestHeaders(Mapping[str, str]):
    """Headers, found however a hook spells their names."""

    claims: Mapping[str, Any] | None = None
    """Left here by `Auth.jwt` once they are verified, because the hook's result may be a value of the user's own."""

    def __init__(self, in_lower_case: Mapping[str, str]) -> None:
        self._headers = in_lower_case

    def __getitem__(self, name: str) -> str:
        return self._headers[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._headers)

    def __len__(self) -> int:
        return len(self._headers)


def caller(auth: Auth, context: Any, claims: Mapping[str, Any] | None) -> tuple[str, frozenset[str]]:
    """The name and the scopes of whoever the hook let in."""
    # Each of these is how hooks refuse elsewhere. To take one for a context would let everybody in.
    if context is None or isinstance(context, bool | BaseException) or any(context is each for each in _REFUSALS):
        raise TypeError(f"The hook returned {context!r}. Return who is calling, or raise Unauthorized to refuse.")
    if isawaitable(context) or isgenerator(context) or isasyncgen(context):
        raise TypeError(f"The hook returned {context!r}, so its checks have not run. Await it, and do not yield.")
    if not isinstance(name := auth.identify(claims if claims and auth.identify is _subject else context), str):
        raise TypeError(f"Auth's identify must return a string, not {type(name).__name__}.")
    if auth.granted is None:
        return name, frozenset()
    scopes = auth.granted(claims if claims and auth.granted is _token_scopes else context)
    if isinstance(scopes, str):
        raise TypeError(f"Auth's granted must return a list of scopes, not the string {scopes!r}. Split it.")
    return name, frozenset(scopes)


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
