"""Changes that an application announces, and the subscriptions that wait for them."""

from .._base import envelope
from .._base.json import JsonObject, echo, encode
from .._base.uris import canonical
from .._values.changes import Change, ListChanged
from .._wire.meta import SERVER_INFO
from .events import Reply, Request
from .peer import Peer


class Listen(Request):
    """An open `subscriptions/listen`. The engine answers it, so it is never an event."""

    lists: list[str]
    uris: dict[str, str]  # Canonical URI: the client's spelling.
    acknowledgement: Reply

    def notice(self, method: str, params: JsonObject) -> bytes:
        return envelope.notification(method, envelope.prepend(self._meta({}), encode(params)))

    def last_messages(self, shares_stream: bool) -> Reply:
        meta = self._meta({SERVER_INFO: self._dialect.introduction})
        reply = Reply(None, envelope.success(self.id, meta, {"resultType": "complete"}))
        if shares_stream:
            # Subscriptions, "Graceful Closure", asks for the result, and Cancellation for this too.
            # The result goes first: a client that has seen the cancellation would not expect it.
            reply._after = [cancellation(self.id)]
        return reply

    def _meta(self, more: JsonObject) -> bytes:
        subscription = b'"io.modelcontextprotocol/subscriptionId":' + echo(self.id)
        return b'"_meta":' + envelope.prepend(subscription, encode(more))


def cancellation(id: envelope.RequestId) -> bytes:
    return envelope.notification("notifications/cancelled", b'{"requestId":%b}' % echo(id))


def notices(change: Change, peer: Peer, listens: list[Listen]) -> list[bytes]:
    """One message for the handshake's client, if it wants this change, and one for each listener that does."""
    listens = [each for each in listens if each.acknowledgement._sent]
    if isinstance(change, ListChanged):
        method = f"notifications/{change.kind}/list_changed"
        was_offered = peer._offered.get(change.kind, {}).get("listChanged")
        messages = [envelope.notification(method, b"{}")] if was_offered else []
        return messages + [each.notice(method, {}) for each in listens if change.kind in each.lists]
    if not peer._subscriptions and not listens:  # Most streams, and normalising a URI takes time.
        return []
    method, uri = "notifications/resources/updated", canonical(change.uri)
    spelling = peer._subscriptions.get(uri)
    messages = [] if spelling is None else [envelope.notification(method, encode({"uri": spelling}))]
    return messages + [each.notice(method, {"uri": each.uris[uri]}) for each in listens if uri in each.uris]
