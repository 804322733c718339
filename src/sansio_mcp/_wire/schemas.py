"""JSON Schema: the default validator, and what MCP itself asks of a tool's schema."""

import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from .._base.errors import excerpt, quoted
from .._base.json import JsonObject, encode, with_whole_numbers
from .._base.subschemas import subschemas

Check = Callable[[Any], str | None]
"""Says what is wrong with a value, or returns None."""
Validator = Callable[[JsonObject], Check]

_NULL = {"type": "null"}
_MOST_FORMS = 8
_MOST_REMEMBERED = 4096

# Each entry holds its schema, so that no other can get its id.
_checks: dict[tuple[Validator, int], tuple[JsonObject, Check]] = {}


def check_for(validator: Validator, schema: JsonObject) -> Check:
    """`validator(schema)`, remembered."""
    if (entry := _checks.get((validator, id(schema)))) is None:
        if len(_checks) >= _MOST_REMEMBERED:
            _checks.clear()
        entry = _checks[validator, id(schema)] = schema, validator(schema)
    return entry[1]


def default_validator(schema: JsonObject) -> Check:
    # By content, since a list method may build its tools anew for every request.
    return _compile(encode(schema))


@lru_cache(maxsize=256)
def _compile(encoded_schema: bytes) -> Check:
    is_valid = _validator_for(json.loads(encoded_schema)).is_valid

    def check(value: Any) -> str | None:
        try:
            return None if is_valid(value) else _explain(encoded_schema, value)
        except UnicodeEncodeError:
            return "a name or a string holds a lone surrogate"

    return check


def _validator_for(schema: Any) -> Any:
    import jsonschema_rs  # Here, because it takes a quarter of the start-up time.

    # `offline`: MCP forbids fetching a $ref. `mask`: the messages would quote the value whole.
    return jsonschema_rs.validator_for(schema, offline=True, mask="the value", keywords={"uniqueItems": _UniqueItems})


class _UniqueItems:
    """In linear time. The library's own takes quadratic time over integers that are equal as floats."""

    def __init__(self, parent_schema: Any, value: Any, schema_path: Any) -> None:
        self._is_required = value is True

    def validate(self, instance: Any) -> None:
        if self._is_required and isinstance(instance, list):
            items = with_whole_numbers(instance)
            if len({json.dumps(each, sort_keys=True) for each in items}) < len(items):
                raise ValueError("the value has an item twice")


def _explain(encoded_schema: bytes, value: Any) -> str:
    from jsonschema_rs import ValidationError

    try:
        if explainer := _explainer(encoded_schema):
            explainer.validate(value)
    except ValidationError as error:
        path, problem = ".".join(map(str, error.instance_path)), error.message
        if error.schema_path[-1:] == ["else"]:
            forms = "" if path else "; or ".join(_problem_of_each_form(encoded_schema, value))
            problem = "the value has none of the allowed forms" + (forms and f": {forms}")
        return (f"{quoted(path)}: " if path else "") + excerpt(problem, 300)
    return _blame_a_member(encoded_schema, value) or "the value does not fit the schema"


def _problem_of_each_form(encoded_schema: bytes, value: Any) -> list[str]:
    """For a choice at the root, where no path names an argument."""
    schema = json.loads(encoded_schema)
    forms = schema.pop("anyOf", None) or schema.pop("oneOf", [])
    if re.search(rb'"#(/anyOf|/oneOf|")', encoded_schema):  # Such a $ref would change its meaning.
        return []
    alone = (schema | {"allOf": [*schema.get("allOf", ()), form]} for form in forms[:_MOST_FORMS])
    problems = [default_validator(each)(value) for each in alone]
    return [] if None in problems else list(dict.fromkeys(filter(None, problems)))


def _blame_a_member(encoded_schema: bytes, value: Any) -> str | None:
    """Where there is no explainer, or the draft has no `if`: the first member that is missing, or wrong by itself."""
    if not isinstance(value, dict):
        return None
    schema = json.loads(encoded_schema)
    for name in schema.pop("required", ()):
        if name not in value:
            return f"{quoted(name)} is missing"
    is_valid = _validator_for(schema).is_valid
    wrong = (name for name, member in value.items() if not is_valid({name: member}))
    return (
        next((f"{quoted(name)}: the value does not fit its schema" for name in wrong), None) if is_valid({}) else None
    )


@lru_cache(maxsize=256)
def _explainer(encoded_schema: bytes) -> Any:
    """The same schema with each choice written as a condition, which is only tested and never explained.

    To explain a choice, jsonschema-rs gathers every error of every branch. Under a recursive one, that
    takes a minute for 500 bytes. Where the only other choice is null, the error is more exact, too.
    """
    schema = json.loads(encoded_schema)
    for node, _ in list(subschemas(schema, None)):
        for keyword in ("anyOf", "oneOf"):
            if isinstance(node.get(keyword), list):
                branches = node.pop(keyword)
                others = [each for each in branches if each != _NULL]
                is_optional = (len(branches), len(others)) == (2, 1)
                condition = (
                    {"if": _NULL, "else": others[0]} if is_optional else {"if": {keyword: branches}, "else": False}
                )
                node["allOf"] = [*node.get("allOf", ()), condition]
    try:
        return _validator_for(schema)
    except ValueError:  # A $ref pointed into one of the choices.
        return None
