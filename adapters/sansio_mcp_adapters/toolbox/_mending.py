"""Undoes what hosts do to arguments: an object sent as a string, and a null sent for what was left out."""

import json
from collections.abc import Mapping
from math import isfinite
from typing import Any

from sansio_mcp import Limits

from ._json_schema import KINDS, branches, kinds
from ._shapes import JsonSchema

# Inside a string, nesting escaped the engine's limit. An argument stands three levels into its message.
_DEEPEST = Limits().nesting - 3


def _finite(literal: str) -> float:
    if not isfinite(number := float(literal)):
        raise ValueError(f"{literal} is no JSON number")
    return number


_parse = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).decode


def decoded(text: str) -> Any:
    """The JSON in a string, if the engine would have taken it outside one. Else the string."""
    try:
        value = _parse(text)
    except (ValueError, RecursionError):
        return text
    level = [value]
    for _ in range(_DEEPEST + 1):
        containers = [each.values() if type(each) is dict else each for each in level if type(each) in (dict, list)]
        if not containers:
            return value
        level = [each for container in containers for each in container]
    return text


class Mender:
    """For one input schema. It changes only what that schema would refuse."""

    def __init__(self, schema: JsonSchema) -> None:
        self._schema = schema
        self._definitions = schema.get("$defs", {})
        self._containers: list[tuple[str, set[str]]] = []
        self._with_members: set[str] = set()
        for name, each in schema["properties"].items():
            admitted = kinds(each, self._definitions)
            if containers := admitted & {"array", "object"}:
                if "string" not in admitted:
                    self._containers.append((name, containers))
                if any(keyword in repr(each) for keyword in ("'properties'", "'$ref'")):
                    self._with_members.add(name)
        has_optional = len(schema["properties"]) > len(schema.get("required", ()))
        self.is_needed = bool(has_optional or self._containers or self._with_members)

    def mend(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        for name, containers in self._containers:
            if type(text := arguments.get(name)) is str and KINDS[type(value := decoded(text))] in containers:
                arguments = {**arguments, name: value}
        if None in arguments.values() or (
            self._with_members and any(_holds_null(arguments.get(name)) for name in self._with_members)
        ):
            arguments = self._without_nulls(dict(arguments), [self._schema])
        return arguments

    def _without_nulls(self, value: Any, schemas: list[JsonSchema]) -> Any:
        """In a union it is not known yet which schema is meant, so a null stays if any of them takes it."""
        if type(value) not in (dict, list):
            return value
        kind = KINDS[type(value)]
        candidates: list[JsonSchema] = []
        for each in branches(schemas, self._definitions):
            if each not in candidates and kind in kinds(each, {}):  # Repeats would double at each level of a recursion.
                candidates.append(each)
        if all(not each for each in candidates):
            return value
        if kind == "array":
            return [
                self._without_nulls(item, [_item_schema(each, index) for each in candidates])
                for index, item in enumerate(value)
            ]
        kept = {}
        for name, member in value.items():
            declared = [schema for each in candidates if (schema := _member_schema(each, name)) is not False]
            is_absent = (
                member is None
                and any(
                    name in each.get("properties", ()) and name not in each.get("required", ()) for each in candidates
                )
                and not any("null" in kinds(each, self._definitions) for each in declared)
            )
            if not is_absent:
                kept[name] = self._without_nulls(member, declared)
        return kept


def _item_schema(schema: JsonSchema, index: int) -> Any:
    first = schema.get("prefixItems", ())
    return first[index] if index < len(first) else schema.get("items", {})


def _member_schema(schema: JsonSchema, name: str) -> Any:
    return schema.get("properties", {}).get(name, schema.get("additionalProperties", {}))


def _holds_null(value: Any) -> bool:
    if type(value) is dict:
        return any(map(_holds_null, value.values()))
    return any(map(_holds_null, value)) if type(value) is list else value is None
