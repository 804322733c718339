"""Keeps what a peer sent and a value has no field for, so that writing the value gives it back.

That is its *remainder*: unknown members, nulls, and defaults that were spelt out.
"""

import weakref
from contextlib import suppress
from functools import cache
from typing import Any

import attrs

from .._base.json import JsonObject

_remainders: dict[int, JsonObject] = {}  # Of users' values, by identity: their classes are not ours to extend.


class Received:
    """Mixed into one of our classes, for a value that has a remainder or fails the checks meant for authors.

    It compares, hashes and prints as the plain class does. The remainder is a field, so `attrs.evolve` keeps it.
    """

    plain_class: Any
    remainder: JsonObject

    def __attrs_post_init__(self) -> None:
        pass

    def _arguments(self) -> dict[str, Any]:
        return {field.alias: getattr(self, field.name) for field in attrs.fields(self.plain_class)}

    def __eq__(self, other: object) -> bool:
        if type(other) not in (type(self), self.plain_class):
            return NotImplemented
        return all(getattr(other, name) == each for name, each in self._arguments().items())

    def __hash__(self) -> int:
        return int(self.plain_class.__hash__(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return received, (self.plain_class, self._arguments(), self.remainder)


@cache
def _received_class(cls: type) -> Any:
    return attrs.make_class(
        cls.__name__,
        {"remainder": attrs.field(factory=dict, kw_only=True, eq=False, repr=False)},
        bases=(Received, cls),
        class_body={"plain_class": cls},
        field_transformer=lambda _, fields: [field.evolve(validator=None) for field in fields],
        frozen=True,
        eq=False,
        repr=False,
    )


def received(cls: type, arguments: dict[str, Any], remainder: JsonObject) -> Any:
    """A value of one of our classes, whatever its checks say. It is a plain one wherever that loses nothing."""
    if not remainder:
        with suppress(ValueError):
            return cls(**arguments)
    return _received_class(cls)(**arguments, remainder=remainder)


def keep_remainder(value: object, remainder: JsonObject) -> None:
    """For a value of a user's class, as long as it lives."""
    with suppress(TypeError):  # The class has turned weak references off.
        weakref.finalize(value, _remainders.pop, id(value))
        _remainders[id(value)] = remainder


def remainder_of(value: object) -> JsonObject:
    return value.remainder if isinstance(value, Received) else _remainders.get(id(value), {})
