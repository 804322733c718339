"""Bytes to JSON and back, closing the gaps that the standard library leaves."""

import json
from codecs import BOM_UTF8
from collections.abc import Mapping
from itertools import accumulate
from math import isinf
from typing import Any, NoReturn

from .errors import ErrorCode, LocalProtocolError, RpcError, excerpt
from .limits import Limits

JsonObject = Mapping[str, Any]

WHITESPACE = b" \t\r\n"
_BRACKETS_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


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
# What JSONEncoder.encode builds anew for every call, at twice the cost of using it. In order: no check
# for cycles (they end in RecursionError), default, strings, indent, separators, sort, skip keys, allow NaN.
_format = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, _as_dict, json.encoder.encode_basestring, None, ":", ",", False, False, False
)


def _depth(data: bytes) -> int:
    """Measured before parsing, because the parser recurses."""
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    outside_strings = unescaped.translate(_BRACKETS_AS_STEPS, _ALL_BUT_STRUCTURE).split(b'"')[::2]
    return max(accumulate(memoryview(b"".join(outside_strings)).cast("b")), default=0)


def decode(data: bytes, limits: Limits) -> Any:
    """One message from the peer, or -32700."""
    data = data.removeprefix(BOM_UTF8)
    if len(data) > limits.message_bytes:
        raise RpcError(
            ErrorCode.PARSE_ERROR, f"Parse error: the message is over the limit of {limits.message_bytes} bytes"
        )
    if data.count(b"{") + data.count(b"[") > limits.nesting and _depth(data) > limits.nesting:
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


def encode(value: object) -> bytes:
    """The application's data, on one line. It is never altered to make it fit."""
    try:
        text = "".join(_format(value, 0))
        if not text.isascii():
            # Legal inside a JSON string, but some clients cut lines at these three.
            text = text.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085")
        return text.encode()
    except UnicodeEncodeError as error:
        raise LocalProtocolError(
            f"The text holds a lone surrogate, {error.object[error.start]!a}, which breaks some hosts. "
            'Decode its source with errors="replace", or send it as a blob.'
        ) from error
    except (TypeError, ValueError, RecursionError) as error:
        raise LocalProtocolError(
            f"This cannot be sent as JSON: {error}. "
            "Use only dicts, lists, strings, finite numbers, booleans and None, with no cycle."
        ) from error


def with_whole_numbers(value: Any) -> Any:
    """A copy in which 1.0 is 1, as it is to JSON. For comparing values by their text."""
    return json.loads(json.dumps(value), parse_float=_whole_as_int)


def _whole_as_int(literal: str) -> float:
    return int(number) if (number := float(literal)).is_integer() else number


def echo(value: str | int | None) -> bytes:
    """An id or a token of the peer's, exactly as it came: a lone surrogate stays an escape."""
    return b"%d" % value if type(value) is int else json.dumps(value).encode()
