"""What may stand in `Annotated`."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Annotated, Any, TypeAlias, TypeVar

from ._json_schema import kinds
from ._shapes import JsonSchema, Mismatch, Shape, Unservable

_T = TypeVar("_T")

FROM_CONTEXT = object()

Context: TypeAlias = Annotated[_T, FROM_CONTEXT]
"""A parameter of type `Context[X]` gets the call's context, and is no argument. To a type checker it is `X`."""

# Each bound, and its keyword for each JSON type that it applies to.
_BOUNDS = {
    "ge": {"integer": "minimum", "number": "minimum"},
    "gt": {"integer": "exclusiveMinimum", "number": "exclusiveMinimum"},
    "le": {"integer": "maximum", "number": "maximum"},
    "lt": {"integer": "exclusiveMaximum", "number": "exclusiveMaximum"},
    "multiple_of": {"integer": "multipleOf", "number": "multipleOf"},
    "min_length": {"string": "minLength", "array": "minItems", "object": "minProperties"},
    "max_length": {"string": "maxLength", "array": "maxItems", "object": "maxProperties"},
    "pattern": {"string": "pattern"},
}


class Schema:
    """Describes and bounds a type: `Annotated[int, Schema("How many to hold.", ge=1, le=99)]`.

    Lengths apply to strings, lists and dicts. `pattern` is searched for, so anchor it. `extra` holds other
    JSON Schema keywords, published as they are: `{"format": "email"}`, `{"x-mcp-header": "Region"}`.
    """

    def __init__(
        self,
        description: str | None = None,
        *,
        title: str | None = None,
        ge: float | None = None,
        gt: float | None = None,
        le: float | None = None,
        lt: float | None = None,
        multiple_of: float | None = None,
        min_length: int | None = None,
        max_length: int | None = None,
        pattern: str | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        self.description = description
        self.title = title
        self.ge, self.gt, self.le, self.lt = ge, gt, le, lt
        self.multiple_of = multiple_of
        self.min_length, self.max_length = min_length, max_length
        self.pattern = pattern
        self.extra = dict(extra or {})


def annotated(shape: Shape, notes: Iterable[Any], definitions: Mapping[str, JsonSchema]) -> Shape:
    """Notes are read by their attributes, so the bounds of annotated-types, pydantic and msgspec hold too."""
    for note in notes:
        if note is FROM_CONTEXT:
            raise Unservable("Context[...] can only be the whole type of a function's parameter")
        if isinstance(note, str):
            note = Schema(note)
        words = {name: text for name in ("title", "description") if isinstance(text := getattr(note, name, None), str)}
        bounds = _bounds(note, kinds(shape.schema, definitions))
        extra = note.extra if isinstance(note, Schema) else {}
        shape = shape._replace(schema=shape.schema | words | bounds | extra)
        if bounds:
            shape = _checked(shape, bounds)
        if isinstance(inner := getattr(note, "metadata", None), list):  # Where pydantic's Field keeps its bounds.
            shape = annotated(shape, inner, definitions)
    return shape


def _bounds(note: Any, bounded: set[str]) -> JsonSchema:
    bounds: JsonSchema = {}
    for name, keywords in _BOUNDS.items():
        if (limit := getattr(note, name, None)) is None:
            continue
        if not bounded & keywords.keys():
            raise Unservable(
                f"{name}= bounds a JSON {' or '.join(keywords)}, and this type travels as "
                f"{' or '.join(sorted(bounded))}. Check it in the function instead"
            )
        if not _is_limit(name, limit):
            raise Unservable(f"{limit!r} is no value for {name}=")
        bounds |= {keyword: limit for kind, keyword in keywords.items() if kind in bounded}
    return bounds


def _is_limit(name: str, limit: Any) -> bool:
    if name == "pattern":
        return type(limit) is str
    if name.endswith("length"):
        return type(limit) is int and limit >= 0
    return type(limit) in (int, float) and abs(limit) < float("inf") and (name != "multiple_of" or limit > 0)


def _checked(shape: Shape, bounds: JsonSchema) -> Shape:
    """The engine checks no schema for a prompt or a template, nor tells which member of a union passed."""

    @cache
    def validator() -> Any:
        import jsonschema_rs  # Here, because it is slow to import, and a server must start fast.

        return jsonschema_rs.validator_for(bounds, offline=True)

    def read(value: Any) -> Any:
        result = shape.read(value)
        try:
            if validator().is_valid(value):
                return result
        except UnicodeEncodeError:
            raise Mismatch("holds a lone surrogate") from None
        raise Mismatch(f"must keep to {', '.join(f'{keyword} {limit!r}' for keyword, limit in bounds.items())}")

    if "pattern" in bounds:  # Only the validator can tell whether it is one.
        try:
            validator()
        except ValueError:
            raise Unservable(f"{bounds['pattern']!r} is no regular expression of JSON Schema") from None
    return shape._replace(read=read)
