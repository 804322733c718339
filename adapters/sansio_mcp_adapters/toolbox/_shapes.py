"""A type as JSON has it, and the ways to build one such type from others."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

JsonSchema = dict[str, Any]
Convert = Callable[[Any], Any]


class Shape(NamedTuple):
    """`read` makes a value of JSON, and `write` JSON of a value. Both raise `Mismatch` rather than coerce."""

    schema: JsonSchema
    read: Convert
    write: Convert
    cls: type | None = None
    """The class of its values, where a union must tell it from a base class."""


class Unservable(TypeError):
    """The programmer's mistake, found on registration. Each layer that it leaves adds where it was."""

    def within(self, place: str) -> "Unservable":
        return Unservable(f"{place}: {self}")


class Mismatch(Exception):
    """A value that does not fit its type."""

    def __init__(self, problem: str, *path: str | int) -> None:
        self.problem = problem
        self.path = list(path)

    def __str__(self) -> str:
        # Both parts may quote the peer, whose text can be huge or hold a lone surrogate.
        place = repr(".".join(str(step)[:80] for step in self.path)[:300]) if self.path else "the value"
        return f"{place} {self.problem[:500].encode(errors='backslashreplace').decode()}"


class NoSuchChoice(Mismatch):
    """In a union this most likely means that another member was meant, so it is the last thing to report."""


def unchanged(value: Any) -> Any:
    return value


def at(step: str | int, convert: Convert, value: Any, _: object = None) -> Any:
    """Converts part of a value. cattrs passes its hooks a type as well."""
    try:
        return convert(value)
    except Mismatch as mismatch:
        mismatch.path.insert(0, step)
        raise


def _given_array(value: Any) -> list[Any]:
    if type(value) is not list:
        raise Mismatch("must be an array")
    return value


def _returned_array(value: Any) -> Iterable[Any]:
    if type(value) is not list and (isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable)):
        raise Mismatch("must be a list")
    return value


def array(item: Shape, collect: Callable[[Any], Any]) -> Shape:
    def read(value: Any) -> Any:
        return collect([at(index, item.read, each) for index, each in enumerate(_given_array(value))])

    def write(value: Any) -> Any:
        return [at(index, item.write, each) for index, each in enumerate(_returned_array(value))]

    return Shape({"type": "array", "items": item.schema}, read, write)


def unique_array(item: Shape, collect: Callable[[Any], Any]) -> Shape:
    ordered = array(item, unchanged)

    def read(value: Any) -> Any:
        items = ordered.read(value)
        try:
            return collect(items)
        except TypeError:
            raise Mismatch("must hold only what can be in a set") from None

    def write(value: Any) -> Any:
        items = ordered.write(value)
        try:  # A set's own order changes from one process to the next.
            return sorted(items)
        except TypeError:
            return sorted(items, key=repr)

    return Shape({**ordered.schema, "uniqueItems": True}, read, write)


def fixed_array(items: Sequence[Shape]) -> Shape:
    def convert(converters: list[Convert], values: list[Any]) -> list[Any]:
        if len(values) != len(items):
            raise Mismatch(f"must have {len(items)} items")
        return [at(index, converters[index], each) for index, each in enumerate(values)]

    readers, writers = [each.read for each in items], [each.write for each in items]
    # `items` admits every position's type, for the hosts that know nothing of `prefixItems`.
    schema = {"type": "array", "items": _any_of(items), "minItems": len(items), "maxItems": len(items)}
    if any(each.schema != items[0].schema for each in items):
        schema["prefixItems"] = [each.schema for each in items]
    return Shape(
        schema,
        lambda value: tuple(convert(readers, _given_array(value))),
        lambda value: convert(writers, list(_returned_array(value))),
    )


def mapping(key: Shape, item: Shape) -> Shape:
    def converter(convert_key: Convert, convert_item: Convert) -> Convert:
        def convert(value: Any) -> Any:
            if not isinstance(value, (dict, Mapping)):
                raise Mismatch("must be an object")
            return {at(name, convert_key, name): at(name, convert_item, each) for name, each in value.items()}

        return convert

    schema = {"type": "object", "additionalProperties": item.schema}
    if key.schema != {"type": "string"}:
        schema["propertyNames"] = key.schema
    return Shape(schema, converter(key.read, item.read), converter(key.write, item.write))


def union(members: Sequence[Shape]) -> Shape:
    """The first member that fits wins. An instance of a member's own class is written as that member."""
    if len(members) == 1:
        return members[0]
    read, write_any = _first_fit([each.read for each in members]), _first_fit([each.write for each in members])
    classes = [each.cls for each in members]
    by_class = {each.cls: each.write for each in members if classes.count(each.cls) == 1}
    schema = _any_of(members)
    others = [each.schema for each in members if each.schema != {"type": "null"}]
    if len(others) == 1 and "description" in others[0]:  # Hosts show only a property's own description.
        bare = {keyword: each for keyword, each in others[0].items() if keyword != "description"}
        schema = {"anyOf": [bare, {"type": "null"}], "description": others[0]["description"]}
    return Shape(schema, read, lambda value: by_class.get(type(value), write_any)(value))


def _any_of(shapes: Sequence[Shape]) -> JsonSchema:
    schemas: list[JsonSchema] = []
    for shape in shapes:
        if shape.schema not in schemas:
            schemas.append(shape.schema)
    if not schemas or {} in schemas:
        return {}
    return schemas[0] if len(schemas) == 1 else {"anyOf": schemas}


def _first_fit(converters: list[Convert]) -> Convert:
    def convert(value: Any) -> Any:
        mismatches = []
        for each in converters:
            try:
                return each(value)
            except Mismatch as mismatch:
                mismatches.append(mismatch)
        nearest = max(mismatches, key=lambda each: (len(each.path), not isinstance(each, NoSuchChoice)))
        raise nearest if nearest.path else Mismatch(", or ".join(each.problem for each in mismatches))

    return convert
