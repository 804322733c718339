"""The caps on whatever a peer can grow."""

from attrs import asdict, frozen


@frozen(kw_only=True)
class Limits:
    """Caps for each stream of a `Server`. Every refusal names the cap that was passed."""

    message_bytes: int = 2 * 1024 * 1024
    """One incoming message, its line ending not counted."""
    nesting: int = 128
    """Levels of arrays and objects, the envelope being the first. Parsers and validators recurse."""
    in_flight: int = 1024
    """Requests being worked on. As many again may wait for the client's answers."""
    batch: int = 100
    """Messages in a 2025-03-26 batch, whose answers are held until the last is ready."""
    subscriptions: int = 1024
    """Subscribed URIs and open `subscriptions/listen` requests, together."""
    uri_length: int = 8192
    """Characters in a URI, once percent-encoded. It is matched against every template, and kept if subscribed to."""
    kept_bytes: int = 64 * 1024
    """An `initialize` or `subscriptions/listen` request, which may be kept as long as the stream."""
    rounds: int = 16
    """Times that one request may be answered with `InputRequired`."""

    def __attrs_post_init__(self) -> None:
        for name, value in asdict(self).items():
            if type(value) is not int or value < 1:
                raise ValueError(f"Limits.{name} must be a positive integer, not {value!r}.")
