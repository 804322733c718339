"""Puts the messages of `conversation` in HTTP requests, and reads the responses."""

import json
import time
from typing import NamedTuple

from web_site import PATIENCE

import conversation
from conversation import CAPABILITIES, VERSION, line

MODERN, HANDSHAKE = "2026-07-28", "2025-06-18"
ERAS = [MODERN, HANDSHAKE]
META = "io.modelcontextprotocol/"


class Ask(NamedTuple):
    headers: dict
    body: bytes = b""
    method: str = "POST"

    def having(self, **headers):
        """The same with other headers. None removes one."""
        merged = self.headers | {name.replace("_", "-"): value for name, value in headers.items()}
        return self._replace(headers={name: value for name, value in merged.items() if value is not None})


def post(message, revision=HANDSHAKE):
    body = message if isinstance(message, bytes) else json.dumps(message).encode()
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    return Ask(headers, body).having(mcp_protocol_version=revision)


def mirrored(message, revision):
    """A POST with the headers that its revision requires."""
    if revision != MODERN:
        return post(message, revision)
    sent = json.loads(message)
    name = sent["params"].get("name") or sent["params"].get("uri")
    return post(message, revision).having(mcp_method=sent["method"], mcp_name=name)


def meta_of(revision, more):
    return ({VERSION: revision, CAPABILITIES: {"elicitation": {}}} if revision == MODERN else {}) | (more or {})


def request(method, revision=MODERN, *, meta=None, **params):
    return mirrored(conversation.request(1, method, **params, _meta=meta_of(revision, meta)), revision)


def call(name, text="", revision=MODERN, *, progress=False, arguments=None, **params):
    meta = meta_of(revision, {"progressToken": "p"} if progress else None)
    arguments = {"text": text} if arguments is None else arguments
    return mirrored(conversation.call(1, name, arguments, **params, _meta=meta), revision)


def retry(asked, word, **options):
    """The next round of `interview`."""
    answers = {"it": {"action": "accept", "content": {"word": word}}}
    return call("interview", inputResponses=answers, requestState=asked.result["requestState"], **options)


def answer(question, word):
    return post(line(id=question["id"], result={"action": "accept", "content": {"word": word}}))


def initialize(revision=HANDSHAKE, **more):
    return post(conversation.initialize(revision, **more), None)


def notification(name, revision=HANDSHAKE, **params):
    return post(line(method=f"notifications/{name}", params=params), revision)


CANCEL = post(conversation.cancel(1))
LISTEN = request("subscriptions/listen", notifications={"toolsListChanged": True})
GET = Ask({"accept": "text/event-stream"}, method="GET")
DELETE = Ask({}, method="DELETE")


def read_event(event):
    """Its message, or None for a comment."""
    if event.startswith(b":"):
        return None
    kind, data = event.split(b"\n")
    assert kind == b"event: message" and data.startswith(b"data: ")
    return json.loads(data[6:])


class Seen(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def is_stream(self):
        return self.headers["content-type"] == "text/event-stream"

    @property
    def messages(self):
        if not self.is_stream:
            assert self.headers["content-type"] == "application/json"
            return [json.loads(self.body)]
        *events, rest = self.body.split(b"\n\n")
        assert rest == b""
        return [message for message in map(read_event, events) if message]

    @property
    def result(self):
        assert self.status == 200
        return self.messages[-1]["result"]

    @property
    def text(self):
        return self.result["content"][0]["text"]

    @property
    def error(self):
        return self.messages[-1]["error"]

    @property
    def refusal(self):
        return self.status, self.error["code"]


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "It never came true."
        time.sleep(0.01)
    return outcome
