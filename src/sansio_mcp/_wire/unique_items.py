"""The keyword `uniqueItems`, in time linear in the whole value, however many of its levels ask for it.

The validator's own takes quadratic time over integers that are equal as floats.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

_T = TypeVar("_T")


class _Numbering:
    """Gives the same number to values that are equal as JSON, and visits each array and object once."""

    def __init__(self) -> None:
        self._by_content: dict[str, int] = {}  # Keyed by text, because a peer can make the hashes of numbers collide.
        self._by_identity: dict[int, tuple[object, int]] = {}  # Holds the value, so that no other can get its id.

    def number(self, value: Any) -> int:
        if not isinstance(value, dict | list | tuple):
            return self._intern(repr(int(value) if type(value) is float and value.is_integer() else value))
        if id(value) not in self._by_identity:
            if isinstance(value, dict):
                content = "{" + repr(sorted([(name, self.number(each)) for name, each in value.items()]))
            else:
                content = repr([self.number(each) for each in value])
            self._by_identity[id(value)] = value, self._intern(content)
        return self._by_identity[id(value)][1]

    def _intern(self, content: str) -> int:
        return self._by_content.setdefault(content, len(self._by_content))


_numbering: ContextVar[_Numbering] = ContextVar("numbering")


def with_one_numbering(validate: Callable[[Any], _T], value: Any) -> _T:
    """Every validation that may meet `uniqueItems` runs through here."""
    token = _numbering.set(_Numbering())
    try:
        return validate(value)
    finally:
        _numbering.reset(token)


class UniqueItems:
    def __init__(self, parent_schema: Any, value: Any, schema_path: Any) -> None:
        self._is_required = value is True

    def validate(self, instance: Any) -> None:
        applies = self._is_required and isinstance(instance, list | tuple) and len(instance) > 1
        if applies and len(set(map(_numbering.get().number, instance))) < len(instance):
            raise ValueError("the value has an item twice")
