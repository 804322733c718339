"""A server's questions, at a terminal and without one."""

import json
import os
import signal
import sys

import pytest
from cli_rig import COMMAND, TIMEOUT, read_until, started, tools

from systems import IS_WINDOWS, windows_lacks

FIELDS = {
    "code": {"type": "string"},
    "age": {"type": "integer", "minimum": 18},
    "gift": {"type": "boolean", "default": True},
    "sizes": {"type": "array", "items": {"anyOf": [{"const": "s", "title": "S"}, {"const": "m", "title": "M"}]}},
    "note": {"type": "string", "title": "A note"},
}
FORM = {"message": "Who?", "requestedSchema": {"type": "object", "properties": FIELDS, "required": ["code", "age"]}}
CONSENT = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
VISIT = {"mode": "url", "message": "Pay", "url": "https://example.com/pay", "elicitationId": "e"}
SAMPLE = {"maxTokens": 1, "messages": [{"role": "user", "content": {"type": "text", "text": "Hi"}}]}
needs_a_terminal = windows_lacks("pseudo-terminals")
# Another thread takes the signal, so it interrupts no read. Nor does one that comes just before the read begins.
WITH_SIGINT_ELSEWHERE = """
import signal, sys, threading
from sansio_mcp_adapters.cli import main
threading.Thread(target=threading.Event().wait, daemon=True).start()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
sys.exit(main())
"""


def asking(params):
    method = "sampling/createMessage" if params is SAMPLE else "elicitation/create"
    question = {"id": 1, "method": method, "params": params}
    return tools() | {"initialize": {"protocolVersion": "2025-11-25"}, "before": {"tools/call": [question]}}


@pytest.fixture
def command():
    return COMMAND


@pytest.fixture
def at_a_terminal(scripted, command):
    ours, theirs = os.openpty()
    with started("call", scripted(asking(FORM)), "t", command=command, stdin=theirs, stderr=theirs) as process:
        read_until(ours, r"The server asks: Who\?(?s:.*)code \(string\): ")
        yield process, ours
    os.close(ours)
    os.close(theirs)


@needs_a_terminal
def test_a_form_at_a_terminal(at_a_terminal):
    process, terminal = at_a_terminal
    for typed, shown in [
        ("", "This one is required.\r\ncode .*: "),
        ("007", "age .*: "),
        ("old", "not of the type integer.\r\nage .*: "),
        ("7", "minimum of 18\r\nage .*: "),
        ("20", r"gift \(y/n; default True\): "),
        ("", r"sizes \(s \| m.*: "),
        ("s, l", "\r\nsizes .*: "),
        ("s, m", "A note .*optional.*: "),
        ("", "\r\n"),
    ]:
        os.write(terminal, f"{typed}\n".encode())
        read_until(terminal, shown)
    content = {"code": "007", "age": 20, "gift": True, "sizes": ["s", "m"]}
    assert json.loads(process.communicate(timeout=TIMEOUT)[0]) == [{"action": "accept", "content": content}]


@needs_a_terminal
def test_ctrl_d_cancels_the_question(at_a_terminal):
    process, terminal = at_a_terminal
    os.write(terminal, b"\x04")
    assert json.loads(process.communicate(timeout=TIMEOUT)[0]) == [{"action": "cancel"}]


@needs_a_terminal
@pytest.mark.parametrize("command", [COMMAND, [sys.executable, "-c", WITH_SIGINT_ELSEWHERE]], ids=["main", "other"])
def test_ctrl_c_at_a_question_ends_the_command(at_a_terminal):
    process, _ = at_a_terminal
    process.send_signal(signal.SIGINT)
    assert (process.communicate(timeout=TIMEOUT)[0], process.returncode) == (b"", 130)


def test_a_form_names_this_systems_keys(cli, scripted):
    keys = "Ctrl-Z and Enter" if IS_WINDOWS else "Ctrl-D"
    assert f"({keys} cancels.)" in cli("call", scripted(asking(FORM)), "t").err


@pytest.mark.parametrize(
    ("question", "input", "answer"),
    [
        (FORM, "", {"action": "cancel"}),
        (FORM, "007\n", {"action": "cancel"}),
        (CONSENT, "", {"action": "cancel"}),
        (CONSENT, "\n", {"action": "decline"}),
        (CONSENT, "y\r\n", {"action": "accept"}),
        (VISIT, "yes", {"action": "accept"}),
        (SAMPLE, "Hello\n", {"content": {"type": "text", "text": "Hello"}}),
        (SAMPLE, "", {"code": -1}),
    ],
)
def test_without_a_terminal(cli, scripted, question, input, answer):
    ran = cli("call", scripted(asking(question)), "t", input=input)
    assert ran.code == 0 and json.loads(ran.out)[0].items() >= answer.items()
    assert question.get("url", question.get("message", "user: Hi")) in ran.err
