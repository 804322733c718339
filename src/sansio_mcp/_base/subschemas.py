"""Walks a JSON Schema, follows a `$ref`, and finds the arguments that a schema mirrors in HTTP headers."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .json import JsonObject

Path = tuple[str | int, ...]

_HEADER = "x-mcp-header"
_HOLD_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
_HOLD_ONE_OR_A_LIST = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}
_HOLD_DATA = {"const", "default", "enum", "examples"}
_OBJECT, _SCHEMA = (dict, Mapping), (dict, bool, Mapping)  # `dict` first: the test for a Mapping is slow.


def _children(schema: Any, unknown_keywords: bool) -> list[tuple[Path, Any]]:
    found: list[tuple[Path, Any]] = []
    for keyword, value in schema.items() if isinstance(schema, _OBJECT) else ():
        if keyword in _HOLD_BY_NAME and isinstance(value, _OBJECT):
            found += [((keyword, name), each) for name, each in value.items()]
        elif keyword in _HOLD_ONE_OR_A_LIST or (unknown_keywords and keyword not in _HOLD_DATA):
            is_list = isinstance(value, list | tuple)
            found += [((keyword, at), each) for at, each in enumerate(value)] if is_list else [((keyword,), value)]
    return [(path, each) for path, each in found if isinstance(each, _SCHEMA)]


def walk_schema(schema: Any) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    """A JSON Schema and each schema in it, parents first, after its path, such as `("properties", "a", "anyOf", 0)`.

    A schema is a dict or a boolean. No `$ref` is followed, and what is malformed is skipped.
    """
    return walk(schema, unknown_keywords=False)


def walk(schema: Any, *, unknown_keywords: bool) -> Iterator[tuple[Path, Any]]:
    """With `unknown_keywords`, what stands under a keyword that JSON Schema does not define counts as a schema too."""
    yield (), schema
    for steps, child in _children(schema, unknown_keywords):
        for path, each in walk(child, unknown_keywords=unknown_keywords):
            yield steps + path, each


def map_subschemas(schema: JsonObject, change: Callable[[Any], Any]) -> dict[str, Any]:
    """A copy of a JSON Schema, with `change(subschema)` in place of each dict or boolean schema directly in it."""
    changed = dict(schema)
    for keyword, value in schema.items():
        if keyword in _HOLD_BY_NAME and isinstance(value, _OBJECT):
            changed[keyword] = {name: change(v) if isinstance(v, _SCHEMA) else v for name, v in value.items()}
        elif keyword in _HOLD_ONE_OR_A_LIST and isinstance(value, (list, tuple)):
            changed[keyword] = [change(each) if isinstance(each, _SCHEMA) else each for each in value]
        elif keyword in _HOLD_ONE_OR_A_LIST and isinstance(value, _SCHEMA):
            changed[keyword] = change(value)
    return changed


def resolve_ref(root: JsonObject, reference: Any) -> Any:
    """The schema that a `$ref` such as `#/$defs/Node` points to. None for any other kind, or if nothing is there."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    if "%" in reference:
        from urllib.parse import unquote  # Here, because it is slow to import and seldom needed.

        reference = unquote(reference)
    target: Any = root
    for step in reference.split("/")[1:]:
        if isinstance(target, list | tuple):
            target = {str(index): each for index, each in enumerate(target)}
        target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, Mapping) else None
    return target if isinstance(target, _SCHEMA) else None


def argument_path(path: Path) -> tuple[str, ...] | None:
    """The names that lead to an argument, if the schema at this path is reached through `properties` alone."""
    names = tuple(name for name in path[1::2] if isinstance(name, str))
    return names if path[::2] == ("properties",) * len(names) else None


def header_parameters(schema: JsonObject) -> dict[str, tuple[str, ...]]:
    """Each `x-mcp-header` name and the path of its argument. ValueError if one breaks the rules."""
    found: dict[str, tuple[str, ...]] = {}
    if _HEADER not in repr(schema):  # Much quicker than the walk, and nearly always the end of it.
        return found
    for steps, subschema in walk(schema, unknown_keywords=True):
        if isinstance(subschema, bool) or _HEADER not in subschema:
            continue
        name, kind, path = subschema[_HEADER], subschema.get("type"), argument_path(steps)
        kinds = set(map(str, kind)) - {"null"} if isinstance(kind, list) else {str(kind)}
        if not isinstance(name, str) or not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.A):
            raise ValueError(f"{_HEADER} {name!r} must be an HTTP token, such as 'Region'")
        if name.lower() in map(str.lower, found):
            raise ValueError(f"{_HEADER} {name!r} is used twice; case does not tell headers apart")
        if not path:
            raise ValueError(f"{_HEADER} {name!r} must be on a property reached through 'properties' alone")
        if not kinds or not kinds <= {"string", "integer", "boolean"}:
            raise ValueError(f"{_HEADER} {name!r} must be on a string, an integer or a boolean")
        found[name] = path
    return found
