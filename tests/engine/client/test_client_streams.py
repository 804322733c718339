"""What real servers write, and how long a call waits for it."""

import json
from math import inf
from unittest.mock import ANY

import pytest
from client_script import NEW, OLD, Script, opened, text

from conversation import CAPABILITIES, line
from sansio_mcp import Limits as ServerLimits
from sansio_mcp import ListChanged, LocalProtocolError, ResourceNotFound, ResourceUpdated, RpcError, ToolResult
from sansio_mcp._base.wire_log import open_log
from sansio_mcp.client import Call, Cancelled, InvalidResult, Limits, Notification, Progress, Protocol


def calling(revision=NEW, **options):
    script = opened(revision, **options)
    return script, script.start(Call.call_tool("work"))


@pytest.mark.parametrize("revision", [OLD, NEW])
@pytest.mark.parametrize(
    "noise",
    [
        b"Server ready on port 3000",
        b"{starting}",
        b'{"level": "error", "error": "disk", "id": 1}',
        b'{"level": "info", "id": 2, "result": "ok"}',
        b'{"jsonrpc": "2.0", "id": 1}',
        b'{"jsonrpc": "2.0", "method": 5}',
        b'{"jsonrpc": "2.0", "method": "x", "params": 5}',
        b"[1, 2, 3]",
        b"[]",
        b"42",
        b"caf\xe9",
        b"[" * 1000,
    ],
)
def test_a_line_that_is_no_message_is_reported_and_never_answered(noise, revision):
    script, call = calling(revision)
    script.receive_bytes(noise + b"\n")
    script.replies(text("hi"))
    assert script.result(call) == ToolResult.text("hi")
    assert len(script.faults) == len(script.sent) == 1
    assert noise[:5].decode(errors="replace") in script.faults[0]


def test_a_character_may_be_split_between_reads():
    script, call = calling()
    for byte in json.dumps({"jsonrpc": "2.0", "id": 1, "result": text("é🙂")}, ensure_ascii=False).encode() + b"\r\n":
        script.receive_bytes(bytes([byte]))
    assert script.result(call).joined_text == "é🙂"


def test_a_message_may_be_megabytes_long():
    script, call = calling()
    data = line(id=1, result=text("x" * 8_000_000))
    for at in range(0, len(data), 4096):
        script.receive_bytes(memoryview(data)[at : at + 4096])
    assert len(script.result(call).joined_text) == 8_000_000


@pytest.mark.parametrize("form", ["id first", "id last", "http"])
def test_an_answer_over_the_limit_fails_its_call_by_name_and_no_other(form):
    script, other = calling(limits=Limits(message_bytes=200))
    first = script.last
    call = script.start(Call.call_tool("work"))
    if form == "http":
        script.receive_message(bytes(201), script.last)
    else:
        members = {"id": 2, "result": text("x" * 500)}
        script.says(**(members if form == "id first" else dict(reversed(members.items()))))
    with pytest.raises(InvalidResult, match=r"200 bytes.*message_bytes"):
        script.result(call)
    script.replies(text("hi"), to=first)
    assert script.result(other).joined_text == "hi"
    assert script.protocol.limits.message_bytes == 200


def test_a_timeout_mentions_a_message_that_could_not_be_read():
    script, call = calling(limits=Limits(message_bytes=200))
    script.notifies("message", data="x" * 500)
    script.wait(60)
    with pytest.raises(TimeoutError, match="limit of 200 bytes"):
        script.result(call)


@pytest.mark.parametrize("id", ["1", 1.0])
def test_an_id_may_come_back_in_another_form(id):
    script, call = calling()
    assert script.last.id == 1
    script.says(id=id, result=text("hi"), error=None)
    assert script.result(call).joined_text == "hi"


@pytest.mark.parametrize("id", [None, 0, 2, True, 1.5, "one", "9" * 5000, [1]], ids=lambda id: str(id)[:9])
def test_a_wrong_id_is_reported_and_the_limit_ends_the_wait(id):
    script, call = calling()
    script.says(id=id, result={})
    script.says(id=id, error={"code": 1, "message": "Oops"})
    assert len(script.faults) == 2 and "Oops" in script.faults[1]
    script.wait(60)
    with pytest.raises(TimeoutError):
        script.result(call)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ({"code": 7, "message": "No", "data": [1]}, (7, "No", [1])),
        ("Broken", (-32603, "Broken", None)),
        ({"code": "7"}, (-32603, "The server sent an error with no message", None)),
    ],
)
def test_any_error_fails_its_call(error, expected):
    script, call = calling()
    script.says(id=1, error=error)
    with pytest.raises(RpcError) as caught:
        script.result(call)
    assert (caught.value.code, caught.value.message, caught.value.data) == expected


def test_a_missing_resource_keeps_its_code():
    script = opened()
    call = script.start(Call.read_resource("a://1"))
    script.refuses(-32602, "Resource not found", uri="a://1")
    with pytest.raises(ResourceNotFound) as caught:
        script.result(call)
    assert (caught.value.code, caught.value.data) == (-32602, {"uri": "a://1"})


def test_a_batch_is_read_member_by_member_within_its_limit():
    script, call = calling("2025-03-26", limits=Limits(batch=3))
    ping, answer = line(id="p", method="ping").strip(), line(id=2, result=text("hi")).strip()
    script.receive_bytes(b"[%b]\n" % b",".join([ping] * 4))
    assert "limit of 3 messages" in script.faults[0]
    script.receive_bytes(b"[%b,5,%b]\n" % (ping, answer))
    assert script.sent[1:] == [{"jsonrpc": "2.0", "id": "p", "result": {}}]
    assert script.result(call).joined_text == "hi"


def test_a_modern_server_is_never_sent_a_response():
    script = opened()
    script.says(id=1, method="ping")
    assert not script.sent and "no requests" in script.faults[0]


def test_a_handler_may_make_a_call_in_the_middle_of_another():
    script, outer = calling()
    protocol = script.protocol
    protocol.receive_bytes(line(method="notifications/tools/list_changed") + line(id=1, result=text("hi")))
    for event in protocol.events(0):
        script.events.append(event)
        if isinstance(event, Notification):
            inner = protocol.start(Call.list_tools())
    script.replies({"tools": []})
    assert (script.result(outer).joined_text, script.result(inner)) == ("hi", [])


def test_a_call_that_times_out_is_cancelled_and_its_late_answer_is_no_fault():
    script, call = calling()
    request = script.last
    script.wait(59)
    assert not script.is_done(call)
    script.wait(1)
    with pytest.raises(TimeoutError, match="60 s"):
        script.result(call)
    assert script.sent[-1]["params"]["requestId"] == 1 and script.events[1].cancels is request
    assert script.send(request) == request.data + b"\n"
    script.notifies("progress", progressToken=1, progress=1)
    script.replies(text("late"))
    assert len(script.events) == 3


def test_an_answer_that_is_already_here_is_not_late():
    script, call = calling()
    script.now = 100
    script.replies(text("hi"))
    assert script.result(call).joined_text == "hi"


def test_progress_extends_the_timeout_up_to_the_ceiling():
    script, seen = opened(), []
    call = script.start(Call.call_tool("work", timeout=10, max_timeout=30, progress=lambda *all: seen.append(all)))
    for report in ({"total": 3, "message": "one"}, {"total": "x", "message": 5}, {}):
        script.wait(9)
        script.notifies("progress", progressToken="1", progress=script.now, **report)
    for event in script.all(Progress):
        event.deliver()
    assert seen == [(9, 3, "one"), (18, None, None), (27, None, None)]
    script.wait(3)
    with pytest.raises(TimeoutError, match=r"30 s.*max_timeout"):
        script.result(call)


@pytest.mark.parametrize(
    ("client", "own", "seconds"),
    [
        ({"max_timeout": 10}, {}, 10),
        ({"max_timeout": 3600.0, "timeout": 5000}, {}, 3600),
        ({"timeout": 5000}, {}, 5000),
        ({"max_timeout": 10}, {"timeout": 20}, 20),
    ],
)
def test_a_clients_max_timeout_yields_only_to_a_calls_own_options(client, own, seconds):
    script = opened(**client)
    call = script.start(Call.call_tool("work", **own))
    script.wait(seconds - 1)
    assert not script.is_done(call)
    script.wait(1)
    with pytest.raises(TimeoutError, match=f"{seconds} s"):
        script.result(call)


def test_malformed_progress_extends_nothing():
    script, call = calling()
    script.wait(59)
    script.notifies("progress", progressToken=1, progress="much")
    script.wait(1)
    assert script.is_done(call) and not script.all(Progress)


def test_each_call_has_its_own_limit_and_a_long_one_lifts_the_ceiling():
    script = opened()
    calls = [script.start(Call.call_tool("work", timeout=seconds)) for seconds in (inf, 5000, 2, None)]
    for seconds, done in [(2, [2]), (58, [2, 3]), (4000, [2, 3]), (10**6, [1, 2, 3])]:
        script.wait(seconds)
        assert [at for at, call in enumerate(calls) if script.is_done(call)] == done


def test_cancelling_tells_the_server_once_and_only_of_what_it_was_sent():
    script, call = calling()
    for _ in range(2):
        script.cancel(call)
    with pytest.raises(Cancelled):
        script.result(call)
    assert script.methods == ["tools/call", "notifications/cancelled"]

    script = Script(revision=OLD)
    script.cancel(call := script.start(Call.call_tool("work")), KeyError("mine"))
    script.replies({"protocolVersion": OLD})
    with pytest.raises(KeyError):
        script.result(call)
    assert script.methods == ["initialize", "notifications/initialized"]


def test_a_broken_response_fails_that_call_alone_and_it_is_not_sent_again():
    script, other = calling(http=True)
    call = script.start(Call.call_tool("work"))
    script.fail(script.last, ConnectionError("reset"), refused=True)
    with pytest.raises(ConnectionError, match="reset"):
        script.result(call)
    assert not script.is_done(other) and len(script.sent) == 2


def test_a_log_belongs_to_the_only_call_or_to_the_response_that_carried_it():
    own, shared = [], []
    log = line(method="notifications/message", params={"level": "info", "data": 1})
    script = opened(on_notification=shared.append)
    call = script.start(Call.call_tool("work", on_notification=own.append))
    request = script.last
    script.receive_bytes(log)
    script.notifies("resources/updated", uri="a://1")
    script.start(Call.call_tool("work"))
    script.receive_bytes(log)
    script.receive_message(log, request)
    script.notifies("prompts/list_changed")
    for event in script.all(Notification):
        event.deliver()
    assert [(each.call, each.params["data"]) for each in own] == [(call, 1)] * 2
    assert [(each.call, each.change) for each in shared] == [
        (None, ResourceUpdated("a://1")),
        (None, None),
        (None, ListChanged("prompts")),
    ]

    script, _ = calling(http=True)
    script.receive_message(log)
    assert script.events[-1].call is script.events[-1].deliver() is None


def test_a_call_may_have_its_own_meta_capabilities_and_log_level():
    script = opened(log_level="error")
    script.start(Call.request("x/y", {"_meta": {"b": 2}}, meta={"a": 1}, capabilities={"roots": {}}, log_level="debug"))
    meta = script.params["_meta"]
    assert (meta["a"], meta["b"], meta[CAPABILITIES]) == (1, 2, {"roots": {}})
    assert meta["io.modelcontextprotocol/logLevel"] == "debug"
    script.outcome(Call.send_notification("x/said", {"n": 1}))
    assert script.sent[-1] == {"jsonrpc": "2.0", "method": "x/said", "params": {"n": 1, "_meta": ANY}}


def test_one_call_may_ask_for_no_logs_between_calls_that_want_them():
    script, level = opened(log_level="info"), "io.modelcontextprotocol/logLevel"
    for meta, wanted in [({}, "info"), ({level: None}, "absent"), ({level: "error"}, "error")] * 2:
        script.start(Call.request("x/y", meta=meta))
        assert script.params["_meta"].get(level, "absent") == wanted


def test_what_cannot_be_sent_fails_its_call_and_a_lone_surrogate_goes_as_an_escape():
    script = opened()
    with pytest.raises(LocalProtocolError, match="JSON"):
        script.outcome(Call.call_tool("work", {"a": {1}}))
    script.start(Call.call_tool("work", {"a": "\udce9"}))
    assert script.params["arguments"] == {"a": "\udce9"}


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda: Protocol(revision="2020"), ValueError, "must be one of"),
        (lambda: Protocol(timeout=-1), ValueError, "seconds"),
        (lambda: Protocol(limits=ServerLimits()), TypeError, "client.Limits"),
        (lambda: Limits(pages=0), ValueError, "pages"),
        (lambda: Protocol().start("tools/list"), LocalProtocolError, "Call.list_tools"),
        (lambda: Protocol().start(Call.list_tools(timeout=float("nan"))), ValueError, "seconds"),
        (lambda: (p := Protocol()).start(p.start(Call.list_tools())), LocalProtocolError, "tools/list> is already"),
        (lambda: Protocol().receive_bytes("{}"), LocalProtocolError, "bytes"),
        (lambda: Call.call_tool("work", text="hi"), TypeError, "no option 'text'"),
        (lambda: Call.subscribe("a://1"), TypeError, "list of URIs"),
    ],
)
def test_a_programmers_mistake_says_what_to_do(mistake, kind, words):
    with pytest.raises(kind, match=words):
        mistake()


def test_the_wire_log_holds_both_directions(tmp_path, monkeypatch):
    log = open_log(str(tmp_path / "wire.log"))
    for module in ("_protocol", "_reading"):
        monkeypatch.setattr(f"sansio_mcp.client.{module}.wire_log", log)
    script, _ = calling()
    script.receive_bytes(b"Ready\n")
    sent, received = (tmp_path / "wire.log").read_text().splitlines()
    assert sent.endswith(f"client -> {script.last.data.decode()}") and received.endswith("client <- Ready")
