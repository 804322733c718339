"""Changes that a server announces."""

from typing import Literal

from attrs import field, frozen, validators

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
