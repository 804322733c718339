"""to_wire and from_wire: nothing is lost, nothing is coerced, and an error has a path."""

import copy
import datetime
import enum
import gc
import pickle
import re
from base64 import b64encode
from collections.abc import Sequence
from typing import Any, Literal, NewType

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sansio_mcp as mcp
from sansio_mcp import (
    ALL_REVISIONS,
    LocalProtocolError,
    RpcError,
    TextContent,
    Tool,
    ToolResult,
    from_wire,
    read_answer,
    read_question,
    to_wire,
)
from sansio_mcp._wire import received
from sansio_mcp._wire.codec import write
from sansio_mcp._wire.revisions import COLUMNS

WORDS = st.sampled_from(["", "a", "notes://é"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=3,
)
OBJECTS = st.dictionaries(st.sampled_from(["type", "properties", "required", "$defs", "x-mcp-header"]), JSON)
BASE64 = st.binary(max_size=4).map(lambda data: b64encode(data).decode())
ROLES = st.sampled_from(["user", "assistant"])


def shapes(required, /, **optional):
    nullable = {name: st.none() | each for name, each in optional.items()}
    return st.fixed_dictionaries(required, optional={"x-new": JSON, **nullable})


def few(items):
    return st.lists(items, max_size=2)


ANNOTATIONS = shapes({}, audience=few(ROLES), priority=st.sampled_from([0, 0.5, 7]))
CONTENTS = shapes({"uri": WORDS, "text": WORDS}, _meta=OBJECTS) | shapes({"uri": WORDS, "blob": BASE64})
BLOCKS = st.one_of(
    shapes({"type": st.just("text"), "text": WORDS}, annotations=ANNOTATIONS),
    shapes({"type": st.sampled_from(["image", "audio"]), "data": BASE64, "mimeType": WORDS}),
    shapes({"type": st.just("resource_link"), "uri": WORDS, "name": WORDS}, size=st.integers(0, 1)),
    shapes({"type": st.just("resource"), "resource": CONTENTS}),
    shapes({"type": st.just("video")}, text=JSON),
)
TOOLS = shapes(
    {"name": WORDS, "inputSchema": OBJECTS | st.just({"type": "object"})},
    title=WORDS,
    description=WORDS,
    outputSchema=OBJECTS,
    annotations=shapes({}, readOnlyHint=st.booleans()),
    icons=few(shapes({"src": WORDS}, sizes=few(WORDS))),
)
MESSAGES = shapes({"role": ROLES, "content": BLOCKS | few(BLOCKS)})
SHAPES = {
    Tool: TOOLS,
    ToolResult: shapes({"content": few(BLOCKS)}, isError=st.booleans(), structuredContent=JSON, _meta=OBJECTS),
    mcp.Resource: shapes({"uri": WORDS, "name": WORDS}, annotations=ANNOTATIONS),
    mcp.ResourceTemplate: shapes({"uriTemplate": st.sampled_from(["a", "a:{", "a:{b}"]), "name": WORDS}),
    mcp.ResourceResult: shapes({"contents": few(CONTENTS)}, ttlMs=st.integers(-1, 1), cacheScope=st.just("private")),
    mcp.Prompt: shapes({"name": WORDS}, arguments=few(shapes({"name": WORDS}, required=st.booleans()))),
    mcp.PromptResult: shapes({"messages": few(shapes({"role": ROLES, "content": BLOCKS}))}),
    mcp.SamplingQuestion: shapes({"messages": few(MESSAGES), "maxTokens": st.just(1)}, tools=few(TOOLS)),
    mcp.FormQuestion: shapes({"message": WORDS, "requestedSchema": OBJECTS}, mode=st.just("form")),
    mcp.ElicitationAnswer: shapes({"action": st.just("accept")}, content=OBJECTS),
}


@pytest.mark.parametrize("kind", SHAPES)
@settings(derandomize=True, max_examples=40, deadline=None)
@given(data=st.data())
def test_whatever_is_read_is_written_back_the_same(kind, data):
    shape = data.draw(SHAPES[kind])
    value = from_wire(copy.deepcopy(shape), kind)
    assert isinstance(value, kind)
    assert to_wire(value) == to_wire(attrs.evolve(value)) == to_wire(pickle.loads(pickle.dumps(value))) == shape
    for revision in ALL_REVISIONS:
        from_wire(to_wire(value, revision), kind)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.sampled_from(list(SHAPES)), st.data())
def test_a_damaged_shape_is_read_whole_or_refused_with_its_path(kind, data):
    shape = data.draw(SHAPES[kind])
    member = data.draw(st.sampled_from(sorted(shape)))
    shape = shape | {member: data.draw(JSON)}
    try:
        value = from_wire(shape, kind)
    except ValueError as error:
        assert str(error).startswith(f"'{kind.__name__}.{member}")
    else:
        assert to_wire(value) == shape


def test_a_value_with_more_than_its_fields_is_like_any_other():
    plain, read = TextContent("a"), from_wire({"type": "text", "text": "a", "new": 1}, TextContent)
    assert (read, plain, hash(read), repr(read)) == (plain, read, hash(plain), repr(plain))
    assert read not in (TextContent("b"), "a")
    assert type(from_wire({"type": "text", "text": "a"}, mcp.Content)) is TextContent
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        read.text = "b"


def test_a_peers_tool_can_be_renamed_and_passed_on_whatever_it_holds():
    shape = {"name": "a", "inputSchema": {"required": 1}, "execution": {"taskSupport": "optional"}, "title": None}
    tool = attrs.evolve(from_wire(shape, Tool), name="b", title="B")
    assert to_wire(tool) == shape | {"name": "b", "title": "B"}


def test_a_form_with_a_broken_choice_is_an_authors_mistake_only():
    for items in ({"anyOf": [1]}, 1):
        schema = {"type": "object", "properties": {"a": {"type": "array", "items": items}}}
        assert from_wire({"message": "", "requestedSchema": schema}, mcp.FormQuestion).requested_schema == schema
        with pytest.raises(ValueError, match="form field 'a'"):
            mcp.FormQuestion("", schema)


def test_what_a_revision_lacks_is_not_passed_on_to_it():
    result = from_wire({"contents": [], "ttlMs": 0, "resultType": "complete", "new": 1}, mcp.ResourceResult)
    assert to_wire(result, "2025-06-18") == {"contents": [], "new": 1}
    assert write(result, COLUMNS["2026-07-28"]) == {"contents": [], "ttlMs": 0, "new": 1}
    message = from_wire({"role": "user", "content": [{"type": "text", "text": "a"}]}, mcp.SamplingMessage)
    assert to_wire(message, "2025-06-18")["content"] == {"type": "text", "text": "a"}
    with pytest.raises(ValueError, match="no revision"):
        to_wire(result, "2020-01-01")


class Colour(enum.Enum):
    RED = "red"


class Size(enum.StrEnum):
    BIG = "big"


@attrs.define
class Cat:
    kind: Literal["cat"] = "cat"


@attrs.define
class Dog:
    kind: Literal["dog"] = "dog"
    friend: "Cat | Dog | None" = None


@attrs.frozen
class Order:
    item_count: int = attrs.field(validator=attrs.validators.ge(0))
    note: str | None
    parts: "list[Order]" = attrs.Factory(list)
    by_size: dict[Size, Colour] = attrs.Factory(dict)
    pet: Cat | Dog | None = None
    key: int | str | list[int] = 0
    at: tuple[float, bool] = (0, False)
    tags: frozenset[NewType("Tag", str)] = frozenset()
    blocks: Sequence[mcp.Content] = ()
    limit: int | None = 10
    converter: Any = None
    title: bytes = b""
    twice: int = attrs.Factory(lambda self: 2 * self.item_count, takes_self=True)


def test_a_users_own_class():
    blocks = [TextContent("a")]
    order = Order(
        1, None, [Order(0, "b")], {Size.BIG: Colour.RED}, Dog(friend=Cat()), "k", (1.5, True), frozenset("t"), blocks
    )
    order = attrs.evolve(order, limit=None, converter={"a": None}, title=b"x")
    shape = {
        "itemCount": 1,
        "parts": [{"itemCount": 0, "note": "b", "twice": 0}],
        "bySize": {"big": "red"},
        "pet": {"kind": "dog", "friend": {"kind": "cat"}},
        "key": "k",
        "at": [1.5, True],
        "tags": ["t"],
        "blocks": [{"type": "text", "text": "a"}],
        "limit": None,
        "converter": {"a": None},
        "title": "eA==",
        "twice": 2,
    }
    assert to_wire(order) == to_wire(order, "2024-11-05") == shape
    assert from_wire(shape, Order) == order


def test_a_users_class_loses_nothing_and_stays_their_class():
    shape = {"itemCount": 1.0, "note": None, "parts": [], "key": None, "twice": 2, "new": 1}
    before = len(received._remainders)
    order = from_wire(shape, Order)
    assert (type(order), repr(order), to_wire(order)) == (Order, repr(Order(1, None)), shape)
    del order
    gc.collect()
    assert len(received._remainders) <= before


@pytest.mark.parametrize(
    ("members", "problem"),
    [
        ({"itemCount": None}, "'Order.itemCount' must be an integer"),
        ({"itemCount": True}, "'Order.itemCount' must be an integer"),
        ({"itemCount": "1"}, "'Order.itemCount' must be an integer"),
        ({"itemCount": -1}, "'Order' must be valid: 'item_count' must be >= 0: -1"),
        ({"parts": "ab"}, "'Order.parts' must be an array"),
        ({"parts": [[]]}, "'Order.parts.0' must be an object"),
        ({"bySize": {"big": "blue"}}, "'Order.bySize.big' must be 'red'"),
        ({"bySize": {"\udce9": "red"}}, "'Order.bySize.\\udce9' must be 'big'"),
        ({"pet": {"kind": "dog", "friend": {"kind": 1}}}, "'Order.pet.friend.kind' must be 'cat'"),
        ({"key": True}, "'Order.key' must be an integer or a string or an array"),
        ({"key": ["a"]}, "'Order.key.0' must be an integer"),
        ({"at": [1]}, "'Order.at' must be an array of 2"),
        ({"at": [1, 0]}, "'Order.at.1' must be a boolean"),
        ({"blocks": [{}]}, "'Order.blocks.0.type' must be a string"),
        ({"blocks": [7]}, "'Order.blocks.0' must be an object"),
        ({"title": "?"}, "'Order.title' must be base64"),
    ],
)
def test_bad_data_is_named_by_its_path(members, problem):
    with pytest.raises(ValueError, match=f"^{re.escape(problem)}$"):
        from_wire({"itemCount": 1} | members, Order)


def test_a_class_without_weak_references_is_read_without_its_unknown_members():
    bare = attrs.make_class("Bare", ["anything"], slots=True, weakref_slot=False)
    assert to_wire(from_wire({"anything": [1], "new": 1}, bare)) == {"anything": [1]}


def test_a_block_of_another_kind_is_refused():
    with pytest.raises(ValueError, match=r"'TextContent\.type' must be 'text'"):
        from_wire({"type": "image", "text": ""}, TextContent)


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"note": 1}, "holds 1 where it needs a string."),
        ({"parts": "ab"}, "holds 'ab' where it needs a list"),
        ({"key": ["a"]}, "holds 'a' where it needs an integer"),
        ({"at": (1,)}, "a tuple of 2"),
        ({"by_size": {Size.BIG: "red"}}, "Colour.RED"),
    ],
)
def test_a_field_that_holds_the_wrong_type_is_not_written(changes, problem):
    with pytest.raises(LocalProtocolError, match=problem):
        to_wire(attrs.evolve(Order(1, None), **changes))


def test_endless_nesting_is_an_error_like_any_other():
    dog, shape = Dog(), {"kind": "dog"}
    dog.friend, shape["friend"] = dog, shape
    with pytest.raises(LocalProtocolError, match="holds itself"):
        to_wire(dog)
    with pytest.raises(ValueError, match="nested too deeply"):
        from_wire(shape, Dog)


def test_what_cannot_be_converted_says_so():
    dated = attrs.make_class("Dated", {"day": attrs.field(type=datetime.date)})

    @attrs.define
    class Lost:
        other: "Nowhere"  # noqa: F821

    with pytest.raises(TypeError, match=r"datetime\.date"):
        to_wire(dated(datetime.date.min))
    with pytest.raises(TypeError, match=r"datetime\.date"):
        from_wire({"day": "2020-01-01"}, dated)
    with pytest.raises(TypeError, match="Nowhere"):
        from_wire({}, Lost)
    with pytest.raises(LocalProtocolError, match="not a list"):
        to_wire([])


def test_each_question_method_reads_its_own_params():
    url = {"mode": "url", "message": "Pay", "url": "https://a.test"}
    assert type(read_question({"method": "elicitation/create", "params": url})).__name__ == "UrlQuestion"
    assert type(read_question({"method": "roots/list", "params": url})).__name__ == "RootsQuestion"
    with pytest.raises(RpcError, match=r"params\.messages"):
        read_question({"method": "sampling/createMessage"})


@pytest.mark.parametrize("posed", [{}, {"method": "ping"}, {"method": []}])
def test_a_request_that_is_no_question_is_refused(posed):
    with pytest.raises(RpcError, match="'method' must be 'elicitation/create' or"):
        read_question(posed)
    with pytest.raises(RpcError, match="'method' must be"):
        read_answer(posed, {}, None)


@pytest.mark.parametrize("members", [{}, {"params": {"message": "Go on?", "requestedSchema": {"type": "object"}}}])
def test_the_answer_to_a_form_without_fields_has_no_content(members):
    validator = mcp.Server(mcp.ServerInfo("s", "1"), mcp.Catalog()).validator
    request, result = {"method": "elicitation/create", **members}, {"action": "accept", "content": {"a": 1}}
    assert read_answer(request, result, validator) == mcp.ElicitationAnswer("accept")
