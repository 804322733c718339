"""Tools: their descriptions, their schemas, and their results."""

import asyncio
import http.server
import threading
from types import MappingProxyType

import pytest

from conversation import (
    ANYTHING,
    INFO,
    MODERN,
    TEXT,
    OneTool,
    answers_to,
    call,
    client_of,
    error_of,
    initialize,
    open_call,
    request,
    server_of,
)
from sansio_mcp import (
    Annotations,
    Application,
    BlobResourceContents,
    Catalog,
    EmbeddedResource,
    Icon,
    ImageContent,
    ListChanged,
    LocalProtocolError,
    Prompt,
    ResourceTemplate,
    RpcError,
    Server,
    ServerInfo,
    TextContent,
    TextResourceContents,
    Tool,
    ToolError,
    ToolResult,
)
from sansio_mcp.testing import Client

INTERNAL = {"code": -32603, "message": "Internal error"}


class Listed(Application):
    def __init__(self, tools):
        self.tools = tools

    def call_tool(self, request, reporter, context):
        return ToolResult.text(request.name)


def test_every_kind_of_content_comes_back_equal():
    result = ToolResult(
        [
            TextContent(
                "", annotations=Annotations(audience=["user"], priority=0.5), meta=MappingProxyType({"a": None})
            ),
            ImageContent(bytes(range(256)), "image/png"),
            EmbeddedResource(TextResourceContents("a:b", "text")),
            EmbeddedResource(BlobResourceContents("a:c", b"")),
        ],
        structured_content={},
    )
    assert client_of(lambda *_: result).call_tool("work") == result


def test_a_subclass_of_a_value_is_sent_as_that_value():
    class Loud(TextContent):
        pass

    assert client_of(lambda *_: ToolResult([Loud("A")])).call_tool("work") == ToolResult.text("A")


def test_what_is_unset_is_left_out():
    server = server_of(Catalog(tools=[Tool("bare", None, ANYTHING)]))
    assert answers_to(request(1, "tools/list"), server)[0]["result"] == {
        "tools": [{"name": "bare", "inputSchema": ANYTHING}]
    }
    assert Client(server).list_tools() == [Tool("bare", None, ANYTHING)]


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (ToolResult.text(5), "holds 5 where it needs a string"),
        (ToolResult(["text"]), "needs TextContent or ImageContent"),
        (ToolResult([ImageContent("aGk=", "image/png")]), "not yet in base64"),
        (ToolResult([], is_error=1), "needs a boolean"),
        (ToolResult([TextContent("", annotations=Annotations(audience=["robot"]))]), "'user' or 'assistant'"),
        (ToolResult([TextContent("", annotations=Annotations(priority=True))]), "needs a number"),
        (ToolResult.text("caf\udce9"), "lone surrogate"),
        (None, "takes a ToolResult, not NoneType"),
    ],
)
def test_a_result_that_would_be_invalid_is_not_sent_and_the_log_says_why(result, words, caplog):
    assert answers_to(call(1), server_of(OneTool(lambda *_: result)))[0]["error"] == INTERNAL
    assert words in caplog.text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, '"text" is a required property'),
        ({"text": ["x" * 100_000]}, """'text': the value is not of type "string\""""),
        ({"text": "", "y" * 100_000: 1}, "Additional properties"),
        ({"text": "", "\udce9": 1}, "lone surrogate"),
    ],
)
def test_arguments_that_fail_the_schema_are_a_short_result_that_a_model_can_use(arguments, words):
    application = OneTool(lambda *_: pytest.fail("reached"), {**TEXT, "additionalProperties": False})
    result = Client(server_of(application)).call_tool("work", arguments)
    assert result.is_error
    assert words in result.content[0].text
    assert len(result.content[0].text) < 400


def problem(schema, value, **root):
    application = OneTool(schema={"type": "object", "properties": {"x": schema}, **root})
    result = Client(server_of(application)).call_tool("work", {"x": value})
    return result.content[0].text.partition("'work': ")[2] if result.is_error else None


def test_an_optional_argument_gets_the_error_of_its_own_type():
    optional = {"anyOf": [{"type": "integer", "minimum": 1}, {"type": "null"}]}
    assert problem(optional, 0) == "'x': the value is less than the minimum of 1"
    assert problem(optional, None) is None


def test_a_failure_deep_in_a_recursive_choice_is_explained_without_visiting_every_path():
    tree = {"$ref": "#/$defs/tree"}
    branches = [{"type": "object", "properties": {"kind": {"const": kind}, "of": tree}} for kind in "abc"]
    value = "leaf"
    for _ in range(100):
        value = {"kind": "a", "of": value}
    assert (
        problem(tree, value, **{"$defs": {"tree": {"oneOf": branches}}})
        == "'x': the value has none of the allowed forms"
    )


def test_unique_items_follow_json_equality_in_linear_time():
    unique = {"uniqueItems": True}
    assert problem(unique, [10**30 + n for n in range(50_000)]) is None
    assert problem(unique, [1, True, "1", 1.5, [1], {"a": 1}]) is None
    assert problem(unique, "aa") is problem({"uniqueItems": False}, [1, 1]) is None
    assert problem(unique, [{"a": 1, "b": 2}, {"b": 2.0, "a": 1}]) == "'x': the value has an item twice"


def test_a_choice_at_the_root_says_what_each_form_lacks():
    none = "the value has none of the allowed forms"
    forms = [{"required": ["id"]}, {"properties": {"x": {"type": "string"}}}]
    assert problem({}, 1, anyOf=forms) == (
        f"""{none}: "id" is a required property; or 'x': the value is not of type "string\""""
    )
    assert problem({}, 1, oneOf=[{}, {"required": ["x"]}]) == none
    assert problem({"items": {"$ref": "#"}}, 1, anyOf=forms) == none


def test_what_cannot_be_explained_still_names_the_argument_where_one_is_to_blame():
    into_a_choice = {"anyOf": [{"not": {"type": "null"}}, {}]}
    draft_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
    choice = {"anyOf": [{"type": "string"}, {"type": "array"}]}
    assert problem({"$ref": "#/anyOf/0/not"}, 1, **into_a_choice) == "'x': the value does not fit its schema"
    assert problem({"$ref": "#/anyOf/0/not"}, None, required=["x", "y"], **into_a_choice) == "'y' is missing"
    assert problem(choice, 1, **draft_4) == "'x': the value does not fit its schema"
    assert problem({}, 1, anyOf=[{"required": ["y"]}], **draft_4) == "the value does not fit the schema"
    assert server_of().validator(choice | draft_4)(1) == "the value does not fit the schema"


def test_the_dialect_is_2020_12_unless_the_schema_names_another():
    schema = {"type": "object", "properties": {"pair": {"prefixItems": [{"type": "integer"}]}}}
    old = {**schema, "$schema": "http://json-schema.org/draft-07/schema#"}
    assert Client(server_of(OneTool(schema=schema))).call_tool("work", {"pair": ["a"]}).is_error
    assert not Client(server_of(OneTool(schema=old))).call_tool("work", {"pair": ["a"]}).is_error


def test_a_ref_reaches_neither_the_network_nor_a_file(tmp_path, caplog):
    fetched = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            fetched.append(self.path)
            self.send_error(404)

    (tmp_path / "any.json").write_text("{}")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as web:
        threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
        for ref in (f"http://127.0.0.1:{web.server_port}/any.json", (tmp_path / "any.json").as_uri()):
            assert error_of(call(1), server_of(OneTool(schema={**ANYTHING, "$ref": ref})))[1] == -32603
        web.shutdown()
    assert fetched == []
    assert "compiling the schemas of tool 'work'" in caplog.text


@pytest.mark.parametrize("schema", [{"$schema": "urn:example:no-such-dialect"}, {"minLength": "long"}])
def test_a_broken_output_schema_fails_before_the_work(schema, caplog):
    ran = []
    _, code, message = error_of(call(1), server_of(OneTool(lambda *_: ran.append(1), output_schema=schema)))
    assert (code, "dialect is not supported" in message) == (-32603, True)
    assert ran == []
    assert "tool 'work'" in caplog.text


def test_the_validator_is_replaceable_and_compiles_once_for_each_tool():
    compiled = []

    def validator(schema):
        compiled.append(schema)
        return lambda value: "too many" if len(value) > 1 else None

    application = OneTool()
    results = [
        Client(server_of(application, validator=validator)).call_tool("work", each) for each in ({}, {"a": 1, "b": 2})
    ]
    assert compiled == [ANYTHING]
    assert results == [ToolResult.text("{}"), ToolResult.text("Invalid arguments for tool 'work': too many", True)]


def test_arguments_can_be_mended_before_the_check():
    class Lenient(OneTool):
        def prepare_arguments(self, tool, arguments):
            return {"text": str(arguments["text"])}

    assert Client(server_of(Lenient(schema=TEXT))).call_tool("work", {"text": 5}) == ToolResult.text('{"text": "5"}')


class TestOutputSchemas:
    def answer(self, result, schema=TEXT, **params):
        return answers_to(call(1, **params), server_of(OneTool(lambda *_: result, output_schema=schema)))[0]

    def test_a_result_that_fits(self):
        content = [{"type": "text", "text": '{"text":"é"}'}]
        assert self.answer(ToolResult.structured({"text": "é"}))["result"] == {
            "content": content,
            "structuredContent": {"text": "é"},
        }

    @pytest.mark.parametrize("result", [ToolResult.structured({"text": 5}), ToolResult.text("no structure")])
    def test_a_breach_is_the_applications_failure(self, result, caplog):
        assert self.answer(result)["error"] == INTERNAL
        assert "tool 'work' breaks its output schema" in caplog.text

    def test_it_is_checked_as_it_is_sent(self):
        result = ToolResult.structured(MappingProxyType({"text": "a", 1: (2,)}))
        assert self.answer(result)["result"]["structuredContent"] == {"text": "a", "1": [2]}

    def test_an_error_result_keeps_its_message(self):
        assert self.answer(ToolResult.text("sold out", is_error=True))["result"]["content"][0]["text"] == "sold out"

    def test_null_is_sent_where_the_schema_allows_it(self):
        assert (
            self.answer(ToolResult.structured(None), {"type": "null"}, _meta=MODERN)["result"]["structuredContent"]
            is None
        )


class TestFailures:
    def answer(self, error):
        def work(request, reporter):
            raise error

        return answers_to(call(1), server_of(OneTool(work)))[0]

    def test_a_refusal_reaches_the_model(self, caplog):
        assert self.answer(ToolError("sold out"))["result"] == {
            "content": [{"type": "text", "text": "sold out"}],
            "isError": True,
        }
        assert self.answer(RpcError(4003, "no"))["error"] == {"code": 4003, "message": "no"}
        assert not caplog.records

    @pytest.mark.parametrize(
        "error",
        [
            KeyError("secret"),
            SystemExit("secret"),
            BaseException("secret"),
            RpcError(1, "secret", {1}),
            ToolError("secret\udce9"),
        ],
    )
    def test_anything_else_is_logged_and_reveals_nothing(self, error, caplog):
        assert self.answer(error)["error"] == INTERNAL
        assert [(each.name, bool(each.exc_info)) for each in caplog.records] == [("sansio_mcp", True)]

    def test_ctrl_c_is_not_a_tools_failure(self):
        with pytest.raises(KeyboardInterrupt):
            self.answer(KeyboardInterrupt())

    @pytest.mark.parametrize("error", [OSError("secret"), SystemExit(), BaseException(), RpcError(1, "secret", {1})])
    @pytest.mark.parametrize("data", [call(1), request(1, "tools/list"), initialize()])
    def test_a_list_method_that_raises_costs_one_request(self, error, data, caplog):
        def tools():
            raise error

        failure, pong = answers_to(data + request(2, "ping"), server_of(Listed(tools)))
        assert (failure["error"], pong["result"], len(caplog.records)) == (INTERNAL, {}, 1)

    def test_ctrl_c_in_a_list_method_passes_too(self):
        def tools():
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            answers_to(call(1), server_of(Listed(tools)))


def test_lists_are_asked_afresh():
    names = ["a"]
    client = Client(server_of(Listed(lambda: (Tool(name, "", ANYTHING) for name in names))), revision="2025-06-18")
    assert client.call_tool("a") == ToolResult.text("a")
    names.clear()
    with pytest.raises(RpcError, match="no tool of this server: 'a'"):
        client.call_tool("a")
    assert client.list_tools() == []  # The handshake offered tools, so the list is still served.


def header(schema):
    return {"type": "object", "properties": {"region": schema}}


@pytest.mark.parametrize(
    ("schema", "options", "words"),
    [
        ({"type": "array"}, {}, '"type": "object"'),
        ([], {}, '"type": "object"'),
        (ANYTHING, {"output_schema": True}, "output_schema"),
        ({**ANYTHING, "required": "a"}, {}, "a list of names"),
        (header({"type": "string", "x-mcp-header": "a b"}), {}, "HTTP token"),
        (header({"type": "string", "x-mcp-header": ""}), {}, "HTTP token"),
        (header({"type": "number", "x-mcp-header": "R"}), {}, "a string, an integer or a boolean"),
        (header({"anyOf": [{"type": "string", "x-mcp-header": "R"}]}), {}, "'properties' alone"),
        ({**ANYTHING, "$defs": {"default": header({"type": "string", "x-mcp-header": "R"})}}, {}, "'properties' alone"),
        ({**ANYTHING, "properties": {name: {"type": "string", "x-mcp-header": name} for name in "rR"}}, {}, "twice"),
    ],
)
def test_a_mistake_in_a_description_names_the_tool(schema, options, words):
    with pytest.raises(ValueError, match=f"Tool 'locate': .*{words}"):
        Tool("locate", "", schema, **options)


def test_header_parameters():
    inner = header({"type": ["integer", "null"], "x-mcp-header": "Region", "default": {"x-mcp-header": "data"}})
    assert Tool("t", "", {"type": "object", "properties": {"at": inner}}).header_parameters == {
        "Region": ("at", "region")
    }


def test_a_mistake_in_a_list_names_the_tool(caplog):
    tool = Tool("twin", "", ANYTHING)
    with pytest.raises(ValueError, match="Tool 'twin' is listed twice"):
        Catalog(tools=[tool, tool])
    for tools, words in [
        ([tool, tool], "Tool 'twin' is listed twice"),
        ([{"name": "raw"}], "A list of Tool values holds {'name': 'raw'}"),
        ([Tool("odd", "", {**ANYTHING, "maximum": float("inf")})], "Tool 'odd' cannot be listed"),
    ]:
        assert error_of(request(1, "tools/list"), server_of(Listed(lambda tools=tools: tools)))[1] == -32603
        assert words in caplog.text


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Tool("", "", ANYTHING), "not empty"),
        (lambda: ToolResult("text"), r"use ToolResult\.text"),
        (lambda: Tool("t", "", ANYTHING, annotations={"readOnlyHint": True}), "must be a ToolAnnotations"),
        (lambda: Prompt("p", arguments=["topic"]), "must be a PromptArgument"),
        (lambda: ResourceTemplate("notes", "notes://{day}"), "'notes' is no URI template"),
        (lambda: ListChanged("tool"), "takes one of"),
        (lambda: Client(OneTool()), r"Give a Server\("),
        (lambda: type("Shop", (Application,), {"tools": []}), "Shop.tools must be a plain method"),
        (lambda: type("Shop", (Application,), {"prompts": asyncio.sleep}), "Shop.prompts must be a plain method"),
        (lambda: Icon("a:b", sizes="48x48"), "Put it in a list"),
        (lambda: Annotations(priority=2), "priority"),
        (lambda: RpcError("bad", 1), "integer code"),
        (lambda: ServerInfo("s", 1), "version"),
        (lambda: Server(INFO, OneTool(), ttl_ms=1.5), "whole number"),
        (lambda: Server(INFO, OneTool(), capabilities={"extensions": {"com.example/x": True}}), "dict of settings"),
        (lambda: Server(INFO, OneTool), "an instance of an Application"),
        (lambda: Server(INFO, OneTool(), instructions=["a"]), "instructions"),
        (lambda: Server(INFO, OneTool(), revisions=["2025-06-19"]), "one or more of"),
        (lambda: Server(INFO, OneTool(), capabilities={"loging": {}}), "'loging'"),
        (lambda: Server(INFO, OneTool(), capabilities={"tools": {"list_changed": True}}), "listChanged"),
        (lambda: Client(Server(INFO, OneTool()), revision="2024-11-05"), r"Server\(revisions="),
    ],
)
def test_a_programmers_mistake_says_what_to_do(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()


def test_a_reply_is_not_for_the_application_to_handle():
    _, event = open_call()
    with pytest.raises(LocalProtocolError, match=r"goes to Protocol\.send"):
        server_of().handle(event.reply(ToolResult.text("a")), print)


def test_a_catalog_that_was_given_no_lists_has_empty_ones():
    class Own(Catalog):
        def __init__(self):
            self.own = [Tool("own", "", ANYTHING)]

        def tools(self):
            return self.own

    assert Client(server_of(Own())).request("server/discover")["capabilities"] == {"tools": {}}


def test_the_text_of_a_result_leaves_other_blocks_out():
    assert ToolResult([TextContent("a"), ImageContent(b"", "image/png"), TextContent("b")]).joined_text == "a\nb"
