"""The decorator of the engine's frozen attrs classes."""

from collections.abc import Callable
from reprlib import recursive_repr
from typing import TYPE_CHECKING, Any

import attrs

if TYPE_CHECKING:
    from attrs import frozen as frozen
else:

    def frozen(cls: type | None = None, **options: Any) -> type | Callable[[type], type]:
        """As `attrs.frozen`, but the classes share their `==`, `hash` and `repr`.

        attrs compiles those for each class at every start, which is nearly half of what a class costs.
        """
        if cls is None:
            return lambda cls: frozen(cls, **options)
        cls.__eq__, cls.__hash__, cls.__repr__ = _equal, _hash, _repr
        return attrs.frozen(cls, eq=False, repr=False, **options)


def _held_by(value: Any) -> tuple[Any, ...]:
    return tuple([getattr(value, field.name) for field in value.__attrs_attrs__ if field.eq])


def _equal(value: Any, other: Any) -> Any:
    return _held_by(value) == _held_by(other) if other.__class__ is value.__class__ else NotImplemented


def _hash(value: Any) -> int:
    return hash(_held_by(value))


@recursive_repr()
def _repr(value: Any) -> str:
    held = ", ".join(f"{field.name}={getattr(value, field.name)!r}" for field in value.__attrs_attrs__ if field.repr)
    return f"{type(value).__name__}({held})"
