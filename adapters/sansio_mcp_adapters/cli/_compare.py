"""For `check --against`: the differences between two lists of a server that would break its callers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sansio_mcp import resolve_ref

from ._arguments import choices_of, own_types, type_of

_Schema = dict[str, Any]

_MAX_STEPS = 200_000  # Nested unions multiply, so a small schema can allow countless combinations.

# For each type, the keywords that restrict it.
_KEYWORDS = {
    "string": ("minLength", "maxLength", "pattern", "format"),
    "integer": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    "number": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    "array": ("minItems", "maxItems", "uniqueItems"),
    "object": ("minProperties", "maxProperties"),
    "boolean": (),
    "null": (),
}
_EXCLUSIVE = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}


@dataclass
class Comparison:
    """Two valid schemas. An input must accept all that it did, and an output must hold nothing that it could not."""

    old_root: _Schema
    new_root: _Schema
    is_output: bool
    _known: dict[tuple[int, int], list[str]] = field(default_factory=dict)
    _steps: int = 0

    def breaks(self) -> list[str]:
        """Each is the end of a sentence that begins with the schema's name."""
        try:
            return [] if self.old_root == self.new_root else self._breaks(self.old_root, self.new_root)
        except RecursionError:
            return [" has changed, and is too complex to compare"]

    def _breaks(self, old: Any, new: Any) -> list[str]:
        if (key := (id(old), id(new))) not in self._known:
            self._known[key] = []  # What a recursive type finds when it comes back to itself.
            self._known[key] = list(dict.fromkeys(self._compare(old, new)))
        return self._known[key]

    def _order(self, old: Any, new: Any) -> tuple[Any, Any]:
        """First what the sender may send, then what the receiver accepts. Applied again, it gives old and new."""
        return (new, old) if self.is_output else (old, new)

    def _compare(self, old: Any, new: Any) -> Iterator[str]:
        sent, accepted = self._order(self._cases(old, self.old_root), self._cases(new, self.new_root))
        if lost := {each["type"] for each in sent} - {each["type"] for each in accepted}:
            yield f" {self._may} be of the type {' or '.join(sorted(lost))}"
        for one in sent:
            pairs = [self._order(one, other) for other in accepted if other["type"] == one["type"]]
            yield from min((list(self._compare_cases(*pair)) for pair in pairs), key=len, default=())

    @property
    def _may(self) -> str:
        return "may now" if self.is_output else "may no longer"

    def _compare_cases(self, old: _Schema, new: _Schema) -> Iterator[str]:
        self._count_steps(1)
        sent, accepted = self._order(old, new)
        if "enum" in accepted and "enum" not in sent:
            yield f" {self._may} be outside {accepted['enum']!r:.200}"
        elif lost := [each for each in sent.get("enum", ()) if each not in accepted.get("enum", [each])]:
            yield f" {self._may} be {' or '.join(map(repr, lost)):.200}"
        for keyword in _KEYWORDS[old["type"]]:
            if _is_stricter(keyword, accepted.get(keyword), sent.get(keyword, sent.get(_EXCLUSIVE.get(keyword, "")))):
                yield f" has changed its {keyword} from {old.get(keyword, 'none')} to {new.get(keyword, 'none')}"
        if old["type"] == "array":
            yield from (f"[]{each}" for each in self._breaks(old.get("items"), new.get("items")))
            for index, pair in enumerate(zip(old.get("prefixItems", ()), new.get("prefixItems", ()), strict=False)):
                yield from (f"[{index}]{each}" for each in self._breaks(*pair))
        elif old["type"] == "object":
            for name, was in old["properties"].items():
                found = self._breaks(was, new["properties"][name]) if name in new["properties"] else [" is gone"]
                yield from (f".{name}{each}" for each in found)
            for name in accepted["required"]:
                if name not in sent["required"] and (name in new["properties"] or not self.is_output):
                    yield f".{name} {'may now be missing' if self.is_output else 'is now required'}"
            # Where nothing is said of other members, callers are taken to send some only if it is a mapping.
            is_mapping = not old["properties"] and isinstance(new.get("additionalProperties"), dict)
            if (others := old.get("additionalProperties", is_mapping)) is not False:
                yield from (f".*{each}" for each in self._breaks(others, new.get("additionalProperties")))
            if "propertyNames" in accepted and sent.get("additionalProperties") is not False:
                keys = [{"allOf": [{"type": "string"}, each.get("propertyNames", True)]} for each in (old, new)]
                yield from (f" has keys that{each}" for each in self._compare(*keys))

    def _cases(self, schema: Any, root: _Schema, parents: tuple[int, ...] = ()) -> list[_Schema]:
        """The schema as a union of schemas that each have one type, and no `$ref`, `allOf`, `anyOf` or `oneOf`."""
        if schema is False or id(schema) in parents:
            return []
        own = schema if isinstance(schema, dict) else {}
        types = own_types(own) or set(_KEYWORDS)
        types |= {"integer"} if "number" in types else set()
        cases: list[_Schema] = [{"properties": {}, "required": []} | own | {"type": each} for each in sorted(types)]
        if choices := choices_of(own):
            by_type = [case | {"enum": [each for each in choices if type_of(each) == case["type"]]} for case in cases]
            cases = [case for case in by_type if case["enum"]]
        unions = [[each] for each in (resolve_ref(root, own.get("$ref")), *own.get("allOf", ())) if each is not None]
        for union in unions + [own[keyword] for keyword in ("anyOf", "oneOf") if keyword in own]:
            others = [case for each in union for case in self._cases(each, root, (*parents, id(schema)))]
            self._count_steps(1 + len(cases) * len(others))
            cases = [_both(one, other) for one in cases for other in others if one["type"] == other["type"]]
        return cases

    def _count_steps(self, count: int) -> None:
        self._steps += count
        if self._steps > _MAX_STEPS:
            raise RecursionError


def _both(one: _Schema, other: _Schema) -> _Schema:
    members = {"properties": other["properties"] | one["properties"], "required": one["required"] + other["required"]}
    bounds = [key for key in _KEYWORDS[one["type"]] if key.startswith(("min", "max", "exclusive"))]
    stricter = {key: other[key] for key in bounds if _is_stricter(key, other.get(key), one.get(key))}
    return other | one | stricter | members


def _is_stricter(keyword: str, limit: Any, than: Any) -> bool:
    if limit is None or limit is False or limit == than:
        return False
    if than is None:
        return not (keyword in ("minLength", "minItems", "minProperties") and limit == 0)
    return bool(limit > than if "min" in keyword.lower() else limit < than if "max" in keyword.lower() else True)
