"""Decides what becomes of a well-formed request: its revision, then its method."""

from typing import NoReturn

from .._base.envelope import optional, required
from .._base.errors import ErrorCode, RpcError, contain, excerpt, quoted
from .._base.json import JsonObject
from .._wire.meta import CAPABILITIES, VERSION
from .._wire.revisions import Feature
from .dialect import Dialect
from .events import Reply, Request, refusal
from .methods import METHODS
from .peer import terms_from_meta
from .stream import Stream


def dispatch(stream: Stream, message: JsonObject, source: bytes, in_batch: bool) -> Reply | Request:
    """The engine's own reply, or a request for the application."""
    id, method = message["id"], message["method"]
    dialect = stream.server._newest  # Until the request's own is known, the one with the most error codes.
    try:
        params = optional(message, "params", dict) or {}
        meta = optional(params, "_meta", dict) or {}
        dialect = _choose_dialect(stream, method, params, meta)
        revision = dialect.revision
        if in_batch and (method == "initialize" or Feature.BATCHES in revision.lacks):
            raise RpcError(ErrorCode.INVALID_REQUEST, "Invalid request: this one cannot be part of a batch")
        terms = terms_from_meta(meta) if revision.stateless else stream.peer._terms
        if stream.screen is not None:
            stream.screen(revision.name, method, params)
        if method not in METHODS or method in revision.lacks_methods:
            raise RpcError(
                ErrorCode.METHOD_NOT_FOUND, f"Method not found in revision {revision.name}: {quoted(method)}"
            )
        kind, decide = METHODS[method]
        request = kind(id, meta, dialect, terms, stream.caller, source)
        if (reply := decide(stream, request, params)) is None:
            return request
        reply.request = None  # It never was in flight.
        return reply
    except RpcError as error:
        failure = error
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        failure = contain(error, f"answering {quoted(method)}")
    try:
        return refusal(None, id, dialect.error(failure))
    except Exception as unsendable:  # A list method raised an RpcError whose data is not JSON.
        return refusal(None, id, contain(unsendable, f"refusing {quoted(method)}"))


def _choose_dialect(stream: Stream, method: str, params: JsonObject, meta: JsonObject) -> Dialect:
    server, stated = stream.server, stream.stated_revision
    # A server of handshake revisions alone knows nothing of this member, so that clients fall back.
    knows_meta = server._newest.revision.stateless
    named = optional(meta, VERSION, str, "_meta.") if knows_meta else None
    if named is not None:
        if stated is not None and stated != named:
            message = f"Header mismatch: the header names revision {quoted(stated)}, and '_meta' {quoted(named)}"
            raise RpcError(ErrorCode.HEADER_MISMATCH, message)
        return server._dialects.get(named) or _unsupported(stream, named)
    if stated in server._dialects:
        dialect = server._dialects[stated]
    elif stated is not None and method != "initialize":  # There, the body negotiates.
        dialect = _unsupported(stream, stated)
    else:
        dialect = server._dialects.get(stream.peer._revision or "") or server._newest_with_handshake or server._newest
    if dialect.revision.stateless or (knows_meta and meta.get(CAPABILITIES) is not None):
        if method == "initialize" and server._newest_with_handshake is None:
            # Versioning: this may be all that such a client can show its user.
            _unsupported(stream, required(params, "protocolVersion", str))
        required(meta, VERSION, str, "_meta.")
    return dialect


def _unsupported(stream: Stream, requested: str) -> NoReturn:
    supported = list(reversed(stream.server.revisions))
    message = f"Unsupported protocol version {quoted(requested)}: this server speaks {', '.join(supported)}"
    raise RpcError(ErrorCode.UNSUPPORTED_REVISION, message, {"supported": supported, "requested": excerpt(requested)})
