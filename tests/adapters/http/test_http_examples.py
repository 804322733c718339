"""The examples, run as their docstrings say."""

import asyncio
import json
import runpy
import socket
import subprocess
import sys
import time
from pathlib import Path

import jwt
import mcp
import pytest
from aiohttp.test_utils import TestClient, TestServer
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from mangum import Mangum
from web_live import Connection, Live
from web_memory import through_asgi
from web_site import PATIENCE, make_server
from web_wire import ERAS, GET, LISTEN, Seen, call, eventually, notification, request

from sansio_mcp_adapters.http.asgi import ASGIApp
from sansio_mcp_adapters.http.driver import drive_exchange
from sansio_mcp_adapters.http.rules import Endpoint

ADD = call("add", progress=True, arguments={"a": 2, "b": 3})
EXAMPLES = Path(__file__).parents[3] / "docs" / "examples"


@pytest.mark.parametrize(
    "command",
    [
        "uvicorn http_starlette:app --fd {}",
        "uvicorn http_fastapi:app --fd {}",
        "gunicorn --threads 8 http_flask:app --bind fd://{} --no-control-socket",
        "gunicorn --threads 8 http_django:app --bind fd://{} --no-control-socket",
    ],
)
def test_mounted_in_a_framework(command):
    with Live(command, EXAMPLES) as live:
        assert live.send(GET, "/").body == b"The rest of the site."
        for path in "/mcp", "/mcp/":
            for revision in ERAS:
                for progress in False, True:
                    ask = call("add", revision=revision, progress=progress, arguments={"a": 2, "b": 3})
                    assert "5" in live.send(ask, path).text
            assert live.send(notification("initialized"), path)[::2] == (202, b"")
            assert live.send(GET, path).refusal == (405, -32600)
        assert "Traceback" not in live.new_log()


def test_one_server_on_stdio_and_http():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    ask = call("take_ticket", arguments={})
    command = [sys.executable, EXAMPLES / "http_and_stdio.py", str(port)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            eventually(is_listening)
            connection = Connection(port, "/mcp", ask)
            assert "1" in connection.rest().text
            connection.close()
            output, _ = process.communicate(ask.body + b"\n", PATIENCE)
        finally:
            process.kill()
    assert "2" in json.loads(output)["result"]["content"][0]["text"]
    assert process.returncode == 0


def test_tokens_and_a_server_for_each_caller(monkeypatch):
    key = ec.generate_private_key(ec.SECP256R1())
    pem = key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    monkeypatch.setenv("ISSUER_PUBLIC_KEY", pem.decode())
    example = runpy.run_path(str(EXAMPLES / "http_auth.py"))

    def send(ask, key=key, **claims):
        usual = {"iss": example["ISSUER"], "aud": example["RESOURCE"], "exp": time.time() + 600}
        token = jwt.encode(usual | {"sub": "ada", "scope": "notes:read"} | claims, key, "ES256")
        return through_asgi(example["app"], ask.having(authorization=f"Bearer {token}"))

    read, erase = call("read_notes"), call("erase_notes")
    assert through_asgi(example["app"], read).status == 401
    assert send(read).text == "read_notes for ada"
    assert [tool["name"] for tool in send(request("tools/list")).result["tools"]] == ["read_notes"]
    assert send(erase).refusal == (400, -32602)
    assert send(erase, sub="bob", scope="notes:read notes:write").text == "erase_notes for bob"
    assert send(read, scope="mail").status == 403
    another_key = ec.generate_private_key(ec.SECP256R1())
    for wrong in {"aud": "https://mail.example.com"}, {"iss": "https://a.example"}, {"exp": 1}, {"key": another_key}:
        assert send(read, **wrong).status == 401


@pytest.mark.slow
def test_the_fastapi_example_passes_mypy():
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", EXAMPLES / "http_fastapi.py"]
    checked = subprocess.run(command, cwd=EXAMPLES.parents[1], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def test_aiohttp():
    app = runpy.run_path(str(EXAMPLES / "http_aiohttp.py"))["make_app"]([])

    async def converse():
        async with TestClient(TestServer(app)) as web:
            for mode in "auto", "legacy":
                async with mcp.Client(str(web.make_url("/mcp")), mode=mode) as client:
                    assert "5" in (await client.call_tool("add", {"a": 2, "b": 3})).content[0].text
            assert (await web.post("/mcp/", data=ADD.body, headers=ADD.headers | {"Origin": "null"})).status == 403
            streamed = await web.post("/mcp", data=ADD.body, headers=ADD.having(accept="text/event-stream").headers)
            assert (await streamed.read()).startswith(b"event: message")

    asyncio.run(converse())


def through_lambda(handler, ask):
    http = {"method": ask.method, "path": "/mcp", "sourceIp": "127.0.0.1"}
    event = {"version": "2.0", "rawPath": "/mcp", "requestContext": {"http": http}, "headers": ask.headers}
    result = handler(event | {"body": ask.body.decode()}, None)
    return Seen(result["statusCode"], result["headers"], result["body"].encode())


def test_a_serverless_handler():
    handler = runpy.run_path(str(EXAMPLES / "http_serverless.py"))["handler"]
    assert "5" in through_lambda(handler, ADD).text
    assert through_lambda(handler, LISTEN).refusal == (404, -32601)
    assert through_lambda(handler, notification("initialized")).status == 202


def test_under_mangum_nothing_hangs():
    asyncio.set_event_loop(loop := asyncio.new_event_loop())  # Mangum runs on the thread's current loop.
    try:
        handler = Mangum(ASGIApp(make_server(), can_stream=False))
        assert through_lambda(handler, call("count", "hi", progress=True)).text == "hi"
        assert through_lambda(handler, LISTEN).refusal == (404, -32601)
    finally:
        asyncio.set_event_loop(None)
        loop.close()


def test_a_stack_that_gives_no_way_to_write_must_say_that_it_cannot_stream():
    with pytest.raises(TypeError, match="can_stream=False"):
        asyncio.run(drive_exchange(Endpoint(make_server()), "POST", "/mcp", ADD.headers, ADD.body, print))
