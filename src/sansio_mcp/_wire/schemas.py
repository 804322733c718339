"""JSON Schema: what a validator is, the default one, and the memory of what has been compiled."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from .._base.json import JsonObject, encode

Check = Callable[[Any], str | None]
"""Says what is wrong with a value, or returns None."""
Validator = Callable[[JsonObject], Check]

_MOST_REMEMBERED = 1024

# Each entry holds its schema, so that no other can get its id.
_by_identity: dict[tuple[Validator, int], tuple[JsonObject, Check]] = {}


def check_for(validator: Validator, schema: JsonObject) -> Check:
    """`validator(schema)`, remembered. By content too, since a list may be built anew for every request."""
    if (entry := _by_identity.get((validator, id(schema)))) is None:
        if len(_by_identity) >= _MOST_REMEMBERED:
            _by_identity.clear()
        compiled = _compiled(validator, json.dumps(json.loads(encode(schema)), sort_keys=True))
        if not compiled:
            compiled.append(validator(schema))
        entry = _by_identity[validator, id(schema)] = schema, compiled[0]
    return entry[1]


@lru_cache(maxsize=4 * _MOST_REMEMBERED)
def _compiled(validator: Validator, content: str) -> list[Check]:
    """The place for the check of all the schemas that have this content."""
    return []


def default_validator(schema: JsonObject) -> Check:
    try:
        from .validation import schema_check  # Here, because jsonschema-rs takes a quarter of the start-up time.
    except ImportError as error:
        raise ImportError(
            "The default validator needs jsonschema-rs, which cannot be imported. Install it, or where it does not "
            "run (as under Pyodide) pass a custom validator: Server(..., validator=...)."
        ) from error
    return schema_check(encode(schema))


def check_encoded(check: Check, encoded: bytes) -> str | None:
    """Checks a value as its reader will see it: a tuple as an array, a key as a string."""
    passes_unparsed = getattr(check, "passes_unparsed", None)
    return None if passes_unparsed and passes_unparsed(encoded) else check(json.loads(encoded))
