"""The caps on whatever a peer can grow."""

from attrs import asdict

from .frozen import frozen

# The most memory that CPython gives to what each mark stands for: a list, a dict, an item, a member, half a string.
_MARKS = {b"[": 152, b"{": 192, b",": 56, b":": 96, b'"': 40}
_MOST_PER_BYTE = 56  # Arrays within arrays come closest.
_NOT_WORTH_READING = 512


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
    held_bytes: int = 256 * 1024 * 1024
    """Memory that the open requests of one stream hold together, as `weigh` estimates it."""
    id_length: int = 1024
    """Characters in a request's id or a progress token. Every answer and every report repeats one."""

    def __attrs_post_init__(self) -> None:
        for name, value in asdict(self).items():
            if type(value) is not int or value < 1:
                raise ValueError(f"Limits.{name} must be a positive integer, not {value!r}.")

    def weigh(self, message: bytes) -> int:
        """At least as many bytes as this message and its parsed form hold in memory. It is not parsed to find out."""
        size = len(message)
        if size <= _NOT_WORTH_READING:
            return _MOST_PER_BYTE * _NOT_WORTH_READING
        structure = sum(cost * _occurrences(mark, message) for mark, cost in _MARKS.items())
        # One wide character makes every character of its string take four bytes, and an escape may be one.
        width = 1 if message.isascii() and b"\\" not in message else 4
        return min(size + width * size + structure, _MOST_PER_BYTE * size) + 1024


def _occurrences(byte: bytes, data: bytes) -> int:
    """As `data.count`, which looks at every byte, and so takes twenty times as long over plain text."""
    return len(data) - len(data.replace(byte, b""))


DEFAULT_LIMITS = Limits()
