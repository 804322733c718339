"""From an annotation to its shape."""

import re
from collections import abc, deque
from collections.abc import Callable, Mapping
from enum import Enum, Flag
from functools import partial, reduce
from inspect import cleandoc, formatannotation
from operator import getitem
from types import NoneType, SimpleNamespace, UnionType
from typing import (
    Annotated,
    Any,
    ForwardRef,
    Literal,
    NamedTuple,
    Self,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from . import _records, _scalars, _shapes
from ._annotations import annotated
from ._json_schema import DEFINITIONS, KINDS, adopt, kinds
from ._shapes import Convert, JsonSchema, Mismatch, Shape, Unservable, unchanged

_LISTS: dict[Any, Any] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), unchanged),
    tuple: tuple,
    deque: deque,
}
_SETS: dict[Any, Any] = {set: set, abc.MutableSet: set, frozenset: frozenset, abc.Set: frozenset}
_MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)
_QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Final")  # By name, for typing_extensions' sake.


class Scope(NamedTuple):
    """Where an annotation was written: what its strings, its type variables and `Self` stand for."""

    namespace: dict[str, Any]
    variables: Mapping[Any, Shape] = {}
    own_shape: Callable[[], Shape] | None = None


def evaluate(annotation: Any, namespace: dict[str, Any]) -> Any:
    if isinstance(annotation, type):
        return annotation
    try:
        # Locals that differ from the globals stop `typing` from reusing another module's value of the same string.
        return get_type_hints(SimpleNamespace(__annotations__={"": annotation}), namespace, {}, include_extras=True)[""]
    except Exception as error:
        raise _records.unresolved(error) from None


def is_alias(annotation: Any) -> bool:
    return type(annotation).__name__ == "TypeAliasType"  # Python 3.11 has it only in typing_extensions.


def alternatives(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


class Shapes:
    """The shapes within one schema, which share its `$defs`. `added` holds the types that the user added."""

    def __init__(self, added: Mapping[Any, Shape], *, is_output: bool, write_any: Convert | None = None) -> None:
        self._added = added
        self._is_output = is_output
        self._unfinished: set[Any] = set()
        self._finished: dict[Any, Shape] = {}
        self._recursive: dict[Any, str] = {}
        self._write_any = write_any or _ByValue(added).write
        self.definitions: dict[str, JsonSchema] = {}

    def root(self, schema: JsonSchema) -> JsonSchema:
        """The schema as a document of its own."""
        if "type" not in schema and kinds(schema, self.definitions) == {"object"}:
            schema = {"type": "object", **schema}
        return {**schema, "$defs": self.definitions} if self.definitions else schema

    def of(self, annotation: Any, scope: Scope) -> Shape:
        origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
        if origin is Annotated:
            return annotated(self.of(arguments[0], scope), arguments[1:], self.definitions)
        if not isinstance(origin, abc.Hashable):
            raise _unknown(annotation)
        if origin in self._added:
            return self._of_added(origin)
        if annotation is None or origin in _scalars.PLAIN:
            return _scalars.PLAIN[origin or NoneType]
        if origin is Any or origin is object:
            return Shape({}, unchanged, self._write_any)
        if origin is Literal:
            return _scalars.choice(arguments)
        if origin in (Union, UnionType):
            return self._of_union(arguments, scope)
        if origin in _LISTS or origin in _SETS or origin in _MAPPINGS:
            return self._of_collection(annotation, origin, arguments, scope)
        if isinstance(origin, type):
            return self._of_class(origin, [self.of(each, scope) for each in arguments])
        return self._of_indirection(annotation, origin, arguments, scope)

    def _of_indirection(self, annotation: Any, origin: Any, arguments: tuple[Any, ...], scope: Scope) -> Shape:
        if isinstance(annotation, TypeVar) and annotation in scope.variables:
            return scope.variables[annotation]
        if annotation is Self and scope.own_shape:
            return scope.own_shape()
        if hasattr(annotation, "__supertype__"):  # A NewType.
            return self.of(annotation.__supertype__, scope)
        if arguments and getattr(origin, "_name", None) in _QUALIFIERS:
            return self.of(arguments[0], scope)
        if is_alias(origin):
            given = [self.of(each, scope) for each in arguments]
            inner = Scope(_records.namespace_of(origin), dict(zip(origin.__type_params__, given, strict=False)))
            return self._named(_key(origin, given), origin.__name__, lambda: self.of(origin.__value__, inner))
        if isinstance(annotation, ForwardRef | str):  # What is left of an alias that names itself.
            text = annotation if isinstance(annotation, str) else annotation.__forward_arg__
            key = (text, id(scope.namespace))
            return self._named(key, text, lambda: self.of(evaluate(text, scope.namespace), scope))
        raise _unknown(annotation)

    def _of_union(self, members: tuple[Any, ...], scope: Scope) -> Shape:
        if int in members and float in members:  # Either would take the other's values, and change their type.
            others = [self.of(each, scope) for each in members if each not in (int, float)]
            return _shapes.union([*others, _scalars.INT_OR_FLOAT])
        return _shapes.union([self.of(each, scope) for each in members])

    def _of_collection(self, annotation: Any, origin: Any, arguments: tuple[Any, ...], scope: Scope) -> Shape:
        if origin in _MAPPINGS:
            key, item = arguments or (Any, Any)
            return _shapes.mapping(self._of_key(key, scope), self.of(item, scope))
        if origin is tuple and hasattr(annotation, "__args__") and ... not in arguments:
            return _shapes.fixed_array([self.of(each, scope) for each in arguments])
        item = arguments[0] if arguments else Any
        if origin in _LISTS:
            return _shapes.array(self.of(item, scope), _LISTS[origin])
        if (get_origin(item) or item).__hash__ is None:
            raise Unservable(f"a set cannot hold {formatannotation(item)}. Use a list, or a frozen class")
        return _shapes.unique_array(self.of(item, scope), _SETS[origin])

    def _of_key(self, annotation: Any, scope: Scope) -> Shape:
        if annotation is Any:
            return _scalars.PLAIN[str]._replace(write=lambda key: _spelled_key(self._write_any(key)))
        shape = self.of(annotation, scope)
        if shape is _scalars.PLAIN[int]:
            return _scalars.INTEGER_KEY
        if kinds(shape.schema, self.definitions) != {"string"}:
            raise Unservable(f"JSON has no keys like {formatannotation(annotation)}. Use int, or a type sent as text")
        return shape

    def _of_class(self, cls: type, arguments: list[Shape]) -> Shape:
        if issubclass(cls, Flag):
            raise Unservable(f"the Flag {cls.__name__} has no list of values. Use a set of a plain Enum")
        if issubclass(cls, Enum):
            return _described(cls, _scalars.choice(cls, cls))
        if _records.is_record(cls):
            return self._named(_key(cls, arguments), cls.__name__, partial(self._of_record, cls, arguments))
        if shape := _scalars.standard(cls, is_output=self._is_output):
            return shape
        raise _unknown(cls)

    def _of_record(self, cls: type, arguments: list[Shape]) -> Shape:
        scope = self._scope_of(cls, arguments)
        place, shapes = cls.__name__, []
        try:
            fields = _records.fields(cls, is_output=self._is_output)
            for field in fields:
                place = f"{cls.__name__}.{field.attribute}"
                shapes.append(self.of(field.annotation, scope))
        except Unservable as error:
            raise error.within(place) from None
        return _described(cls, _records.record(cls, fields, shapes, is_output=self._is_output))

    def _scope_of(self, cls: type, arguments: list[Shape]) -> Scope:
        parameters = getattr(cls, "__parameters__", ())
        variables = dict(zip(parameters, arguments or [self.of(Any, Scope({}))] * len(parameters), strict=False))
        scope = Scope(_records.namespace_of(cls), variables, partial(self._of_class, cls, arguments))
        for base in vars(cls).get("__orig_bases__", cls.__bases__):
            if isinstance(origin := get_origin(base) or base, type) and _records.is_record(origin):
                inherited = self._scope_of(origin, [self.of(each, scope) for each in get_args(base)])
                variables |= {**inherited.variables, **variables}
        return scope

    def _of_added(self, added_type: Any) -> Shape:
        added = self._added[added_type]

        def follow(reference: str) -> JsonSchema:
            steps = [step.replace("~1", "/").replace("~0", "~") for step in reference.split("/")]
            try:
                target = reduce(getitem, steps, {"#": added.schema})
            except (KeyError, TypeError):
                raise Unservable(f"its schema refers to {reference!r}, which is not within it") from None
            name = steps[-1] if steps[1:] else getattr(added_type, "__name__", "Root")
            return self._named(
                (added_type, reference), name, lambda: added._replace(schema=adopt(target, follow))
            ).schema

        schema = follow("#")
        admitted = kinds(schema, self.definitions)
        admitted |= {"integer", "number"} if admitted & {"integer", "number"} else set()

        def read(value: Any) -> Any:
            if KINDS.get(type(value)) not in admitted:  # In a union it is offered the other members' values.
                raise Mismatch(f"must be of type {' or '.join(sorted(admitted))}")
            return _records.built(added.read, value)

        def write(value: Any) -> Any:
            if added.cls is not None and not isinstance(value, added.cls):
                raise Mismatch(f"must be a {added.cls.__name__}")
            return added.write(value)

        return Shape(schema, read, write, added.cls)

    def _named(self, key: Any, name: str, build: Callable[[], Shape]) -> Shape:
        """Hosts fail on `$ref`, so a type is written out in full, except where it stands inside a recursion."""
        if key in self._unfinished or (key in self._recursive and self._unfinished):
            while key not in self._recursive:
                name = re.sub(r"\W", "_", name, flags=re.A)
                if name in self._recursive.values():
                    name += "_"
                else:
                    self._recursive[key] = name
            return Shape(
                {"$ref": DEFINITIONS + self._recursive[key]},
                lambda value: self._finished[key].read(value),
                lambda value: self._written(key, value),
            )
        if key not in self._finished:
            self._unfinished.add(key)
            self._finished[key] = build()
            self._unfinished.remove(key)
            if key in self._recursive:
                self.definitions[self._recursive[key]] = self._finished[key].schema
        return self._finished[key]

    def _written(self, key: Any, value: Any) -> Any:
        if key not in self._finished:  # A field's default, inside the very type that it is of.
            raise Mismatch("cannot be written yet")
        return self._finished[key].write(value)


class _ByValue:
    """Where the annotation is `Any`, the value's own class says how it is written."""

    def __init__(self, added: Mapping[Any, Shape]) -> None:
        self._added = added
        self._writers: dict[type, Convert] = {}

    def write(self, value: Any) -> Any:
        cls = type(value)
        if cls not in self._writers:
            self._writers[cls] = self._writer(cls)
        return self._writers[cls](value)

    def _writer(self, cls: type) -> Convert:
        is_plain_mapping = issubclass(cls, Mapping) and cls not in self._added
        shapes = Shapes(self._added, is_output=True, write_any=self.write)
        try:
            if cls is object:  # As an annotation it means anything, which would lead back here.
                raise _unknown(cls)
            return shapes.of(dict if is_plain_mapping else cls, Scope({})).write
        except Unservable as error:
            raise Mismatch(f"cannot be written: {error}") from None


def _spelled_key(written: Any) -> Any:
    return (_scalars.INTEGER_KEY if type(written) is int else _scalars.PLAIN[str]).write(written)


def _key(generic: Any, arguments: list[Shape]) -> Any:
    return generic, *(each.read for each in arguments)


def _described(cls: type, shape: Shape) -> Shape:
    docstring = vars(cls).get("__doc__")
    if not docstring or docstring.startswith(f"{cls.__name__}("):  # What a dataclass makes up for itself.
        return shape
    return shape._replace(schema={**shape.schema, "description": cleandoc(docstring)})


def _unknown(annotation: Any) -> Unservable:
    return Unservable(
        f"{formatannotation(annotation)} has no JSON form. Use a type that has one, describe this one with "
        "Toolbox.add_type() first, or, if it is the call's context, write Context[...]"
    )
