"""Changes that an application announces, and the subscriptions that wait for them."""

from typing import Literal

from attrs import field, frozen, validators

from . import _envelope
from ._dialect import SERVER_INFO
from ._events import Reply, Request
from ._json import JsonObject, echo, encode
from ._peer import Peer
from ._uris import canonical

LISTS = ("tools", "prompts", "resources")


@frozen
class ListChanged:
    """The application's tools, prompts or resources (templates included) are not what they were."""

    kind: Literal["tools", "prompts", "resources"]

    def __attrs_post_init__(self) -> None:
        if self.kind not in LISTS:
            raise ValueError(f"ListChanged takes one of {LISTS}, not {self.kind!r}.")


@frozen
class ResourceUpdated:
    """What the resource at this URI holds has changed."""

    uri: str = field(validator=validators.instance_of(str))


Change = ListChanged | ResourceUpdated
"""Anything that `Protocol.notify()` can announce."""


class Listen(Request):
    """An open `subscriptions/listen`. The engine answers it, so it is never an event."""

    lists: list[str]
    uris: dict[str, str]  # Canonical URI: the client's spelling.
    acknowledgement: Reply

    def notice(self, method: str, params: JsonObject) -> bytes:
        return _envelope.notification(method, _envelope.prepend(self._meta({}), encode(params)))

    def last_messages(self, shares_stream: bool) -> Reply:
        meta = self._meta({SERVER_INFO: self._dialect.introduction})
        reply = Reply(None, _envelope.success(self.id, meta, {"resultType": "complete"}))
        if shares_stream:
            # Subscriptions, "Graceful Closure", asks for the result, and Cancellation for this too.
            # The result goes first: a client that has seen the cancellation would not expect it.
            reply._after = [cancellation(self.id)]
        return reply

    def _meta(self, more: JsonObject) -> bytes:
        subscription = b'"io.modelcontextprotocol/subscriptionId":' + echo(self.id)
        return b'"_meta":' + _envelope.prepend(subscription, encode(more))


def cancellation(id: _envelope.RequestId) -> bytes:
    return _envelope.notification("notifications/cancelled", b'{"requestId":%b}' % echo(id))


def notices(change: Change, peer: Peer, listens: list[Listen]) -> list[bytes]:
    """One message for the handshake's client, if it wants this change, and one for each listener that does."""
    listens = [each for each in listens if each.acknowledgement._sent]
    if isinstance(change, ListChanged):
        method = f"notifications/{change.kind}/list_changed"
        was_offered = peer._offered.get(change.kind, {}).get("listChanged")
        messages = [_envelope.notification(method, b"{}")] if was_offered else []
        return messages + [each.notice(method, {}) for each in listens if change.kind in each.lists]
    if not peer._subscriptions and not listens:  # Most streams, and normalising a URI takes time.
        return []
    method, uri = "notifications/resources/updated", canonical(change.uri)
    spelling = peer._subscriptions.get(uri)
    messages = [] if spelling is None else [_envelope.notification(method, encode({"uri": spelling}))]
    return messages + [each.notice(method, {"uri": each.uris[uri]}) for each in listens if uri in each.uris]
