"""The default validator: jsonschema-rs gives the verdict, and this words what is wrong, in linear time."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from itertools import islice
from typing import Any
from urllib.parse import quote

from jsonschema_rs import JsonTextValidator, Registry, ValidationError, validator_for

from .._base.errors import excerpt, quoted
from .._base.json import encode
from .._base.subschemas import walk
from .unique_items import UniqueItems, with_one_numbering

_NULL = {"type": "null"}
_MOST_FORMS = 8
_MOST_PROBLEMS = 20
# `offline`: MCP forbids fetching a $ref. `mask`: the messages would quote the value whole.
_OPTIONS: dict[str, Any] = {"offline": True, "mask": "the value", "keywords": {"uniqueItems": UniqueItems}}
_NO_RETRIEVER: Any = {}.__getitem__  # A registry has no `offline`. This refuses every address.


@lru_cache(maxsize=256)
def schema_check(encoded_schema: bytes) -> "_SchemaCheck":
    return _SchemaCheck(encoded_schema)


class _SchemaCheck:
    def __init__(self, encoded_schema: bytes) -> None:
        self._encoded = encoded_schema
        self._schema = json.loads(encoded_schema)
        is_valid: Callable[[Any], bool] = validator_for(self._schema, **_OPTIONS).is_valid
        self._has_unique_items = b'"uniqueItems"' in encoded_schema
        self._is_valid = partial(with_one_numbering, is_valid) if self._has_unique_items else is_valid

    def __call__(self, value: Any) -> str | None:
        try:
            return None if self._is_valid(value) else with_one_numbering(self._explain, value)
        except UnicodeEncodeError:
            return "a name or a string holds a lone surrogate"

    def passes_unparsed(self, encoded: bytes) -> bool:
        """True only if this JSON text fits. For `uniqueItems` the library would parse each level of it anew."""
        with suppress(ValueError):  # Text that it does not take, such as very deep nesting.
            return not self._has_unique_items and self._text_validator.is_valid(encoded)
        return False

    @cached_property
    def _text_validator(self) -> JsonTextValidator:
        return JsonTextValidator(self._schema, offline=True)

    def _explain(self, value: Any) -> str:
        problems = list(islice(self._problems(value), _MOST_PROBLEMS + 1))
        problems[_MOST_PROBLEMS:] = ["and more"] * (len(problems) > _MOST_PROBLEMS)
        return "; ".join(problems) or "the value does not fit the schema"

    def _problems(self, value: Any) -> Iterator[str]:
        """The first fault of the whole, and then one for each other member that is missing or wrong by itself.

        To ask the library for all faults would let a peer make it gather a million.
        """
        named: set[Any] = set()
        if error := _first_error(_explainer(self._encoded), value):
            is_choice_at_root = not error.instance_path and _is_choice(error)
            forms = "; or ".join(self._problem_of_each_form(value)) if is_choice_at_root else ""
            yield _word(error) + (forms and f": {forms}")
            named = _members_named_by(error)
        if isinstance(value, dict) and isinstance(self._schema, dict):
            required = (name for name in self._schema.get("required", ()) if name not in named)
            yield from (f"{quoted(name)} is missing" for name in required if name not in value)
            yield from filter(None, (self._problem_of(name, value[name]) for name in value if name not in named))

    def _problem_of(self, name: str, member: Any) -> str | None:
        if name in self._schema.get("properties", ()):
            pointer = "/properties/" + quote(name.replace("~", "~0").replace("/", "~1"))
        elif "additionalProperties" not in self._schema or "patternProperties" in self._schema:
            return None
        elif self._schema["additionalProperties"] is False:
            return f"{quoted(name)} is not allowed"
        else:
            pointer = "/additionalProperties"
        if (part := _part(self._encoded, pointer)) is None or part.is_valid(member):
            return None
        error = _first_error(_part(_with_conditions(self._encoded), pointer), member)
        return _word(error, name) if error else f"{quoted(name)}: the value does not fit its schema"

    def _problem_of_each_form(self, value: Any) -> list[str]:
        """For a choice at the root, where no path names an argument."""
        schema = dict(self._schema)
        forms = schema.pop("anyOf", None) or schema.pop("oneOf", [])
        if re.search(rb'"#(/anyOf|/oneOf|")', self._encoded):  # Such a $ref would change its meaning.
            return []
        alone = (schema | {"allOf": [*schema.get("allOf", ()), form]} for form in forms[:_MOST_FORMS])
        problems = [schema_check(encode(each))(value) for each in alone]
        return [] if None in problems else [excerpt(each, 300) for each in dict.fromkeys(filter(None, problems))]


def _first_error(validator: Any, value: Any) -> ValidationError | None:
    try:
        if validator:
            validator.validate(value)
    except ValidationError as error:
        return error
    return None


def _is_choice(error: ValidationError) -> bool:
    return error.schema_path[-1:] == ["else"]


def _word(error: ValidationError, *within: str) -> str:
    path = ".".join(map(str, [*within, *error.instance_path]))
    problem = "the value has none of the allowed forms" if _is_choice(error) else excerpt(error.message, 300)
    return f"{quoted(path)}: {problem}" if path else problem


def _members_named_by(error: ValidationError) -> set[Any]:
    if error.instance_path:
        return {error.instance_path[0]}
    return {getattr(error.kind, "property", None), *getattr(error.kind, "unexpected", ())}


@lru_cache(maxsize=256)
def _explainer(encoded_schema: bytes) -> Any:
    with suppress(ValueError):  # A $ref pointed into one of the choices.
        return validator_for(json.loads(_with_conditions(encoded_schema)), **_OPTIONS)


@lru_cache(maxsize=1024)
def _part(encoded_schema: bytes, pointer: str) -> Any:
    """A validator for part of a schema, in which each $ref means what it did. None if one leads nowhere."""
    with suppress(ValueError):
        registry = Registry([("urn:whole", json.loads(encoded_schema))], retriever=_NO_RETRIEVER)
        return validator_for({"$ref": f"urn:whole#{pointer}"}, registry=registry, **_OPTIONS)


@lru_cache(maxsize=256)
def _with_conditions(encoded_schema: bytes) -> bytes:
    """The same schema with each choice written as a condition, which is only tested and never explained.

    To explain a choice, jsonschema-rs gathers every error of every branch. Under a recursive one, that
    takes a minute for 500 bytes. Where the only other choice is null, the error is more exact, too.
    """
    schema = json.loads(encoded_schema)
    # A $ref may point under any keyword, so unknown ones are rewritten too.
    for node in [each for _, each in walk(schema, unknown_keywords=True) if isinstance(each, dict)]:
        for keyword in ("anyOf", "oneOf"):
            if isinstance(node.get(keyword), list):
                branches = node.pop(keyword)
                others = [each for each in branches if each != _NULL]
                is_optional = (len(branches), len(others)) == (2, 1)
                condition = (
                    {"if": _NULL, "else": others[0]} if is_optional else {"if": {keyword: branches}, "else": False}
                )
                node["allOf"] = [*node.get("allOf", ()), condition]
    return encode(schema)
