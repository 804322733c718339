"""Which revision a request is served in, and what each one is given."""

import pytest

from conversation import (
    ANYTHING,
    INFO,
    MODERN,
    VERSION,
    OneTool,
    answers_to,
    call,
    error_of,
    events_of,
    initialize,
    parse,
    request,
    server_of,
)
from sansio_mcp import (
    ALL_REVISIONS,
    Annotations,
    AudioContent,
    BlobResourceContents,
    Catalog,
    EmbeddedResource,
    Icon,
    Limits,
    Prompt,
    PromptArgument,
    Protocol,
    ResourceLink,
    RpcError,
    Server,
    ServerInfo,
    TextContent,
    Tool,
    ToolAnnotations,
    ToolResult,
)
from sansio_mcp.testing import Client

STAMP = {"resultType": "complete", "_meta": {"io.modelcontextprotocol/serverInfo": {"name": "test", "version": "1.0"}}}
DISCOVER = request(1, "server/discover", _meta=MODERN)


@pytest.mark.parametrize("asked", [*ALL_REVISIONS, "2031-01-01"])
def test_by_default_initialize_always_selects_2025_06_18(asked):
    (answer,) = answers_to(initialize(asked), Server(INFO, OneTool(), instructions="Be kind."))
    assert answer["result"] == {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "test", "version": "1.0"},
        "instructions": "Be kind.",
    }


@pytest.mark.parametrize(
    ("asked", "given"), [*((each, each) for each in ALL_REVISIONS[:4]), ("2026-07-28", "2025-11-25")]
)
def test_initialize_grants_an_enabled_handshake_revision(asked, given):
    assert answers_to(initialize(asked))[0]["result"]["protocolVersion"] == given


def test_what_a_handshake_leaves_behind_is_bounded():
    size = len(initialize()) - 1
    assert "result" in answers_to(initialize(), server_of(limits=Limits(kept_bytes=size)))[0]
    assert f"{size - 1} bytes" in error_of(initialize(), server_of(limits=Limits(kept_bytes=size - 1)))[2]


def test_discover():
    (answer,) = answers_to(DISCOVER, Server(INFO, OneTool(), ttl_ms=5, cache_scope="public"))
    versions = {"supportedVersions": ["2026-07-28", "2025-06-18"], "capabilities": {"tools": {}}}
    assert answer["result"] == {**STAMP, **versions, "ttlMs": 5, "cacheScope": "public"}


def test_the_era_is_chosen_for_each_request():
    named_old = call(4, _meta={VERSION: "2024-11-05"})
    _, _, old, new, named = answers_to(DISCOVER + initialize() + call(2) + call(3, _meta=MODERN) + named_old)
    assert old["result"] == named["result"] == {"content": [{"type": "text", "text": "{}"}]}
    assert new["result"] == {**STAMP, **old["result"]}


def test_a_results_own_meta_joins_the_stamp():
    server = server_of(OneTool(lambda *_: ToolResult([], meta={"trace": 1})))
    assert answers_to(call(1, _meta=MODERN), server)[0]["result"]["_meta"] == {**STAMP["_meta"], "trace": 1}


@pytest.mark.parametrize(
    "method", ["initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"]
)
def test_removed_methods(method):
    assert error_of(request(1, method, _meta=MODERN))[1] == -32601


def test_an_unknown_revision_is_told_the_known_ones():
    (answer,) = answers_to(call(1, _meta={VERSION: "2031-01-01"}), Server(INFO, OneTool()))
    assert answer["error"]["code"] == -32022
    assert answer["error"]["data"] == {"supported": ["2026-07-28", "2025-06-18"], "requested": "2031-01-01"}


def test_a_server_of_one_handshake_revision_knows_nothing_of_the_other_era():
    server = server_of(revisions=["2025-06-18"])
    assert error_of(DISCOVER, server)[1] == -32601
    assert answers_to(call(1, _meta={VERSION: "2031-01-01"}), server) == answers_to(call(1), server)


def test_a_stateless_server_tells_a_handshake_client_what_it_speaks():
    server = server_of(revisions=["2026-07-28"])
    assert error_of(initialize(), server)[1:] == (
        -32022,
        "Unsupported protocol version '2025-06-18': this server speaks 2026-07-28",
    )
    assert error_of(call(1), server)[1] == -32602
    assert error_of(b"x\n", server)[:2] == ("absent", -32700)


@pytest.mark.parametrize(
    ("revisions", "stated", "data", "code"),
    [
        (ALL_REVISIONS, "2026-07-28", call(1, _meta=MODERN), None),
        (ALL_REVISIONS, "2026-07-28", call(1), -32602),
        (ALL_REVISIONS, "2025-06-18", call(1, _meta=MODERN), -32020),
        (ALL_REVISIONS, "soon", call(1), -32022),
        (ALL_REVISIONS, "soon", initialize(), None),
        (["2025-06-18"], "2026-07-28", DISCOVER, -32600),
    ],
)
def test_a_revision_that_the_transport_states(revisions, stated, data, code):
    (event,) = events_of(Protocol(server_of(revisions=revisions), revision=stated), data)
    assert getattr(getattr(event, "error", None), "code", None) == code


@pytest.mark.parametrize(
    ("raised", "revision", "sent"),
    [
        (-32002, "2026-07-28", -32602),
        (-32021, "2025-11-25", -32600),
        (-32042, "2025-11-25", -32042),
        (7, "2026-07-28", 7),
    ],
)
def test_no_error_code_is_sent_to_a_revision_that_lacks_it(raised, revision, sent):
    def work(request, reporter):
        raise RpcError(raised, "no", {"why": None})

    with pytest.raises(RpcError) as caught:
        Client(server_of(OneTool(work)), revision=revision).call_tool("work")
    assert (caught.value.code, str(caught.value), caught.value.data) == (sent, f"no ({sent})", {"why": None})


class TestNearestForms:
    def seen(self, application):
        return {revision: Client(server_of(application), revision=revision) for revision in ALL_REVISIONS}

    def test_a_tool(self):
        hints, icons = ToolAnnotations(read_only_hint=False), [Icon("https://example.com/i.png")]
        rich = {"title": "T", "annotations": hints, "output_schema": ANYTHING, "meta": {"k": 1}}
        tools = [each.list_tools()[0] for each in self.seen(OneTool(icons=icons, **rich)).values()]
        assert tools == [
            Tool("work", "Works.", ANYTHING),
            Tool("work", "Works.", ANYTHING, annotations=ToolAnnotations(title="T", read_only_hint=False)),
            Tool("work", "Works.", ANYTHING, **rich),
            *[Tool("work", "Works.", ANYTHING, icons=icons, **rich)] * 2,
        ]

    def test_boolean_property_schemas(self):
        schema = {"type": "object", "properties": {"a": True, "b": False}}
        clients = self.seen(OneTool(schema=schema))
        assert clients["2026-07-28"].list_tools()[0].input_schema == schema
        assert clients["2025-11-25"].list_tools()[0].input_schema["properties"] == {"a": {}, "b": {"not": {}}}

    def test_content(self):
        hints = Annotations(priority=0, last_modified="2026-01-01T00:00:00Z")
        blocks = (AudioContent(b"\0", "audio/wav"), ResourceLink("a:b", "b", annotations=hints))
        clients = self.seen(OneTool(lambda *_: ToolResult(blocks, meta={"k": 1})))
        blob = EmbeddedResource(BlobResourceContents("audio:embedded", b"\0", mime_type="audio/wav"))
        text = TextContent("b: a:b", annotations=Annotations(priority=0))
        expected = [(blob, text), (blocks[0], text), blocks, blocks, blocks]
        assert [each.call_tool("work") for each in clients.values()] == [
            ToolResult(each, meta={"k": 1}) for each in expected
        ]

    @pytest.mark.parametrize(
        ("value", "kind", "since"), [({"a": 1}, "object", 2), ([1], "array", 4), (0, "integer", 4)]
    )
    def test_structured_results(self, value, kind, since):
        application = OneTool(lambda *_: ToolResult([], structured_content=value), output_schema={"type": kind})
        clients = list(self.seen(application).values())
        for client in clients[:since]:
            assert client.list_tools()[0].output_schema is None
            assert client.call_tool("work") == ToolResult(ToolResult.structured(value).content)
        for client in clients[since:]:
            assert client.list_tools()[0].output_schema == {"type": kind}
            assert client.call_tool("work").structured_content == value

    def test_the_server_itself(self):
        info = ServerInfo("s", "1", title="S", website_url="https://example.com")
        application = Catalog(prompts=[Prompt("p", arguments=[PromptArgument("a")])])
        server = Server(info, application, revisions=ALL_REVISIONS)
        oldest, middle, newest = (
            answers_to(initialize(each), server)[0]["result"] for each in ALL_REVISIONS[:4] if each != "2025-03-26"
        )
        assert (oldest["capabilities"], middle["capabilities"]) == ({"prompts": {}}, {"prompts": {}, "completions": {}})
        assert [len(each["serverInfo"]) for each in (oldest, middle, newest)] == [2, 3, 4]

    def test_progress(self):
        protocol = Protocol(server_of(), revision="2024-11-05")
        (event,) = events_of(protocol, call(1, _meta={"progressToken": 1}))
        assert parse(protocol.send(event.progress(1, message="m")))[0]["params"] == {"progressToken": 1, "progress": 1}
