"""Every method that a client may call, and the answers that need no work method."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from .._base.envelope import optional, required
from .._base.errors import ErrorCode, ResourceNotFound, RpcError, excerpt, invalid_params
from .._values.changes import LISTS
from .._values.descriptions import Prompt, Resource, ResourceTemplate, Tool
from .._wire.revisions import Feature
from . import resolve
from .application import Application
from .call import NOTHING, Call, Step
from .connection import Connection
from .events import Request, request_for
from .listening import Listen
from .listing import listing
from .peer import check_client_info, read_log_level
from .subscriptions import Subscriptions

Decide = Callable[[Connection, Call, Application], Request | Step]
"""Given the application whose lists apply: the engine's own answer, or a request for work."""


def _any(items: Iterable[object]) -> bool:
    return any(True for _ in items)


def _offers(connection: Connection, lists: Application, capability: str) -> bool:
    match capability:
        case _ if capability in connection.served.capabilities:
            return True
        case "tools":
            return _any(lists.tools())
        case "prompts":
            return _any(lists.prompts())
        case "resources":
            return _any(lists.resources()) or _any(lists.resource_templates())
        case "completions":
            return _any(lists.resource_templates()) or any(each.arguments for each in lists.prompts())
        case _:
            return False


def _introduction(connection: Connection, call: Call, lists: Application) -> dict[str, Any]:
    offered: dict[str, Any] = {name: {} for name in (*LISTS, "completions") if _offers(connection, lists, name)}
    offered.update(connection.served.capabilities)
    if Feature.COMPLETIONS_CAPABILITY in call.revision.column.lacks:
        offered.pop("completions", None)
    instructions = connection.server.instructions
    return {"capabilities": offered} | ({} if instructions is None else {"instructions": instructions})


def _require(connection: Connection, call: Call, lists: Application, capability: str) -> None:
    # What a handshake promised stays served, even if its list has emptied since.
    promised = capability in connection.handshake.offered and not call.revision.column.stateless
    if not promised and not _offers(connection, lists, capability):
        raise RpcError(ErrorCode.METHOD_NOT_FOUND, f"Method not found: this server does not offer {capability}")


def _check_size(connection: Connection, kept: Call) -> None:
    if len(kept.source) > (limit := connection.server.limits.kept_bytes):
        raise invalid_params(f"The request is over the limit of {limit} bytes for one that is kept")


def shake_hands(connection: Connection, call: Call) -> None:
    """The part of `initialize` that the next message depends on, and that cannot wait for `lists`."""
    served = connection.served
    _check_size(connection, call)
    asked = served.revisions.get(required(call.params, "protocolVersion", str))
    required(call.params, "capabilities", dict)
    check_client_info(call.params.get("clientInfo"), "clientInfo")
    chosen = served.newest_with_handshake if asked is None or asked.column.stateless else asked
    assert chosen  # Or `initialize` would be no method.
    call.subject = chosen
    connection.handshake.revision, connection.handshake.initialize = chosen.column.name, call.source


def _initialize(connection: Connection, call: Call, lists: Application) -> Step:
    call.revision = call.subject
    members = _introduction(connection, call, lists)
    response = call.succeed(
        {"protocolVersion": call.revision.column.name, **members, "serverInfo": call.revision.server_info}
    )
    connection.handshake.offered = members["capabilities"]
    return response


def _discover(connection: Connection, call: Call, lists: Application) -> Step:
    server = connection.server
    hints = call.revision.cache_hints(server.ttl_ms, server.cache_scope)
    return call.succeed(
        {"supportedVersions": server.revisions[::-1], **_introduction(connection, call, lists), **hints}
    )


def _ping(connection: Connection, call: Call, lists: Application) -> Step:
    return call.succeed({})


def _list(
    capability: str, list_method: str, member: bytes, kind: type, connection: Connection, call: Call, lists: Application
) -> Step:
    server, column = connection.server, call.revision.column
    items: Any = listing(getattr(lists, list_method)(), kind)
    if not items and Feature.EMPTY_UNDECLARED_LISTS in column.lacks:
        _require(connection, call, lists, capability)
    page, cursor = items.page(column, optional(call.params, "cursor", str), server.page_size)
    members = call.revision.cache_hints(server.ttl_ms, server.cache_scope)
    return call.succeed(members if cursor is None else members | {"nextCursor": cursor}, b'"%b":%b' % (member, page))


def _complete(connection: Connection, call: Call, lists: Application) -> Request:
    _require(connection, call, lists, "completions")
    return resolve.get_completions(call, lists)


def _set_log_level(connection: Connection, call: Call, lists: Application) -> Step:
    _require(connection, call, lists, "logging")
    connection.handshake.log_level = read_log_level(call.params, "level")
    return call.succeed({})


def _subscription_uri(connection: Connection, call: Call) -> str:
    if not connection.served.declares("resources", "subscribe"):
        raise RpcError(ErrorCode.METHOD_NOT_FOUND, "Method not found: this server does not offer subscriptions")
    uri: str = required(call.params, "uri", str)
    return uri


def _make_room(connection: Connection, wanted: int) -> None:
    listens = connection.ledger.listens.values()
    held = len(connection.handshake.subscriptions) + sum(1 + len(each.subscriptions) for each in listens)
    if held + wanted > (limit := connection.server.limits.subscriptions):
        raise invalid_params(f"This would be over the limit of {limit} subscriptions on one stream")


def _subscribe(connection: Connection, call: Call, lists: Application) -> Step:
    uri, subscriptions = _subscription_uri(connection, call), connection.handshake.subscriptions
    published = resolve.Resources(lists, connection.server.limits.uri_length)
    if (found := published.find(uri)) is None:
        raise ResourceNotFound(uri)
    identify = published.identify(found)
    _make_room(connection, not subscriptions.has(found.uri, identify))
    subscriptions.add(found.uri, identify, uri)
    return call.succeed({})


def _unsubscribe(connection: Connection, call: Call, lists: Application) -> Step:
    uri = _subscription_uri(connection, call)
    connection.handshake.subscriptions.discard(uri[: connection.server.limits.uri_length + 1])
    return call.succeed({})


def _listen(connection: Connection, call: Call, lists: Application) -> Request:
    served, within = connection.served, "notifications."
    _check_size(connection, call)
    wanted = required(call.params, "notifications", dict)
    uris = _strings(wanted, "resourceSubscriptions")
    changed = [name for name in LISTS if optional(wanted, f"{name}ListChanged", bool, within)]
    honoured: dict[str, Any] = {f"{name}ListChanged": True for name in changed if served.declares(name, "listChanged")}
    uris = uris if served.declares("resources", "subscribe") else []
    _make_room(connection, 1 + len(uris))
    published, subscriptions = resolve.Resources(lists, connection.server.limits.uri_length), Subscriptions()
    for uri in uris:
        if found := published.find(uri, f"{within}resourceSubscriptions"):
            subscriptions.add(found.uri, published.identify(found), uri)
    if subscriptions:
        honoured["resourceSubscriptions"] = subscriptions.uris
    for topic in served.topics:
        if asked := wanted.get(topic):
            honoured[topic] = asked is True or _strings(wanted, topic)
    call.subject = honoured, subscriptions
    call.params = call.meta = call.declarations = NOTHING  # Parsed JSON is large, and this may last days.
    return request_for(call, Listen)


def _strings(wanted: dict[str, Any], member: str) -> list[str]:
    """Without those that hold a lone surrogate, which name nothing, and could not be acknowledged."""
    items = optional(wanted, member, list, "notifications.") or []
    if not all(type(each) is str for each in items):
        raise invalid_params(f"'notifications.{member}' must hold only strings")
    return [each for each in items if excerpt(each, len(each)) == each]


METHODS: dict[str, Decide] = {
    "initialize": _initialize,
    "server/discover": _discover,
    "ping": _ping,
    "tools/list": partial(_list, "tools", "tools", b"tools", Tool),
    "tools/call": resolve.call_tool,
    "resources/list": partial(_list, "resources", "resources", b"resources", Resource),
    "resources/templates/list": partial(
        _list, "resources", "resource_templates", b"resourceTemplates", ResourceTemplate
    ),
    "resources/read": resolve.read_resource,
    "resources/subscribe": _subscribe,
    "resources/unsubscribe": _unsubscribe,
    "subscriptions/listen": _listen,
    "prompts/list": partial(_list, "prompts", "prompts", b"prompts", Prompt),
    "prompts/get": resolve.get_prompt,
    "completion/complete": _complete,
    "logging/setLevel": _set_log_level,
}

DEPEND_ON_LISTS = METHODS.keys() - {"ping", "resources/unsubscribe", "logging/setLevel"}
