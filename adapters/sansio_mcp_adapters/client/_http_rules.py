"""What `HttpRules` decides without state: headers, redirects, what a response means, and when to resume."""

import json
import re
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin, urlsplit

from sansio_mcp import REVISIONS, ErrorCode
from sansio_mcp.client import Outgoing

from ._errors import HttpError

JSON, EVENT_STREAM = "application/json", "text/event-stream"
SESSION = "mcp-session-id"

REDIRECTS = 5
ERROR_BYTES = 64 * 1024
"""How much of an error's body is read."""

_MODERN_ERRORS = (ErrorCode.HEADER_MISMATCH, ErrorCode.MISSING_CAPABILITY, ErrorCode.UNSUPPORTED_REVISION)
# These are about the caller or the moment, so they say nothing of the server's revisions or sessions.
ABOUT_THE_CALLER = (401, 403, 407, 408, 429, 502, 503, 504)
_SESSION_WORDS = re.compile(rb"(?i)session|not initialized")
_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_VALUE = re.compile(r"([!-~]([\t -~]*[!-~])?)?")


def http_error(status: int, headers: Mapping[str, str], body: bytes, problem: str = "") -> HttpError:
    reason = text = body[:ERROR_BYTES].decode(errors="replace")
    with suppress(ValueError, LookupError, TypeError, RecursionError):  # The body need not be a JSON-RPC error.
        reason = str(json.loads(text)["error"]["message"])
    message = f"The server answered with HTTP {status}{problem}" + (f": {reason[:300]!r}" if reason else ".")
    if status in (401, 403) and "www-authenticate" in headers:
        message += f" (WWW-Authenticate: {headers['www-authenticate'][:300]})"
    return HttpError(message, status=status, headers=dict(headers), body=text)


def checked(headers: Mapping[str, str]) -> dict[str, str]:
    """A user's headers, by names in lower case. The error never shows a value, which may be a secret."""
    for name, value in headers.items():
        if not (isinstance(value, str) and _NAME.fullmatch(name) and _VALUE.fullmatch(value)):
            raise ValueError(f"The header {name!r} needs a plain name, and printable ASCII text as its value.")
    return {name.lower(): value for name, value in headers.items()}


def session_id(headers: Mapping[str, str]) -> str | None:
    if (given := headers.get(SESSION)) is not None and not _VALUE.fullmatch(given):
        raise ConnectionError(f"The server's {SESSION} is not printable ASCII text, so it cannot be sent back.")
    return given


def is_stateless(outgoing: Outgoing) -> bool:
    return outgoing.revision is not None and REVISIONS[outgoing.revision].stateless


def opens(outgoing: Outgoing) -> bool:
    """Whether it is the probe or the handshake, after which nothing of an earlier session holds."""
    return outgoing.method in ("server/discover", "initialize") and outgoing.call is None


def session_headers(revision: str | None, session: str | None) -> dict[str, str]:
    return ({"mcp-protocol-version": revision} if revision else {}) | ({SESSION: session} if session else {})


def post_headers(outgoing: Outgoing) -> dict[str, str]:
    """Those that depend on the message. "Request Metadata" in the 2026-07-28 transport."""
    headers = {"accept": f"{JSON}, {EVENT_STREAM}", "content-type": JSON}
    if is_stateless(outgoing) and outgoing.method is not None:
        headers["mcp-method"] = _encoded(outgoing.method)
        if outgoing.name is not None:
            headers["mcp-name"] = _encoded(outgoing.name)
        for name, value in outgoing.parameters.items():
            headers[f"mcp-param-{name.lower()}"] = _encoded(value)
    return headers


def _encoded(text: str) -> str:
    if _VALUE.fullmatch(text) and not (text.startswith("=?base64?") and text.endswith("?=")):
        return text
    return f"=?base64?{b64encode(text.encode(errors='replace')).decode()}?="


def media_type(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def within_origin(url: str, reference: str) -> str | None:
    """Where a reference of the server's leads, unless that is somewhere that must not see the credentials."""
    try:
        both = urlsplit(url), urlsplit(target := urljoin(url, reference))
        origins = {(each.scheme, each.hostname, each.port or (443 if each.scheme == "https" else 80)) for each in both}
    except ValueError:
        return None
    return target if len(origins) == 1 else None


def redirect(url: str, status: int, headers: Mapping[str, str], followed: int) -> str:
    """Where to send the same request again. Only 307 and 308 keep the method and the body."""
    location = headers.get("location", "")
    target = within_origin(url, location)
    if target is None:
        problem = "it leaves the origin"
    elif status not in (307, 308):
        problem = "only 307 and 308 keep a request as it is"
    elif followed >= REDIRECTS:
        problem = f"{REDIRECTS} redirects came before it"
    else:
        return target
    raise http_error(status, headers, b"", f", a redirect to {location[:300]!r}, which was not followed: {problem}")


def is_answer(outgoing: Outgoing, status: int, body: bytes) -> bool:
    """Whether the body that came with a status of 400 or more is the request's JSON-RPC error."""
    id, code = _error_in(body)
    if code in _MODERN_ERRORS:
        return status not in (401, 403)
    return code is not None and str(id) == str(outgoing.id) and status not in ABOUT_THE_CALLER


def blames_session(status: int, message: bytes) -> bool:
    """Whether it is a short error that speaks of a session."""
    if status in ABOUT_THE_CALLER or len(message) > 2000 or not _SESSION_WORDS.search(message):
        return False
    return status >= 400 or _error_in(message)[1] is not None


def _error_in(body: bytes) -> tuple[Any, Any]:
    try:
        message = json.loads(body)
        return message.get("id"), message["error"]["code"]
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return None, None


def is_transient(error: Exception) -> bool:
    """Whether it is worth asking again."""
    if isinstance(error, HttpError):
        return error.status >= 500 or error.status in (408, 429)
    return isinstance(error, ConnectionError)


class Backoff:
    """How long to wait before a stream is opened again."""

    _ATTEMPTS = 5
    _HEALTHY_SECONDS = 5.0  # A proxy may cut a quiet stream again and again. That is no failure of the server's.

    def __init__(self) -> None:
        self._failures = 0

    def delay(
        self, retry: float | None, was_sound: bool, lasted: float, error: Exception | None = None
    ) -> float | None:
        """`retry` is the server's own wish. None means give up: too many connections in a row brought nothing."""
        self._failures = 0 if was_sound or lasted >= self._HEALTHY_SECONDS else self._failures + 1
        if self._failures >= self._ATTEMPTS:
            return None
        least = 0.25 * 2.0 ** (self._failures - 1) if self._failures else 0.05
        return max(0.25 if retry is None else retry, least, getattr(error, "retry_after", None) or 0)
