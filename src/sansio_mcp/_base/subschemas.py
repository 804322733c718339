"""Walks a JSON Schema, and finds the arguments that it mirrors in HTTP headers."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from .json import JsonObject

_HEADER = "x-mcp-header"
_SCHEMAS_BY_NAME = ("patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
_HOLD_DATA = ("const", "default", "enum", "examples")


def header_parameters(schema: JsonObject) -> dict[str, tuple[str, ...]]:
    """Each `x-mcp-header` name and the path of its argument. ValueError if one breaks the rules."""
    found: dict[str, tuple[str, ...]] = {}
    if _HEADER not in repr(schema):  # Much quicker than the walk, and nearly always the end of it.
        return found
    for subschema, path in subschemas(schema, ()):
        if _HEADER not in subschema:
            continue
        name, kind = subschema[_HEADER], subschema.get("type")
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


def subschemas(node: Any, path: tuple[str, ...] | None) -> Iterator[tuple[Any, tuple[str, ...] | None]]:
    """Each schema within this one, with its path if only `properties` lead to it."""
    if isinstance(node, list | tuple):
        for each in node:
            yield from subschemas(each, None)
    elif isinstance(node, Mapping):
        yield node, path
        for keyword, value in node.items():
            if keyword == "properties" and isinstance(value, Mapping):
                for name, each in value.items():
                    yield from subschemas(each, None if path is None else (*path, name))
            elif keyword not in _HOLD_DATA:
                by_name = keyword in _SCHEMAS_BY_NAME and isinstance(value, Mapping)
                yield from subschemas(list(value.values()) if by_name else value, None)
