"""The examples, run as their docstrings say."""

import json
import runpy
import socket
import subprocess
import sys
import time
from pathlib import Path

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from web_live import Connection, Live
from web_memory import through_asgi
from web_site import PATIENCE
from web_wire import ERAS, GET, call, eventually, notification, request

EXAMPLES = Path(__file__).parents[3] / "docs" / "examples"


@pytest.mark.parametrize(
    "command",
    [
        "uvicorn http_starlette:app --fd {}",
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
