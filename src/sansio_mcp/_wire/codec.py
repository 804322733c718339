"""Values to their wire shape and back, through cattrs, with no coercion in either direction.

Schemas, arguments and `_meta` pass straight through.
"""

import reprlib
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable, Mapping
from functools import cache, partial
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import attrs
from cattrs import BaseConverter
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from .._base.envelope import JSON_TYPE_NAMES
from .._base.errors import LocalProtocolError, invalid_params
from .downgrades import NEAREST
from .revisions import ALL_REVISIONS, COLUMNS, Column

_T = TypeVar("_T")
Hook = Callable[[Any], Any]

_ACCEPTED: dict[Any, Any] = {str: str, int: int, float: (int, float), bool: bool, Mapping: (dict, Mapping)}


class _Mismatch(Exception):
    def __init__(self, expected: str, found: object) -> None:
        self.expected = expected
        self.found = found
        self.path: list[str] = []


def to_wire(value: Any, revision: str = ALL_REVISIONS[-1]) -> dict[str, Any]:
    """A value's JSON shape in a revision."""
    return write(value, COLUMNS[revision])


def from_wire(shape: Any, kind: type[_T]) -> _T:
    """The value of this class that a JSON shape stands for."""
    return read(shape, kind, kind.__name__)


def write(value: Any, revision: Column) -> dict[str, Any]:
    try:
        shape: dict[str, Any] = _class_writer(value.__class__, revision)(value)
    except _Mismatch as error:
        found = reprlib.repr(error.found)
        raise LocalProtocolError(f"The {type(value).__name__} holds {found} where it needs {error.expected}.") from None
    return shape


def read(shape: Any, kind: type[_T], member: str) -> _T:
    """The value, or -32602 naming what is wrong as the wire spells it."""
    try:
        value: _T = _reader(kind)(shape)
    except _Mismatch as error:
        raise invalid_params(f"'{'.'.join([member, *error.path])}' must be {error.expected}") from None
    return value


def _wire_name(name: str) -> str:
    first, *rest = name.split("_")
    return "_meta" if name == "meta" else first + "".join(map(str.title, rest))


def _choices(annotation: Any) -> tuple[Any, ...]:
    """None is not among them: it is never written, and is read as absence."""
    is_union = get_origin(annotation) in (Union, UnionType)
    return tuple(each for each in get_args(annotation) if each is not NoneType) if is_union else (annotation,)


def _plain(annotation: Any) -> Hook:
    """For what looks the same on both sides, and only needs checking."""
    if annotation is Any:
        return lambda value: value
    if get_origin(annotation) is Literal:
        allowed = get_args(annotation)

        def check_literal(value: Any) -> Any:
            if value not in allowed:
                raise _Mismatch(" or ".join(map(repr, allowed)), value)
            return value

        return check_literal
    accepted = _ACCEPTED[get_origin(annotation) or annotation]

    def check(value: Any) -> Any:
        if type(value) is annotation or (isinstance(value, accepted) and type(value) is not bool):
            return value
        raise _Mismatch(JSON_TYPE_NAMES.get(annotation, "an object"), value)

    return check


@cache
def _converter() -> BaseConverter:
    return BaseConverter(detailed_validation=False)


# Writing. A class's writer is generated when its first value is sent, which keeps start-up short.


@cache
def _class_writer(cls: type, revision: Column) -> Hook:
    name = next(base.__name__ for base in cls.__mro__ if base.__module__.partition(".")[0] == "sansio_mcp")
    overrides: dict[str, Any] = {}
    for field in attrs.fields(cls):
        member = _wire_name(field.name)
        write = _writer(field.type, revision)
        if field.metadata.get("one_stands_alone"):
            write = partial(_then, write, lambda items: items[0] if len(items) == 1 else items)
        omit = revision.lacks_member(name, member)
        overrides[field.name] = override(rename=member, omit=omit, omit_if_default=True, unstruct_hook=write)
    write_members: Hook = make_dict_unstructure_fn(cls, _converter(), _cattrs_use_linecache=False, **overrides)
    write = write_members
    if name == "Tool":  # Its description is optional, but has no default to be left out by.
        write = partial(_then, write, lambda shape: {key: each for key, each in shape.items() if each is not None})
    for owner, feature, nearest in NEAREST:
        if owner == name and feature in revision.lacks:
            write = partial(
                _then, nearest, partial(_write_block, revision) if name in ("AudioContent", "ResourceLink") else write
            )
    return write


def _then(first: Hook, second: Hook, value: Any) -> Any:
    return second(first(value))


def _write_block(revision: Column, block: Any) -> dict[str, Any]:
    return {"type": block.type, **_class_writer(block.__class__, revision)(block)}


def _writer(annotation: Any, revision: Column) -> Hook:
    choices = _choices(annotation)
    if attrs.has(choices[0]):
        write_each = _values_writer(choices, revision)
        return lambda value: write_each((value,))[0]
    if get_origin(annotation) is tuple:
        item = get_args(annotation)[0]
        if attrs.has(_choices(item)[0]):
            return _values_writer(_choices(item), revision)
        write_item = _writer(item, revision)
        return lambda items: [*map(write_item, items)]
    if annotation is bytes:
        return _write_base64
    write = _plain(choices[0])
    return write if choices[0] is annotation else lambda value: None if value is None else write(value)


def _values_writer(choices: tuple[Any, ...], revision: Column) -> Hook:
    is_tagged = hasattr(choices[0], "type")

    def write_each(values: Any) -> list[Any]:
        shapes = []
        for value in values:
            if not isinstance(value, choices):
                raise _Mismatch(" or ".join(each.__name__ for each in choices), value)
            shape = _class_writer(value.__class__, revision)(value)
            shapes.append({"type": value.type, **shape} if is_tagged else shape)
        return shapes

    return write_each


def _write_base64(data: Any) -> str:
    if not isinstance(data, bytes | bytearray):
        raise _Mismatch("bytes, not yet in base64", data)
    return b2a_base64(data, newline=False).decode()


# Reading.


@cache
def _class_reader(cls: type) -> Hook:
    overrides: dict[str, Any] = {}
    absent: dict[str, None] = {}
    for field in attrs.fields(cls):
        member = _wire_name(field.name)
        read = _reader(field.type)
        if field.metadata.get("one_stands_alone"):
            read = partial(_then, lambda shape: [shape] if type(shape) is dict else shape, read)
        if field.default is attrs.NOTHING:
            absent[member] = None  # Its own reader then says what it must be.
        overrides[field.name] = override(rename=member, struct_hook=partial(_read_member, member, read))
    structure: Any = make_dict_structure_fn(cls, _converter(), _cattrs_use_linecache=False, **overrides)

    def read_class(shape: Any) -> Any:
        given = {member: each for member, each in _plain(Mapping)(shape).items() if each is not None}
        try:
            return structure(absent | given, cls)
        except ValueError as error:
            raise _Mismatch(f"valid: {str(error)[:200]}", shape) from None

    return read_class


def _read_member(member: str, read: Hook, shape: Any, _: object = None) -> Any:
    try:
        return read(shape)
    except _Mismatch as error:
        error.path.insert(0, member)
        raise


def _reader(annotation: Any) -> Hook:
    choices = _choices(annotation)
    if len(choices) > 1:
        return lambda shape: _class_reader(_choose(choices, _plain(Mapping)(shape)))(shape)
    if choices[0] is not annotation:
        read = _reader(choices[0])
        return lambda shape: None if shape is None else read(shape)
    if attrs.has(annotation):
        return _class_reader(annotation)
    if get_origin(annotation) is tuple:
        return partial(_read_array, _reader(get_args(annotation)[0]))
    return _read_base64 if annotation is bytes else _plain(annotation)


def _choose(choices: tuple[Any, ...], shape: Mapping[str, Any]) -> Any:
    if not hasattr(choices[0], "type"):  # A resource's contents, the one union without a tag.
        text, blob = choices
        return text if shape.get("blob") is None else blob
    tags = tuple(each.type for each in choices)
    return choices[tags.index(_read_member("type", _plain(Literal[tags]), shape.get("type")))]


def _read_array(read_item: Hook, shape: Any) -> tuple[Any, ...]:
    if type(shape) is not list:
        raise _Mismatch("an array", shape)
    return tuple(_read_member(str(index), read_item, each) for index, each in enumerate(shape))


def _read_base64(text: Any) -> bytes:
    try:
        return a2b_base64(text, strict_mode=True)
    except (TypeError, ValueError):
        raise _Mismatch("base64", text) from None
