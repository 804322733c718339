"""Fuzzes the client's engine with atheris, as its server: fuzz_client.py [libFuzzer's flags]."""

import json
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

with ExitStack() as imports:
    if __name__ == "__main__":  # The test suite uses the seeds too, without atheris.
        import atheris

        imports.enter_context(atheris.instrument_imports(include=["sansio_mcp"]))
    import sansio_mcp.client._questions  # noqa: F401 (It loads late, and would not be instrumented.)
    from conversation import line
    from sansio_mcp import ALL_REVISIONS, ElicitationAnswer, RpcError
    from sansio_mcp.client import Asked, Call, Fault, Finished, Notification, Outgoing, Protocol

CALLS = [
    Call.list_tools,
    lambda: Call.call_tool("a", {"n": 1}),
    lambda: Call.read_resource("a://1"),
    lambda: Call.get_prompt("p"),
    lambda: Call.complete("p", "a", ""),
    Call.list_resource_templates,
    lambda: Call.subscribe(["a://1"]),
]


def converse(revision, chunks):
    protocol = Protocol(revision=revision, answer=lambda question: ElicitationAnswer("accept"), http=True)
    waiting, seen = {protocol.start(make()) for make in CALLS}, []

    def take_events(now):
        for event in protocol.events(now):
            seen.append(event.data if isinstance(event, Outgoing) else type(event))
            match event:
                case Outgoing():
                    assert json.loads(event.data)["jsonrpc"] == "2.0" and b"\n" not in event.data
                case Asked():
                    answers.append(event)
                case Notification():
                    seen.append(event.change)
                case Fault():
                    assert len(event.reason.encode()) < 2000 and "callback failed" not in event.reason
                case Finished():
                    waiting.remove(event.call)
                    if not isinstance(event.error, RpcError | ConnectionError | TimeoutError | None):
                        raise event.error

    answers = []
    for chunk in filter(None, chunks):
        protocol.receive_bytes(chunk)
        take_events(0)
    for now in (0, 10, 1000):
        while answers:
            protocol.answer(asked := answers.pop(), asked.deliver())
        take_events(now)
    protocol.receive_bytes(b"")
    take_events(1000)
    assert not waiting
    return seen


def server(data):
    """Nothing raises, each call ends once in a documented way, and it is the same however the bytes are cut."""
    revision = (None, *ALL_REVISIONS)[data[0] % 6 if data else 0]
    stream, step = data[1:], len(data) % 13 + 20
    pieces = (stream[at : at + step] for at in range(0, len(stream), step))
    assert converse(revision, [stream]) == converse(revision, pieces)


SCHEMA = {"type": "object", "properties": {"n": {"type": "integer", "x-mcp-header": "N", "default": 1}}}
FORM = {"method": "elicitation/create", "params": {"message": "?", "requestedSchema": SCHEMA}}
SAMPLE = {"messages": [{"role": "user", "content": {"type": "text", "text": "t"}}], "maxTokens": 1}
IMAGE = {"type": "image", "data": "aGk=", "mimeType": "a"}
RESULTS = [
    {"tools": [{"name": "a", "inputSchema": SCHEMA, "outputSchema": SCHEMA}]},
    {"content": [{"type": "text", "text": "t"}], "structuredContent": {"n": 1}, "isError": False},
    {"contents": [{"uri": "a://1", "blob": "aGk="}], "ttlMs": 1},
    {"messages": [{"role": "user", "content": IMAGE}]},
    {"completion": {"values": ["a"], "total": 1}},
    {"resourceTemplates": [{"uriTemplate": "a://{b}", "name": "t"}], "nextCursor": "c"},
]
STAMP = {"io.modelcontextprotocol/subscriptionId": 7}
GREETING = {"protocolVersion": "2025-03-26", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}
SEEDS = [
    b"\5" + b"".join(line(id=id, result=result) for id, result in enumerate(RESULTS, 1)),
    b"\5" + line(id=2, result={"resultType": "input_required", "inputRequests": {"q": FORM}, "requestState": "s"}),
    b"\5"
    + line(method="notifications/subscriptions/acknowledged", params={"_meta": STAMP, "notifications": {"a": ["b"]}})
    + line(method="notifications/resources/updated", params={"_meta": STAMP, "uri": "a://1"})
    + line(method="notifications/progress", params={"progressToken": 2, "progress": 1, "total": 2})
    + line(method="notifications/cancelled", params={"requestId": 7})
    + line(id=2, error={"code": -32020, "message": "m"}),
    b"\0"
    + line(id=1, error={"code": -32022, "message": "m", "data": {"supported": ["2026-07-28"]}})
    + line(id=2, result={"supportedVersions": ["2026-07-28"], "capabilities": {}}),
    b"\2"
    + line(id=1, result=GREETING)
    + line(id="a", **FORM)
    + b"[%b,%b]\n"
    % (line(id="b", method="sampling/createMessage", params=SAMPLE)[:-1], line(id=1, method="ping")[:-1]),
]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], corpus, *sys.argv[1:]], server)
        atheris.Fuzz()
