"""Subscribed URIs. Two URIs are one subscription when a read takes them for the same resource."""

from collections.abc import Callable, Hashable

Identify = Callable[[str], Hashable]
"""Gives the same key for all the URIs that mean one resource."""

_OVERHEAD = 512


class Subscriptions:
    def __init__(self) -> None:
        self._spellings: dict[Identify, dict[Hashable, str]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._spellings.values()))

    @property
    def uris(self) -> list[str]:
        """As the client spelt them."""
        return [uri for group in self._spellings.values() for uri in group.values()]

    @property
    def held_bytes(self) -> int:
        return sum(_OVERHEAD + 2 * uri.__sizeof__() for uri in self.uris)  # Each is kept with its key.

    def has(self, uri: str, identify: Identify) -> bool:
        return identify(uri) in self._spellings.get(identify, ())

    def add(self, uri: str, identify: Identify, spelling: str) -> None:
        self._spellings.setdefault(identify, {})[identify(uri)] = spelling

    def discard(self, uri: str) -> None:
        for identify, group in self._spellings.items():
            group.pop(identify(uri), None)

    def spelling_of(self, uri: str) -> str | None:
        """How the client spelt this URI, if it has subscribed to it."""
        found = (group.get(identify(uri)) for identify, group in self._spellings.items() if group)
        return next(filter(None, found), None)
