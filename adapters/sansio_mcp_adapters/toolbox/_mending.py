"""Undoes what hosts do to arguments: JSON sent as a string, and a null or "" sent for what was left out."""

from collections.abc import Mapping
from functools import cache, cached_property
from itertools import chain
from types import NoneType
from typing import Any

from sansio_mcp import Limits, parse_json

from ._json_schema import JsonSchema, branches, classes, tags_agree

# Inside a string, nesting escaped the engine's limit. The arguments stand two levels into their message.
_DEEPEST = Limits().nesting - 2
_LEFT_OUT = object()
_NARROW_A_STRING = {"enum", "const", "pattern", "format", "minLength", "maxLength"}


@cache
def _limits(room: int) -> Limits:
    return Limits(nesting=room)


def _decoded(text: str, room: int) -> Any:
    """The JSON in a string, if the engine would have taken it outside one. Else the string."""
    try:
        return parse_json(text, _limits(room))
    except ValueError:
        return text


class Mender:
    """For one input schema. It changes only what cannot fit, and returns the same object if all is well."""

    def __init__(self, schema: JsonSchema) -> None:
        self._schema = schema
        self._places: dict[str, _Place] = {}

    def mend(self, arguments: Mapping[str, Any]) -> Any:
        return self._root.mend_object(arguments, _DEEPEST)

    @cached_property
    def _root(self) -> "_Place":
        return self.place([self._schema])

    def place(self, schemas: list[Any]) -> "_Place":
        """The same one for the same schemas, so that a recursive type has only so many."""
        allowed: list[JsonSchema] = [{} if each is True else each for each in schemas if each is not False]
        forms = {repr(each): each for each in branches(allowed, self._schema.get("$defs", {}))}
        return self._places.setdefault("".join(forms), _Place(list(forms.values()), self))


class _Place:
    """Where a value stands, with each form that it may have there. What any of them takes is left alone."""

    def __init__(self, forms: list[JsonSchema], mender: Mender) -> None:
        self._mender = mender
        self._strings, self._arrays, self._objects = (
            [each for each in forms if cls in classes(each, {})] for cls in (str, list, dict)
        )
        self._classes = {cls for each in forms for cls in classes(each, {})}
        self._holds_only_text = self._classes <= {str, NoneType}
        self._narrowed: dict[tuple[bool, ...], _Place] = {}
        self.settled: set[type] = {int, float, bool} | (self._classes & {NoneType})
        """The classes whose values never need mending here."""
        if any(_NARROW_A_STRING.isdisjoint(each) for each in self._strings):
            self.settled.add(str)
        if not forms or {} in forms:
            self.settled |= {list, dict}

    def mend(self, value: Any, room: int, is_optional: bool = False) -> Any:
        if type(value) is str and str not in self.settled:
            if self._holds_only_text and value not in ("", "null"):
                return value
            value = self._meant_by(value, room, is_optional)
        if type(value) is list:
            return self._mend_array(value, room)
        if type(value) is dict:
            return self.mend_object(value, room)
        return _LEFT_OUT if value is None and is_optional and NoneType not in self._classes else value

    def settles(self, values: list[Any]) -> bool:
        """True only if none of these needs mending. It looks at a whole column at once, which is much quicker."""
        for cls in set(map(type, values)) - self.settled:
            alike: list[Any] = [each for each in values if type(each) is cls]
            if cls is str:
                is_well = self._holds_only_text and "" not in alike and "null" not in alike
            elif cls is list:
                first, later = self._items
                is_well = not first and later.settles(list(chain.from_iterable(alike)))
            elif cls is dict and len(self._objects) == 1 and self.members[0]:
                declared = self.members[0]
                is_well = declared.keys() >= set().union(*alike) and all(
                    place.settles([each[name] for each in alike if name in each])
                    for name, (place, _) in declared.items()
                )
            else:
                is_well = False
            if not is_well:
                return False
        return True

    def _meant_by(self, text: str, room: int, is_optional: bool) -> Any:
        meant = _decoded(text, room) if text else _LEFT_OUT
        is_usable = type(meant) in self._classes or (is_optional and (meant is None or meant is _LEFT_OUT))
        return meant if is_usable and type(meant) is not str and not self._fits(text) else text

    def _fits(self, text: str) -> bool:
        try:
            return bool(self._strings) and self._string_validator.is_valid(text)
        except UnicodeEncodeError:
            return False

    @cached_property
    def _string_validator(self) -> Any:
        import jsonschema_rs  # Here, because it is slow to import, and a server must start fast.

        forms = [{keyword: each[keyword] for keyword in _NARROW_A_STRING & each.keys()} for each in self._strings]
        return jsonschema_rs.validator_for({"anyOf": forms}, offline=True, validate_formats=True)

    def _mend_array(self, given: list[Any], room: int) -> list[Any]:
        first, later = self._items
        if not first and later.settles(given):
            return given
        mended = given
        for index, item in enumerate(given):
            if (meant := (first[index] if index < len(first) else later).mend(item, room - 1)) is not item:
                mended = list(given) if mended is given else mended
                mended[index] = meant
        return mended

    @cached_property
    def _items(self) -> tuple[list["_Place"], "_Place"]:
        """The places of a tuple's items, and that of any later item."""
        count = max((len(each.get("prefixItems", ())) for each in self._arrays), default=0)
        rows = [[*each.get("prefixItems", ()), *[each.get("items", {})] * (count + 1)] for each in self._arrays]
        *first, later = (self._mender.place([row[index] for row in rows]) for index in range(count + 1))
        return first, later

    def mend_object(self, given: Mapping[str, Any], room: int) -> Mapping[str, Any]:
        declared, other = (self._narrowed_by(given) if len(self._objects) > 1 else self).members
        changes = {}
        for name, value in given.items():
            place, is_optional = declared.get(name, other)
            if type(value) not in place.settled and (meant := place.mend(value, room - 1, is_optional)) is not value:
                changes[name] = meant
        if not changes:
            return given
        return {name: each for name, each in {**given, **changes}.items() if each is not _LEFT_OUT}

    def _narrowed_by(self, given: Mapping[str, Any]) -> "_Place":
        agreeing = tuple(tags_agree(each, given) for each in self._objects)
        if agreeing not in self._narrowed:
            meant = [each for each, agrees in zip(self._objects, agreeing, strict=True) if agrees]
            self._narrowed[agreeing] = self._mender.place(meant or self._objects)
        return self._narrowed[agreeing]

    @cached_property
    def members(self) -> tuple[dict[str, tuple["_Place", bool]], tuple["_Place", bool]]:
        """The place of each declared member and whether it is optional; then the same for any other member."""

        def member(name: str | None) -> tuple[_Place, bool]:
            schemas, is_optional = [], False
            for each in self._objects:
                properties = each.get("properties", {})
                schemas.append(properties.get(name, each.get("additionalProperties", {})))
                is_optional |= name in properties and name not in each.get("required", ())
            return self._mender.place(schemas), is_optional

        return {name: member(name) for each in self._objects for name in each.get("properties", ())}, member(None)
