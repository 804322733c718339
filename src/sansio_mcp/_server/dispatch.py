"""Decides what becomes of a well-formed request: its revision, its observers, then its method."""

from typing import Any, NoReturn

from .._base.envelope import as_id, optional, required
from .._base.errors import ErrorCode, LocalProtocolError, RpcError, contain, excerpt, invalid_params, quoted
from .._base.json import JsonObject
from .._wire.meta import CAPABILITIES, VERSION
from .._wire.revisions import Feature
from . import resolve
from .application import Application
from .call import Call, Messages, Response, Step
from .connection import Connection
from .events import Request, request_for
from .listening import Listen
from .methods import DEPEND_ON_LISTS, METHODS, shake_hands
from .peer import check_declarations
from .served import ServedRevision


class Listed(Step):
    """Goes on with a request, now that `Server.lists` has given the lists that it depends on."""

    def __init__(self, lists: Application) -> None:
        self.lists = lists


class ListsRequest(Request):
    """A request that waits for `Server.lists`, which is its work."""

    _result_type = Application
    _may_ask = False

    def _complete(self, result: Application) -> Step:
        return Listed(result)

    def _complete_otherwise(self, result: Any) -> Step:
        raise LocalProtocolError(f"lists must return an Application, such as Catalog(tools=...), not {result!r:.100}.")


def dispatch(connection: Connection, call: Call, message: JsonObject) -> Step | None:
    """The engine's own answer, or None if the ledger now has a request for the application."""
    server = connection.server
    try:
        try:
            _admit(connection, call, message)
        finally:
            if server.observers and call.id is not None:
                from .observers import observe

                observe(server.observers, call)
        if call.method == "initialize" and call.id is not None and not call.revision.column.stateless:
            shake_hands(connection, call)
    except BaseException as error:
        return _refusal(call, error)
    return decide(connection, call, None if server.lists else server.application)


def decide(connection: Connection, call: Call, lists: Application | None) -> Step | None:
    """`lists` is None until `Server.lists` has run."""
    column, ledger = call.revision.column, connection.ledger
    try:
        decided: Request | Step
        if call.id is None or call.method in connection.served.methods:
            decided = resolve.extension_method(connection, call)
        elif (method := METHODS.get(call.method)) is None or call.method in column.lacks_methods:
            why = f"Method not found in revision {column.name}: {quoted(call.method)}"
            raise RpcError(ErrorCode.METHOD_NOT_FOUND, why)
        elif lists is None and call.method in DEPEND_ON_LISTS:
            call.handler = connection.server.lists
            decided = request_for(call, ListsRequest)
        else:
            call.handler = None
            decided = method(connection, call, lists or connection.server.application)
        if not isinstance(decided, Request):
            return decided
        ledger.open(call, decided)
    except BaseException as error:
        return _refusal(call, error)
    if type(decided) is not Listen:
        return None
    if decided.honoured and not connection.input_has_ended:
        return decided.acknowledgement
    return Messages(decided.acknowledgement.messages + ledger.end_listen(decided, connection.is_shared))


def _refusal(call: Call, error: BaseException) -> Response:
    if isinstance(error, KeyboardInterrupt):
        raise error
    try:
        return call.refuse(error if isinstance(error, RpcError) else contain(error, f"answering {quoted(call.method)}"))
    except Exception as unsendable:  # A list method raised an RpcError whose data is not JSON.
        return call.refuse(contain(unsendable, f"refusing {quoted(call.method)}"))


def _admit(connection: Connection, call: Call, message: JsonObject) -> None:
    call.params = params = optional(message, "params", dict) or {}
    call.meta = meta = optional(params, "_meta", dict) or {}
    call.revision = revision = _choose_revision(connection, call)
    column = revision.column
    if not column.stateless:
        call.declarations = connection.handshake
    elif call.id is not None or CAPABILITIES in meta:  # A notification need not describe its client.
        check_declarations(meta)
        call.declarations = meta
    if call.key in connection.ledger.requests:
        why = "Invalid request: its 'id' belongs to a request that is still in flight"
        raise RpcError(ErrorCode.INVALID_REQUEST, why)
    if call.batch is not None and (call.method == "initialize" or Feature.BATCHES in column.lacks):
        raise RpcError(ErrorCode.INVALID_REQUEST, "Invalid request: this one cannot be part of a batch")
    if connection.screen is not None:
        connection.screen(column.name, call.method, params)
    if (token := meta.get("progressToken")) is not None:
        limits = connection.server.limits
        call.progress_token = as_id(token, limits)
        if call.progress_token is None:
            longest = f"within the limit of {limits.id_length} characters"
            raise invalid_params(f"'_meta.progressToken' must be a string or an integer, {longest}")


def _choose_revision(connection: Connection, call: Call) -> ServedRevision:
    served, stated, meta = connection.served, connection.stated_revision, call.meta
    # A server of handshake revisions alone knows nothing of this member, so that clients fall back.
    knows_meta = served.newest.column.stateless
    named = optional(meta, VERSION, str, "_meta.") if knows_meta else None
    if named is not None:
        if stated is not None and stated != named:
            message = f"Header mismatch: the header names revision {quoted(stated)}, and '_meta' {quoted(named)}"
            raise RpcError(ErrorCode.HEADER_MISMATCH, message)
        return served.revisions.get(named) or _unsupported(connection, named)
    if stated in served.revisions:
        chosen = served.revisions[stated]
    elif stated is not None and call.method != "initialize":  # There, the body negotiates.
        chosen = _unsupported(connection, stated)
    else:
        chosen = (
            served.revisions.get(connection.handshake.revision or "") or served.newest_with_handshake or served.newest
        )
    if (chosen.column.stateless or (knows_meta and meta.get(CAPABILITIES) is not None)) and call.id is not None:
        if call.method == "initialize" and served.newest_with_handshake is None:
            # Versioning: this may be all that such a client can show its user.
            _unsupported(connection, required(call.params, "protocolVersion", str))
        required(meta, VERSION, str, "_meta.")
    return chosen


def _unsupported(connection: Connection, requested: str) -> NoReturn:
    supported = list(reversed(connection.server.revisions))
    message = f"Unsupported protocol version {quoted(requested)}: this server speaks {', '.join(supported)}"
    raise RpcError(ErrorCode.UNSUPPORTED_REVISION, message, {"supported": supported, "requested": excerpt(requested)})
