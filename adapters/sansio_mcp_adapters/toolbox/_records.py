"""Objects with named members: a function's arguments, attrs classes, dataclasses, named tuples and TypedDicts."""

import dataclasses
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from inspect import Parameter, signature
from typing import Any, NamedTuple, NotRequired, Required, TypedDict, get_origin, get_type_hints

import attrs

from ._scalars import READ_AS_THEY_ARE
from ._shapes import Convert, JsonSchema, Mismatch, Shape, Unservable, at

NO_DEFAULT: Any = Parameter.empty


class Member(NamedTuple):
    name: str
    shape: Shape
    required: bool
    default: Any = NO_DEFAULT


class Field(NamedTuple):
    """A member as its class declares it. `name` is what the constructor calls it."""

    name: str
    attribute: str
    annotation: Any
    required: bool
    default: Any = NO_DEFAULT
    in_constructor: bool = True


class Members:
    """Converts a dict of them, in either direction."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.by_name = {each.name: each for each in members}
        self._names = frozenset(self.by_name)
        self._required = frozenset(each.name for each in members if each.required)
        self._ready = {each.name: READ_AS_THEY_ARE.get(each.shape.read) for each in members}
        self._structure: Any = None

    def schema(self, *, is_output: bool) -> JsonSchema:
        members = self.by_name.values()
        schema: JsonSchema = {"type": "object", "properties": {each.name: _with_default(each) for each in members}}
        if self._required:
            schema["required"] = [each.name for each in members if each.required]
        if not is_output:  # A misspelt argument must not pass for one that was left out.
            schema["additionalProperties"] = False
        return schema

    def read(self, given: Any) -> dict[str, Any]:
        if type(given) is dict:  # Most calls have only strings and integers, which leave nothing to build.
            for name in given:
                if type(given[name]) is not self._ready.get(name):
                    break
            else:
                if self._required.issubset(given):
                    return given.copy()
        given = self._checked(given)
        if self._structure is None:
            self._structure = self._generate()
        values: dict[str, Any] = self._structure(given, None)
        return values

    def write(self, values: Any) -> dict[str, Any]:
        return {name: at(name, self.by_name[name].shape.write, each) for name, each in self._checked(values).items()}

    def _checked(self, given: Any) -> dict[str, Any]:
        if not isinstance(given, (dict, Mapping)):
            raise Mismatch("must be an object")
        if not self._required.issubset(given):
            raise Mismatch("is missing", min(self._required.difference(given)))
        if not self._names.issuperset(given):
            raise Mismatch("is not expected", min(map(str, given.keys() - self._names)))
        return dict(given)

    def _generate(self) -> Any:
        """On first use, so that a server with many tools starts fast."""
        from cattrs import BaseConverter
        from cattrs.gen import override
        from cattrs.gen.typeddicts import make_dict_structure_fn

        # Tags first: a union then drops a wrong member before it has read all that is nested there.
        members = sorted(self.by_name.values(), key=lambda each: "enum" not in each.shape.schema)
        hooks: dict[str, Any] = {
            each.name: override(struct_hook=partial(at, each.name, each.shape.read)) for each in members
        }
        declare: Any = TypedDict
        declared = declare("Members", dict.fromkeys(hooks, Any), total=False)
        converter = BaseConverter(detailed_validation=False)
        return make_dict_structure_fn(declared, converter, _cattrs_use_linecache=False, **hooks)


def _with_default(member: Member) -> JsonSchema:
    outer = dict(member.shape.schema)
    others: list[JsonSchema] = [each for each in outer.pop("anyOf", ()) if each != {"type": "null"}]
    if member.default is None and len(others) == 1 and "x-mcp-header" in (plain := others[0] | outer):
        return plain  # A header's parameter must have one plain type. A null for it counts as left out.
    if member.default is not NO_DEFAULT:
        with suppress(Mismatch):  # A sentinel, say. The function still gets it; the schema cannot show it.
            default = member.shape.write(member.default)
            return {**member.shape.schema, "default": default}
    return member.shape.schema


def _is_typed_dict(cls: type) -> bool:
    return issubclass(cls, dict) and hasattr(cls, "__required_keys__")  # True of typing_extensions' as well.


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_field_defaults")


def is_record(cls: type) -> bool:
    return attrs.has(cls) or dataclasses.is_dataclass(cls) or _is_typed_dict(cls) or _is_named_tuple(cls)


def fields(cls: type, *, is_output: bool) -> list[Field]:
    """A result always has every field of its class. An argument has those that the constructor takes."""
    try:
        # Its own name too: a class that was made inside a function may refer to itself.
        names = {name: each for base in cls.__mro__ for name, each in vars(base).items() if isinstance(each, type)}
        variables = {each.__name__: each for each in getattr(cls, "__type_params__", ())}
        hints = get_type_hints(cls, localns=names | variables | {cls.__name__: cls}, include_extras=True)
    except Exception as error:
        raise unresolved(error) from None
    declared = list(_declared_fields(cls, hints))
    if _is_typed_dict(cls):
        return declared
    if is_output:
        return [each._replace(required=True, default=NO_DEFAULT) for each in declared]
    taken = [each for each in declared if each.in_constructor]
    try:
        signature(cls).bind(**{each.name: None for each in taken})
    except TypeError as error:
        raise Unservable(f"it cannot be built from its fields ({error}). Describe it with add_type()") from None
    return taken


def unresolved(error: Exception) -> Unservable:
    return Unservable(
        f"an annotation cannot be evaluated ({error}). "
        "Define or import what it names at the top level of the module, and not only under TYPE_CHECKING"
    )


def namespace_of(declared: Any) -> dict[str, Any]:
    module = sys.modules.get(declared.__module__)
    return vars(module) if module else {}


def _declared_fields(cls: Any, hints: dict[str, Any]) -> Iterator[Field]:
    if attrs.has(cls):
        for attribute in attrs.fields(cls):
            required = attribute.default is attrs.NOTHING
            default = NO_DEFAULT if required or hasattr(attribute.default, "factory") else attribute.default
            annotation = hints.get(attribute.name, attribute.type or Any)
            yield Field(attribute.alias, attribute.name, annotation, required, default, attribute.init)
    elif dataclasses.is_dataclass(cls):
        for field in dataclasses.fields(cls):
            default = NO_DEFAULT if field.default is dataclasses.MISSING else field.default
            required = default is NO_DEFAULT and field.default_factory is dataclasses.MISSING
            yield Field(field.name, field.name, hints[field.name], required, default, field.init)
    elif _is_named_tuple(cls):
        for name in cls._fields:
            default = cls._field_defaults.get(name, NO_DEFAULT)
            yield Field(name, name, hints.get(name, Any), default is NO_DEFAULT, default)
    else:
        for name, annotation in hints.items():
            yield Field(name, name, annotation, _is_required_key(annotation, name in cls.__required_keys__))


def _is_required_key(annotation: Any, by_default: bool) -> bool:
    """`__required_keys__` cannot see a `NotRequired` in a postponed annotation."""
    if get_origin(annotation) in (Required, NotRequired):
        return get_origin(annotation) is Required
    return _is_required_key(annotation.__origin__, by_default) if hasattr(annotation, "__metadata__") else by_default


def record(cls: type, declared: Sequence[Field], shapes: Sequence[Shape], *, is_output: bool) -> Shape:
    paired = list(zip(declared, shapes, strict=True))
    members = Members([Member(field.name, shape, field.required, field.default) for field, shape in paired])
    schema = members.schema(is_output=is_output)
    if _is_typed_dict(cls):
        return Shape(schema, members.read, members.write)

    def read(given: Any) -> Any:
        return built(lambda values: cls(**values), members.read(given))

    def write(value: Any) -> Any:
        if not isinstance(value, cls):
            raise Mismatch(f"must be a {cls.__name__}")
        return {field.name: at(field.name, shape.write, getattr(value, field.attribute)) for field, shape in paired}

    return Shape(schema, read, write, cls)


def built(build: Convert, given: Any) -> Any:
    """A `ValueError` is how a class refuses what it is given. Any other error is a bug, and stays hidden."""
    try:
        return build(given)
    except ValueError as error:
        # An attrs validator adds its field and its options to the message.
        reason = error.args[0] if len(error.args) > 1 and isinstance(error.args[0], str) else error
        raise Mismatch(f"is not valid: {reason}") from None
