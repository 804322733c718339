"""JSON-RPC envelopes, read and written. Nothing here knows which end it serves."""

from typing import Any

from .errors import ErrorCode, RpcError, invalid_params
from .json import JsonObject, echo, encode

RequestId = str | int

# Compared by exact type: to Python, True is an int.
ID_TYPES = (str, int)
JSON_TYPE_NAMES: dict[type, str] = {
    dict: "an object",
    list: "an array",
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "a boolean",
    type(None): "null",
}

REQUEST, NOTIFICATION, RESPONSE = "request", "notification", "response"


def classify(message: Any) -> str:
    """Which kind of message this is, or -32600."""
    if type(message) is not dict:
        why = f"a message must be an object, not {JSON_TYPE_NAMES[type(message)]}"
    elif (method := message.get("method")) is None and ("result" in message or "error" in message):
        return RESPONSE  # Even a malformed one: to answer it could start an endless exchange of errors.
    elif message.get("jsonrpc") != "2.0":
        why = "'jsonrpc' must be \"2.0\""
    elif "id" not in message and "method" in message:
        return NOTIFICATION
    elif type(method) is not str:
        why = "'method' must be a string"
    elif type(message["id"]) not in ID_TYPES:
        why = "'id' must be a string or an integer"
    else:
        return REQUEST
    raise RpcError(ErrorCode.INVALID_REQUEST, f"Invalid request: {why}")


def readable_id(message: Any, name: str = "id") -> RequestId | None:
    found = message.get(name) if type(message) is dict else None
    return found if type(found) in ID_TYPES else None


def optional(members: JsonObject, name: str, kind: type, within: str = "") -> Any:
    """A member of this JSON type, or None. Many clients write null for what they leave out."""
    value = members.get(name)
    if type(value) is kind or value is None:
        return value
    raise invalid_params(f"'{within}{name}' must be {JSON_TYPE_NAMES[kind]}, not {JSON_TYPE_NAMES[type(value)]}")


def required(members: JsonObject, name: str, kind: type, within: str = "") -> Any:
    value = members.get(name)
    if type(value) is not kind and optional(members, name, kind, within) is None:
        raise invalid_params(f"'{within}{name}' is missing: it must be {JSON_TYPE_NAMES[kind]}")
    return value


def request(id: RequestId, method: str, params: bytes) -> bytes:
    return b'{"jsonrpc":"2.0","id":%b,"method":%b,"params":%b}' % (echo(id), encode(method), params)


def notification(method: str, params: bytes) -> bytes:
    return b'{"jsonrpc":"2.0","method":%b,"params":%b}' % (encode(method), params)


def success(id: RequestId, encoded_members: bytes, members: JsonObject) -> bytes:
    """Its result has both kinds of member. Those that never change need encoding only once."""
    rest = encode(members)[1:]
    comma = b"," if encoded_members and members else b""
    return b'{"jsonrpc":"2.0","id":%b,"result":{%b%b%b}' % (echo(id), encoded_members, comma, rest)


def failure(id: RequestId | None, error: RpcError, *, null_id: bool = True) -> bytes:
    members = {"code": error.code, "message": error.message}
    if error.data is not None:
        members["data"] = error.data
    addressed = b'"id":%b,' % echo(id) if id is not None or null_id else b""
    return b'{"jsonrpc":"2.0",%b"error":%b}' % (addressed, encode(members))


def prepend(members: bytes, encoded_object: bytes) -> bytes:
    """Puts members that are already encoded at the front of an encoded object."""
    return b"{%b}" % members if encoded_object == b"{}" else b"{%b,%b" % (members, encoded_object[1:])


class Batch:
    """The answers to a JSON-RPC batch, which leave together."""

    def __init__(self, size: int) -> None:
        self._open = size
        self._answers: list[bytes] = []

    def settle(self, answer: bytes | None) -> list[bytes]:
        """Takes one member's answer, or None if it gets none. The last one releases the message."""
        self._open -= 1
        if answer is not None:
            self._answers.append(answer)
        return [b"[%b]" % b",".join(self._answers)] if self._answers and not self._open else []
