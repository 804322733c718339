"""Every feature, against the official Python SDK's server and the TypeScript `server-everything`."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest
from client_rig import HERE, LEGACY, MODERN, Face, until

from sansio_mcp import (
    ElicitationAnswer,
    FormQuestion,
    ListChanged,
    ResourceUpdated,
    Root,
    RootsAnswer,
    RpcError,
    SamplingAnswer,
    SamplingQuestion,
    TextContent,
)
from systems import kill, start_listening

OFFICIAL = [sys.executable, str(HERE / "official_server.py")]
EVERYTHING = Path(os.environ.get("SERVER_EVERYTHING", "")) / "dist" / "index.js"


def answer(question):
    if isinstance(question, FormQuestion):
        return ElicitationAnswer("accept", content={"name": "Ann"})
    if isinstance(question, SamplingQuestion):
        return SamplingAnswer("assistant", [TextContent("hello")], "small")
    return RootsAnswer([Root("file:///work")])


def give_up(*progress):
    raise InterruptedError


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        try:
            yield
        finally:
            process.kill()


@pytest.fixture(scope="module")
def official_site():
    process, port = start_listening([*OFFICIAL, "--fd", "{}"])
    yield f"http://127.0.0.1:{port}"
    kill(process)


@pytest.mark.parametrize(
    ("path", "revision"), [(None, None), (None, LEGACY), ("/mcp", None), ("/mcp", LEGACY), ("/sse", LEGACY)]
)
def test_the_official_python_server(connect, official_site, path, revision):
    heard, reports = [], []
    target = OFFICIAL if path is None else official_site + path
    options = {"answer": answer, "on_notification": heard.append, "log_level": "info", "probe_timeout": 60}
    client = connect(target, revision=revision, **options)
    assert (client.revision, client.server.instructions) == (revision or MODERN, "Try everything.")
    assert client.call_tool("regional", {"region": "Zürich"}).joined_text == "Zürich"
    assert len(client.list_tools()) == 8
    assert client.call_tool("add", {"a": 1, "b": 2}).structured_content == {"result": 3}
    assert client.call_tool("fail").is_error
    assert client.call_tool("ask").joined_text == "Ann 30 hello file:///work"

    client.call_tool("report", progress=lambda *report: reports.append(report))
    if path == "/sse":  # Its one stream does not say whose a log is, so the call does not wait for the callback.
        until(lambda: heard)
    assert (reports, heard.pop().params["data"]) == ([(1, 2, "half")], "careful")
    before = client.call_tool("count_cancellations")
    with pytest.raises(InterruptedError):
        client.call_tool("hang", progress=give_up)
    until(lambda: client.call_tool("count_cancellations") != before)
    client.subscribe()
    client.call_tool("change")
    assert until(lambda: heard)[0].change == ListChanged("tools")

    assert [each.uri for each in client.list_resources()] == ["notes://today"]
    assert [each.uri_template for each in client.list_resource_templates()] == ["notes://bytes/{name}"]
    assert client.read_resource("notes://today").contents[0].text == "sunny"
    assert client.read_resource("notes://bytes/abc").contents[0].blob == b"abc"
    with pytest.raises(RpcError):
        client.read_resource("notes://absent")
    assert [each.name for each in client.list_prompts()] == ["greet"]
    assert client.get_prompt("greet", {"name": "Ann"}).messages[0].content.text == "Greet Ann"
    assert list(client.complete("greet", "name", "A").values) == ["Ann"]


@contextmanager
def everything(transport, face):
    """Given a port, it would listen on every interface. Given a path, it listens on that Unix socket."""
    command = ["node", str(EVERYTHING), transport]
    if transport == "stdio":
        yield command, {"stderr": None}
        return
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/socket"
        with running(command, env={**os.environ, "PORT": path}, stderr=subprocess.DEVNULL):
            until(lambda: os.path.exists(path))
            if face == "blocking":
                own = httpx2.Client(transport=httpx2.HTTPTransport(uds=path))
            else:
                own = httpx2.AsyncClient(transport=httpx2.AsyncHTTPTransport(uds=path))
            yield "http://localhost/" + ("sse" if transport == "sse" else "mcp"), {"http_client": own}


@pytest.mark.skipif(not EVERYTHING.exists(), reason="SERVER_EVERYTHING does not name that npm package's folder")
@pytest.mark.parametrize(("transport", "name"), [("stdio", "trio"), ("streamableHttp", "blocking"), ("sse", "asyncio")])
def test_the_typescript_server(transport, name):
    heard, reports, faults = [], [], []
    with everything(transport, name) as (target, options), Face(name) as face:
        options |= {"answer": answer, "on_notification": heard.append, "on_fault": faults.append, "log_level": "debug"}
        client = face.connect(target, **options)
        assert client.revision == LEGACY
        until(lambda: "get-roots-list" in [tool.name for tool in client.list_tools()])
        assert client.call_tool("echo", {"message": "hi"}).joined_text == "Echo: hi"
        assert client.call_tool("get-sum", {"a": "x"}).is_error
        assert client.call_tool("get-tiny-image").content[1].data.startswith(b"\x89PNG")
        assert "temperature" in client.call_tool("get-structured-content", {"location": "Chicago"}).structured_content
        assert "Ann" in client.call_tool("trigger-elicitation-request").joined_text
        assert "hello" in client.call_tool("trigger-sampling-request", {"prompt": "Hi"}).joined_text
        assert "file:///work" in client.call_tool("get-roots-list").joined_text

        slow = "trigger-long-running-operation"
        client.call_tool(slow, {"duration": 0.1, "steps": 2}, progress=lambda *report: reports.append(report))
        assert reports == [(1, 2, None), (2, 2, None)]
        with pytest.raises(InterruptedError):
            client.call_tool(slow, {"duration": 0.5, "steps": 50}, progress=give_up)

        uri = client.list_resources()[0].uri
        assert client.read_resource(uri).contents[0].text
        assert len(client.list_resource_templates()) == 2
        client.subscribe([uri])
        client.call_tool("toggle-subscriber-updates")
        until(lambda: ResourceUpdated(uri) in [each.change for each in heard])
        client.call_tool("toggle-subscriber-updates")
        client.unsubscribe([uri])
        until(lambda: "notifications/message" in [each.method for each in heard])

        assert "args-prompt" in [each.name for each in client.list_prompts()]
        assert "Oslo" in client.get_prompt("args-prompt", {"city": "Oslo"}).messages[0].content.text
        assert list(client.complete("completable-prompt", "department", "En").values) == ["Engineering"]
    assert faults == []
