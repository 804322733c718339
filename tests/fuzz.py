"""Fuzzes one of our parsers with atheris: fuzz.py stream|templates|headers|cursors|state [libFuzzer's flags]."""

import json
import logging
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

import atheris

with atheris.instrument_imports(include=["sansio_mcp", "sansio_mcp_adapters"]):
    from conversation import MODERN, call, cancel, initialize, line, parse, request, server_of
    from sansio_mcp import Catalog, Protocol, Reply, Request, ResourceTemplate, Tool
    from sansio_mcp.testing import Client
    from sansio_mcp_adapters.http.rules import Answered, Endpoint, Exchange
    from showcase import server


class NoFailures(logging.Handler):
    """A peer's mistake is never an internal error. The showcase's own lack of checks does not count."""

    def emit(self, record):
        error = record.exc_info[1]
        if not record.getMessage().startswith("Failed while handling"):
            raise SystemError("the engine failed") from error


def text(data):
    return data.decode("utf-8", "surrogateescape")


def stream(data):
    """The same messages come back, each valid, however the bytes are cut."""

    def run(chunks):
        protocol, written = Protocol(server), []
        for chunk in [*filter(None, chunks), b""]:
            protocol.receive_bytes(chunk)
            for event in protocol.events():
                if isinstance(event, Request):
                    event = server.handle(event, lambda report: written.append(protocol.send(report)))
                if isinstance(event, Reply):
                    written.append(protocol.send(event))
        assert (protocol.in_flight, protocol.waiting) == (0, 0)
        messages = [each for one in parse(b"".join(written)) for each in (one if isinstance(one, list) else [one])]
        assert all(each["jsonrpc"] == "2.0" for each in messages)
        return [(each.get("id"), each.get("method"), each.get("error")) for each in messages]

    step = len(data) % 13 + 1
    assert run([data]) == run(data[at : at + step] for at in range(0, len(data), step))


def templates(data):
    template, _, uri = text(data).partition("\n")
    with suppress(ValueError):
        published = ResourceTemplate(template, "t")
        template = None
    if template is None:
        read(published, uri)
    if uri not in ("", ".", "..") and uri == uri.encode(errors="replace").decode() and len(uri) < 200:
        expanded = "x://{0}/{0}?c={0}".format(quote(uri, safe=""))
        assert read(ResourceTemplate("x://{a}{/b}{?c}", "t"), expanded).variables == dict.fromkeys("abc", uri)


def read(template, uri):
    protocol = Protocol(server_of(Catalog(resource_templates=[template])))
    protocol.receive_bytes(request(1, "resources/read", uri=uri))
    (event,) = protocol.events()
    assert isinstance(event, Request) or event.error.code in (-32002, -32602)
    return event


MIRRORED = {name: {"type": kind, "x-mcp-header": name} for name, kind in [("s", "string"), ("n", "integer")]}
ENDPOINT = Endpoint(server_of(Catalog(tools=[Tool("work", "", {"type": "object", "properties": MIRRORED})])))
HEADERS = {
    "accept": "application/json;q=0.5, text/*;q=0",
    "content-type": "application/json; charset=utf-8",
    "content-length": "200",
    "origin": "http://localhost:1",
    "mcp-protocol-version": "2026-07-28",
    "mcp-method": "tools/call",
    "mcp-name": "=?base64?d29yaw==?=",
    "mcp-param-s": "a",
    "mcp-param-n": "1.0",
}


def headers(data):
    given = dict(zip(HEADERS, data.decode("latin-1").split("\0"), strict=False))
    response = http_response(given, call(1, arguments={"s": "a", "n": 1}, _meta=MODERN))
    if response is not None:
        assert response.status < 500 and "error" in json.loads(response.body.rpartition(b"data: ")[2])
        assert all(value.isascii() and value.isprintable() for _, value in response.headers)


def http_response(given, body):
    try:
        with closing(Exchange(ENDPOINT, "POST", "/mcp", given)) as exchange:
            exchange.admit(None)
            exchange.receive(body)
            protocol = exchange.start()
            (event,) = protocol.events()
            if isinstance(event, Reply):
                return exchange.respond(protocol.send_messages(event), event, is_last=True)
    except Answered as answered:
        return answered.response


def cursors(data):
    (answer,) = Client(server).send(request(1, "tools/list", cursor=text(data)))
    assert answer["result"]["tools"] if "result" in answer else answer["error"]["code"] == -32602


def ask(**params):
    return Client(server).send(call(1, "ask", {"kind": "roots"}, _meta=MODERN, **params))[0]


SEALED = ask()["result"]["requestState"]


def state(data):
    answer = ask(requestState=text(data), inputResponses={"roots": {"roots": []}})
    assert text(data) == SEALED or answer["error"]["code"] == -32602


FORM = {"action": "accept", "content": {"name": "Ann"}}
SAMPLED = {"role": "user", "model": "m", "content": [{"type": "image", "data": "aGk=", "mimeType": "a"}]}
SEEDS = {
    stream: [
        initialize() + call(1, "ask", {"kind": "form"}) + line(id="question-1", result=FORM) + cancel(1),
        initialize() + call(1, "ask", {"kind": "sampling"}) + line(id="question-1", result=SAMPLED),
        initialize("2025-03-26") + b"[%b,%b]" % (call(1, "report", _meta={"progressToken": 1})[:-1], cancel(1)[:-1]),
        call(1, "ask", {"kind": "form"}, _meta=MODERN, inputResponses={"form": FORM}),
        call(1, "add", {"a": 1, "b": 2.5}) + request(2, "resources/read", uri="diary://a%20b"),
        request(1, "subscriptions/listen", _meta=MODERN, notifications={"resourceSubscriptions": ["note://today"]}),
        request(1, "completion/complete", ref={"type": "ref/prompt", "name": "greet"}, argument={"name": "name"}),
        request(1, "resources/subscribe", uri="plan://a") + request(2, "logging/setLevel", level="info"),
    ],
    templates: [
        b"x://{a}{/b*}{.c}{;d}{?e,f*}{&g}{#h}\nx://1/2/3.4;d=5?e=6&f=7#8",
        b"http://h/{a:1}/{+a,a*}\nHTTP://h:80/a/ab,c",
    ],
    headers: ["\0".join(HEADERS.values()).encode()],
    cursors: [Client(server).request("tools/list")["nextCursor"].encode()],
    state: [SEALED.encode()],
}

if __name__ == "__main__":
    logger = logging.getLogger("sansio_mcp")
    logger.addHandler(NoFailures())
    target = {each.__name__: each for each in SEEDS}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS[target]):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], corpus, *sys.argv[2:]], target)
        atheris.Fuzz()
