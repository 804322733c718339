"""What is sent: statuses, refusals, and the framing of events."""

import json

from attrs import frozen

from sansio_mcp import RpcError

from ._headers import EVENT_STREAM, JSON

Headers = list[tuple[str, str]]

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS, INTERNAL_ERROR = -32700, -32600, -32601, -32602, -32603
HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_REVISION = -32020, -32021, -32022

# Other errors travel with 200. So do all of these on a handshake revision, where 404 would end a session.
STATELESS_STATUSES = {
    PARSE_ERROR: 400,
    INVALID_REQUEST: 400,
    METHOD_NOT_FOUND: 404,
    INVALID_PARAMS: 400,
    HEADER_MISMATCH: 400,
    MISSING_CAPABILITY: 400,
    UNSUPPORTED_REVISION: 400,
}

_STREAM_HEADERS = [("content-type", EVENT_STREAM), ("cache-control", "no-cache"), ("x-accel-buffering", "no")]


@frozen(slots=False)  # Quicker to make, and every request makes one.
class Response:
    """What to send. If `continues`, the body is only the start of an event stream."""

    status: int
    headers: Headers
    body: bytes
    continues: bool = False


class Answered(Exception):
    """The request goes no further: send `response`."""

    def __init__(self, response: Response) -> None:
        self.response = response


def whole(status: int, headers: Headers, body: bytes) -> Response:
    # An empty body has a type too, or web frameworks would call it HTML.
    headers = [*headers, ("content-type", JSON if body else "text/plain"), ("content-length", str(len(body)))]
    if status == 503:
        headers.append(("retry-after", "1"))
    return Response(status, headers, body)


def refusal(status: int, headers: Headers, error: RpcError, *, null_id: bool) -> Response:
    """For a request that the engine has not read, so that its id is unknown."""
    members = {"code": error.code, "message": error.message} | ({} if error.data is None else {"data": error.data})
    body = {"jsonrpc": "2.0"} | ({"id": None} if null_id else {}) | {"error": members}
    return whole(status, headers, json.dumps(body).encode())


def stream(headers: Headers, messages: list[bytes], *, continues: bool) -> Response:
    return Response(200, headers + _STREAM_HEADERS, events(messages), continues)


def events(messages: list[bytes]) -> bytes:
    # The engine's JSON never holds a raw line break.
    return b"".join(b"event: message\ndata: %b\n\n" % message for message in messages) or b": keep-alive\n\n"
