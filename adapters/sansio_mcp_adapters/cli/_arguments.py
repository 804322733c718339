"""Gives typed-in text the type that a schema wants."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from ._terminal import Failure

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_WORDS = {"true": True, "yes": True, "y": True, "false": False, "no": False, "n": False}
_DEEPEST = 8  # A `$ref` may lead back to itself.


def read_arguments(words: Iterable[str], schema: Mapping[str, Any]) -> dict[str, Any]:
    """Each word is `name=value`, `name:=JSON` or a JSON object."""
    arguments: dict[str, Any] = {}
    properties = schema.get("properties") or {}
    for word in words:
        name, equals, text = word.partition("=")
        try:
            if word.lstrip().startswith("{"):
                name = "the arguments"
                arguments |= _json(word)
            elif not equals:
                raise Failure(f"{word!r} is no argument. Write name=value.")
            elif name.endswith(":"):
                arguments[name[:-1]] = _json(text)
            else:
                arguments[name] = typed(text, properties.get(name, schema.get("additionalProperties")), schema)
        except ValueError as error:
            raise Failure(f"{name}: {error}") from None
    if schema.get("additionalProperties") is False and "patternProperties" not in schema:
        for name in arguments.keys() - properties.keys():
            raise Failure(f"the tool has no argument {name!r}.{nearest(name, properties)}")
    return arguments


def nearest(name: str, names: Iterable[str]) -> str:
    """Advice to put after the sentence which says that a name is unknown."""
    by_folded = {each.casefold(): each for each in names}
    folded = name.casefold()
    close = get_close_matches(folded, by_folded) or [each for each in by_folded if folded in each][:3]
    if close:
        return f" Did you mean {' or '.join(by_folded[each] for each in close)}?"
    return f" There are: {', '.join(by_folded.values())}." if 0 < len(by_folded) <= 10 else ""


def typed(text: str, schema: Any, root: Mapping[str, Any]) -> Any:
    """It stays a string wherever the schema allows one by name. ValueError if it can be nothing that is allowed."""
    types = types_of(schema, root)
    if "string" in types:
        return text
    if "boolean" in types and text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if types & {"integer", "number"} and re.fullmatch(r"[+-]?[0-9]+", text):
        return int(text)
    if "number" in types and re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", text):
        return _finite(text)
    try:
        value = _json(text)
    except ValueError:
        if not types:
            return text
    else:
        if not types or value is None or _type_of(value) in types:  # An optional argument may take null unsaid.
            return value
    advice = " Write it as JSON." if types & {"array", "object"} else ""
    raise ValueError(f"{text!r} is not of the type {' or '.join(sorted(types))}.{advice}")


def types_of(schema: Any, root: Mapping[str, Any], depth: int = 0) -> set[str]:
    """The JSON types that a schema names. Empty if it names none."""
    if not isinstance(schema, Mapping) or depth > _DEEPEST:
        return set()
    if isinstance(named := schema.get("type"), str | list):
        return {named} if isinstance(named, str) else set(map(str, named))
    if "const" in schema or isinstance(schema.get("enum"), list):
        return set(map(_type_of, [schema["const"]] if "const" in schema else schema["enum"]))
    parts = [each for key in ("anyOf", "oneOf", "allOf") if isinstance(schema.get(key), list) for each in schema[key]]
    if isinstance(reference := schema.get("$ref"), str) and reference.startswith("#/"):
        target: Any = root
        for step in reference.split("/")[1:]:
            target = target.get(step) if isinstance(target, Mapping) else None
        parts.append(target)
    return {each for part in parts for each in types_of(part, root, depth + 1)}


def _type_of(value: object) -> str:
    return _TYPES.get(type(value), "null")


def _json(text: str) -> Any:
    try:
        return json.loads(text, parse_float=_finite, parse_constant=_finite)
    except json.JSONDecodeError as error:
        raise ValueError(f"this is not JSON: {error}") from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"JSON has no number {text}.")
    return number
