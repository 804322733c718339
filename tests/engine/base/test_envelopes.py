"""JSON-RPC's own rules, and the types of params."""

import json

import pytest

from conversation import (
    CAPABILITIES,
    MODERN,
    VERSION,
    OneTool,
    answers_to,
    call,
    cancel,
    error_of,
    events_of,
    initialize,
    line,
    parse,
    ping,
    request,
    server_of,
)
from sansio_mcp import Limits, Protocol, Reply, ToolResult
from sansio_mcp.testing import Client


@pytest.mark.parametrize(
    ("data", "id", "cause"),
    [
        (b"7\n", None, "not an integer"),
        (b"[]\n", None, "not an array"),
        (b"[" + ping(1)[:-1] + b"]\n", None, "not an array"),
        (b"{}\n", None, "'jsonrpc'"),
        (b'{"jsonrpc":"1.0","id":1,"method":"ping"}\n', 1, "'jsonrpc'"),
        (line(), None, "'method'"),
        (line(id=1), 1, "'method'"),
        (line(id="a", method=[7]), "a", "'method'"),
        *((ping(id), None, "'id'") for id in (None, True, 1.5, [], {})),
    ],
)
def test_json_that_is_no_request(data, id, cause):
    got_id, code, message = error_of(data)
    assert (got_id, code) == (id, -32600)
    assert cause in message


@pytest.mark.parametrize("id", [0, -1, "", "0", 2**70 + 1, "é\u2028", "\udce9"])
def test_an_id_comes_back_exactly(id):
    assert answers_to(ping(id)) == [{"jsonrpc": "2.0", "id": id, "result": {}}]


@pytest.mark.parametrize(
    "data",
    [
        line(method="notifications/initialized"),
        line(method=7, params=7),
        line(method=None),
        line(method="tools/call", params={"name": "work"}),
        line(method="notifications/cancelled", params=[]),
        line(method="notifications/cancelled"),
        cancel([1]),
        cancel(77),
        line(id=5, result={}),
        line(id=None, error={"code": -32700, "message": "no"}),
        line(id=[], method=None, result=1),
    ],
)
def test_notifications_and_stray_responses_are_no_events(data):
    assert events_of(Protocol(server_of()), data) == []


@pytest.mark.parametrize(
    ("data", "member"),
    [
        (line(id=1, method="ping", params=[]), "'params'"),
        (request(1, "ping", _meta=[]), "'_meta'"),
        (request(1, "tools/call"), "'name' is missing"),
        (request(1, "tools/call", name=5), "'name' must be a string"),
        (request(1, "tools/call", name="work", arguments=[]), "'arguments'"),
        (call(1, _meta={"progressToken": True}), "'_meta.progressToken'"),
        (call(1, _meta={VERSION: 2026}), VERSION),
        (call(1, _meta={CAPABILITIES: {}}), VERSION),
        (call(1, _meta={VERSION: "2026-07-28"}), CAPABILITIES),
        (call(1, _meta={**MODERN, "io.modelcontextprotocol/clientInfo": {"name": "c"}}), "clientInfo"),
        (call(1, _meta={**MODERN, "io.modelcontextprotocol/logLevel": "loud"}), "logLevel"),
        (call(1, _meta=MODERN, inputResponses=[]), "'inputResponses'"),
        (call(1, _meta=MODERN, requestState=5), "'requestState'"),
        (request(1, "tools/list", cursor=5), "'cursor'"),
        (request(1, "initialize"), "'protocolVersion'"),
        (request(1, "initialize", protocolVersion="x", capabilities={}, clientInfo={}), "'clientInfo'"),
    ],
)
def test_a_wrong_member_is_named_as_the_wire_spells_it(data, member):
    id, code, message = error_of(data)
    assert (id, code) == (1, -32602)
    assert member in message


def test_null_is_absence_except_in_the_applications_data():
    nulls = request(1, "tools/call", name="work", arguments=None, _meta={"progressToken": None, VERSION: None})
    assert answers_to(nulls) == answers_to(call(1))
    shapes = {"a": {}, "b": [], "c": [{}, []], "d": None}
    assert Client(server_of()).call_tool("work", shapes) == ToolResult.text(json.dumps(shapes))


@pytest.mark.parametrize("text", ["x" * 100_000, "\udce9"], ids=["long", "surrogate"])
@pytest.mark.parametrize(
    ("build", "code"),
    [
        (lambda text: line(id=1, method=text), -32601),
        (lambda text: call(1, text), -32602),
        (lambda text: request(1, "prompts/get", name=text), -32602),
        (lambda text: request(1, "prompts/get", name="p", arguments={text: 1}), -32602),
        (lambda text: request(1, "resources/read", uri=text[:8000]), -32002),
        (lambda text: request(1, "tools/list", cursor=text), -32602),
        (lambda text: call(1, _meta={VERSION: text}), -32022),
        (lambda text: call(1, _meta=MODERN, requestState=text), -32602),
    ],
)
def test_an_error_quotes_little_and_never_breaks_on_what_it_quotes(build, code, text):
    (message,) = answers_to(build(text))
    assert message["error"]["code"] == code
    assert len(json.dumps(message, ensure_ascii=False).encode()) < 500


def test_characters_that_clients_cut_lines_at_are_escaped():
    protocol = Protocol(server_of())
    (event,) = events_of(protocol, call(1))
    data = protocol.send(event.reply(ToolResult.text("é\u2028\u2029\x85\r\n")))
    assert "é".encode() in data
    assert parse(data)[0]["result"]["content"][0]["text"] == "é\u2028\u2029\x85\r\n"


@pytest.mark.parametrize(("revision", "id"), [("2025-06-18", None), ("2025-11-25", "absent")])
def test_an_unreadable_id_is_null_unless_the_peer_is_known_to_want_none(revision, id):
    assert answers_to(initialize(revision) + b"x\n")[1].get("id", "absent") == id
    protocol = Protocol(server_of(), revision=revision)
    assert parse(protocol.send(*events_of(protocol, b"x\n")))[0].get("id", "absent") == id


def batch(*lines):
    return b"[" + b",".join(each.rstrip() for each in lines) + b"]\n"


class TestBatches:
    @pytest.fixture
    def client(self):
        client = Client(server_of(limits=Limits(batch=4)))
        client.send(initialize("2025-03-26"))
        return client

    def test_answers_leave_together(self, client):
        (answers,) = client.send(batch(ping(1), b"7", call(2), line(method="notifications/initialized")))
        assert [(each["id"], "result" in each) for each in answers] == [(1, True), (None, False), (2, True)]

    def test_notifications_alone_get_nothing(self, client):
        assert client.send(batch(cancel(1), cancel(2))) == []

    @pytest.mark.parametrize("size", [0, 5])
    def test_the_size_is_bounded(self, client, size):
        (answer,) = client.send(batch(*map(ping, range(size))))
        assert answer["error"] == {"code": -32600, "message": "Invalid request: a batch holds 1 to 4 messages"}

    def test_what_cannot_be_in_one(self, client):
        (answers,) = client.send(batch(initialize(), call(1, _meta=MODERN), batch(ping(2))))
        assert [each["error"]["code"] for each in answers] == [-32600] * 3

    def test_progress_does_not_wait_and_a_cancelled_member_holds_up_nobody(self):
        protocol = Protocol(server_of(OneTool()))
        events_of(protocol, initialize("2025-03-26"))
        first, second = events_of(protocol, batch(call(1, _meta={"progressToken": 1}), call(2)))
        assert parse(protocol.send(first.progress(1)))[0]["method"] == "notifications/progress"
        assert protocol.send(first.reply(ToolResult.text("a"))) == b""
        cancelled, rest = events_of(protocol, cancel(2))
        assert cancelled.request is second
        assert isinstance(rest, Reply)
        assert [each["id"] for each in parse(protocol.send(rest))[0]] == [1]
