"""Bytes to JSON and back, closing the gaps that the standard library leaves."""

import json
import sys
from codecs import BOM_UTF8
from collections.abc import Mapping
from itertools import accumulate
from json.encoder import encode_basestring
from math import isinf
from typing import Any, NoReturn

from .errors import ErrorCode, LocalProtocolError, RpcError, excerpt
from .limits import DEFAULT_LIMITS, Limits, occurrences

JsonObject = Mapping[str, Any]

LONG_TEXT = 4096
"""The length past which it is quicker to search a text for each character of note than to look at every one."""
WHITESPACE = b" \t\r\n"
_BRACKETS_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
# Legal inside a JSON string, but some clients cut lines at these three.
_LINE_BREAKS = "\u2028\u2029\x85"
_ESCAPED = "\\" + '"' + "".join(map(chr, range(32)))  # The backslash is first, since the others add more of it.
_SAFE_RECURSION_LIMIT = 10_000
_SAFE_DEPTH = 2000


def _refuse_constant(name: str) -> NoReturn:
    raise RpcError(ErrorCode.PARSE_ERROR, f"Parse error: {name} is not JSON")


def _finite_float(literal: str) -> float:
    if isinf(number := float(literal)):
        raise RpcError(ErrorCode.PARSE_ERROR, f"Parse error: the number {excerpt(literal)} is too large to hold")
    return number


def _as_dict(value: object) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} is no JSON type")


_parse = json.JSONDecoder(parse_float=_finite_float, parse_constant=_refuse_constant).raw_decode
_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_as_dict)
# What `_encoder.encode` ends up calling. It is undocumented, but halves the cost for a small value.
_make_encoder = getattr(json.encoder, "c_make_encoder", None)


def _with_escapes(text: str, characters: str) -> bytes:
    data = text.encode()
    for character in characters:
        if character in text:
            data = data.replace(character.encode(), json.dumps(character)[1:-1].encode())
    return data


def _check_depth(value: object) -> None:
    """Where the recursion limit has been raised, the encoder would overflow the stack before it met that limit."""
    if sys.getrecursionlimit() <= _SAFE_RECURSION_LIMIT:
        return
    level = [value]
    for _ in range(_SAFE_DEPTH):
        containers = {id(each): each for each in level if isinstance(each, list | tuple | dict | Mapping)}
        level = [
            item for each in containers.values() for item in (each.values() if isinstance(each, Mapping) else each)
        ]
        if not level:
            return
    raise ValueError("it holds itself, or is nested too deeply")


def _is_nested_past(levels: int, data: bytes) -> bool:
    """Measured before parsing, because the parser recurses."""
    if occurrences(b"{", data) + occurrences(b"[", data) <= levels:
        return False
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in data else data
    outside_strings = unescaped.translate(_BRACKETS_AS_STEPS, _ALL_BUT_STRUCTURE).split(b'"')[::2]
    return max(accumulate(memoryview(b"".join(outside_strings)).cast("b")), default=0) > levels


def decode(data: bytes, limits: Limits) -> Any:
    """One message from the peer, or -32700."""
    data = data.removeprefix(BOM_UTF8)
    if len(data) > limits.message_bytes:
        raise RpcError(
            ErrorCode.PARSE_ERROR, f"Parse error: the message is over the limit of {limits.message_bytes} bytes"
        )
    may_be_deep = len(data) > LONG_TEXT or data.count(b"{") + data.count(b"[") > limits.nesting
    if may_be_deep and _is_nested_past(limits.nesting, data):
        raise RpcError(ErrorCode.PARSE_ERROR, f"Parse error: nesting is over the limit of {limits.nesting} levels")
    try:
        text = data.strip(WHITESPACE).decode()
        value, end = _parse(text)
    except UnicodeDecodeError as error:
        why = f"byte {error.start} is not valid UTF-8"
    except json.JSONDecodeError as error:
        why = str(error) if text else "the message is empty"
    except ValueError:
        why = "an integer has too many digits to hold"
    except RecursionError:
        why = "nesting is too deep for this process's stack"
    else:
        if end == len(text):
            return value
        why = f"more text follows the JSON value, at character {end}"
    raise RpcError(ErrorCode.PARSE_ERROR, f"Parse error: {why}")


def parse_json(text: str, limits: Limits = DEFAULT_LIMITS) -> Any:
    """Parses JSON as strictly as a message is parsed: within the limits, and with no NaN or infinity.

    `ValueError` says what is wrong. Use it for JSON that a peer has wrapped in a string.
    """
    try:
        return decode(text.encode(), limits)
    except RpcError as error:
        raise ValueError(error.message) from None


def encode(value: object) -> bytes:
    """The application's data, on one line. It is never altered to make it fit."""
    try:
        if type(value) is str:
            if len(value) > LONG_TEXT:
                return b'"%b"' % _with_escapes(value, _ESCAPED + _LINE_BREAKS)
            text = encode_basestring(value)
        elif _make_encoder:
            _check_depth(value)
            # In order: containers seen (against cycles), default, strings, indent, separators, sort, skip keys, NaN.
            pieces_of = _make_encoder({}, _as_dict, encode_basestring, None, ":", ",", False, False, False)
            text = "".join(pieces_of(value, 0))
        else:
            _check_depth(value)
            text = _encoder.encode(value)
        return text.encode() if text.isascii() else _with_escapes(text, _LINE_BREAKS)
    except UnicodeEncodeError as error:
        raise LocalProtocolError(
            f"The text holds a lone surrogate, {error.object[error.start]!a}, which breaks some hosts. "
            'Decode its source with errors="replace", or send it as a blob.'
        ) from error
    except (TypeError, ValueError, RecursionError) as error:
        raise LocalProtocolError(
            f"This cannot be sent as JSON: {error}. "
            "Use only dicts, lists, strings, finite numbers, booleans and None, with no cycle."
        ) from None  # From Python 3.14 the cause has a note for every level.


def with_whole_numbers(value: Any) -> Any:
    """A copy in which 1.0 is 1, as it is to JSON. For comparing values by their text."""
    return json.loads(json.dumps(value), parse_float=_whole_as_int)


def _whole_as_int(literal: str) -> float:
    return int(number) if (number := float(literal)).is_integer() else number


def echo(value: str | int | None) -> bytes:
    """An id or a token of the peer's, exactly as it came: a lone surrogate stays an escape."""
    return b"%d" % value if type(value) is int else json.dumps(value).encode()
