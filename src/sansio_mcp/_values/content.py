"""The blocks that results and messages are made of."""

from collections.abc import Iterable
from typing import Any, ClassVar, Literal

from attrs import field, validators

from .._base.frozen import frozen
from .._base.json import JsonObject

Role = Literal["user", "assistant"]

FRACTION = validators.optional([validators.ge(0), validators.le(1)])


def as_tuple(items: Iterable[Any]) -> tuple[Any, ...]:
    if isinstance(items, str):
        raise TypeError(f"Expected a list, not the string {items[:40]!r}. Put it in a list.")
    return tuple(items)


@frozen
class Icon:
    """An image that a host may show. `src` is an `https:` or `data:` URI."""

    src: str
    mime_type: str | None = field(default=None, kw_only=True)
    sizes: tuple[str, ...] = field(default=(), converter=as_tuple, kw_only=True)
    theme: Literal["light", "dark"] | None = field(default=None, kw_only=True)


@frozen(kw_only=True)
class Annotations:
    """Hints on whom content is for, how much it matters (0 to 1), and its age (ISO 8601)."""

    audience: tuple[Role, ...] = field(default=(), converter=as_tuple)
    priority: float | None = field(default=None, validator=FRACTION)
    last_modified: str | None = None


@frozen
class TextResourceContents:
    """What a resource holds, as text."""

    uri: str
    text: str
    mime_type: str | None = field(default=None, kw_only=True)
    meta: JsonObject | None = field(default=None, kw_only=True)


@frozen
class BlobResourceContents:
    """What a resource holds, as bytes. The engine does the base64."""

    uri: str
    blob: bytes
    mime_type: str | None = field(default=None, kw_only=True)
    meta: JsonObject | None = field(default=None, kw_only=True)


@frozen(slots=False)  # Quicker to make, and nearly every call makes one.
class TextContent:
    """A block of text."""

    type: ClassVar[str] = "text"
    text: str
    annotations: Annotations | None = field(default=None, kw_only=True)
    meta: JsonObject | None = field(default=None, kw_only=True)


@frozen
class ImageContent:
    """An image, as its file's bytes. The engine does the base64."""

    type: ClassVar[str] = "image"
    data: bytes
    mime_type: str
    annotations: Annotations | None = field(default=None, kw_only=True)
    meta: JsonObject | None = field(default=None, kw_only=True)


@frozen
class AudioContent:
    """A sound, as its file's bytes. The engine does the base64."""

    type: ClassVar[str] = "audio"
    data: bytes
    mime_type: str
    annotations: Annotations | None = field(default=None, kw_only=True)
    meta: JsonObject | None = field(default=None, kw_only=True)


@frozen
class ResourceLink:
    """Points at a resource that the client may read. It need not be a listed one."""

    type: ClassVar[str] = "resource_link"
    uri: str
    name: str
    title: str | None = field(default=None, kw_only=True)
    description: str | None = field(default=None, kw_only=True)
    mime_type: str | None = field(default=None, kw_only=True)
    size: int | None = field(default=None, kw_only=True)
    icons: tuple[Icon, ...] = field(default=(), converter=as_tuple, kw_only=True)
    annotations: Annotations | None = field(default=None, kw_only=True)
    meta: JsonObject | None = field(default=None, kw_only=True)


@frozen
class EmbeddedResource:
    """A resource's contents, carried inside a result."""

    type: ClassVar[str] = "resource"
    resource: TextResourceContents | BlobResourceContents
    annotations: Annotations | None = field(default=None, kw_only=True)
    meta: JsonObject | None = field(default=None, kw_only=True)


@frozen
class UnknownContent:
    """A block of a kind that this library does not know, as a peer sent it. It is passed on unchanged."""

    type: str
    members: JsonObject


Content = TextContent | ImageContent | AudioContent | ResourceLink | EmbeddedResource
"""Any block of a tool's result or a prompt's message."""
