"""Each supported type: its schema, its way there and back, and what it refuses."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntEnum
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, Self, TypedDict, TypeVar, Union
from uuid import UUID

import annotated_types
import attrs
import jsonschema_rs
import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from typing_extensions import TypeAliasType

from sansio_mcp import Server, ServerInfo
from sansio_mcp.testing import Client
from sansio_mcp_adapters.toolbox import Schema, Toolbox

T = TypeVar("T")
UserId = NewType("UserId", int)
Nested = Union[int, list["Nested"]]  # noqa: UP007
Pair = TypeAliasType("Pair", tuple[T, T], type_params=(T,))


class Colour(Enum):
    RED = "red"
    GREEN = "green"


class Rank(IntEnum):
    LOW = 1
    HIGH = 2


@dataclass(frozen=True)
class Point:
    """A place on the map."""

    x: int
    y: Annotated[int, "Northwards."] = 0


@dataclass(frozen=True)
class Peak(Point):
    height: int = 0


@attrs.frozen
class Account:
    _owner: str = attrs.field(validator=attrs.validators.max_len(200))
    tags: list[str] = attrs.Factory(list)


class Film(TypedDict):
    title: str
    seen: NotRequired[date]


class Span(NamedTuple):
    start: int
    end: int = 0


@dataclass
class Tree:
    name: str
    children: list[Tree] = field(default_factory=list)


@dataclass
class Author:
    books: list[Book]


@dataclass
class Book:
    author: Author | None


@dataclass
class Add:
    operand: Add | Negate | date
    kind: Literal["add"]


@dataclass
class Negate:
    operand: Add | Negate | date
    kind: Literal["negate"]


@dataclass
class Page(Generic[T]):
    items: list[T]


@dataclass
class Days(Page[date]):
    pass


class Street(pydantic.BaseModel):
    name: str
    corner: tuple[int, bool] = (0, False)


class Town(pydantic.BaseModel):
    streets: list[Street]
    suburbs: list[Town] = []


def echoing(annotation, received=None, **options):
    """A client of a tool that returns its one argument."""

    def echo(value):
        if received is not None:
            received.append(value)
        return value

    # Bytes are the one type that a tool takes and cannot return bare.
    echo.__annotations__ = {"value": annotation, "return": Any if annotation is bytes else annotation}
    box = Toolbox()
    box.add_type(Town, schema=Town.model_json_schema(), read=Town.model_validate, write=dump)
    box.tool(echo)
    return Client(Server(ServerInfo("types", "1"), box, **options))


def dump(model):
    return model.model_dump(mode="json")


def schema_of(annotation):
    return echoing(annotation).list_tools()[0].input_schema["properties"]["value"]


def objects_in(node):
    if isinstance(node, dict):
        yield node
    for each in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from objects_in(each)


def few(items):
    return st.lists(items, max_size=3)


# Spelt out, because Hypothesis takes seconds to index all of Unicode.
LETTERS = 'aZ09 ./-[]{}"\\\n\u2028\xe9\U0001f375'
texts, integers, dates = st.text(LETTERS + "\0", max_size=20), st.integers(), st.dates()
floats = st.floats(allow_nan=False, allow_infinity=False)
zones = st.sampled_from([UTC, timezone(timedelta(hours=5, minutes=30)), timezone(timedelta(hours=-8))])
points = st.builds(Point, integers, integers)
paths = st.text(LETTERS, min_size=1, max_size=20)
streets = st.builds(Street, name=texts, corner=st.tuples(integers, st.booleans()))


def nesting(leaf, extend):
    return st.recursive(leaf, extend, max_leaves=5)


PLAIN_TYPES = [
    (str, texts),
    (int, integers),
    (float, floats),
    (bool, st.booleans()),
    (None, st.none()),
    (bytes, st.binary(max_size=20)),
    (Any, nesting(st.none() | st.booleans() | integers | floats | texts, lambda x: few(x) | st.dictionaries(texts, x))),
    (Literal["a", 1, True, None, Colour.RED], st.sampled_from(["a", 1, True, None, Colour.RED])),
    (Colour, st.sampled_from(Colour)),
    (Rank, st.sampled_from(Rank)),
    (UserId, integers),
    (Annotated[int, Schema(ge=1, lt=10)] | None, st.none() | st.integers(1, 9)),
    (float | int | bool | str, floats | integers | st.booleans() | texts),
    (date | datetime | UUID, dates | st.datetimes(timezones=zones) | st.uuids()),
    (Point | Peak, points | st.builds(Peak, integers, integers, integers)),
    (list[int | None], few(st.none() | integers)),
    (Sequence[Point], few(points)),
    (deque[int], few(integers).map(deque)),
    (tuple[date, ...], few(dates).map(tuple)),
    (tuple[int, str, Colour], st.tuples(integers, texts, st.sampled_from(Colour))),
    (tuple[()], st.just(())),
    (Pair[date], st.tuples(dates, dates)),
    (set[str], few(texts).map(set)),
    (frozenset[Point], few(points).map(frozenset)),
    (dict[str, list[float]], st.dictionaries(texts, few(floats), max_size=3)),
    (dict[int, str], st.dictionaries(integers, texts, max_size=3)),
    (Mapping[Colour, UUID], st.dictionaries(st.sampled_from(Colour), st.uuids())),
    (Point, points),
    (Account, st.builds(Account, texts, few(texts))),
    (Film, st.fixed_dictionaries({"title": texts}, optional={"seen": dates})),
    (Span, st.builds(Span, integers, integers)),
    (Page[Point], st.builds(Page, few(points))),
    (Days, st.builds(Days, few(dates))),
    (date, dates),
    (datetime, st.datetimes(timezones=zones)),
    (time, st.times(timezones=st.none() | zones)),
    (timedelta, st.timedeltas()),
    (UUID, st.uuids()),
    (Path, paths.map(Path)),
    (PurePosixPath, paths.map(PurePosixPath)),
    (Decimal, st.decimals(allow_nan=False, allow_infinity=False)),
]
RECURSIVE_TYPES = [
    (Tree, nesting(st.builds(Tree, texts), lambda trees: st.builds(Tree, texts, few(trees)))),
    (Book, nesting(st.just(Book(None)), lambda books: st.builds(Book, st.builds(Author, few(books))))),
    (Nested, nesting(integers, few)),
    (
        Add | Negate | date,
        nesting(dates, lambda x: st.builds(Add, x, st.just("add")) | st.builds(Negate, x, st.just("negate"))),
    ),
    (Town, nesting(st.just(Town(streets=[])), lambda x: st.builds(Town, streets=few(streets), suburbs=few(x)))),
]
EVERY_TYPE = [pytest.param(*each, id=str(each[0])[:60]) for each in PLAIN_TYPES + RECURSIVE_TYPES]


@pytest.mark.parametrize(("annotation", "values"), EVERY_TYPE)
def test_a_value_is_valid_under_its_schemas_and_comes_back_equal(annotation, values):
    held = []
    wrapper = TypedDict("wrapper", {"value": annotation})  # noqa: UP013

    def produce():
        return {"value": held[0]}

    def consume(value):
        held.append(value)

    produce.__annotations__, consume.__annotations__ = {"return": wrapper}, {"value": annotation}
    box = Toolbox()
    box.add_type(Town, schema=Town.model_json_schema(), read=Town.model_validate, write=dump)
    box.tool(produce), box.tool(consume)
    client = Client(Server(ServerInfo("types", "1"), box))
    producer, consumer = client.list_tools()
    schemas = [producer.output_schema, consumer.input_schema]
    validators = [jsonschema_rs.validator_for(each, validate_formats=True) for each in schemas]

    @settings(max_examples=25, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(values)
    def there_and_back(value):
        held[:] = [value]
        wire = client.call_tool("produce").structured_content
        assert all(each.is_valid(wire) for each in validators)
        assert not client.call_tool("consume", wire).is_error
        assert held[1] == value
        assert type(held[1]) is type(value)

    there_and_back()


@pytest.mark.parametrize(("annotation", "values"), EVERY_TYPE)
def test_schemas_are_ones_that_hosts_accept(annotation, values):
    (tool,) = echoing(annotation).list_tools()
    assert tool.input_schema["type"] == "object"
    for schema in filter(None, [tool.input_schema, tool.output_schema]):
        assert jsonschema_rs.meta.is_valid(schema)
        assert ("$ref" in json.dumps(schema)) == any(annotation is each for each, _ in RECURSIVE_TYPES)
        for node in objects_in(schema):
            assert "$schema" not in node
            assert node.get("type") != "array" or isinstance(node["items"], dict)
            assert all(isinstance(each, dict) for each in node.get("properties", {}).values())


BAD_VALUES = [
    (int, "01", "value"),
    (int, True, "value"),
    (int, 1.5, "value"),
    (int, 1e300, "value"),
    (int, None, "value"),
    (float, "1,5", "value"),
    (float, True, "value"),
    (float, 10**400, "value"),
    (str, 1, "value"),
    (bool, "no", "value"),
    (bool, 0, "value"),
    (int | str, True, "value"),
    (bytes, "a", "value"),
    (Literal[1], True, "value"),
    (Colour, "RED", "value"),
    (Colour, ["red"], "value"),
    (list[str], "abc", "value"),
    (list[int], [1, "two"], "value.1"),
    (set[Any], [[]], "value"),
    (tuple[int, int], [1], "value"),
    (tuple[int, str], ["a", 1], "value.0"),
    (dict[int, int], {"01": 1}, "value"),
    (dict[str, int], [], "value"),
    (Point, [], "value"),
    (Point, {"y": 1}, "x"),
    (Point, {"x": 1, "z": 1}, "z"),
    (Account, {"owner": "a" * 201}, "'value' is not valid"),
    (Film, {"title": "a", "seen": "2026-02-30"}, "value.seen"),
    (Add | Negate, {"kind": "negate", "operand": "soon"}, "value.operand"),
    (Town, {"streets": [{"name": 1}]}, "streets.0.name"),
    (Town | None, 1, "value"),
    (date, "20260131", "value"),
    (datetime, "2026-01-31", "value"),
    (time, "25:00", "value"),
    (timedelta, "P", "value"),
    (timedelta, "P99999999999D", "value"),
    (UUID, "0" * 32, "value"),
    (Path, "", "value"),
    (Path, "a\0", "value"),
    (Decimal, 0.1, "value"),
    (Decimal, "NaN", "value"),
    (Decimal, "1e999999", "value"),
    (Annotated[int, Schema(gt=0)], 0, "value"),
    (Annotated[str, Schema(pattern="^a")], "b", "value"),
    (Annotated[str, Schema(max_length=3)], "\ud800" * 4, "Invalid arguments"),
    (Annotated[str, Schema(pattern="^a")] | date, "b", "value"),
    (Annotated[list[int], annotated_types.Len(1, 2)], [], "value"),
    (Annotated[int, pydantic.Field(le=5)], 6, "value"),
    (dict[str, date], {"\ud800" * 5000: "x"}, "Invalid arguments"),
]


@pytest.mark.parametrize(
    "options", [{}, {"validator": lambda schema: lambda value: None}], ids=["checked", "unchecked"]
)
@pytest.mark.parametrize(("annotation", "value", "named"), BAD_VALUES, ids=lambda each: ascii(each)[:30])
def test_a_bad_argument_is_named_and_never_coerced(annotation, value, named, options):
    received = []
    result = echoing(annotation, received, **options).call_tool("echo", {"value": value})
    assert result.is_error
    assert named in result.content[0].text
    assert len(result.content[0].text) < 1000
    assert received == []


@pytest.mark.parametrize(
    ("annotation", "sent", "expected"),
    [
        (int, 2.0, 2),
        (float, 2, 2.0),
        (Rank, 2.0, Rank.HIGH),
        (date | str, "2026-01-31", date(2026, 1, 31)),
        (date | str, "soon", "soon"),
        (datetime, "2026-01-31t09:30:00z", datetime(2026, 1, 31, 9, 30, tzinfo=UTC)),
        (datetime, "2026-01-31T09:30:00", datetime(2026, 1, 31, 9, 30)),
        (timedelta, "-P1WT90M", -timedelta(weeks=1, minutes=90)),
        (Point, {"x": 1}, Point(1)),
    ],
)
def test_other_spellings_are_read(annotation, sent, expected):
    received = []
    assert not echoing(annotation, received).call_tool("echo", {"value": sent}).is_error
    assert [(type(each), each) for each in received] == [(type(expected), expected)]


def test_a_naive_datetime_passes_a_host_that_checks_a_results_formats():
    client = echoing(datetime)
    sent = client.call_tool("echo", {"value": "2026-01-31T09:30:00"}).structured_content
    assert jsonschema_rs.validator_for(client.list_tools()[0].output_schema, validate_formats=True).is_valid(sent)


def test_descriptions_bounds_and_defaults_are_published():
    assert schema_of(Point) == {
        "type": "object",
        "description": "A place on the map.",
        "properties": {"x": {"type": "integer"}, "y": {"type": "integer", "description": "Northwards.", "default": 0}},
        "required": ["x"],
        "additionalProperties": False,
    }
    assert "description" not in schema_of(Tree)
    assert schema_of(Annotated[int, Schema("Age.", ge=0)] | None) == {
        "anyOf": [{"type": "integer", "minimum": 0}, {"type": "null"}],
        "description": "Age.",
    }
    assert schema_of(Annotated[list[Any], Schema(max_length=2)]) == {"type": "array", "items": {}, "maxItems": 2}
    assert schema_of(Annotated[str, pydantic.Field(description="Name.", min_length=1)]) == {
        "type": "string",
        "description": "Name.",
        "minLength": 1,
    }


def test_a_class_may_call_itself_self():
    @dataclass
    class Branch:
        twigs: list[Self]

    received, value = [], {"twigs": [{"twigs": []}]}
    assert echoing(Branch, received).call_tool("echo", {"value": value}).structured_content == value
    assert received == [Branch([Branch([])])]


def test_extra_keywords_reach_the_engine():
    (tool,) = echoing(Annotated[str, Schema(extra={"x-mcp-header": "Region"})]).list_tools()
    assert tool.header_parameters == {"Region": ("value",)}


def test_a_field_that_the_constructor_does_not_take_is_only_in_the_result():
    @dataclass
    class Order:
        count: int
        next: Order | None = None
        total: int = field(init=False, default=7)

    client = echoing(Order)
    assert list(schema_of(Order)["properties"]) == ["count", "next"]
    assert client.call_tool("echo", {"value": {"count": 1}}).structured_content == {
        "count": 1,
        "next": None,
        "total": 7,
    }


def test_recursive_classes_of_one_name_stay_apart():
    def make(kind):
        cls = type("Node", (), {"__annotations__": {"value": kind, "next": "Node | None"}})
        return dataclass(cls)

    value = [{"value": 1, "next": {"value": 2, "next": None}}, {"value": "a", "next": {"value": "b", "next": None}}]
    assert echoing(tuple[make(int), make(str)]).call_tool("echo", {"value": value}).structured_content == value


@pytest.mark.parametrize("leaf", ["2026-01-31", "2026-02-31"])
def test_the_deepest_value_that_the_engine_admits_is_read(leaf):
    value = leaf
    for _ in range(125):
        value = {"operand": value, "kind": "negate"}
    result = echoing(Add | Negate).call_tool("echo", {"value": value})
    assert result.structured_content == (value if leaf == "2026-01-31" else None)
    assert result.is_error == (leaf != "2026-01-31")


def test_a_null_deep_in_a_recursive_union_is_looked_at_once():
    value = None
    for _ in range(125):
        value = {"operand": value, "kind": "negate"}
    result = echoing(Add | Negate, validator=lambda schema: lambda value: None).call_tool("echo", {"value": value})
    assert result.is_error
    assert "must be an object" in result.content[0].text


def test_an_added_schema_is_put_in_the_form_that_hosts_accept():
    box = Toolbox()
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": {"any": True, "list": {"$ref": "#/definitions/list", "description": "Some."}},
        "definitions": {"list": {"type": "array"}},
    }
    box.add_type(Street, schema=schema, read=Street.model_validate, write=dump)

    @box.tool
    def walk(street: Street) -> None: ...

    (tool,) = box.tools()
    assert tool.input_schema["properties"]["street"] == {
        "type": "object",
        "properties": {"any": {}, "list": {"type": "array", "items": {}, "description": "Some."}},
    }


@pytest.mark.parametrize(
    ("annotation", "sent", "expected"),
    [
        (list[int], "[1, 2]", [1, 2]),
        (list[int] | None, " [1] ", [1]),
        (Point, '{"x": 1, "y": null}', Point(1)),
        (Tree, '{"name": "[]"}', Tree("[]")),
        (Town, '{"streets": []}', Town(streets=[])),
        (str, '{"x": 1}', '{"x": 1}'),
        (list[int] | str, "[1]", "[1]"),
        (Any, "[1]", "[1]"),
        (list[Point], [{"x": 1, "y": None}], [Point(1)]),
        (dict[str, Point | Span], {"a": {"start": 1, "end": None}}, {"a": Span(1)}),
        (Tree, {"name": "a", "children": [{"name": "b", "children": None}]}, Tree("a", [Tree("b")])),
        (tuple[Film, Any], [{"title": "a", "seen": None}, {"seen": None}], ({"title": "a"}, {"seen": None})),
        (Book, {"author": None}, Book(None)),
    ],
)
def test_what_hosts_do_to_arguments_is_undone(annotation, sent, expected):
    received = []
    assert not echoing(annotation, received).call_tool("echo", {"value": sent}).is_error
    assert received == [expected]


@pytest.mark.parametrize(
    "text",
    ["[1", "[NaN]", "[1e999]", f"[{'9' * 5000}]", "[" * 126 + "]" * 126, "[" * 99999, '"[1]"', "{}", "1", ""],
    ids=lambda text: text[:10],
)
def test_a_string_that_holds_no_such_array_stays_a_string(text):
    result = echoing(list[Any] | None).call_tool("echo", {"value": text})
    assert result.is_error
    assert "'value'" in result.content[0].text


def test_null_for_an_optional_argument_is_its_default_unless_the_type_has_none():
    box = Toolbox()

    @box.tool
    def pick(count: int = 3, limit: int | None = 5, tags: Sequence[str] = ()) -> str:
        return f"{count} {limit} {tags}"

    sent = {"count": None, "limit": None, "tags": '["a"]'}
    assert Client(Server(ServerInfo("types", "1"), box)).call_tool("pick", sent).content[0].text == "3 None ['a']"
    (tool,) = box.tools()
    assert box.prepare_arguments(tool, sent) == {"limit": None, "tags": ["a"]}
    assert sent == {"count": None, "limit": None, "tags": '["a"]'}
