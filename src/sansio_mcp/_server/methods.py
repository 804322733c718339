"""Every method that a client may call, and the answers that need no work method."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from .._base import envelope
from .._base.envelope import optional, required
from .._base.errors import ErrorCode, ResourceNotFound, RpcError, invalid_params
from .._base.json import JsonObject
from .._base.uris import canonical
from .._values.changes import LISTS
from .._values.descriptions import Prompt, Resource, ResourceTemplate, Tool
from .._wire.revisions import Column, Feature
from . import resolve
from .changes import Listen
from .events import Reply, Request
from .listing import listing
from .peer import Terms, check_client_info, read_log_level
from .requests import CallTool, GetCompletions, GetPrompt, ReadResource
from .server import Server
from .stream import Stream


def _any(items: Iterable[object]) -> bool:
    return any(True for _ in items)


def _offers(server: Server, capability: str) -> bool:
    application = server.application
    match capability:
        case _ if capability in server.capabilities:
            return True
        case "tools":
            return _any(application.tools())
        case "prompts":
            return _any(application.prompts())
        case "resources":
            return _any(application.resources()) or _any(application.resource_templates())
        case "completions":
            return _any(application.resource_templates()) or any(each.arguments for each in application.prompts())
        case _:
            return False


def _capabilities(server: Server, revision: Column) -> dict[str, Any]:
    offered: dict[str, Any] = {name: {} for name in (*LISTS, "completions") if _offers(server, name)}
    offered.update(server.capabilities)
    if Feature.COMPLETIONS_CAPABILITY in revision.lacks:
        offered.pop("completions", None)
    return offered


def _require(stream: Stream, request: Request, capability: str) -> None:
    # What a handshake promised stays served, even if its list has emptied since.
    promised = capability in stream.peer._offered and not request._dialect.revision.stateless
    if not promised and not _offers(stream.server, capability):
        raise RpcError(ErrorCode.METHOD_NOT_FOUND, f"Method not found: this server does not offer {capability}")


def _with_instructions(server: Server, members: dict[str, Any]) -> dict[str, Any]:
    return members if server.instructions is None else {**members, "instructions": server.instructions}


def _check_size(server: Server, kept: Request) -> None:
    if len(kept._source) > server.limits.kept_bytes:
        raise invalid_params(f"The request is over the limit of {server.limits.kept_bytes} bytes for one that is kept")


def _initialize(stream: Stream, request: Request, params: JsonObject) -> Reply:
    server, peer = stream.server, stream.peer
    _check_size(server, request)
    asked = server._dialects.get(required(params, "protocolVersion", str))
    declared, info = required(params, "capabilities", dict), required(params, "clientInfo", dict)
    check_client_info(info, "clientInfo")
    dialect = server._newest_with_handshake if asked is None or asked.revision.stateless else asked
    assert dialect  # Or `initialize` would be no method.
    offered = _capabilities(server, dialect.revision)
    members = {"protocolVersion": dialect.revision.name, "capabilities": offered, "serverInfo": dialect.introduction}
    reply = request._succeed(_with_instructions(server, members))
    peer._revision, peer._offered = dialect.revision.name, offered
    peer._terms.capabilities, peer._terms.info = declared, info
    return reply


def _discover(stream: Stream, request: Request, params: JsonObject) -> Reply:
    server, dialect = stream.server, request._dialect
    members = {"supportedVersions": server.revisions[::-1], "capabilities": _capabilities(server, dialect.revision)}
    return request._succeed(
        _with_instructions(server, members | dialect.cache_hints(server.ttl_ms, server.cache_scope))
    )


def _ping(stream: Stream, request: Request, params: JsonObject) -> Reply:
    return request._succeed({})


def _list(
    capability: str, list_method: str, member: bytes, kind: type, stream: Stream, request: Request, params: JsonObject
) -> Reply:
    server, dialect = stream.server, request._dialect
    items: Any = listing(getattr(server.application, list_method)(), kind)
    if not items:
        _require(stream, request, capability)
    page, cursor = items.page(dialect.revision, optional(params, "cursor", str), server.page_size)
    members = dialect.cache_hints(server.ttl_ms, server.cache_scope) | (
        {} if cursor is None else {"nextCursor": cursor}
    )
    return Reply(
        request, envelope.success(request.id, b'"%b":%b' % (member, page), dialect.stamped(members, "complete"))
    )


def _set_log_level(stream: Stream, request: Request, params: JsonObject) -> Reply:
    _require(stream, request, "logging")
    stream.peer._terms.log_level = read_log_level(params, "level")
    return request._succeed({})


def _subscription_uri(server: Server, params: JsonObject) -> str:
    if not server._declares("resources", "subscribe"):
        raise RpcError(ErrorCode.METHOD_NOT_FOUND, "Method not found: this server does not offer subscriptions")
    uri: str = required(params, "uri", str)
    return uri


def _make_room(stream: Stream, wanted: int) -> None:
    held = len(stream.peer._subscriptions) + sum(1 + len(each.uris) for each in stream.listens.values())
    if held + wanted > (limit := stream.server.limits.subscriptions):
        raise invalid_params(f"This would be over the limit of {limit} subscriptions on one stream")


def _subscribe(stream: Stream, request: Request, params: JsonObject) -> Reply:
    uri = _subscription_uri(stream.server, params)
    if resolve.Resources(stream.server).find(uri) is None:
        raise ResourceNotFound(uri)
    key = canonical(uri)
    _make_room(stream, key not in stream.peer._subscriptions)
    stream.peer._subscriptions[key] = uri
    return request._succeed({})


def _unsubscribe(stream: Stream, request: Request, params: JsonObject) -> Reply:
    uri = _subscription_uri(stream.server, params)
    stream.peer._subscriptions.pop(canonical(uri[: stream.server.limits.uri_length + 1]), None)
    return request._succeed({})


def _listen(stream: Stream, request: Listen, params: JsonObject) -> Reply:
    server, within = stream.server, "notifications."
    _check_size(server, request)
    wanted = required(params, "notifications", dict)
    uris = optional(wanted, "resourceSubscriptions", list, within) or []
    if not all(type(uri) is str for uri in uris):
        raise invalid_params(f"'{within}resourceSubscriptions' must hold only strings")
    lists = [name for name in LISTS if optional(wanted, f"{name}ListChanged", bool, within)]
    uris = uris if server._declares("resources", "subscribe") else []
    _make_room(stream, 1 + len(uris))
    request.lists = [name for name in lists if server._declares(name, "listChanged")]
    published = resolve.Resources(server)
    request.uris = {canonical(uri): uri for uri in uris if published.find(uri, f"{within}resourceSubscriptions")}
    honoured: dict[str, Any] = {f"{name}ListChanged": True for name in request.lists}
    if request.uris:
        honoured["resourceSubscriptions"] = list(request.uris.values())
    reply = request.acknowledgement = Reply(None, None) if honoured else request.last_messages(stream.is_shared)
    reply._before = [request.notice("notifications/subscriptions/acknowledged", {"notifications": honoured})]
    if honoured:
        request.meta, request._terms = {}, Terms(None, None, None)  # Parsed JSON is large, and this may stay for days.
        stream.listens[request.id] = request
    return reply


def _complete(stream: Stream, request: GetCompletions, params: JsonObject) -> None:
    _require(stream, request, "completions")
    resolve.get_completions(stream.server, request, params)


# The class of the request, and what decides on it: a Reply, or None to leave it to the application.
METHODS: dict[str, tuple[type[Request], Callable[[Stream, Any, JsonObject], Reply | None]]] = {
    "initialize": (Request, _initialize),
    "server/discover": (Request, _discover),
    "ping": (Request, _ping),
    "tools/list": (Request, partial(_list, "tools", "tools", b"tools", Tool)),
    "tools/call": (CallTool, resolve.call_tool),
    "resources/list": (Request, partial(_list, "resources", "resources", b"resources", Resource)),
    "resources/templates/list": (
        Request,
        partial(_list, "resources", "resource_templates", b"resourceTemplates", ResourceTemplate),
    ),
    "resources/read": (ReadResource, resolve.read_resource),
    "resources/subscribe": (Request, _subscribe),
    "resources/unsubscribe": (Request, _unsubscribe),
    "subscriptions/listen": (Listen, _listen),
    "prompts/list": (Request, partial(_list, "prompts", "prompts", b"prompts", Prompt)),
    "prompts/get": (GetPrompt, resolve.get_prompt),
    "completion/complete": (GetCompletions, _complete),
    "logging/setLevel": (Request, _set_log_level),
}
