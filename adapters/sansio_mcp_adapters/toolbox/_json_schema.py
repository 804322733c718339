"""Reads JSON Schemas, and puts a foreign one in the form that hosts accept."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from types import NoneType
from typing import Any

from ._shapes import JsonSchema

KINDS: dict[type, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    NoneType: "null",
    list: "array",
    dict: "object",
}
DEFINITIONS = "#/$defs/"

_HOLD_ONE = ("items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else")
_HOLD_A_LIST = ("anyOf", "oneOf", "allOf", "prefixItems")
_HOLD_BY_NAME = ("properties", "patternProperties", "dependentSchemas")
# Each of these means something only in the document that the schema came from.
_LEFT_BEHIND = ("$schema", "$id", "$ref", "$defs", "definitions", "discriminator")


def branches(schemas: Iterable[JsonSchema], definitions: Mapping[str, JsonSchema]) -> Iterator[JsonSchema]:
    """The alternatives that these schemas offer, past their unions and references."""
    for schema in schemas:
        if "$ref" in schema:
            yield from branches([definitions.get(schema["$ref"].removeprefix(DEFINITIONS), {})], definitions)
        elif alternatives := schema.get("anyOf") or schema.get("oneOf"):
            outer = {"type": schema["type"]} if "type" in schema else {}
            yield from branches([outer | each for each in alternatives], definitions)
        else:
            yield schema


def kinds(schema: JsonSchema, definitions: Mapping[str, JsonSchema]) -> set[str]:
    """The JSON types that a schema does not rule out."""
    found: set[str] = set()
    for branch in branches([schema], definitions):
        declared = branch.get("type", KINDS.values())
        found.update([declared] if isinstance(declared, str) else declared)
    return found


def adopt(schema: Any, follow: Callable[[str], JsonSchema]) -> JsonSchema:
    """A copy with no boolean for a schema, `items` in every array, and `follow(reference)` for each `$ref`."""
    if isinstance(schema, bool):
        return {} if schema else {"not": {}}
    adopted = dict(follow(schema["$ref"])) if "$ref" in schema else {}
    for keyword, value in schema.items():
        if keyword in _HOLD_ONE and not (keyword == "additionalProperties" and value is False):
            adopted[keyword] = adopt(value, follow)
        elif keyword in _HOLD_A_LIST:
            adopted[keyword] = [adopt(each, follow) for each in value]
        elif keyword in _HOLD_BY_NAME:
            adopted[keyword] = {name: adopt(each, follow) for name, each in value.items()}
        elif keyword not in _LEFT_BEHIND:
            adopted[keyword] = value
    if "array" in adopted.get("type", ()):
        adopted.setdefault("items", {})
    return adopted
